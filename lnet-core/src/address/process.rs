use std::{fmt, str::FromStr};

use super::Nid;
use crate::{Error, ErrorKind};

/// Tells apart the processes that share a NID. It is not the operating system's process id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pid(u32);

impl Pid {
    /// The PID of every kernel LNet. It listens on the well-known ports.
    pub const LUSTRE: Self = Self(12345);
    /// Where a server goes when it cannot be [`Pid::LUSTRE`].
    pub const FALLBACK: Self = Self(9880);

    /// Asks for a free port, as port 0 does. [`Node::pid`](crate::Node::pid) then tells which it is.
    pub const ANY: Self = Self(0);

    const USER_FLAG: u32 = 0x8000_0000;

    /// The PID with this value on the wire.
    pub const fn new(value: u32) -> Self {
        Self(value)
    }

    /// The user-flag PID with this number, which prints as `U<number>`.
    pub const fn user(number: u32) -> Self {
        Self(Self::USER_FLAG | number)
    }

    /// The value on the wire.
    pub const fn get(self) -> u32 {
        self.0
    }

    /// Whether the process does not listen, and is answered over connections that it opened.
    pub const fn is_user(self) -> bool {
        self.0 & Self::USER_FLAG != 0
    }

    /// The port on which the process listens, given a driver's `well_known` one, which only
    /// [`Pid::LUSTRE`] has.
    pub fn port(self, well_known: u16) -> Option<u16> {
        match self {
            Self::LUSTRE => Some(well_known),
            Self(0) => None,
            Self(number) => number.try_into().ok().filter(|&port| port != well_known),
        }
    }
}

impl FromStr for Pid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let pid = match text.strip_prefix(['U', 'u']) {
            Some(number) => number.parse().ok().filter(|&n| n < 1 << 28).map(Self::user),
            None => text.parse::<u16>().ok().filter(|&n| n != 0).map(|n| Self(n.into())),
        };
        pid.ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, format!("`{text}` is not a PID"))
                .with_fix("a PID is 12345, or the port from 1 to 65535 that the process listens on")
        })
    }
}

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flag = if self.is_user() { "U" } else { "" };
        write!(f, "{flag}{}", self.0 & !Self::USER_FLAG)
    }
}

impl fmt::Debug for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One process, reached through one of its NIDs: `12345-10.0.0.5@tcp`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessId {
    /// The interface.
    pub nid: Nid,
    /// The process behind it.
    pub pid: Pid,
}

impl ProcessId {
    /// The process `pid` behind `nid`.
    pub const fn new(nid: Nid, pid: Pid) -> Self {
        Self { nid, pid }
    }
}

impl FromStr for ProcessId {
    type Err = Error;

    /// Reads `[PID-]NID` or `IP:PID[@NET]`. Without a PID it is [`Pid::LUSTRE`]. It looks no name up:
    /// [`Node::resolve`](crate::Node::resolve) does.
    fn from_str(text: &str) -> Result<Self, Error> {
        let (_, host, _) = split_address(text)?;
        if host.starts_with(char::is_alphabetic) && !host.contains(':') {
            let cause = format!("`{text}` has the host name `{host}` in place of an address");
            return Err(Error::new(ErrorKind::InvalidInput, cause)
                .with_fix("give the address, or look the name up with `Node::resolve`"));
        }
        let target: Target = text.parse()?;
        Ok(Self::new(target.nid, target.pid.unwrap_or(Pid::LUSTRE)))
    }
}

impl fmt::Display for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.pid, self.nid)
    }
}

impl fmt::Debug for ProcessId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A process as a user names it, perhaps without its PID. [`Node::locate`](crate::Node::locate)
/// finds the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The interface.
    pub nid: Nid,
    /// The process. `None` means [`Pid::LUSTRE`], then [`Pid::FALLBACK`].
    pub pid: Option<Pid>,
}

impl From<Nid> for Target {
    fn from(nid: Nid) -> Self {
        Self { nid, pid: None }
    }
}

impl From<ProcessId> for Target {
    fn from(ProcessId { nid, pid }: ProcessId) -> Self {
        Self { nid, pid: Some(pid) }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (pid, host, net) = split_address(text)?;
        let nid = net.map_or_else(|| host.parse(), |net| format!("{host}@{net}").parse())?;
        Ok(Self { nid, pid })
    }
}

/// The PID, the host and the network of `[PID-]HOST[@NET]` or `HOST:PID[@NET]`.
pub(super) fn split_address(text: &str) -> Result<(Option<Pid>, &str, Option<&str>), Error> {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let (rest, net) = text.rsplit_once('@').map_or((text, None), |(rest, net)| (rest, Some(net)));
    if let Some((host, port)) = rest.rsplit_once(':').filter(|(_, port)| is_number(port)) {
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        if let Some(host) = bracketed.or(Some(host).filter(|host| !host.contains(':'))) {
            // Those are the drivers' well-known ports.
            let pid = if matches!(port, "987" | "988") { Pid::LUSTRE } else { port.parse()? };
            return Ok((Some(pid), host, net));
        }
    }
    let is_pid = |text: &str| is_number(text.strip_prefix(['U', 'u']).unwrap_or(text));
    match rest.split_once('-').filter(|(pid, _)| is_pid(pid)) {
        // `u01-oss` is a host's name, and a user-flag PID is followed by an address.
        Some((pid, host)) if pid.starts_with('u') && host.parse::<std::net::IpAddr>().is_err() => {
            Ok((None, rest, net))
        }
        Some((pid, host)) => Ok((Some(pid.parse()?), host, net)),
        None => Ok((None, rest, net)),
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid {
            Some(pid) => ProcessId::new(self.nid, pid).fmt(f),
            None => self.nid.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pid_names_its_port() {
        assert_eq!(Pid::LUSTRE.port(988), Some(988));
        assert_eq!(Pid::new(7001).port(988), Some(7001));
        for pid in [Pid::user(7001), Pid::new(0), Pid::new(988), Pid::new(70_000)] {
            assert_eq!(pid.port(988), None);
        }
    }

    #[test]
    fn targets_print_as_they_are_read() {
        for text in ["7001-10.0.0.5@tcp", "U42-10.0.0.5@o2ib1", "10.0.0.5@tcp"] {
            assert_eq!(text.parse::<Target>().unwrap().to_string(), text);
        }
        assert_eq!("10.0.0.5@tcp".parse::<ProcessId>().unwrap().pid, Pid::LUSTRE);
        assert_eq!("10.0.0.5:7001".parse::<ProcessId>().unwrap().to_string(), "7001-10.0.0.5@tcp");
        let error = "oss-01@tcp".parse::<ProcessId>().unwrap_err().to_string();
        assert!(error.contains("`oss-01`") && error.contains("Node::resolve"), "{error}");
        assert!("70000-10.0.0.5@tcp".parse::<Target>().is_err());
    }
}
