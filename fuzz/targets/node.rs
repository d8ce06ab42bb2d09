//! A node, and at times a router, whose peers say anything while its owner works.
//!
//! Each operation and entry must end once, every credit and buffer must come back, and no answer may
//! hold bytes that were not on offer.

#![no_main]

use std::{sync::Arc, time::Duration};

use lnet::{
    Buffer, Descriptor, EntryHandle, Error, ErrorKind, Event, Handler, MatchBits, MatchEntry,
    Portal, ProcessId, Route, RoutingOptions,
    driver::{Header, Outgoing, Sink},
};
use lnet_fuzz::{Input, Kind, Message, Wire, heap, run, settle};
use parking_lot::Mutex;

const PEERS: [&str; 9] = [
    "10.10.0.1@tcp",
    "10.11.0.1@tcp1",
    "7001-10.10.0.1@tcp",
    "U9-10.10.0.3@tcp",
    "10.10.0.9@tcp",
    // The rest cannot be a message's last hop.
    "10.12.0.1@tcp2",
    "10.10.0.2@tcp",
    "10.11.0.2@tcp1",
    "0@lo",
];
const NEIGHBOURS: usize = 5;
const PORTALS: [u32; 4] = [1, 2, 0, 64];
const LENGTHS: [usize; 6] = [0, 1, 64, 100, 4097, 70_000];
/// All data that the node offers, and that its peers send, consists of this byte.
const FILL: u8 = 0x5a;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| heap::audit(256 << 20, || run(check(Input(bytes)))));

async fn check(mut input: Input<'_>) {
    let (sent, sinks, entries, seen, ledger) = Default::default();
    let mut story = Story { wire: Wire::start().await, sent, sinks, entries, seen, ledger };
    for _ in 0..200 {
        if input.is_empty() {
            break;
        }
        story.step(&mut input).await;
        settle().await;
        story.collect();
    }
    let Story { wire, sent, sinks, ledger, .. } = story;
    drop((sent, sinks));
    wire.node.set_routes(Vec::new());
    wire.fall_silent(Duration::from_secs(25)).await;
    assert!(!ledger.0.lock().contains(&State::Operation), "an operation outlives its timeout");
    wire.shutdown().await;
    assert!(!ledger.0.lock().contains(&State::Entry), "an entry outlives its node");
}

struct Story {
    wire: Wire,
    /// What a driver would hold.
    sent: Vec<Outgoing>,
    sinks: Vec<Sink>,
    entries: Vec<EntryHandle>,
    /// Every request that the node has sent, for answers that are late or come twice.
    seen: Vec<Message>,
    ledger: Arc<Ledger>,
}

impl Story {
    async fn step(&mut self, input: &mut Input<'_>) {
        let node = &self.wire.node;
        match input.below(14) {
            0 => self.raw(input),
            1 | 2 => self.request(input),
            3 | 4 => self.answer(input),
            5 => self.push(input),
            6 => self.operate(input),
            7 => self.attach(input),
            8 => input.remove(&mut self.entries).into_iter().for_each(|entry| node.unlink(entry)),
            9 => input.remove(&mut self.sent).into_iter().for_each(|sent| sent.finish(fate(input))),
            10 => input.remove(&mut self.sinks).into_iter().for_each(|sink| fill(sink, input)),
            11 => self.wire.lose(neighbour(input)),
            12 => tokio::time::sleep(input.pause()).await,
            _ => self.configure(input),
        }
    }

    fn collect(&mut self) {
        for sent in self.wire.take_sent() {
            let message = Message::of(sent.header());
            assert_eq!(sent.payload().len(), sent.header().payload_len());
            self.seen.extend(message.answer(0).map(|_| message));
            self.sent.push(sent);
        }
    }

    /// A header as it was captured, and its payload.
    fn raw(&mut self, input: &mut Input<'_>) {
        let Some((header, payload)) = input.bytes().split_first_chunk() else { return };
        let (Ok(header), hop) = (Header::decode_short(header), neighbour(input)) else { return };
        if let Ok(Some(sink)) = self.wire.ni(hop).receive(hop, &header) {
            match Message::of(&header).portal {
                0 => sink.finish_with(payload),
                _ => self.sinks.push(sink),
            }
        }
    }

    fn request(&mut self, input: &mut Input<'_>) {
        let (hop, portal) = (neighbour(input), input.pick(&PORTALS));
        let bits = input.pick(&[0, 1, 1 << 63]);
        let mut message = self.wire.message(hop, portal, bits, input.pick(&LENGTHS));
        (message.kind, message.offset) = (input.pick(&[Kind::Put, Kind::Get]), input.word());
        if input.flag() {
            message.handle = [1, 1];
        }
        if input.flag() {
            (message.from, message.to) = (peer(input), peer(input));
        }
        if message.kind == Kind::Get && input.flag() {
            let get = message.header().unwrap();
            if let Ok(Some(source)) = self.wire.ni(hop).receive_direct_get(hop, &get) {
                assert!(source.payload().len() <= message.len as usize);
                assert!(portal == 0 || is_filled(source.payload()), "it was not on offer");
                source.finish(fate(input));
            }
            return;
        }
        self.arrive(hop, &message, input);
    }

    fn answer(&mut self, input: &mut Input<'_>) {
        let Some(&request) = self.seen.iter().rev().nth(input.below(8)) else { return };
        let Some(mut answer) = request.answer(request.len as usize) else { return };
        match input.below(8) {
            0 => answer.len = input.word(),
            1 => answer.kind = input.pick(&[Kind::Ack, Kind::Reply]),
            2 => answer.handle[input.below(2)] ^= input.number(),
            3 => answer.from = peer(input),
            4 => return self.sinks.extend(self.sent.last().and_then(Outgoing::direct_sink)),
            _ if request.portal == 0 && request.kind == Kind::Get => {
                let advert = advert(request.to, input);
                return self.wire.deliver(&Message { len: advert.len() as u32, ..answer }, &advert);
            }
            _ => {}
        }
        self.arrive(neighbour(input), &answer, input);
    }

