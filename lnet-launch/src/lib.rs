//! Test nodes that last for one run, on the hosts of a Slurm step or on hosts that ssh reaches.
//!
//! The leader is the process that the user sees. Each host runs a follower, which starts a node when
//! it is told to, obeys only this run's consoles, and ends when its link to the leader does.

#![forbid(unsafe_code)]

mod channel;
pub mod doctor;
mod fabric;
mod follower;
#[cfg(fuzzing)]
pub mod fuzzing;
mod launch;
mod message;
mod rank;
pub mod selftest;
pub mod slurm;
pub mod ssh;
mod step;
pub mod survey;

pub use launch::Launch;
pub use step::Step;
