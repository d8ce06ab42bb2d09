//! The serving side.

mod context;
mod incoming;
mod run;
mod session;
mod share;
mod slots;

pub use context::Context;
pub(crate) use incoming::Incoming;
pub(crate) use run::{Method, Methods, Run};
pub(crate) use session::Sessions;
pub(crate) use share::Allowance;
