//! The largest IP packet that reaches a host, found without privilege and without its help.
//!
//! Each probe is one packet that may not be fragmented: an ICMP echo where this user may send one,
//! or else a UDP datagram to a closed port. Linux answers six of those at once and then one a
//! second, so a round sends its sizes from the largest down, and stops at the first answer.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use lnet_core::driver::Interface;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery},
};
use socket2::{Protocol, Socket, Type};

use super::connect::bound;

/// The first of traceroute's, which hosts leave closed.
const CLOSED_PORT: u16 = 33434;
/// Every link carries it.
const SMALLEST: u32 = 68;
const LARGEST: u32 = 65_535;
pub(super) const USUAL_MTUS: [u32; 12] =
    [576, 1280, 1400, 1450, 1492, 1500, 2044, 4092, 4200, 8192, 9000, 9216];
/// Many adapters take a few bytes more than their MTU, such as a VLAN tag's.
pub(super) const SLACK: u32 = 24;
const STEPS: u32 = 24;
const SPACING: Duration = Duration::from_millis(3);
const ANSWER: Duration = Duration::from_millis(250);
/// Longer than a host that has used up its answers takes to give another.
const SILENCE: Duration = Duration::from_millis(1600);
const SEARCH: Duration = Duration::from_secs(6);
const MOST_AWAITED: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Packets {
    /// The largest that was answered.
    pub(super) largest: u32,
    /// The largest that Linux would send, which routes and routers' complaints lower.
    pub(super) allowed: u32,
}

/// `None` if the host answers no probe of any size, or too few to be sure.
pub(super) async fn largest_packet(
    ni: &Interface,
    to: IpAddr,
    timeout: Duration,
) -> Option<Packets> {
    let ni = ni.clone();
    let try_each = move || {
        let by =
            |echo, silence| search(&mut Prober { ni: &ni, to, echo, sent: Vec::new() }, silence);
        by(true, ANSWER).or_else(|| by(false, SILENCE.max(timeout / 2)))
    };
    tokio::task::spawn_blocking(try_each).await.ok()?
}

trait Path {
    fn allowed(&mut self) -> Option<u32>;

    /// Sends `sizes` in their order until one is answered, and gives the largest that was.
    fn round(&mut self, sizes: &[u32], spacing: Duration) -> Option<u32>;
}

fn search(path: &mut impl Path, silence: Duration) -> Option<Packets> {
    let started = Instant::now();
    // The largest that was answered, and the next larger one that was tried with it.
    let mut bounds: Option<(u32, u32)> = None;
    let mut answers = 0;
    while started.elapsed() < if bounds.is_some() { SEARCH + silence } else { silence } {
        let allowed = path.allowed()?;
        let mut sizes: Vec<u32> = match bounds {
            None => USUAL_MTUS.into_iter().chain([SMALLEST]).collect(),
            Some((low, high)) => {
                let even = (0..=STEPS).map(|step| low + (high - low) * step / STEPS);
                even.chain(low..high.min(low + SLACK + 2)).collect()
            }
        };
        // An answer that was withheld looks like a packet that was lost. So every round tries the
        // largest again, and the last sends its sizes at once.
        let is_last = bounds.is_some_and(|(low, high)| high == low + 1);
        sizes.retain(|&size| size < allowed);
        sizes.push(allowed);
        sizes.sort_unstable_by(|one, other| other.cmp(one));
        sizes.dedup();
        let Some(largest) = path.round(&sizes, if is_last { Duration::ZERO } else { SPACING })
        else {
            continue;
        };
        if largest == allowed || is_last && bounds.is_some_and(|(low, _)| low == largest) {
            return Some(Packets { largest, allowed });
        }
        bounds = Some((largest, sizes.into_iter().rfind(|&size| size > largest)?));
        answers += 1;
    }
    let (largest, _) = bounds.filter(|_| answers > 2)?;
    Some(Packets { largest, allowed: path.allowed()? })
}

struct Prober<'a> {
    ni: &'a Interface,
    to: IpAddr,
    echo: bool,
    /// The probes since the last answer. A slow host may answer those of an earlier round.
    sent: Vec<(u32, Socket)>,
}

