//! A test node whose consoles, clients and servers say anything.
//!
//! It must keep to its memory, obey no stranger and send no bulk but the pattern. Once its peers have
//! gone it must hold nothing for them, and serve the next console.

use std::{sync::Arc, time::Duration};

use lnet::{
    Nid, ProcessId,
    driver::Outgoing,
    selftest::{Agent, AgentOptions},
};
use lnet_fuzz::{Input, Kind, Message, Wire, heap, scramble, settle};
use lnet_selftest::fuzzing;
use serde_json::json;

use crate::{CONTROL, DATA, Host, PING_MAGIC, QUERY, TEST, message, pattern, words};

const TEST_MEMORY: usize = 8 << 20;
pub(crate) const MOST_MEMORY: usize = TEST_MEMORY + (16 << 20);
/// Tables and pools keep the room that they have had.
const SPARE: usize = 2 << 20;

const PEERS: [&str; 4] = ["10.10.0.1@tcp", "10.11.0.1@tcp1", "7001-10.10.0.3@tcp", STRANGER];
const STRANGER: &str = "10.99.0.1@tcp";
/// The portal and match bits of each type of request.
const SERVICES: [(u32, u64); 8] = [
    (CONTROL, 1),
    (CONTROL, 2),
    (CONTROL, 3),
    (CONTROL, 5),
    (CONTROL, 4),
    (CONTROL, 0),
    (TEST, 11),
    (TEST, 12),
];

pub(crate) async fn check(mut input: Input<'_>) {
    let wire = Wire::start().await;
    let mut options = AgentOptions::default();
    options.inspector = Some(Arc::new(Host));
    options.memory = Some(TEST_MEMORY);
    let agent = Agent::start(&wire.node, options).unwrap();
    let (mut story, idle) = (Story { wire, held: Vec::new(), obeyed: 0 }, heap::live());
    for _ in 0..60 {
        if input.is_empty() {
            break;
        }
        story.step(&mut input).await;
        story.collect().await;
    }

    story.held.clear();
    story.wire.fall_silent(Duration::from_secs(150)).await;
    let kept = heap::live().saturating_sub(idle);
    assert!(kept <= SPARE, "{kept} bytes are left behind");
    story.obeyed = 0;
    story.send("10.10.0.77@tcp".parse().unwrap(), &request(0, &mut Input(&[7])));
    story.collect().await;
    assert_eq!(story.obeyed, 1, "the next console is not served");
    drop((agent, story.held));
    story.wire.shutdown().await;
}

struct Story {
    wire: Wire,
    /// What waits for a peer's answer.
    held: Vec<Outgoing>,
    obeyed: usize,
}

impl Story {
    async fn step(&mut self, input: &mut Input<'_>) {
        let peer = input.pick(&PEERS).parse().unwrap();
        match input.below(16) {
            kind @ ..8 => self.send(peer, &request(kind, input)),
            8 => {
                let mut captured = input.bytes().to_vec();
                captured.resize(captured.len().max(160), 0);
                fuzzing::round_trip(&captured);
                self.send(peer, &captured);
            }
            9 => {
                let request = request(input.below(8), input);
                (0..input.byte()).for_each(|_| self.send(peer, &request));
            }
            10 => self.query(peer, input),
            11..14 => self.answer(input),
            14 => self.wire.lose(peer),
            _ => tokio::time::sleep(input.pause()).await,
        }
    }

    fn send(&self, peer: ProcessId, request: &[u8]) {
        let (portal, bits) = SERVICES[usize::from(request[8] / 2 % 8)];
        self.wire.put(peer, portal, bits, request);
    }

    async fn collect(&mut self) {
        settle().await;
        for sent in self.wire.take_sent() {
            let (message, bytes) = (Message::of(sent.header()), sent.payload());
            if (message.kind, message.portal) != (Kind::Put, DATA) {
                self.held.push(sent);
                continue;
            }
            let is_reply = bytes.starts_with(&words(&[0xeeb0_f00d])) || bytes.starts_with(b"{");
            assert!(is_reply || bytes == pattern(bytes.len()), "it sends stale data");
            if is_reply && bytes[0] != b'{' && bytes[8] < 12 && bytes[24..28] == [0; 4] {
                assert_ne!(message.to, STRANGER.parse().unwrap(), "it obeys a stranger");
                self.obeyed += 1;
            }
            sent.finish(Ok(()));
        }
    }

