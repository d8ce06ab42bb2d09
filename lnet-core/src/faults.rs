//! Fault rules: dropping and delaying the messages that arrive, for tests.

use std::{
    fmt,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    Nid, Portal,
    address::NidSet,
    header::{Body, Header, MessageType},
};

/// The most memory that delayed messages hold. Further ones are dropped.
const MOST_DELAYED: usize = 256 << 20;
const LONGEST_DELAY: Duration = Duration::from_secs(86_400);

/// Which arriving messages to drop or delay: see [`Node::add_fault`](crate::Node::add_fault).
///
/// By default it takes every message.
#[derive(Clone)]
#[must_use]
pub struct FaultRule {
    delay: Option<Duration>,
    source: Option<NidSet>,
    destination: Option<NidSet>,
    portals: Option<u64>,
    messages: Option<Vec<MessageType>>,
    pace: Pace,
}

#[derive(Clone, Copy, Debug)]
enum Pace {
    OneIn(u32),
    OnceEvery(Duration),
}

impl FaultRule {
    /// Drops messages, as a network that loses them without a trace.
    pub fn drop() -> Self {
        let pace = Pace::OneIn(1);
        Self { delay: None, source: None, destination: None, portals: None, messages: None, pace }
    }

    /// Holds messages for `latency`. A GET whose data a driver moves by RDMA is not held.
    pub fn delay(latency: Duration) -> Self {
        Self { delay: Some(latency.min(LONGEST_DELAY)), ..Self::drop() }
    }

    /// Takes only messages that started at these NIDs.
    pub fn from(self, nids: impl Fn(Nid) -> bool + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(nids)), ..self }
    }

    /// Takes only messages that are addressed to these NIDs.
    pub fn to(self, nids: impl Fn(Nid) -> bool + Send + Sync + 'static) -> Self {
        Self { destination: Some(Arc::new(nids)), ..self }
    }

    /// Takes only PUTs and GETs for these portals. An ACK or a REPLY names none.
    pub fn portals(self, portals: impl IntoIterator<Item = Portal>) -> Self {
        let mask = portals.into_iter().fold(0, |mask, portal| mask | 1 << portal.get());
        Self { portals: Some(mask), ..self }
    }

    /// Takes only these kinds of message.
    pub fn messages(self, kinds: impl IntoIterator<Item = MessageType>) -> Self {
        Self { messages: Some(kinds.into_iter().collect()), ..self }
    }

    /// Acts on one message, picked at random, in each `count` that match.
    pub fn one_in(self, count: u32) -> Self {
        Self { pace: Pace::OneIn(count.max(1)), ..self }
    }

    /// Acts on the first message that matches, and then on one after each `interval`.
    pub fn once_every(self, interval: Duration) -> Self {
        Self { pace: Pace::OnceEvery(interval), ..self }
    }

    fn matches(&self, header: &Header) -> bool {
        let holds = |nids: &Option<NidSet>, nid| nids.as_ref().is_none_or(|nids| nids(nid));
        let portal = match header.body {
            Body::Put { portal, .. } | Body::Get { portal, .. } => 1u64.checked_shl(portal),
            Body::Ack { .. } | Body::Reply { .. } => None,
        };
        holds(&self.source, header.source.nid)
            && holds(&self.destination, header.destination.nid)
            && self.portals.is_none_or(|mask| mask & portal.unwrap_or(0) != 0)
            && self.messages.as_ref().is_none_or(|kinds| kinds.contains(&header.message_type()))
    }
}

impl fmt::Debug for FaultRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rule = f.debug_struct("FaultRule");
        rule.field("delay", &self.delay).field("pace", &self.pace).finish_non_exhaustive()
    }
}

/// A rule that has been added. Dropping it removes nothing.
#[derive(Clone, Debug)]
pub struct FaultHandle {
    active: Arc<Active>,
    faults: Weak<Faults>,
}

impl FaultHandle {
    /// How many messages the rule has matched.
    pub fn matched(&self) -> u64 {
        self.active.tally.lock().matched
    }

    /// How many of them it has dropped or delayed.
    pub fn applied(&self) -> u64 {
        self.active.tally.lock().applied
    }

    /// Starts its counts and its pace afresh.
    pub fn reset(&self) {
        *self.active.tally.lock() = Tally::default();
    }

    /// Ends the rule. Messages that it has delayed still arrive.
    pub fn remove(&self) {
        if let Some(faults) = self.faults.upgrade() {
            faults.change(|rules| rules.retain(|rule| !Arc::ptr_eq(rule, &self.active)));
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Faults {
    any: AtomicBool,
    rules: Mutex<Vec<Arc<Active>>>,
    delayed_bytes: AtomicUsize,
}

#[derive(Debug)]
struct Active {
    rule: FaultRule,
    tally: Mutex<Tally>,
}

#[derive(Debug, Default)]
struct Tally {
    matched: u64,
    applied: u64,
    /// The message to act on in this round.
    victim: u64,
    last: Option<Instant>,
}

pub(crate) enum FaultAction {
    Drop,
    Delay(Delay),
}

/// Room for one delayed message.
pub(crate) struct Delay {
    pub(crate) latency: Duration,
    bytes: usize,
    faults: Arc<Faults>,
}

impl Faults {
    pub(crate) fn add(self: &Arc<Self>, rule: FaultRule) -> FaultHandle {
        let active = Arc::new(Active { rule, tally: Mutex::default() });
        self.change(|rules| rules.push(active.clone()));
        FaultHandle { active, faults: Arc::downgrade(self) }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        !self.any.load(Relaxed)
    }

    /// What the rules do to a message. `can_wait` is whether it can be delayed.
    pub(crate) fn judge(self: &Arc<Self>, header: &Header, can_wait: bool) -> Option<FaultAction> {
        if self.is_empty() {
            return None;
        }
        let rules = self.rules.lock();
        let mut fitting = rules.iter().filter(|active| can_wait || active.rule.delay.is_none());
        let active = fitting.find(|active| active.rule.matches(header) && active.strikes())?;
        let Some(latency) = active.rule.delay else { return Some(FaultAction::Drop) };
        let bytes = header.payload_len() + 1024;
        let before = self.delayed_bytes.fetch_add(bytes, Relaxed);
        let delay = Delay { latency, bytes, faults: self.clone() };
        Some(if before < MOST_DELAYED { FaultAction::Delay(delay) } else { FaultAction::Drop })
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Arc<Active>>)) {
        let mut rules = self.rules.lock();
        change(&mut rules);
        self.any.store(!rules.is_empty(), Relaxed);
    }
}

impl Active {
    fn strikes(&self) -> bool {
        let mut tally = self.tally.lock();
        let strikes = match self.rule.pace {
            Pace::OneIn(count) => {
                let place = tally.matched % u64::from(count);
                if place == 0 {
                    tally.victim = fastrand::u64(..u64::from(count));
                }
                place == tally.victim
            }
            Pace::OnceEvery(interval) => tally.last.is_none_or(|last| last.elapsed() >= interval),
        };
        tally.matched += 1;
        if strikes {
            (tally.applied, tally.last) = (tally.applied + 1, Some(Instant::now()));
        }
        strikes
    }
}

impl Drop for Delay {
    fn drop(&mut self) {
        self.faults.delayed_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
