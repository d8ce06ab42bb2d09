//! The serving side.

mod context;
mod incoming;
mod method;
mod quota;
mod run;
mod session;
mod share;
mod slots;
mod turns;
mod watchdog;

pub use context::Context;
pub(crate) use incoming::Incoming;
pub(crate) use method::{Method, Run};
pub(crate) use session::Sessions;
pub(crate) use share::Allowance;
pub(crate) use watchdog::Watchdog;
