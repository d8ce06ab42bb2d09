//! Small messages, in and out. A few large entries take all that arrive, so a call attaches none.

use std::sync::{Arc, Weak};

use lnet_core::{
    Buffer, Descriptor, EntryHandle, Event, EventKind, Handler, MatchBits, MatchEntry, Nid, Node,
    Pool, ProcessId, Put,
};
use parking_lot::Mutex;

use crate::{
    endpoint::Shared,
    wire::{HEADER_LEN, Header, MESSAGE_PORTAL, MOST_MESSAGE},
};

/// A sender that stalls in a message holds one up. The portal is lazy, so a burst that outruns
/// them all waits.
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
    attached: Mutex<Option<[Option<EntryHandle>; INBOXES]>>,
    receiver: Arc<dyn Handler>,
    pub(crate) ignore: Arc<dyn Handler>,
}

impl Post {
    pub(crate) fn new(node: Node, shared: Weak<Shared>) -> Self {
        Self {
            node,
            envelopes: [Pool::new(512, 2048), Pool::new(4096, 256), Pool::new(MOST_MESSAGE, 64)],
            inboxes: Pool::new(INBOX_LEN, 4 * INBOXES),
            attached: Mutex::new(None),
            receiver: Arc::new(Receiver(shared)),
            ignore: Arc::new(drop::<Event>),
        }
    }

    pub(crate) fn open(&self) -> Result<(), lnet_core::Error> {
        *self.attached.lock() = Some([None; INBOXES]);
        self.node.set_lazy(MESSAGE_PORTAL, true);
        (0..INBOXES).try_for_each(|index| self.attach(index))
    }

    pub(crate) fn close(&self) {
        let Some(attached) = self.attached.lock().take() else { return };
        self.node.set_lazy(MESSAGE_PORTAL, false);
        attached.into_iter().flatten().for_each(|entry| self.node.unlink(entry));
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

    fn attach(&self, index: usize) -> Result<(), lnet_core::Error> {
        if let Some(attached) = &mut *self.attached.lock() {
            let buffer = self.inboxes.try_take().unwrap_or_else(|| Buffer::zeroed(INBOX_LEN));
            let sink = Descriptor::sink(buffer).unlimited().max_size(MOST_MESSAGE);
            let entry = MatchEntry::new(MESSAGE_PORTAL, MatchBits(0));
            let receiver = self.receiver.clone();
            attached[index] = Some(self.node.attach(entry, sink, receiver, index as u64)?);
        }
        Ok(())
    }
}

struct Receiver(Weak<Shared>);

impl Handler for Receiver {
    fn handle(&self, event: Event) {
        let Some(shared) = self.0.upgrade() else { return };
        // Attaching fails only when the node has shut down.
        if event.unlinked && shared.post.attach(event.token as usize).is_err() {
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
