//! Owned wrappers for verbs and the RDMA connection manager. Nothing here knows LNet.
//!
//! Each object keeps what it was made from alive, so they are destroyed in an order that the
//! kernel accepts however they are dropped. Calls that can wait for the device or a daemon are
//! marked with [`may_block`], and belong on no shard.

#![allow(unsafe_code)]

mod channel;
mod cm;
mod completion;
mod completion_queue;
mod device;
mod events;
mod memory;
mod path;
mod poller;
mod queue_pair;
mod receives;
mod send_slots;
mod shape;
mod shared;
#[cfg(test)]
pub(crate) mod stand_in;

use std::io;
use std::os::fd::RawFd;
use std::ptr::NonNull;

pub(crate) use channel::{CmEvent, CmId};
pub(crate) use cm::Retries;
pub(crate) use completion::{Completion, Completions, QueuePosition, WorkError};
pub(crate) use device::{Domain, device_names, forget_removed_devices};
pub(crate) use events::{Breakdown, DeviceEvent, Events};
pub(crate) use memory::{
    Access, MemoryRegion, RawWindow, has_windows, locked_memory_limit, page_size,
};
pub(crate) use queue_pair::{QueuePair, Settings, Window};
pub(crate) use shape::{Shape, SharedShape};
pub(crate) use shared::{Place, SharedQueues};

/// Comes before a call that can block. Tests make it slow, to show that no shard waits for it.
#[cfg_attr(not(test), allow(unused_variables))]
fn may_block(call: &'static str) {
    #[cfg(test)]
    stand_in::enter(call);
}

/// Keeps a fork from taking registered pages away from this process, as kernels before 5.12 do. It
/// must come before the process registers anything, and does nothing on a newer kernel.
pub(crate) fn make_fork_safe(rdma: &crate::sys::Rdma) -> io::Result<()> {
    may_block("ibv_fork_init");
    // SAFETY: the call has no preconditions.
    check_code(unsafe { rdma.ibv_fork_init() })
}

/// The bytes that a value of `enum ibv_mtu` stands for.
fn mtu_in_bytes(code: u32) -> u32 {
    128 << code.min(crate::sys::IBV_MTU_4096)
}

/// For calls that return -1 and set `errno`, as librdmacm's do.
fn check_errno(result: libc::c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// For calls that return the error number, as most verbs do. Some providers negate it.
fn check_code(result: libc::c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code.abs())),
    }
}

fn check_pointer<T>(pointer: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(pointer).ok_or_else(io::Error::last_os_error)
}

/// Destruction fails once the device is gone, when the kernel has already released the object.
fn note_destroyed(what: &str, result: libc::c_int) {
    if result != 0 {
        tracing::debug!(what, result, "the RDMA library could not destroy an object");
    }
}

fn set_nonblocking(fd: RawFd) -> io::Result<()> {
    // SAFETY: F_GETFL and F_SETFL touch no memory, and a bad descriptor is only an error.
    check_errno(unsafe {
        libc::fcntl(fd, libc::F_SETFL, libc::fcntl(fd, libc::F_GETFL) | libc::O_NONBLOCK)
    })
}
