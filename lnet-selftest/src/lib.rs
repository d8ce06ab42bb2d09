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
mod flow;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod headroom;
// For the `lnet` command, which knows the host and the drivers.
#[doc(hidden)]
pub mod inspect;
mod kernel_console;
mod load;
mod meter;
mod pattern;
mod pauses;
mod query;
mod report;
mod retry;
mod runner;
mod sample;
// For `lnet survey`, whose JSON is its stable interface.
#[doc(hidden)]
pub mod survey;
// For the `lnet` command's other layouts of a report.
#[doc(hidden)]
pub mod text;
mod thresholds;
mod wire;

pub use agent::{Agent, AgentOptions, Consoles};
pub use kernel_console::KernelConsole;
pub use report::{
    Ceiling, CounterRise, Cpu, CpuTime, Directions, Failure, Finding, Host, Interval, Latency,
    Limit, LimitKind, NodeRate, RailShare, Report, Role, Run, Skipped, Stall,
};
pub use runner::{Plan, Progress, locate, run};
pub use wire::{Check, Test};
