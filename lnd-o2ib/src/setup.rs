//! What dialling and accepting share: a queue pair that is ready to connect.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;

use lnet_core::{Error, ProcessId};

use crate::device::{Device, Port, limit_behind, local_failure};
use crate::local_ni::LocalNi;
use crate::memory::{self, Reservation};
use crate::proto::wire::Detail;
use crate::verbs::{CmEvent, CmId, Completions, QueuePair, Retries, Watch};

/// About half a second. With Linux 6.1's default of two, a dead peer holds a connection for 13 s.
/// On InfiniBand the subnet manager chooses.
const ROCE_ACK_TIMEOUT: u8 = 17;

/// Our end of a connection, with every receive buffer posted.
pub(crate) struct Endpoint {
    pub(crate) queue_pair: QueuePair,
    pub(crate) resources: Resources,
}

/// What outlives the queue pair.
pub(crate) struct Resources {
    pub(crate) completions: Completions,
    pub(crate) watch: Watch,
    pub(crate) busy_poll: bool,
    _rings: Reservation,
    pub(crate) device: Arc<Device>,
}

/// Why an endpoint could not be made.
pub(crate) struct NoEndpoint {
    /// It comes back if it can, so that a request can be rejected.
    pub(crate) id: Option<CmId>,
    pub(crate) limit: Detail,
    pub(crate) error: Error,
}

impl Endpoint {
    /// Call it on `shard`.
    pub(crate) async fn new(
        local_ni: &LocalNi,
        port: &Port,
        shard: usize,
        mut id: CmId,
        watch: Watch,
        depth: u8,
    ) -> Result<Self, NoEndpoint> {
        let (shape, device) = (port.shape(depth), port.device.clone());
        // Less than the handshake's time, whose end would blame the peer.
        let patience = local_ni.options.handshake_timeout() * 4 / 5;
        let rings = match memory::reserve_rings(shape.locked_bytes(), patience).await {
            Ok(rings) => rings,
            Err(error) => {
                return Err(NoEndpoint { id: Some(id), limit: Detail::LockedMemory, error });
            }
        };
        if port.is_roce() {
            // A kernel too old for the option keeps its own value.
            let _ = id.set_ack_timeout(ROCE_ACK_TIMEOUT);
        }
        let failure = |id, error| {
            let action = format!("create a queue pair on {}", port.device.domain.name());
            NoEndpoint { id, limit: limit_behind(&error), error: local_failure(&action, &error) }
        };
        let (mut queue_pair, mut completions) = loop {
            match QueuePair::new(id, &device.domain, shape, shard) {
                Ok(halves) => break halves,
                Err((back, error))
                    if error.kind() == io::ErrorKind::OutOfMemory && memory::evict_one() =>
                {
                    id = back
                }
                Err((id, error)) => return Err(failure(Some(id), error)),
            }
        };
        queue_pair.post_receives(&mut completions).map_err(|error| failure(None, error))?;
        let busy_poll = local_ni.ni.shard(shard).busy_poll();
        Ok(Self {
            queue_pair,
            resources: Resources { completions, watch, busy_poll, _rings: rings, device },
        })
    }

    /// Cancel-safe.
    pub(crate) async fn next_event(&mut self) -> io::Result<CmEvent> {
        poll_fn(|cx| self.queue_pair.poll_event(cx, &self.resources.watch)).await
    }

    /// Warns, once for each NI and setting, of a connection that `ib_mtu` or `tos` did not shape.
    pub(crate) fn check_path(&self, local_ni: &LocalNi, peer: ProcessId, dialled: bool) {
        let options = &local_ni.options;
        if options.ib_mtu.is_none() && options.tos.is_none()
            || self.resources.device.domain.is_iwarp()
        {
            return;
        }
        let Ok((mtu, tos)) = self.queue_pair.mtu_and_tos() else { return };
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
