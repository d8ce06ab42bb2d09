//! Lustre's LNet selftest, on the public API of `lnet-core`.
//!
//! An [`Agent`] makes a node a test node. [`run`] measures a [`Plan`] against test nodes, ours or
//! Lustre's, and gives a [`Report`].

#![forbid(unsafe_code)]

mod agent;
mod call;
// For the `lnet` command's `lst`. It is no part of the stable interface.
#[doc(hidden)]
pub mod console;
mod cpu;
mod load;
mod pattern;
mod report;
mod retry;
mod runner;
mod sample;
mod wire;

pub use agent::{Agent, AgentOptions};
pub use report::{Cpu, CpuTime, Failure, Latency, RailShare, Report, Run, Skipped};
pub use runner::{Plan, Progress, locate, run};
pub use wire::{Check, Test};
