//! Answering connection requests.

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::Poll;

use lnet_core::driver::{ConnectionSlot, PendingHandshake, PendingHandshakes};
use lnet_core::{Error, Nid, ProcessId, Refusal};
use tokio::time::timeout;

use crate::background::Blocking;
use crate::device::Shortage;
use crate::local_ni::{LocalNi, TaskGuard};
use crate::proto::handshake::{Agreement, PrivateData, Request, pid_of};
use crate::proto::wire::{Detail, Reason, Reject};
use crate::setup::{Endpoint, NoEndpoint, retries, warn_of_mismatch};
use crate::verbs::{CmEvent, CmId, Completion};
use crate::{connection, memory};

/// The connections that one peer may open, as on tcp.
const MOST_CONNECTIONS: usize = 257;
/// The same once locked memory is getting short, so that some is left for other peers. Sites often
/// configure this many.
const FEW_CONNECTIONS: usize = 4;

/// A request that will be accepted if there is room.
pub(crate) struct PendingRequest {
    local_ni: Arc<LocalNi>,
    id: Blocking<CmId>,
    peer: ProcessId,
    agreement: Agreement,
    answer: PrivateData,
    slot: ConnectionSlot,
}

type Refused = (Refusal, String);

impl PendingRequest {
    /// Rejects a request that may not come in, before it has cost any locked memory. It can block.
    pub(crate) fn screen(local_ni: Arc<LocalNi>, mut id: CmId, request: &Request) -> Option<Self> {
        let judged = judge(&local_ni, &id, request);
        let (peer, agreement, answer, slot) =
            judged.map_err(|reject| id.reject(&reject.encode())).ok()?;
        Some(Self { local_ni, id: Blocking::new(id), peer, agreement, answer, slot })
    }

    /// Waits for a place among the handshakes, and starts this one. Cancel-safe.
    pub(crate) async fn accept(self, pending: &PendingHandshakes) {
        let from =
            self.id.peer_address().map_or(self.peer.nid.ip(), |address| IpAddr::V4(*address.ip()));
        let local_ni = self.local_ni.clone();
        let place = pending.enter(from, local_ni.options.patience().grace).await;
        // The only event that can have come says that the initiator has given up.
        if self.id.has_event() {
            return local_ni.ni.refuse(Refusal::Handshake, self.peer, "it withdrew its request");
        }
        local_ni.ni.shard(0).spawn(self.run(pending.clone(), place, local_ni.shift()));
    }

    async fn run(
        self,
        pending: PendingHandshakes,
        mut place: PendingHandshake,
        mut shift: TaskGuard,
    ) {
        let Self { local_ni, id, peer, agreement, answer, slot } = self;
        let patience = local_ni.options.patience();
        let handshake = async {
            let mut endpoint = prepare(&local_ni, id, agreement.depth).await.map_err(|error| {
                let detail = "it left its handshake unfinished while others waited";
                while pending.evict(patience.grace, Refusal::Handshakes, detail) {}
                (Refusal::Resources, error.to_string())
            })?;
            let established = establish(&local_ni, &mut endpoint, peer, answer);
            let silent = |_| {
                let detail = format!("its handshake did not end within {:.0?}", patience.accept);
                (Refusal::Silent, detail)
            };
            place
                .unless_evicted(timeout(patience.accept, established))
                .await?
                .map_err(silent)??;
            Ok::<_, Refused>(endpoint)
        };
        match shift.unless_stopped(handshake).await {
            Some(Ok(endpoint)) => {
                local_ni.known_peers.lock().handle_accepted(peer);
                // The slot lasts as long as the connection.
                connection::start(local_ni, endpoint, peer, agreement, move || {
                    drop(place);
                    slot
                });
            }
            Some(Err((cause, detail))) => local_ni.ni.refuse(cause, peer, detail),
            None => {}
        }
    }
}

/// Where a request comes from, for the log.
pub(crate) fn origin(id: &CmId) -> String {
    id.peer_address().map_or_else(|| "a peer without IPv4".into(), |address| address.to_string())
}

