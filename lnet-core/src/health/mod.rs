//! Health: which paths work, and when to give one up.

mod gauges;
mod options;
mod record;
mod state;

pub(crate) use gauges::Gauges;
pub use options::{HealthOptions, PathInfo};
pub(crate) use record::{Note, Record};
pub(crate) use state::{Action, FULL_HEALTH, HealthRank, Others, Seen, TICK};
