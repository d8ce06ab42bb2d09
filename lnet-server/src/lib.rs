//! What `lnet serve` does beside carrying messages, and how other commands reach it.
//!
//! A [`Server`] takes charge of a running node. It reloads the config, exports metrics, and obeys
//! requests on its control socket. A [`Client`] sends those: lnetctl's verbs in [`manage`], `lst`'s
//! in [`lst`], and readings in [`top`].

#![forbid(unsafe_code)]

mod control;
#[cfg(fuzzing)]
pub mod fuzzing;
pub mod lst;
pub mod manage;
mod metrics;
mod server;
mod systemd;
pub mod top;
mod trust;

pub use control::{Address, Client};
pub use manage::reload::Hangups;
pub use metrics::address as metrics_address;
pub use server::Server;
