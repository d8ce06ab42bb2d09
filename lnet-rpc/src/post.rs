//! Small messages, in and out. A receiver takes the shortest, and a few large entries take the rest,
//! so a call attaches none.

use std::{
    cell::RefCell,
    collections::VecDeque,
    ops::Deref,
    sync::{Arc, Weak},
};

use lnet_core::{
    Buffer, Descriptor, EntryHandle, Event, EventKind, Handler, Incoming, Listening,
    MAX_SMALL_PAYLOAD, MatchBits, MatchEntry, Nid, Node, Pool, ProcessId, Put, PutCopy,
};
use parking_lot::Mutex;

use crate::{
    endpoint::Shared,
    wire::{HEADER_LEN, Header, MESSAGE_PORTAL, MOST_MESSAGE},
};

/// The portal is lazy, so a burst that outruns them all waits.
const INBOXES: usize = 4;
const INBOX_LEN: usize = 8 * MOST_MESSAGE;

/// Where a message came from, and so where its answer goes.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) peer: ProcessId,
    pub(crate) local: Nid,
}

/// What follows a message's header.
pub(crate) enum Body {
    Copied(Vec<u8>),
    /// A part of an inbox, or what was fetched.
    Lent(Buffer),
}

impl Body {
    /// Lets go of the inbox, since a part of one holds all of it.
    pub(crate) fn detach(&mut self) {
        if let Self::Lent(buffer) = self {
            *self = Self::Copied(buffer.to_vec());
        }
    }
}

impl Deref for Body {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Copied(bytes) => bytes,
            Self::Lent(buffer) => buffer,
        }
    }
}

thread_local! {
    /// Where a short message is put together, before the node copies it.
    static SHORT: RefCell<[u8; MAX_SMALL_PAYLOAD]> = const { RefCell::new([0; MAX_SMALL_PAYLOAD]) };
}

pub(crate) struct Post {
    node: Node,
    /// By rising size.
    envelopes: [Pool; 2],
    inboxes: Pool,
    /// `None` while it is closed.
    attached: Mutex<Option<Attached>>,
    receiver: Arc<Receiver>,
    pub(crate) ignore: Arc<dyn Handler>,
}

#[derive(Default)]
struct Attached {
    _listening: Option<Listening>,
    /// With their tokens, in the order in which they fill.
    entries: VecDeque<(u64, EntryHandle)>,
    next_token: u64,
    /// What that was at the last renewal.
    renewed: u64,
}

impl Post {
    pub(crate) fn new(node: Node, shared: Weak<Shared>) -> Self {
        Self {
            node,
            // Every byte of an envelope that leaves was written for it, and none is ever a sink.
            envelopes: [Pool::new(4096, 256), Pool::new(MOST_MESSAGE, 64)]
                .map(Pool::holding_nothing_private),
            inboxes: Pool::new(INBOX_LEN, 4 * INBOXES),
            attached: Mutex::new(None),
            receiver: Arc::new(Receiver(shared)),
            ignore: Arc::new(drop::<Event>),
        }
    }

    pub(crate) fn open(&self) -> Result<(), lnet_core::Error> {
        let listening = self
            .node
            .listen(MatchEntry::new(MESSAGE_PORTAL, MatchBits(0)), self.receiver.clone())?;
        *self.attached.lock() =
            Some(Attached { _listening: Some(listening), ..Attached::default() });
        self.node.set_lazy(MESSAGE_PORTAL, true);
        self.replace(None)
    }

    /// Returns whether it was open.
    pub(crate) fn close(&self) -> bool {
        let Some(attached) = self.attached.lock().take() else { return false };
        self.node.set_lazy(MESSAGE_PORTAL, false);
        attached.entries.into_iter().for_each(|(_, entry)| self.node.unlink(entry));
        true
    }

