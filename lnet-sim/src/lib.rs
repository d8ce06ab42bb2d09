//! Runs real [`lnet_core::Node`]s in virtual time, over a simulated network with faults.
//!
//! A seed decides the topology, the workload and the faults, and gives the same run every time.
//!
//! ```
//! let report = lnet_sim::Simulation::new(7).run();
//! assert!(report.violations.is_empty(), "{report}");
//! ```

mod cluster;
mod faults;
mod journal;
mod ledger;
mod network;
mod report;
mod restart;
mod sabotage;
mod scenario;
mod topology;
mod workload;

pub use faults::Weather;
pub use report::{Check, Report, Tally, Violation};
pub use restart::{Recovery, Restart};
pub use sabotage::Sabotage;
pub use scenario::Simulation;
pub use topology::FEWEST_NODES;
