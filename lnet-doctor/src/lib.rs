//! Reads what a host's network hardware should deliver to LNet, and says why it does not.
//!
//! Everything here only reads, and needs no privilege. What cannot be read is absent, never zero.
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

// Some of the facts are for checks alone.
#[allow(dead_code)]
mod facts;
mod text;

pub use facts::{Counter, CounterKind, Counters, Layer, Link, System};
pub use text::printable;
