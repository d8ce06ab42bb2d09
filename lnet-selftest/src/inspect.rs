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

use crate::{Finding, text::plain};

/// What is kept of a peer's answer.
pub(crate) const MOST_LINKS: usize = 16;
const MOST_ITEMS: usize = 512;
const LONGEST_NAME: usize = 200;
const LONGEST_SENTENCE: usize = 2000;

pub type Settings = BTreeMap<String, String>;
pub type Transfer = Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>;
/// Told of bytes as they are known to have arrived, at the one end that can know. 0 starts the clock.
pub type Confirm = Arc<dyn Fn(u64) + Send + Sync>;

/// The first three may block.
pub trait Inspector: Debug + Send + Sync {
    /// Adds to `facts`, which has a link for each of `nis` already.
    fn describe(&self, nis: &[Interface], facts: &mut Facts);

    fn counters(&self, nis: &[Interface]) -> Vec<Counter>;

    fn findings(&self, nis: &[Interface]) -> Vec<Finding>;

    /// Opens a port on `ni` for one bare transfer with `peer`. Dropping the transfer closes it.
    fn listen(
        &self,
        ni: &Interface,
        peer: IpAddr,
        flow: Flow,
        confirm: Confirm,
    ) -> Result<(u16, Transfer), Error>;

    fn connect(&self, ni: &Interface, peer: SocketAddr, flow: Flow, confirm: Confirm) -> Transfer;
}

/// One end's part in a transfer that bypasses LNet.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Flow {
    /// The end that connects must show it.
    pub token: u64,
    pub sends: bool,
    pub size: usize,
    /// Writes in flight, where the transport has such a thing.
    pub depth: usize,
    pub ms: u32,
}

impl Flow {
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.ms.into())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// The host's name.
    pub name: String,
    /// Its threads spin, so their CPU time says nothing of their load.
    pub busy_poll: bool,
    /// The CPUs that the process may use.
    pub cpus: Option<usize>,
    pub settings: Settings,
    pub links: Vec<Link>,
}

/// What is behind one NI.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Link {
    pub nid: String,
    pub interface: String,
    pub rdma: bool,
    pub peer_credits: u32,
    /// The same to one of our own nodes, if that is more.
    pub most_peer_credits: u32,
    pub mtu: Option<u32>,
    /// The RDMA port's active MTU.
    pub path_mtu: Option<u32>,
    pub infiniband: bool,
    /// The rate after line coding, if it is a real one.
    pub bits_per_s: Option<f64>,
    /// For a bond: the most that one connection gets, and how many it takes to each peer.
    pub spread: Option<Spread>,
    pub pcie: Option<Pcie>,
    pub settings: Settings,
}

/// How a bond that keeps each connection on one port spreads the traffic to one peer.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Spread {
    pub port_bits_per_s: f64,
    /// The most ports that it can take.
    pub ports_per_peer: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pcie {
    /// The ports of one card share it.
    pub card: Option<String>,
    /// The rate of all lanes, after line coding.
    pub bits_per_s: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Counter {
    /// `None` if it is the whole host's.
    pub interface: Option<String>,
    pub name: String,
    /// `drop`, `error`, `pause`, `congestion` or `retry`.
    pub kind: String,
    pub value: u64,
}

impl Counter {
    /// Whether it rises by one or more for each packet that this host has to send again.
    pub(crate) fn counts_resent_packets(&self) -> bool {
        self.kind == "retry" && (self.interface.is_some() || self.name == "tcp.RetransSegs")
    }
}

impl Facts {
    pub fn link(&self, nid: Nid) -> Option<&Link> {
        self.links.iter().find(|link| link.nid.parse().is_ok_and(|own: Nid| own == nid))
    }
}

/// Cuts what a peer sent down to size, and makes its words safe to print.
pub(crate) trait Tidy {
    fn tidy(&mut self);
}

fn cut(text: &mut String, longest: usize) {
    *text = plain(&text[..text.floor_char_boundary(longest)]);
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
        self.links.truncate(MOST_LINKS);
        self.links.tidy();
    }
}

impl Tidy for Link {
    fn tidy(&mut self) {
        let is_rate = |bits_per_s: f64| (1.0..1e15).contains(&bits_per_s);
        self.bits_per_s.take_if(|rate| !is_rate(*rate));
        self.spread
            .take_if(|spread| !is_rate(spread.port_bits_per_s) || spread.ports_per_peer == 0);
        self.pcie.take_if(|pcie| !is_rate(pcie.bits_per_s));
        let card = self.pcie.as_mut().and_then(|pcie| pcie.card.as_mut());
        let names = [&mut self.nid, &mut self.interface].into_iter();
        names.chain(card).for_each(String::tidy);
        self.settings.tidy();
    }
}

impl Tidy for Counter {
    fn tidy(&mut self) {
        self.interface.iter_mut().chain([&mut self.name, &mut self.kind]).for_each(String::tidy);
    }
}

impl Tidy for Finding {
    fn tidy(&mut self) {
        self.id.tidy();
        self.status.tidy();
        self.fix.iter_mut().chain([&mut self.found]).for_each(|text| cut(text, LONGEST_SENTENCE));
    }
}
