//! A driver that needs no network, and the suite that every driver must pass.

pub mod conformance;
mod memory;

pub use memory::MemoryNetwork;
