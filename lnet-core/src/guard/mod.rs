//! What protects a node from its peers: limits, who gets in, and the record of what was refused.

mod admission;
mod limits;
mod log;
mod occupancy;
mod refusal;
mod room;

pub use admission::Admission;
pub use limits::Limits;
pub(crate) use log::RefusalLog;
pub use occupancy::ConnectionSlot;
pub(crate) use occupancy::Occupancy;
pub(crate) use refusal::RefusalCounters;
pub use refusal::{Refusal, Refusals};
pub(crate) use room::{Account, Room};
