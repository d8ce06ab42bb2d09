//! What answers for an endpoint that has stopped while its node goes on. Without it a request would
//! match no entry, and its caller would wait until its deadline.

use std::sync::{Arc, Weak};

use lnet_core::{
    Buffer, Descriptor, EntryHandle, Event, Handler, MatchBits, MatchEntry, Node, WeakNode,
};
use parking_lot::Mutex;

use crate::wire::{HEADER_LEN, Header, Kind, MESSAGE_PORTAL};

/// How many requests can be arriving at once. A further one is refused when it is sent again.
const ENTRIES: usize = 16;

/// Each is kept alive by its node's entries.
static REFUSERS: Mutex<Vec<Weak<Refuser>>> = Mutex::new(Vec::new());

pub(crate) struct Refuser {
    this: Weak<Self>,
    node: WeakNode,
    /// By their tokens. `None` once it has stopped.
    entries: Mutex<Option<[Option<EntryHandle>; ENTRIES]>>,
}

impl Refuser {
    pub(crate) fn start(node: &Node) {
        let (entries, weak) = (Mutex::new(Some([None; ENTRIES])), node.downgrade());
        let refuser = Arc::new_cyclic(|this| Self { this: this.clone(), node: weak, entries });
        for token in 0..ENTRIES {
            refuser.attach(node, token);
        }
        let mut refusers = REFUSERS.lock();
        refusers.retain(|other| other.strong_count() > 0);
        refusers.push(refuser.this.clone());
    }

    /// Makes way for a new endpoint on `node`.
    pub(crate) fn stop(node: &Node) {
        let refusers: Vec<_> = REFUSERS.lock().iter().filter_map(Weak::upgrade).collect();
        for refuser in refusers.iter().filter(|refuser| refuser.node.is(node)) {
            for entry in refuser.entries.lock().take().into_iter().flatten().flatten() {
                node.unlink(entry);
            }
        }
    }

    fn attach(&self, node: &Node, token: usize) {
        if let Some((entries, this)) = self.entries.lock().as_mut().zip(self.this.upgrade()) {
            let sink = Descriptor::sink(Buffer::zeroed(HEADER_LEN)).truncate();
            let entry = MatchEntry::new(MESSAGE_PORTAL, MatchBits(0));
            entries[token] = node.attach(entry, sink, this, token as u64).ok();
        }
    }
}

impl Handler for Refuser {
    fn handle(&self, event: Event) {
        // An entry that could not be attached has an event too.
        let is_put = event.kind == lnet_core::EventKind::Put;
        let Some(node) = self.node.upgrade().filter(|_| is_put) else { return };
        self.attach(&node, event.token as usize);
        if let Some(buffer) = event.buffer
            && let Some(Ok(request)) = Header::read(&buffer[..event.accepted])
            && matches!(request.kind, Kind::Request | Kind::LargeRequest)
        {
            let mut answer = Buffer::zeroed(HEADER_LEN);
            Header::new(Kind::Stopped, request.id, request.session, 0).write(&mut answer);
            let put = node.put(event.peer, MESSAGE_PORTAL, MatchBits(0), answer);
            put.source(event.local).submit(Arc::new(drop::<Event>), 0);
        }
    }
}
