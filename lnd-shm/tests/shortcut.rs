//! The driver as the shortcut of nodes on tcp.

use std::{
    io::{Read, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    sync::Arc,
    time::Duration,
};

use lnd_shm::ShmDriver;
use lnd_tcp::TcpDriver;
use lnet_core::{driver::Interface, testing::free_pid, *};
use tokio::time::{sleep, timeout};

const PORTAL: Portal = Portal::new(9).unwrap();
const LEN: usize = 100_000;

fn builder(nid: &str) -> NodeBuilder {
    let builder = Node::builder().driver(TcpDriver::default()).timeout(Duration::from_secs(20));
    builder
        .interface(Interface::new(nid.parse().unwrap(), "lo", 8))
        .shortcut(Some(Arc::new(ShmDriver::default())))
}

fn id(node: &Node) -> ProcessId {
    ProcessId::new(node.nids()[0], node.pid())
}

fn socket_of(id: ProcessId) -> SocketAddr {
    let nid = id.nid.to_large().map(|byte| format!("{byte:02x}")).concat();
    SocketAddr::from_abstract_name(format!("lnet-shm1-{}-{nid}", id.pid)).unwrap()
}

/// A server and a client that does not listen, once their shortcut has connected.
async fn connected() -> (Node, Node) {
    let server = builder("127.0.0.2@tcp").pid(free_pid()).start().await.unwrap();
    let client = builder("127.0.0.3@tcp").start().await.unwrap();
    connect(&client, &server).await;
    (server, client)
}

async fn connect(client: &Node, server: &Node) {
    let traffic = async {
        while client.shortcuts().is_empty() || server.shortcuts().is_empty() {
            put(client, server, Rails::Best).await.unwrap();
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(Duration::from_secs(20), traffic).await.expect("a shortcut");
}

/// Gives whether it went over the network.
async fn put(from: &Node, to: &Node, rails: Rails) -> Result<bool, Error> {
    let (bits, mut events) = (MatchBits(fastrand::u64(..)), EventQueue::new());
    let entry = MatchEntry::new(PORTAL, bits).from(id(from));
    to.attach(entry, Descriptor::sink(Buffer::zeroed(LEN)), events.handler(), 0).unwrap();
    let on_network = || to.interfaces()[0].statistics.received_bytes;
    let before = on_network();
    from.put(id(to), PORTAL, bits, Buffer::copy_of(&[7; LEN])).rails(rails).ack().await.result?;
    let event = events.next().await;
    assert_eq!((event.peer, event.local), (id(from), id(to).nid));
    assert!(event.buffer.unwrap()[..] == [7; LEN]);
    Ok(on_network() - before >= LEN as u64)
}

#[tokio::test]
async fn ordinary_messages_take_it_and_those_for_a_named_network_do_not() {
    let (server, client) = connected().await;
    for (from, to) in [(&client, &server), (&server, &client)] {
        assert!(!put(from, to, Rails::Best).await.unwrap());
        for rails in [Rails::Network, Rails::Named, Rails::All, Rails::BestNetwork] {
            assert!(put(from, to, rails).await.unwrap(), "{rails:?}");
        }
    }
    let told = client.ping(id(&server), client.timeout()).await.unwrap().nids;
    assert_eq!(told, ["127.0.0.2@tcp".parse().unwrap()]);
    let total =
        server.statistics().received_bytes - server.interfaces()[0].statistics.received_bytes;
    assert!(total >= LEN as u64, "the node's own count includes its shortcut");
}

#[tokio::test]
async fn allow_and_fault_rules_hold_for_it() {
    let (server, client) = connected().await;
    client.set_timeout(Duration::from_millis(300));
    let rule = server.add_fault(FaultRule::drop().portals([PORTAL]));
    assert_eq!(put(&client, &server, Rails::Best).await.unwrap_err().kind(), ErrorKind::TimedOut);
    rule.remove();
    client.set_timeout(Duration::from_secs(20));
    assert!(!put(&client, &server, Rails::Best).await.unwrap());

    let banned = id(&client).nid;
    server.set_admission(Admission::default().allow(move |nid| nid != banned));
    while !client.shortcuts().is_empty() {
        put(&client, &server, Rails::Best).await.unwrap_err();
    }
    put(&client, &server, Rails::Best).await.unwrap_err();
}

#[tokio::test]
async fn a_peer_without_it_is_reached_by_the_network_without_an_error() {
    let pid = free_pid();
    // Something else has its name, and answers nothing.
    let _squatter =
        UnixListener::bind_addr(&socket_of(ProcessId::new("127.0.0.2@tcp".parse().unwrap(), pid)));
    let servers = [
        builder("127.0.0.2@tcp").pid(pid),
        builder("127.0.0.2@tcp").pid(free_pid()).shortcut(None),
    ];
    let client = builder("127.0.0.3@tcp").start().await.unwrap();
    for server in servers {
        let server = server.start().await.unwrap();
        for _ in 0..10 {
            assert!(put(&client, &server, Rails::Best).await.unwrap());
            sleep(Duration::from_millis(50)).await;
        }
        assert_eq!(client.statistics().errors, 0);
    }
}

#[tokio::test]
async fn the_network_takes_over_from_a_peer_that_has_restarted_and_then_it_comes_back() {
    let (server, client) = connected().await;
    for has_shortcut in [false, true] {
        server.shutdown().await;
        let builder = builder("127.0.0.2@tcp").pid(server.pid());
        let next =
            if has_shortcut { builder } else { builder.shortcut(None) }.start().await.unwrap();
        client.ping(id(&next), client.timeout()).await.unwrap();
        assert!(put(&client, &next, Rails::Best).await.unwrap());
        if has_shortcut {
            connect(&client, &next).await;
            assert!(!put(&client, &next, Rails::Best).await.unwrap());
        }
        next.shutdown().await;
    }
}

#[tokio::test]
async fn a_hello_that_is_garbage_or_claims_another_network_gets_no_memory() {
    let (server, client) = connected().await;
    let far = [&"127.0.0.9@tcp1".parse::<Nid>().unwrap().to_large()[..], &[1; 12]].concat();
    for (hello, cause) in [(&[0xff; 32][..], Refusal::Handshake), (&far, Refusal::WrongAddress)] {
        let mut socket = UnixStream::connect_addr(&socket_of(id(&server))).unwrap();
        socket.write_all(hello).unwrap();
        let answer = tokio::task::spawn_blocking(move || socket.read(&mut [0; 32]).unwrap());
        assert_eq!((answer.await.unwrap(), server.statistics().refusals.get(cause)), (0, 1));
    }
    assert!(!put(&client, &server, Rails::Best).await.unwrap());
}
