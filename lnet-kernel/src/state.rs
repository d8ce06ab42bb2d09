//! The kernel's NIs, peers and routes, from `lnetctl`'s listings.

use std::str::FromStr;

use lnet_core::{Net, Nid};
use serde_json::Value;

/// The health of an NI that has had no failure lately.
const FULL_HEALTH: u16 = 1000;

/// What a kernel LNet is doing now.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct State {
    /// Its NIs, the primary first, without `0@lo`.
    pub nis: Vec<Ni>,
    /// The peers that it knows.
    pub peers: Vec<Peer>,
    /// Its routes.
    pub routes: Vec<Route>,
    /// Whether it is a router.
    pub forwarding: bool,
    /// Whether it discovers its peers' other NIDs.
    pub discovery: bool,
    /// Each size of a router's buffers, with the fewest that were ever free. Below zero, that many
    /// messages were waiting for one.
    pub fewest_buffers: Vec<(String, i32)>,
}

/// One of the kernel's own network interfaces.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ni {
    /// Its NID.
    pub nid: Nid,
    /// The name of its interface.
    pub interface: String,
    /// Whether it is up, and its device has reported no fatal error.
    pub is_up: bool,
    /// From 0 to 1000.
    pub health: u16,
    /// The messages that it has sent.
    pub sent: u32,
    /// The messages that it has received.
    pub received: u32,
    /// The sends that failed.
    pub errors: u64,
    /// The sends that it may have in progress.
    pub credits: u32,
    /// Those that it may have in progress to one peer NI.
    pub peer_credits: u32,
    /// Its free credits, and the fewest that were ever free, where debugfs tells. Below zero, that
    /// many messages are waiting.
    pub free_credits: Option<[i32; 2]>,
    /// Its tunables and those of its driver, by name.
    pub tunables: Vec<(String, String)>,
}

/// A node that the kernel has talked to, or was told about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Peer {
    /// The NID that names it as a whole.
    pub primary: Nid,
    /// Its network interfaces.
    pub nis: Vec<PeerNi>,
}

/// One of a peer's network interfaces.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PeerNi {
    /// Its NID.
    pub nid: Nid,
    /// From 0 to 1000.
    pub health: u16,
    /// The messages that were sent to it.
    pub sent: u32,
    /// The messages that came from it.
    pub received: u32,
    /// The sends to it that failed.
    pub errors: u64,
    /// The sends to it that may be in progress.
    pub credits: u32,
    /// Its free credits, and the fewest that were ever free. Below zero, that many messages are waiting.
    pub free_credits: [i32; 2],
}

/// A way to a remote network.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Route {
    /// The remote network.
    pub net: Net,
    /// The router.
    pub gateway: Nid,
    /// Whether the kernel would use it.
    pub is_up: bool,
}

impl State {
    /// Reads the listings of `net show -v 4`, `peer show -v 4`, `route show -v`, `routing show` and
    /// `global show`, in any order, and the text of debugfs's `lnet/nis`.
    pub fn from_listings(listings: &[Value], nis_file: &str) -> Self {
        let section =
            |name| listings.iter().find_map(|listing| listing.get(name)).unwrap_or(&Value::Null);
        let nis = items(section("net")).flat_map(|net| items(&net["local NI(s)"]));
        let pools =
            items(section("routing")).filter_map(Value::as_object).flat_map(|it| it.values());
        let pools = pools.filter_map(Value::as_object).flatten();
        Self {
            nis: nis.filter_map(|ni| Ni::read(ni, nis_file)).collect(),
            peers: items(section("peer")).filter_map(Peer::read).collect(),
            routes: items(section("route")).filter_map(Route::read).collect(),
            forwarding: items(section("routing")).any(|item| number(&item["enable"]) != 0),
            discovery: number(&section("global")["discovery"]) != 0,
            fewest_buffers: pools
                .map(|(size, pool)| (size.clone(), number(&pool["mincredits"])))
                .collect(),
        }
    }
}

impl Ni {
    fn read(item: &Value, nis_file: &str) -> Option<Self> {
        let nid: Nid = parse(&item["nid"]).filter(|&nid| nid != Nid::LOOPBACK)?;
        let health = &item["health stats"];
        let tunables =
            ["tunables", "lnd tunables"].into_iter().filter_map(|key| item[key].as_object());
        Some(Self {
            nid,
            interface: item["interfaces"]["0"].as_str().unwrap_or_default().into(),
            is_up: item["status"] == "up" && number(&health["fatal_error"]) == 0,
            health: health_of(item),
            sent: number(&item["statistics"]["send_count"]) as u32,
            received: number(&item["statistics"]["recv_count"]) as u32,
            errors: sum(
                health,
                &["interrupts", "dropped", "aborted", "no route", "timeouts", "error"],
            ),
            credits: number(&item["tunables"]["credits"]) as u32,
            peer_credits: number(&item["tunables"]["peer_credits"]) as u32,
            free_credits: free_credits(nid, nis_file),
            tunables: tunables
                .flatten()
                .map(|(name, value)| (name.clone(), value.to_string()))
                .collect(),
        })
    }
}

impl Peer {
    fn read(item: &Value) -> Option<Self> {
        let nis = items(&item["peer ni"]).filter_map(PeerNi::read).collect();
        Some(Self {
            primary: parse(&item["primary nid"]).filter(|&nid| nid != Nid::LOOPBACK)?,
            nis,
        })
    }
}

impl PeerNi {
    fn read(item: &Value) -> Option<Self> {
        Some(Self {
            nid: parse(&item["nid"])?,
            health: health_of(item),
            sent: number(&item["statistics"]["send_count"]) as u32,
            received: number(&item["statistics"]["recv_count"]) as u32,
            errors: sum(&item["health stats"], &["dropped", "timeout", "error", "network timeout"]),
            credits: number(&item["max_ni_tx_credits"]) as u32,
            free_credits: ["available_tx_credits", "min_tx_credits"].map(|key| number(&item[key])),
        })
    }
}

impl Route {
    fn read(item: &Value) -> Option<Self> {
        let is_up = item["state"] == "up";
        Some(Self { net: parse(&item["net"])?, gateway: parse(&item["gateway"])?, is_up })
    }
}

/// The file has a line for each CPU partition of an NI, which ends in these two counts. The
/// partition that is worst off stands for the NI.
fn free_credits(nid: Nid, nis_file: &str) -> Option<[i32; 2]> {
    let counts = |line: &str| {
        let [first, .., now, fewest] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        (first.parse::<Nid>().ok()? == nid).then_some([now.parse().ok()?, fewest.parse().ok()?])
    };
    nis_file.lines().filter_map(counts).reduce(|[a, b]: [i32; 2], [c, d]| [a.min(c), b.min(d)])
}

fn health_of(item: &Value) -> u16 {
    item["health stats"]["health value"].as_u64().map_or(FULL_HEALTH, |value| value as u16)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn parse<T: FromStr>(value: &Value) -> Option<T> {
    value.as_str()?.parse().ok()
}

/// Counts have 32 bits. Lustre 2.17 prints the negative ones as if they had no sign.
fn number(value: &Value) -> i32 {
    value.as_i64().unwrap_or(0) as i32
}

fn sum(map: &Value, keys: &[&str]) -> u64 {
    keys.iter().map(|key| u64::from(number(&map[key]) as u32)).sum()
}
