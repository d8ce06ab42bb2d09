//! For tests: a [`Cluster`] of nodes in one process, the driver beneath it, and the
//! [suite](conformance) that every driver must pass.

mod allocator;
mod cluster;
pub mod conformance;
mod fabric;
mod memory;
mod ports;

pub use allocator::Counting;
pub use cluster::Cluster;
pub use memory::MemoryNetwork;
pub use ports::free_pid;
