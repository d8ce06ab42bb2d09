//! Addresses as people write them, with a host's name.

use std::{cmp::Reverse, net::IpAddr, str::FromStr, time::Duration};

use super::{Net, Nid, Pid, ProcessId, process::split_address};
use crate::{Error, ErrorKind};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// A process as people write it, before its host is looked up. Most programs need only
/// [`Node::resolve`](crate::Node::resolve).
///
/// It is `[PID-]HOST[@NET]` or `HOST:PID[@NET]`, as in `oss-01`, `oss-01:7001`, `[fd00::5]:7001` or
/// `7001-oss-01@o2ib`. The PID is the port that the process listens on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Address {
    /// The process, if one is named.
    pub pid: Option<Pid>,
    /// A name or an address.
    pub host: String,
    /// The network, if one is named.
    pub net: Option<Net>,
}

impl Address {
    /// The host's IP addresses, of which there is at least one. Cancel-safe.
    pub async fn look_up(&self) -> Result<Vec<IpAddr>, Error> {
        let host = &*self.host;
        if let Ok(ip) = host.parse::<IpAddr>() {
            if ip.is_unspecified() || ip.is_multicast() {
                return Err(invalid(
                    format!("{ip} is not one host's address"),
                    "name the peer's own",
                ));
            }
            return Ok(vec![ip]);
        }
        // The resolver would read `10.0.5` as 10.0.0.5.
        if host.contains([':', '*', '/']) || host.bytes().all(|byte| b"0123456789.".contains(&byte))
        {
            let fix = "write a peer as 10.0.0.5@o2ib, 7001-10.0.0.5@tcp or node02";
            return Err(invalid(format!("`{host}` is not an IP address"), fix));
        }
        let found = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((host, 0))).await;
        let found = found.ok().and_then(Result::ok).into_iter().flatten();
        let ips: Vec<_> = found.map(|address| address.ip()).collect();
        if ips.is_empty() {
            let cause = format!("cannot find the address of host `{host}`");
            return Err(invalid(cause, "check its spelling, or give the address"));
        }
        Ok(ips)
    }

    pub(crate) async fn resolve(&self, own: &[Nid]) -> Result<ProcessId, Error> {
        let nid = match self.net {
            Some(net) if !net.net_type().uses_ip() => format!("{}@{net}", self.host).parse()?,
            net => nearest(&self.look_up().await?, net, own).ok_or_else(|| {
                let cause =
                    format!("this node has no network on which to look for `{}`", self.host);
                invalid(cause, "give it one, or name the network, as in oss-01@tcp")
            })?,
        };
        Ok(ProcessId::new(nid, self.pid.unwrap_or(Pid::LUSTRE)))
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (pid, host, net) = split_address(text)?;
        Ok(Self { pid, host: host.into(), net: net.map(str::parse).transpose()? })
    }
}

/// The one of `ips` that shares the longest prefix with one of `own`, on `net` or on that NID's.
fn nearest(ips: &[IpAddr], net: Option<Net>, own: &[Nid]) -> Option<Nid> {
    let shared = |own: &Nid, ip: IpAddr| match (own.ip(), ip) {
        (IpAddr::V4(own), IpAddr::V4(ip)) => 1 + (own.to_bits() ^ ip.to_bits()).leading_zeros(),
        (IpAddr::V6(own), IpAddr::V6(ip)) => 1 + (own.to_bits() ^ ip.to_bits()).leading_zeros() / 4,
        _ => 0,
    };
    let own =
        own.iter().filter(|own| net.map_or(own.net().net_type().uses_ip(), |net| net == own.net()));
    let pairs =
        own.flat_map(|own| ips.iter().map(move |&ip| (shared(own, ip), Nid::new(ip, own.net()))));
    let best = pairs.min_by_key(|&(shared, _)| Reverse(shared)).map(|(_, nid)| nid);
    best.or_else(|| Some(Nid::new(*ips.iter().min_by_key(|ip| ip.is_ipv6())?, net?)))
}

fn invalid(cause: String, fix: &'static str) -> Error {
    Error::new(ErrorKind::InvalidInput, cause).with_fix(fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hyphen_in_a_name_starts_no_pid() {
        for (text, pid, host, net) in [
            ("oss-01@tcp", None, "oss-01", Some("tcp")),
            ("oss-01:7001", Some(7001), "oss-01", None),
            ("oss-01:988@tcp1", Some(12345), "oss-01", Some("tcp1")),
            ("7001-oss-01@o2ib", Some(7001), "oss-01", Some("o2ib")),
            ("01-oss:7001", Some(7001), "01-oss", None),
            ("[fd00::5]:7001", Some(7001), "fd00::5", None),
            ("fd00::5", None, "fd00::5", None),
        ] {
            let (pid, net) = (pid.map(Pid::new), net.map(|net| net.parse().unwrap()));
            assert_eq!(text.parse::<Address>().unwrap(), Address { pid, host: host.into(), net });
        }
    }

    #[test]
    fn the_address_most_like_our_own_is_taken() {
        let ips = ["::1", "192.168.0.9", "10.0.0.9"].map(|ip| ip.parse().unwrap());
        let own =
            ["172.16.0.1@tcp", "10.0.0.1@o2ib", "10.0.0.1@tcp1"].map(|nid| nid.parse().unwrap());
        let nearest = |net: Option<&str>| nearest(&ips, net.map(|net| net.parse().unwrap()), &own);
        assert_eq!(nearest(None).unwrap().to_string(), "10.0.0.9@o2ib");
        assert_eq!(nearest(Some("tcp1")).unwrap().to_string(), "10.0.0.9@tcp1");
        assert_eq!(nearest(Some("tcp7")).unwrap().to_string(), "192.168.0.9@tcp7");
    }
}
