//! Lustre's LNet selftest, on the public API of `lnet-core`.
//!
//! An [`Agent`] makes a node a test node. A [`console::Console`] gives orders to test nodes, ours or
//! Lustre's. The crates `lnet-report` and `lnet-survey` build their measurements on the modules here.

#![forbid(unsafe_code)]

mod agent;
mod call;
pub mod console;
pub mod cpu;
pub mod flow;
#[cfg(fuzzing)]
pub mod fuzzing;
mod headroom;
pub mod inspect;
mod kernel_console;
pub mod load;
pub mod meter;
mod pattern;
pub mod pauses;
pub mod query;
mod retry;
pub mod sample;
mod wire;

pub use agent::{Agent, AgentOptions, Consoles, MOST_BYTES, TEST_TIMEOUT, sink_size};
#[doc(inline)]
pub use console::locate;
pub use kernel_console::KernelConsole;
pub use sample::Stall;
pub use wire::{BYTE_LENGTHS, Check, MOST_CONCURRENCY, MOST_DESTINATIONS, Test};