impl Prober<'_> {
    /// Each probe has its own, so that an ICMP error says which it is about.
    fn socket(&self) -> io::Result<Socket> {
        let icmp = if self.to.is_ipv4() { Protocol::ICMPV4 } else { Protocol::ICMPV6 };
        let socket = bound(self.ni, Type::DGRAM, self.echo.then_some(icmp))?;
        match self.to {
            IpAddr::V4(_) => sockopt::set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::DO)?,
            IpAddr::V6(_) => sockopt::set_ipv6_mtu_discover(&socket, Ipv6PathMtuDiscovery::DO)?,
        }
        socket.connect(&SocketAddr::new(self.to, CLOSED_PORT).into())?;
        Ok(socket)
    }

    fn send(&self, size: u32) -> io::Result<Socket> {
        let (ip_header, echo_request) = if self.to.is_ipv4() { (20, 8) } else { (40, 128) };
        let udp_header = if self.echo { 0 } else { 8 };
        let mut packet = vec![0; size.max(SMALLEST) as usize - ip_header - udp_header];
        packet[0] = echo_request;
        let socket = self.socket()?;
        socket.send(&packet)?;
        Ok(socket)
    }
}

impl Path for Prober<'_> {
    fn allowed(&mut self) -> Option<u32> {
        let socket = self.socket().ok()?;
        let mtu =
            if self.to.is_ipv4() { sockopt::ip_mtu(&socket) } else { sockopt::ipv6_mtu(&socket) };
        Some(mtu.ok()?.min(LARGEST))
    }

    fn round(&mut self, sizes: &[u32], spacing: Duration) -> Option<u32> {
        self.sent.drain(..self.sent.len().saturating_sub(MOST_AWAITED));
        let early = sizes.iter().enumerate().find_map(|(index, &size)| {
            self.sent.extend(self.send(size).ok().map(|socket| (size, socket)));
            // On a healthy path the first is the only one that is needed.
            answered(&self.sent, if index == 0 { 10 * spacing } else { spacing })
        });
        early.or_else(|| answered(&self.sent, ANSWER)).inspect(|_| self.sent.clear())
    }
}

fn answered(sent: &[(u32, Socket)], patience: Duration) -> Option<u32> {
    let deadline = Instant::now() + patience;
    loop {
        let left = Timespec::try_from(deadline.checked_duration_since(Instant::now())?).ok()?;
        let mut fds: Vec<_> =
            sent.iter().map(|(_, socket)| PollFd::new(socket, PollFlags::IN)).collect();
        let _ = poll(&mut fds, Some(&left));
        // A closed port and a firewall's refusal both show that the packet got there.
        let arrived = |socket: &Socket| {
            let result = rustix::io::read(socket, &mut [0; 1]);
            matches!(result, Ok(_) | Err(Errno::CONNREFUSED | Errno::HOSTUNREACH | Errno::ACCESS))
        };
        let largest =
            sent.iter().filter(|(_, socket)| arrived(socket)).map(|&(size, _)| size).max();
        if largest.is_some() {
            return largest;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It withholds the answers to the first probes, as a host that has used up its own does.
    struct Bottleneck {
        mtu: u32,
        withheld: u32,
        answers: u32,
    }

    impl Path for Bottleneck {
        fn allowed(&mut self) -> Option<u32> {
            Some(9000)
        }

        fn round(&mut self, sizes: &[u32], _: Duration) -> Option<u32> {
            let passing = sizes.iter().copied().filter(|&size| size <= self.mtu);
            let answer = passing.clone().nth(self.withheld as usize);
            self.withheld = self.withheld.saturating_sub(passing.count() as u32);
            self.answers += u32::from(answer.is_some());
            answer
        }
    }

    #[test]
    fn every_size_is_found_within_a_hosts_burst_of_answers() {
        for mtu in SMALLEST..=9000 {
            let mut path = Bottleneck { mtu, withheld: 0, answers: 0 };
            assert_eq!(search(&mut path, SILENCE), Some(Packets { largest: mtu, allowed: 9000 }));
            assert!(path.answers <= if USUAL_MTUS.contains(&mtu) { 3 } else { 6 }, "{mtu}");
        }
    }

    #[test]
    fn withheld_answers_are_not_taken_for_a_small_mtu() {
        for (mtu, withheld) in
            [1504, 9000].into_iter().flat_map(|mtu| (0..40).map(move |n| (mtu, n)))
        {
            let found = search(&mut Bottleneck { mtu, withheld, answers: 0 }, SILENCE);
            assert_eq!(found.map(|packets| packets.largest), Some(mtu), "{withheld}");
        }
    }
}
