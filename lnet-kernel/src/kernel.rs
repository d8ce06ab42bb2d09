//! This host's kernel LNet.

use std::{
    fs::{self, File},
    io,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use lnet_core::{Error, ErrorKind, Nid, Pid, PingReply, ProcessId};

use crate::{
    Ni, PeerNi, State,
    device::{Device, Id},
    to_json,
    tool::Tool,
};

const DEVICE: &str = "/dev/lnet";
pub(crate) const SELFTEST_MODULE: &str = "/sys/module/lnet_selftest";
const NIS_FILE: &str = "/sys/kernel/debug/lnet/nis";
const NETS: &[&str] = &["net", "show", "-v", "4"];

/// This host's kernel LNet. Clones share it.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub(crate) device: Arc<Device>,
    lnetctl: Tool,
    nids: Vec<Nid>,
}

impl Kernel {
    /// Gives `None` unless the kernel's LNet is loaded and on some network. The error is of the kind
    /// [`ErrorKind::Rejected`] if this user may not use it.
    pub fn open() -> Result<Option<Self>, Error> {
        if !Path::new(DEVICE).exists() {
            return Ok(None);
        }
        let device = File::options().read(true).write(true).open(DEVICE).map_err(|error| {
            let cause =
                format!("this host runs kernel LNet, but {DEVICE} cannot be opened: {error}");
            Error::new(ErrorKind::Rejected, cause).with_fix("run this command as root")
        })?;
        let (device, lnetctl) = (Arc::new(Device(device)), Tool::find("lnetctl")?);
        let mut kernel = Self { device, lnetctl, nids: Vec::new() };
        // lnetctl fails while LNet is loaded but not configured.
        kernel.nids = kernel.nis().unwrap_or_default().iter().map(|ni| ni.nid).collect();
        Ok(Some(kernel).filter(|kernel| !kernel.nids.is_empty()))
    }

    /// The NIDs that it had when it was opened, the primary first. There is at least one.
    pub fn nids(&self) -> &[Nid] {
        &self.nids
    }

    /// Whether the module `lnet_selftest` is loaded.
    pub fn has_selftest(&self) -> bool {
        Path::new(SELFTEST_MODULE).exists()
    }

    /// What `lnetctl TOPIC show OPTIONS` prints.
    pub fn show(&self, topic: &str, options: &[&str]) -> Result<String, Error> {
        self.lnetctl.run(&[&[topic, "show"], options].concat(), &[])
    }

    /// Its NIs, the primary first.
    pub fn nis(&self) -> Result<Vec<Ni>, Error> {
        Ok(self.read(&[NETS])?.nis)
    }

    /// The NIs of the peer that has this NID.
    pub fn peer_nis(&self, nid: Nid) -> Result<Vec<PeerNi>, Error> {
        let state = self.read(&[&["peer", "show", "-v", "4", "--nid", &nid.to_string()]])?;
        Ok(state.peers.into_iter().flat_map(|peer| peer.nis).collect())
    }

    /// All that it is doing now.
    pub fn state(&self) -> Result<State, Error> {
        let (peers, routes) = (&["peer", "show", "-v", "4"], &["route", "show", "-v"]);
        self.read(&[NETS, peers, routes, &["routing", "show"], &["global", "show"]])
    }

    fn read(&self, commands: &[&[&str]]) -> Result<State, Error> {
        let listings = commands.iter().map(|words| to_json(&self.lnetctl.run(words, &[])?));
        let listings: Vec<_> = listings.collect::<Result<_, _>>()?;
        Ok(State::from_listings(&listings, &fs::read_to_string(NIS_FILE).unwrap_or_default()))
    }

    /// Has the kernel ping PID 12345 at `nid`. It cannot tell whether a kernel answers, and says so
    /// of every peer. The peer counts as multi-rail once the kernel has discovered that.
    pub fn ping(&self, nid: Nid, timeout: Duration) -> Result<PingReply, Error> {
        // Without a source, the kernel would take any network that it shares with the peer.
        let near: Vec<_> = self.nids.iter().filter(|own| own.net() == nid.net()).collect();
        let source = if let [only] = near[..] { only.to_short() } else { None };
        let started = Instant::now();
        let pong = self.device.ping(id(nid)?, source, timeout).map_err(|error| {
            let has_timed_out = started.elapsed() >= timeout.mul_f64(0.9);
            self.unreachable(
                nid,
                &if has_timed_out { io::ErrorKind::TimedOut.into() } else { error },
            )
        })?;
        let peer = ProcessId::new(nid, Pid::LUSTRE);
        Ok(PingReply::of_kernel(peer, pong.nids, pong.multi_rail, started.elapsed()))
    }

    pub(crate) fn unreachable(&self, nid: Nid, error: &io::Error) -> Error {
        let kind = match error.kind() {
            io::ErrorKind::TimedOut => ErrorKind::TimedOut,
            _ => ErrorKind::Unreachable,
        };
        let is_remote = self.nids.iter().all(|own| own.net() != nid.net());
        let fix = match is_remote {
            true => format!(
                "check that `lnetctl route show -v` has a route to {} that is up",
                nid.net()
            ),
            false => {
                format!("check that `lnetctl net show` there lists {nid}, and read `dmesg` here")
            }
        };
        Error::new(kind, format!("this host's kernel gets no answer from {nid}: {error}"))
            .with_fix(fix)
    }
}

pub(crate) fn id(nid: Nid) -> Result<Id, Error> {
    Id::new(nid).ok_or_else(|| {
        let cause = format!("the kernel cannot be asked to test {nid}, which has an IPv6 address");
        Error::new(ErrorKind::Rejected, cause).with_fix("name one of the peer's IPv4 NIDs")
    })
}
