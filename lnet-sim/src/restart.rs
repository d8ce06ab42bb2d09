//! An o2ib server restarts, and all of its clients dial it at once.

use std::{fmt, sync::Arc, time::Duration};

use fastrand::Rng;
use lnet_core::{Node, Pid, ProcessId};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    Sabotage, Tally, cluster::Cluster, journal::Journal, scenario::in_virtual_time,
    topology::Topology,
};

/// A node's default.
const TIMEOUT: Duration = Duration::from_secs(50);

/// The run, before it starts.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Restart {
    /// Decides when each client dials, and which packets are lost.
    pub seed: u64,
    /// At most 65,535.
    pub clients: usize,
    /// A bug that is put in on purpose.
    pub sabotage: Option<Sabotage>,
}

/// What became of the one ping that each client sent after the restart.
#[derive(Debug)]
pub struct Recovery {
    /// The errors of those that failed.
    pub failures: Vec<String>,
    /// When the last one ended.
    pub slowest: Duration,
    /// It includes the requests and answers that were dropped.
    pub tally: Tally,
}

impl Restart {
    /// Connects the clients one by one, and then restarts their server.
    pub fn run(self) -> Recovery {
        in_virtual_time(self.seed, move || self.play())
    }

    async fn play(self) -> Recovery {
        let journal = Arc::new(Journal::new(Rng::with_seed(self.seed), self.sabotage));
        let cluster =
            Cluster::start(journal.clone(), Topology::of_one_fabric(self.clients + 1)).await;
        let server = ProcessId::new(cluster.topology.hosts[0].nids[0], Pid::LUSTRE);
        let clients: Vec<_> = (1..cluster.len()).filter_map(|host| cluster.node(host)).collect();
        let mut newcomers = clients.clone();
        while !newcomers.is_empty() {
            let failed =
                ping_all(&newcomers, server, |index| Duration::from_millis(3 * index)).await;
            assert!(failed.len() < newcomers.len(), "no client can connect: {}", failed[0].1);
            newcomers = failed.into_iter().map(|(client, _)| client).collect();
        }

        cluster.crash(0);
        sleep(Duration::from_secs(1)).await;
        cluster.boot(0).await;
        let (mut rng, restarted) = (journal.rng(), Instant::now());
        let failed = ping_all(&clients, server, |_| Duration::from_millis(rng.u64(..10))).await;
        let (slowest, tally) = (restarted.elapsed(), *journal.tally());
        cluster.shut_down().await;
        Recovery { failures: failed.into_iter().map(|(_, error)| error).collect(), slowest, tally }
    }
}

async fn ping_all(
    clients: &[Node],
    server: ProcessId,
    mut delay: impl FnMut(u64) -> Duration,
) -> Vec<(Node, String)> {
    let mut pings = JoinSet::new();
    for (index, client) in (0..).zip(clients) {
        let (client, delay) = (client.clone(), delay(index));
        pings.spawn(async move {
            sleep(delay).await;
            let error = client.ping(server, TIMEOUT).await.err()?;
            Some((client, error.to_string()))
        });
    }
    pings.join_all().await.into_iter().flatten().collect()
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { failures, slowest, tally } = self;
        write!(
            f,
            "{} clients failed, and the last ping ended after {slowest:.1?}; {} handshake packets were dropped",
            failures.len(),
            tally.dropped_handshakes
        )?;
        failures.first().map_or(Ok(()), |first| write!(f, "\n  the first failure: {first}"))
    }
}
