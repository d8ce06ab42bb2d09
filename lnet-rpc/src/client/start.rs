//! A call on its way: from its window and its offers to its reply.

use std::{sync::Arc, time::Duration};

use lnet_core::{Buffer, ProcessId, SharedBuffer};
use tokio::{sync::OwnedSemaphorePermit, time::Instant};
use tracing::field;

use super::{Channel, Order, PendingCall, Received, record::Record};
use crate::{
    Error, ErrorKind, Request,
    bulk::{Destination, Loans},
    endpoint::Shared,
    post::Body,
    server::Incoming,
    wire::{self, Kind, MOST_INLINE, Number, Trailer},
};

/// What most calls do not have.
#[derive(Default)]
pub(super) struct Extras {
    pub(super) trailer: Trailer,
    pub(super) sources: Vec<SharedBuffer>,
    pub(super) sinks: Vec<Buffer>,
    /// How long it waits for a server that is not up.
    pub(super) patience: Duration,
    /// The request that it is nested in.
    pub(super) outer: Option<Arc<Incoming>>,
    pub(super) is_detached: bool,
}

impl Extras {
    /// The request whose deadline and cancellation it shares.
    pub(super) fn parent(&self) -> Option<&Arc<Incoming>> {
        self.outer.as_ref().filter(|_| !self.is_detached)
    }
}

/// A call in flight.
pub(super) struct Started {
    pub(super) ticket: PendingCall,
    loans: Option<Arc<Loans>>,
    peer: ProcessId,
    deadline: Instant,
    _permit: OwnedSemaphorePermit,
}

impl Started {
    /// Waits for room in the window, and sends the request.
    #[inline]
    pub(super) async fn new(
        record: &Record,
        peer: ProcessId,
        mut order: Order,
        mut extras: Option<Box<Extras>>,
    ) -> Result<Self, Error> {
        let (shared, mut now) = (&record.endpoint.shared, record.began);
        if !shared.options.call_interceptors.is_empty() {
            extras.get_or_insert_default();
        }
        if let Some(extras) = &mut extras {
            Box::pin(prepare(shared, peer, &mut order, extras)).await?;
            now = Instant::now();
        }
        let channel = shared.channel(peer);
        let permit = match channel.window(order.depth).try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => {
                let permit = Box::pin(wait_for_window(&channel, &order, record)).await?;
                now = Instant::now();
                permit
            }
        };
        let trace = extras.as_ref().and_then(|extras| extras.trailer.trace);
        let loans = extras.map(|extras| offer(shared, &mut order, *extras)).transpose()?;
        if order.body.len() > MOST_INLINE {
            let (body, offer) = shared.spill(&order.body, order.name)?;
            (order.kind, order.body) = (Kind::LargeRequest, body);
            order.offers.push(offer);
        }
        let deadline = order.deadline;
        let ticket = channel.start(order, now);
        if !record.span.is_none() {
            record.span.record("request", field::display(Number(ticket.number)));
            record.span.record("trace", field::display(Number(trace.unwrap_or(ticket.number))));
        }
        Ok(Self { ticket, loans, peer, deadline, _permit: permit })
    }

    pub(super) fn destination(&self) -> Destination {
        let has_checksums = self.loans.as_ref().is_some_and(|loans| loans.has_checksums);
        Destination::new(self.ticket.shared().clone(), self.peer, self.deadline, None)
            .with_checksums(has_checksums)
    }

    pub(super) async fn finish<R: Request>(&self) -> Result<Received<R::Reply>, Error> {
        let answer = self.ticket.answer().await?;
        let ran = |error: Error| error.ran(true);
        let mut body = answer.body.unwrap_or(Body::Copied(Vec::new()));
        if answer.is_large {
            body = Box::pin(self.destination().fetch_spilled(body, R::NAME, &[]))
                .await
                .map_err(ran)?;
        }
        let (buffers, len) = match &self.loans {
            Some(loans) => {
                Box::pin(self.destination().bound(loans.returned(self.peer))).await.map_err(ran)?
            }
            None => (Vec::new(), 0),
        };
        let reply = self.ticket.shared().decode(&body, R::NAME).map_err(ran)?;
        Ok(Received { reply, buffers, len })
    }
}

/// Ties a nested call to its request, and asks the interceptors.
async fn prepare(
    shared: &Arc<Shared>,
    peer: ProcessId,
    order: &mut Order,
    extras: &mut Extras,
) -> Result<(), Error> {
    (order.patience, order.parent) = (extras.patience, extras.parent().cloned());
    if let Some(outer) = &extras.outer {
        outer.note_nested_call();
        if extras.trailer.upload.is_some() {
            outer.note_relay();
        }
        (order.depth, extras.trailer.trace) = (outer.depth.saturating_add(1), Some(outer.trace()));
    }
    let (interceptors, metadata) =
        (&shared.options.call_interceptors, &mut extras.trailer.metadata);
    if !interceptors.is_empty() {
        let verdict = interceptors.run(order.name, peer, std::mem::take(metadata));
        *metadata =
            Destination::new(shared.clone(), peer, order.deadline, None).bound(verdict).await?;
    }
    match &order.parent {
        Some(parent) if parent.deadline <= Instant::now() => Err(Destination::overdue()),
        Some(parent) if parent.is_abandoned() => Err(abandoned()),
        _ => Ok(()),
    }
}

async fn wait_for_window(
    channel: &Channel,
    order: &Order,
    record: &Record,
) -> Result<OwnedSemaphorePermit, Error> {
    let (peer, width) = (channel.target, record.endpoint.shared.options.window);
    let advice = "make fewer calls at once, or raise `window`";
    tracing::trace!(parent: &record.span, "the call waits for room in its window");
    let parent_leaves = async {
        let Some(parent) = &order.parent else { return std::future::pending().await };
        let wait =
            format!("its handler waited for the window of {width} calls to {peer}; {advice}");
        parent.note_nested_wait(Some(wait));
        parent.abandoned().await;
    };
    let room = channel.window(order.depth).acquire_owned();
    let result = tokio::select! {
        room = tokio::time::timeout_at(order.deadline, room) => room.map(|room| room.map_err(|_| Error::shut_down())),
        () = parent_leaves => Ok(Err(abandoned())),
    };
    if let Some(parent) = &order.parent {
        parent.note_nested_wait(None);
    }
    result.unwrap_or_else(|_| {
        let time = wire::rounded(order.deadline - record.began);
        let message =
            format!("the window of {width} calls to {peer} stayed full for {time:?}; {advice}");
        Err(Error::of(ErrorKind::Busy, message))
    })
}

fn offer(shared: &Shared, order: &mut Order, extras: Extras) -> Result<Arc<Loans>, Error> {
    let loans = Loans::new(extras.trailer.checksums);
    let (sources, sending) = loans.offer_sources(shared, extras.sources)?;
    let (sinks, receiving) = loans.offer_sinks(shared, extras.sinks)?;
    order.offers.extend([sending, receiving].into_iter().filter(|offer| !offer.is_empty()));
    order.append(&Trailer { sources, sinks, ..extras.trailer })?;
    Ok(loans)
}

pub(super) fn abandoned() -> Error {
    Error::of(ErrorKind::Cancelled, "the request that this call is nested in has been cancelled")
}
