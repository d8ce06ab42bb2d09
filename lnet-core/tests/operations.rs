//! Events, timeouts, credits and dispatch, on the initiator's side.

mod common;

use std::{
    future::Future,
    pin::Pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use common::*;
use lnet_core::{driver::*, testing::*, *};
use tokio::time::Instant;

const BITS: MatchBits = MatchBits(1);

/// A driver that keeps its messages for the test to finish.
#[derive(Clone, Default)]
struct Held(Arc<Mutex<(Option<Ni>, Vec<ProcessId>)>>);

impl Held {
    async fn node(&self) -> Node {
        let interface = Interface::new("10.0.0.1@tcp".parse().unwrap(), "eth0", 24);
        let builder = Node::builder().pid(Pid::LUSTRE).driver(self.clone());
        builder.interface(interface).start().await.unwrap()
    }

    fn take(&self) -> Vec<Outgoing> {
        let (ni, peers) = {
            let (ni, peers) = &mut *self.0.lock().unwrap();
            (ni.clone().unwrap(), std::mem::take(peers))
        };
        let mut messages = Vec::new();
        for peer in peers {
            ni.take_waiting(peer, &mut messages);
        }
        messages
    }
}

impl Driver for Held {
    fn net_type(&self) -> NetType {
        NetType::TCP
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        self.0.lock().unwrap().0 = Some(ni);
        Ok(Arc::new(self.clone()))
    }
}

impl Transport for Held {
    fn connect(&self, peer: ProcessId) {
        self.0.lock().unwrap().1.push(peer);
    }

    fn info(&self) -> TransportInfo {
        let mut info = TransportInfo::default();
        (info.credits, info.peer_credits) = (Some(3), 2);
        info
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async { drop(self.take()) })
    }
}

