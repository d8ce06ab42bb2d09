use std::{collections::BTreeSet, sync::Arc, time::Duration};

use lnet_core::{Error, ErrorKind, MAX_PAYLOAD, Rails, Target};
use lnet_selftest::{
    Check, KernelConsole, MOST_BYTES, MOST_CONCURRENCY, MOST_DESTINATIONS, Test, console::Work,
    inspect::Inspector, sample::rails,
};
use serde::{Deserialize, Serialize};

const LONGEST: Duration = Duration::from_secs(30 * 86_400);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// What to measure: each test at each size, on each network that a server is named on.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// The test servers. Those on one network are loaded together, each over all its rails there.
    pub servers: Vec<Target>,
    /// The nodes that generate the load. With none, this node does.
    pub clients: Vec<Target>,
    /// The tests.
    pub tests: Vec<Test>,
    /// The sizes of writes and reads, from 1 byte to 1 MiB.
    pub sizes: Vec<usize>,
    /// Operations in flight from each client to each server, up to 1024. `None` is 8 for writes
    /// and reads, and 1 for pings.
    pub concurrency: Option<usize>,
    /// Several concurrencies, each of which gets a run, in place of that one.
    pub concurrencies: Vec<usize>,
    /// How long each run is measured.
    pub duration: Duration,
    /// How long each runs before that. `None` is a twentieth of the duration, up to a second.
    pub warm_up: Option<Duration>,
    /// The length of each of a run's intervals. `None` is a tenth of the duration, up to a second.
    pub interval: Option<Duration>,
    /// Whether writes and reads run at once, each at the concurrency, as one run for each size.
    pub bidirectional: bool,
    /// How much of the measured data is verified. The warm-up verifies every byte.
    pub check: Check,
    /// How long one operation may take, with its retries.
    pub timeout: Duration,
    /// Whether to take over nodes that are in another console's session.
    pub force: bool,
    /// Whether each run uses every network that reaches the servers, in place of one at a time.
    pub all_rails: bool,
    /// With all rails: whether only the best network that works is used, as by an embedder's messages.
    pub fallback: bool,
    /// With one, this host's kernel LNet is the console in place of the node, and also the client
    /// unless the plan names others.
    #[serde(skip)]
    pub kernel: Option<KernelConsole>,
    /// With one, the report has the hosts, and each run its ceiling, limit and counters.
    #[serde(skip)]
    pub inspector: Option<Arc<dyn Inspector>>,
    /// With an inspector: whether the hosts' findings are gathered.
    pub findings: bool,
    /// With an inspector: whether a bare transfer follows each size of write and read.
    pub raw: bool,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            clients: Vec::new(),
            tests: vec![Test::Write, Test::Read, Test::Ping],
            sizes: vec![4 << 10, MAX_PAYLOAD],
            concurrency: None,
            concurrencies: Vec::new(),
            duration: Duration::from_secs(2),
            warm_up: None,
            interval: None,
            bidirectional: false,
            check: Check::None,
            timeout: Duration::from_secs(10),
            force: false,
            all_rails: false,
            fallback: false,
            kernel: None,
            inspector: None,
            findings: false,
            raw: false,
        }
    }
}

impl Plan {
    /// Spreads each run over every network: see [`Plan::all_rails`](#structfield.all_rails).
    #[must_use]
    pub fn with_all_rails(self) -> Self {
        Self { all_rails: true, ..self }
    }

    pub(super) fn rails(&self) -> Rails {
        rails(self.all_rails, self.fallback)
    }

    /// Whether every client loads every server, whatever networks they are named on.
    pub(super) fn crosses_networks(&self) -> bool {
        let meets = |client: &Target| self.servers.iter().any(|s| s.nid.net() == client.nid.net());
        self.all_rails || !self.clients.iter().any(meets)
    }

    /// The runs on one network, each with the concurrency that is asked for.
    pub(super) fn steps(&self) -> Vec<(Work, usize)> {
        let steps =
            |work: Work| self.concurrencies_for(work.test).into_iter().map(move |n| (work, n));
        self.work().into_iter().flat_map(steps).collect()
    }

