//! Names for networks, interfaces and processes.

mod net;
mod nid;
mod process;

pub use net::{Net, NetType};
pub use nid::Nid;
pub use process::{Pid, ProcessId, Target};
