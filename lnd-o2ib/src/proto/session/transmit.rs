//! Choosing what a session sends next.

use std::task::Poll;
use std::time::Instant;

use super::{Awaiting, EMSGSIZE, ENOMEM, GRACE, Method, Session, Timed, Write, has_expired};
use crate::proto::credits::MAX_NOOPS;
use crate::proto::send_queue::{Outcome, SendQueue, Transfer};
use crate::proto::wire::{Body, Cookie, Message};

impl<T: Transfer> Session<T> {
    /// Sends all that credits, memory and the link allow. Responses go first: they cost nothing,
    /// and each frees something at the peer. Writes go after the small messages that would
    /// otherwise wait behind them.
    pub fn transmit(&mut self, send_queue: &mut impl SendQueue<Transfer = T>, now: Instant) {
        while send_queue.can_send()
            && (self.next_refusal(send_queue, now) || self.next_acceptance(send_queue, now))
        {
        }
        while send_queue.can_send() && self.next_message(send_queue, now) {}
        while send_queue.can_send() && self.next_write(send_queue, now) {}
        let idle = self.keepalive_at().is_some_and(|due| due <= now);
        if (idle || self.credits.needs_noop())
            && send_queue.can_send()
            && send_queue.noops_in_flight() < MAX_NOOPS
        {
            self.emit(Body::Noop, send_queue, now);
        }
    }

    // Each `next_*` takes one step, sends at most one message, and says whether it got anywhere.

    fn next_refusal(
        &mut self,
        send_queue: &mut impl SendQueue<Transfer = T>,
        now: Instant,
    ) -> bool {
        let Some(body) = self.refusals.pop_front() else { return false };
        self.credits.sent_response();
        self.emit(body, send_queue, now);
        true
    }

    fn next_acceptance(
        &mut self,
        send_queue: &mut impl SendQueue<Transfer = T>,
        now: Instant,
    ) -> bool {
        // Our GETs want the same memory, and the older transfer has it first.
        let get_first =
            self.requests.front().zip(self.accepted.front()).is_some_and(|(request, put)| {
                request.step == Method::Get && request.place < put.place
            });
        if get_first && self.next_request(send_queue, now) {
            return true;
        }
        let Some(mut timed) = self.accepted.pop_front() else { return false };
        let cookie = timed.step;
        match send_queue.expose(&mut timed.transfer) {
            Poll::Pending => {
                self.accepted.push_front(timed);
                return false;
            }
            Poll::Ready(Ok(sink)) => {
                let sink_cookie =
                    self.await_peer(timed.transfer, Awaiting::PutDone(sink.length() as usize), now);
                self.credits.sent_response();
                self.emit(Body::PutAck { cookie, sink_cookie, sink }, send_queue, now);
            }
            Poll::Ready(Err(error)) => {
                self.refuse_put(cookie, -ENOMEM);
                send_queue.finish(timed.transfer, Outcome::Local(error));
            }
        }
        true
    }

    /// Whatever has waited longest gets the next send credit, unless it waits for more than that.
    fn next_message(
        &mut self,
        send_queue: &mut impl SendQueue<Transfer = T>,
        now: Instant,
    ) -> bool {
        let request_first = match (self.requests.front(), self.immediates.front()) {
            (Some(request), Some(immediate)) => request.place < immediate.place,
            (request, _) => request.is_some(),
        };
        if request_first && self.next_request(send_queue, now) {
            return true;
        }
        // A GET that finds no credit when its sink is ready gives the sink up, and would start over.
        let is_kept = request_first && self.credits.send == 1 && send_queue.is_preparing_sink();
        !is_kept && self.next_immediate(send_queue, now)
    }

