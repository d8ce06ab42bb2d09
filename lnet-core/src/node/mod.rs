//! A running node.

mod admit;
mod builder;
mod interfaces;
mod lifecycle;
mod message;
mod ni;
mod path;
mod predecessors;
mod receive;
mod request;
mod resend;
mod shared;

use std::{
    fmt,
    ops::Add,
    sync::{Arc, Weak},
    time::Duration,
};

use arc_swap::Guard;
use parking_lot::MutexGuard;
use tokio::sync::broadcast;

pub(crate) use builder::LONGEST_TIMEOUT;
pub use builder::NodeBuilder;
use lifecycle::Running;
pub(crate) use message::{Envelope, Message, Origin};
pub(crate) use ni::{NiState, Watcher};
pub(crate) use path::Path;
pub(crate) use receive::{Ack, Arrival};
pub use request::{Completion, Get, Put};
pub(crate) use shared::Core;

use crate::{
    Buffer, Descriptor, EntryHandle, Error, ErrorKind, Handler, Limits, MatchBits, MatchEntry, Nid,
    PeerEvent, Pid, Portal, ProcessId, Refusal, SharedBuffer, Statistics,
    driver::{Interface, TransportInfo},
    event::Listener,
    health::Watchlist,
    ping::{Discovery, PING_PORTAL},
    rails::WayTable,
    routing::RouteTable,
};

/// One LNet process. Clones share it, and it shuts down when the last is dropped.
///
/// The node holds the handlers of its entries, so a handler should hold a [`WeakNode`].
#[derive(Clone)]
pub struct Node(Arc<Running>);

/// A handle that does not keep its [`Node`] running.
#[derive(Clone, Debug)]
pub struct WeakNode(Weak<Running>);

impl WeakNode {
    /// The node, unless its last clone has been dropped.
    pub fn upgrade(&self) -> Option<Node> {
        self.0.upgrade().map(Node)
    }

    /// Whether it is a handle of `node`.
    pub fn is(&self, node: &Node) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&node.0)
    }
}

/// One of a node's local NIs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NiInfo {
    /// Its NID and host interface.
    pub interface: Interface,
    /// What its driver says about it.
    pub transport: TransportInfo,
    /// Its traffic.
    pub statistics: Statistics,
    /// Why it carries nothing, while its link or its device is down.
    pub down: Option<Error>,
}

impl Node {
    /// Begins to describe a node.
    pub fn builder() -> NodeBuilder {
        NodeBuilder::default()
    }

    /// A handle that does not keep the node running.
    pub fn downgrade(&self) -> WeakNode {
        WeakNode(Arc::downgrade(&self.0))
    }

    /// This process's PID.
    pub fn pid(&self) -> Pid {
        self.core().pid
    }

    /// The node's NIDs, the primary first, without `0@lo`.
    pub fn nids(&self) -> Vec<Nid> {
        self.0.nis().iter().map(|ni| ni.interface.nid()).collect()
    }

    /// The node's NIs, in the order of [`Self::nids`].
    pub fn interfaces(&self) -> Vec<NiInfo> {
        let describe = |ni: &Arc<NiState>| NiInfo {
            interface: ni.interface.clone(),
            transport: ni.info(),
            statistics: ni.counters.read(),
            down: ni.fault(),
        };
        self.0.nis().iter().map(describe).collect()
    }

    /// The traffic of all NIs, loopback and removed ones included.
    pub fn statistics(&self) -> Statistics {
        let own = self.0.loopback.counters.read() + *self.0.retired.lock();
        self.0.nis().iter().map(|ni| ni.counters.read()).fold(own, Add::add)
    }

    /// The most that peers can make the node hold.
    pub fn limits(&self) -> &Limits {
        &self.core().limits
    }

    /// Counts something that a service on this node has refused, and logs it at a bounded rate as
    /// "refused `peer` (`cause`): `detail`".
    pub fn refuse(&self, cause: Refusal, peer: impl fmt::Display, detail: impl fmt::Display) {
        self.loopback().refuse(cause, &peer, &detail);
    }

