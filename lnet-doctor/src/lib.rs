//! Reads what a host's network hardware should deliver to LNet, and says why it does not.
//!
//! A [`System`] gives facts, and a [`Doctor`] judges them for a config. Neither changes anything, and
//! only [`System::ask_arp`] needs a privilege. What cannot be read is absent or [`Status::Unknown`], never zero or fine.
//!
//! ```
//! let system = lnet_doctor::System::current();
//! let before = system.counters("lo");
//! // ... move some data ...
//! for counter in system.counters("lo").since(&before).iter() {
//!     println!("{} rose by {}", counter.name, counter.value);
//! }
//! assert_eq!(system.link("lo").rate_bps, None);
//! ```

#![forbid(unsafe_code)]

mod checks;
mod facts;
mod fold;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
mod report;
mod text;

pub use checks::{Doctor, KernelLnet, RdmaAccess};
pub use facts::{
    ArpAnswers, Counter, CounterKind, Counters, Layer, Link, Mac, Neighbour, Route, System,
    roce_mtu,
};
pub use fold::HostReport;
pub use report::{Check, Finding, Report, Status};
pub use text::printable;
