//! Who answers for an IPv4 address on an Ethernet link, and what the neighbour table says.

use std::{
    collections::BTreeSet,
    fmt,
    net::{IpAddr, Ipv4Addr},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    time::{Duration, Instant},
};

use nix::{
    ifaddrs::getifaddrs,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{
        AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, bind, recv, send, socket,
    },
};

use super::{System, netlink::array};
use crate::Layer;

const ARP: [u8; 2] = [8, 6];
const IPV4: [u8; 2] = [8, 0];
/// Ethernet and IPv4 with their lengths, and then the first byte of the operation.
const ARP_HEADER: [u8; 7] = [0, 1, 8, 0, 6, 4, 0];
const ICMP: u8 = 1;
/// How long the answers to one question are collected. Each is asked twice, in case it is lost.
const LISTEN: Duration = Duration::from_millis(60);
const ATF_COM: u32 = 2;
const ATF_PERM: u32 = 4;

/// An Ethernet address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mac([u8; 6]);

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// An entry of the neighbour table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Neighbour {
    /// Its hardware address, unless it did not answer.
    pub address: Option<String>,
    /// Whether it was added by hand, so that Linux never checks it.
    pub permanent: bool,
}

/// The answers to ARP requests for a neighbour's address, and for this host's own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArpAnswers {
    /// The cards that answer for the neighbour.
    pub cards: Vec<Mac>,
    /// Of several: whether they are one host's, if that could be found out.
    pub one_host: Option<bool>,
    /// The cards of other hosts that answer for this host's own address.
    pub rivals: Vec<Mac>,
}

struct Asker {
    socket: OwnedFd,
    own: Mac,
}

impl System {
    /// The neighbour table's entry for an IPv4 address on `interface`, if it has been asked for.
    pub fn neighbour(&self, ip: IpAddr, interface: &str) -> Option<Neighbour> {
        let (wanted, interface) = (ip.to_string(), interface.split(':').next()?);
        let table = self.node("proc/net").text("arp")?;
        table.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [ip, _, flags, address, .., device] if ip == wanted && device == interface => {
                let flags = u32::from_str_radix(flags.strip_prefix("0x")?, 16).ok()?;
                let address = (flags & ATF_COM != 0).then(|| address.to_owned());
                Some(Neighbour { address, permanent: flags & ATF_PERM != 0 })
            }
            _ => None,
        })
    }

    /// Whether an IPv4 neighbour has answered ARP on `interface`, if it has been asked.
    pub fn answers_arp(&self, neighbour: IpAddr, interface: &str) -> Option<bool> {
        self.neighbour(neighbour, interface).map(|entry| entry.address.is_some())
    }

    /// Asks the link who has `ip`, and who else has `own`. It blocks for up to half a second.
    ///
    /// `None` if this user may not send raw frames, or the link is not an Ethernet with ARP.
    pub fn ask_arp(&self, interface: &str, own: Ipv4Addr, ip: Ipv4Addr) -> Option<ArpAnswers> {
        const IFF_NOARP: u32 = 0x80;
        let netdev =
            self.netdev(interface).filter(|it| self.live && it.layer() == Some(Layer::Ethernet))?;
        let flags = u32::from_str_radix(netdev.node.text("flags")?.strip_prefix("0x")?, 16).ok()?;
        let links = getifaddrs().ok().filter(|_| flags & IFF_NOARP == 0)?;
        let links: Vec<_> = links
            .filter_map(|it| Some((it.interface_name, *it.address?.as_link_addr()?)))
            .collect();
        let (_, link) = links.iter().find(|(name, _)| *name == netdev.name())?;
        let socket = socket(
            AddressFamily::Packet,
            SockType::Raw,
            SockFlag::SOCK_CLOEXEC,
            SockProtocol::EthAll,
        )
        .ok()?;
        bind(socket.as_raw_fd(), link).ok()?;
        let asker = Asker { socket, own: Mac(link.addr()?) };

        let cards = asker.who_has(own, ip);
        // A request from no address changes nobody's table (RFC 5227).
        let mut rivals = asker.who_has(Ipv4Addr::UNSPECIFIED, own);
        rivals.retain(|rival| links.iter().all(|(_, link)| link.addr() != Some(rival.0)));
        // One host sends its answers by its routing table, whichever card was asked.
        let one_host = match cards[..] {
            [one, other, ..] => asker.echo(one, own, ip).zip(asker.echo(other, own, ip)),
            _ => None,
        };
        Some(ArpAnswers { cards, one_host: one_host.map(|(one, other)| one == other), rivals })
    }
}

