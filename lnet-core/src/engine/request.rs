//! Starting a PUT or a GET.

use std::{
    future::{Future, IntoFuture},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    core::LONGEST_TIMEOUT,
    path::{Core, Path},
    select::{self, Rail},
    send,
};
use crate::{
    Buffer, Error, ErrorKind, Event, EventKind, Handler, MAX_PAYLOAD, MatchBits, Nid, Portal,
    ProcessId, Rails, SharedBuffer,
    buffer::Gather,
    event::Listener,
    path::{Operation, Plan, Stage},
    rails::{Pick, Purpose},
};

/// A PUT that has not started. Awaiting it gives its last [`Event`].
///
/// That event hands the payload back. After a timeout a driver may still hold a clone of it for a
/// while. See [`Completion`] for cancel safety.
#[must_use = "a PUT does nothing until it is awaited or submitted"]
pub struct Put<'a> {
    core: &'a Arc<Core>,
    plan: Plan,
    /// A rail that was picked beforehand.
    given: Option<Pick<Path>>,
}

/// A GET that has not started. Awaiting it gives its last [`Event`], which hands the buffer back.
///
/// See [`Completion`] for cancel safety.
#[must_use = "a GET does nothing until it is awaited or submitted"]
pub struct Get<'a> {
    core: &'a Arc<Core>,
    plan: Plan,
    /// A rail that was picked beforehand.
    given: Option<Pick<Path>>,
}

impl<'a> Put<'a> {
    #[inline]
    pub(crate) fn new(
        core: &'a Arc<Core>,
        target: ProcessId,
        portal: Portal,
        bits: MatchBits,
        payload: SharedBuffer,
    ) -> Self {
        let plan = plan(core, target, portal, bits, payload.len(), EventKind::Send);
        Self { core, plan: Plan { payload: Some(payload), ..plan }, given: None }
    }

    pub(crate) fn of_parts(
        core: &'a Arc<Core>,
        target: ProcessId,
        portal: Portal,
        bits: MatchBits,
        parts: Gather,
    ) -> Self {
        let plan = plan(core, target, portal, bits, parts.len(), EventKind::Send);
        Self { core, plan: Plan { parts: Some(Arc::new(parts)), ..plan }, given: None }
    }

    /// Ends only when the target confirms that it has stored the payload.
    #[inline]
    pub fn ack(mut self) -> Self {
        self.plan.ends_with = EventKind::Ack;
        self
    }

    /// Sends 64 bits in the header, which the target finds in its event.
    #[inline]
    pub fn header_data(mut self, data: u64) -> Self {
        self.plan.header_data = data;
        self
    }
}

impl<'a> Get<'a> {
    #[inline]
    pub(crate) fn new(
        core: &'a Arc<Core>,
        target: ProcessId,
        portal: Portal,
        bits: MatchBits,
        buffer: Buffer,
    ) -> Self {
        let plan = plan(core, target, portal, bits, buffer.len(), EventKind::Reply);
        Self { core, plan: Plan { buffer: Some(buffer), ..plan }, given: None }
    }
}

