//! Which peers are up, and which run of each answers at its addresses.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use lnet_core::ProcessId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::{sync::broadcast, time::Instant};

use crate::{Error, ErrorKind, Request, endpoint::Shared};

const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// A peer that does not listen has this long to connect again.
const RECONNECT: Duration = Duration::from_secs(2);
/// A server that is down is pinged at an eighth of the time for which it has been, within these bounds.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(30)];
/// After this long, only a call looks for it.
const LONGEST_SEARCH: Duration = Duration::from_secs(86_400);
const MOST_ADDRESSES_EACH: usize = 32;
/// Above this, peers that have no channel or session are forgotten.
const MOST_PEERS: usize = 1 << 18;
/// The sweeps over which [`Shared::look_for_routed_clients`] spreads its pings.
const ROUND: u64 = 120;

/// A change in a peer's state, from [`Endpoint::peer_events`](crate::Endpoint::peer_events).
///
/// A peer keeps the address under which it was first met, whichever of its rails it uses.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PeerEvent {
    /// It has been heard for the first time, or again after it was down.
    #[non_exhaustive]
    Up {
        /// The peer.
        peer: ProcessId,
    },
    /// It lost its connections or fell silent in a call, and then did not answer a ping. It may
    /// still be running, beyond a broken network.
    #[non_exhaustive]
    Down {
        /// The peer.
        peer: ProcessId,
        /// What became of the ping.
        error: Error,
    },
    /// Another endpoint answers at its address, and is up. Whatever the earlier one knew is gone.
    #[non_exhaustive]
    Restarted {
        /// The peer.
        peer: ProcessId,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ping;

impl Request for Ping {
    const NAME: &'static str = crate::wire::PING;
    type Reply = ();
}

/// One run of one peer.
pub(crate) struct PeerState {
    pub(crate) name: ProcessId,
    incarnation: u64,
    addresses: Mutex<Vec<ProcessId>>,
    down: AtomicBool,
    replaced: AtomicBool,
    pinging: AtomicBool,
    /// This endpoint has called it, and so wants to hear when it is back.
    is_server: AtomicBool,
    /// When it went down, and when it is next pinged.
    outage: Mutex<Option<(Instant, Instant)>>,
}

impl PeerState {
    pub(crate) fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    pub(crate) fn note_call(&self) {
        if !self.is_server.load(Relaxed) {
            self.is_server.store(true, Relaxed);
        }
    }

    /// Whether it is time to look for a server that is down.
    fn take_retry(&self, now: Instant) -> bool {
        let is_awaited = self.is_down() && !self.has_left() && self.is_server.load(Relaxed);
        let Some((since, next)) = &mut *self.outage.lock() else { return false };
        let is_due = is_awaited && *next <= now && now - *since < LONGEST_SEARCH;
        if is_due {
            *next = now + ((now - *since) / 8).clamp(RETRY_PAUSES[0], RETRY_PAUSES[1]);
        }
        is_due
    }

    /// Whether anything but the roster refers to it.
    fn is_in_use(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > self.addresses.lock().len()
    }

    /// Whether it is down, and is not expected back.
    pub(crate) fn has_left(&self) -> bool {
        self.is_down() && (self.name.pid.is_user() || self.replaced.load(Relaxed))
    }
}

/// What a channel or a session knows of its peer, so that most messages need not tell the roster.
#[derive(Default)]
pub(crate) struct Contact {
    pub(crate) presence: Option<Arc<PeerState>>,
    seen: Vec<ProcessId>,
}

impl Contact {
    pub(crate) fn heard(
        &mut self,
        peers: &PeerTable,
        incarnation: u64,
        at: ProcessId,
    ) -> ProcessId {
        match &self.presence {
            Some(known) if known.incarnation == incarnation && !known.is_down() => {
                if self.seen.contains(&at) || self.seen.len() >= MOST_ADDRESSES_EACH {
                    return known.name;
                }
            }
            _ => self.seen.clear(),
        }
        self.seen.push(at);
        self.presence.insert(peers.meet(incarnation, at)).name
    }
}

pub(crate) struct PeerTable {
    table: Mutex<Table>,
    events: broadcast::Sender<PeerEvent>,
}

#[derive(Default)]
struct Table {
    by_address: HashMap<ProcessId, Arc<PeerState>>,
    /// With replaced ones that are still referred to, so that a late message is no restart.
    by_incarnation: HashMap<u64, Weak<PeerState>>,
    tidy_at: usize,
}

impl PeerTable {
    pub(crate) fn new() -> Self {
        Self { table: Mutex::default(), events: broadcast::channel(1024).0 }
    }

    pub(crate) fn subscribe(&self) -> broadcast::Receiver<PeerEvent> {
        self.events.subscribe()
    }

    fn meet(&self, incarnation: u64, at: ProcessId) -> Arc<PeerState> {
        let mut table = self.table.lock();
        let known = table.by_incarnation.get(&incarnation).and_then(Weak::upgrade);
        if let Some(known) = known.as_ref().filter(|known| known.replaced.load(Relaxed)) {
            return known.clone();
        }
        let earlier = table.by_address.get(&at).filter(|other| other.incarnation != incarnation);
        let earlier = earlier.cloned();
        let presence = known.unwrap_or_else(|| {
            table.enrol(incarnation, earlier.as_ref().map_or(at, |earlier| earlier.name))
        });
        if presence.down.swap(false, Relaxed) && earlier.is_none() {
            let _ = self.events.send(PeerEvent::Up { peer: presence.name });
        }
        if let Some(earlier) = earlier {
            presence.is_server.fetch_or(earlier.is_server.load(Relaxed), Relaxed);
            earlier.replaced.store(true, Relaxed);
            earlier.down.store(true, Relaxed);
            table.strike(&earlier);
            let _ = self.events.send(PeerEvent::Restarted { peer: earlier.name });
        }
        let mut addresses = presence.addresses.lock();
        if !addresses.contains(&at) && addresses.len() < MOST_ADDRESSES_EACH {
            addresses.push(at);
            table.by_address.insert(at, presence.clone());
        }
        drop(addresses);
        presence
    }

    fn mark_down(&self, presence: &PeerState, error: Error) {
        let mut table = self.table.lock();
        if !presence.down.swap(true, Relaxed) {
            tracing::debug!(peer = %presence.name, %error, "an RPC peer is down");
            *presence.outage.lock() = Some((Instant::now(), Instant::now() + RETRY_PAUSES[0]));
            if presence.has_left() {
                table.strike(presence);
            }
            let _ = self.events.send(PeerEvent::Down { peer: presence.name, error });
        }
    }
}

impl Table {
    /// It starts out down, so that being heard announces it.
    fn enrol(&mut self, incarnation: u64, name: ProcessId) -> Arc<PeerState> {
        if self.by_incarnation.len() >= self.tidy_at {
            if self.by_incarnation.len() >= MOST_PEERS {
                let known: Vec<_> =
                    self.by_address.values().filter(|known| !known.is_in_use()).collect();
                let unused: Vec<_> = known.into_iter().cloned().collect();
                unused.iter().for_each(|known| self.strike(known));
            }
            self.by_incarnation.retain(|_, known| known.strong_count() > 0);
            self.tidy_at = 2 * self.by_incarnation.len() + 64;
        }
        let presence = Arc::new(PeerState {
            name,
            incarnation,
            addresses: Mutex::default(),
            down: AtomicBool::new(true),
            replaced: AtomicBool::new(false),
            pinging: AtomicBool::new(false),
            is_server: AtomicBool::new(false),
            outage: Mutex::default(),
        });
        self.by_incarnation.insert(incarnation, Arc::downgrade(&presence));
        presence
    }

    fn strike(&mut self, presence: &PeerState) {
        for address in presence.addresses.lock().drain(..) {
            self.by_address.remove(&address);
        }
    }
}

impl Shared {
    /// Connections to `address` have broken, so requests and replies may have gone with them.
    pub(crate) fn handle_loss(self: &Arc<Self>, address: ProcessId) {
        let presence = self.peers.table.lock().by_address.get(&address).cloned();
        let Some(presence) = presence else { return self.channels.resend(address) };
        let addresses = presence.addresses.lock().clone();
        addresses.into_iter().for_each(|address| self.channels.resend(address));
        self.suspect(&presence);
    }

    /// Some losses went unread.
    pub(crate) fn suspect_all(self: &Arc<Self>) {
        let all: Vec<_> = self.peers.table.lock().by_address.values().cloned().collect();
        all.iter().for_each(|presence| self.suspect(presence));
    }

    /// No connection closes when a client beyond a gateway ends, and each run has a new address. So
    /// those that have no session or channel left are asked, or they would pile up.
    pub(crate) fn look_for_routed_clients(self: &Arc<Self>, sweep: u64) {
        let nids = self.node.nids();
        let is_due = |known: &&Arc<PeerState>| {
            known.incarnation % ROUND == sweep % ROUND
                && known.name.pid.is_user()
                && nids.iter().all(|own| own.net() != known.name.nid.net())
                && !known.is_in_use()
        };
        let due: Vec<_> =
            self.peers.table.lock().by_address.values().filter(is_due).cloned().collect();
        due.iter().for_each(|presence| self.suspect(presence));
    }

    /// An idle client would otherwise not learn that its server is back, nor could that call it.
    pub(crate) fn look_for_lost_servers(self: &Arc<Self>, now: Instant) {
        let is_due = |known: &&Arc<PeerState>| known.is_down() && known.take_retry(now);
        let due: Vec<_> =
            self.peers.table.lock().by_address.values().filter(is_due).cloned().collect();
        for presence in &due {
            self.ping(presence);
        }
    }

    /// Finds out whether a peer is down. For a node that does not listen, that also opens the
    /// connections over which the peer can call it.
    pub(crate) fn suspect(self: &Arc<Self>, presence: &Arc<PeerState>) {
        if !presence.is_down() {
            self.ping(presence);
        }
    }

    fn ping(self: &Arc<Self>, presence: &Arc<PeerState>) {
        if presence.pinging.swap(true, Relaxed) {
            return;
        }
        let (shared, presence) = (self.clone(), presence.clone());
        self.spawn(async move {
            let ping = async |timeout| shared.channel(presence.name).ping(timeout).ended().await;
            let result = match ping(RECONNECT).await {
                Err(error) if is_slow(&error, presence.name) => {
                    ping(PING_TIMEOUT - RECONNECT).await
                }
                result => result,
            };
            if let Err(error) = result
                && matches!(
                    error.kind(),
                    ErrorKind::Network | ErrorKind::TimedOut | ErrorKind::ShutDown
                )
                && !shared.stop.is_cancelled()
            {
                shared.peers.mark_down(&presence, error);
            }
            presence.pinging.store(false, Relaxed);
        });
    }
}

/// Whether a ping that failed deserves more time: a peer that does not listen gets that only while
/// it is connected.
fn is_slow(error: &Error, peer: ProcessId) -> bool {
    error.kind() == ErrorKind::TimedOut && !(peer.pid.is_user() && error.network().is_some())
}
