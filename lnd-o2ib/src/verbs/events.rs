//! A device's asynchronous events: what it reports outside any completion.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::{Domain, check_errno, set_nonblocking};
use crate::sys;

/// By the addresses of a context and of a queue or queue pair in it. An event may name another
/// library's object, since librdmacm has one context for each device, so none is trusted to be ours.
static ALARMS: Mutex<BTreeMap<(usize, usize), Arc<Raised>>> = Mutex::new(BTreeMap::new());

/// A reader of a device's events. If there are several, each event goes to one.
pub(crate) struct Events {
    readable: AsyncFd<OwnedFd>,
    domain: Arc<Domain>,
}

/// An event that concerns every user of a device.
pub(crate) enum DeviceEvent {
    /// Some port has come up or gone down.
    PortChanged,
    Failed,
}

/// Why the device has stopped a queue pair, or a queue that it uses.
#[derive(Clone, Copy)]
pub(crate) struct Breakdown {
    event: sys::ibv_event_type,
    text: &'static CStr,
}

/// Hears of the breakdown of one queue or queue pair, after which no completion need come. Clones
/// hear the same.
#[derive(Clone)]
pub(super) struct Alarm(Arc<Listening>);

struct Listening {
    key: (usize, usize),
    raised: Arc<Raised>,
}

#[derive(Default)]
struct Raised {
    cause: OnceLock<Breakdown>,
    waker: OnceLock<Waker>,
    /// The queue pair will take no more buffers from its shared receive queue.
    has_let_go: Mutex<bool>,
    lets_go: Condvar,
}

impl Events {
    pub(crate) fn new(domain: &Arc<Domain>) -> io::Result<Self> {
        // SAFETY: the domain keeps its context, and so this descriptor, open during the call.
        let fd = unsafe { (*domain.context()).async_fd };
        set_nonblocking(fd)?;
        // SAFETY: as above. The duplicate is ours for as long as it is registered.
        let readable = unsafe {
            let duplicate = BorrowedFd::borrow_raw(fd).try_clone_to_owned()?;
            AsyncFd::register_with_interest(duplicate, Interest::READABLE)
        }?;
        Ok(Self { readable, domain: domain.clone() })
    }

    /// Raises alarms until an event concerns the whole device. Cancel-safe.
    pub(crate) async fn next(&self) -> DeviceEvent {
        loop {
            match self.readable.async_io(Interest::READABLE, |_| self.take()).await {
                Ok(Some(event)) => return event,
                Ok(None) => {}
                // The kernel has cut the context off from its device.
                Err(_) => return self.fail(),
            }
        }
    }

    fn take(&self) -> io::Result<Option<DeviceEvent>> {
        let (rdma, context) = (self.domain.rdma, self.domain.context());
        let mut event = sys::ibv_async_event::default();
        // SAFETY: the context is live, and the structure is whole.
        check_errno(unsafe { rdma.ibv_get_async_event(context, &mut event) })?;
        // SAFETY: the type says which member is set.
        let object = unsafe {
            match event.event_type {
                sys::IBV_EVENT_CQ_ERR => Some(event.element.cq.addr()),
                sys::IBV_EVENT_SRQ_ERR => Some(event.element.srq.addr()),
                sys::IBV_EVENT_QP_FATAL
                | sys::IBV_EVENT_QP_REQ_ERR
                | sys::IBV_EVENT_QP_ACCESS_ERR
                | sys::IBV_EVENT_QP_LAST_WQE_REACHED => Some(event.element.qp.addr()),
                _ => None,
            }
        };
        // Destroying the object waits for the acknowledgement, so no other can have that address yet.
        if let Some(object) = object
            && let Some(raised) = ALARMS.lock().get(&(context as usize, object))
        {
            raised.raise(self.breakdown(event.event_type));
        }
        // SAFETY: each event is acknowledged once, and its object is not used afterwards.
        unsafe { rdma.ibv_ack_async_event(&mut event) };
        Ok(match event.event_type {
            sys::IBV_EVENT_PORT_ACTIVE | sys::IBV_EVENT_PORT_ERR => Some(DeviceEvent::PortChanged),
            sys::IBV_EVENT_DEVICE_FATAL => Some(self.fail()),
            _ => None,
        })
    }

    /// A failed adapter flushes nothing, so every queue must be told.
    fn fail(&self) -> DeviceEvent {
        let context = self.domain.context() as usize;
        for (_, raised) in ALARMS.lock().range((context, 0)..=(context, usize::MAX)) {
            raised.raise(self.breakdown(sys::IBV_EVENT_DEVICE_FATAL));
        }
        DeviceEvent::Failed
    }

    fn breakdown(&self, event: sys::ibv_event_type) -> Breakdown {
        // SAFETY: the library returns a static string for every value.
        let text = unsafe { CStr::from_ptr(self.domain.rdma.ibv_event_type_str(event)) };
        Breakdown { event, text }
    }
}

impl Breakdown {
    pub(super) const COMPLETION_QUEUE: Self = Self { event: sys::IBV_EVENT_CQ_ERR, text: c"" };

    /// The peer asked the device for something that it may not have.
    pub(crate) fn is_violation(self) -> bool {
        matches!(self.event, sys::IBV_EVENT_QP_REQ_ERR | sys::IBV_EVENT_QP_ACCESS_ERR)
    }
}

impl std::fmt::Display for Breakdown {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.event {
            sys::IBV_EVENT_CQ_ERR => f.write_str("its completion queue overran or failed"),
            _ => f.write_str(&self.text.to_string_lossy()),
        }
    }
}

impl Alarm {
    /// `object` is the address of a queue or queue pair.
    pub(super) fn new(domain: &Domain, object: usize) -> Self {
        let (key, raised) = ((domain.context() as usize, object), Arc::<Raised>::default());
        ALARMS.lock().insert(key, raised.clone());
        Self(Arc::new(Listening { key, raised }))
    }

    /// The first caller's task is the one that is woken.
    pub(super) fn check(&self, waker: &Waker) -> Option<Breakdown> {
        let raised = &self.0.raised;
        if raised.waker.get().is_none() {
            // Alarms are raised under this lock, so one is either seen below or finds the waker.
            let _raising = ALARMS.lock();
            raised.waker.get_or_init(|| waker.clone());
        }
        raised.cause.get().copied()
    }

    /// Blocks until a queue pair in the error state has completed its last receive.
    pub(super) fn wait_for_last_receive(&self, patience: Duration) {
        let Raised { has_let_go, lets_go, .. } = &*self.0.raised;
        lets_go.wait_while_for(&mut has_let_go.lock(), |has_let_go| !*has_let_go, patience);
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        // A new object may have taken the address already.
        let mut alarms = ALARMS.lock();
        if alarms.get(&self.key).is_some_and(|raised| Arc::ptr_eq(raised, &self.raised)) {
            alarms.remove(&self.key);
        }
    }
}

impl Raised {
    fn raise(&self, cause: Breakdown) {
        if matches!(cause.event, sys::IBV_EVENT_QP_LAST_WQE_REACHED | sys::IBV_EVENT_DEVICE_FATAL) {
            *self.has_let_go.lock() = true;
            self.lets_go.notify_all();
        }
        // The last receive also follows every disconnection, whose own event says more.
        if cause.event == sys::IBV_EVENT_QP_LAST_WQE_REACHED {
            return;
        }
        self.cause.get_or_init(|| cause);
        if let Some(waker) = self.waker.get() {
            waker.wake_by_ref();
        }
    }
}
