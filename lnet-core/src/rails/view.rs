//! What selection needs to know of a path, and what it gives back.

use std::sync::Arc;

use crate::{
    Error, Nid, ProcessId,
    address::Interface,
    health::{Gauges, Record},
    routing::RouteState,
};

/// A local NI and the directly connected process that it sends to.
pub(crate) trait PathView {
    fn interface(&self) -> &Interface;

    fn peer(&self) -> ProcessId;

    fn is_rdma(&self) -> bool;

    /// The path to the same peer through the NI's shortcut, if that may reach it.
    fn shortcut(&self) -> Option<Arc<Self>>;

    /// The NI's distance to each NUMA node.
    fn numa_distances(&self) -> &[u32];

    /// Why the NI is down.
    fn fault(&self) -> Option<Error>;

    /// Whether it is known that nothing can be sent on it now.
    fn is_blocked(&self) -> bool;

    fn gauges(&self) -> &Gauges;

    /// This takes the path's lock, so it is not for every message.
    fn with_health<T>(&self, work: impl FnOnce(&mut Record) -> T) -> T;
}

/// What a message of this many bytes weighs. Each has some weight, so that small ones spread too.
#[inline]
pub(crate) fn load_of(bytes: usize) -> usize {
    bytes.min(u32::MAX as usize) + 1024
}

/// The outcome of a selection.
pub(crate) struct Pick<P> {
    pub(crate) path: Arc<P>,
    pub(crate) source: Nid,
    /// Where messages are addressed, which on a route is not the path's peer.
    pub(crate) destination: ProcessId,
    pub(crate) route: Option<Arc<RouteState>>,
}

impl<P: PathView> Pick<P> {
    /// Sends to the path's own peer.
    pub(crate) fn direct(path: Arc<P>) -> Self {
        Self { source: path.interface().nid(), destination: path.peer(), path, route: None }
    }

    /// Changes whenever the path or the route fails.
    pub(crate) fn losses(&self) -> u32 {
        let of_route = self.route.as_ref().map_or(0, |route| route.losses());
        self.path.gauges().losses().wrapping_add(of_route)
    }

    pub(crate) fn last_failure(&self) -> Option<Error> {
        let of_route = self.route.as_ref().and_then(|route| route.last_failure());
        let of_path = self.path.with_health(|record| record.failure.clone());
        of_path.or(of_route).map(Error::with_unknown_outcome)
    }
}

impl<P> Clone for Pick<P> {
    fn clone(&self) -> Self {
        Self { path: self.path.clone(), route: self.route.clone(), ..*self }
    }
}

/// A pick that counts as load on its path until it is dropped.
pub(crate) struct Reservation<P: PathView> {
    pub(crate) pick: Pick<P>,
    load: usize,
}

impl<P: PathView> Reservation<P> {
    #[inline]
    pub(crate) fn new(pick: Pick<P>, bytes: usize) -> Self {
        let load = load_of(bytes);
        pick.path.gauges().reserve(load);
        Self { pick, load }
    }
}

impl<P: PathView> Drop for Reservation<P> {
    fn drop(&mut self) {
        self.pick.path.gauges().release(self.load);
    }
}
