//! Names for networks, interfaces and processes.

mod interface;
mod named;
mod net;
mod nid;
mod portal;
mod process;
mod serialise;
mod stamp;

pub use interface::Interface;
pub use named::Address;
pub use net::{Net, NetType};
pub use nid::Nid;
pub(crate) use nid::NidSet;
pub use portal::{MatchBits, Portal};
pub use process::{Pid, ProcessId, Target};
pub use stamp::Stamp;
