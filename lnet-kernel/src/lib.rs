//! Reads the state of this host's kernel LNet, and has it send pings and run selftests.
//!
//! Nothing here changes the kernel's configuration. Every call blocks, and needs root.
//!
//! ```no_run
//! if let Some(kernel) = lnet_kernel::Kernel::open()? {
//!     for ni in kernel.nis()? {
//!         println!("{} has a health of {}", ni.nid, ni.health);
//!     }
//! }
//! # Ok::<(), lnet_core::Error>(())
//! ```

mod device;
mod kernel;
mod session;
mod state;
mod tool;
mod yaml;

pub use kernel::Kernel;
pub use session::{Bulk, Check, Counters, Membership, Session, Test};
pub use state::{Ni, Peer, PeerNi, Route, State};
pub use yaml::to_json;
