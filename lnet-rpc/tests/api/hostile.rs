//! One peer that takes too much, stalls or lies, and what that costs the others.

use std::sync::OnceLock;

use lnet_core::{
    NetType, Node, Pid, Refusal,
    driver::{Driver, Header, Interface, Ni, Sink, Transport},
    testing::MemoryNetwork,
};
use lnet_rpc::ErrorKind;
use tokio::time::sleep;

use super::{
    foreign::{self, EMPTY, Raw, message},
    *,
};

fn refusals(pair: &Pair, cause: Refusal) -> u64 {
    pair.server.node().statistics().refusals.get(cause)
}

fn in_slot(slot: u16, mut message: Vec<u8>) -> Vec<u8> {
    message[2..4].copy_from_slice(&slot.to_le_bytes());
    message
}

/// The kind of the answer to `request`.
async fn ask(raw: &mut Raw, pair: &Pair, request: &[u8]) -> u8 {
    raw.send(pair.address(), request).await;
    raw.receive().await.1[1]
}

async fn newcomer(pair: &Pair, nid: &str) -> Result<Vec<u8>, Error> {
    let client = Endpoint::builder().start(&pair.cluster.client(nid).await).await?;
    client.call(pair.address(), &Echo(vec![1; 20_000])).timeout(ms(100)).await
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_stalls_leaves_turns_for_the_others() {
    let narrow = Endpoint::builder().concurrency(4).per_caller(3);
    for (server, share) in [(Endpoint::builder(), 256), (narrow, 3)] {
        let pair = Pair::new(server).await;
        let _stalled: Vec<_> = (0..300).map(|id| spawn(pair.work(id, 30_000))).collect();
        sleep(ms(10)).await;
        assert_eq!(pair.log.ids().len(), share);
        let other = Endpoint::builder().start(&pair.cluster.client("10.0.0.3@tcp").await).await;
        let call = other.unwrap().call(pair.address(), &Work { id: 999, lasts: ms(0) });
        call.timeout(ms(100)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_caller_has_all_of_a_limit_that_was_set() {
    let pair = Pair::new(Endpoint::builder().concurrency(16)).await;
    let _stalled: Vec<_> = (0..20).map(|id| spawn(pair.work(id, 30_000))).collect();
    sleep(ms(10)).await;
    assert_eq!(pair.log.ids().len(), 16);
}

#[tokio::test(start_paused = true)]
async fn one_process_cannot_take_every_session() {
    let pair = Pair::new(Endpoint::builder().callers(259)).await;
    let mut raw = Raw::new(&pair.cluster).await;
    for channel in 0..300_u64 {
        let mut request = message(1, 1, 0, "Echo", EMPTY);
        request[8..16].copy_from_slice(&channel.to_le_bytes());
        assert_eq!(ask(&mut raw, &pair, &request).await, if channel < 256 { 8 } else { 7 });
    }
    assert_eq!(refusals(&pair, Refusal::Request), 44);
    for nid in ["10.0.0.3@tcp", "10.0.0.4@tcp"] {
        newcomer(&pair, nid).await.unwrap();
    }
    assert_eq!(newcomer(&pair, "10.0.0.5@tcp").await.unwrap_err().kind(), ErrorKind::Busy);
    sleep(ms(122_000)).await;
    newcomer(&pair, "10.0.0.6@tcp").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn slots_are_shared_out_and_come_back_and_no_call_runs_twice() {
    let pair = Pair::new(Endpoint::builder().remembered_calls(32)).await;
    let mut raw = Raw::new(&pair.cluster).await;
    let session = raw.open_session(pair.address()).await;
    let work =
        |slot, sequence| in_slot(slot, message(1, sequence, session, "Work", &foreign::work(7)));
    for (slot, answer) in [(0, 4), (1, 4), (2, 7)] {
        assert_eq!(ask(&mut raw, &pair, &work(slot, 5 + u64::from(slot))).await, answer);
    }
    // These would fill the table, if the slots of calls that are over were kept.
    let mut clients = Vec::new();
    for host in 10..50 {
        let node = pair.cluster.client(&format!("10.0.0.{host}@tcp")).await;
        let client = Endpoint::builder().start(&node).await.unwrap();
        client.call(pair.address(), &Echo(Vec::new())).timeout(ms(100)).await.unwrap();
        clients.push(client);
        sleep(ms(200)).await;
    }
    raw.send(pair.address(), &message(3, 1, session, "", &[])).await;
    assert_eq!(ask(&mut raw, &pair, &work(0, 5)).await, 6);
    assert_eq!(ask(&mut raw, &pair, &work(2, 7)).await, 4);
    assert_eq!(pair.log.ids().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn one_process_cannot_fill_the_cache_of_replies() {
    let pair = Pair::new(Endpoint::builder().reply_cache(800).per_caller(200)).await;
    let mut raw = Raw::new(&pair.cluster).await;
    let session = raw.open_session(pair.address()).await;
    for slot in 0..200 {
        ask(&mut raw, &pair, &in_slot(slot, message(1, 1, session, "Echo", EMPTY))).await;
    }
    // Its reply is larger than the one that this client's slot holds.
    let (loss, call) = (pair.lose_replies(), spawn(pair.call(&Echo(vec![1; 20]))));
    sleep(ms(10)).await;
    loss.remove();
    call.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn notices_of_large_requests_that_never_come_hold_a_bounded_memory() {
    let pair = Pair::new(Endpoint::builder().spill_memory(8 * MIB).max_message(MIB)).await;
    let mut raw = Raw::new(&pair.cluster).await;
    let session = raw.open_session(pair.address()).await;
    let segments = b"\x82\xa3key\x01\xa4lens\x91\xce\x00\x10\x00\x00";
    let notice = |slot, name| in_slot(slot, message(2, 1, session, name, segments));
    for (slot, name) in [(100, "lnet.ping"), (101, "lnet.chunk")] {
        assert_eq!(ask(&mut raw, &pair, &notice(slot, name)).await, 6);
    }
    for slot in 0..50 {
        raw.send(pair.address(), &notice(slot, "Echo")).await;
    }
    sleep(ms(10)).await;
    assert_eq!(pair.server.node().leftovers()[0], "operations: 2");
    newcomer(&pair, "10.0.0.3@tcp").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn bad_requests_and_panics_are_counted() {
    request!(Crash() -> ());
    let pair = Pair::new(Endpoint::builder().handle(async |Crash(), _| panic!("as asked"))).await;
    let mut raw = Raw::new(&pair.cluster).await;
    let session = raw.open_session(pair.address()).await;
    raw.send(pair.address(), &[1; 9]).await;
    let undecodable = message(1, 2, session, "Echo", &[9]);
    for request in [vec![1; 24], message(1, 1, session, "Unknown", &[]), undecodable] {
        ask(&mut raw, &pair, &request).await;
    }
    pair.call(&Crash()).await.unwrap_err();
    assert_eq!([Refusal::Request, Refusal::Panic].map(|cause| refusals(&pair, cause)), [4, 1]);
}

/// Keeps the first NI that it starts, so that a test can play its driver.
#[derive(Clone)]
struct Tap(MemoryNetwork, Arc<OnceLock<Ni>>);

impl Driver for Tap {
    fn net_type(&self) -> NetType {
        NetType::TCP
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, lnet_core::Error> {
        self.1.get_or_init(|| ni.clone());
        self.0.start(ni)
    }
}

impl Tap {
    /// With a server and its client.
    async fn new() -> (Self, Endpoint, Endpoint) {
        let tap = Self(MemoryNetwork::new(NetType::TCP), Arc::default());
        let start = async |nid: &str| {
            let ni = Interface::new(nid.parse().unwrap(), "eth0", 24);
            let node = Node::builder().driver(tap.clone()).pid(Pid::LUSTRE).interface(ni).start();
            Log::default().serve(Endpoint::builder()).start(&node.await.unwrap()).await.unwrap()
        };
        let (server, client) = (start(SERVER).await, start(CLIENT).await);
        (tap, server, client)
    }

    /// Where the server wants a message of `len` bytes from a third peer.
    fn announce(&self, len: u32) -> Sink {
        let ends: [ProcessId; 2] = [SERVER, "10.0.0.7@tcp"].map(|end| end.parse().unwrap());
        let nids = ends.map(|end| end.nid.to_short().unwrap().to_le_bytes());
        let words = [12345, 12345, 1, len, !0, !0, !0, !0, 0, 0, 0, 0, 56, 0];
        let bytes = [nids.concat(), words.map(u32::to_le_bytes).concat()].concat();
        let header = Header::decode_short(&bytes.try_into().unwrap()).unwrap();
        self.1.get().unwrap().receive(ends[1], &header).unwrap().unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn peers_that_stall_in_a_message_hold_up_no_other() {
    let ((tap, server, client), mut stalled) = (Tap::new().await, Vec::new());
    let call = || client.call(server.address(), &Echo(vec![0; 10_000]));
    for _ in 0..8 {
        stalled.push(tap.announce(100));
        for _ in 0..12 {
            call().timeout(ms(5)).await.unwrap();
        }
    }
    // Now they have every inbox to themselves.
    stalled.extend((0..32).map(|_| tap.announce(16 << 10)));
    call().timeout(ms(3000)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_message_that_was_never_written_holds_no_earlier_one() {
    let (tap, server, client) = Tap::new().await;
    for _ in 0..100 {
        client.call(server.address(), &Echo(vec![0x55; 10_000])).await.unwrap();
        assert!(tap.announce(5000).as_mut_slice() == [0; 5000]);
    }
}
