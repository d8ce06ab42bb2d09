//! The RDMA connection manager: ids, their event channels and their events.

use std::ffi::CStr;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{io, slice};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::{check_errno, check_pointer, note_destroyed, set_nonblocking};
use crate::sys::{self, Rdma};

/// An RDMA CM id with an event channel of its own, so that one task can own a whole connection.
pub(crate) struct CmId {
    pub(super) rdma: &'static Rdma,
    pub(super) raw: NonNull<sys::rdma_cm_id>,
    channel: Arc<Channel>,
}

// SAFETY: librdmacm ties an id to no thread, and every call that changes one takes `&mut self`.
unsafe impl Send for CmId {}
// SAFETY: as above.
unsafe impl Sync for CmId {}

/// An event, copied out and already acknowledged: destroying an id blocks until its events are.
pub(crate) enum CmEvent {
    AddressResolved,
    RouteResolved,
    /// A new id for the incoming connection, and the initiator's private data. [Detach](CmId::detach)
    /// the id or drop it before the listener's next event is taken.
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

/// How often a queue pair resends before it gives up.
#[derive(Clone, Copy)]
pub(crate) struct Retries {
    pub(crate) timeout: u8,
    pub(crate) receiver_not_ready: u8,
}

/// An id's event channel, registered with the current tokio runtime.
pub(crate) struct Watch(AsyncFd<Watched>);

impl CmId {
    pub(crate) fn new(rdma: &'static Rdma) -> io::Result<Self> {
        let channel = Channel::new(rdma)?;
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is live, and the id keeps it so.
        check_errno(unsafe {
            rdma.rdma_create_id(channel.raw.as_ptr(), &mut raw, ptr::null_mut(), sys::RDMA_PS_TCP)
        })?;
        Ok(Self { rdma, raw: check_pointer(raw)?, channel })
    }

    /// Takes a port, and with it the device that serves the address. Port 0 takes any.
    pub(crate) fn bind(&mut self, address: SocketAddrV4) -> io::Result<()> {
        let mut address = to_sockaddr(address);
        // SAFETY: the id is live, and the address is as long as its family says.
        check_errno(unsafe {
            self.rdma.rdma_bind_addr(self.raw.as_ptr(), (&raw mut address).cast())
        })
    }

    pub(crate) fn listen(&mut self, backlog: i32) -> io::Result<()> {
        // SAFETY: the id is live.
        check_errno(unsafe { self.rdma.rdma_listen(self.raw.as_ptr(), backlog) })
    }

    /// Must come before the route is resolved.
    pub(crate) fn set_tos(&mut self, tos: u8) -> io::Result<()> {
        self.set_option(sys::RDMA_OPTION_ID, sys::RDMA_OPTION_ID_TOS, tos)
    }

    /// A packet is sent again after 4.096 µs times 2 to the `exponent`. Must come before
    /// connecting or accepting.
    pub(crate) fn set_ack_timeout(&mut self, exponent: u8) -> io::Result<()> {
        self.set_option(sys::RDMA_OPTION_ID, sys::RDMA_OPTION_ID_ACK_TIMEOUT, exponent)
    }

    /// Starts from the address that the id is bound to.
    pub(crate) fn resolve_address(
        &mut self,
        to: SocketAddrV4,
        timeout: Duration,
    ) -> io::Result<()> {
        let mut to = to_sockaddr(to);
        // SAFETY: the id is live and so is the source address in it; both addresses are as long
        // as their family says.
        check_errno(unsafe {
            let mut from = (*self.raw.as_ptr()).route.addr.__bindgen_anon_1.src_sin;
            let (from, to) = ((&raw mut from).cast(), (&raw mut to).cast());
            self.rdma.rdma_resolve_addr(self.raw.as_ptr(), from, to, millis(timeout))
        })
    }

    pub(crate) fn resolve_route(&mut self, timeout: Duration) -> io::Result<()> {
        // SAFETY: the id is live.
        check_errno(unsafe { self.rdma.rdma_resolve_route(self.raw.as_ptr(), millis(timeout)) })
    }

