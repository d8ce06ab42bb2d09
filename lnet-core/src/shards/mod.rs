//! The threads that serve connections, and where they run.

mod placement;
mod threads;

pub(crate) use placement::Workers;
pub use placement::worker_homes;
pub use threads::Shard;
pub(crate) use threads::{NearShards, Shards};