    fn query(&self, peer: ProcessId, input: &mut Input<'_>) {
        let flow = json!({ "token": 1, "sends": true, "size": 8, "depth": 1, "ms": 1 });
        let asks = [json!("facts"), json!({ "listen": flow }), json!({ "outcome": 1 })];
        let (bits, mut question) = match input.flag() {
            true => (2, json!({ "version": 2, "all": false, "ask": input.pick(&asks) })),
            false => (1, json!({ "serial": 1, "all_rails": false, "patience_ms": 1000 })),
        };
        scramble(&mut question, input);
        let question = question.to_string();
        let question = if input.flag() { input.bytes() } else { question.as_bytes() };
        self.wire.put(peer, QUERY, bits, question);
    }

    fn answer(&mut self, input: &mut Input<'_>) {
        let Some(sent) = input.remove(&mut self.held) else { return };
        let (asked, request) = (Message::of(sent.header()), sent.payload().to_vec());
        let len = asked.len as usize;
        let answer = match (input.below(8), asked.portal) {
            (7, _) => return drop(sent),
            (6, _) => return sent.finish(Ok(())),
            (5, _) => input.bytes().to_vec(),
            (4, 0) => Wire::advert(asked.to.pid, 0x1e, 1, &[asked.to.nid]),
            (_, 0) => Wire::advert(asked.to.pid, 0x8000_001e, 1, &[asked.to.nid]),
            (0 | 1, DATA) if len < 5000 => servers(len / 12, input),
            _ => pattern(len),
        };
        self.wire.complete(sent, &answer);
        if asked.portal != TEST {
            return;
        }
        // The node is a client, and this is its server.
        let id = |index: usize| u64::from_le_bytes(request.as_chunks().0[index]);
        if request[8] == 12 {
            let size = u32::from_le_bytes(request.as_chunks().0[11]) as usize;
            let mut bulk = self.wire.message(asked.to, DATA, id(4), size / (1 + input.below(2)));
            bulk.kind = input.pick(&[Kind::Put, Kind::Get]);
            self.wire.deliver(&bulk, &pattern(size));
        }
        let body = [&words(&[input.word(), PING_MAGIC]), &request[36..40]].concat();
        self.wire.put(asked.to, DATA, id(3), &message(u32::from(request[8]) + 1, &body));
    }
}

fn servers(count: usize, input: &mut Input<'_>) -> Vec<u8> {
    let first: Nid = input.pick(&["10.10.0.1@tcp", "10.12.0.1@tcp2"]).parse().unwrap();
    let (step, pid) = (input.number() % 4, input.pick(&[12345, 7001, 0, u32::MAX]));
    // The node itself would answer at once, and its load would keep virtual time from passing.
    let entry = |index: u64| (first.to_short().unwrap() + index * step * 256).to_le_bytes();
    (0..count as u64).flat_map(|index| [entry(index).to_vec(), words(&[pid])].concat()).collect()
}

fn request(kind: usize, input: &mut Input<'_>) -> Vec<u8> {
    let long = |number: u64| number.to_le_bytes().to_vec();
    let session = [long(1), long(input.below(8) as u64 / 6)].concat();
    let size = |input: &mut Input<'_>| if input.flag() { input.word() } else { 4096 };
    let body = match kind {
        0 => [session, words(&[input.word()]), input.bytes().to_vec()].concat(),
        2 => {
            let action = words(&[1 + input.below(4) as u32, input.word(), input.word()]);
            [session, long(input.number()), action].concat()
        }
        4 => {
            let ids = [long(input.number()), session, long(input.number())].concat();
            let load = words(&[input.pick(&[11, 12]), !input.word(), input.word().max(1)]);
            let roles = vec![u8::from(!input.flag()), input.byte()];
            let work = (1 + input.below(2) as u32) | (1 + input.below(4) as u32) << 16;
            [ids, load, roles, words(&[input.word().max(1), work, size(input)])].concat()
        }
        6 => {
            let work = [1 + input.below(2) as u32, size(input), 1 + input.below(4) as u32];
            [long(2), words(&work)].concat()
        }
        7 => words(&[PING_MAGIC, input.word()]),
        _ => session,
    };
    message(2 * kind as u32, &[long(1), body].concat())
}
