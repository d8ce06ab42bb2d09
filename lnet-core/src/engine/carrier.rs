//! What the host says about an NI's interface.

use std::{
    fs, io,
    os::fd::{AsRawFd, OwnedFd},
};

use nix::{
    ifaddrs::getifaddrs,
    libc,
    net::if_::{InterfaceFlags, if_nametoindex},
    sys::socket::{
        AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket,
    },
};
use tokio::io::{Interest, unix::AsyncFd};

use crate::{Error, ErrorKind};

/// What has become of an interface.
pub(crate) enum Change {
    /// It has been deleted and made again under its name.
    Replaced,
    /// Why it is down, or `None` if it is up.
    Carrier(Option<Error>),
}

/// Reports each change of the interface's carrier to `report`. An RDMA port's state shows there too.
///
/// It subscribes before it returns, in the caller's network namespace.
pub(crate) fn follow_carrier(name: String, report: impl Fn(Change)) -> impl Future<Output = ()> {
    let (notices, index) = (subscribe(), if_nametoindex(&*name).ok());
    async move {
        if let Err(error) = async { follow(&report, &name, index, notices?).await }.await {
            tracing::warn!("a loss of {name}'s carrier will be noticed only as silence: {error}");
        }
    }
}

/// The distance from the interface's device to each NUMA node. Empty if it is not known.
pub(crate) fn numa_distances(name: &str) -> Vec<u32> {
    let read = || -> Option<Vec<u32>> {
        let node = fs::read_to_string(format!("/sys/class/net/{name}/device/numa_node")).ok()?;
        let node: u32 = node.trim().parse().ok()?;
        let row =
            fs::read_to_string(format!("/sys/devices/system/node/node{node}/distance")).ok()?;
        row.split_whitespace().map(|distance| distance.parse().ok()).collect()
    };
    read().unwrap_or_default()
}

fn subscribe() -> io::Result<OwnedFd> {
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let notices = socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkRoute)?;
    bind(notices.as_raw_fd(), &NetlinkAddr::new(0, libc::RTMGRP_LINK as u32))?;
    Ok(notices)
}

/// A notice only prompts a fresh look, so one that is lost to an overflow does no harm.
async fn follow(
    report: impl Fn(Change),
    name: &str,
    mut index: Option<u32>,
    notices: OwnedFd,
) -> io::Result<()> {
    // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as it lives.
    #[allow(unsafe_code)]
    let notices = unsafe { AsyncFd::register_with_interest(notices, Interest::READABLE) }?;
    loop {
        if let Ok(now) = if_nametoindex(name)
            && index.replace(now).is_some_and(|before| before != now)
        {
            report(Change::Replaced);
        }
        match fault(name) {
            Ok(fault) => report(Change::Carrier(fault)),
            // Most likely the process is out of descriptors, and that passes.
            Err(_) => {
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                continue;
            }
        }
        let mut ready = notices.readable().await?;
        loop {
            match recv(notices.as_raw_fd(), &mut [0], MsgFlags::empty()) {
                Ok(_) | Err(nix::Error::ENOBUFS | nix::Error::EINTR) => {}
                Err(nix::Error::EAGAIN) => break ready.clear_ready(),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn fault(name: &str) -> io::Result<Option<Error>> {
    let flags = getifaddrs()?.find(|entry| entry.interface_name == name).map(|entry| entry.flags);
    let (state, fix) = match flags {
        Some(flags) if flags.contains(InterfaceFlags::IFF_RUNNING) => return Ok(None),
        Some(flags) if flags.contains(InterfaceFlags::IFF_UP) => {
            ("has no carrier", "check its cable and switch port".into())
        }
        Some(_) => ("is down", format!("run `ip link set {name} up`")),
        None => ("has gone", "check its driver with `dmesg`".into()),
    };
    Ok(Some(Error::new(ErrorKind::Device, format!("the interface {name} {state}")).with_fix(fix)))
}
