//! What a test node knows of its host. This crate reads no sysfs and names no driver, so the
//! program that has them supplies an [`Inspector`].

use std::{
    collections::BTreeMap,
    fmt::Debug,
    future::Future,
    net::{IpAddr, SocketAddr},
    pin::Pin,
    sync::Arc,
    time::Duration,
};

use lnet_core::{Error, Nid, driver::Interface};
use serde::{Deserialize, Serialize};

use lnet_facts::{Check, Counter, Finding, Link, text::printable};

/// What is kept of a peer's answer.
pub(crate) const MOST_LINKS: usize = 16;
const MOST_ITEMS: usize = 512;
const LONGEST_NAME: usize = 200;
const LONGEST_SENTENCE: usize = 2000;

/// The settings that matter for speed, by names such as `ens2.mtu`.
pub type Settings = BTreeMap<String, String>;
/// One end of a transfer that bypasses LNet.
pub type Transfer = Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>;
/// Told of bytes as they are known to have arrived, at the one end that can know. 0 starts the clock.
pub type Confirm = Arc<dyn Fn(u64) + Send + Sync>;

/// What a test node knows of its host and its drivers. The first three methods may block.
pub trait Inspector: Debug + Send + Sync {
    /// Adds to `facts`, which has an entry for each of `nis` already.
    fn describe(&self, nis: &[Interface], facts: &mut Facts);

    /// The counters of trouble behind `nis`.
    fn counters(&self, nis: &[Interface]) -> Vec<Counter>;

    /// The doctor's checks of the host.
    fn findings(&self, nis: &[Interface]) -> Vec<Check>;

    /// Opens a port on `ni` for one bare transfer with `peer`. Dropping the transfer closes it.
    fn listen(
        &self,
        ni: &Interface,
        peer: IpAddr,
        flow: Flow,
        confirm: Confirm,
    ) -> Result<(u16, Transfer), Error>;

    /// Takes the other end of such a transfer.
    fn connect(&self, ni: &Interface, peer: SocketAddr, flow: Flow, confirm: Confirm) -> Transfer;
}

/// One end's part in a transfer that bypasses LNet.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Flow {
    /// The end that connects must show it.
    pub token: u64,
    /// Whether this end sends.
    pub sends: bool,
    /// The bytes of each write.
    pub size: usize,
    /// Writes in flight, where the transport has such a thing.
    pub depth: usize,
    /// How long it lasts, in milliseconds.
    pub ms: u32,
}

impl Flow {
    /// How long it lasts.
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.ms.into())
    }
}

/// A test node's account of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// The host's name.
    pub name: String,
    /// Its threads spin, so their CPU time says nothing of their load.
    pub busy_poll: bool,
    /// The CPUs that the process may use.
    pub cpus: Option<usize>,
    /// Those of the host and the process.
    pub settings: Settings,
    /// The NIs that were asked about.
    pub nis: Vec<NiFacts>,
}

/// What is behind one NI.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NiFacts {
    /// Its NID.
    pub nid: String,
    /// Its interface's name.
    pub interface: String,
    /// Whether its driver uses RDMA.
    pub rdma: bool,
    /// The messages that it may have on their way to one peer.
    pub peer_credits: u32,
    /// The same to one of our own nodes, if that is more.
    pub most_peer_credits: u32,
    /// What the interface's hardware can carry.
    pub link: Link,
    /// For a bond that keeps each connection on one port: how many ports the traffic to one peer can take.
    pub ports_per_peer: Option<u32>,
    /// Those of the interface and the driver.
    pub settings: Settings,
}

impl Facts {
    /// The NI that has this NID.
    pub fn ni(&self, nid: Nid) -> Option<&NiFacts> {
        self.nis.iter().find(|ni| ni.nid.parse().is_ok_and(|own: Nid| own == nid))
    }
}

/// Cuts what a peer sent down to size, and makes its words safe to print.
pub trait Tidy {
    /// Does that in place.
    fn tidy(&mut self);
}

fn cut(text: &mut String, longest: usize) {
    *text = printable(&text[..text.floor_char_boundary(longest)]);
}

impl Tidy for String {
    fn tidy(&mut self) {
        cut(self, LONGEST_NAME);
    }
}

impl<T: Tidy> Tidy for Vec<T> {
    fn tidy(&mut self) {
        self.truncate(MOST_ITEMS);
        self.iter_mut().for_each(T::tidy);
    }
}

impl Tidy for Settings {
    fn tidy(&mut self) {
        let tidy = |(mut key, mut value): (String, String)| {
            key.tidy();
            value.tidy();
            (key, value)
        };
        *self = std::mem::take(self).into_iter().take(MOST_ITEMS).map(tidy).collect();
    }
}

impl Tidy for Facts {
    fn tidy(&mut self) {
        self.name.tidy();
        self.settings.tidy();
        self.nis.truncate(MOST_LINKS);
        self.nis.tidy();
    }
}

impl Tidy for NiFacts {
    fn tidy(&mut self) {
        let Link { rate_bps, port_rate_bps, pcie_bps, pcie_card, rdma_device, .. } = &mut self.link;
        for rate in [rate_bps, port_rate_bps, pcie_bps] {
            rate.take_if(|rate| !(1..10_u64.pow(15)).contains(rate));
        }
        self.ports_per_peer.take_if(|ports| *ports == 0);
        let names = [&mut self.nid, &mut self.interface].into_iter();
        names.chain(pcie_card).chain(rdma_device).for_each(String::tidy);
        self.settings.tidy();
    }
}

impl Tidy for Counter {
    fn tidy(&mut self) {
        self.interface.iter_mut().chain([&mut self.name]).for_each(String::tidy);
    }
}

impl Tidy for Check {
    fn tidy(&mut self) {
        self.id.tidy();
        cut(&mut self.found, LONGEST_SENTENCE);
        cut(&mut self.fix, LONGEST_SENTENCE);
        self.findings.tidy();
    }
}

impl Tidy for Finding {
    fn tidy(&mut self) {
        cut(&mut self.found, LONGEST_SENTENCE);
        cut(&mut self.fix, LONGEST_SENTENCE);
        self.hosts.tidy();
    }
}
