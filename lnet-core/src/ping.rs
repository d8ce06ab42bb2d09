//! Pings: a GET of the list of NIDs that every node keeps on portal 0.

use std::{sync::Arc, time::Duration};

use bytes::{Buf, BufMut};
use tokio::time::Instant;

use crate::{
    Buffer, Descriptor, Error, ErrorKind, Event, MatchBits, MatchEntry, Nid, Node, Pid, Portal,
    ProcessId, Target, event::Listener, node::Core,
};

pub(crate) const PING_PORTAL: Portal = Portal::new(0).unwrap();
const PING_BITS: MatchBits = MatchBits(1 << 63);

const MAGIC: u32 = 0x7069_6e67;
const STATUS_UP: u32 = 0x15aa_c0de;
const ENTRY_LEN: usize = 16;
/// What a kernel's ping asks for. It still fits an o2iblnd immediate message.
const REQUEST_LEN: usize = 3960;

const HAS_STATUS: u32 = 0x02;
const ROUTING_OFF: u32 = 0x04;
const MULTI_RAIL: u32 = 0x08;
const LARGE_ENTRIES: u32 = 0x20;
const LARGE_PRIMARY: u32 = 0x40;
/// Ours. Kernels pass over bits that they do not know.
const USER_SPACE: u32 = 1 << 31;

/// A peer's answer to a ping.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PingReply {
    /// The process that answered.
    pub peer: ProcessId,
    /// Its NIDs, the primary first, without `0@lo`.
    pub nids: Vec<Nid>,
    /// Whether it spreads its traffic over its NIDs.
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
    /// Asks a process for its NIDs. Cancel-safe.
    pub async fn ping(&self, peer: ProcessId, timeout: Duration) -> Result<PingReply, Error> {
        let started = Instant::now();
        let buffer = Buffer::zeroed(REQUEST_LEN);
        let event = self.get(peer, PING_PORTAL, PING_BITS, buffer).timeout(timeout).await;
        let round_trip = started.elapsed();
        event.result?;
        let bytes = event.buffer.as_ref().map_or(&[][..], |buffer| &buffer[..event.accepted]);
        let (nids, features) = decode(bytes).map_err(|what| {
            Error::new(ErrorKind::Protocol, format!("{peer} answered a ping with {what}"))
        })?;
        let (multi_rail, kernel) = (features & MULTI_RAIL != 0, features & USER_SPACE == 0);
        Ok(PingReply { peer, nids, multi_rail, kernel, round_trip })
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
}

fn more_telling(nid: Nid, first: Error, second: Error) -> Error {
    match (first.kind(), second.kind()) {
        (ErrorKind::Refused, ErrorKind::Refused) => {
            let cause = format!("nobody listens at {nid}, as PID 12345 or as PID 9880");
            let net = nid.net();
            Error::new(ErrorKind::Refused, cause).with_fix(format!(
                "start `lnet serve` there with {net} in its networks, or name its PID as PID-{nid}"
            ))
        }
        (ErrorKind::Refused, _) => second,
        _ => first,
    }
}

/// Answers pings, and acknowledges the pushes of peers that take this node for multi-rail.
pub(crate) fn serve(core: &Arc<Core>, nids: &[Nid]) -> Result<(), Error> {
    let answer = Descriptor::source(Buffer::copy_of(&encode(core.pid, nids)));
    for descriptor in [answer, Descriptor::sink(Buffer::zeroed(REQUEST_LEN))] {
        let descriptor = descriptor.unlimited().remote_offset().truncate();
        let listener = Listener { handler: Arc::new(|_: Event| {}), token: 0 };
        core.attach(MatchEntry::new(PING_PORTAL, PING_BITS), descriptor, listener, None)?;
    }
    Ok(())
}

