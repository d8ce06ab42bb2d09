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
pub mod driver;
mod engine;
mod error;
mod event;
mod faults;
#[cfg(fuzzing)]
pub mod fuzzing;
mod guard;
mod header;
mod health;
mod node;
mod path;
mod peers;
mod portals;
mod rails;
mod routing;
mod shards;
mod sizing;
mod statistics;
#[cfg(feature = "testing")]
pub mod testing;
mod transport;

pub use address::{Address, MatchBits, Net, NetType, Nid, Pid, Portal, ProcessId, Target};
pub use buffer::{Buffer, EmptyPool, Pool, SharedBuffer, Sinks};
pub use engine::{
    copy::PutCopy,
    ping::PingReply,
    request::{Completion, Get, Put},
    select::Rail,
};
pub use error::{Error, ErrorKind, Fault};
pub use event::{Event, EventKind, EventQueue, Handler, PeerEvent, Via};
pub use faults::{FaultHandle, FaultRule};
pub use guard::{Admission, Limits, Refusal, Refusals};
pub use health::{HealthOptions, PathInfo};
pub use node::{NiInfo, Node, NodeBuilder, WeakNode};
pub use peers::PeerInfo;
pub use portals::{Descriptor, EntryHandle, Incoming, Listening, MatchEntry, Receiver};
pub use rails::{Choice, Policy, Rails};
pub use routing::{Route, RouteInfo, RoutingOptions};
pub use statistics::{FailedSends, Statistics};

/// The largest payload of one message, in bytes.
pub const MAX_PAYLOAD: usize = 1 << 20;

/// The largest payload that [`Node::put_copy`] sends without allocating, and that a [`Receiver`] is
/// shown, in bytes.
pub const MAX_SMALL_PAYLOAD: usize = 1024;
