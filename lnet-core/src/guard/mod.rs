//! What protects a node from its peers: limits, who gets in, and the record of what was refused.

mod admission;
mod answers;
mod limits;
mod log;
mod occupancy;
mod refusal;
mod sources;

pub use admission::Admission;
pub use limits::Limits;
pub(crate) use log::RefusalLog;
pub use occupancy::ConnectionSlot;
pub(crate) use occupancy::Occupancy;
pub(crate) use refusal::RefusalCounters;
pub use refusal::{Refusal, Refusals};
pub use sources::Via;

/// Whether a table should give memory back. One that is shrunk only then is not rebuilt often.
pub(crate) fn is_sparse(len: usize, capacity: usize) -> bool {
    capacity > 256 + 4 * len
}
