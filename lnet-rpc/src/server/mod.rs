//! The serving side.

mod context;
mod run;
mod session;

pub use context::Context;
pub(crate) use context::Incoming;
pub(crate) use run::{Method, Methods, Run};
pub(crate) use session::Sessions;