fn peer(host: u8) -> ProcessId {
    format!("10.0.0.{host}@tcp").parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_in_memory_driver_conforms() {
    let network = MemoryNetwork::new(NetType::TCP);
    let interface = Interface::new("10.0.0.1@tcp".parse().unwrap(), "eth0", 24);
    let builder =
        || Node::builder().driver(network.clone()).interface(interface.clone()).workers(1);
    conformance::run(builder, [Pid::new(7001), Pid::new(7002)]).await;
}

#[tokio::test(start_paused = true)]
async fn send_comes_before_the_response_and_only_the_last_event_is_flagged() {
    let [a, b] = nodes().await;
    // The counts below are to hold no ping.
    a.set_discovery(false);
    let mut events = EventQueue::new();
    let sink = Descriptor::sink(Buffer::zeroed(3));
    b.attach(MatchEntry::new(PORTAL, BITS), sink, Arc::new(drop::<Event>), 0).unwrap();
    a.put(id(&b), PORTAL, BITS, Buffer::zeroed(3)).ack().submit(events.handler(), 5);
    for expected in [(EventKind::Send, 5, false), (EventKind::Ack, 5, true)] {
        let event = events.next().await;
        assert_eq!((event.kind, event.token, event.unlinked), expected);
    }
    assert_eq!((a.statistics().sent_bytes, b.statistics().received_bytes), (3, 3));
}

#[tokio::test(start_paused = true)]
async fn each_operation_times_out_on_time_with_its_buffer() {
    let [a, b] = nodes().await;
    let (started, mut events) = (Instant::now(), EventQueue::new());
    for seconds in [30, 1, 7] {
        let get = a.get(id(&b), PORTAL, BITS, Buffer::zeroed(8));
        get.timeout(Duration::from_secs(seconds)).submit(events.handler(), seconds);
    }
    let mut ended = Vec::new();
    while ended.len() < 3 {
        let event = events.next().await;
        if let Err(error) = event.result {
            assert_eq!((error.kind(), error.may_have_arrived()), (ErrorKind::TimedOut, true));
            assert_eq!(
                (event.buffer.unwrap().len(), started.elapsed().as_secs()),
                (8, event.token)
            );
            ended.push(event.token);
        }
    }
    assert_eq!((ended, a.statistics().timeouts), (vec![1, 7, 30], 3));
}

#[tokio::test(start_paused = true)]
async fn credits_limit_what_the_driver_holds() {
    let driver = Held::default();
    let node = driver.node().await;
    for host in [2, 2, 2, 2, 3, 3] {
        node.put(peer(host), PORTAL, BITS, Buffer::zeroed(0)).submit(Arc::new(drop::<Event>), 0);
    }
    let hops = |held: &[Outgoing]| held.iter().map(Outgoing::next_hop).collect::<Vec<_>>();
    let first = driver.take();
    assert_eq!(hops(&first), [2, 2, 3].map(peer));
    first.into_iter().for_each(|message| message.finish(Ok(())));
    assert_eq!(hops(&driver.take()), [3, 2, 2].map(peer));
}

#[tokio::test(start_paused = true)]
async fn a_buffer_stays_with_the_driver_until_it_lets_go() {
    let driver = Held::default();
    let node = driver.node().await;
    let mut events = EventQueue::new();
    node.get(peer(2), PORTAL, BITS, Buffer::zeroed(8)).submit(events.handler(), 0);
    let message = driver.take().remove(0);
    let sink = message.direct_sink().unwrap();
    message.finish(Ok(()));
    tokio::time::sleep(node.timeout() * 2).await;
    assert!(!events.next().await.unlinked && events.try_next().is_none());
    drop(sink);
    let last = events.next().await;
    assert!(last.unlinked && last.result.is_err() && last.buffer.is_some());
}

#[tokio::test(start_paused = true)]
async fn overlapping_puts_both_land() {
    let (sender, receiver) = (Held::default(), Held::default());
    let (from, to) = (sender.node().await, receiver.node().await);
    let mut events = EventQueue::new();
    let sink = Descriptor::sink(Buffer::zeroed(4)).threshold(2).remote_offset();
    to.attach(MatchEntry::new(PORTAL, BITS), sink, events.handler(), 0).unwrap();
    let target = ProcessId::new(to.nids()[0], Pid::new(1));
    for offset in [0, 1] {
        let put = from.put(target, PORTAL, BITS, Buffer::zeroed(3)).offset(offset).ack();
        put.submit(Arc::new(drop::<Event>), 0);
    }
    let ni = receiver.0.lock().unwrap().0.clone().unwrap();
    let receive = |message: &Outgoing| {
        ni.receive(message.header().source(), message.header()).unwrap().unwrap()
    };
    let [first, second] = sender.take().iter().map(receive).collect::<Vec<_>>().try_into().unwrap();
    second.finish_with(b"xyz");
    assert!(events.try_next().is_none() && receiver.take().is_empty());
    first.finish_with(b"abc");
    assert_eq!(receiver.take().len(), 2, "each is acknowledged once it is stored");
    assert!(!events.next().await.unlinked);
    assert_eq!(&events.next().await.buffer.unwrap()[..], b"axyz");
}

#[tokio::test(start_paused = true)]
async fn a_handler_never_runs_inside_its_owners_call() {
    let [node] = nodes().await;
    let mut events = EventQueue::new();
    let elsewhere = "10.0.0.2@o2ib".parse().unwrap();
    node.put(elsewhere, PORTAL, BITS, Buffer::zeroed(1)).submit(events.handler(), 0);
    assert!(events.try_next().is_none());
    let error = events.next().await.result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoRoute);
    assert!(error.to_string().contains("add o2ib(INTERFACE) to networks="), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_node_reaches_itself_without_its_driver() {
    let driver = Held::default();
    let node = driver.node().await;
    for nid in [Nid::LOOPBACK, node.nids()[0]] {
        let reply = node.ping(ProcessId::new(nid, node.pid()), node.timeout()).await.unwrap();
        assert_eq!(reply.nids, node.nids());
    }
    assert!(driver.take().is_empty());
}

#[tokio::test(start_paused = true)]
async fn shutdown_ends_every_operation_and_entry() {
    let node = Held::default().node().await;
    let mut events = EventQueue::new();
    let sink = Descriptor::sink(Buffer::zeroed(1));
    node.attach(MatchEntry::new(PORTAL, BITS), sink, events.handler(), 0).unwrap();
    for _ in 0..10 {
        node.get(peer(2), PORTAL, BITS, Buffer::zeroed(1)).submit(events.handler(), 0);
    }
    node.shutdown().await;
    let ended = std::iter::from_fn(|| events.try_next());
    assert_eq!(ended.filter(|event| event.unlinked && event.buffer.is_some()).count(), 11);
    let late = node.put(peer(2), PORTAL, BITS, Buffer::zeroed(1)).await;
    assert_eq!(late.result.unwrap_err().kind(), ErrorKind::ShutDown);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_panics_stops_nothing_else() {
    let [a, b] = nodes().await;
    let get = || a.get(id(&b), PORTAL, BITS, Buffer::zeroed(1));
    get().submit(Arc::new(|_: Event| panic!("on purpose")), 0);
    tokio::time::sleep(a.timeout() * 2).await;
    assert_eq!(get().await.result.unwrap_err().kind(), ErrorKind::TimedOut);
}

#[tokio::test(start_paused = true)]
async fn a_weak_handle_in_a_handler_lets_the_node_go() {
    let [a, b] = nodes().await;
    let (target, weak) = (id(&b), b.downgrade());
    let handler = Arc::new(move |_: Event| drop(weak.upgrade()));
    b.attach(MatchEntry::new(PORTAL, BITS), Descriptor::sink(Buffer::zeroed(1)), handler, 0)
        .unwrap();
    drop(b);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(a.ping(target, a.timeout()).await.unwrap_err().kind(), ErrorKind::Refused);
}
