//! The o2ib driver's handshake and session, on queue pairs that are pipes.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use lnd_o2ib::proto::{
    credits::receive_buffers,
    exchange::{Activity, Exchange},
    handshake::{Agreement, Identity, Request, pid_of},
    known_peers::KnownPeers,
    patience::{MOST_HANDSHAKES, Patience, RESEND},
    session::Config,
    wire::Endpoint,
};
use lnet_core::{
    Error, ErrorKind, ProcessId,
    driver::{
        Closing, Connection, PendingHandshakes, Pulse, Stamp, Terms, Transport, TransportInfo,
        Verdict,
    },
};
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, Sleep, sleep, timeout},
};

use super::{
    fabric::Port,
    pipe::Pipe,
    queue_pair::{Packet, QueuePair},
    tap,
};
use crate::{Check, Sabotage};

/// The driver's defaults.
const TIMEOUT: Duration = Duration::from_secs(50);
const KEEPALIVE: Duration = Duration::from_secs(100);

#[derive(Clone)]
pub(super) struct O2ib {
    port: Arc<Port>,
    patience: Patience,
    known_peers: Arc<Mutex<KnownPeers>>,
    pending: PendingHandshakes,
    /// An adapter makes one queue pair at a time.
    adapter: Arc<Semaphore>,
}

impl Transport for O2ib {
    fn connect(&self, peer: ProcessId) {
        let this = self.clone();
        tokio::spawn(async move {
            match this.dial(peer).await {
                Ok((pipe, agreement)) => {
                    let serve = this.serve(pipe, peer, agreement);
                    this.port.ni.dial_ended(peer, Ok(()));
                    serve.await;
                }
                Err(error) => this.port.ni.dial_ended(peer, Err(error)),
            }
        });
    }

    fn info(&self) -> TransportInfo {
        let (mut info, fabric) = (TransportInfo::default(), self.port.link.fabric);
        (info.rdma, info.credits, info.peer_credits) = (true, fabric.credits, fabric.peer_credits);
        info
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        self.port.ni.close_connections(&Closing::Drain(Error::shut_down()));
        // Time moves only once every connection's task has finished what it can.
        Box::pin(sleep(Duration::from_millis(1)))
    }
}

impl O2ib {
    pub(super) fn new(port: Arc<Port>) -> Self {
        let (short, grace) = (Duration::from_secs(10), Duration::from_secs(2));
        let patience = match port.journal().sabotages(Sabotage::Impatience) {
            true => Patience { first_dial: short, redial: short, accept: short, grace },
            false => Patience::new(TIMEOUT),
        };
        let (pending, adapter) =
            (PendingHandshakes::new(MOST_HANDSHAKES), Semaphore::new(1).into());
        Self { port, patience, known_peers: Arc::default(), pending, adapter }
    }

    pub(super) async fn accept(self, mut pipe: Pipe<Packet>) {
        // The pipe is there before its first request, which the kernel may drop several times.
        let Ok(Ok(Packet::Handshake(request))) = timeout(TIMEOUT, next_packet(&mut pipe)).await
        else {
            return;
        };
        let request = Request::decode(&request).expect("the initiator made it");
        let peer = ProcessId::new(pipe.end.peer.nid, pid_of(request.from.stamp));
        match self.identity().answer(&request) {
            Ok((agreement, answer)) => {
                let mut place = self.pending.enter(peer.nid.ip(), self.patience.grace).await;
                if pipe.end.state().broken.is_some() {
                    return;
                }
                self.set_up_queue_pair().await;
                let established = timeout(self.patience.accept, self.answer(&mut pipe, &answer));
                if place.unless_evicted(established).await == Ok(Ok(true)) {
                    drop(place);
                    self.known_peers.lock().handle_accepted(peer);
                    self.serve(pipe, peer, agreement).await;
                }
            }
            Err(reject) => {
                pipe.send(Packet::Reject(reject.encode().to_vec()));
                pipe.end.state().lingers = true;
            }
        }
    }

    async fn set_up_queue_pair(&self) {
        let time = self.port.link.fabric.set_up;
        if !time.is_zero() {
            let _turn = self.adapter.acquire().await;
            sleep(time).await;
        }
    }

    /// Returns whether the answer has arrived, which is when the connection is established.
    async fn answer(&self, pipe: &mut Pipe<Packet>, answer: &[u8]) -> bool {
        let lost = self.port.link.fabric.lost_answers_percent;
        self.resend_until(|| lost == 0 || self.port.journal().rng().u32(..100) >= lost).await;
        pipe.send(Packet::Handshake(answer.to_vec()));
        poll_fn(|context| {
            let state = std::task::ready!(pipe.poll_state(context));
            let is_settled = state.acknowledged.0 > 0 || state.broken.is_some();
            if is_settled { Poll::Ready(state.broken.is_none()) } else { Poll::Pending }
        })
        .await
    }

