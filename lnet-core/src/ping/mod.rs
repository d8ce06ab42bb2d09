//! Pings: a GET of the list of NIDs that every node keeps on portal 0.

mod buffer;
mod discovery;

use std::{sync::Arc, time::Duration};

pub(crate) use buffer::Advert;
pub(crate) use discovery::Discovery;
use tokio::time::Instant;

use crate::{
    Buffer, Error, ErrorKind, Event, Get, MatchBits, NetType, Nid, Node, Pid, Portal, ProcessId,
    Rails, Target,
    node::Path,
    rails::{Lane, Purpose},
};

pub(crate) const PING_PORTAL: Portal = Portal::new(0).unwrap();
const PING_BITS: MatchBits = MatchBits(1 << 63);
/// What a kernel's ping asks for. It holds 245 NIDs, and still fits an o2iblnd immediate message.
const REQUEST_LEN: usize = 3960;

/// A peer's answer to a ping.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PingReply {
    /// The process that answered.
    pub peer: ProcessId,
    /// Its NIDs, the primary first, without `0@lo`.
    pub nids: Vec<Nid>,
    /// Whether it takes all of a peer's NIDs for one peer, and asks for the same in return.
    pub multi_rail: bool,
    /// Whether it is Lustre's kernel LNet.
    pub kernel: bool,
    /// How long the answer took, including any time to connect.
    pub round_trip: Duration,
}

impl PingReply {
    /// The NID that names the peer as a whole.
    pub fn primary_nid(&self) -> Nid {
        self.nids.first().copied().unwrap_or(self.peer.nid)
    }
}

impl Node {
    /// Asks a process for its NIDs, a second time if the connection breaks. Cancel-safe.
    pub async fn ping(&self, peer: ProcessId, timeout: Duration) -> Result<PingReply, Error> {
        Ok(self.fetch_advert(peer, timeout).await?.1)
    }

    /// Pings a target whose PID may be unknown: [`Pid::LUSTRE`] first, then [`Pid::FALLBACK`].
    /// Cancel-safe.
    pub async fn locate(&self, target: Target, timeout: Duration) -> Result<PingReply, Error> {
        let ping = |pid, timeout| self.ping(ProcessId::new(target.nid, pid), timeout);
        if let Some(pid) = target.pid {
            return ping(pid, timeout).await;
        }
        let mut first = std::pin::pin!(ping(Pid::LUSTRE, timeout));
        // A firewall may swallow the well-known port, so the second try does not wait it out.
        let (first, second) = match tokio::time::timeout(timeout / 2, &mut first).await {
            Ok(Err(error)) if !matches!(error.kind(), ErrorKind::NoRoute) => {
                (Err(error), ping(Pid::FALLBACK, timeout).await)
            }
            Ok(answer) => return answer,
            Err(_) => tokio::join!(first, ping(Pid::FALLBACK, timeout / 2)),
        };
        first.or_else(|first| second.map_err(|second| more_telling(target.nid, first, second)))
    }

    /// A ping of the node's own.
    pub(crate) fn advert_request(&self, peer: ProcessId) -> Get<'_> {
        self.advert_get(peer).in_background()
    }

    /// The same on one path, and ahead of whatever waits for its credits.
    pub(crate) fn probe(&self, path: Arc<Path>) -> Get<'_> {
        self.advert_request(path.peer).on_lane(Lane::probe(path))
    }

    fn advert_get(&self, peer: ProcessId) -> Get<'_> {
        let get = self.get(peer, PING_PORTAL, PING_BITS, Buffer::zeroed(REQUEST_LEN));
        get.rails(Rails::Named).purpose(Purpose::Ping)
    }

    async fn fetch_advert(
        &self,
        peer: ProcessId,
        timeout: Duration,
    ) -> Result<(Advert, PingReply), Error> {
        let get = |timeout| self.advert_get(peer).timeout(timeout);
        let mut started = Instant::now();
        let mut event = get(timeout).await;
        // A connection to a peer that has restarted is found dead only by using it. To ask twice
        // does no harm.
        if event.result.as_ref().is_err_and(|error| error.kind() == ErrorKind::ConnectionLost) {
            let left = timeout.saturating_sub(started.elapsed());
            started = Instant::now();
            event = get(left).await;
        }
        let round_trip = started.elapsed();
        let advert = read_advert(event)?;
        let Advert { multi_rail, kernel, .. } = advert;
        let reply = PingReply { peer, nids: advert.nids.clone(), multi_rail, kernel, round_trip };
        Ok((advert, reply))
    }
}

/// What the last event of a ping says.
pub(crate) fn read_advert(event: Event) -> Result<Advert, Error> {
    event.result?;
    let bytes = event.buffer.as_ref().map_or(&[][..], |buffer| &buffer[..event.accepted]);
    Advert::decode(bytes).map_err(|what| {
        Error::new(ErrorKind::Protocol, format!("{} answered a ping with {what}", event.peer))
    })
}

fn more_telling(nid: Nid, first: Error, second: Error) -> Error {
    match (first.kind(), second.kind()) {
        (ErrorKind::Refused, ErrorKind::Refused) => {
            // A driver ends its cause with the port that it tried, in brackets.
            let [one, other] = [&first, &second]
                .map(|error| error.cause().rfind(" (").map_or("", |start| &error.cause()[start..]));
            let cause = format!("nobody listens at {nid}, as PID 12345{one} or as PID 9880{other}");
            let net = nid.net();
            let port = if net.net_type() == NetType::O2IB {
                "ko2iblnd's `service`"
            } else {
                "`accept_port`"
            };
            Error::new(ErrorKind::Refused, cause).with_fix(format!(
                "check that its server (`lnet serve`, or a program that embeds LNet) runs on {net} \
                 and that {port} is the same on both hosts, or name its PID as PID-{nid}"
            ))
        }
        (ErrorKind::Refused, _) => second,
        _ => first,
    }
}
