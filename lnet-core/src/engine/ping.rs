//! Pings: a GET of the list of NIDs that every node keeps on portal 0.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    path::{Core, Path},
    request::Get,
};
use crate::{
    Buffer, Error, ErrorKind, Event, MatchBits, NetType, Nid, Pid, Portal, ProcessId, Rails,
    Target,
    peers::Advert,
    rails::{Pick, Purpose},
};

pub(crate) const PING_PORTAL: Portal = Portal::new(0).unwrap();
pub(crate) const PING_BITS: MatchBits = MatchBits(1 << 63);
/// What a kernel's ping asks for. It holds 245 NIDs, and still fits an o2iblnd immediate message.
pub(crate) const REQUEST_LEN: usize = 3960;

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
    /// An answer that this host's kernel LNet got, and not a node in this process.
    pub fn of_kernel(
        peer: ProcessId,
        nids: Vec<Nid>,
        multi_rail: bool,
        round_trip: Duration,
    ) -> Self {
        Self { peer, nids, multi_rail, kernel: true, round_trip }
    }

    /// The NID that names the peer as a whole.
    pub fn primary_nid(&self) -> Nid {
        self.nids.first().copied().unwrap_or(self.peer.nid)
    }
}

pub(crate) async fn locate(
    core: &Arc<Core>,
    source: Option<Nid>,
    target: Target,
    timeout: Duration,
) -> Result<PingReply, Error> {
    let ping = async |pid, timeout| {
        Ok::<_, Error>(
            fetch_advert(core, source, ProcessId::new(target.nid, pid), timeout).await?.1,
        )
    };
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
pub(crate) fn advert_request(core: &Arc<Core>, peer: ProcessId) -> Get<'_> {
    advert_get(core, peer).in_background()
}

/// The same on one path, and ahead of whatever waits for its credits.
pub(crate) fn probe(path: &Arc<Path>) -> Get<'_> {
    advert_request(&path.core, path.peer)
        .purpose(Purpose::Probe)
        .on_pick(Pick::direct(path.clone()))
}

fn advert_get(core: &Arc<Core>, peer: ProcessId) -> Get<'_> {
    let get = Get::new(core, peer, PING_PORTAL, PING_BITS, Buffer::zeroed(REQUEST_LEN));
    get.rails(Rails::Named).purpose(Purpose::Ping)
}

pub(crate) async fn fetch_advert(
    core: &Arc<Core>,
    source: Option<Nid>,
    peer: ProcessId,
    timeout: Duration,
) -> Result<(Advert, PingReply), Error> {
    let get =
        |timeout| source.into_iter().fold(advert_get(core, peer), Get::source).timeout(timeout);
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
