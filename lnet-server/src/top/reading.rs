//! What a running node tells `lnet top` about itself.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    sync::LazyLock,
    time::{Duration, Instant},
};

use lnet_core::{Node, PathInfo, ProcessId};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

/// The most peers that one reading pings. The busiest come first.
const MOST_PINGS: usize = 64;
const PING_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) fn now_s() -> f64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_secs_f64()
}

/// A node's counters, credits, round trips and health at one moment.
#[derive(Serialize, Deserialize)]
pub struct Reading {
    pub(super) pid: u32,
    /// By the node's own clock.
    pub(super) time_s: f64,
    pub(super) nis: Vec<Entry>,
    pub(super) peers: Vec<Entry>,
    /// For the kernel's LNet, all that it has sent and received.
    pub(super) kernel_bytes: Option<[u64; 2]>,
}

/// An NI, or the path from one NI to one peer.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Entry {
    /// The NI's NID, or the peer.
    pub(super) name: String,
    /// The NI's interface, or the NID from which the peer is reached. For a kernel's peer, its primary NID.
    pub(super) through: String,
    pub(super) sent_bytes: Option<u64>,
    pub(super) received_bytes: Option<u64>,
    /// The messages that were sent and received, which a kernel gives in place of the bytes.
    #[serde(skip)]
    pub(super) messages: Option<[u32; 2]>,
    pub(super) errors: u64,
    /// An NI's is the median of its peers'.
    pub(super) round_trip_us: Option<f64>,
    pub(super) credits_in_use: usize,
    pub(super) credits: Option<u32>,
    pub(super) waiting: usize,
    pub(super) health: u16,
    pub(super) trouble: Option<String>,
}

impl Reading {
    /// Whether `next` is a later reading. The clock of a node that has restarted begins again.
    pub fn is_before(&self, next: &Self) -> bool {
        self.time_s < next.time_s
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a reading has only string keys")
    }

    pub(crate) async fn take(node: &Node) -> Self {
        let round_trips = round_trips(node).await;
        let (nis, mut paths, time_s) = (node.interfaces(), node.paths(), now_s());
        // A client that has exited leaves a failed path behind, which is no fault.
        paths.retain(|path| path.connected || !path.peer.pid.is_user());
        // Nor is there anything to show of a path that was never tried.
        paths.retain(|path| {
            path.connected || path.failure.is_some() || path.sent_bytes + path.errors > 0
        });
        let mut this = Self {
            pid: node.pid().get(),
            time_s,
            nis: Vec::new(),
            peers: Vec::new(),
            kernel_bytes: None,
        };
        for ni in nis {
            let entry = |path: &PathInfo| Entry {
                name: path.peer.to_string(),
                through: path.local.to_string(),
                sent_bytes: Some(path.sent_bytes),
                received_bytes: Some(path.received_bytes),
                messages: None,
                errors: path.errors,
                round_trip_us: round_trips.get(&path.peer).copied(),
                credits_in_use: path.credits_in_use,
                credits: Some(path.credits),
                waiting: path.waiting,
                health: if ni.down.is_some() { 0 } else { path.health },
                trouble: ni
                    .down
                    .as_ref()
                    .or(path.failure.as_ref())
                    .map(|error| error.cause().into()),
            };
            let own = paths.iter().filter(|path| path.local == ni.interface.nid());
            let peers: Vec<_> = own.map(entry).collect();
            let mut times: Vec<_> = peers.iter().filter_map(|peer| peer.round_trip_us).collect();
            times.sort_by(f64::total_cmp);
            let best = peers.iter().map(|peer| peer.health).max().unwrap_or(PathInfo::FULL_HEALTH);
            this.nis.push(Entry {
                name: ni.interface.nid().to_string(),
                through: ni.interface.name().into(),
                sent_bytes: Some(ni.statistics.sent_bytes),
                received_bytes: Some(ni.statistics.received_bytes),
                messages: None,
                errors: ni.statistics.errors + ni.statistics.timeouts,
                round_trip_us: times.get(times.len() / 2).copied(),
                credits_in_use: peers.iter().map(|peer| peer.credits_in_use).sum(),
                credits: ni.transport.credits,
                waiting: peers.iter().map(|peer| peer.waiting).sum(),
                health: if ni.down.is_some() { 0 } else { best },
                trouble: ni.down.as_ref().map(|error| error.cause().into()),
            });
            this.peers.extend(peers);
        }
        this
    }
}

/// Only peers that are connected are pinged, so that watching dials nobody.
async fn round_trips(node: &Node) -> BTreeMap<ProcessId, f64> {
    let mut paths = node.paths();
    paths.retain(|path| path.connected);
    paths.dedup_by_key(|path| path.peer);
    paths.sort_by_key(|path| Reverse((path.load, path.sent_bytes + path.received_bytes)));
    let mut pings = JoinSet::new();
    for &PathInfo { peer, .. } in paths.iter().take(MOST_PINGS) {
        let node = node.clone();
        pings.spawn(async move { node.ping(peer, PING_TIMEOUT).await });
    }
    let replies = pings.join_all().await.into_iter().flatten();
    replies.map(|reply| (reply.peer, reply.round_trip.as_secs_f64() * 1e6)).collect()
}