fn encode(pid: Pid, nids: &[Nid]) -> Vec<u8> {
    const SEQUENCE: u32 = 1;
    let short: Vec<_> = [Nid::LOOPBACK].iter().chain(nids).filter_map(|n| n.to_short()).collect();
    let large: Vec<_> = nids.iter().filter(|nid| nid.to_short().is_none()).collect();
    let mut features = HAS_STATUS | ROUTING_OFF | USER_SPACE;
    let mut total = 0;
    if let Some(first) = large.first() {
        features |= LARGE_ENTRIES | if nids.first() == Some(first) { LARGE_PRIMARY } else { 0 };
        total = ENTRY_LEN * (1 + short.len()) + 24 * large.len();
    }
    let mut out = Vec::new();
    for word in [MAGIC, features, pid.get(), short.len() as u32] {
        out.put_u32_le(word);
    }
    for (index, nid) in short.into_iter().enumerate() {
        let (status, extra) = if index == 0 { (SEQUENCE, total as u32) } else { (STATUS_UP, 0) };
        out.put_u64_le(nid);
        out.put_u32_le(status);
        out.put_u32_le(extra);
    }
    for nid in large {
        out.put_u32_le(STATUS_UP);
        out.put_slice(&nid.to_large());
    }
    out
}

/// The NIDs that fit in `bytes`, and the feature bits.
fn decode(bytes: &[u8]) -> Result<(Vec<Nid>, u32), &'static str> {
    let mut input = bytes;
    if input.len() < 2 * ENTRY_LEN {
        return Err("too few bytes");
    }
    let swapped = match input.get_u32_le() {
        MAGIC => false,
        magic if magic == MAGIC.swap_bytes() => true,
        _ => return Err("a wrong magic number"),
    };
    let word = |input: &mut &[u8]| if swapped { input.get_u32() } else { input.get_u32_le() };
    let entry = |input: &mut &[u8]| {
        let nid = Nid::from_short(if swapped { input.get_u64() } else { input.get_u64_le() });
        let [_status, extra] = [(); 2].map(|()| word(input));
        (nid, extra as usize)
    };
    let [features, _pid, count] = [(); 3].map(|()| word(&mut input));
    let (first, total) = entry(&mut input);
    if features & HAS_STATUS == 0 || count == 0 || first != Some(Nid::LOOPBACK) {
        return Err("a list that does not start with 0@lo");
    }
    let listed = count as usize - 1;
    let present = listed.min(input.len() / ENTRY_LEN);
    let mut nids: Vec<_> = (0..present).filter_map(|_| entry(&mut input).0).collect();

    if features & LARGE_ENTRIES != 0 && present == listed {
        let start = bytes.len() - input.len();
        let large = decode_large(bytes.get(start..total.min(bytes.len())).unwrap_or_default());
        let primary = usize::from(features & LARGE_PRIMARY != 0).min(large.len());
        nids.splice(..0, large[..primary].iter().copied());
        nids.extend(&large[primary..]);
    }
    Ok((nids, features))
}

fn decode_large(mut input: &[u8]) -> Vec<Nid> {
    let mut nids = Vec::new();
    while let Some(&size) = input.get(4) {
        let len = 8 + usize::from(size);
        let mut large = [0; 20];
        let (Some(from), Some(to)) = (input.get(4..4 + len), large.get_mut(..len)) else { break };
        to.copy_from_slice(from);
        nids.extend(Nid::from_large(large));
        input = input.get(4 + len.next_multiple_of(4)..).unwrap_or_default();
    }
    nids
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nids(list: &str) -> Vec<Nid> {
        list.split(' ').map(|nid| nid.parse().unwrap()).collect()
    }

    #[test]
    fn the_primary_stays_first() {
        for list in [
            "10.0.0.1@o2ib 10.0.0.1@tcp",
            "10.0.0.1@o2ib fd00::1@tcp",
            "fd00::1@tcp 10.0.0.1@o2ib fd00::2@tcp",
        ] {
            assert_eq!(decode(&encode(Pid::LUSTRE, &nids(list))).unwrap().0, nids(list));
        }
    }

    #[test]
    fn a_cut_answer_gives_its_first_nids_and_a_damaged_one_never_panics() {
        let sent = nids("10.0.0.1@o2ib fd00::1@tcp");
        let bytes = encode(Pid::LUSTRE, &sent);
        for len in 0..bytes.len() {
            assert!(decode(&bytes[..len]).map_or(true, |(nids, _)| sent.starts_with(&nids)));
            for value in [0, 0x7f, 0xff] {
                let mut damaged = bytes.clone();
                damaged[len] = value;
                let in_magic = len < 4;
                assert!(decode(&damaged).is_err() || !in_magic);
            }
        }
    }
}
