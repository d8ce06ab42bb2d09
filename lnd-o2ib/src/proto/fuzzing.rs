//! The protocol under a fuzzer's choices, on the tests' imitation of a queue pair.

#[allow(dead_code)]
#[path = "tests/pair.rs"]
mod pair;

use std::time::Duration;

use lnet_core::Pid;

use self::pair::{Job, Pair, Side, TARGET, pattern};
use super::handshake::{Identity, Initiator, Request};
use super::send_queue::{Outcome, Transfer};
use super::session::Method;
use super::wire::{Body, Checksum, Cookie, Descriptor, Endpoint, Message, Reject};

/// Panics if `bytes` break an invariant, as a message, as private data or as a connection's story.
pub fn fuzz(bytes: &[u8]) {
    message(bytes);
    handshake(bytes);
    crate::bare::fuzz(bytes);
    let mut story = Story::new(bytes);
    story.be_honest();
    if story.input.is_empty() { story.check_deliveries() } else { story.be_hostile() }
}

fn message(bytes: &[u8]) {
    if let Ok(reject) = Reject::decode(bytes) {
        assert_eq!(Reject::decode(&reject.encode()), Ok(reject));
    }
    let Ok(message) = Message::decode(bytes) else { return };
    for checksum in [None, Some(Checksum::Signed), Some(Checksum::Unsigned)] {
        let mut again = vec![0; bytes.len()];
        message.encode(&mut again, checksum);
        assert_eq!(Message::decode(&again).as_ref(), Ok(&message));
    }
    if let Body::PutAck { sink, .. } | Body::GetReq { sink, .. } = &message.body {
        let scattered: usize = sink.scatter(bytes).map(|(_, piece)| piece.len()).sum();
        assert_eq!(scattered as u64, sink.length().min(bytes.len() as u64));
    }
}

/// The two ends are those of the captured handshake.
fn handshake(bytes: &[u8]) {
    let [one, two] =
        [(1, 0x0006_6371_0cea_d7fe), (2, 0x0006_6371_0ce8_6af5)].map(|(host, stamp)| {
            let endpoint = Endpoint { nid: 0x0005_0000_0a0a_0000 + host, stamp };
            Identity { endpoint, depth: 8, deepest: 32, checksum: bytes.len() % 2 == 1 }
        });
    if let Some(Ok((agreement, answer))) = Request::decode(bytes).map(|asked| two.answer(&asked)) {
        assert!((1..=two.deepest).contains(&agreement.depth));
        let body = Message::decode(&answer).map(|answer| answer.body);
        assert!(matches!(body, Ok(Body::ConnAck(terms)) if terms.depth == agreement.depth.into()));
    }
    let mut initiator = Initiator::new(one, two.endpoint.nid, Pid::LUSTRE);
    if let Ok(agreement) = initiator.handle_accept(bytes) {
        assert!((1..=one.deepest).contains(&agreement.depth));
        assert_eq!(agreement.peer.nid, two.endpoint.nid);
    }
    let rejects = bytes.chunks(24).cycle().take(100);
    let retries = rejects.take_while(|reject| initiator.handle_reject(reject).is_ok()).count();
    assert!(retries < 100, "rejects keep us dialling");
    assert!((1..=one.depth).contains(&initiator.request()[48]), "the depth that is offered");
    assert!(Request::decode(&initiator.request()).is_some());
}

struct Story<'a> {
    input: &'a [u8],
    pair: Pair,
    depth: u8,
    /// The side, method, length and match of each transfer, by its id.
    jobs: Vec<(usize, Option<Method>, u32, Option<u32>)>,
}