    fn arrive(&mut self, hop: ProcessId, message: &Message, input: &mut Input<'_>) {
        match self.wire.announce(hop, message) {
            Some(sink) if input.flag() => self.sinks.push(sink),
            Some(sink) => fill(sink, &mut Input(&[])),
            None => {}
        }
    }

    fn push(&self, input: &mut Input<'_>) {
        let from = neighbour(input);
        self.wire.put(from, 0, 1 << 63, &advert(from, input));
    }

    fn operate(&self, input: &mut Input<'_>) {
        let (node, to, len) = (&self.wire.node, peer(input), input.pick(&LENGTHS));
        let (portal, bits, timeout) = (portal(input), MatchBits(0), input.pause());
        let (handler, token) = (self.ledger.clone(), self.ledger.open(State::Operation));
        let put = || node.put(to, portal, bits, filled(len)).timeout(timeout);
        match input.below(3) {
            0 => put().submit(handler, token),
            1 => put().ack().submit(handler, token),
            _ => node.get(to, portal, bits, filled(len)).timeout(timeout).submit(handler, token),
        }
    }

    fn attach(&mut self, input: &mut Input<'_>) {
        let (buffer, options) = (filled(input.pick(&LENGTHS)), input.byte());
        let mut descriptor =
            if input.flag() { Descriptor::source(buffer) } else { Descriptor::sink(buffer) };
        let changes: [fn(Descriptor) -> Descriptor; 7] = [
            Descriptor::unlimited,
            Descriptor::remote_offset,
            Descriptor::truncate,
            Descriptor::no_ack,
            Descriptor::retain,
            |descriptor| descriptor.max_size(64),
            |descriptor| descriptor.threshold(3),
        ];
        for (_, change) in changes.iter().enumerate().filter(|(bit, _)| options >> bit & 1 == 1) {
            descriptor = change(descriptor);
        }
        let entry = MatchEntry::new(portal(input), MatchBits(0)).ignore(MatchBits(input.number()));
        let entry = if options >= 128 { entry.from(peer(input)).at_head() } else { entry };
        let token = self.ledger.open(State::Entry);
        // A refusal comes as the entry's last event too.
        self.entries.extend(self.wire.node.attach(entry, descriptor, self.ledger.clone(), token));
    }

    fn configure(&self, input: &mut Input<'_>) {
        let node = &self.wire.node;
        match input.below(5) {
            0 => node.set_lazy(portal(input), input.flag()),
            1 => node.set_discovery(input.flag()),
            2 => node.set_routes(vec![Route::new("tcp2".parse().unwrap(), neighbour(input).nid)]),
            3 => self.wire.ni(neighbour(input)).set_fault(fate(input).err()),
            _ => {
                let mut options = RoutingOptions::default();
                (options.forwarding, options.drop_asymmetric) = (!input.flag(), input.flag());
                (options.tiny_buffers, options.small_buffers) = (input.word(), input.word());
                (options.large_buffers, options.peer_buffers) = (input.word(), input.word());
                node.set_routing(options);
            }
        }
    }
}

fn peer(input: &mut Input<'_>) -> ProcessId {
    input.pick(&PEERS).parse().unwrap()
}

fn neighbour(input: &mut Input<'_>) -> ProcessId {
    input.pick(&PEERS[..NEIGHBOURS]).parse().unwrap()
}

fn portal(input: &mut Input<'_>) -> Portal {
    Portal::new(input.pick(&PORTALS[..2])).unwrap()
}

fn advert(from: ProcessId, input: &mut Input<'_>) -> Vec<u8> {
    let mut nids = Vec::from_iter((!input.flag()).then_some(from.nid));
    nids.extend((0..input.below(4)).map(|_| peer(input).nid));
    let features = u32::from(input.byte() ^ 0x1e) | u32::from(input.flag()) << 31;
    Wire::advert(from.pid, features, input.word(), &nids)
}

fn fate(input: &mut Input<'_>) -> Result<(), Error> {
    let error = |kind| Error::new(kind, "the fuzzer says so");
    match input.below(8) {
        5 => Err(error(ErrorKind::Refused)),
        6 => Err(error(ErrorKind::Unreachable)),
        7 => Err(error(ErrorKind::ConnectionLost).with_unknown_outcome()),
        _ => Ok(()),
    }
}

fn filled(len: usize) -> Buffer {
    vec![FILL; len].into()
}

fn is_filled(bytes: &[u8]) -> bool {
    bytes == vec![FILL; bytes.len()]
}

fn fill(mut sink: Sink, input: &mut Input<'_>) {
    let len = sink.len().saturating_sub(input.below(2));
    sink.as_mut_slice()[..len].fill(FILL);
    sink.finish(fate(input).map(|()| len));
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Operation,
    Entry,
    Ended,
}

/// By token.
#[derive(Default)]
struct Ledger(Mutex<Vec<State>>);

impl Ledger {
    fn open(&self, state: State) -> u64 {
        self.0.lock().push(state);
        self.0.lock().len() as u64 - 1
    }
}

impl Handler for Ledger {
    fn handle(&self, event: Event) {
        let state = &mut self.0.lock()[event.token as usize];
        assert_ne!(*state, State::Ended, "{event:?} follows the last event");
        if *state == State::Operation && event.result.is_ok() {
            assert!(event.accepted <= event.requested, "{event:?}");
        }
        if event.unlinked {
            *state = State::Ended;
        }
    }
}
