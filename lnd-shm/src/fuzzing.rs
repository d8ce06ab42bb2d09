//! Two nodes on one segment, which a script steps by hand and scribbles on. It serves the fuzz target,
//! and a seeded test.

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Waker},
    time::Duration,
};

use lnet_core::{
    Buffer, Descriptor, Error, ErrorKind, EventKind, EventQueue, MatchBits, MatchEntry, NetType,
    Node, Pid, Portal, ProcessId,
    driver::{Closing, Driver, Interface, Ni, Terms, Transport, TransportInfo, Verdict},
};
use tokio::time::{Instant, sleep};

use crate::{
    exchange::Exchange,
    segment::{LARGE_RING, SMALL_RING, Segment, Side},
};

const PORTAL: Portal = Portal::new(9).unwrap();
const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_OPERATIONS: u64 = 24;

/// Plays `script` in virtual time, and panics at a fault. Returns how many operations succeeded, and
/// whether an end found the memory corrupt.
///
/// Every operation must end once, and leave nothing behind. Unless the script scribbles, each must
/// also succeed with the right data.
pub async fn play(script: &[u8]) -> (usize, bool) {
    let (segment, _) = Segment::create().expect("a segment");
    let mut ends = [
        End::start(1, 2, &segment, Side::Acceptor).await,
        End::start(2, 1, &segment, Side::Dialler).await,
    ];
    let (mut events, mut targets) = (EventQueue::new(), EventQueue::new());
    let (mut operations, mut is_clean) = (0, true);
    for &[action, a, b, value] in script.as_chunks().0 {
        let (who, number) = (usize::from(action & 1), usize::from(u16::from_le_bytes([a, b])));
        match action >> 1 & 7 {
            kind @ (0 | 1) if operations < MOST_OPERATIONS => {
                operations += 1;
                let (len, bits) =
                    (number >> (value & 15) << (value >> 7 << 2), MatchBits(operations));
                let (data, room) =
                    (Buffer::copy_of(&pattern(operations, len)), Buffer::zeroed(len));
                let (from, to) = (&ends[who], &ends[1 - who].node);
                let offered = if kind == 0 {
                    from.node.put(from.peer, PORTAL, bits, data).ack().submit(events.handler(), 0);
                    Descriptor::sink(room)
                } else {
                    from.node.get(from.peer, PORTAL, bits, room).submit(events.handler(), 0);
                    Descriptor::source(data)
                };
                to.attach(MatchEntry::new(PORTAL, bits), offered, targets.handler(), 0)
                    .expect("attach");
            }
            2 => {
                let starts = [
                    0,
                    4096,
                    4096 + SMALL_RING,
                    4096 + SMALL_RING + LARGE_RING,
                    4096 + 2 * SMALL_RING + LARGE_RING,
                ];
                let offset = match usize::from(action >> 4) % 6 {
                    5 => number % 11 * 128 + number / 11 % 8,
                    area => starts[area] + number,
                };
                segment.scribble(offset, value);
                is_clean = false;
            }
            _ => drop(ends[who].step()),
        }
    }
    for _ in 0..10_000 {
        if !(ends[0].step() | ends[1].step()) {
            break;
        }
    }
    let was_corrupt = ends.iter().any(|end| end.exchange.is_none());
    assert!(!(is_clean && was_corrupt), "a sound segment was taken for corrupt");
    let nodes = ends.map(|end| end.node);
    sleep(2 * TIMEOUT).await;

    let last: Vec<_> =
        std::iter::from_fn(|| events.try_next()).filter(|event| event.unlinked).collect();
    assert_eq!(last.len() as u64, operations);
    for event in last
        .iter()
        .chain(&Vec::from_iter(std::iter::from_fn(|| targets.try_next())))
        .filter(|_| is_clean)
    {
        assert!(event.result.is_ok(), "{event:?}");
        if let (EventKind::Put | EventKind::Reply, Some(buffer)) = (event.kind, &event.buffer) {
            assert!(buffer[..] == pattern(event.match_bits.0, buffer.len())[..], "{event:?}");
        }
    }
    for node in nodes {
        assert_eq!(node.leftovers(), [""; 0]);
        node.shutdown().await;
    }
    (last.iter().filter(|event| event.result.is_ok()).count(), was_corrupt)
}

fn pattern(operation: u64, len: usize) -> Vec<u8> {
    let period: Vec<_> = (0..251).map(|index| index ^ operation as u8).collect();
    period.repeat(len.div_ceil(251))[..len].to_vec()
}

struct End {
    node: Node,
    peer: ProcessId,
    /// `None` once it has closed.
    exchange: Option<Exchange>,
}

impl End {
    async fn start(own: u32, peer: u32, segment: &Arc<Segment>, side: Side) -> Self {
        let (nid, plug) = ("127.0.0.1@tcp".parse().expect("a NID"), Plug::default());
        let builder = Node::builder().pid(Pid::new(own)).timeout(TIMEOUT).discovery(false);
        let node = builder.driver(plug.clone()).interface(Interface::new(nid, "", 8)).start().await;
        let (ni, peer) = (plug.0.get().expect("the NI"), ProcessId::new(nid, Pid::new(peer)));
        let core = ni.open_connection(peer, Terms::new(ni.stamp()), |_| Verdict::Join);
        let exchange = core.map(|core| Exchange::new(core, segment.clone(), side));
        Self { node: node.expect("a node"), peer, exchange }
    }

    fn step(&mut self) -> bool {
        let Some(exchange) = &mut self.exchange else { return false };
        let (context, now) = (&mut Context::from_waker(Waker::noop()), Instant::now());
        match exchange.read(context, now).and_then(|read| Ok(exchange.write(now)? | read)) {
            Ok(moved) => moved,
            Err(error) => {
                exchange.closing = Some(Closing::Abort(error));
                self.exchange = None;
                true
            }
        }
    }
}

/// A driver that cannot dial.
#[derive(Clone, Default)]
struct Plug(Arc<OnceLock<Ni>>);

impl Driver for Plug {
    fn net_type(&self) -> NetType {
        NetType::TCP
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        self.0.get_or_init(|| ni);
        Ok(Arc::new(self.clone()))
    }
}

impl Transport for Plug {
    fn connect(&self, peer: ProcessId) {
        let ni = self.0.get().expect("the NI").clone();
        tokio::spawn(async move {
            ni.dial_ended(peer, Err(Error::new(ErrorKind::Refused, "it has closed")))
        });
    }

    fn info(&self) -> TransportInfo {
        TransportInfo::default()
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async {})
    }
}

#[cfg(test)]
mod tests {
    #[tokio::test(start_paused = true)]
    async fn scribbles_cost_the_connection_at_most() {
        let (mut succeeded, mut corrupt) = (0, 0);
        for seed in 0..300 {
            let mut script = [[0; 4]; 80];
            fastrand::Rng::with_seed(seed).fill(script.as_flattened_mut());
            // Every other script has no scribbles.
            for [action, ..] in
                script.iter_mut().filter(|step| seed % 2 == 0 && step[0] >> 1 & 7 == 2)
            {
                *action |= 8;
            }
            let outcome = super::play(script.as_flattened()).await;
            (succeeded, corrupt) = (succeeded + outcome.0, corrupt + usize::from(outcome.1));
        }
        assert!(succeeded > 2000 && corrupt > 20, "{succeeded} succeeded, {corrupt} were corrupt");
    }
}
