//! An agent whose peers ask too much, stall or vanish.

use std::{sync::OnceLock, time::Duration};

use lnet_core::{
    Buffer, Descriptor, EventQueue, MAX_PAYLOAD, MatchBits, NetType, Pid, ProcessId, Rails,
    Refusal,
    driver::{Driver, Header, Interface, Ni, Sink, Transport},
    testing::MemoryNetwork,
};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::*;
use crate::wire::CONTROL_PORTAL;
use crate::{
    call::data_entry,
    console::{BatchAction, Console, TestSpec, Work},
    load::{Load, LoadSpec, Tally},
    pattern,
    wire::{BYTE_LENGTHS, Check, MESSAGE_LEN, RequestBody, Test},
};

const SECOND: Duration = Duration::from_secs(1);

/// Keeps the NI that it starts, so that a test can play its driver.
#[derive(Clone)]
struct Tap(MemoryNetwork, Arc<OnceLock<Ni>>);

impl Driver for Tap {
    fn net_type(&self) -> NetType {
        NetType::TCP
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        self.1.get_or_init(|| ni.clone());
        self.0.start(ni)
    }
}

struct Lab {
    tap: Tap,
    node: Node,
    id: ProcessId,
    peer: Node,
    console: Console,
    _agent: Agent,
}

impl Lab {
    async fn new(memory: Option<usize>) -> Self {
        let tap = Tap(MemoryNetwork::new(NetType::TCP), Arc::default());
        let (node, peer) = (start(&tap, "10.0.0.1@tcp").await, start(&tap, "10.0.0.2@tcp").await);
        let _agent = Agent::start(&node, AgentOptions { memory, ..Default::default() }).unwrap();
        let (id, console) = (id(&node), Console::new(&peer, "", 20 * SECOND));
        let lab = Self { tap, node, id, peer, console, _agent };
        lab.join(&lab.console).await.unwrap();
        lab
    }

    async fn join(&self, console: &Console) -> Result<(), Error> {
        console.make_session(&console.find(self.id.into()).await?, true).await
    }

    async fn add(&self, batch: u64, work: Work, each: u32, servers: usize) -> Result<(), Error> {
        let test = TestSpec { batch, work, concurrency: each, loops: None };
        self.console.add_client_test(self.id, test, &vec![id(&self.peer); servers]).await
    }

    async fn request(&self, bulk_id: u64, work: Work) {
        self.request_from(&self.peer, bulk_id, work).await;
    }

    async fn request_from(&self, client: &Node, bulk_id: u64, work: Work) {
        let body = RequestBody::Bulk { bulk_id, work };
        let request = Request { features: BYTE_LENGTHS, reply_id: 0, body }.encode();
        let put = client.put(self.id, TEST_PORTAL, Service::Bulk.bits(), request.to_vec());
        put.await.result.unwrap();
    }

    /// The start of a request for the counters, whose bytes never come.
    fn stall(&self) -> Sink {
        let nids = [self.id, id(&self.peer)].map(|end| end.nid.to_short().unwrap().to_le_bytes());
        let words = [12345, 12345, 1, MESSAGE_LEN as u32, !0, !0, !0, !0, 5, 0, 0, 0, 51, 0];
        let bytes = [nids.concat(), words.map(u32::to_le_bytes).concat()].concat();
        let header = Header::decode_short(&bytes.try_into().unwrap()).unwrap();
        self.tap.1.get().unwrap().receive(id(&self.peer), &header).unwrap().unwrap()
    }

    fn refusals(&self) -> u64 {
        self.node.statistics().refusals.get(Refusal::Request)
    }

    /// The fetches that have no answer yet.
    fn operations(&self) -> usize {
        let held = self.node.leftovers();
        let count = held.iter().find_map(|line| line.strip_prefix("operations: "));
        count.map_or(0, |count| count.parse().unwrap())
    }
}

async fn start(tap: &Tap, nid: &str) -> Node {
    let ni = Interface::new(nid.parse().unwrap(), "eth0", 24);
    Node::builder().driver(tap.clone()).pid(Pid::LUSTRE).interface(ni).start().await.unwrap()
}

