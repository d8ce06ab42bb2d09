//! Who may connect, whose messages are taken, and which source in a header is believed.

use std::{net::IpAddr, sync::Arc};

use super::{
    loss,
    path::{Core, LocalNi, Path, foreign_address},
    ping::PING_PORTAL,
};
use crate::{
    Admission, Error, ErrorKind, NetType, Nid, ProcessId, Refusal, Via,
    guard::ConnectionSlot,
    header::{Body, Header},
    path::Operation,
};

/// Decides on a connection. A refusal has been counted and logged.
pub(crate) fn admit(
    core: &Arc<Core>,
    ni: &Arc<LocalNi>,
    peer: ProcessId,
    address: IpAddr,
) -> Result<ConnectionSlot, Refusal> {
    judge(core, ni, &core.admission.load(), peer, address).inspect_err(|&cause| {
        let detail = match cause {
            Refusal::NotAllowed => "it is not in `allow`",
            _ => "that is not its NID's address; if it is behind NAT, add the NID to `nat`",
        };
        ni.refuse(cause, &format_args!("{peer} from {address}"), &detail);
    })?;
    let slot =
        ConnectionSlot::take(&ni.occupancy, peer, address, &core.limits).inspect_err(|&cause| {
            let (count, what) = match cause {
                Refusal::Peers => (core.limits.peers, "peers"),
                _ => (core.limits.connections, "connections"),
            };
            ni.refuse(
                cause,
                &peer,
                &format_args!("{} has {count} {what}; raise `{cause}`", ni.nid()),
            );
        })?;
    // Its messages may be judged after this connection has gone, so they carry the fact along.
    if foreign_address(core, ni, peer).is_some()
        && let Some(path) = Path::find(core, ni, peer)
    {
        path.judge_again();
    }
    Ok(slot)
}

pub(crate) fn set_admission(core: &Arc<Core>, admission: Admission) {
    let (new, old) = (admission.clone(), core.admission.swap(Arc::new(admission)));
    for ni in core.nis().iter().flat_map(LocalNi::with_shortcut).filter(|ni| !ni.is_loopback()) {
        // A peer in the middle of its handshake has no path yet.
        let peers = ni.occupancy.lock().peers();
        for peer in peers {
            Path::find(core, ni, peer);
        }
        for path in ni.all_paths() {
            path.judge_again();
            let (peer, address) = (path.peer, ni.occupancy.lock().address_of(path.peer));
            let is_expelled = match address {
                Some(address) => judge(core, ni, &new, peer, address).is_err(),
                None => path.gauges.is_connected() && old.allows(peer.nid) && !new.allows(peer.nid),
            };
            if is_expelled {
                let reason =
                    Error::new(ErrorKind::Rejected, format!("{peer} is no longer allowed"));
                ni.refuse(Refusal::NotAllowed, &peer, &"`allow` or `nat` no longer admits it");
                core.after_this_call(move || loss::give_up(&path, &reason));
            }
        }
    }
}

pub(crate) fn translated_address(core: &Core, peer: ProcessId) -> Option<IpAddr> {
    let admission = core.admission.load();
    core.nis().iter().find_map(|ni| {
        let address = ni.occupancy.lock().address_of(peer)?;
        let is_rail = |seen: Nid| core.peers.is_configured_with(peer, seen.ip());
        (!admission.vouches_for(peer, address, is_rail)).then_some(address)
    })
}

pub(crate) fn connected_from(core: &Core, peer: ProcessId) -> Option<IpAddr> {
    let nis = core.nis();
    let foreign = nis.iter().find_map(|ni| foreign_address(core, ni, peer));
    foreign.or_else(|| nis.iter().find_map(|ni| ni.occupancy.lock().address_of(peer)))
}

#[inline(always)]
pub(super) fn via(path: &Path, header: &Header) -> Via {
    if !path.is_author(header) {
        via_relay(path)
    } else if path.is_behind_nat() {
        Via::Nat
    } else {
        Via::Direct
    }
}

/// Whether the peer may send this at all. One that is not in `allow` is connected only because this
/// node has dialled it, and may just answer.
#[inline]
pub(super) fn may_send(path: &Path, header: &Header) -> bool {
    path.is_allowed() || is_answer_or_refused(path, header)
}