    async fn request(&self, pipe: &mut Pipe<Packet>, request: &[u8]) -> Result<Packet, Error> {
        let far = self.port.network.link(pipe.end.peer.nid);
        self.resend_until(|| far.requests.lock().push(Instant::now())).await;
        pipe.send(Packet::Handshake(request.to_vec()));
        next_packet(pipe).await
    }

    async fn resend_until(&self, gets_through: impl Fn() -> bool) {
        while !gets_through() {
            self.port.journal().tally().dropped_handshakes += 1;
            sleep(RESEND).await;
        }
    }

    fn identity(&self) -> Identity {
        let (ni, depth) = (&self.port.ni, self.port.link.fabric.peer_credits.clamp(8, 255) as u8);
        let endpoint =
            Endpoint { nid: ni.nid().to_short().expect("it is IPv4"), stamp: ni.stamp().get() };
        Identity { endpoint, depth, deepest: depth, checksum: false }
    }

    async fn dial(&self, peer: ProcessId) -> Result<(Pipe<Packet>, Agreement), Error> {
        let error = |kind, what: &str| Error::new(kind, format!("{peer} {what}"));
        if peer.pid.is_user() {
            return Err(error(ErrorKind::Refused, "does not listen, and is not connected"));
        }
        let (mut initiator, patience) = {
            let (known, nid) = (self.known_peers.lock(), peer.nid.to_short().expect("it is IPv4"));
            let Patience { first_dial, redial, .. } = self.patience;
            let patience = if known.contains(peer) { redial } else { first_dial };
            (known.initiator(self.identity(), peer, nid), patience)
        };
        let rejected =
            |failure| error(ErrorKind::Rejected, &format!("failed the handshake: {failure:?}"));
        loop {
            let mut pipe = Pipe::connect(&self.port, peer).await?;
            let answer = timeout(patience, self.request(&mut pipe, &initiator.request())).await;
            match answer.map_err(|_| error(ErrorKind::TimedOut, "did not answer a dial"))?? {
                Packet::Handshake(answer) => {
                    let agreement = initiator.handle_accept(&answer).map_err(rejected)?;
                    self.known_peers.lock().handle_dialled(peer, &initiator, &agreement);
                    return Ok((pipe, agreement));
                }
                Packet::Reject(reject) => {
                    sleep(initiator.handle_reject(&reject).map_err(rejected)?).await
                }
                _ => unreachable!("nothing is sent before the answer"),
            }
        }
    }

    /// Gives the connection to the core at once, and returns its task.
    fn serve(
        &self,
        pipe: Pipe<Packet>,
        peer: ProcessId,
        agreement: Agreement,
    ) -> impl Future<Output = ()> + use<> {
        let (port, now) = (self.port.clone(), Instant::now().into_std());
        let Agreement { peer: remote, depth, .. } = agreement;
        let (local, high_water) = (self.identity().endpoint, depth / 2);
        let config = Config {
            local,
            peer: remote,
            depth,
            high_water,
            timeout: TIMEOUT,
            keepalive: KEEPALIVE,
        };
        let activity = Arc::new(Mutex::new(Activity { last_completion: now, is_idle: true }));
        let (mut terms, watched, own) =
            (Terms::new(Stamp::new(remote.stamp)), activity.clone(), port.clone());
        terms.pulse = Some(Box::new(move |within| match own.was_frozen(within) {
            true => Pulse::Moving,
            false => watched.lock().pulse(within, Instant::now().into_std()),
        }));
        let core = port.ni.open_connection(peer, terms, |_| Verdict::Join);
        async move {
            let Some(core) = core else { return };
            let (exchange, link) = (Exchange::new(peer, config, now), QueuePair::new(pipe));
            let mut task = Task { link, exchange, activity, depth, core };
            let mut timer = pin!(sleep(Duration::ZERO));
            let reason = poll_fn(|context| {
                task.turn(context, timer.as_mut()).err().map_or(Poll::Pending, Poll::Ready)
            })
            .await;
            let Task { mut link, exchange, mut core, .. } = task;
            core.close(Closing::Abort(reason.clone()));
            exchange.session.close(&mut link);
            for (transfer, outcome) in link.close() {
                tap::count_finished(&port, transfer.message());
                transfer.finish(outcome, peer, Some(&reason));
            }
        }
    }
}