    /// Prepares to send `payload` to an entry of `target`. Await the result, or
    /// [submit](Put::submit) it.
    pub fn put(
        &self,
        target: ProcessId,
        portal: Portal,
        bits: MatchBits,
        payload: impl Into<SharedBuffer>,
    ) -> Put<'_> {
        Put::new(self, target, portal, bits, payload.into())
    }

    /// Prepares to fill `buffer` from an entry of `target`. Await the result, or
    /// [submit](Get::submit) it.
    pub fn get(
        &self,
        target: ProcessId,
        portal: Portal,
        bits: MatchBits,
        buffer: Buffer,
    ) -> Get<'_> {
        Get::new(self, target, portal, bits, buffer)
    }

    /// Offers memory to peers. Its events go to `handler`, with `token`.
    ///
    /// The handler always gets a last event with the memory that is left, even when this fails.
    pub fn attach(
        &self,
        entry: MatchEntry,
        descriptor: Descriptor,
        handler: Arc<dyn Handler>,
        token: u64,
    ) -> Result<EntryHandle, Error> {
        let refusal = (entry.portal() == PING_PORTAL).then(|| {
            Error::new(ErrorKind::InvalidInput, "portal 0 is reserved for pings")
                .with_fix("use a portal from 1 to 63")
        });
        self.core().attach(entry, descriptor, Listener { handler, token }, refusal)
    }

    /// Withdraws an entry. Its last event follows once no transfer uses its memory.
    ///
    /// It does nothing if the entry has already gone.
    pub fn unlink(&self, handle: EntryHandle) {
        self.core().unlink(handle);
    }

    /// Makes PUTs that match nothing on `portal` wait for an entry, or be dropped again.
    ///
    /// They wait for the node's timeout at most, within its [`Limits`].
    pub fn set_lazy(&self, portal: Portal, lazy: bool) {
        self.core().portals.set_lazy(portal, lazy);
        if !lazy {
            self.core().drop_waiting(portal, |_| true);
        }
    }

    /// Subscribes to changes in peers' state.
    pub fn peer_events(&self) -> broadcast::Receiver<PeerEvent> {
        self.core().peer_events.subscribe()
    }

    /// How long an operation waits, unless it has a timeout of its own.
    pub fn timeout(&self) -> Duration {
        self.core().timeout()
    }

    /// Changes that timeout, for operations that start from now on.
    pub fn set_timeout(&self, timeout: Duration) {
        self.core().set_timeout(timeout.min(builder::LONGEST_TIMEOUT));
    }

    /// Refuses new operations, gives those in flight a second to end, then closes every
    /// connection and unlinks every entry. It affects all clones.
    ///
    /// A router first tells its peers to use their other routes, and forwards until they have, for
    /// 5 s at most. One that is just dropped does not.
    ///
    /// Cancel-safe: the shutdown goes on without the caller.
    pub async fn shutdown(&self) {
        if self.routing().forwarding {
            let node = self.clone();
            let stop = self.core().runtime.spawn(async move {
                node.hand_over_traffic().await;
                node.0.shutdown().await;
            });
            // It fails only if the node's runtime has ended.
            let _ = stop.await;
        }
        self.0.shutdown().await;
    }

    /// What is still held of credits, load, operations and router buffers. A simulator checks that
    /// a quiet node holds none.
    #[doc(hidden)]
    pub fn leftovers(&self) -> Vec<String> {
        let mut held = vec![("operations".to_owned(), self.core().operations.len())];
        for ni in self.nis().iter().chain([self.loopback()]) {
            let nid = ni.interface.nid();
            let credits = ni.credits.get().map_or(0, |credits| credits.lock().held());
            held.push((format!("credits of {nid}"), credits as usize));
            held.push((format!("router buffers of {nid}"), ni.router.used() as usize));
            for path in ni.paths() {
                held.push((format!("credits from {nid} to {}", path.peer), path.credits_held()));
                held.push((format!("load from {nid} to {}", path.peer), path.vitals.load()));
            }
        }
        held.iter()
            .filter(|(_, count)| *count > 0)
            .map(|(what, count)| format!("{what}: {count}"))
            .collect()
    }

    /// Whether messages to `target` stay in this process.
    pub(crate) fn is_self(&self, target: ProcessId) -> bool {
        let is_own = || self.nis().iter().any(|ni| ni.interface.nid() == target.nid);
        target.nid == Nid::LOOPBACK || (target.pid == self.pid() && is_own())
    }

    pub(crate) fn nis(&self) -> Guard<Arc<Vec<Arc<NiState>>>> {
        self.0.nis()
    }

    pub(crate) fn loopback(&self) -> &Arc<NiState> {
        &self.0.loopback
    }

    pub(crate) fn way_table(&self) -> &WayTable {
        &self.0.ways
    }

    pub(crate) fn watchlist(&self) -> &Watchlist {
        &self.0.watchlist
    }

    pub(crate) fn route_table(&self) -> Guard<Arc<RouteTable>> {
        self.0.routes.load()
    }

    pub(crate) fn replace_route_table(&self, table: RouteTable) {
        self.0.routes.store(Arc::new(table));
    }

    /// Held while the NIs or the routes change.
    pub(crate) fn changing(&self) -> MutexGuard<'_, ()> {
        self.0.nis.changing.lock()
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.0.core
    }

    pub(crate) fn discovery(&self) -> &Discovery {
        &self.0.discovery
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("pid", &self.pid()).field("nids", &self.nids()).finish()
    }
}
