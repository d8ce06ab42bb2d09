//! Peers that speak the wire by hand, in another version or badly.

use lnet_core::{Descriptor, EventQueue, MatchBits, MatchEntry, Node};
use lnet_rpc::ErrorKind;

use super::*;

/// An empty sequence.
pub(super) const EMPTY: &[u8] = &[0x90];

pub(super) struct Raw {
    pub(super) node: Node,
    pub(super) events: EventQueue,
}

impl Raw {
    pub(super) async fn new(cluster: &Cluster) -> Self {
        let (node, events) = (cluster.node("10.0.0.7@tcp").await, EventQueue::new());
        let sink = Descriptor::sink(Buffer::zeroed(8 * MIB)).unlimited();
        node.attach(MatchEntry::new(MESSAGES, MatchBits(0)), sink, events.handler(), 0).unwrap();
        Self { node, events }
    }

    pub(super) async fn send(&self, to: ProcessId, bytes: &[u8]) {
        self.node.put(to, MESSAGES, MatchBits(0), Buffer::copy_of(bytes)).await.result.unwrap();
    }

    pub(super) async fn receive(&mut self) -> (ProcessId, Vec<u8>) {
        let event = self.events.next().await;
        (event.peer, event.buffer.unwrap()[..event.accepted].to_vec())
    }

    pub(super) async fn open_session(&mut self, server: ProcessId) -> u64 {
        self.send(server, &message(1, 1, 0, "Echo", EMPTY)).await;
        let answer = self.receive().await.1;
        assert_eq!(answer[..2], [2, 8]);
        u64::from_le_bytes(answer[40..48].try_into().unwrap())
    }
}

/// A message of channel 1 and slot 0, as the manual describes it.
pub(super) fn message(kind: u8, sequence: u64, session: u64, name: &str, body: &[u8]) -> Vec<u8> {
    let fold = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let method = name.bytes().fold(0xcbf2_9ce4_8422_2325, fold);
    let words = [1, sequence, session, 77, method, 1_000_000].map(u64::to_le_bytes);
    [&[2, kind, 0, 0, 0, 0, 0, 0][..], &words.concat(), body].concat()
}

/// A [`Work`] that takes no time.
pub(super) fn work(id: u8) -> Vec<u8> {
    [&b"\x82\xa2id"[..], &[id], b"\xa5lasts\x82\xa4secs\0\xa5nanos\0"].concat()
}

#[tokio::test(start_paused = true)]
async fn the_wire_is_as_documented() {
    let pair = Pair::new(Endpoint::builder()).await;
    let mut raw = Raw::new(&pair.cluster).await;
    let session = raw.open_session(pair.address()).await;
    let request = message(1, 1, session, "Echo", &[0xc4, 2, 5, 6]);
    raw.send(pair.address(), &request).await;
    let reply = raw.receive().await.1;
    assert_eq!((&reply[..2], &reply[2..32]), (&[2, 4][..], &request[2..32]));
    assert_eq!(reply[56..], [0xc4, 2, 5, 6]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_its_cancel_overtook_does_not_run() {
    let pair = Pair::new(Endpoint::builder()).await;
    let mut raw = Raw::new(&pair.cluster).await;
    let session = raw.open_session(pair.address()).await;
    for (kind, sequence, id) in [(3, 5, 1), (1, 5, 1), (1, 4, 2), (1, 6, 3)] {
        raw.send(pair.address(), &message(kind, sequence, session, "Work", &work(id))).await;
    }
    tokio::time::sleep(ms(10)).await;
    assert_eq!(pair.log.ids(), [3]);
}

#[tokio::test(start_paused = true)]
async fn another_version_is_refused_by_name() {
    let pair = Pair::new(Endpoint::builder()).await;
    let mut raw = Raw::new(&pair.cluster).await;
    raw.send(pair.address(), &[1; 24]).await;
    assert_eq!(raw.receive().await.1[..4], [2, 0, 1, 1]);

    let older = ProcessId::new(raw.node.nids()[0], raw.node.pid());
    let call = spawn(pair.client.call(older, &Echo(Vec::new())));
    let (caller, mut refusal) = raw.receive().await;
    refusal[..2].copy_from_slice(&[1, 0]);
    raw.send(caller, &refusal[..24]).await;
    let error = call.await.unwrap().unwrap_err();
    assert!(error.kind() == ErrorKind::Encoding && error.to_string().contains("speaks version 1"));
}

#[tokio::test(start_paused = true)]
async fn mangled_requests_harm_nobody() {
    let pair = Pair::new(streams::serve(bulk::server())).await;
    let (mut raw, mut random) = (Raw::new(&pair.cluster).await, fastrand::Rng::with_seed(1));
    let session = raw.open_session(pair.address()).await;
    for sequence in 1..5000 {
        let name = random.choice(["Echo", "Mirror", "Store", "lnet.chunk"]).unwrap();
        let byte = |_| random.choice([0, 1, 0x80, 0x81, 0x91, 0xc2, 0xc4, 0xdd]).unwrap();
        let body: Vec<_> = (0..sequence % 20).map(byte).collect();
        let mut bytes = message(random.u8(1..4), sequence, session, name, &body);
        (bytes[2], bytes[4]) = (random.u8(..), random.u8(..20));
        let (place, cut) = (random.usize(..bytes.len()), random.usize(..8 * bytes.len()));
        bytes[place] = if place / 8 == 2 { bytes[place] } else { random.u8(..) };
        raw.send(pair.address(), &bytes[..cut.min(bytes.len())]).await;
    }
    tokio::time::sleep(ms(60_000)).await;
    let mut failures = 0;
    while let Some(event) = raw.events.try_next() {
        let answer = event.buffer.unwrap();
        failures += usize::from(answer[1] == 6);
        assert!(answer[1] != 6 || answer[62] != 1, "a handler panicked");
    }
    assert!(failures > 1000);
    bulk::check_mirror(&pair, 100, true).await;
}
