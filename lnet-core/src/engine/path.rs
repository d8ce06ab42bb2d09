//! A path: one local NI, one directly connected process, and the one lock around their state.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU8, AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
};

use parking_lot::{Mutex, MutexGuard};

use crate::{
    Error, PathInfo, ProcessId, Rails,
    address::Interface,
    guard::Account,
    header::Header,
    health::{FULL_HEALTH, Gauges, Record},
    path::PathState,
    rails::PathView,
    sizing::is_sparse,
};

pub(crate) type Core = super::core::Core<Path>;
pub(crate) type LocalNi = super::ni::LocalNi<Path>;

/// The sweeps that must find a path unused before the next forgets it. A sender that has just
/// picked it has then had time to post its message.
const IDLE_SWEEPS: u8 = 2;

pub(crate) struct Path {
    pub(crate) core: Arc<Core>,
    pub(crate) ni: Arc<LocalNi>,
    pub(crate) peer: ProcessId,
    /// Its place in [`Core::paths`](super::core::Core::paths).
    pub(crate) number: u32,
    pub(crate) gauges: Gauges,
    pub(crate) unmatched: Account,
    /// Whether the peer is in `allow`, which would be slow to ask for each message.
    is_allowed: AtomicBool,
    /// Whether the peer has ever connected from another address than its NID's.
    is_behind_nat: AtomicBool,
    received_bytes: AtomicU64,
    errors: AtomicU64,
    idle_sweeps: AtomicU8,
    state: Mutex<PathState<Path>>,
}

impl Path {
    /// Makes the path if there is none. `None` once the NI has stopped.
    pub(crate) fn find(core: &Arc<Core>, ni: &Arc<LocalNi>, peer: ProcessId) -> Option<Arc<Self>> {
        if let Some(path) = ni.paths.get(&peer) {
            path.keep();
            return Some(path.clone());
        }
        // The lock keeps the NI from stopping, and makes this wait while it starts.
        let running = ni.transport.lock();
        let info = running.as_ref().and(ni.first_info())?;
        let new = |this: &_| Self {
            core: core.clone(),
            ni: ni.clone(),
            peer,
            number: core.paths.write().insert(std::sync::Weak::clone(this)) as u32,
            gauges: Gauges::new(),
            unmatched: Account::default(),
            is_allowed: AtomicBool::new(ni.is_loopback() || core.admission.load().allows(peer.nid)),
            is_behind_nat: AtomicBool::new(false),
            received_bytes: AtomicU64::new(0),
            errors: AtomicU64::new(0),
            idle_sweeps: AtomicU8::new(0),
            state: Mutex::new(PathState::new(peer, info, core.limits.queued_messages)),
        };
        let path = ni.paths.entry(peer).or_insert_with(|| Arc::new_cyclic(new)).clone();
        drop(running);
        // A change of the admission may have missed it.
        path.judge_again();
        Some(path)
    }

    /// Changes the state, and then does what that calls for. No handler runs meanwhile, so `work`
    /// must hand out whatever it takes from a caller, and not drop it.
    #[inline(always)]
    pub(crate) fn change<T>(self: &Arc<Self>, work: impl FnOnce(&mut PathState<Self>) -> T) -> T {
        let mut state = self.state.lock();
        let result = work(&mut state);
        self.gauges.publish_load(state.load());
        if state.has_actions() {
            self.act(state);
        }
        result
    }