/// What the driver's task does with a device, in the same order.
struct Task {
    link: QueuePair,
    exchange: Exchange<Option<u32>>,
    activity: Arc<Mutex<Activity>>,
    depth: u8,
    core: Connection,
}

impl Task {
    /// An error ends the connection.
    fn turn(&mut self, context: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Result<(), Error> {
        let (peer, now) = (self.core.peer(), Instant::now().into_std());
        let port = self.link.pipe.end.port.clone();
        self.take_outgoing(&port)?;
        self.receive(context)?;
        let Self { link, exchange, core, .. } = self;
        if exchange.drain_until.is_some_and(|deadline| deadline <= now) {
            return Err(Error::shut_down());
        }
        if exchange.session.alarm() <= now && exchange.session.handle_timeout(link, now).is_err() {
            return Err(Error::new(
                ErrorKind::TimedOut,
                format!("{peer} did not finish a transfer in time"),
            ));
        }
        core.finish_sent(
            link.finished
                .drain(..)
                .inspect(|(transfer, _)| tap::count_finished(&port, transfer.message()))
                .filter_map(|(transfer, outcome)| {
                    exchange.spares.finish_unless_sent(transfer, outcome, peer)
                }),
        );
        self.take_outgoing(&port)?;
        let Self { link, exchange, core, .. } = self;
        exchange.session.transmit(link, now);

        self.activity.lock().is_idle = !link.is_sending() && !exchange.session.is_starved();
        let alarm = exchange.session.alarm();
        timer
            .as_mut()
            .reset(exchange.drain_until.map_or(alarm, |deadline| deadline.min(alarm)).into());
        if timer.poll(context).is_ready()
            || !link.finished.is_empty()
            || !core.try_sleep(context.waker())
        {
            context.waker().wake_by_ref();
        } else if exchange.drain_until.is_some() && exchange.session.is_idle() && !link.is_sending()
        {
            return Err(Error::shut_down());
        }
        Ok(())
    }

    fn take_outgoing(&mut self, port: &Port) -> Result<(), Error> {
        let now = Instant::now().into_std();
        let order = self.core.take_outgoing(|message| {
            tap::count_taken(port, &message);
            self.exchange.send(message, now);
        });
        self.exchange.handle_order(order, now)
    }

    fn receive(&mut self, context: &mut Context<'_>) -> Result<(), Error> {
        let Self { link, exchange, core, activity, depth } = self;
        let (port, peer, now) = (link.pipe.end.port.clone(), core.peer(), Instant::now());
        let Poll::Ready((packets, completed, broken)) =
            link.pipe.poll_state(context).map(|mut state| {
                (std::mem::take(&mut state.inbox), state.acknowledged.0, state.broken)
            })
        else {
            return Ok(());
        };
        if link.handle_completed(completed) || !packets.is_empty() {
            activity.lock().last_completion = now.into_std();
        }
        let sends = packets.iter().filter(|packet| matches!(packet, Packet::Send(_))).count();
        if sends > receive_buffers(*depth) {
            let detail = format!("{peer} has sent {} {sends} messages at depth {depth}", port.id());
            port.journal().violate(Check::Credits, detail);
        }
        let mut batch = core.batch(now);
        exchange.retry_held(context, &mut batch, now.into_std())?;
        for packet in packets {
            match packet {
                Packet::Send(bytes) => {
                    let held = exchange.held_back();
                    exchange.receive(context, &mut batch, link, &bytes, now.into_std())?;
                    port.journal().tally().held_back += (exchange.held_back() - held) as u64;
                }
                Packet::Write { key, data } => assert!(
                    link.handle_write(key, data),
                    "{peer} wrote to a sink that is not exposed"
                ),
                Packet::Handshake(_) | Packet::Reject(_) => unreachable!("the handshake is over"),
            }
        }
        broken.map_or(Ok(()), |kind| Err(lost(peer, kind)))
    }
}

async fn next_packet(pipe: &mut Pipe<Packet>) -> Result<Packet, Error> {
    let peer = pipe.end.peer;
    poll_fn(|context| {
        let mut state = std::task::ready!(pipe.poll_state(context));
        let next =
            state.inbox.pop_front().map(Ok).or(state.broken.map(|kind| Err(lost(peer, kind))));
        next.map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

fn lost(peer: ProcessId, kind: std::io::ErrorKind) -> Error {
    Error::new(ErrorKind::ConnectionLost, format!("the connection to {peer} failed: {kind}"))
}
