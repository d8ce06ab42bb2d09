//! Connected peers that lie, stall, or ask for what is not theirs.

use std::sync::Arc;

use lnet_core::{driver::Interface, *};
use tokio::{io::AsyncWriteExt, time::timeout};

use crate::raw::*;

const PORTAL: Portal = Portal::new(9).unwrap();
const BITS: MatchBits = MatchBits(1 << 63);
// Where a frame's fields lie.
const DESTINATION: usize = 24;
const SOURCE: usize = 32;
const TYPE: usize = 48;

fn with_nid(mut head: Vec<u8>, field: usize, nid: &str) -> Vec<u8> {
    let short = nid.parse::<Nid>().unwrap().to_short().unwrap();
    head[field..field + 8].copy_from_slice(&short.to_le_bytes());
    head
}

fn get_head(offset: u32, len: u32) -> Vec<u8> {
    let mut head = frame(PING);
    head[80..92].copy_from_slice([9, offset, len].map(u32::to_le_bytes).as_flattened());
    head
}

fn offer(node: &Node, descriptor: Descriptor) -> EventQueue {
    let (events, descriptor) = (EventQueue::new(), descriptor.unlimited().remote_offset());
    node.attach(MatchEntry::new(PORTAL, BITS), descriptor, events.handler(), 0).unwrap();
    events
}

#[tokio::test]
async fn a_stale_handle_or_an_unknown_portal_costs_only_its_message() {
    let (node, port) = server(|_| {}).await;
    let mut stream = connect_as_kernel(port).await;
    let [mut ack, mut reply, mut no_portal] = [put_head(0, 0), put_head(5, 0), put_head(0, 0)];
    (ack[TYPE], reply[TYPE], no_portal[88]) = (0, 3, 200);
    stream.write_all(&[ack, reply, vec![1; 5], no_portal, frame(PING)].concat()).await.unwrap();
    assert_eq!(read(&mut stream, 96).await, frame(PING_REPLY));
    refused(&node, Refusal::StaleHandle, 2).await;
    refused(&node, Refusal::Protocol, 1).await;
}

#[tokio::test]
async fn a_peer_speaks_only_for_allowed_hosts_that_need_a_gateway() {
    let second = Interface::new("127.0.0.2@tcp1".parse().unwrap(), "lo", 8);
    let admission = Admission::default().allow(|nid| nid.net().number() != 3);
    let (node, port) =
        server_with(|_| {}, |node| node.interface(second).admission(admission)).await;
    let mut events = offer(&node, Descriptor::sink(Buffer::zeroed(8)));
    let mut stream = connect_as_kernel(port).await;
    let mut push = with_nid(put_head(0, 0), SOURCE, "127.0.0.7@tcp1");
    push[88] = 0;
    stream.write_all(&push).await.unwrap();
    for source in ["127.0.0.7@tcp", "127.0.0.2@tcp", "0@lo", "127.0.0.7@tcp3", "127.0.0.7@tcp2"] {
        stream.write_all(&with_nid(put_head(0, 0), SOURCE, source)).await.unwrap();
    }
    let first = timeout(PATIENCE, events.next()).await.unwrap();
    assert_eq!(first.peer.nid.to_string(), "127.0.0.7@tcp2");
    refused(&node, Refusal::ForgedSource, 4).await;
    refused(&node, Refusal::NotAllowed, 1).await;
}

#[tokio::test]
async fn a_get_is_answered_with_nothing_beyond_its_entry() {
    let (node, port) = server(|_| {}).await;
    let memory = Buffer::copy_of(b"secret public secret").freeze();
    let _events = offer(&node, Descriptor::source(memory.slice(7..13)).truncate());
    let mut stream = connect_as_kernel(port).await;
    for (offset, len, expected) in [(0, 1 << 20, "public"), (4, 100, "ic"), (0, 2, "pu")] {
        // Whether or not these match, they can bring no byte.
        let beyond = [get_head(6, 100), get_head(u32::MAX, 100)].concat();
        stream.write_all(&[beyond, get_head(offset, len)].concat()).await.unwrap();
        let sent = loop {
            match u32::from_le_bytes(read(&mut stream, 96).await[52..56].try_into().unwrap()) {
                0 => {}
                sent => break sent as usize,
            }
        };
        assert_eq!(read(&mut stream, sent).await, expected.as_bytes());
    }
}