    fn next_immediate(
        &mut self,
        send_queue: &mut impl SendQueue<Transfer = T>,
        now: Instant,
    ) -> bool {
        let Some(Timed { transfer, .. }) =
            self.immediates.pop_front_if(|_| self.credits.can_send())
        else {
            return false;
        };
        if has_expired(&transfer, now) {
            send_queue.finish(transfer, Outcome::Expired);
            return true;
        }
        self.credits.sent_immediate();
        self.emit(
            Body::Immediate { header: &transfer.header(), payload: transfer.payload() },
            send_queue,
            now,
        );
        send_queue.finish(transfer, Outcome::Queued);
        true
    }

    fn next_request(
        &mut self,
        send_queue: &mut impl SendQueue<Transfer = T>,
        now: Instant,
    ) -> bool {
        // A GET takes memory only once it has its credits. Otherwise two sides could each hold
        // the memory that the other's PUTs, and so its credits, are waiting for.
        let Some(mut timed) = self.requests.pop_front_if(|_| self.credits.can_request()) else {
            return false;
        };
        if has_expired(&timed.transfer, now) {
            send_queue.finish(timed.transfer, Outcome::Expired);
            return true;
        }
        let header = &timed.transfer.header();
        let body = match timed.step {
            Method::Put => Body::PutReq {
                header,
                cookie: self.await_peer(timed.transfer, Awaiting::PutAck, now),
            },
            Method::Get => match send_queue.expose(&mut timed.transfer) {
                Poll::Pending => {
                    self.requests.push_front(timed);
                    return false;
                }
                Poll::Ready(Ok(sink)) => {
                    let cookie = self.await_peer(
                        timed.transfer,
                        Awaiting::GetDone(sink.length() as usize),
                        now,
                    );
                    Body::GetReq { header, cookie, sink }
                }
                Poll::Ready(Err(error)) => {
                    send_queue.finish(timed.transfer, Outcome::Local(error));
                    return true;
                }
            },
        };
        self.credits.sent_request();
        self.emit(body, send_queue, now);
        true
    }

    fn next_write(&mut self, send_queue: &mut impl SendQueue<Transfer = T>, now: Instant) -> bool {
        let Some(mut timed) = self.writes.pop_front() else { return false };
        let Write { method, cookie, ref sink } = timed.step;
        let (payload, room) = (timed.transfer.payload().len() as u64, sink.length());
        // A PUT's sink says how much it takes; a GET's source says how much it gives.
        let length = if method == Method::Put { room } else { payload };
        let (status, outcome) = if length > payload.min(room) {
            (-EMSGSIZE, Outcome::Mismatched)
        } else {
            match send_queue.write(&mut timed.transfer, length as usize, sink) {
                Poll::Pending => {
                    self.writes.push_front(timed);
                    return false;
                }
                Poll::Ready(Ok(())) => (length as i32, Outcome::Queued),
                Poll::Ready(Err(error)) => (-ENOMEM, Outcome::Local(error)),
            }
        };
        match method {
            Method::Put => self.emit(Body::PutDone { cookie, status }, send_queue, now),
            Method::Get => {
                self.credits.sent_response();
                self.emit(Body::GetDone { cookie, status }, send_queue, now);
            }
        }
        send_queue.finish(timed.transfer, outcome);
        true
    }

    fn emit(&mut self, body: Body<'_>, send_queue: &mut impl SendQueue, now: Instant) {
        send_queue.send(&Message {
            credits: self.credits.take_owed(),
            from: self.config.local,
            to: self.config.peer,
            body,
        });
        self.last_sent = now;
    }

    fn await_peer(&mut self, transfer: T, step: Awaiting, now: Instant) -> Cookie {
        // A sink that the peer knows of cannot be withdrawn alone: a late write would fail the
        // queue pair anyway. A payload is only read, so its owner does not wait for it.
        let deadline = transfer.deadline().filter(|_| !matches!(step, Awaiting::PutAck));
        let timed = self.timed(deadline.map(|deadline| deadline + GRACE), transfer, step, now);
        self.awaiting.insert(timed)
    }
}
