//! The exchange of private data that opens a connection.

use std::time::Duration;

use lnet_core::Pid;
use lnet_core::driver::Stamp;

use super::wire::{
    Body, Checksum, Detail, Endpoint, MAX_FRAGMENTS, MESSAGE_SIZE, Malformed, Message, Reason,
    Reject, Terms, VERSION,
};

/// The receiver's stamp in a request from any PID but 12345.
///
/// A kernel files connections under the NID alone, so ours would evict those of a kernel on our
/// host. It rejects this stamp as stale before it looks at its peers. We take it as "unknown".
pub(super) const PROBE: u64 = 1;

/// A kernel gives way after it has rejected 20 attempts in a race.
const MAX_RETRIES: u32 = 24;
const RETRY_STEP: Duration = Duration::from_millis(5);

/// A CONNREQ or a CONNACK.
pub type PrivateData = [u8; 56];

/// Our side of every handshake on one NI.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub endpoint: Endpoint,
    /// The queue depth that a request offers. A kernel rejects more than its own.
    pub depth: u8,
    /// The highest depth that we grant, or take from one of our own nodes. It is at least `depth`.
    pub deepest: u8,
    pub checksum: bool,
}

/// What a handshake settles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agreement {
    pub peer: Endpoint,
    pub depth: u8,
    /// What our messages carry.
    pub checksum: Option<Checksum>,
}

/// The connecting side, across all its attempts.
pub struct Initiator {
    local: Identity,
    peer: Endpoint,
    peer_pid: Pid,
    offer: Terms,
    checksum: Option<Checksum>,
    mtu: Option<u32>,
    retries: u32,
}

/// What one run of a kernel has accepted.
#[derive(Clone, Copy)]
pub struct KernelTerms {
    pub stamp: u64,
    offer: Terms,
    checksum: Option<Checksum>,
}

/// A request that is well formed, before the NI that it names has been found.
pub struct Request {
    pub from: Endpoint,
    pub to: Endpoint,
    offer: Terms,
    /// The depth that one of our nodes would rather have. It travels in the message's count of
    /// returned credits, which a kernel does not read in a request.
    deepest: u8,
    checksum: Option<Checksum>,
}

/// Why an initiator gives up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The peer is a kernel, and we are not PID 12345.
    Kernel,
    /// The port belongs to another PID than the one we want.
    OtherPid(Pid),
    /// For good, or too often.
    Rejected(Reason),
    /// The peer has no resources, and has said which limit it reached.
    AtLimit(Detail),
    Malformed(Malformed),
    /// The acceptance does not answer our request.
    Mismatch,
}

/// The process that a stamp belongs to.
pub fn pid_of(stamp: u64) -> Pid {
    Stamp::new(stamp).pid().unwrap_or(Pid::LUSTRE)
}

/// The reject for a request that no NI has been found for.
pub const NO_SUCH_NI: Reject = Reject {
    version: VERSION,
    reason: Reason::FATAL,
    detail: Detail::None,
    stamp: 0,
    limits: Terms { depth: 0, fragments: 0, message_size: MESSAGE_SIZE as u32 },
};

impl Identity {
    /// Grants the lower of the offer and our limits.
    ///
    /// It never rejects for a race: a second connection is harmless, and kernels of different
    /// versions disagree on who wins.
    pub fn answer(&self, request: &Request) -> Result<(Agreement, PrivateData), Reject> {
        let Request { from, to, offer, deepest, checksum } = *request;
        if ![0, PROBE, self.endpoint.stamp].contains(&to.stamp) {
            return Err(self.reject(Reason::STALE));
        }
        let same_network = from.nid >> 32 == self.endpoint.nid >> 32;
        if to.nid != self.endpoint.nid || !same_network || from.stamp == 0 || !is_usable(offer) {
            return Err(self.reject(Reason::FATAL));
        }
        let limits = self.limits();
        let is_ours = Stamp::new(from.stamp).pid().is_some();
        let wanted = if is_ours { offer.depth.max(deepest.into()) } else { offer.depth };
        let granted = Terms {
            depth: wanted.min(self.deepest.into()),
            fragments: offer.fragments.min(limits.fragments),
            ..limits
        };
        // A kernel that sends no checksum gets none, since the wrong kind would be fatal.
        let any_kind = is_ours.then_some(Checksum::Signed);
        let checksum = checksum.or(any_kind).filter(|_| self.checksum);
        let agreement = Agreement { peer: from, depth: granted.depth as u8, checksum };
        Ok((agreement, self.private_data(from, Body::ConnAck(granted), checksum)))
    }

    pub fn reject(&self, reason: Reason) -> Reject {
        Reject { reason, stamp: self.endpoint.stamp, limits: self.limits(), ..NO_SUCH_NI }
    }

    pub fn reject_at(&self, limit: Detail) -> Reject {
        Reject { detail: limit, ..self.reject(Reason::NO_RESOURCES) }
    }

    /// Asks for a new request with a path MTU of at most `mtu`. A kernel could not make one.
    pub fn reject_mtu(&self, request: &Request, mtu: u32) -> Option<Reject> {
        Stamp::new(request.from.stamp).pid()?;
        Some(Reject { detail: Detail::Mtu(mtu), ..self.reject(Reason::PATH_MTU) })
    }

    fn limits(&self) -> Terms {
        Terms {
            depth: self.depth.into(),
            fragments: MAX_FRAGMENTS,
            message_size: MESSAGE_SIZE as u32,
        }
    }

    fn may_reach_kernels(&self) -> bool {
        pid_of(self.endpoint.stamp) == Pid::LUSTRE
    }

