//! Keeps buffers attached for one service's requests.

use std::sync::{Arc, Weak};

use lnet_core::{
    Descriptor, EntryHandle, Error, Event, EventKind, Handler, MatchBits, MatchEntry, Node, Pool,
    Portal,
};
use parking_lot::Mutex;

use crate::{load::take, wire::MESSAGE_LEN};

/// One fills while the other is replaced. The portal is lazy, so a burst that outruns both waits.
const BUFFERS: usize = 2;
const BUFFER_LEN: usize = 256 * MESSAGE_LEN;

/// Dropping it withdraws the buffers.
pub(super) struct Inbox(Arc<Buffers>);

type Serve = dyn Fn(&Event, &[u8]) + Send + Sync;
/// With their tokens.
type Entries = [Option<(u64, EntryHandle)>; BUFFERS];

struct Buffers {
    this: Weak<Self>,
    node: Node,
    entry: MatchEntry,
    pool: Pool,
    serve: Box<Serve>,
    /// `None` once the inbox has closed.
    attached: Mutex<Option<Entries>>,
}

impl Inbox {
    pub(super) fn open(
        node: &Node,
        portal: Portal,
        bits: MatchBits,
        serve: impl Fn(&Event, &[u8]) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let inbox = Self(Arc::new_cyclic(|this| Buffers {
            this: this.clone(),
            node: node.clone(),
            entry: MatchEntry::new(portal, bits),
            pool: Pool::new(BUFFER_LEN, BUFFERS + 1).holding_nothing_private(),
            serve: Box::new(serve),
            attached: Mutex::new(Some([None; BUFFERS])),
        }));
        (0..BUFFERS as u64).try_for_each(|token| inbox.0.attach(token))?;
        Ok(inbox)
    }

    pub(super) fn renewal(&self) -> Renewal {
        Renewal { buffers: Arc::downgrade(&self.0), oldest: None }
    }
}

/// Replaces an inbox's older buffer if none has filled since the last run. Both may end in requests
/// whose senders have stalled, and no event would say so.
pub(super) struct Renewal {
    buffers: Weak<Buffers>,
    oldest: Option<u64>,
}

impl Renewal {
    pub(super) fn run(&mut self) {
        let Some(buffers) = self.buffers.upgrade() else { return };
        let attached = *buffers.attached.lock();
        let oldest = attached.into_iter().flatten().flatten().min_by_key(|&(token, _)| token);
        let Some((token, entry)) = oldest else { return };
        if self.oldest.replace(token) == Some(token) {
            let _ = buffers.attach(token + BUFFERS as u64);
            buffers.node.unlink(entry);
        }
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        let attached = self.0.attached.lock().take();
        attached.into_iter().flatten().flatten().for_each(|(_, entry)| self.0.node.unlink(entry));
    }
}

impl Buffers {
    /// Does nothing a second time for one token.
    fn attach(&self, token: u64) -> Result<(), Error> {
        let slot = token as usize % BUFFERS;
        if let (Some(attached), Some(this)) = (&mut *self.attached.lock(), self.this.upgrade())
            && attached[slot].is_none_or(|(current, _)| current < token)
        {
            let descriptor = Descriptor::sink(take(&self.pool)).unlimited().max_size(MESSAGE_LEN);
            attached[slot] = Some((token, self.node.attach(self.entry, descriptor, this, token)?));
        }
        Ok(())
    }
}

impl Handler for Buffers {
    fn handle(&self, event: Event) {
        if let (EventKind::Put, Ok(()), Some(buffer)) = (event.kind, &event.result, &event.buffer) {
            (self.serve)(&event, &buffer[..event.accepted]);
        }
        let refused = event.kind == EventKind::Unlink && event.result.is_err();
        // The last event would wait for any sender that has stalled in an earlier request.
        let is_full = event.offset + event.accepted + MESSAGE_LEN > BUFFER_LEN;
        if (is_full || event.unlinked) && !refused {
            // It fails only when the node is shutting down.
            let _ = self.attach(event.token + BUFFERS as u64);
        }
    }
}
