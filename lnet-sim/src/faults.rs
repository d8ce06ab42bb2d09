//! What goes wrong, and for how long.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use lnet_core::{FaultRule, Nid};
use tokio::time::{Instant, sleep};

use crate::{
    cluster::Cluster,
    journal::{pick, up_to},
    network::Condition,
    workload::Workload,
};

/// The faults that a run draws from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    /// None. No operation may fail.
    Calm,
    /// Nodes freeze for a few seconds and links are slow. Still no operation may fail.
    Slow,
    /// All of them.
    Storm,
}

#[derive(Clone, Debug, Hash)]
enum Fault {
    LinkDown(Nid),
    BlackHole(Nid),
    Loss(Nid, u32),
    Delay(Nid, Duration),
    /// The link's connections break, and it works again at once.
    Reset(Nid),
    /// These links reach only each other.
    Partition(u64, Vec<Nid>),
    Freeze(usize),
    /// The process dies, and its host resets its connections.
    Kill(usize),
    /// The whole host goes without a word.
    PowerOff(usize),
    /// A fault rule drops one message in so many.
    DropRule(usize, u32),
    DelayRule(usize, Duration),
}

/// Puts faults in for `period`. All have healed when it returns.
pub(crate) async fn rage(workload: &Arc<Workload>, weather: Weather, period: Duration) {
    let cluster = &workload.cluster;
    let mut rng = cluster.journal.rng();
    let count = if weather == Weather::Calm { 0 } else { rng.usize(1..=12) + cluster.len() / 10 };
    let mut tasks = Vec::new();
    for _ in 0..count {
        let (fault, workload) = (Fault::generate(&mut rng, cluster, weather), workload.clone());
        let start = up_to(&mut rng, period);
        let longest = pick(&mut rng, &[period / 50, period / 5, period]);
        let length = up_to(&mut rng, longest).min(period - start);
        tasks.push(tokio::spawn(async move {
            sleep(start).await;
            let journal = &workload.cluster.journal;
            journal.tally().faults += 1;
            journal.record("fault", &fault);
            fault.last_for(length, &workload).await;
            journal.record("healed", &fault);
        }));
    }
    sleep(period).await;
    for task in tasks {
        let _ = task.await;
    }
}

impl Fault {
    fn generate(rng: &mut Rng, cluster: &Cluster, weather: Weather) -> Self {
        let hosts = &cluster.topology.hosts;
        let routers = hosts.iter().take_while(|host| host.is_router).count();
        if weather == Weather::Slow {
            // A gateway that stops answering is meant to be given up, so those do not freeze.
            let host = rng.usize(routers..hosts.len());
            let delay = Self::Delay(pick(rng, &hosts[host].nids), Duration::from_millis(20));
            return if rng.u8(..4) == 0 { delay } else { Self::Freeze(host) };
        }
        // However many hosts there are, the routers get their share.
        let among = if routers > 0 && rng.usize(..4 + hosts.len() / 200) == 0 {
            routers
        } else {
            hosts.len()
        };
        let host = rng.usize(..among);
        let nid = pick(rng, &hosts[host].nids);
        match rng.u8(..13) {
            0 | 1 => Self::LinkDown(nid),
            2 | 3 => Self::BlackHole(nid),
            4 => Self::Loss(nid, pick(rng, &[1, 10, 40])),
            5 => Self::Delay(nid, up_to(rng, Duration::from_millis(800))),
            6 => Self::Reset(nid),
            7 => {
                let one_network = rng.bool().then_some(nid.net());
                let inside = hosts[host..].iter().take(rng.usize(1..=8));
                let nids = inside.flat_map(|host| host.nids.iter().copied());
                let nids = nids.filter(|nid| one_network.is_none_or(|net| net == nid.net()));
                Self::Partition(rng.u64(..), nids.collect())
            }
            8 => Self::Freeze(host),
            9 => Self::Kill(host),
            10 => Self::PowerOff(host),
            11 => Self::DropRule(host, pick(rng, &[1, 3, 20])),
            _ => Self::DelayRule(host, up_to(rng, Duration::from_secs(2))),
        }
    }

    async fn last_for(&self, length: Duration, workload: &Arc<Workload>) {
        let cluster = &workload.cluster;
        self.set_links(cluster, true);
        match *self {
            Self::Reset(nid) => {
                cluster.network.link(nid).port().inspect(|port| port.reset());
            }
            Self::Kill(host) | Self::PowerOff(host) => {
                let was_running = cluster.crash(host);
                sleep(length).await;
                if was_running {
                    cluster.boot(host).await;
                    workload.offer_again(host);
                }
            }
            Self::DropRule(host, one_in) => {
                apply(cluster, host, FaultRule::drop().one_in(one_in), length).await;
            }
            Self::DelayRule(host, delay) => {
                apply(cluster, host, FaultRule::delay(delay).one_in(2), length).await;
            }
            _ => sleep(length).await,
        }
        self.set_links(cluster, false);
    }

    fn set_links(&self, cluster: &Cluster, on: bool) {
        let nids = match self {
            Self::LinkDown(nid)
            | Self::BlackHole(nid)
            | Self::Loss(nid, _)
            | Self::Delay(nid, _) => std::slice::from_ref(nid),
            Self::Partition(_, nids) => nids,
            Self::Freeze(host) | Self::PowerOff(host) => &cluster.topology.hosts[*host].nids,
            _ => return,
        };
        for &nid in nids {
            let link = cluster.network.link(nid);
            self.change(&mut link.condition.lock(), on);
            if let (Self::LinkDown(_), Some(port)) = (self, link.port()) {
                port.report_carrier();
            }
        }
    }

    fn change(&self, condition: &mut Condition, on: bool) {
        let count = |count: &mut u32, by| *count = if on { *count + by } else { *count - by };
        match *self {
            Self::LinkDown(_) => count(&mut condition.down, 1),
            Self::BlackHole(_) | Self::PowerOff(_) => count(&mut condition.dark, 1),
            Self::Freeze(_) => {
                count(&mut condition.frozen, 1);
                condition.thawed = Some(Instant::now());
            }
            Self::Loss(_, percent) => count(&mut condition.loss_percent, percent),
            Self::Delay(_, delay) if on => condition.delay += delay,
            Self::Delay(_, delay) => condition.delay -= delay,
            Self::Partition(id, _) if on => _ = condition.partitions.insert(id),
            Self::Partition(id, _) => _ = condition.partitions.remove(&id),
            _ => {}
        }
    }
}

async fn apply(cluster: &Cluster, host: usize, rule: FaultRule, length: Duration) {
    let handle = cluster.node(host).map(|node| node.add_fault(rule));
    sleep(length).await;
    handle.inspect(|handle| handle.remove());
}
