//! Registered memory: regions, windows and rings of message buffers.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{fs, io};

use super::{Domain, check_pointer, may_block, note_destroyed};
use crate::sys;

/// What a registration allows beyond local reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Local writes. Peers cannot reach the memory.
    Local,
    /// Peers write only through a window.
    Windows,
    /// Any peer that knows the key can write anywhere in the region.
    RemoteWrite,
}

/// Memory that is pinned and known to a device.
pub(crate) struct MemoryRegion {
    pub(super) raw: NonNull<sys::ibv_mr>,
    domain: Arc<Domain>,
}

// SAFETY: a region never changes after it is registered.
unsafe impl Send for MemoryRegion {}
// SAFETY: as above.
unsafe impl Sync for MemoryRegion {}

impl MemoryRegion {
    /// Pins a range of this process's memory. The kernel checks the range, and the device touches
    /// it only once a work request names it or a peer learns its key.
    ///
    /// # Safety
    ///
    /// The range must stay allocated until the region is dropped. While a peer holds a key that lets
    /// it write there, nothing may borrow those bytes.
    pub(crate) unsafe fn register(
        domain: &Arc<Domain>,
        address: usize,
        length: usize,
        access: Access,
    ) -> io::Result<Self> {
        let flags = sys::IBV_ACCESS_LOCAL_WRITE
            | match access {
                Access::Local => 0,
                Access::Windows => sys::IBV_ACCESS_MW_BIND,
                Access::RemoteWrite => sys::IBV_ACCESS_REMOTE_WRITE,
            };
        may_block("ibv_reg_mr");
        let register = |flags: u32| {
            // SAFETY: the domain is live, and the region keeps it so.
            check_pointer(unsafe {
                domain.rdma.ibv_reg_mr(domain.raw.as_ptr(), address as *mut _, length, flags as i32)
            })
        };
        // Relaxed ordering lets PCIe reorder a transfer's writes; its completion still follows them
        // all. A device that lacks it ignores it, but rdma-core before version 28 refuses it.
        let raw = register(flags | sys::IBV_ACCESS_RELAXED_ORDERING).or_else(|error| {
            if error.kind() == io::ErrorKind::InvalidInput { register(flags) } else { Err(error) }
        })?;
        Ok(Self { raw, domain: domain.clone() })
    }

    /// The key with which a peer writes into a region registered for [`Access::RemoteWrite`].
    pub(crate) fn remote_key(&self) -> u32 {
        // SAFETY: the region is live.
        unsafe { self.raw.as_ref().rkey }
    }

    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: the region is live.
        unsafe { self.raw.as_ref().lkey }
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        may_block("ibv_dereg_mr");
        // SAFETY: the region is live, and whoever bound a window to it has invalidated that.
        note_destroyed("memory region", unsafe {
            self.domain.rdma.ibv_dereg_mr(self.raw.as_ptr())
        });
    }
}

pub(crate) fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// How many bytes the kernel lets this process register, if it is limited at all.
pub(crate) fn locked_memory_limit() -> Option<usize> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to a whole `rlimit`.
    let known = unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) } == 0;
    (known && limit.rlim_cur != libc::RLIM_INFINITY && !may_lock_without_limit())
        .then(|| usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX))
}

/// The kernel honours CAP_IPC_LOCK only in the first user namespace, which maps every id.
fn may_lock_without_limit() -> bool {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let effective = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let nested = fs::read_to_string("/proc/self/uid_map")
        .is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]));
    effective.is_some_and(|set| set & CAP_IPC_LOCK != 0) && !nested
}

/// Whether type 2 memory windows work. Some providers claim them and then cannot make one.
pub(crate) fn has_windows(domain: &Arc<Domain>) -> bool {
    let type_2 = sys::IBV_DEVICE_MEM_WINDOW_TYPE_2A | sys::IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    domain.limits.device_cap_flags & type_2 != 0 && RawWindow::new(domain).is_ok()
}

/// A type 2 memory window, bound or not.
pub(crate) struct RawWindow {
    pub(super) raw: NonNull<sys::ibv_mw>,
    deallocate: unsafe extern "C" fn(*mut sys::ibv_mw) -> libc::c_int,
    _domain: Arc<Domain>,
}

// SAFETY: a window is tied to no thread.
unsafe impl Send for RawWindow {}

impl RawWindow {
    pub(crate) fn new(domain: &Arc<Domain>) -> io::Result<Self> {
        may_block("ibv_alloc_mw");
        let (Some(allocate), Some(deallocate)) = (domain.ops().alloc_mw, domain.ops().dealloc_mw)
        else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        // SAFETY: the domain is live.
        let raw = check_pointer(unsafe { allocate(domain.raw.as_ptr(), sys::IBV_MW_TYPE_2) })?;
        Ok(Self { raw, deallocate, _domain: domain.clone() })
    }
}

impl Drop for RawWindow {
    fn drop(&mut self) {
        // SAFETY: the window is live. Deallocating one that is bound also invalidates it.
        note_destroyed("memory window", unsafe { (self.deallocate)(self.raw.as_ptr()) });
    }
}

/// Equal message buffers in one registration.
pub(super) struct Ring {
    // Declared first, so that it is deregistered before it is unmapped.
    region: MemoryRegion,
    mapping: Mapping,
    slot_size: usize,
}

impl Ring {
    pub(super) fn new(domain: &Arc<Domain>, slots: usize, slot_size: usize) -> io::Result<Self> {
        let mapping = Mapping::new(slots * slot_size)?;
        let start = mapping.start as usize;
        // SAFETY: the ring drops the region before the mapping, and no peer can reach it.
        let region =
            unsafe { MemoryRegion::register(domain, start, mapping.length, Access::Local) }?;
        Ok(Self { region, mapping, slot_size })
    }

    /// Whoever reads or writes through this must know that the device does not own the slot.
    pub(super) fn slot(&self, index: usize) -> *mut [u8] {
        assert!((index + 1) * self.slot_size <= self.mapping.length);
        ptr::slice_from_raw_parts_mut(
            self.mapping.start.wrapping_add(index * self.slot_size),
            self.slot_size,
        )
    }

    /// A whole slot, as a work request names it.
    pub(super) fn element(&self, index: usize) -> sys::ibv_sge {
        sys::ibv_sge {
            addr: self.slot(index).cast::<u8>() as u64,
            length: self.slot_size as u32,
            lkey: self.region.local_key(),
        }
    }
}

/// Whole pages, so that pinning them pins nothing else and closing a connection returns them.
struct Mapping {
    start: *mut u8,
    length: usize,
}

// SAFETY: a mapping is plain memory, and it hands out only raw pointers.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    fn new(length: usize) -> io::Result<Self> {
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping overlaps nothing.
        match unsafe { libc::mmap(ptr::null_mut(), length, protection, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => {
                // A fork would copy these pinned pages, or before Linux 5.12 leave the device
                // with the child's.
                // SAFETY: the range is the new mapping, which only this process uses.
                unsafe { libc::madvise(start, length, libc::MADV_DONTFORK) };
                Ok(Self { start: start.cast(), length })
            }
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and nothing borrows it any longer.
        unsafe { libc::munmap(self.start.cast(), self.length) };
    }
}
