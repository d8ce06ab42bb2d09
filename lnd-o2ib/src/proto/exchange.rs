//! A connection's session as the core sees it: messages to take, and messages to deliver.

use std::collections::VecDeque;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use lnet_core::driver::{Batch, Closing, Connection, Header, Outgoing, Pulse, Stamp};
use lnet_core::{Error, ErrorKind, ProcessId};

use super::send_queue::SendQueue;
use super::session::{Config, Delivery, Method, Session};
use super::transfer::{Operation, Spares, Transfer};
use super::wire::{Cookie, MAX_IMMEDIATE, Message};

/// How long a shutdown waits for transfers that are under way.
const DRAIN: Duration = Duration::from_secs(1);

/// `H` is what the link holds of a transfer's memory.
pub struct Exchange<H> {
    pub session: Session<Transfer<H>>,
    pub spares: Spares<H>,
    peer: ProcessId,
    stamp: Stamp,
    /// PUTs for which a router has no buffer yet. Each holds one of the peer's credits.
    held: VecDeque<(Header, Cookie)>,
    /// Close at this time, or as soon as nothing is under way.
    pub drain_until: Option<Instant>,
}

/// What the core may ask about a connection from another thread.
#[derive(Clone, Copy)]
pub struct Activity {
    pub last_completion: Instant,
    /// The send queue is empty, and nothing waits for the peer's credits.
    pub is_idle: bool,
}

impl Activity {
    /// The device acknowledges for its process, so an empty send queue shows a live host. A send
    /// that has not completed shows nothing: it may be long, and the device gives up by itself.
    pub fn pulse(self, within: Duration, now: Instant) -> Pulse {
        match self.is_idle {
            _ if now.saturating_duration_since(self.last_completion) < within => Pulse::Moving,
            true => Pulse::Waiting,
            false => Pulse::Unknown,
        }
    }
}

impl<H: Default> Exchange<H> {
    pub fn new(peer: ProcessId, config: Config, now: Instant) -> Self {
        let (session, stamp) = (Session::new(config, now), Stamp::new(config.peer.stamp));
        Self {
            session,
            spares: Spares::default(),
            peer,
            stamp,
            held: VecDeque::new(),
            drain_until: None,
        }
    }

    /// Takes the core's new messages. An error is its order to close at once.
    pub fn take_outgoing(&mut self, core: &mut Connection, now: Instant) -> Result<(), Error> {
        let order = core.take_outgoing(|message| self.send(message, now));
        self.handle_order(order, now)
    }

    pub fn handle_order(&mut self, order: Option<Closing>, now: Instant) -> Result<(), Error> {
        match order {
            Some(Closing::Abort(reason)) => return Err(reason),
            Some(Closing::Drain(_)) => self.drain_until = Some(now + DRAIN),
            None => {}
        }
        Ok(())
    }

    pub fn send(&mut self, message: Outgoing, now: Instant) {
        let header = message.header();
        if header.source().nid.to_short().and(header.destination().nid.to_short()).is_none() {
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
                self.spares.begin(Operation::Get(message, sink)),
                now,
            );
        } else if message.payload().len() > MAX_IMMEDIATE {
            self.session.send_request(
                Method::Put,
                self.spares.begin(Operation::Send(message)),
                now,
            );
        } else {
            self.session.send_immediate(self.spares.begin(Operation::Send(message)), now);
        }
    }

    pub fn receive(
        &mut self,
        cx: &mut Context<'_>,
        batch: &mut Batch<'_>,
        send_queue: &mut impl SendQueue<Transfer = Transfer<H>>,
        bytes: &[u8],
        now: Instant,
    ) -> Result<(), Error> {
        let peer = self.peer;
        let message = Message::decode(bytes).map_err(|error| violation(peer, error))?;
        match self
            .session
            .handle_message(message, send_queue, now)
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
                    source.map(|source| self.spares.begin(Operation::Serve(source))),
                    now,
                );
            }
        }
        Ok(())
    }

    /// How many PUTs wait for a router's buffer.
    #[cfg(feature = "simulation")]
    pub fn held_back(&self) -> usize {
        self.held.len()
    }

    pub fn retry_held(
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
        self.session.answer_put(
            cookie,
            sink.map(|sink| self.spares.begin(Operation::Receive(sink))),
            now,
        );
        Ok(true)
    }
}

fn violation(peer: ProcessId, what: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Protocol, format!("{peer} sent {what}"))
}
