//! The process's one event channel of the RDMA connection manager, and the ids on it.
//!
//! A thread reads the channel, since taking an event can wait for the device: librdmacm moves a
//! queue pair through its states there. Reading at once also keeps the kernel's backlog empty, and
//! the kernel drops a request that finds it full.

use std::collections::HashMap;
use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;
use std::{io, slice, thread};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::mpsc;

use super::{check_errno, check_pointer, may_block, note_destroyed, set_nonblocking};
use crate::sys::{self, Rdma};

/// Requests that wait for one listener. Each costs a few KiB, and further ones are rejected.
const MOST_WAITING_REQUESTS: usize = 1 << 15;
/// Room for the events that are not requests.
const OTHER_EVENTS: usize = 16;

static CHANNEL: Mutex<Weak<Channel>> = Mutex::new(Weak::new());

/// An RDMA CM id, and the events that have come for it.
pub(crate) struct CmId {
    pub(super) rdma: &'static Rdma,
    pub(super) raw: NonNull<sys::rdma_cm_id>,
    events: mpsc::Receiver<CmEvent>,
    channel: Arc<Channel>,
}

// SAFETY: librdmacm ties an id to no thread, and every call that changes one takes `&mut self`. The
// channel's thread changes an id's addresses only before the event that announces them.
unsafe impl Send for CmId {}
// SAFETY: as above.
unsafe impl Sync for CmId {}

/// An event, copied out and already acknowledged: destroying an id blocks until its events are.
pub(crate) enum CmEvent {
    AddressResolved,
    RouteResolved,
    /// A new id for the incoming connection, and the initiator's private data.
    ConnectRequest(CmId, Vec<u8>),
    /// Carries the acceptor's private data on the initiator's side.
    Established(Vec<u8>),
    /// `status` is an InfiniBand reject reason, or on iWARP a negated `errno`.
    Rejected {
        status: i32,
        private_data: Vec<u8>,
    },
    /// Resolving or connecting failed.
    Failed(io::Error),
    Disconnected,
    DeviceRemoved,
    /// The address moved to another device, as when a bond fails over.
    AddressChanged,
}

impl CmId {
    pub(crate) fn new(rdma: &'static Rdma) -> io::Result<Self> {
        let channel = Channel::get(rdma)?;
        let (mut raw, on) = (ptr::null_mut(), channel.reader.raw.as_ptr());
        // SAFETY: the channel is live, and the id keeps it so.
        check_errno(unsafe {
            rdma.rdma_create_id(on, &mut raw, ptr::null_mut(), sys::RDMA_PS_TCP)
        })?;
        Ok(Self::adopt(channel, check_pointer(raw)?))
    }

    /// Waits for the next event. Cancel-safe.
    pub(crate) async fn next_event(&mut self) -> CmEvent {
        std::future::poll_fn(|cx| self.poll_event(cx)).await
    }

    pub(crate) fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<CmEvent> {
        self.events.poll_recv(cx).map(|event| event.expect("the sender goes with the id"))
    }

    pub(crate) fn has_event(&self) -> bool {
        !self.events.is_empty()
    }

    /// Hold this while the id's queue pair is created or destroyed. librdmacm uses that when it takes
    /// an event.
    pub(super) fn pause_events(&self) -> RwLockReadGuard<'_, ()> {
        self.channel.reader.taking.read()
    }

    fn adopt(channel: Arc<Channel>, raw: NonNull<sys::rdma_cm_id>) -> Self {
        let (sender, events) = mpsc::channel(MOST_WAITING_REQUESTS + OTHER_EVENTS);
        channel.reader.ids.lock().insert(raw.addr().get(), sender);
        Self { rdma: channel.reader.rdma, raw, events, channel }
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        may_block("rdma_destroy_id");
        self.channel.reader.ids.lock().remove(&self.raw.addr().get());
        // SAFETY: a queue pair owns its id and so went first. The call waits until the channel's
        // thread has acknowledged any event that it holds.
        note_destroyed("id", unsafe { self.rdma.rdma_destroy_id(self.raw.as_ptr()) });
    }
}

/// It lasts while there is an id.
struct Channel {
    reader: Arc<Reader>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Channel {
    fn get(rdma: &'static Rdma) -> io::Result<Arc<Self>> {
        let mut current = CHANNEL.lock();
        if let Some(channel) = current.upgrade() {
            return Ok(channel);
        }
        let reader = Arc::new(Reader::new(rdma)?);
        let for_thread = reader.clone();
        let thread =
            thread::Builder::new().name("lnet-cm".into()).spawn(move || for_thread.run())?;
        let channel = Arc::new(Self { reader, thread: Some(thread) });
        *current = Arc::downgrade(&channel);
        Ok(channel)
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let is_other =
            |thread: &mut thread::JoinHandle<()>| thread.thread().id() != thread::current().id();
        if self.reader.stop.write(1).is_ok()
            && let Some(thread) = self.thread.take_if(is_other)
        {
            let _ = thread.join();
        }
    }
}

struct Reader {
    rdma: &'static Rdma,
    raw: NonNull<sys::rdma_event_channel>,
    stop: EventFd,
    /// By their addresses.
    ids: Mutex<HashMap<usize, mpsc::Sender<CmEvent>>>,
    taking: RwLock<()>,
}

// SAFETY: a channel is a descriptor that never changes.
unsafe impl Send for Reader {}
// SAFETY: as above.
unsafe impl Sync for Reader {}

impl Reader {
    fn new(rdma: &'static Rdma) -> io::Result<Self> {
        let stop = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
        // SAFETY: the call has no preconditions.
        let raw = check_pointer(unsafe { rdma.rdma_create_event_channel() })?;
        let reader = Self { rdma, raw, stop, ids: Mutex::default(), taking: RwLock::new(()) };
        // SAFETY: the channel is live.
        set_nonblocking(unsafe { raw.as_ref().fd })?;
        Ok(reader)
    }

