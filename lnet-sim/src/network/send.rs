//! A socket's sending half.
//!
//! On the plain network a message is finished once it is in the socket's buffer, as with TCP, so a
//! broken connection loses messages that were reported as sent. On the RDMA network it is finished
//! by the peer's completion, so a broken connection fails messages that have arrived.

use std::time::Duration;

use lnet_core::{Error, ErrorKind, driver::MessageType};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::socket::{BULK, Frame, Socket, State, lane_for};
use crate::Sabotage;

/// The size of a lane's buffer at each end.
const WINDOW: usize = 512 << 10;
const FIRST_RETRANSMISSION: Duration = Duration::from_millis(200);
const SLOWEST_RETRANSMISSION: Duration = Duration::from_millis(3200);

impl Socket {
    /// Turns queued messages into frames.
    pub(super) async fn write(&self, lane: usize, remote: &Self) -> ! {
        loop {
            self.until(|state| {
                let lane = &state.lanes[lane];
                let buffered = || lane.outbox.iter().map(|(_, frame)| frame.len()).sum::<usize>();
                (!lane.queued.is_empty() && buffered() < WINDOW).then_some(())
            })
            .await;
            self.thaw().await;
            let Some(held) = self.update(|state| state.lanes[lane].queued.pop_front()) else {
                continue;
            };
            if held.message.deadline() <= Instant::now() {
                held.finish(Err(self.error(ErrorKind::TimedOut, "took no message in time")));
                continue;
            }

            let (header, rdma) = (*held.message.header(), self.port.link.fabric.is_rdma());
            let sink = if rdma { held.message.direct_sink() } else { None };
            let serial = self.update(|state| {
                state.serial += 1;
                state.serial
            });
            let head = Frame::Head { header, serial, direct: sink.is_some() };
            self.emit(remote, Some(head), Frame::Payload(held.message.payload().to_vec()));
            if header.message_type() == MessageType::Put
                && self.port.journal().sabotages(Sabotage::DenySending)
            {
                held.finish(Err(self.error(ErrorKind::Unreachable, "was sent nothing")));
            } else if rdma {
                self.update(|state| state.posted.insert(serial, (held, sink)));
            } else {
                held.finish(Ok(()));
            }
        }
    }

    /// Puts `body` on the wire, right behind `head`.
    pub(super) fn emit(&self, remote: &Self, head: Option<Frame>, body: Frame) {
        let (link, lane) = (&self.port.link, lane_for(body.len()));
        let latency = link.latency(&remote.port.link);
        let (first, last) =
            if lane == BULK { link.book(body.len()) } else { (Instant::now(), Instant::now()) };
        self.update(|state| {
            let outbox = &mut state.lanes[lane].outbox;
            outbox.extend(head.map(|head| (first + latency, head)));
            outbox.push_back((last + latency, body));
        });
    }

    /// Carries frames to the other end, in order.
    pub(super) async fn transmit(&self, lane: usize, remote: &Self) -> Error {
        loop {
            let due = self.until(|state| Some(state.lanes[lane].outbox.front()?.0)).await;
            if due > Instant::now() {
                sleep_until(due).await;
            }
            if let Err(error) = self.get_through(lane, remote).await {
                return error;
            }
            let note = |state: &mut State| {
                if lane == BULK {
                    state.moved = Some(Instant::now());
                }
            };
            self.update(note);
            remote.update(note);
            let Some((_, mut frame)) = self.update(|state| state.lanes[lane].outbox.pop_front())
            else {
                continue;
            };
            if let Frame::Done { source, .. } = &mut frame {
                source.take().into_iter().for_each(|source| source.finish(Ok(())));
            }
            remote.update(|state| state.lanes[lane].inbox.push_back(frame));
        }
    }

    /// Gives the connection up when an RDMA message outlives its deadline, since nothing else stops
    /// the peer from writing to its sink.
    pub(super) async fn expire_posted(&self) -> Error {
        let earliest =
            |state: &State| state.posted.values().map(|(held, _)| held.message.deadline()).min();
        loop {
            let deadline = self.until(|state| earliest(state)).await;
            let changed = self.until(|state| (earliest(state) != Some(deadline)).then_some(()));
            if timeout_at(deadline, changed).await.is_err() {
                return self.error(ErrorKind::TimedOut, "completed no transfer in time");
            }
        }
    }

    /// How long the layer below LNet waits for a dead host.
    pub(super) fn patience(&self) -> Duration {
        Duration::from_secs(if self.port.link.fabric.is_rdma() { 15 } else { 49 })
    }

    /// Retransmits until a packet reaches the other end and finds room there.
    async fn get_through(&self, lane: usize, remote: &Self) -> Result<(), Error> {
        let has_room = || {
            remote.peek(|state| state.lanes[lane].inbox.iter().map(Frame::len).sum::<usize>())
                < WINDOW
        };
        let mut pause = FIRST_RETRANSMISSION;
        loop {
            if !self.reaches(&remote.port.link) {
                let now = Instant::now();
                let since = self.update(|state| *state.lanes[lane].stalled.get_or_insert(now));
                if now - since >= self.patience() {
                    return Err(self.error(ErrorKind::TimedOut, "acknowledges nothing"));
                }
                sleep(pause).await;
                pause = SLOWEST_RETRANSMISSION.min(2 * pause);
                continue;
            }
            self.update(|state| state.lanes[lane].stalled = None);
            if remote.peek(|state| state.closed.is_some()) {
                return Err(self.error(ErrorKind::ConnectionLost, "reset the connection"));
            }
            if has_room() {
                return Ok(());
            }
            // A shut window is probed. The other end's reader wakes this task when it makes room.
            let room = self.until(|_| has_room().then_some(()));
            let _ = timeout(SLOWEST_RETRANSMISSION, room).await;
        }
    }
}
