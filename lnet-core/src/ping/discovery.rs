//! Discovery: nodes learn each other's NIDs by a ping one way and a push the other.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;

use super::{Advert, PING_BITS, PING_PORTAL, PingReply, REQUEST_LEN, read_advert};
use crate::{
    Buffer, Descriptor, EntryHandle, Error, ErrorKind, Event, EventKind, Handler, MatchEntry, Nid,
    Node, Pid, ProcessId, Put, Rails, Refusal, event::Listener, node::Core, peers::Acquaintance,
    rails::Purpose,
};

/// How long a ping or a push of the node's own waits.
const PATIENCE: Duration = Duration::from_secs(10);

impl Node {
    /// Pings a peer, and exchanges NID lists with it if both have discovery on. Cancel-safe.
    ///
    /// The first message to a peer starts this by itself, and does not wait for it. Only PID 12345 tells a kernel its NIDs, since a kernel files them under the NID alone.
    pub async fn discover(&self, peer: ProcessId, timeout: Duration) -> Result<PingReply, Error> {
        let (advert, reply) = self.fetch_advert(peer, timeout).await?;
        if self.learn_from_answer(peer, &advert) {
            self.push(peer).timeout(timeout).await.result?;
            self.mark_acquainted(peer);
        }
        Ok(reply)
    }

    /// Turns discovery on or off. Without it the node is single-rail: peers keep to the NID that
    /// they were given, and it learns none of theirs.
    pub fn set_discovery(&self, enabled: bool) {
        if self.discovery().pushes.enabled.swap(enabled, Relaxed) != enabled {
            self.advertise_again();
            self.way_table().forget_all();
        }
    }

    /// Whether discovery is on.
    pub fn has_discovery(&self) -> bool {
        self.discovery().pushes.enabled.load(Relaxed)
    }

    /// The same, without holding up any message or a shutdown. Its caller tries again later.
    pub(crate) fn discover_in_background(&self, peer: ProcessId) {
        if !self.has_discovery() || peer.pid.is_user() || self.core().peers.is_configured(peer) {
            return;
        }
        let request = self.advert_request(peer).rails(Rails::Best).purpose(Purpose::Service);
        let (node, answer) = (self.downgrade(), request.timeout(PATIENCE).into_future());
        let exchange = async move {
            let advert = read_advert(answer.await).ok()?;
            let push = node
                .upgrade()
                .filter(|node| node.learn_from_answer(peer, &advert))
                .map(|node| node.push(peer).in_background().timeout(PATIENCE).into_future());
            push?.await.result.ok()?;
            node.upgrade().map(|node| node.mark_acquainted(peer))
        };
        self.core().spawn(async { exchange.await.unwrap_or_default() });
    }

    /// Answers pings with `nids` from now on, and pushes them to the peers that hold an older list.
    pub(crate) fn advertise(&self, nids: Vec<Nid>) {
        self.advertise_with(Some(nids));
    }

    /// The same, after a change in anything but the NIDs.
    pub(crate) fn advertise_again(&self) {
        self.advertise_with(None);
    }

    fn advertise_with(&self, nids: Option<Vec<Nid>>) {
        let mut answer = self.discovery().answer.lock();
        let discovery = self.has_discovery();
        let (nis, handing_over) = (self.nis(), self.core().router_life.is_handing_over());
        answer.advert = Advert {
            pid: self.pid(),
            sequence: answer.advert.sequence.wrapping_add(1),
            nids: nids.unwrap_or_else(|| answer.advert.nids.clone()),
            down: nis.iter().filter(|ni| ni.is_down()).map(|ni| ni.interface.nid()).collect(),
            routing: self.routing().forwarding && !handing_over,
            handing_over,
            // A kernel ignores a push from a single-rail node, so one that was multi-rail stays so.
            multi_rail: discovery || answer.advert.multi_rail,
            discovery,
            kernel: false,
        };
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
        drop(answer);

        for peer in self.peers().iter().filter(|peer| peer.multi_rail && !peer.configured) {
            if self.may_push(peer.kernel) {
                let push = self.push(ProcessId::new(peer.nids[0], peer.pid)).in_background();
                push.timeout(PATIENCE).submit(Arc::new(drop::<Event>), 0);
            }
        }
    }

    /// Returns whether the peer is to be sent our NIDs in return.
    fn learn_from_answer(&self, peer: ProcessId, advert: &Advert) -> bool {
        if !self.has_discovery() || self.is_self(peer) {
            return false;
        }
        let push = advert.multi_rail && self.may_push(advert.kernel);
        self.learn(peer, advert, if push { Acquaintance::Pending } else { Acquaintance::OneSided });
        push
    }

    /// A peer that has lost a link says so on another, long before its silence would.
    fn learn_from_push(&self, sender: ProcessId, advert: &Advert) {
        self.learn(sender, advert, Acquaintance::Mutual);
        let routes = self.route_table();
        for &nid in &advert.nids {
            routes.check_at_once(nid);
        }
        let its_own =
            |nid: &&Nid| **nid != sender.nid && self.core().peers.is_rail_of(**nid, sender);
        for &nid in advert.down.iter().filter(its_own) {
            let cause = format!("the peer reports that {nid} is down");
            let reason = Error::new(ErrorKind::ConnectionLost, cause).with_fix("see its log");
            let nis = self.nis();
            let paths = nis.iter().filter_map(|ni| ni.known_path(ProcessId::new(nid, sender.pid)));
            for path in
                paths.filter(|path| path.vitals.is_connected() && self.health().sensitivity > 0)
            {
                let reason = reason.clone();
                self.core().defer(move || path.give_up(&reason));
            }
        }
    }

    fn may_push(&self, to_kernel: bool) -> bool {
        !to_kernel || self.pid() == Pid::LUSTRE
    }

    fn push(&self, peer: ProcessId) -> Put<'_> {
        let advert = Buffer::copy_of(&self.discovery().answer.lock().advert.encode());
        self.put(peer, PING_PORTAL, PING_BITS, advert).ack().purpose(Purpose::Service)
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
        let advert = Advert::empty(core.pid);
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
        let arrived = event.kind == EventKind::Put && event.result.is_ok();
        if let Some(node) = self.core.upgrade().and_then(|core| core.node()).filter(|_| arrived) {
            match Advert::decode(bytes) {
                Ok(advert) if self.enabled.load(Relaxed) => {
                    node.learn_from_push(event.peer, &advert)
                }
                Ok(_) => {}
                Err(what) => {
                    node.refuse(Refusal::BadPush, event.peer, format_args!("it pushed {what}"))
                }
            }
        }
        let refused = event.kind == EventKind::Unlink && event.result.is_err();
        if event.unlinked && !refused {
            // It fails only when the node is shutting down.
            let _ = self.attach();
        }
    }
}
