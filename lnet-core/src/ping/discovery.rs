//! Discovery: nodes learn each other's NIDs by a ping one way and a push the other.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;

use super::{Advert, PING_BITS, PING_PORTAL, PingReply, REQUEST_LEN};
use crate::{
    Buffer, Descriptor, EntryHandle, Error, Event, EventKind, Handler, MatchEntry, Nid, Node, Pid,
    ProcessId, Put, event::Listener, node::Core,
};

impl Node {
    /// Pings a peer, and exchanges NID lists with it if both have discovery on. Cancel-safe.
    ///
    /// Only PID 12345 tells a kernel its NIDs, since a kernel files them under the NID alone.
    pub async fn discover(&self, peer: ProcessId, timeout: Duration) -> Result<PingReply, Error> {
        let (advert, reply) = self.fetch_advert(peer, timeout).await?;
        let is_self = peer.nid == Nid::LOOPBACK
            || (peer.pid == self.pid() && self.nids().contains(&peer.nid));
        if self.has_discovery() && !is_self {
            self.core().peers.learn(peer, &advert);
            if advert.multi_rail && self.may_push(advert.kernel) {
                self.push(peer).timeout(timeout).await.result?;
            }
        }
        Ok(reply)
    }

    /// Turns discovery on or off. Without it the node is single-rail: peers keep to the NID that
    /// they were given, and it learns none of theirs.
    pub fn set_discovery(&self, enabled: bool) {
        if self.discovery().pushes.enabled.swap(enabled, Relaxed) != enabled {
            self.advertise(self.nids());
        }
    }

    /// Whether discovery is on.
    pub fn has_discovery(&self) -> bool {
        self.discovery().pushes.enabled.load(Relaxed)
    }

    /// Answers pings with `nids` from now on, and pushes them to the peers that hold an older list.
    pub(crate) fn advertise(&self, nids: Vec<Nid>) {
        let mut answer = self.discovery().answer.lock();
        let discovery = self.has_discovery();
        // A kernel ignores a push from a single-rail node, so one that was multi-rail stays so.
        let multi_rail = discovery || answer.advert.multi_rail;
        let sequence = answer.advert.sequence.wrapping_add(1);
        answer.advert =
            Advert { pid: self.pid(), sequence, nids, multi_rail, discovery, kernel: false };
        let descriptor = Descriptor::source(Buffer::copy_of(&answer.advert.encode()));
        let attached = self.core().attach(
            MatchEntry::new(PING_PORTAL, PING_BITS).at_head(),
            descriptor.unlimited().remote_offset().truncate(),
            Listener { handler: Arc::new(drop::<Event>), token: 0 },
            None,
        );
        if let Some(previous) = std::mem::replace(&mut answer.entry, attached.ok()) {
            self.core().unlink(previous);
        }
        let nets: Vec<_> = answer.advert.nids.iter().map(|nid| nid.net()).collect();
        drop(answer);

        for peer in self.peers().iter().filter(|peer| peer.multi_rail && !peer.configured) {
            let nid = peer.nids.iter().find(|nid| nets.contains(&nid.net()));
            if let Some(&nid) = nid.filter(|_| self.may_push(peer.kernel)) {
                self.push(ProcessId::new(nid, peer.pid)).submit(Arc::new(drop::<Event>), 0);
            }
        }
    }

    fn may_push(&self, to_kernel: bool) -> bool {
        !to_kernel || self.pid() == Pid::LUSTRE
    }

    fn push(&self, peer: ProcessId) -> Put<'_> {
        let advert = Buffer::copy_of(&self.discovery().answer.lock().advert.encode());
        self.put(peer, PING_PORTAL, PING_BITS, advert).ack()
    }
}

pub(crate) struct Discovery {
    answer: Mutex<Answer>,
    pushes: Arc<Pushes>,
}

struct Answer {
    advert: Advert,
    entry: Option<EntryHandle>,
}

impl Discovery {
    /// Takes pushes from now on. Pings are answered once the node has advertised its NIDs.
    pub(crate) fn start(core: &Arc<Core>, enabled: bool) -> Result<Self, Error> {
        let pushes = Arc::new_cyclic(|this| Pushes {
            this: this.clone(),
            core: Arc::downgrade(core),
            enabled: AtomicBool::new(enabled),
        });
        core.portals.set_lazy(PING_PORTAL, true);
        pushes.attach()?;
        let (pid, nids) = (core.pid, Vec::new());
        let advert =
            Advert { pid, sequence: 0, nids, multi_rail: false, discovery: false, kernel: false };
        Ok(Self { answer: Mutex::new(Answer { advert, entry: None }), pushes })
    }
}

/// Receives pushes. They are acknowledged even with discovery off, since a peer that was told by
/// hand that this node is multi-rail holds its messages until then.
struct Pushes {
    this: Weak<Self>,
    core: Weak<Core>,
    enabled: AtomicBool,
}

impl Pushes {
    fn attach(&self) -> Result<(), Error> {
        let (Some(this), Some(core)) = (self.this.upgrade(), self.core.upgrade()) else {
            return Ok(());
        };
        let sink = Descriptor::sink(Buffer::zeroed(2 * REQUEST_LEN));
        let descriptor = sink.unlimited().max_size(REQUEST_LEN).truncate();
        let listener = Listener { handler: this, token: 0 };
        core.attach(MatchEntry::new(PING_PORTAL, PING_BITS), descriptor, listener, None).map(drop)
    }
}

impl Handler for Pushes {
    fn handle(&self, event: Event) {
        let bytes = event.buffer.as_ref().map_or(&[][..], |buffer| &buffer[..event.accepted]);
        if let (Ok(advert), Some(core)) = (Advert::decode(bytes), self.core.upgrade())
            && self.enabled.load(Relaxed)
        {
            core.peers.learn(event.peer, &advert);
        }
        let refused = event.kind == EventKind::Unlink && event.result.is_err();
        if event.unlinked && !refused {
            // It fails only when the node is shutting down.
            let _ = self.attach();
        }
    }
}