fn id(node: &Node) -> ProcessId {
    ProcessId::new(node.nids()[0], node.pid())
}

fn work(test: Test, size: usize) -> Work {
    Work { test, size, check: Check::None }
}

#[tokio::test(start_paused = true)]
async fn absurd_requests_are_refused_and_counted_and_the_session_goes_on() {
    let lab = Lab::new(None).await;
    let absurd = [
        (Work::PING, 0, 1),
        (Work::PING, u32::MAX, 1),
        (Work::PING, 1, 0),
        (Work::PING, 1, 342),
        (Work::PING, 1024, 341),
        (work(Test::Read, MAX_PAYLOAD), 1024, 5),
        (work(Test::Write, MAX_PAYLOAD + 1), 1, 1),
        (work(Test::Write, 0), 1, 1),
    ];
    for (count, (work, concurrency, servers)) in (1..).zip(absurd) {
        let error = lab.add(1, work, concurrency, servers).await.unwrap_err();
        assert!(error.cause().contains("would not add a test"), "{error}");
        assert_eq!(lab.refusals(), count);
    }
    lab.request(1, work(Test::Read, u32::MAX as usize)).await;
    lab.peer.put(lab.id, CONTROL_PORTAL, MatchBits(1), vec![0; 7]).await.result.unwrap();
    let stranger = Console::new(&start(&lab.tap, "10.9.0.1@tcp").await, "", SECOND);
    lab.join(&stranger).await.unwrap_err();
    stranger.facts(lab.id).await.unwrap_err();
    assert_eq!(lab.refusals(), absurd.len() as u64 + 4);
    // The most that fits is still taken.
    lab.add(1, work(Test::Read, MAX_PAYLOAD), 1024, 4).await.unwrap();
    lab.add(2, Work::PING, 1024, 256).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_memory_bounds_one_test_all_that_run_and_all_that_are_added() {
    let (lab, read) = (Lab::new(Some(16 << 20)).await, work(Test::Read, MAX_PAYLOAD));
    let error = lab.add(1, read, 10, 1).await.unwrap_err();
    assert!(error.to_string().contains("selftest_memory"), "{error}");
    lab.add(1, Work::PING, 1024, 3).await.unwrap_err();
    for batch in [1, 2] {
        lab.add(batch, read, 6, 1).await.unwrap();
    }
    lab.console.batch(lab.id, 1, BatchAction::Run).await.unwrap();
    lab.console.batch(lab.id, 2, BatchAction::Run).await.unwrap_err();

    let (lab, mut batch) = (Lab::new(Some(8 << 20)).await, 0);
    let test = |batch| TestSpec { batch, work: Work::PING, concurrency: 1, loops: None };
    while lab.console.add_server_test(lab.id, test(batch), 1).await.is_ok() {
        batch += 1;
    }
    assert_eq!(batch, 2048);
    let options = AgentOptions { memory: Some(1 << 20), ..Default::default() };
    assert!(Agent::start(&lab.peer, options).is_err());
}

#[tokio::test(start_paused = true)]
async fn the_writes_of_past_sessions_count_against_the_memory_and_end() {
    let lab = Lab::new(Some(16 << 20)).await;
    for _ in 0..5 {
        let console = Console::new(&lab.peer, "", SECOND);
        lab.join(&console).await.unwrap();
        console.sample(lab.id, Duration::from_secs(1 << 30)).await.unwrap();
        for bulk_id in 0..3 {
            lab.request(bulk_id, work(Test::Write, MAX_PAYLOAD)).await;
        }
    }
    sleep(SECOND).await;
    assert_eq!(lab.operations(), 4);
    sleep(601 * SECOND).await;
    assert_eq!(lab.operations(), 0);
    assert!(lab.console.debug(lab.id).await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_console_that_vanishes_leaves_no_load_behind() {
    let lab = Lab::new(None).await;
    let test = TestSpec { batch: 1, work: work(Test::Read, 8), concurrency: 8, loops: None };
    let silent = start(&lab.tap, "10.0.0.3@tcp").await;
    lab.console.add_client_test(lab.id, test, &[id(&silent)]).await.unwrap();
    lab.console.batch(lab.id, 1, BatchAction::Run).await.unwrap();
    lab.peer.shutdown().await;
    sleep(101 * SECOND).await;
    assert_eq!(lab.node.leftovers(), [""; 0]);
    assert!(Console::new(&silent, "", SECOND).debug(lab.id).await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_load_that_cannot_reach_its_server_does_not_spin() {
    let spec = LoadSpec {
        work: Work::PING,
        features: BYTE_LENGTHS,
        servers: vec!["10.9.0.1@tcp9".parse().unwrap()],
        rails: Rails::Network,
        concurrency: 1,
        loops: Some(1000),
        stop_on_error: false,
        timeout: SECOND,
    };
    let (lab, tally) = (Lab::new(None).await, Arc::<Mutex<Tally>>::default());
    let load = Load::new(&lab.node, spec, tally.clone());
    load.start();
    sleep(SECOND).await;
    assert!((1..=11).contains(&tally.lock().ping_errors));
}

#[tokio::test(start_paused = true)]
async fn a_read_never_carries_what_a_write_brought() {
    let (lab, mut events) = (Lab::new(None).await, EventQueue::new());
    let entry = |id| data_entry(lab.id, id);
    for size in [1, 160, 4096, 5003, MAX_PAYLOAD] {
        let (secret, sink) = (vec![0x55; size], Buffer::zeroed(size));
        lab.peer.attach(entry(1), Descriptor::source(secret), events.handler(), 0).unwrap();
        lab.request(1, work(Test::Write, size)).await;
        assert_eq!(events.next().await.accepted, size);
        lab.peer.attach(entry(2), Descriptor::sink(sink), events.handler(), 0).unwrap();
        lab.request(2, work(Test::Read, size)).await;
        assert!(events.next().await.buffer.unwrap()[..] == pattern::source(size)[..]);
    }
}

#[tokio::test(start_paused = true)]
async fn peers_that_stall_in_a_request_hold_up_no_other() {
    let (lab, mut stalled) = (Lab::new(None).await, Vec::new());
    for _ in 0..4 {
        stalled.push(lab.stall());
        for _ in 0..255 {
            lab.console.stat(lab.id).await.unwrap();
        }
    }
    // Now they have both buffers to themselves.
    stalled.extend((0..512).map(|_| lab.stall()));
    lab.console.stat(lab.id).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_client_that_never_gives_its_data_holds_up_no_other() {
    let (lab, write) = (Lab::new(Some(64 << 20)).await, work(Test::Write, MAX_PAYLOAD));
    for bulk_id in 0..40 {
        lab.request(bulk_id, write).await;
        sleep(SECOND / 10).await;
    }
    let (other, mut events) = (start(&lab.tap, "10.0.0.3@tcp").await, EventQueue::new());
    let data = Descriptor::source(pattern::source(MAX_PAYLOAD));
    other.attach(data_entry(lab.id, 1), data, events.handler(), 0).unwrap();
    lab.request_from(&other, 1, write).await;
    let fetched = tokio::time::timeout(3 * SECOND, events.next()).await.unwrap();
    assert_eq!(fetched.accepted, MAX_PAYLOAD);
}

#[tokio::test(start_paused = true)]
async fn load_stops_when_its_time_is_up_and_its_console_has_gone() {
    for (is_console_there, last_busy) in [(false, 10), (true, 30)] {
        let mut lab = Lab::new(None).await;
        lab.console.run_time = Some(Duration::from_millis(10_500));
        lab.console.sample(lab.id, TEST_TIMEOUT).await.unwrap();
        lab.add(1, Work::PING, 1, 1).await.unwrap();
        lab.console.batch(lab.id, 1, BatchAction::Run).await.unwrap();
        let (idle, mut busy) = (Lab::new(None).await.node.leftovers(), 0);
        for second in 1..=30 {
            sleep(SECOND).await;
            if is_console_there {
                lab.console.stat(lab.id).await.unwrap();
            }
            if lab.node.leftovers() != idle {
                busy = second;
            }
        }
        assert_eq!(busy, last_busy);
    }
}

/// Whether an agent at 10.0.0.1@tcp and 10.1.0.1@tcp1 makes a session for `source`, when `sender`
/// has connected from `address` and passes the request on. Its gateway to tcp9 is 10.0.0.254.
async fn gets_a_session(options: AgentOptions, source: &str, sender: &str, address: &str) -> bool {
    let tap = Tap(MemoryNetwork::new(NetType::TCP), Arc::default());
    let ni = |nid: &str| Interface::new(nid.parse().unwrap(), "eth0", 24);
    let builder = Node::builder().driver(tap.clone()).pid(Pid::LUSTRE);
    let builder = builder.interface(ni("10.0.0.1@tcp")).interface(ni("10.1.0.1@tcp1"));
    let node = builder.start().await.unwrap();
    let gateway = "10.0.0.254@tcp".parse().unwrap();
    node.set_routes(vec![lnet_core::Route::new("tcp9".parse().unwrap(), gateway)]);
    node.set_admission(
        lnet_core::Admission::default().nat(|nid| nid.to_string() == "10.0.0.7@tcp"),
    );
    let _agent = Agent::start(&node, options).unwrap();

    let [source, sender]: [ProcessId; 2] = [source, sender].map(|id| id.parse().unwrap());
    let session = crate::wire::SessionId { console: 1, stamp: 1 };
    let body = RequestBody::MakeSession { session, force: true, name: crate::wire::Name::new("") };
    let nids = [id(&node), source].map(|end| end.nid.to_short().unwrap().to_le_bytes());
    let words = [12345, source.pid.get(), 1, MESSAGE_LEN as u32, !0, !0, !0, !0, 1, 0, 0, 0, 51, 0];
    let bytes = [nids.concat(), words.map(u32::to_le_bytes).concat()].concat();
    let header = Header::decode_short(&bytes.try_into().unwrap()).unwrap();
    let ni = tap.1.get().unwrap();
    let _slot = ni.admit(sender, address.parse().unwrap()).unwrap();
    let sink = ni.receive(sender, &header).unwrap().unwrap();
    sink.finish_with(&Request { features: BYTE_LENGTHS, reply_id: 0, body }.encode());
    Console::new(&node, "", SECOND).debug(id(&node)).await.unwrap().is_some()
}

#[tokio::test(start_paused = true)]
async fn a_console_is_judged_by_where_it_really_is() {
    let (stranger, gateway) = ("12345-10.9.0.9@tcp", "12345-10.0.0.254@tcp");
    for (source, sender, address, is_trusted) in [
        ("U1-10.0.0.5@tcp", None, "10.0.0.5", true),
        ("U1-172.17.0.2@tcp", None, "10.0.0.5", true),
        ("U1-10.1.0.5@tcp", None, "10.9.0.9", false),
        ("12345-10.0.0.7@tcp", None, "10.9.0.9", false),
        ("12345-10.8.0.5@tcp9", Some(gateway), "10.0.0.254", true),
        ("12345-10.8.0.5@tcp9", Some(stranger), "10.9.0.9", false),
        ("12345-10.1.0.5@tcp1", Some(stranger), "10.9.0.9", false),
        ("12345-10.0.0.5@tcp", Some(gateway), "10.0.0.254", false),
    ] {
        let made =
            gets_a_session(AgentOptions::default(), source, sender.unwrap_or(source), address);
        assert_eq!(made.await, is_trusted, "{source} by {sender:?} from {address}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_listed_console_is_not_believed_from_an_address_that_is_not_listed() {
    let console = "U1-10.7.0.5@tcp";
    for (address, is_trusted) in [("10.7.0.5", true), ("10.7.0.1", true), ("10.0.0.9", false)] {
        let only_consoles = Some(Consoles::new(|nid| nid.to_string().starts_with("10.7.")));
        let options = AgentOptions { only_consoles, ..AgentOptions::default() };
        assert_eq!(
            gets_a_session(options, console, console, address).await,
            is_trusted,
            "{address}"
        );
    }
}
