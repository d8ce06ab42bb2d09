//! Reads what a host's network hardware should deliver to LNet, and says why it does not.
//!
//! A [`System`] gives facts, and a [`Doctor`] judges them for a config. Neither changes anything, and
//! only [`System::ask_arp`] needs a privilege. What cannot be read is absent or [`Status::Unknown`], never zero or fine.
//!
//! [`examine`] also takes each step to a peer, as `lnet doctor` does.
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
mod diagnosis;
mod examine;
mod facts;
#[cfg(fuzzing)]
pub mod fuzzing;
mod inspector;
mod peer;
mod this_host;

pub use checks::{Doctor, KernelLnet, RdmaAccess};
pub use diagnosis::{Diagnosis, Interruption};
pub use examine::{examine, examine_host, examine_paths};
pub use facts::{ArpAnswers, Mac, Neighbour, Route, System, roce_mtu};
pub use inspector::Inspector;
pub use lnet_facts::{
    Check, Counter, CounterKind, Counters, Finding, HostReport, Layer, Link, Report, Status,
    text::printable,
};
pub use peer::failed;
pub use this_host::Libraries;