macro_rules! operation {
    ($name:ident) => {
        impl $name<'_> {
            /// Starts at this offset in a descriptor with
            /// [remote offsets](crate::Descriptor::remote_offset).
            #[inline]
            pub fn offset(mut self, offset: u32) -> Self {
                self.plan.offset = offset;
                self
            }

            /// Sends from this local NID, and to the very NID that was named.
            #[inline]
            pub fn source(mut self, nid: Nid) -> Self {
                self.plan.source = Some(nid);
                self
            }

            /// Says which of the target's NIDs may take the message.
            #[inline]
            pub fn rails(mut self, rails: Rails) -> Self {
                self.plan.rails = rails;
                self
            }

            /// Sends on a rail that was picked for the target, and on no other if that fails.
            #[inline]
            pub fn on(self, rail: &Rail) -> Self {
                self.on_pick(rail.pick().clone())
            }

            #[inline]
            pub(crate) fn on_pick(mut self, pick: Pick<Path>) -> Self {
                (self.given, self.plan.movable) = (Some(pick), false);
                self
            }

            pub(crate) fn purpose(mut self, purpose: Purpose) -> Self {
                self.plan.purpose = purpose;
                self
            }

            /// A shutdown does not wait for it.
            pub(crate) fn in_background(mut self) -> Self {
                self.plan.background = true;
                self
            }

            /// Fails after this long, in place of the node's timeout.
            #[inline]
            pub fn timeout(mut self, timeout: Duration) -> Self {
                self.plan.timeout = timeout.min(LONGEST_TIMEOUT);
                self
            }

            /// Starts the operation, without allocating. Its events go to `handler`, with
            /// `token`: a SEND, then the response if it has one. Any failure is its last event.
            #[inline]
            pub fn submit(self, handler: Arc<dyn Handler>, token: u64) {
                start(self.core, self.plan, self.given, Listener { handler, token });
            }
        }

        impl IntoFuture for $name<'_> {
            type Output = Event;
            type IntoFuture = Completion;

            fn into_future(self) -> Completion {
                let slot = Arc::new(Slot::default());
                self.submit(slot.clone(), 0);
                Completion(slot)
            }
        }
    };
}

operation!(Put);
operation!(Get);

/// Waits for the last event of an operation that has started.
///
/// Cancel-safe: when it is dropped the operation goes on, and its buffer is freed when it ends.
#[must_use = "the operation's outcome is lost unless this is awaited"]
pub struct Completion(Arc<Slot>);

#[derive(Default)]
struct Slot(Mutex<(Option<Event>, Option<Waker>)>);

impl Handler for Slot {
    fn handle(&self, event: Event) {
        if event.unlinked {
            let waker = std::mem::replace(&mut *self.0.lock(), (Some(event), None)).1;
            if let Some(waker) = waker {
                waker.wake();
            }
        }
    }
}

impl Future for Completion {
    type Output = Event;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Event> {
        let (event, waker) = &mut *self.0.0.lock();
        event.take().map(Poll::Ready).unwrap_or_else(|| {
            *waker = Some(context.waker().clone());
            Poll::Pending
        })
    }
}

#[inline]
fn plan(
    core: &Core,
    target: ProcessId,
    portal: Portal,
    bits: MatchBits,
    len: usize,
    ends_with: EventKind,
) -> Plan {
    Plan {
        target,
        source: None,
        rails: Rails::Best,
        purpose: Purpose::Traffic,
        movable: true,
        background: false,
        portal,
        bits,
        header_data: 0,
        offset: 0,
        len,
        timeout: core.timeout(),
        ends_with,
        payload: None,
        parts: None,
        buffer: None,
    }
}

fn start(core: &Arc<Core>, mut plan: Plan, given: Option<Pick<Path>>, listener: Listener) {
    let picked = check(core, plan.len)
        .and_then(|()| given.map_or_else(|| select::pick(core, &plan.needs()), Ok));
    let Pick { path, source, destination, route } = match picked {
        Ok(pick) => pick,
        Err(error) => {
            let event =
                plan.last_event(EventKind::Send, plan.source.unwrap_or(Nid::LOOPBACK), Err(error));
            return core.after_this_call(move || listener.raise(event));
        }
    };
    let operation = Operation {
        deadline: Instant::now() + plan.timeout,
        plan,
        listener,
        local: source,
        destination,
        route,
        secret: 0,
        counted: None,
        resends: 0,
        stage: Stage::Sending,
        is_lent: false,
        outcome: None,
        serial: 0,
    };
    send::launch(&path, operation);
}

#[inline]
pub(super) fn check(core: &Core, len: usize) -> Result<(), Error> {
    if len > MAX_PAYLOAD {
        let cause = format!("a message holds at most {MAX_PAYLOAD} bytes, not {len}");
        return Err(Error::new(ErrorKind::InvalidInput, cause).with_fix("send it in parts"));
    }
    if core.is_closing() { Err(Error::shut_down()) } else { Ok(()) }
}