    /// Moves a connection request's id from the listener's channel to one of its own.
    pub(crate) fn detach(&mut self) -> io::Result<()> {
        let channel = Channel::new(self.rdma)?;
        // SAFETY: both are live, and no event stays unacknowledged for this to block on.
        check_errno(unsafe { self.rdma.rdma_migrate_id(self.raw.as_ptr(), channel.raw.as_ptr()) })?;
        self.channel = channel;
        Ok(())
    }

    /// Refuses a connection request. If that fails the initiator has gone, or will time out.
    pub(crate) fn reject(&mut self, private_data: &[u8]) {
        let length = u8::try_from(private_data.len()).unwrap_or(0);
        // SAFETY: the id is live, and `length` bytes are readable.
        unsafe { self.rdma.rdma_reject(self.raw.as_ptr(), private_data.as_ptr().cast(), length) };
    }

    /// The port that the id is bound to.
    pub(crate) fn local_port(&self) -> u16 {
        // SAFETY: the id is live, and any bytes are a valid `sockaddr_in`.
        u16::from_be(unsafe { self.raw.as_ref().route.addr.__bindgen_anon_1.src_sin.sin_port })
    }

    /// The other end of a connection request, unless it is not IPv4.
    pub(crate) fn peer_address(&self) -> Option<SocketAddrV4> {
        // SAFETY: the id is live, and any bytes are a valid `sockaddr_in`.
        let address = unsafe { self.raw.as_ref().route.addr.__bindgen_anon_2.dst_sin };
        (i32::from(address.sin_family) == libc::AF_INET).then(|| {
            let ip = Ipv4Addr::from(u32::from_be(address.sin_addr.s_addr));
            SocketAddrV4::new(ip, u16::from_be(address.sin_port))
        })
    }

    /// Registers the channel for the one task that owns this id.
    pub(crate) fn watch(&self) -> io::Result<Watch> {
        Watch::new(Watched::Own(self.channel.clone()))
    }

    /// Registers the channel for one of several tasks; epoll takes each descriptor only once.
    pub(crate) fn watch_shared(&self) -> io::Result<Watch> {
        // SAFETY: the channel keeps its descriptor open for the length of this call.
        let fd = unsafe { BorrowedFd::borrow_raw(self.channel.fd()) };
        Watch::new(Watched::Duplicate(fd.try_clone_to_owned()?))
    }

    /// Waits for the next event. Cancel-safe.
    pub(crate) async fn next_event(&mut self, watch: &Watch) -> io::Result<CmEvent> {
        std::future::poll_fn(|cx| self.poll_event(cx, watch)).await
    }

    pub(crate) fn poll_event(
        &mut self,
        cx: &mut Context<'_>,
        watch: &Watch,
    ) -> Poll<io::Result<CmEvent>> {
        loop {
            let mut readable = ready!(watch.0.poll_read_ready(cx))?;
            if let Ok(result) = readable.try_io(|_| self.take_event())
                && let Some(event) = result?
            {
                return Poll::Ready(Ok(event));
            }
        }
    }

    pub(super) fn set_option<T: Copy>(
        &mut self,
        level: u32,
        name: u32,
        mut value: T,
    ) -> io::Result<()> {
        let (level, name, value) = (level as i32, name as i32, (&raw mut value).cast());
        // SAFETY: the id is live, and the library reads only the stated size.
        check_errno(unsafe {
            self.rdma.rdma_set_option(self.raw.as_ptr(), level, name, value, size_of::<T>())
        })
    }

