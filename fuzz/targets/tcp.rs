//! What arrives on a socket. However it is cut into reads, the node must see what a naive reader
//! would show it.

#![no_main]

use std::time::Duration;

use lnet::{
    Buffer, Descriptor, EventQueue, MatchBits, MatchEntry, Portal, ProcessId,
    driver::{Header, Ni},
    tcp::fuzzing,
};
use lnet_fuzz::{Wire, heap, run, settle};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| heap::audit(16 << 20, || run(check(bytes))));

async fn check(mut stream: &[u8]) {
    let mut random = fastrand::Rng::with_seed(stream.iter().map(|&byte| u64::from(byte)).sum());
    let (real, naive) = (Receiver::start().await, Receiver::start().await);
    let usual = "10.10.0.1@tcp".parse().unwrap();
    let peer = fuzzing::handshake(real.wire.ni(usual), &mut stream).unwrap_or((usual, false));

    let (look_ahead, longest) = (1 << random.u8(..17), 1 << random.u8(..15));
    let mut rest = stream;
    let pieces = std::iter::from_fn(|| {
        let len = random.usize(1..=longest).min(rest.len());
        rest.split_off(..len).filter(|piece| !piece.is_empty())
    });
    let found = fuzzing::read(real.wire.ni(usual), peer, look_ahead, pieces).ok();
    assert_eq!(found, read_naively(naive.wire.ni(usual), peer, stream));
    assert_eq!(real.end().await, naive.end().await);
}

fn read_naively(ni: &Ni, (peer, large): (ProcessId, bool), mut stream: &[u8]) -> Option<Vec<u64>> {
    let mut cookies = Vec::new();
    while let Some(prefix) = stream.split_off(..24) {
        match prefix[..4] {
            [0xc0, 0, 0, 0] => continue,
            [0xc1, 0, 0, 0] => {}
            _ => return None,
        }
        let header = match large {
            true => stream.split_off(..96).and_then(<[u8]>::first_chunk).map(Header::decode_large),
            false => stream.split_off(..72).and_then(<[u8]>::first_chunk).map(Header::decode_short),
        };
        let Some(header) = header.transpose().ok()? else { break };
        let sink = ni.receive(peer, &header).ok()?;
        let Some(payload) = stream.split_off(..header.payload_len()) else { break };
        sink.into_iter().for_each(|sink| sink.finish_with(payload));
        cookies.extend(prefix[8..].first_chunk().map(|&cookie| u64::from_le_bytes(cookie)));
    }
    cookies.retain(|&cookie| cookie != 0);
    Some(cookies)
}

/// A node with sinks that take a payload whole, in part, and not at all.
struct Receiver {
    wire: Wire,
    events: EventQueue,
}

impl Receiver {
    async fn start() -> Self {
        let (wire, events) = (Wire::start().await, EventQueue::new());
        wire.node.set_discovery(false);
        for (portal, len) in [(50, 100), (51, 1), (52, 24 << 10)] {
            let entry = MatchEntry::new(Portal::new(portal).unwrap(), MatchBits(0));
            let sink = Descriptor::sink(Buffer::zeroed(len)).unlimited().truncate().max_size(1);
            wire.node.attach(entry.ignore(MatchBits(!0)), sink, events.handler(), 0).unwrap();
        }
        Self { wire, events }
    }

    async fn end(mut self) -> Vec<(u64, Option<Vec<u8>>)> {
        settle().await;
        let events = std::iter::from_fn(|| self.events.try_next());
        let stored = events.map(|event| {
            let stored = event.buffer.filter(|_| event.result.is_ok());
            (event.match_bits.0, stored.map(|buffer| buffer[..event.accepted].to_vec()))
        });
        let stored = stored.collect();
        self.wire.fall_silent(Duration::ZERO).await;
        self.wire.shutdown().await;
        stored
    }
}