    pub(super) fn work(&self) -> Vec<Work> {
        let mut all = Vec::new();
        for &test in &self.tests {
            let test = if self.bidirectional && test == Test::Read { Test::Write } else { test };
            let sized = self.sizes.iter().map(|&size| Work { test, size, check: self.check });
            for work in if test == Test::Ping { vec![Work::PING] } else { sized.collect() } {
                if !all.contains(&work) {
                    all.push(work);
                }
            }
        }
        all
    }

    /// What runs at once in the run for `work`.
    pub(super) fn directions(&self, work: Work) -> Vec<Work> {
        let back = Work { test: Test::Read, ..work };
        if self.bidirectional && work.test == Test::Write { vec![work, back] } else { vec![work] }
    }

    pub(super) fn interval_time(&self) -> Duration {
        self.interval
            .unwrap_or((self.duration / 10).min(Duration::from_secs(1)))
            .max(SHORTEST_INTERVAL)
    }

    /// In rising order.
    fn concurrencies_for(&self, test: Test) -> Vec<usize> {
        let usual = self.concurrency.unwrap_or(if test == Test::Ping { 1 } else { 8 });
        let all = BTreeSet::from_iter(self.concurrencies.iter().copied());
        if all.is_empty() { vec![usual] } else { all.into_iter().collect() }
    }

    pub(super) fn warm_up_time(&self) -> Duration {
        self.warm_up.unwrap_or((self.duration / 20).min(Duration::from_secs(1)))
    }

    /// Says what is wrong with the plan, as [`run`](crate::run) would, without sending anything.
    pub fn check(&self) -> Result<(), Error> {
        if self.servers.is_empty() || self.work().is_empty() {
            return invalid(
                "there is nothing to measure".into(),
                "name a server, a test and a size",
            );
        }
        if let Some(size) = self.sizes.iter().find(|size| !(1..=MAX_PAYLOAD).contains(size)) {
            return invalid(format!("a size of {size} bytes is out of range"), "use 1 to 1M");
        }
        let counts = self.concurrencies_for(Test::Read);
        if let Some(count) = counts.iter().find(|n| !(1..=MOST_CONCURRENCY as usize).contains(n)) {
            return invalid(format!("a concurrency of {count} is out of range"), "use 1 to 1024");
        }
        let times = [self.duration, self.timeout];
        if times.contains(&Duration::ZERO)
            || times.iter().chain(&self.warm_up).chain(&self.interval).any(|&t| t > LONGEST)
        {
            return invalid(
                "a time is out of range".into(),
                "use more than 0, and at most 30 days",
            );
        }
        if self.servers.len().max(self.clients.len()) > MOST_DESTINATIONS {
            return invalid("there are too many nodes".into(), "name at most 341 on each side");
        }
        let reads = self.work().into_iter().flat_map(|work| self.directions(work));
        let reads = reads.filter(|work| work.test == Test::Read);
        let on_net = |server: &Target| {
            let together = |other: &&Target| self.all_rails || other.nid.net() == server.nid.net();
            self.servers.iter().filter(together).count()
        };
        let units = counts[counts.len() - 1] * self.servers.iter().map(on_net).max().unwrap_or(0);
        if reads.into_iter().any(|work| work.size * units > MOST_BYTES) {
            return invalid(
                format!("{units} reads in flight would need more than 4 GiB"),
                "lower the concurrency",
            );
        }
        Ok(())
    }

    /// Clients that are all on other networks than the servers need routes. A console that has
    /// none is taken for a sign that there are none.
    pub(super) fn check_partners(&self, routed: bool) -> Result<(), Error> {
        if self.all_rails || (routed && self.crosses_networks()) {
            return Ok(());
        }
        let lacks = |nodes: &[Target], node: &Target| {
            nodes.iter().all(|other| other.nid.net() != node.nid.net())
        };
        let lone_server = self.servers.iter().find(|server| lacks(&self.clients, server));
        let lone_client = self.clients.iter().find(|client| lacks(&self.servers, client));
        match lone_server.filter(|_| !self.clients.is_empty()).or(lone_client) {
            Some(lone) => invalid(
                format!("{lone} has no partner on network {}", lone.nid.net()),
                "name a client and a server on each network",
            ),
            None => Ok(()),
        }
    }
}

fn invalid(cause: String, fix: &str) -> Result<(), Error> {
    Err(Error::new(ErrorKind::InvalidInput, cause).with_fix(fix))
}
