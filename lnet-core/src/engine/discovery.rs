//! Discovery: nodes learn each other's NIDs by a ping one way and a push the other.

use std::{
    sync::{
        Arc, Weak,
        atomic::Ordering::{Relaxed, SeqCst},
    },
    time::Duration,
};

use tokio::sync::mpsc::UnboundedReceiver;

use super::{
    core::Unverified,
    entries, loss,
    path::Core,
    ping::{self, PING_BITS, PING_PORTAL, PingReply, REQUEST_LEN, read_advert},
    request::Put,
};
use crate::{
    Buffer, Descriptor, Error, ErrorKind, Event, EventKind, Handler, MatchEntry, Nid, Pid,
    ProcessId, Rails, Refusal,
    event::Listener,
    peers::{Advert, PeerRecord, PushState, SWEEP_INTERVAL},
    rails::Purpose,
};

/// How long a ping or a push of the node's own waits.
const PATIENCE: Duration = Duration::from_secs(10);

/// Takes pushes from now on. Pings are answered once the node has [advertised](advertise) its NIDs.
pub(crate) fn start(
    core: &Arc<Core>,
    is_enabled: bool,
    mut unverified: UnboundedReceiver<Unverified>,
) -> Result<(), Error> {
    core.discovery.is_enabled.store(is_enabled, Relaxed);
    core.portals.set_lazy(PING_PORTAL, true);
    take_pushes(core)?;
    let asker = core.clone();
    core.spawn(async move {
        while let Some((record, target)) = unverified.recv().await {
            asker.spawn(verify(asker.clone(), record, target));
        }
    });
    Ok(())
}

pub(crate) async fn discover(
    core: &Arc<Core>,
    peer: ProcessId,
    timeout: Duration,
) -> Result<PingReply, Error> {
    let (advert, reply) = ping::fetch_advert(core, None, peer, timeout).await?;
    if learn_from_answer(core, peer, &advert) {
        push(core, peer).timeout(timeout).await.result?;
        core.handle_peers_changed(&core.peers.mark_acquainted(peer));
    }
    Ok(reply)
}

/// The same, without holding up any message or a shutdown. Its caller tries again later.
pub(super) fn discover_in_background(core: &Arc<Core>, peer: ProcessId) {
    if !core.has_discovery() || peer.pid.is_user() || core.peers.is_configured(peer) {
        return;
    }
    let request = ping::advert_request(core, peer).rails(Rails::Best).purpose(Purpose::Service);
    let (answer, core) = (request.timeout(PATIENCE).into_future(), core.clone());
    core.clone().spawn(async move {
        let Ok(advert) = read_advert(answer.await) else { return };
        if learn_from_answer(&core, peer, &advert)
            && push(&core, peer).in_background().timeout(PATIENCE).await.result.is_ok()
        {
            core.handle_peers_changed(&core.peers.mark_acquainted(peer));
        }
    });
}

pub(crate) fn set_enabled(core: &Arc<Core>, is_enabled: bool) {
    if core.discovery.is_enabled.swap(is_enabled, Relaxed) != is_enabled {
        advertise(core, None);
        core.destinations.forget_all();
    }
}

/// Answers pings with the node's present state from now on, and pushes that to the peers that hold an
/// older one. `nids` is `None` if they have not changed.
pub(crate) fn advertise(core: &Arc<Core>, nids: Option<Vec<Nid>>) {
    let mut answer = core.discovery.answer.lock();
    let (advert, entry) = &mut *answer;
    let (discovery, handing_over) =
        (core.has_discovery(), core.router_life.is_handing_over.load(SeqCst));
    *advert = Advert {
        pid: core.pid,
        sequence: advert.sequence.wrapping_add(1),
        nids: nids.unwrap_or_else(|| advert.nids.clone()),
        down: core.nis().iter().filter(|ni| ni.is_down()).map(|ni| ni.nid()).collect(),
        routing: core.routing_options().forwarding && !handing_over,
        handing_over,
        // A kernel ignores a push from a single-rail node, so one that was multi-rail stays so.
        multi_rail: discovery || advert.multi_rail,
        discovery,
        kernel: false,
    };
    let descriptor = Descriptor::source(Buffer::copy_of(&advert.encode()));
    let attached = entries::attach(
        core,
        MatchEntry::new(PING_PORTAL, PING_BITS).at_head(),
        descriptor.unlimited().remote_offset().truncate(),
        Listener { handler: Arc::new(drop::<Event>), token: 0 },
        None,
    );
    if let Some(previous) = std::mem::replace(entry, attached.ok()) {
        entries::unlink(core, previous);
    }
    drop(answer);

    for peer in core.peers.list().iter().filter(|peer| peer.multi_rail && !peer.configured) {
        if may_push(core, peer.kernel) {
            let push = push(core, ProcessId::new(peer.nids[0], peer.pid)).in_background();
            push.timeout(PATIENCE).submit(Arc::new(drop::<Event>), 0);
        }
    }
}