    /// The same for a change that touches the path's health.
    pub(crate) fn change_with_health<T>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut PathState<Self>) -> T,
    ) -> T {
        self.change(|state| {
            let result = work(state);
            self.gauges.publish_health(&state.health);
            result
        })
    }

    pub(crate) fn order(&self) -> super::core::PathOrder {
        (self.ni.nid(), self.peer, self.number)
    }

    pub(crate) fn look<T>(&self, look: impl FnOnce(&PathState<Self>) -> T) -> T {
        look(&self.state.lock())
    }

    pub(crate) fn info(&self) -> PathInfo {
        let state = self.state.lock();
        let health = state.health.health.score();
        PathInfo {
            local: self.ni.nid(),
            peer: self.peer,
            health,
            failure: state.health.failure.clone().filter(|_| health < FULL_HEALTH),
            load: self.gauges.load(),
            waiting: state.credits().waiting(),
            credits_in_use: state.credits().held() as usize,
            credits: state.credits().total(),
            connected: state.health.is_connected,
            sent_bytes: state.sent_bytes,
            received_bytes: self.received_bytes.load(Relaxed),
            errors: self.errors.load(Relaxed),
        }
    }

    /// Something still refers to the path, so the next sweeps are to leave it.
    pub(crate) fn keep(&self) {
        if self.idle_sweeps.load(Relaxed) != 0 {
            self.idle_sweeps.store(0, Relaxed);
        }
    }

    /// Forgets the paths of `ni` that are not connected, and that nothing has used for a while.
    pub(crate) fn sweep(ni: &LocalNi) {
        ni.paths.retain(|_, path| {
            let mut state = path.state.lock();
            state.trim();
            if !state.is_idle() || path.gauges.load() > 0 || !path.unmatched.is_empty() {
                path.keep();
                return true;
            }
            let stays = path.idle_sweeps.fetch_add(1, Relaxed) < IDLE_SWEEPS;
            if !stays {
                state.close();
            }
            stays
        });
        if is_sparse(ni.paths.len(), ni.paths.capacity()) {
            ni.paths.shrink_to_fit();
        }
    }

    /// What keeps an answer to a shortcut if its request came by one, and otherwise to the network.
    pub(crate) fn rails_back(&self) -> Rails {
        if self.ni.is_shortcut { Rails::Best } else { Rails::Named }
    }

    /// The process that wrote a message. Only a gateway speaks for others, and a process that
    /// does not listen is no gateway.
    #[inline]
    pub(crate) fn author(&self, header: &Header) -> ProcessId {
        if self.is_author(header) { self.peer } else { header.source }
    }

    #[inline]
    pub(crate) fn is_author(&self, header: &Header) -> bool {
        self.peer.pid.is_user() || header.source.nid == self.peer.nid
    }

    #[inline]
    pub(crate) fn is_allowed(&self) -> bool {
        self.is_allowed.load(Relaxed)
    }

    #[inline]
    pub(crate) fn is_behind_nat(&self) -> bool {
        self.is_behind_nat.load(Relaxed)
    }

    /// Takes over what the node's admission says of the peer now.
    pub(crate) fn judge_again(&self) {
        if foreign_address(&self.core, &self.ni, self.peer).is_some() {
            self.is_behind_nat.store(true, SeqCst);
        }
        // Of two at once, the later sees the later admission.
        let _one_at_a_time = self.state.lock();
        let allows = self.core.admission.load().allows(self.peer.nid);
        self.is_allowed.store(self.ni.is_loopback() || allows, SeqCst);
    }

    #[inline]
    pub(crate) fn count_received(&self, messages: usize, bytes: usize) {
        self.ni.counters.local().received.count_many(messages, bytes);
        self.received_bytes.fetch_add(bytes as u64, Relaxed);
    }

    #[cold]
    pub(crate) fn count_error(&self) {
        self.ni.counters.local().count_error();
        self.errors.fetch_add(1, Relaxed);
    }

    /// The protocol has no way to tell the sender, so the router's log is the only witness.
    pub(crate) fn refuse_to_forward(&self, header: &Header, reason: &str) {
        self.ni.count_dropped(header.payload_len());
        let Header { source, destination, .. } = header;
        self.core.warn(format_args!("dropped a message from {source} for {destination}: {reason}"));
    }

    #[inline(never)]
    fn act(self: &Arc<Self>, mut state: MutexGuard<'_, PathState<Self>>) {
        let actions = state.take_actions();
        if let Some([old, new]) = actions.timer {
            let mut timers = self.core.timers.lock();
            if let Some(old) = old {
                timers.remove(&(old, self.order()));
            }
            if let Some(new) = new {
                timers.insert((new, self.order()));
                if timers.first() == Some(&(new, self.order())) {
                    self.core.has_earlier_timer.notify_one();
                }
            }
        }
        drop(state);
        // A stopped NI fails what waits once its driver has gone.
        if actions.connections.dial
            && let Some(transport) = self.ni.transport()
        {
            transport.connect(self.peer);
        }
        actions.connections.wake();

        let Some(credits) = self.ni.credits() else { return };
        let pass_on = |mut next: Option<Arc<Self>>| {
            while next.is_some_and(|path| !path.change(PathState::handle_ni_credit)) {
                next = credits.lock().release();
            }
        };
        for _ in 0..actions.ni_credits.freed {
            let next = credits.lock().release();
            pass_on(next);
        }
        for _ in 0..actions.ni_credits.wanted {
            let granted = credits.lock().acquire(self.clone());
            pass_on(granted);
        }
    }
}

impl PathView for Path {
    fn interface(&self) -> &Interface {
        &self.ni.interface
    }

    fn peer(&self) -> ProcessId {
        self.peer
    }

    fn is_rdma(&self) -> bool {
        self.ni.is_rdma()
    }

    fn shortcut(&self) -> Option<Arc<Self>> {
        let ni = self.ni.shortcut.get()?;
        ni.transport()?.may_reach(self.peer).then(|| Self::find(&self.core, ni, self.peer))?
    }

    fn numa_distances(&self) -> &[u32] {
        self.ni.first_info().map_or(&[], |info| &info.numa_distances)
    }

    fn fault(&self) -> Option<Error> {
        self.ni.fault()
    }

    fn is_blocked(&self) -> bool {
        self.ni.is_down() || (self.peer.pid.is_user() && !self.gauges.is_connected())
    }

    #[inline]
    fn gauges(&self) -> &Gauges {
        &self.gauges
    }

    fn with_health<T>(&self, work: impl FnOnce(&mut Record) -> T) -> T {
        let mut state = self.state.lock();
        let result = work(&mut state.health);
        self.gauges.publish_health(&state.health);
        result
    }
}

impl Drop for Path {
    fn drop(&mut self) {
        if let Some(armed) = self.state.get_mut().armed() {
            self.core.timers.lock().remove(&(armed, self.order()));
        }
        self.core.paths.write().remove(self.number as usize);
    }
}

/// Where `peer` is connected from, if that is neither its NID nor a declared rail of it.
pub(crate) fn foreign_address(core: &Core, ni: &LocalNi, peer: ProcessId) -> Option<IpAddr> {
    let address = ni.occupancy.lock().address_of(peer)?;
    let is_own = address == peer.nid.ip() || core.peers.is_configured_with(peer, address);
    (!is_own).then_some(address)
}