impl Asker {
    fn who_has(&self, from: Ipv4Addr, ip: Ipv4Addr) -> Vec<Mac> {
        let request = [&ARP_HEADER[..], &[1], &self.own.0, &from.octets(), &[0; 6], &ip.octets()];
        self.ask(Mac([0xff; 6]), ARP, &request.concat(), |_, reply| {
            let is_answer = reply.starts_with(&ARP_HEADER) && reply.get(7) == Some(&2);
            array(reply, 8).map(Mac).filter(|_| is_answer && array(reply, 14) == Some(ip.octets()))
        })
    }

    /// The card from which the answer comes to a ping that is sent to `card`.
    fn echo(&self, card: Mac, from: Ipv4Addr, ip: Ipv4Addr) -> Option<Mac> {
        let name = &card.0[2..];
        let header =
            [&[0x45, 0, 0, 28, 0, 0, 0x40, 0, 64, ICMP, 0, 0][..], &from.octets(), &ip.octets()];
        let packet =
            [with_checksum(header.concat(), 10), with_checksum([&[8, 0, 0, 0], name].concat(), 2)];
        let answers = self.ask(card, IPV4, &packet.concat(), |source, reply| {
            let is_echo = reply.get(9) == Some(&ICMP) && reply.get(20) == Some(&0);
            (is_echo && reply.get(24..28) == Some(name)).then_some(source)
        });
        answers.first().copied()
    }

    /// Sends a frame, and gives what `read` finds in those of the same kind that come back.
    fn ask(
        &self,
        to: Mac,
        kind: [u8; 2],
        payload: &[u8],
        read: impl Fn(Mac, &[u8]) -> Option<Mac>,
    ) -> Vec<Mac> {
        let (mut found, fd) = (BTreeSet::new(), self.socket.as_raw_fd());
        for _ in 0..2 {
            let _ = send(fd, &[&to.0[..], &self.own.0, &kind, payload].concat(), MsgFlags::empty());
            let deadline = Instant::now() + LISTEN;
            while let Some(left) = deadline.checked_duration_since(Instant::now()) {
                let timeout = PollTimeout::try_from(left + Duration::from_millis(1));
                let _ = poll(
                    &mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)],
                    timeout.unwrap_or(PollTimeout::ZERO),
                );
                let mut frame = [0; 64];
                if recv(fd, &mut frame, MsgFlags::MSG_DONTWAIT).is_ok()
                    && frame[..6] == self.own.0
                    && frame[12..14] == kind
                {
                    found.extend(
                        array(&frame, 6).and_then(|source| read(Mac(source), &frame[14..])),
                    );
                }
            }
        }
        found.into_iter().collect()
    }
}

/// Puts the Internet checksum of `bytes` at `offset`.
fn with_checksum(mut bytes: Vec<u8>, offset: usize) -> Vec<u8> {
    let sum: u32 =
        bytes.chunks(2).map(|pair| u32::from(u16::from_be_bytes([pair[0], pair[1]]))).sum();
    let sum = (sum & 0xffff) + (sum >> 16);
    bytes[offset..offset + 2].copy_from_slice(&(!((sum + (sum >> 16)) as u16)).to_be_bytes());
    bytes
}
