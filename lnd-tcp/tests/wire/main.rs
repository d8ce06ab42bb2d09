//! The driver against a bare socket that plays a kernel, or a broken peer.

mod admission;
#[path = "../common/mod.rs"]
mod common;
mod hostile;
mod raw;
mod zero_copy;

use std::time::Duration;

use common::*;
use lnd_tcp::{Accept, TcpOptions};
use lnet_core::*;
use raw::*;
use tokio::{io::AsyncWriteExt, net::TcpListener, time::timeout};

#[tokio::test]
async fn a_kernels_ping_gets_a_kernels_answer_however_it_is_cut() {
    let (_node, port) = server(|_| {}).await;
    let mut stream = connect_as_kernel(port).await;
    for piece in [1, 25, 200] {
        for bytes in [noop(1), frame(PING)].concat().chunks(piece) {
            stream.write_all(bytes).await.unwrap();
            tokio::time::sleep(Duration::from_micros(100)).await;
        }
        assert_eq!(read(&mut stream, 96 + 48).await[..96], frame(PING_REPLY));
    }
}

#[tokio::test]
async fn a_zero_copy_cookie_is_acknowledged_even_for_a_dropped_message() {
    let (node, port) = server(|_| {}).await;
    let mut stream = connect_as_kernel(port).await;
    stream.write_all(&[put_head(200_000, 7), vec![0xc1; 200_000]].concat()).await.unwrap();
    assert_eq!(read(&mut stream, 24).await, noop(7));
    assert_eq!(node.statistics().dropped_bytes, 200_000);
}

#[tokio::test]
async fn a_quiet_connection_carries_keepalives() {
    let (_node, port) = server(|options| options.keepalive = Duration::from_millis(100)).await;
    assert_eq!(read(&mut connect_as_kernel(port).await, 24).await, noop(1));
}

#[tokio::test]
async fn a_bad_handshake_closes_only_its_own_connection() {
    let (node, port) = server(|options| options.accept_timeout = Duration::from_millis(500)).await;
    let mut good = connect_as_kernel(port).await;
    let wrong_target = [frame(&REQUEST.replace("02000a", "09000a")), frame(HELLO)].concat();
    for bytes in [&b"GET / HTTP/1.1\r\n\r\n"[..], &frame(REQUEST), &wrong_target] {
        assert_eq!(rest(&mut send(port, bytes).await).await, []);
    }
    let correction = rest(&mut send(port, &frame("0071ceac09000000")).await).await;
    assert_eq!(correction, frame("0071ceac010000000000000000000000"));
    drop(send(port, &frame(REQUEST)[..11]).await);
    refused(&node, Refusal::Handshake, 4).await;
    refused(&node, Refusal::Silent, 1).await;
    good.write_all(&frame(PING)).await.unwrap();
    assert_eq!(read(&mut good, 96).await, frame(PING_REPLY));
}

#[tokio::test]
async fn a_bad_frame_closes_the_connection() {
    let (node, port) = server(|_| {}).await;
    let [mut for_another_host, mut unknown_type] = [frame(PING), frame(PING)];
    (for_another_host[24], unknown_type[48]) = (9, 77);
    for bytes in [vec![0x55; 24], put_head((1 << 20) + 1, 0), for_another_host, unknown_type] {
        let mut stream = connect_as_kernel(port).await;
        stream.write_all(&bytes).await.unwrap();
        assert_eq!(rest(&mut stream).await, []);
    }
    refused(&node, Refusal::Protocol, 4).await;
}

#[tokio::test]
async fn a_peer_that_stops_in_a_payload_gives_the_buffer_back() {
    let (node, port) = server(|options| options.sock_timeout = Duration::from_millis(300)).await;
    let mut events = EventQueue::new();
    let entry = MatchEntry::new(Portal::new(9).unwrap(), MatchBits(1 << 63));
    node.attach(entry, Descriptor::sink(Buffer::zeroed(50)), events.handler(), 0).unwrap();
    let mut stream = connect_as_kernel(port).await;
    stream.write_all(&[put_head(50, 0), vec![0; 10]].concat()).await.unwrap();
    let event = timeout(PATIENCE, events.next()).await.unwrap();
    assert!(event.result.unwrap_err().cause().contains("middle of a message"));
    assert_eq!(event.buffer.unwrap().len(), 50);
    refused(&node, Refusal::Stalled, 1).await;
}

