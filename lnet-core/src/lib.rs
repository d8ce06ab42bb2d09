//! The core of LNet: addresses, portals, messages and the trait that drivers implement.
//!
//! A [`Node`] is one process on one or more networks. It offers memory to its peers with
//! [`Node::attach`], and reaches theirs with [`Node::put`] and [`Node::get`]. Each message takes the best
//! working [rail](Rails) or [route](Route) to its peer, and the network in that [`Nid`] picks the
//! [driver](driver::Driver) that carries it.
//!
//! Most programs use the `lnet` crate, which starts a node from a config file.

mod address;
mod buffer;
mod credits;
pub mod driver;
mod error;
mod event;
mod faults;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod guard;
mod header;
mod health;
mod loopback;
mod node;
mod operations;
mod peers;
mod ping;
mod portals;
mod rails;
mod routing;
mod statistics;
#[cfg(feature = "testing")]
pub mod testing;

pub use address::{Net, NetType, Nid, Pid, ProcessId, Target};
pub use buffer::{Buffer, Pool, SharedBuffer};
pub use error::{Error, ErrorKind, Fault};
pub use event::{Event, EventKind, EventQueue, Handler, PeerEvent};
pub use faults::{FaultHandle, FaultRule};
pub use guard::{Admission, Limits, Refusal, Refusals, Via};
pub use health::{HealthOptions, PathInfo};
pub use node::{Completion, Get, NiInfo, Node, NodeBuilder, Put, WeakNode};
pub use peers::PeerInfo;
pub use ping::PingReply;
pub use portals::{Descriptor, EntryHandle, MatchBits, MatchEntry, Portal};
pub use rails::{Choice, Policy, Rail, Rails};
pub use routing::{Route, RouteInfo, RoutingOptions};
pub use statistics::Statistics;

/// The largest payload of one message, in bytes.
pub const MAX_PAYLOAD: usize = 1 << 20;
