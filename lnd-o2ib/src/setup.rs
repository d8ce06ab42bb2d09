//! What dialling and accepting share: a queue pair that is ready to connect.

use std::sync::Arc;
use std::task::{Context, Poll};

use lnet_core::ProcessId;

use crate::background::{Blocking, Job};
use crate::device::{Device, Port, Shortage};
use crate::local_ni::{LocalNi, TaskGuard};
use crate::memory::{self, Reservation};
use crate::verbs::{CmEvent, CmId, Completions, QueuePair, Retries, Settings};

/// Our end of a connection, ready to receive.
pub(crate) struct Endpoint {
    pub(crate) queue_pair: QueuePair,
    pub(crate) resources: Resources,
}

/// What outlives the queue pair.
pub(crate) struct Resources {
    pub(crate) completions: Completions,
    /// The index of the shard that polls its completion queue.
    pub(crate) shard: usize,
    _rings: Reservation,
    pub(crate) device: Arc<Device>,
    _shift: TaskGuard,
}

/// Why an endpoint could not be made.
pub(crate) struct NoEndpoint {
    /// It comes back if it can, so that a request can be rejected.
    pub(crate) id: Option<Blocking<CmId>>,
    pub(crate) shortage: Shortage,
}

impl Endpoint {
    /// Cancel-safe.
    pub(crate) async fn new(
        local_ni: &LocalNi,
        port: &Port,
        id: Blocking<CmId>,
        depth: u8,
    ) -> Result<Blocking<Self>, NoEndpoint> {
        let (shape, device, _shift) =
            (port.sizing().shape(depth), port.device.clone(), local_ni.shift());
        let room = async {
            let deepest = local_ni.identity.deepest;
            let rings =
                memory::reserve_rings(shape.locked_bytes()).await.map_err(Shortage::of_budget)?;
            Ok((rings, local_ni.queues.take_place(&local_ni.ni, port, deepest).await?))
        };
        let (_rings, (place, shard)) = match room.await {
            Ok(room) => room,
            Err(shortage) => return Err(NoEndpoint { id: Some(id), shortage }),
        };
        let create = move || {
            let action = format!("create a queue pair on {}", device.domain.name());
            let failure =
                |id, error| NoEndpoint { id, shortage: Shortage::of_call(&action, &error) };
            let (mut id, mut place) = (id.into_inner(), place.into_inner());
            let (mut queue_pair, mut completions) = loop {
                (id, place) = match QueuePair::new(id, place, shape) {
                    Ok(halves) => break halves,
                    Err((id, place, error)) if memory::makes_room(&error) => (id, place),
                    Err((id, _, error)) => return Err(failure(Some(Blocking::new(id)), error)),
                }
            };
            queue_pair.post_receives(&mut completions).map_err(|error| failure(None, error))?;
            let resources = Resources { completions, shard, _rings, device, _shift };
            Ok(Blocking::new(Self { queue_pair, resources }))
        };
        Job::start(create).await
    }

    pub(crate) fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<CmEvent> {
        self.queue_pair.poll_event(cx)
    }

    /// Warns, once for each NI and setting, of a connection that `ib_mtu` or `tos` did not shape. It can
    /// block.
    pub(crate) fn check_path(&self, local_ni: &LocalNi, peer: ProcessId, dialled: bool) {
        let options = &local_ni.options;
        if options.ib_mtu.is_none() && options.tos.is_none()
            || self.resources.device.domain.is_iwarp()
        {
            return;
        }
        let Ok(Settings { mtu, tos, .. }) = self.queue_pair.settings() else { return };
        let why = match dialled {
            true => "that is what the path to it allows",
            false => "the side that connects chooses, so set it there too",
        };
        if let Some(wanted) = options.ib_mtu.filter(|&wanted| wanted != mtu) {
            local_ni.warned_of_mtu.call_once(|| {
                tracing::warn!(
                    "the connection with {peer} has an MTU of {mtu}, not ib_mtu={wanted}: {why}"
                )
            });
        }
        // On InfiniBand the subnet manager maps it to a service level. On RoCE the two low bits
        // are ECN's, and belong to the adapter.
        if let (Some(wanted), Some(tos)) = (options.tos, tos)
            && !dialled
            && wanted >> 2 != tos >> 2
        {
            local_ni.warned_of_tos.call_once(|| {
                tracing::warn!(
                    "the connection with {peer} has traffic class {tos}, not tos={wanted}: {why}"
                )
            });
        }
    }
}

/// Once for each NI.
pub(crate) fn warn_of_mismatch(local_ni: &LocalNi, peer: ProcessId, what: std::fmt::Arguments<'_>) {
    let interface = local_ni.ni.interface().name();
    local_ni.warned_of_mismatch.call_once(|| {
        tracing::warn!(
            "MTU mismatch between {interface} and {peer}: {what}; give both the same MTU"
        );
    });
}

pub(crate) fn retries(local_ni: &LocalNi) -> Retries {
    Retries {
        timeout: local_ni.options.retry_count,
        receiver_not_ready: local_ni.options.rnr_retry_count,
    }
}
