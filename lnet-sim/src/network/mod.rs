//! The simulated network, beneath the real drivers' state machines.
//!
//! A link is a host's cable, and outlives restarts. A port is the NI that one run of a node
//! has on it. A pipe is a reliable connection between two ports, which `tcp` uses as a socket and
//! `o2ib` as a queue pair.

mod backlog;
mod driver;
mod fabric;
mod o2ib;
mod pipe;
mod queue_pair;
mod tap;
mod tcp;

pub(crate) use driver::SimulatedDriver;
pub(crate) use fabric::{Condition, Network};
