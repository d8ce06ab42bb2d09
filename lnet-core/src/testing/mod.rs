//! For tests: a [`Cluster`] of nodes in one process, the driver beneath it, and the
//! [suite](conformance) that every driver must pass.

mod cluster;
pub mod conformance;
mod fabric;
mod memory;

pub use cluster::Cluster;
pub use memory::MemoryNetwork;
