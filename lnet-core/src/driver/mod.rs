//! What a network driver implements, and what the core gives it.
//!
//! The core starts a [`Driver`] once for each local NI of its network type. It keeps the table of
//! peers and every message that waits, so a driver only opens connections and moves bytes:
//!
//! 1. When messages wait for a peer that has no connection, the core calls [`Transport::connect`].
//!    The driver dials from a task, and then calls [`Ni::dial_ended`].
//! 2. The driver gives each connection, dialled or accepted, to [`Ni::open_connection`]. The core
//!    resets those to an earlier run of the peer, and returns a [`Connection`].
//! 3. The connection's task takes each [`Outgoing`] message from that, and reports what it reads to
//!    a [`Batch`], which answers with the memory that a payload belongs in.
//! 4. It drops the `Connection` at the end. After the peer's last one, the core fails the operations
//!    that await an answer.
//!
//! A driver that needs no connections answers `connect` with [`Ni::take_waiting`], and reports
//! arrivals to [`Ni::receive`].
//!
//! [`Outgoing`], [`Sink`] and [`Source`] each keep their memory alive and stand for one
//! operation. Finish each one once the socket or device no longer touches that memory; dropping
//! one counts as a failure. Finishing and receiving run the application's handlers.

mod batch;
mod connection;
mod handshakes;
pub(crate) mod loopback;
mod ni;
mod outgoing;
mod sink;
mod source;

pub use batch::Batch;
pub use connection::Connection;
pub use handshakes::{PendingHandshake, PendingHandshakes};
pub use ni::{Driver, Ni};
pub use outgoing::Outgoing;
pub use sink::Sink;
pub use source::Source;

pub use crate::shards::worker_homes;
pub use crate::{
    address::{Interface, Stamp},
    buffer::{Attachment, Region},
    guard::ConnectionSlot,
    header::{Header, MessageType},
    path::{Carries, Closing, ConnectionInfo, Existing, Terms, Verdict},
    shards::Shard,
    transport::{Pulse, Transport, TransportInfo},
};