fn learn(core: &Core, sender: ProcessId, advert: &Advert, acquaintance: PushState) {
    let (refusal, touched) =
        core.peers.learn(sender, advert, acquaintance, &core.limits, &core.admission.load());
    core.handle_peers_changed(&touched);
    if let Some((cause, detail)) = refusal {
        core.loopback.refuse(cause, &sender, &detail);
    }
}

/// Returns whether the peer is to be sent our NIDs in return.
fn learn_from_answer(core: &Core, peer: ProcessId, advert: &Advert) -> bool {
    if !core.has_discovery() || core.is_self(peer) {
        return false;
    }
    let push = advert.multi_rail && may_push(core, advert.kernel);
    learn(core, peer, advert, if push { PushState::Pending } else { PushState::OneSided });
    push
}

/// A peer that has lost a link says so on another, long before its silence would.
fn learn_from_push(core: &Core, sender: ProcessId, advert: &Advert) {
    learn(core, sender, advert, PushState::Mutual);
    let (routes, nis) = (core.routes.load(), core.nis());
    for &nid in &advert.nids {
        routes.check_at_once(nid);
    }
    let is_its_own = |nid: &&Nid| **nid != sender.nid && core.peers.is_rail_of(**nid, sender);
    for &nid in advert.down.iter().filter(is_its_own) {
        let cause = format!("the peer reports that {nid} is down");
        let reason = Error::new(ErrorKind::ConnectionLost, cause).with_fix("see its log");
        for path in nis.iter().filter_map(|ni| ni.known_path(ProcessId::new(nid, sender.pid))) {
            if path.gauges.is_connected() && core.health_options().sensitivity > 0 {
                loss::give_up(&path, &reason);
            }
        }
    }
}

/// A peer can claim a NID before its owner is known. So when that NID is first addressed it is asked
/// itself, and its answer outranks the claim.
async fn verify(core: Arc<Core>, claim: Arc<PeerRecord>, target: ProcessId) {
    let standing = || core.peers.find(target).filter(|now| now.info == claim.info);
    let Ok(advert) = read_advert(ping::advert_request(&core, target).timeout(PATIENCE).await)
    else {
        // Its owner may only be down, so it is asked again later.
        tokio::time::sleep(SWEEP_INTERVAL).await;
        if let Some(record) = standing().filter(|record| !record.is_unverified(target.nid)) {
            record.mark_unverified(target.nid);
            core.destinations.forget(&[target]);
        }
        return;
    };
    if standing().is_some()
        && let Some(liar) = claim.ids().find(|id| !advert.nids.contains(&id.nid))
    {
        core.loopback.refuse(
            Refusal::BadPush,
            &liar,
            &format_args!(
                "it claimed {} as its own NID, but that node does not list it",
                target.nid
            ),
        );
        learn(&core, target, &advert, PushState::Pending);
    }
}

fn may_push(core: &Core, to_kernel: bool) -> bool {
    !to_kernel || core.pid == Pid::LUSTRE
}

fn push(core: &Arc<Core>, peer: ProcessId) -> Put<'_> {
    let advert = Buffer::copy_of(&core.discovery.answer.lock().0.encode());
    Put::new(core, peer, PING_PORTAL, PING_BITS, advert.freeze()).ack().purpose(Purpose::Service)
}

fn take_pushes(core: &Arc<Core>) -> Result<(), Error> {
    let sink = Descriptor::sink(Buffer::zeroed(2 * REQUEST_LEN));
    let descriptor = sink.unlimited().max_size(REQUEST_LEN).truncate();
    let listener = Listener { handler: Arc::new(Pushes(Arc::downgrade(core))), token: 0 };
    entries::attach(core, MatchEntry::new(PING_PORTAL, PING_BITS), descriptor, listener, None)
        .map(drop)
}

/// Receives pushes. They are acknowledged even with discovery off, since a peer that was told by
/// hand that this node is multi-rail holds its messages until then.
struct Pushes(Weak<Core>);

impl Handler for Pushes {
    fn handle(&self, event: Event) {
        let Some(core) = self.0.upgrade() else { return };
        let bytes = event.buffer.as_ref().map_or(&[][..], |buffer| &buffer[..event.accepted]);
        if event.kind == EventKind::Put && event.result.is_ok() {
            match Advert::decode(bytes) {
                Ok(advert) if core.has_discovery() => learn_from_push(&core, event.peer, &advert),
                Ok(_) => {}
                Err(what) => core.loopback.refuse(
                    Refusal::BadPush,
                    &event.peer,
                    &format_args!("it pushed {what}"),
                ),
            }
        }
        let was_refused = event.kind == EventKind::Unlink && event.result.is_err();
        if event.unlinked && !was_refused {
            // It fails only when the node is shutting down.
            let _ = take_pushes(&core);
        }
    }
}
