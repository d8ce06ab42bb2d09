//! Runs a plan of selftests, and reports on it.
//!
//! [`run`] measures a [`Plan`] against test nodes, ours or Lustre's, and gives a [`Report`] with each
//! run's rate, latency, CPU cost, ceiling and likely limit.

#![forbid(unsafe_code)]

mod report;
mod runner;
pub mod thresholds;

pub use report::{
    Ceiling, CounterRise, Cpu, CpuTime, Directions, Failure, Finding, Host, Interval, Latency,
    Limit, LimitKind, NodeRate, RailShare, Report, Role, Run, Skipped,
};
pub use runner::{PROBE_SIZE, Plan, Progress, patience_after, run};
