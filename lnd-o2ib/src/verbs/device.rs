//! Devices and protection domains.

use std::ffi::CStr;
use std::path::Path;
use std::ptr::NonNull;
use std::{io, slice};

use super::{CmId, check_code, check_pointer, may_block, mtu_in_bytes, note_destroyed};
use crate::sys::{self, Rdma};

/// The vendor ids of soft-RoCE and soft-iWARP.
const RXE: u32 = 0xff_ffff;
const SIW: u32 = 0x62_6d74;
const BROADCOM: u32 = 0x14e4;

/// The devices that this process can see and has a provider for.
pub(crate) fn device_names(rdma: &Rdma) -> Vec<String> {
    let mut count = 0;
    // SAFETY: the list holds `count` devices, whose names are copied before it is freed.
    unsafe {
        let list = rdma.ibv_get_device_list(&mut count);
        if list.is_null() {
            return Vec::new();
        }
        let devices = slice::from_raw_parts(list, count as usize);
        let names = devices.iter().map(|&device| name_of(rdma, device)).collect();
        rdma.ibv_free_device_list(list);
        names
    }
}

/// Makes librdmacm close the devices that are being removed. The kernel waits for that.
pub(crate) fn forget_removed_devices(rdma: &Rdma) {
    // SAFETY: the count is optional, and the list is freed once and never read.
    unsafe {
        let list = rdma.rdma_get_devices(std::ptr::null_mut());
        if !list.is_null() {
            rdma.rdma_free_devices(list);
        }
    }
}

/// A protection domain, and the facts about its device.
pub(crate) struct Domain {
    pub(super) rdma: &'static Rdma,
    pub(super) raw: NonNull<sys::ibv_pd>,
    pub(super) limits: sys::ibv_device_attr,
    name: String,
    is_software: bool,
    /// librdmacm owns the device's context, and may close it once no id is bound to the device.
    anchor: CmId,
}

// SAFETY: verbs on a context or a protection domain are thread-safe.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

impl CmId {
    /// The port of the device that the id is bound to. An id bound to loopback has no device.
    pub(crate) fn device_port(&self) -> Option<u8> {
        // SAFETY: the id is live.
        let id = unsafe { self.raw.as_ref() };
        (!id.verbs.is_null()).then_some(id.port_num)
    }

    pub(super) fn context(&self) -> *mut sys::ibv_context {
        // SAFETY: the id is live.
        unsafe { self.raw.as_ref().verbs }
    }
}

impl Domain {
    /// Opens a domain on the device that `anchor` is bound to.
    pub(crate) fn new(anchor: CmId) -> io::Result<Self> {
        let (rdma, context) = (anchor.rdma, anchor.context());
        if context.is_null() {
            return Err(io::Error::from_raw_os_error(libc::ENODEV));
        }
        let mut limits = sys::ibv_device_attr::default();
        // SAFETY: the anchor keeps the context and its device live.
        let (name, raw) = unsafe {
            check_code(rdma.ibv_query_device(context, &mut limits))?;
            (name_of(rdma, (*context).device), check_pointer(rdma.ibv_alloc_pd(context))?)
        };
        // Only rxe and siw name a parent interface.
        let is_software = matches!(limits.vendor_id, RXE | SIW)
            || Path::new("/sys/class/infiniband").join(&name).join("parent").exists();
        Ok(Self { rdma, raw, limits, name, is_software, anchor })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Whether `id` is bound to this domain's device.
    pub(crate) fn serves(&self, id: &CmId) -> bool {
        self.context() == id.context()
    }

    /// Whether the CPU does the adapter's work.
    pub(crate) fn is_software(&self) -> bool {
        self.is_software
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        // SAFETY: the anchor keeps the context and its device live.
        unsafe { (*(*self.context()).device).transport_type == sys::IBV_TRANSPORT_IWARP }
    }

    pub(crate) fn is_port_active(&self, port: u8) -> io::Result<bool> {
        Ok(matches!(
            self.query_port(port)?.state,
            sys::IBV_PORT_ACTIVE | sys::IBV_PORT_ACTIVE_DEFER
        ))
    }

    pub(crate) fn is_roce(&self, port: u8) -> bool {
        const ETHERNET: u8 = 2;
        !self.is_iwarp() && self.query_port(port).is_ok_and(|port| port.link_layer == ETHERNET)
    }

    /// The largest path MTU that the port carries now.
    pub(crate) fn mtu(&self, port: u8) -> Option<u32> {
        let code = self.query_port(port).ok()?.active_mtu;
        (1..=sys::IBV_MTU_4096).contains(&code).then(|| mtu_in_bytes(code))
    }

    /// The longest RDMA WRITE, if the device says.
    pub(crate) fn max_message(&self, port: u8) -> Option<usize> {
        self.query_port(port).ok().map(|port| port.max_msg_sz as usize).filter(|&bytes| bytes > 0)
    }

    fn query_port(&self, port: u8) -> io::Result<sys::ibv_port_attr> {
        may_block("ibv_query_port");
        let mut attributes = sys::ibv_port_attr::default();
        // SAFETY: the context is live. The exported symbol fills a prefix of this structure.
        check_code(unsafe {
            self.rdma.ibv_query_port(self.context(), port, (&raw mut attributes).cast())
        })?;
        Ok(attributes)
    }

    /// The most work requests that one queue can hold, when two share a completion queue.
    pub(crate) fn max_queue_length(&self) -> usize {
        self.limits.max_qp_wr.min(self.limits.max_cqe / 2).max(0) as usize
    }

    pub(crate) fn max_completions(&self) -> usize {
        self.limits.max_cqe.max(0) as usize
    }

    /// The most buffers in a shared receive queue, or 0 if the device has none that we can use.
    pub(crate) fn max_shared_receives(&self) -> usize {
        // iWARP cannot tell a peer to send again, so a message without a buffer ends its connection.
        // Broadcom's provider reports no flushed receive, so the queue would lose those buffers.
        let is_usable =
            self.limits.max_srq > 0 && !self.is_iwarp() && self.limits.vendor_id != BROADCOM;
        if is_usable { self.limits.max_srq_wr.max(0) as usize } else { 0 }
    }

    pub(super) fn context(&self) -> *mut sys::ibv_context {
        self.anchor.context()
    }

    /// The provider's entry points, which C reaches through inline functions.
    pub(super) fn ops(&self) -> &sys::ibv_context_ops {
        // SAFETY: the context is live, and its table never changes once it is open.
        unsafe { &(*self.context()).ops }
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: everything made in the domain held a reference to it, so nothing is left.
        note_destroyed("protection domain", unsafe { self.rdma.ibv_dealloc_pd(self.raw.as_ptr()) });
    }
}

/// # Safety
///
/// `device` must be live.
unsafe fn name_of(rdma: &Rdma, device: *mut sys::ibv_device) -> String {
    // SAFETY: a live device has a terminated name.
    unsafe { CStr::from_ptr(rdma.ibv_get_device_name(device)) }.to_string_lossy().into_owned()
}
