//! The outcome of a selection.

use std::sync::Arc;

use crate::{Error, Nid, ProcessId, node::Path, routing::RouteState};

/// What a message weighs besides its payload, so that small ones spread too.
const OVERHEAD: usize = 1024;

/// A path and a destination. It counts as load on that path until it is dropped.
pub(crate) struct Lane {
    pub(crate) path: Arc<Path>,
    /// Where messages are addressed, which for a routed lane is not the path's peer.
    pub(crate) peer: ProcessId,
    pub(crate) route: Option<Arc<RouteState>>,
    load: usize,
}

impl Lane {
    /// A lane that is no load, for a probe of `path` itself.
    pub(crate) fn probe(path: Arc<Path>) -> Self {
        Self { peer: path.peer, path, route: None, load: 0 }
    }

    pub(crate) fn new(
        path: Arc<Path>,
        peer: ProcessId,
        route: Option<Arc<RouteState>>,
        bytes: usize,
    ) -> Self {
        let load = bytes.min(u32::MAX as usize) + OVERHEAD;
        path.vitals.add_load(load);
        Self { path, peer, route, load }
    }

    /// The same lane for one more message.
    pub(crate) fn share(&self, bytes: usize) -> Self {
        Self::new(self.path.clone(), self.peer, self.route.clone(), bytes)
    }

    pub(crate) fn is_probe(&self) -> bool {
        self.load == 0
    }

    pub(crate) fn local(&self) -> Nid {
        let ni = &self.path.ni;
        if ni.is_loopback() { self.peer.nid } else { ni.interface.nid() }
    }

    /// Changes whenever the path or the route fails.
    pub(crate) fn losses(&self) -> u32 {
        let of_route = self.route.as_ref().map_or(0, |route| route.losses());
        self.path.vitals.losses().wrapping_add(of_route)
    }

    pub(crate) fn last_failure(&self) -> Option<Error> {
        let of_route = self.route.as_ref().and_then(|route| route.last_failure());
        self.path.vitals.last_failure().or(of_route).map(Error::with_unknown_outcome)
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.path.vitals.remove_load(self.load);
    }
}
