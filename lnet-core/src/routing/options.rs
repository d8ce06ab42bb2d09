//! Routes and the settings of routing, as callers give and see them.

use std::time::Duration;

use crate::{Error, Net, Nid};

/// A way to a network that this node is not on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub(crate) net: Net,
    pub(crate) gateway: Nid,
    pub(crate) hops: Option<u8>,
    priority: u32,
}

impl Route {
    /// Reaches `net` through the router at `gateway`, whose PID is 12345 or else 9880.
    pub fn new(net: Net, gateway: Nid) -> Self {
        Self { net, gateway, hops: None, priority: 0 }
    }

    /// Says how many routers are on the way. Among routes of one priority the fewest win.
    #[must_use]
    pub fn hops(self, hops: u8) -> Self {
        Self { hops: Some(hops), ..self }
    }

    /// Sets the priority. The default, 0, is the best.
    #[must_use]
    pub fn priority(self, priority: u32) -> Self {
        Self { priority, ..self }
    }

    /// The network that it leads to.
    pub fn net(&self) -> Net {
        self.net
    }

    /// The first router.
    pub fn gateway(&self) -> Nid {
        self.gateway
    }

    /// Its hop count, if it has one.
    pub fn hop_count(&self) -> Option<u8> {
        self.hops
    }

    /// Its priority.
    pub fn rank(&self) -> u32 {
        self.priority
    }
}

/// A route and its state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RouteInfo {
    /// The route.
    pub route: Route,
    /// Why it is down, if it is.
    pub down: Option<Error>,
}

/// How a node uses gateways, and whether it is one: see [`Node::set_routing`](crate::Node::set_routing).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RoutingOptions {
    /// Whether to pass on messages for other networks.
    pub forwarding: bool,
    /// The time between checks of an idle gateway. One in use is checked every second.
    pub check_interval: Duration,
    /// How long a check waits for a gateway that is connected and does not answer.
    pub check_timeout: Duration,
    /// Whether a route is down while its gateway has no NI up on the far network.
    pub avoid_asymmetric_failure: bool,
    /// Whether to drop what comes through a gateway that is not ours for its source's network.
    pub drop_asymmetric: bool,
    /// The most messages without a payload that are being forwarded from one NI.
    pub tiny_buffers: u32,
    /// The same for those of up to 4 KiB. Further ones of either kind are dropped.
    pub small_buffers: u32,
    /// The same for larger ones, which take up to 1 MiB each. Further ones wait at their sender.
    pub large_buffers: u32,
    /// The most large buffers that one sender holds.
    pub peer_buffers: u32,
    /// Whether to zero a buffer before an RDMA peer fills it. One that reports a write which it never
    /// made could otherwise have an earlier message of another peer's forwarded to itself.
    pub clear_buffers: bool,
}

impl Default for RoutingOptions {
    fn default() -> Self {
        Self {
            forwarding: false,
            check_interval: Duration::from_secs(30),
            check_timeout: Duration::from_secs(10),
            avoid_asymmetric_failure: true,
            drop_asymmetric: false,
            tiny_buffers: 16_384,
            small_buffers: 16_384,
            large_buffers: 256,
            peer_buffers: 32,
            clear_buffers: true,
        }
    }
}