#[tokio::test]
async fn a_router_passes_on_nothing_that_an_earlier_message_left_in_its_buffer() {
    let far = Interface::new("127.0.0.2@tcp1".parse().unwrap(), "lo", 8);
    let (router, port) = server_with(|_| {}, |node| node.interface(far)).await;
    let mut options = router.routing();
    options.forwarding = true;
    router.set_routing(options);
    let target = client("127.0.0.3@tcp1", port).pid(Pid::LUSTRE).start().await.unwrap();
    let mut events = EventQueue::new();
    let sink = Descriptor::sink(Buffer::zeroed(1 << 16)).unlimited();
    target.attach(MatchEntry::new(PORTAL, BITS), sink, events.handler(), 0).unwrap();
    let put = |announced, payload: &[u8]| {
        [&with_nid(put_head(announced, 0), DESTINATION, "127.0.0.3@tcp1"), payload].concat()
    };

    let mut stream = connect_as_kernel(port).await;
    stream.write_all(&put(4000, &[7; 4000])).await.unwrap();
    assert_eq!(timeout(PATIENCE, events.next()).await.unwrap().accepted, 4000);
    let mut losses = router.peer_events();
    stream.write_all(&put(4000, b"cut short")).await.unwrap();
    stream.shutdown().await.unwrap();
    timeout(PATIENCE, losses.recv()).await.unwrap().unwrap();

    let mut stream = connect_as_kernel(port).await;
    stream.write_all(&put(5, b"short")).await.unwrap();
    assert_eq!(&timeout(PATIENCE, events.next()).await.unwrap().buffer.unwrap()[..], b"short");
}

#[tokio::test]
async fn peers_that_stall_hold_up_only_themselves() {
    let (node, port) = server(|options| options.sock_timeout = 100 * PATIENCE).await;
    let _gets = offer(&node, Descriptor::source(Buffer::zeroed(MAX_PAYLOAD)));
    let _puts = offer(&node, Descriptor::sink(Buffer::zeroed(MAX_PAYLOAD)));
    let mut deaf = connect_as_kernel(port).await;
    let queue = node.limits().queued_messages;
    deaf.write_all(&get_head(0, 1 << 20).repeat(queue + 1000)).await.unwrap();
    until("its queue overflows", || node.statistics().refusals.get(Refusal::Queue) > 0).await;
    // Another process on that host stops in a PUT, to a range of its own.
    let hello = frame(&[REQUEST, &HELLO.replace("3930", "3931")].concat());
    let mut half = put_head(100, 0);
    half[92..96].copy_from_slice(&5000_u32.to_le_bytes());
    let _mute = send(port, &[hello, half, vec![0; 10]].concat()).await;

    let good = client("127.0.0.3@tcp", port).start().await.unwrap();
    for _ in 0..10 {
        let get = good.get(server_id(), PORTAL, BITS, Buffer::zeroed(MAX_PAYLOAD));
        assert_eq!(get.timeout(PATIENCE).await.accepted, MAX_PAYLOAD);
        let put = good.put(server_id(), PORTAL, BITS, Buffer::zeroed(4096));
        put.ack().timeout(PATIENCE).await.result.unwrap();
    }
    let waiting = node.paths().iter().map(|path| path.waiting).max().unwrap();
    assert!((1..=queue).contains(&waiting), "{waiting}");
}

#[tokio::test]
async fn a_peer_that_stalls_in_a_push_keeps_nobody_from_pushing() {
    let (node, port) = server(|options| options.sock_timeout = 100 * PATIENCE).await;
    let (mut stream, mut push) = (connect_as_kernel(port).await, put_head(3960, 0));
    push[88] = 0;
    stream.write_all(&push).await.unwrap();
    until("its head has arrived", || !node.paths().is_empty()).await;
    let good = client("127.0.0.3@tcp", port).start().await.unwrap();
    for _ in 0..5 {
        good.discover(server_id(), PATIENCE).await.unwrap();
    }
}

#[tokio::test]
async fn a_handler_that_panics_loses_only_its_event() {
    for workers in [0, 1] {
        let (node, port) = server_with(|_| {}, |node| node.workers(workers)).await;
        let panics: Arc<dyn Handler> = Arc::new(|_: Event| panic!("on purpose"));
        let sink = Descriptor::sink(Buffer::zeroed(8)).unlimited().remote_offset();
        node.attach(MatchEntry::new(PORTAL, BITS), sink, panics.clone(), 0).unwrap();
        let good = client("127.0.0.3@tcp", port).workers(workers).start().await.unwrap();
        let mut losses = good.peer_events();
        let put = || good.put(server_id(), PORTAL, BITS, Buffer::zeroed(8)).ack().timeout(PATIENCE);
        for _ in 0..3 {
            put().submit(panics.clone(), 0);
            put().await.result.unwrap();
        }
        until("nothing is held", || good.leftovers().is_empty() && node.leftovers().is_empty())
            .await;
        assert!(losses.try_recv().is_err());
        node.shutdown().await;
    }
}