    /// `None` is an event that needs no action.
    fn take_event(&mut self) -> io::Result<Option<CmEvent>> {
        let mut raw = ptr::null_mut();
        // SAFETY: the channel is live, and librdmacm keeps an event's id so until it is acknowledged.
        check_errno(unsafe { self.rdma.rdma_get_cm_event(self.channel.raw.as_ptr(), &mut raw) })?;
        // SAFETY: the event and its private data are valid until acknowledged, which happens
        // once, after both are copied. Ids in RDMA_PS_TCP use the `conn` member.
        let (event, private_data) = unsafe {
            let event = *raw;
            let sys::rdma_conn_param { private_data, private_data_len, .. } = event.param.conn;
            let private_data = match private_data.is_null() {
                true => Vec::new(),
                false => {
                    slice::from_raw_parts(private_data.cast(), private_data_len.into()).to_vec()
                }
            };
            self.rdma.rdma_ack_cm_event(raw);
            (event, private_data)
        };
        Ok(Some(match event.event {
            sys::RDMA_CM_EVENT_ADDR_RESOLVED => CmEvent::AddressResolved,
            sys::RDMA_CM_EVENT_ROUTE_RESOLVED => CmEvent::RouteResolved,
            sys::RDMA_CM_EVENT_CONNECT_REQUEST => {
                let (raw, channel) = (check_pointer(event.id)?, self.channel.clone());
                CmEvent::ConnectRequest(Self { rdma: self.rdma, raw, channel }, private_data)
            }
            sys::RDMA_CM_EVENT_ESTABLISHED => CmEvent::Established(private_data),
            sys::RDMA_CM_EVENT_REJECTED => CmEvent::Rejected { status: event.status, private_data },
            sys::RDMA_CM_EVENT_ADDR_ERROR
            | sys::RDMA_CM_EVENT_ROUTE_ERROR
            | sys::RDMA_CM_EVENT_CONNECT_ERROR
            | sys::RDMA_CM_EVENT_UNREACHABLE => CmEvent::Failed(self.failure(&event)),
            sys::RDMA_CM_EVENT_DISCONNECTED => CmEvent::Disconnected,
            sys::RDMA_CM_EVENT_DEVICE_REMOVAL => CmEvent::DeviceRemoved,
            sys::RDMA_CM_EVENT_ADDR_CHANGE => CmEvent::AddressChanged,
            _ => return Ok(None),
        }))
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

impl Drop for CmId {
    fn drop(&mut self) {
        // SAFETY: every event is acknowledged, and a queue pair owns its id and so went first.
        note_destroyed("id", unsafe { self.rdma.rdma_destroy_id(self.raw.as_ptr()) });
    }
}

impl Watch {
    fn new(watched: Watched) -> io::Result<Self> {
        // SAFETY: either variant keeps its one descriptor open for as long as it lives.
        Ok(Self(unsafe { AsyncFd::register_with_interest(watched, Interest::READABLE) }?))
    }
}

enum Watched {
    Own(Arc<Channel>),
    Duplicate(OwnedFd),
}

impl AsRawFd for Watched {
    fn as_raw_fd(&self) -> RawFd {
        match self {
            Self::Own(channel) => channel.fd(),
            Self::Duplicate(fd) => fd.as_raw_fd(),
        }
    }
}

struct Channel {
    rdma: &'static Rdma,
    raw: NonNull<sys::rdma_event_channel>,
}

// SAFETY: a channel is a descriptor that never changes.
unsafe impl Send for Channel {}
// SAFETY: as above.
unsafe impl Sync for Channel {}

impl Channel {
    fn new(rdma: &'static Rdma) -> io::Result<Arc<Self>> {
        // SAFETY: the call has no preconditions.
        let raw = check_pointer(unsafe { rdma.rdma_create_event_channel() })?;
        let channel = Self { rdma, raw };
        set_nonblocking(channel.fd())?;
        Ok(Arc::new(channel))
    }

    fn fd(&self) -> RawFd {
        // SAFETY: the channel is live.
        unsafe { self.raw.as_ref().fd }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: every id on the channel held a reference to it, so none is left.
        unsafe { self.rdma.rdma_destroy_event_channel(self.raw.as_ptr()) }
    }
}

fn to_sockaddr(address: SocketAddrV4) -> sys::sockaddr_in {
    sys::sockaddr_in {
        sin_family: libc::AF_INET as _,
        sin_port: address.port().to_be(),
        sin_addr: sys::in_addr { s_addr: address.ip().to_bits().to_be() },
        sin_zero: [0; 8],
    }
}

fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}
