//! Starting a PUT whose payload is copied, and that reports only a failure.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    path::Core,
    request::check,
    select::{self, Rail},
    send,
};
use crate::{
    Error, Handler, MatchBits, Nid, Portal, ProcessId, Rails,
    event::Listener,
    header::{Body, Handle, Header},
    path::{Copied, Origin},
    rails::{Needs, Purpose},
};

/// A PUT of a copy that has not started: see [`Node::put_copy`](crate::Node::put_copy).
#[must_use = "a PUT does nothing until it is sent or submitted"]
pub struct PutCopy<'a> {
    core: &'a Arc<Core>,
    target: ProcessId,
    portal: Portal,
    bits: MatchBits,
    payload: &'a [u8],
    header_data: u64,
    source: Option<Nid>,
    rails: Rails,
    rail: Option<&'a Rail>,
    deadline: Option<Instant>,
}

impl<'a> PutCopy<'a> {
    #[inline]
    pub(crate) fn new(
        core: &'a Arc<Core>,
        target: ProcessId,
        portal: Portal,
        bits: MatchBits,
        payload: &'a [u8],
    ) -> Self {
        let (header_data, source, rails, rail, deadline) = Default::default();
        Self { core, target, portal, bits, payload, header_data, source, rails, rail, deadline }
    }

    /// Sends 64 bits in the header, which the target finds in its event.
    #[inline]
    pub fn header_data(mut self, data: u64) -> Self {
        self.header_data = data;
        self
    }

    /// Sends from this local NID, and to the very NID that was named.
    #[inline]
    pub fn source(mut self, nid: Nid) -> Self {
        self.source = Some(nid);
        self
    }

    /// Says which of the target's NIDs may take the message.
    #[inline]
    pub fn rails(mut self, rails: Rails) -> Self {
        self.rails = rails;
        self
    }

    /// Sends on a rail that was picked for the target, and on no other if that fails.
    #[inline]
    pub fn on(mut self, rail: &'a Rail) -> Self {
        self.rail = Some(rail);
        self
    }

    /// Does not let the message leave after this time. Without it, that is after the node's timeout.
    ///
    /// The failure is reported when the message's turn comes, which can be later.
    #[inline]
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// Starts the PUT. Nobody hears how it fares.
    #[inline]
    pub fn send(self) {
        self.start(None);
    }

    /// Starts the PUT. If it fails, `handler` gets one SEND event with `token` and the error.
    /// Otherwise it gets none.
    #[inline]
    pub fn submit(self, handler: Arc<dyn Handler>, token: u64) {
        self.start(Some(Listener { handler, token }));
    }

    fn start(&self, listener: Option<Listener>) {
        let Self { core, payload, .. } = *self;
        if let Err(error) = check(core, payload.len()) {
            return self.refuse(listener, error);
        }
        let picked;
        let pick = match self.rail {
            Some(rail) => rail.pick(),
            None => match select::pick(
                core,
                &Needs {
                    source: self.source,
                    ..Needs::new(self.target, self.rails, Purpose::Traffic)
                },
            ) {
                Ok(pick) => {
                    picked = pick;
                    &picked
                }
                Err(error) => return self.refuse(listener, error),
            },
        };
        let deadline = self.deadline.unwrap_or_else(|| Instant::now() + core.timeout());
        let rails = self.rail.is_none().then_some(self.rails);
        send::post(&pick.path, self.header(pick.source, pick.destination), deadline, |message| {
            message.copy_payload(payload);
            message.set_origin(Origin::Copy(Copied {
                target: self.target,
                source: self.source,
                rails,
                resends: 0,
                listener,
            }));
        });
    }

    #[inline(always)]
    fn header(&self, source: Nid, destination: ProcessId) -> Header {
        let Self { portal, bits: MatchBits(match_bits), header_data, .. } = *self;
        let body = Body::Put {
            handle: Handle::NONE,
            match_bits,
            header_data,
            portal: portal.get(),
            offset: 0,
        };
        let (source, payload_len) =
            (ProcessId::new(source, self.core.pid), self.payload.len() as u32);
        Header { destination, source, payload_len, body }
    }

    #[cold]
    fn refuse(&self, listener: Option<Listener>, error: Error) {
        let Some(listener) = listener else { return };
        let header = self.header(self.source.unwrap_or(Nid::LOOPBACK), self.target);
        let event = send::failure_of_copy(&header, self.target, error);
        self.core.after_this_call(move || listener.raise(event));
    }
}
