//! Owned, non-blocking wrappers for verbs and the RDMA connection manager. Nothing here knows LNet.
//!
//! Each object keeps what it was made from alive, so they are destroyed in an order that the
//! kernel accepts however they are dropped.

#![allow(unsafe_code)]

mod cm;
mod completion;
mod device;
mod events;
mod memory;
mod path;
mod queue_pair;
mod shape;

use std::io;
use std::os::fd::RawFd;
use std::ptr::NonNull;

pub(crate) use cm::{CmEvent, CmId, Retries, Watch};
#[cfg(test)]
pub(crate) use completion::NEXT_QUEUE_SIZE;
pub(crate) use completion::{Completion, Completions, Mark, WorkError};
pub(crate) use device::{Domain, device_names, forget_removed_devices};
pub(crate) use events::{Breakdown, DeviceEvent, Events};
pub(crate) use memory::{Access, MemoryRegion, has_windows, locked_memory_limit, page_size};
pub(crate) use queue_pair::{QueuePair, Window};
pub(crate) use shape::Shape;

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