    fn private_data(
        &self,
        to: Endpoint,
        body: Body<'_>,
        checksum: Option<Checksum>,
    ) -> PrivateData {
        let mut bytes = [0; 56];
        let is_deeper = matches!(body, Body::ConnReq(_)) && self.deepest > self.depth;
        let credits = if is_deeper { self.deepest } else { 0 };
        Message { credits, from: self.endpoint, to, body }.encode(&mut bytes, checksum);
        bytes
    }
}

impl Request {
    pub fn decode(private_data: &[u8]) -> Option<Self> {
        match Message::decode_with_checksum(private_data) {
            Ok((Message { credits, from, to, body: Body::ConnReq(offer) }, checksum)) => {
                Some(Self { from, to, offer, deepest: credits, checksum })
            }
            _ => None,
        }
    }
}

impl Initiator {
    pub fn new(local: Identity, peer_nid: u64, peer_pid: Pid) -> Self {
        let stamp = if local.may_reach_kernels() { 0 } else { PROBE };
        Self {
            local,
            peer: Endpoint { nid: peer_nid, stamp },
            peer_pid,
            offer: local.limits(),
            checksum: local.checksum.then_some(Checksum::Signed),
            mtu: None,
            retries: 0,
        }
    }

    pub fn start_from(&mut self, terms: &KernelTerms) {
        (self.offer, self.checksum) = (terms.offer, terms.checksum);
    }

    /// `None` if the peer is one of our nodes, which reject no offer.
    pub fn kernel_terms(&self, agreed: &Agreement) -> Option<KernelTerms> {
        let (stamp, offer, checksum) = (agreed.peer.stamp, self.offer, self.checksum);
        Stamp::new(stamp).pid().is_none().then_some(KernelTerms { stamp, offer, checksum })
    }

    /// The largest path MTU that the next attempt may have, if the peer has named one.
    pub fn mtu(&self) -> Option<u32> {
        self.mtu
    }

    pub fn request(&self) -> PrivateData {
        self.local.private_data(self.peer, Body::ConnReq(self.offer), self.checksum)
    }

    pub fn handle_accept(&self, private_data: &[u8]) -> Result<Agreement, Failure> {
        let Message { from, to, body, .. } =
            Message::decode(private_data).map_err(Failure::Malformed)?;
        let Body::ConnAck(granted) = body else { return Err(Failure::Mismatch) };
        let is_ours = Stamp::new(from.stamp).pid().is_some();
        let deepest = if is_ours { self.local.deepest.into() } else { self.offer.depth };
        let within_offer = granted.depth <= deepest && granted.fragments <= self.offer.fragments;
        if from.nid != self.peer.nid
            || to != self.local.endpoint
            || !within_offer
            || !is_usable(granted)
        {
            return Err(Failure::Mismatch);
        }
        self.check_process(from.stamp)?;
        Ok(Agreement { peer: from, depth: granted.depth as u8, checksum: self.checksum })
    }

    /// Returns how long to wait before the next attempt.
    pub fn handle_reject(&mut self, private_data: &[u8]) -> Result<Duration, Failure> {
        let Reject { version, reason, detail, stamp, limits } =
            Reject::decode(private_data).map_err(Failure::Malformed)?;
        if version != VERSION {
            return Err(Failure::Malformed(Malformed::Version(version)));
        }
        if stamp != 0 {
            self.check_process(stamp)?;
        }
        let detail = if Stamp::new(stamp).pid().is_some() { detail } else { Detail::None };
        match reason {
            Reason::NO_RESOURCES if detail != Detail::None => return Err(Failure::AtLimit(detail)),
            Reason::PATH_MTU => match detail {
                Detail::Mtu(mtu) if self.mtu.is_none_or(|last| mtu < last) => self.mtu = Some(mtu),
                _ => return Err(Failure::Rejected(reason)),
            },
            Reason::RACE | Reason::STALE | Reason::EARLY => {}
            Reason::DEPTH if (1..self.offer.depth).contains(&limits.depth) => {
                self.offer.depth = limits.depth
            }
            Reason::FRAGMENTS if (1..self.offer.fragments).contains(&limits.fragments) => {
                self.offer.fragments = limits.fragments
            }
            // A kernel that sums the other way cannot read the request, and says no more than this.
            Reason::FATAL if stamp == 0 && self.checksum == Some(Checksum::Signed) => {
                self.checksum = Some(Checksum::Unsigned);
            }
            _ => return Err(Failure::Rejected(reason)),
        }
        if self.local.may_reach_kernels() {
            self.peer.stamp = stamp;
        }
        self.retry(reason)
    }

    /// The peer's CM still remembered an earlier connection from the same queue pair number.
    pub fn handle_stale_connection(&mut self) -> Result<Duration, Failure> {
        self.retry(Reason::STALE)
    }

    fn retry(&mut self, reason: Reason) -> Result<Duration, Failure> {
        if self.retries == MAX_RETRIES {
            return Err(Failure::Rejected(reason));
        }
        self.retries += 1;
        Ok(RETRY_STEP * (self.retries - 1))
    }

    fn check_process(&self, stamp: u64) -> Result<(), Failure> {
        if Stamp::new(stamp).pid().is_none() && !self.local.may_reach_kernels() {
            return Err(Failure::Kernel);
        }
        match pid_of(stamp) {
            pid if pid == self.peer_pid => Ok(()),
            pid => Err(Failure::OtherPid(pid)),
        }
    }
}

/// The message size is stated but not negotiated: a peer sends up to 4096 bytes regardless.
fn is_usable(terms: Terms) -> bool {
    terms.depth > 0 && terms.fragments > 0 && terms.message_size as usize <= MESSAGE_SIZE
}