#[tokio::test]
async fn a_peer_that_stops_reading_is_cut_off() {
    let (node, port) = server(|options| {
        (options.sock_timeout, options.zc_min_payload) = (Duration::from_millis(300), usize::MAX)
    })
    .await;
    let _stream = connect_as_kernel(port).await;
    let (peer, payload) = ("127.0.0.1@tcp".parse().unwrap(), Buffer::zeroed(1 << 20).freeze());
    let error = loop {
        let put = node.put(peer, Portal::new(9).unwrap(), MatchBits(0), payload.clone());
        if let Err(error) = put.await.result {
            break error;
        }
    };
    assert!(error.cause().contains("has read nothing") && !error.may_have_arrived(), "{error}");
    refused(&node, Refusal::Stalled, 1).await;
}

#[tokio::test]
async fn a_restarted_peer_replaces_its_old_connections() {
    let (_node, port) = server(|_| {}).await;
    let mut old = connect_as_kernel(port).await;
    let mut new =
        send(port, &frame(&[REQUEST, &HELLO.replace("dad9", "dada"), PING].concat())).await;
    assert_eq!(read(&mut new, 56 + 96).await[56..], frame(PING_REPLY));
    assert_eq!(rest(&mut old).await, []);
}

#[tokio::test]
async fn accept_secure_refuses_a_high_port() {
    let (_node, port) = server(|options| options.accept = Accept::Secure).await;
    assert_eq!(rest(&mut send(port, &[frame(REQUEST), frame(HELLO)].concat()).await).await, []);
}

#[tokio::test]
async fn our_handshake_is_the_kernels_and_its_silence_is_explained() {
    let listener = TcpListener::bind("127.0.0.2:0").await.unwrap();
    let mut options = TcpOptions::default();
    options.accept_port = listener.local_addr().unwrap().port();
    let node = builder("127.0.0.1@tcp", options).start().await.unwrap();
    let hang_up = async {
        let (mut stream, from) = listener.accept().await.unwrap();
        (read(&mut stream, 16 + 56).await, from.port())
    };
    let (ping, (sent, port)) =
        tokio::join!(node.ping("127.0.0.2".parse().unwrap(), PATIENCE), hang_up);
    let mut kernels = [frame(REQUEST), frame(HELLO)].concat();
    // The offer to come from a high port, in a field that a kernel does not read.
    kernels[56] = u8::from(port < 1024);
    assert_eq!((&sent[..40], &sent[56..]), (&kernels[..40], &kernels[56..]));
    let error = ping.unwrap_err().to_string();
    assert_eq!(error.contains("CAP_NET_BIND_SERVICE") && error.contains("accept=all"), port > 1023);
}

#[tokio::test]
async fn networks_share_an_address_and_a_missing_one_is_named() {
    let options = TcpOptions::default;
    let extra = driver::Interface::new("127.0.0.1@tcp1".parse().unwrap(), "lo", 8);
    let server = builder("127.0.0.1@tcp", options()).interface(extra).pid(free_pid());
    let server = server.start().await.unwrap();
    for (nid, expected) in [
        ("127.0.0.1@tcp", None),
        ("127.0.0.1@tcp1", None),
        ("127.0.0.1@tcp2", Some("it is on network tcp, not tcp2")),
    ] {
        let client = builder(nid, options()).start().await.unwrap();
        let ping = client.ping(ProcessId::new(client.nids()[0], server.pid()), PATIENCE).await;
        match expected {
            None => assert_eq!(ping.unwrap().nids, server.nids()),
            Some(cause) => assert!(ping.unwrap_err().cause().contains(cause)),
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nodes_that_dial_each_other_at_once_both_get_through() {
    for _ in 0..50 {
        let start = || builder("127.0.0.1@tcp", TcpOptions::default()).pid(free_pid()).start();
        let (a, b) = (start().await.unwrap(), start().await.unwrap());
        let ping = |from: &Node, to: &Node| {
            let (from, to) = (from.clone(), ProcessId::new(to.nids()[0], to.pid()));
            tokio::spawn(async move { from.ping(to, PATIENCE).await })
        };
        for task in [ping(&a, &b), ping(&b, &a)] {
            task.await.unwrap().unwrap();
        }
        tokio::join!(a.shutdown(), b.shutdown());
    }
}

#[test]
fn workers_and_their_port_end_with_the_callers_runtime() {
    let (pid, runtime) = (free_pid(), tokio::runtime::Runtime::new().unwrap());
    let node = runtime
        .block_on(builder("127.0.0.1@tcp", TcpOptions::default()).pid(pid).workers(1).start());
    drop((runtime, node.unwrap()));
    let started = std::time::Instant::now();
    while std::net::TcpListener::bind(("127.0.0.1", pid.get() as u16)).is_err() {
        assert!(started.elapsed() < PATIENCE, "the port is still held");
        std::thread::sleep(Duration::from_millis(1));
    }
}