/// A message that is turned down has been counted and logged.
///
/// Routes may be asymmetric, so any listening peer can be a gateway for a network that we are not
/// on. The source of an ACK or a REPLY is never used.
pub(super) fn may_speak_for_source(path: &Path, header: &Header) -> bool {
    let (source, core, ni) = (header.source, &path.core, &path.ni);
    let is_push = match header.body {
        _ if path.is_author(header) => return true,
        Body::Ack { .. } | Body::Reply { .. } => return true,
        Body::Put { portal, .. } => portal == PING_PORTAL.get(),
        Body::Get { .. } => false,
    };
    let (net, own) = (source.nid.net(), ni.nid());
    let is_for_us = header.destination.nid == own || core.is_self(header.destination);
    let is_unlikely = || core.nis().iter().any(|ni| ni.nid().net() == net) && !is_gateway(path);
    let suspect = net == own.net() || (is_push && is_for_us);
    let (cause, why) = if net.net_type() == NetType::LO
        || (is_for_us && core.is_self(source))
        || (suspect && is_unlikely())
    {
        (Refusal::ForgedSource, "which would reach this node directly, and not through a gateway")
    } else if !core.admission.load().allows(source.nid) {
        (Refusal::NotAllowed, "which is not in `allow`")
    } else if is_for_us && !core.destinations.has_room_for(source) {
        // The answer would add a destination.
        (Refusal::Nids, "and too many peers are in use; see `max_nids`")
    } else {
        return true;
    };
    ni.refuse(cause, &path.peer, &format_args!("it sent a message from {source}, {why}"));
    ni.count_dropped(header.payload_len());
    false
}

/// Whether an ACK or a REPLY that came by `path` is from the peer that `operation` asked on `own`.
#[inline]
pub(super) fn may_answer(path: &Path, header: &Header, own: &Path, operation: &Operation) -> bool {
    match operation.route {
        // What a header says of its source does not count, since the peer needs no gateway.
        None => std::ptr::eq(path, own) || is_other_rail(path, own, operation.destination),
        Some(_) => is_routed_from(path, path.author(header), operation.destination),
    }
}

#[cold]
fn is_other_rail(path: &Path, own: &Path, asked: ProcessId) -> bool {
    if own.ni.is_loopback() {
        return path.ni.is_loopback();
    }
    path.peer == asked
        || (path.peer.pid == asked.pid && path.core.peers.is_rail_of(asked.nid, path.peer))
}

/// The last router may have passed the request to another of the peer's NIDs, and that NID answers.
/// Until discovery has told us the peer's NIDs, it may be any of them.
fn is_routed_from(path: &Path, author: ProcessId, asked: ProcessId) -> bool {
    if author == asked {
        return true;
    }
    match path.core.peers.find(asked).filter(|record| record.is_multi_rail()) {
        Some(record) => record.ids().any(|id| id == author),
        None => author != path.peer && author.pid == asked.pid,
    }
}

fn judge(
    core: &Core,
    ni: &LocalNi,
    admission: &Admission,
    peer: ProcessId,
    address: IpAddr,
) -> Result<(), Refusal> {
    let is_rail = |seen: Nid| core.peers.is_configured_with(peer, seen.ip());
    admission.judge(&ni.interface, peer, address, is_rail)
}

#[inline(never)]
fn via_relay(path: &Path) -> Via {
    if path.ni.is_loopback() {
        Via::Direct
    } else if is_gateway(path) {
        Via::Gateway
    } else {
        Via::OtherPeer
    }
}

#[cold]
fn is_answer_or_refused(path: &Path, header: &Header) -> bool {
    let is_answer = matches!(header.body, Body::Ack { .. } | Body::Reply { .. })
        && header.destination.nid == path.ni.nid();
    if !is_answer {
        path.ni.refuse(
            Refusal::NotAllowed,
            &path.peer,
            &"it sent a message, and is not in `allow`",
        );
        path.ni.count_dropped(header.payload_len());
    }
    is_answer
}

fn is_gateway(path: &Path) -> bool {
    let (routes, record) = (path.core.routes.load(), path.core.peers.find(path.peer));
    routes.is_gateway_process(path.peer)
        || record.is_some_and(|record| record.ids().any(|id| routes.is_gateway_process(id)))
}
