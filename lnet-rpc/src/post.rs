//! Small messages, in and out. A few large entries take all that arrive, so a call attaches none.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use lnet_core::{
    Buffer, Descriptor, EntryHandle, Event, EventKind, Handler, MatchBits, MatchEntry, Nid, Node,
    Pool, ProcessId, Put,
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

pub(crate) struct Post {
    node: Node,
    /// By rising size.
    envelopes: [Pool; 3],
    inboxes: Pool,
    /// `None` while it is closed.
    attached: Mutex<Option<Attached>>,
    receiver: Arc<dyn Handler>,
    pub(crate) ignore: Arc<dyn Handler>,
}

#[derive(Default)]
struct Attached {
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
            envelopes: [Pool::new(512, 2048), Pool::new(4096, 256), Pool::new(MOST_MESSAGE, 64)]
                .map(Pool::holding_nothing_private),
            inboxes: Pool::new(INBOX_LEN, 4 * INBOXES),
            attached: Mutex::new(None),
            receiver: Arc::new(Receiver(shared)),
            ignore: Arc::new(drop::<Event>),
        }
    }

    pub(crate) fn open(&self) -> Result<(), lnet_core::Error> {
        *self.attached.lock() = Some(Attached::default());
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
        self.put(to.peer, header, body).source(to.local).submit(self.ignore.clone(), 0);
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
            shared.receive(Origin { peer: event.peer, local: event.local }, message);
        }
    }
}
