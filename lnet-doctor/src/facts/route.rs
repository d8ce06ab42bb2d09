//! The routing table's choices, by `linux/rtnetlink.h`.

use std::net::IpAddr;

use nix::net::if_::{if_indextoname, if_nametoindex};
use nix::sys::socket::SockProtocol;

use super::System;
use super::netlink::{self, array, attribute, find};

const RTM_GETROUTE: u16 = 26;
const RTA_DST: u16 = 1;
const RTA_SRC: u16 = 2;
const RTA_OIF: u16 = 4;
const RTA_GATEWAY: u16 = 5;
const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;

/// The way by which IP packets leave this host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The interface.
    pub interface: String,
    /// The IP router, unless the destination is on that link.
    pub router: Option<IpAddr>,
}

impl System {
    /// What `ip route get TO from FROM oif INTERFACE` answers, if there is a route.
    pub fn route(
        &self,
        to: IpAddr,
        from: Option<IpAddr>,
        interface: Option<&str>,
    ) -> Option<Route> {
        if !self.live {
            return None;
        }
        let octets = |ip| match ip {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        let mut head = [0; 12];
        (head[0], head[1]) = if to.is_ipv4() { (AF_INET, 32) } else { (AF_INET6, 128) };
        let mut request = attribute(RTA_DST, &octets(to));
        if let Some(from) = from {
            head[2] = head[1];
            request.extend(attribute(RTA_SRC, &octets(from)));
        }
        if let Some(name) = interface {
            let index = if_nametoindex(name.split(':').next()?).ok()?;
            request.extend(attribute(RTA_OIF, &index.to_ne_bytes()));
        }
        let reply = netlink::ask(SockProtocol::NetlinkRoute, RTM_GETROUTE, head, &request)?;
        let index = u32::from_ne_bytes(array(find(&reply, RTA_OIF)?, 0)?);
        let router = find(&reply, RTA_GATEWAY).and_then(|ip| {
            array::<16>(ip, 0).map(IpAddr::from).or(array::<4>(ip, 0).map(IpAddr::from))
        });
        Some(Route { interface: if_indextoname(index).ok()?.to_string_lossy().into(), router })
    }
}