    fn run(&self) {
        // SAFETY: the channel keeps its descriptor open for as long as `self` lives.
        let channel = unsafe { BorrowedFd::borrow_raw(self.raw.as_ref().fd) };
        let mut watched = [self.stop.as_fd(), channel].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        while watched[0].any() != Some(true) {
            let waited = match self.deliver_one() {
                Ok(()) => Ok(0),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    poll(&mut watched, PollTimeout::NONE)
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot take an event from the RDMA connection manager");
                    poll(&mut watched[..1], 1000_u16)
                }
            };
            // `poll` refuses to watch more descriptors than `ulimit -n` allows.
            if waited.is_err() {
                thread::sleep(Duration::from_millis(10));
            }
        }
    }

    fn deliver_one(&self) -> io::Result<()> {
        let (mut raw, taking) = (ptr::null_mut(), self.taking.write());
        // SAFETY: the channel is live, and librdmacm keeps an event's id so until it is acknowledged.
        check_errno(unsafe { self.rdma.rdma_get_cm_event(self.raw.as_ptr(), &mut raw) })?;
        drop(taking);
        // SAFETY: the event is valid until it is acknowledged.
        let event = unsafe { *raw };
        let is_request = event.event == sys::RDMA_CM_EVENT_CONNECT_REQUEST;
        let owner = if is_request { event.listen_id } else { event.id };
        let sender = self.ids.lock().get(&owner.addr()).cloned();
        let copy = self.copy(&event);
        // SAFETY: it is acknowledged once, and not used afterwards.
        unsafe { self.rdma.rdma_ack_cm_event(raw) };
        // Dropping a request rejects it.
        if let Some((sender, copy)) = sender.zip(copy)
            && (!is_request || sender.capacity() > OTHER_EVENTS)
        {
            let _ = sender.try_send(copy);
        }
        Ok(())
    }

    /// `None` is an event that needs no action. It must not have been acknowledged yet.
    fn copy(&self, event: &sys::rdma_cm_event) -> Option<CmEvent> {
        // SAFETY: ids in RDMA_PS_TCP use the `conn` member, whose data is valid while the event is.
        let private_data = unsafe {
            let sys::rdma_conn_param { private_data, private_data_len, .. } = event.param.conn;
            match private_data.is_null() {
                true => Vec::new(),
                false => {
                    slice::from_raw_parts(private_data.cast(), private_data_len.into()).to_vec()
                }
            }
        };
        Some(match event.event {
            sys::RDMA_CM_EVENT_ADDR_RESOLVED => CmEvent::AddressResolved,
            sys::RDMA_CM_EVENT_ROUTE_RESOLVED => CmEvent::RouteResolved,
            sys::RDMA_CM_EVENT_CONNECT_REQUEST => {
                // The listener keeps the channel, and cannot go before the acknowledgement.
                let channel = CHANNEL.lock().upgrade()?;
                CmEvent::ConnectRequest(CmId::adopt(channel, NonNull::new(event.id)?), private_data)
            }
            sys::RDMA_CM_EVENT_ESTABLISHED => CmEvent::Established(private_data),
            sys::RDMA_CM_EVENT_REJECTED => CmEvent::Rejected { status: event.status, private_data },
            sys::RDMA_CM_EVENT_ADDR_ERROR
            | sys::RDMA_CM_EVENT_ROUTE_ERROR
            | sys::RDMA_CM_EVENT_CONNECT_ERROR
            | sys::RDMA_CM_EVENT_UNREACHABLE => CmEvent::Failed(self.failure(event)),
            sys::RDMA_CM_EVENT_DISCONNECTED => CmEvent::Disconnected,
            sys::RDMA_CM_EVENT_DEVICE_REMOVAL => CmEvent::DeviceRemoved,
            sys::RDMA_CM_EVENT_ADDR_CHANGE => CmEvent::AddressChanged,
            _ => return None,
        })
    }

    fn failure(&self, event: &sys::rdma_cm_event) -> io::Error {
        if event.status < -1 {
            return io::Error::from_raw_os_error(-event.status);
        }
        // SAFETY: the library returns a static string for every value.
        let name = unsafe { CStr::from_ptr(self.rdma.rdma_event_str(event.event)) };
        io::Error::other(format!("{}, status {}", name.to_string_lossy(), event.status))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // SAFETY: every id on the channel held a reference to it, so none is left.
        unsafe { self.rdma.rdma_destroy_event_channel(self.raw.as_ptr()) }
    }
}
