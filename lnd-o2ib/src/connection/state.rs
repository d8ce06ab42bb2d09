//! A connection's session and queue pair, between the core's messages and the device.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use lnet_core::driver::{Batch, Header, Outgoing, Stamp};
use lnet_core::{Error, ErrorKind, ProcessId};

use crate::device::local_failure;
use crate::link::VerbsLink;
use crate::proto::session::{Delivery, Method, Session};
use crate::proto::wire::{Cookie, MAX_IMMEDIATE, Message};
use crate::transfer::{Operation, Transfer};

pub(super) struct State {
    // Declared first: it must stop the device before the session drops an exposed sink.
    pub(super) link: VerbsLink,
    pub(super) session: Session<Transfer>,
    pub(super) peer: ProcessId,
    pub(super) stamp: Stamp,
    pub(super) timeout: Duration,
    /// PUTs for which a router has no buffer yet. Each holds one of the peer's credits.
    pub(super) held: VecDeque<(Header, Cookie)>,
    /// Close at this time, or as soon as nothing is under way.
    pub(super) drain_until: Option<Instant>,
}

impl State {
    pub(super) fn send(&mut self, message: Outgoing, now: Instant) {
        let header = message.header();
        if [header.source(), header.destination()].iter().any(|end| end.nid.to_short().is_none()) {
            let result = header.encode_short().map(drop);
            return message.finish(result);
        }
        // When a direct GET matches less than it asks for, Lustre 2.17 can leave out its last RDMA
        // WRITE and still report every byte. Its REPLY to a plain GET has a sink of the exact size.
        let wants_rdma = self.stamp.pid().is_some()
            && message.header().requested_len().is_some_and(|length| length > MAX_IMMEDIATE);
        if let Some(sink) = wants_rdma.then(|| message.direct_sink()).flatten() {
            self.session.send_request(
                Method::Get,
                Transfer::new(Operation::Get(message, sink)),
                now,
            );
        } else if message.payload().len() > MAX_IMMEDIATE {
            self.session.send_request(Method::Put, Transfer::new(Operation::Send(message)), now);
        } else {
            self.session.send_immediate(Transfer::new(Operation::Send(message)), now);
        }
    }

    /// Posts all that can go, in one chain.
    pub(super) fn transmit(&mut self, now: Instant) -> Result<(), Error> {
        self.session.transmit(&mut self.link, now);
        self.link.flush(now).map_err(|error| local_failure("post to a send queue", &error))
    }

    pub(super) fn receive(
        &mut self,
        cx: &mut Context<'_>,
        batch: &mut Batch<'_>,
        bytes: &[u8],
        now: Instant,
    ) -> Result<(), Error> {
        let peer = self.peer;
        let message = Message::decode(bytes).map_err(|error| violation(peer, error))?;
        match self
            .session
            .handle_message(message, &mut self.link, now)
            .map_err(|error| violation(peer, error))?
        {
            None => {}
            Some(Delivery::Immediate(header, payload)) => {
                let header = Header::decode_short(header)?;
                let payload = payload.get(..header.payload_len());
                let payload = payload
                    .ok_or_else(|| violation(peer, "less payload than its header announces"))?;
                // Only a payload above 4 KiB ever has to wait.
                let _ = batch.poll_deliver(cx, &header, payload)?;
            }
            Some(Delivery::Put(header, cookie)) => {
                let header = Header::decode_short(header)?;
                if !self.take_put(cx, batch, &header, cookie, now)? {
                    self.held.push_back((header, cookie));
                }
            }
            Some(Delivery::Get(header, cookie, sink)) => {
                let source = batch.receive_direct_get(&Header::decode_short(header)?)?;
                self.session.answer_get(
                    cookie,
                    sink,
                    source.map(Operation::Serve).map(Transfer::new),
                    now,
                );
            }
        }
        Ok(())
    }

    pub(super) fn retry_held(
        &mut self,
        cx: &mut Context<'_>,
        batch: &mut Batch<'_>,
        now: Instant,
    ) -> Result<(), Error> {
        while let Some(&(header, cookie)) = self.held.front()
            && self.take_put(cx, batch, &header, cookie, now)?
        {
            self.held.pop_front();
        }
        Ok(())
    }

    pub(super) fn stalls_at(&self) -> Option<Instant> {
        self.link.busy_since().map(|since| since + self.timeout)
    }

    pub(super) fn alarm(&self) -> Instant {
        [self.stalls_at(), self.link.memory.alarm(), self.drain_until]
            .into_iter()
            .flatten()
            .fold(self.session.alarm(), Instant::min)
    }

    /// Returns whether the PUT has been answered.
    fn take_put(
        &mut self,
        cx: &mut Context<'_>,
        batch: &mut Batch<'_>,
        header: &Header,
        cookie: Cookie,
        now: Instant,
    ) -> Result<bool, Error> {
        let Poll::Ready(mut sink) = batch.poll_receive(cx, header)? else { return Ok(false) };
        if let Some(empty) = sink.take_if(|sink| sink.is_empty()) {
            empty.finish(Ok(0));
        }
        self.session.answer_put(cookie, sink.map(Operation::Receive).map(Transfer::new), now);
        Ok(true)
    }
}

fn violation(peer: ProcessId, what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Protocol, format!("{peer} sent {what}"))
}
