//! What is known of a host: its links, its counters of trouble, and what the doctor has found.
//!
//! `lnet-doctor` gathers these facts, and a selftest's nodes send them to their console.

#![forbid(unsafe_code)]

mod counters;
pub mod fixes;
mod fold;
mod link;
mod report;
pub mod text;

pub use counters::{Counter, CounterKind, Counters};
pub use fold::HostReport;
pub use link::{Layer, Link};
pub use report::{Check, Finding, Report, Status};