impl<'a> Story<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        let (head, input) = bytes.split_first_chunk().unwrap_or((&[0; 4], &[]));
        let depth = [1, 2, 3, 8, 255][usize::from(head[0] % 5)];
        let mut pair = Pair::new(depth, [head[1] & 15, head[1] >> 4]);
        for (Side { send_queue, .. }, &byte) in pair.sides.iter_mut().zip(&head[2..]) {
            let two_bits = |shift: u8| usize::from(byte >> shift & 3);
            (send_queue.sinks, send_queue.sources) = (1 + two_bits(0), 1 + two_bits(2));
            send_queue.send_slots = [1, 3, 20, 1000][two_bits(4)];
            send_queue.fragment = [1, 7, 100, u32::MAX][two_bits(6)];
        }
        Self { input, pair, depth, jobs: Vec::new() }
    }

    fn byte(&mut self) -> u8 {
        self.input.split_off_first().copied().unwrap_or(0)
    }

    fn start(&mut self, side: usize, patience: Option<Duration>) {
        let (choice, length) = (usize::from(self.byte()), u32::from(self.byte()) + 1);
        let method = [None, Some(Method::Put), Some(Method::Get)][choice % 3];
        let matched = [Some(length), Some(length / 2), Some(0), None][choice / 3 % 4];
        let mut job = Job::new(self.jobs.len() as u32, length, matched);
        job.deadline = patience.map(|patience| self.pair.now + patience);
        self.jobs.push((side, method, length, matched));
        self.pair.start(side, method, job);
    }

    /// Both sides keep the rules, at any speeds, until the input ends or has a 255.
    fn be_honest(&mut self) {
        while let Some(&step @ ..=254) = self.input.split_off_first() {
            let side = usize::from(step & 1);
            match (step >> 1) % 3 {
                0 => _ = self.pair.step_device(side),
                1 => _ = self.pair.step_host(side),
                _ => self.start(side, None),
            }
            self.pair.check_credits(side);
        }
    }

    fn check_deliveries(mut self) {
        self.pair.settle();
        let sides = &self.pair.sides;
        for (id, &(side, method, length, matched)) in (0..).zip(&self.jobs) {
            let near = sides[side].send_queue.finished.get(&id).expect("a deadlock");
            let far = sides[1 - side].send_queue.finished.get(&(id | TARGET));
            let (sink, count) = match (method, matched) {
                (_, None) | (Some(Method::Put), Some(0)) => continue,
                (None, _) => (far, length),
                (Some(Method::Put), Some(count)) => (far, count),
                (Some(Method::Get), Some(count)) => (Some(near), count),
            };
            let (outcome, data) = sink.expect("a transfer is lost");
            assert_eq!(*outcome, Outcome::Filled(count as usize));
            assert_eq!(data[..count as usize], pattern(id, count));
        }
        for side in 0..2 {
            let (ours, theirs) = (&sides[side].session, &sides[1 - side].session);
            assert!(ours.is_idle());
            assert_eq!(ours.credits.send + theirs.credits.owed, self.depth);
            assert_eq!(ours.credits.reserved, self.depth);
        }
    }

    /// Side 1 says anything, until side 0 closes. Every transfer must end, once.
    fn be_hostile(mut self) {
        let mut forged = 1 << 20;
        while !self.input.is_empty() {
            forged += 1;
            let lives = match self.byte() % 12 {
                kind @ ..8 => self.forge(kind, forged),
                8 => self.pair.ring(0).is_ok(),
                9 => {
                    self.pair.sides[0].send_queue.registration_fails ^= true;
                    true
                }
                choice => {
                    self.start(0, (choice == 10).then_some(Duration::from_secs(1)));
                    true
                }
            };
            if !lives {
                break;
            }
            let credits = &self.pair.sides[0].session.credits;
            assert!(credits.send.max(credits.reserved).max(credits.unanswered) <= self.depth);
            assert!(u16::from(credits.lent) + u16::from(credits.owed) <= self.depth.into());
        }
        let [Side { session, mut send_queue, .. }, _] = self.pair.sides;
        session.close(&mut send_queue);
        send_queue.flush();
        for (id, &(_, _, length, _)) in (0..).zip(&self.jobs).filter(|(_, job)| job.0 == 0) {
            let (outcome, _) = send_queue.finished.get(&id).expect("a transfer never ended");
            assert!(!matches!(*outcome, Outcome::Filled(count) if count > length as usize));
        }
    }

    /// Returns whether the connection goes on.
    fn forge(&mut self, kind: u8, id: u32) -> bool {
        let [credits, serial, slot, size] = [(); 4].map(|()| self.byte());
        let cookie = Cookie(u64::from(serial) << 16 | u64::from(slot % 8));
        let status = match size {
            255 => i32::MIN,
            254 => i32::MAX,
            240.. => -i32::from(size),
            _ => size.into(),
        };
        let header = &Job::new(id, size.into(), Some(size.into()).filter(|_| slot < 192)).header();
        let sink = Descriptor::contiguous(1, u64::MAX - u64::from(serial), status as u32);
        let body = match kind {
            0 => Body::Noop,
            1 => Body::Immediate { header, payload: &[1; 255][..size.into()] },
            2 => Body::PutReq { header, cookie },
            3 => Body::PutNak { cookie, status },
            4 => Body::PutAck { cookie, sink_cookie: cookie, sink },
            5 => Body::PutDone { cookie, status },
            6 => Body::GetReq { header, cookie, sink },
            _ => Body::GetDone { cookie, status },
        };
        self.pair.forge(0, credits.saturating_sub(128), body).is_ok()
    }
}