    /// Has `start` send the message as a copy. Returns `false` if it is too long for that.
    #[inline]
    pub(crate) fn put_short(
        &self,
        to: ProcessId,
        header: &Header,
        body: &[u8],
        start: impl FnOnce(PutCopy<'_>),
    ) -> bool {
        SHORT.with_borrow_mut(|message| {
            let Some(message) = message.get_mut(..HEADER_LEN + body.len()) else { return false };
            header.write(message);
            message[HEADER_LEN..].copy_from_slice(body);
            start(self.node.put_copy(to, MESSAGE_PORTAL, MatchBits(0), message));
            true
        })
    }

    pub(crate) fn put(&self, to: ProcessId, header: &Header, body: &[u8]) -> Put<'_> {
        let len = HEADER_LEN + body.len();
        let pool = self.envelopes.iter().find(|pool| pool.buffer_size() >= len);
        let mut message = pool.and_then(Pool::try_take).unwrap_or_else(|| Buffer::zeroed(len));
        message.truncate(len);
        header.write(&mut message);
        message[HEADER_LEN..].copy_from_slice(body);
        self.node.put(to, MESSAGE_PORTAL, MatchBits(0), message)
    }

    /// An answer that is lost is asked for again, so nobody waits for it to leave.
    pub(crate) fn answer(&self, to: Origin, header: &Header, body: &[u8]) {
        if !self.put_short(to.peer, header, body, |put| put.source(to.local).send()) {
            self.put(to.peer, header, body).source(to.local).submit(self.ignore.clone(), 0);
        }
    }

    /// Replaces the oldest inbox if none has filled since the last call. All may be full of messages
    /// whose senders have stalled, and no event would say so.
    pub(crate) fn renew(&self) {
        let oldest = self.attached.lock().as_mut().and_then(|attached| {
            let renewed = std::mem::replace(&mut attached.renewed, attached.next_token);
            attached.entries.pop_front_if(|_| renewed == attached.next_token)
        });
        if let Some((_, entry)) = oldest {
            let _ = self.replace(None);
            self.node.unlink(entry);
        }
    }

    /// Makes up the number of inboxes, without the one that is `full`.
    fn replace(&self, full: Option<u64>) -> Result<(), lnet_core::Error> {
        let Some(attached) = &mut *self.attached.lock() else { return Ok(()) };
        attached.entries.retain(|&(token, _)| Some(token) != full);
        while attached.entries.len() < INBOXES {
            let buffer = self.inboxes.try_take().unwrap_or_else(|| Buffer::zeroed(INBOX_LEN));
            let sink = Descriptor::sink(buffer).unlimited().max_size(MOST_MESSAGE);
            let (entry, token) =
                (MatchEntry::new(MESSAGE_PORTAL, MatchBits(0)), attached.next_token);
            let entry = self.node.attach(entry, sink, self.receiver.clone(), token)?;
            attached.entries.push_back((token, entry));
            attached.next_token += 1;
        }
        Ok(())
    }
}

struct Receiver(Weak<Shared>);

impl Handler for Receiver {
    fn handle(&self, event: Event) {
        let Some(shared) = self.0.upgrade() else { return };
        // The last event would wait for any sender that has stalled in an earlier message.
        let is_full = event.offset + event.accepted + MOST_MESSAGE > INBOX_LEN;
        // Attaching fails only when the node has shut down.
        if (is_full || event.unlinked) && shared.post.replace(Some(event.token)).is_err() {
            return shared.close();
        }
        if let (EventKind::Put, Ok(()), Some(mut message)) =
            (event.kind, event.result, event.buffer)
        {
            message.truncate(event.accepted);
            let from = Origin { peer: event.peer, local: event.local };
            if let Some(header) = shared.read_header(from, &message) {
                drop(message.split_to(HEADER_LEN));
                shared.receive(from, &header, Body::Lent(message));
            }
        }
    }
}

impl lnet_core::Receiver for Receiver {
    fn receive(&self, put: &mut Incoming<'_>) {
        let Some(shared) = self.0.upgrade() else { return };
        let (from, message) = (Origin { peer: put.peer(), local: put.local() }, put.payload());
        if let Some(header) = &shared.read_header(from, message) {
            shared.receive(from, header, Body::Copied(message[HEADER_LEN..].to_vec()));
        }
    }
}
