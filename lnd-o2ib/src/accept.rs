//! Answering one connection request.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use lnet_core::{Error, ErrorKind, Nid, ProcessId};
use tokio::sync::OwnedSemaphorePermit;

use crate::connection;
use crate::device::local_failure;
use crate::proto::handshake::{Agreement, Request, pid_of};
use crate::proto::wire::Reason;
use crate::rail::{Rail, Shift};
use crate::setup::{Endpoint, retries};
use crate::verbs::{CmEvent, CmId};

/// Accepts and runs the connection, or rejects it. `pending` is held until the handshake ends.
pub(crate) async fn run(
    rail: Arc<Rail>,
    id: CmId,
    request: Request,
    shard: usize,
    pending: OwnedSemaphorePermit,
    mut shift: Shift,
) {
    let Some(nid) = Nid::from_short(request.from.nid) else { return };
    let peer = ProcessId::new(nid, pid_of(request.from.stamp));
    let accepted =
        tokio::time::timeout(rail.options.handshake_timeout(), accept(&rail, id, &request, shard));
    match shift.unless_stopped(accepted).await {
        Some(Ok(Ok((endpoint, agreement)))) => {
            endpoint.check_path(&rail, peer, false);
            connection::run(&rail, endpoint, peer, agreement, || drop(pending)).await;
        }
        Some(Ok(Err(error))) if error.kind().fault() == lnet_core::Fault::Host => {
            rail.warn(format_args!("cannot accept {peer}: {error}"))
        }
        Some(Ok(Err(error))) => tracing::debug!(%peer, %error, "did not accept a connection"),
        Some(Err(_)) => tracing::debug!(%peer, "a handshake timed out"),
        None => {}
    }
}

async fn accept(
    rail: &Rail,
    mut id: CmId,
    request: &Request,
    shard: usize,
) -> Result<(Endpoint, Agreement), Error> {
    let no_resources = rail.identity.reject(Reason::NO_RESOURCES).encode();
    let privileged = id.peer_address().is_some_and(|address| address.port() < 1024);
    let answer = match rail.options.require_privileged_port && !privileged {
        true => Err(rail.identity.reject(Reason::FATAL)),
        false => rail.identity.answer(request),
    };
    let (agreement, private_data) = answer.map_err(|reject| {
        id.reject(&reject.encode());
        Error::new(ErrorKind::Rejected, format!("rejected with reason {}", reject.reason.0))
    })?;
    let port = rail.port().inspect_err(|_| id.reject(&no_resources))?;
    let watch = id
        .watch()
        .inspect_err(|_| id.reject(&no_resources))
        .map_err(|error| local_failure("watch a connection", &error))?;
    let mut endpoint = Endpoint::new(rail, &port, shard, id, watch, agreement.depth)
        .await
        .map_err(|(id, error)| {
            id.into_iter().for_each(|mut id| id.reject(&no_resources));
            error
        })?;
    let abandoned = |why: &dyn std::fmt::Display| {
        Error::new(ErrorKind::ConnectionLost, format!("the handshake broke off: {why}"))
    };
    endpoint.queue_pair.accept(&private_data, retries(rail)).map_err(|error| abandoned(&error))?;

    // The initiator's first message proves the connection as well as the CM's last packet does.
    let Endpoint { queue_pair, resources } = &mut endpoint;
    poll_fn(|cx| match queue_pair.poll_event(cx, &resources.watch) {
        Poll::Ready(Ok(CmEvent::Established(_))) => Poll::Ready(Ok(())),
        Poll::Ready(Ok(_)) => Poll::Ready(Err(abandoned(&"the initiator withdrew"))),
        Poll::Ready(Err(error)) => Poll::Ready(Err(abandoned(&error))),
        Poll::Pending => resources
            .completions
            .poll_fill(cx)
            .map_ok(|()| queue_pair.notify_established())
            .map_err(|error| abandoned(&error)),
    })
    .await?;
    Ok((endpoint, agreement))
}