/// A refusal has been counted.
fn judge(
    local_ni: &LocalNi,
    id: &CmId,
    request: &Request,
) -> Result<(ProcessId, Agreement, PrivateData, ConnectionSlot), Reject> {
    let refuse = |cause, detail: &str| {
        local_ni.ni.refuse(cause, origin(id), detail);
        local_ni.identity.reject(Reason::FATAL)
    };
    let (Some(address), Some(nid)) = (id.peer_address(), Nid::from_short(request.from.nid)) else {
        return Err(refuse(Refusal::Handshake, "its address or its NID is not valid"));
    };
    if local_ni.options.require_privileged_port && address.port() >= 1024 {
        return Err(refuse(Refusal::NotAllowed, "`require_privileged_port` is set"));
    }
    let (agreement, answer) =
        local_ni.identity.answer(request).map_err(|reject| match reject.reason {
            // The initiator knew our last run, and tries again at once.
            Reason::STALE => reject,
            _ => refuse(
                Refusal::Handshake,
                &format!("{nid} is on another network, or sent invalid parameters"),
            ),
        })?;
    let peer = ProcessId::new(nid, pid_of(request.from.stamp));
    let slot = local_ni.ni.admit(peer, (*address.ip()).into()).map_err(|cause| match cause {
        Refusal::Connections => local_ni.identity.reject_at(Detail::Connections),
        Refusal::Peers => local_ni.identity.reject_at(Detail::Peers),
        _ => local_ni.identity.reject(Reason::FATAL),
    })?;
    // Both ends of a connection send packets of the initiator's size, which this port would drop.
    if let Some((path, mtu)) = id.path().zip(local_ni.port().ok().and_then(|port| port.mtu()))
        && path.mtu() > mtu
    {
        let what = format_args!(
            "it asks for RDMA packets of {} bytes, and this end carries {mtu}",
            path.mtu()
        );
        warn_of_mismatch(local_ni, peer, what);
        if let Some(reject) = local_ni.identity.reject_mtu(request, mtu) {
            return Err(reject);
        }
    }
    let most = if memory::is_crowded() { FEW_CONNECTIONS } else { MOST_CONNECTIONS };
    // A restarted peer's first connection replaces all of its old ones.
    let has_restarted = || {
        local_ni
            .ni
            .existing(peer)
            .connections
            .iter()
            .any(|old| old.stamp.get() != request.from.stamp)
    };
    if slot.of_its_peer() > most && !has_restarted() {
        let detail = format_args!(
            "it has {most} connections or more; lower its `conns_per_peer`, or raise `ulimit -l` here"
        );
        local_ni.ni.refuse(Refusal::Resources, peer, detail);
        let limit =
            if most == FEW_CONNECTIONS { Detail::LockedMemory } else { Detail::Connections };
        return Err(local_ni.identity.reject_at(limit));
    }
    Ok((peer, agreement, answer, slot))
}

/// Rejects the request if this host has no room for it.
async fn prepare(
    local_ni: &Arc<LocalNi>,
    mut id: Blocking<CmId>,
    depth: u8,
) -> Result<Blocking<Endpoint>, Error> {
    let NoEndpoint { id, shortage } = match local_ni.port() {
        Ok(port) => {
            port.set_ack_timeout(&mut id, &local_ni.options);
            match Endpoint::new(local_ni, &port, id, depth).await {
                Ok(endpoint) => return Ok(endpoint),
                Err(failure) => failure,
            }
        }
        Err(error) => {
            NoEndpoint { id: Some(id), shortage: Shortage { limit: Detail::None, error } }
        }
    };
    if let Some(mut id) = id {
        id.reject(&local_ni.identity.reject_at(shortage.limit).encode());
    }
    Err(shortage.error)
}

async fn establish(
    local_ni: &Arc<LocalNi>,
    endpoint: &mut Blocking<Endpoint>,
    peer: ProcessId,
    answer: PrivateData,
) -> Result<(), Refused> {
    let broke_off = |why: &dyn std::fmt::Display| {
        (Refusal::Handshake, format!("its handshake broke off: {why}"))
    };
    let local_ni = local_ni.clone();
    let accept = move |endpoint: &mut Endpoint| {
        let accepted = endpoint.queue_pair.accept(&answer, retries(&local_ni));
        accepted.map(|()| endpoint.check_path(&local_ni, peer, false))
    };
    endpoint.run(accept).await.map_err(|error| broke_off(&error))?;
    let Endpoint { queue_pair, resources } = &mut **endpoint;
    // The initiator's first message proves the connection as well as the CM's last packet does.
    poll_fn(|cx| match queue_pair.poll_event(cx) {
        Poll::Ready(CmEvent::Established(_)) => Poll::Ready(Ok(())),
        Poll::Ready(CmEvent::Failed(error)) => Poll::Ready(Err(broke_off(&error))),
        Poll::Ready(_) => Poll::Ready(Err(broke_off(&"it withdrew"))),
        Poll::Pending => resources.completions.poll_fill(cx).map(|()| {
            if let Some(Completion::Failed(error)) = resources.completions.batch().next() {
                return Err(broke_off(&error));
            }
            queue_pair.notify_established();
            Ok(())
        }),
    })
    .await
}
