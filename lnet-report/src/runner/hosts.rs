//! What the hosts of a session say about themselves. A host that says nothing fails no run.

use std::time::Duration;

use lnet_core::{Nid, PingReply, ProcessId};
use lnet_facts::Counter;
use lnet_selftest::{
    console::Console,
    inspect::{Facts, NiFacts, Tidy},
    query::{Ask, SelfReport},
    sample::Sample,
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{
    ceiling::{self, End},
    cost::Samples,
    limit::{self, HostLimits},
    network::Network,
};
use crate::{CounterRise, Finding, Host, Report, Role, Run};

const ROUND_TRIPS: usize = 5;
/// A host that has gone must not cost a whole timeout before the run that would find that out.
const COUNTERS_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Hosts<'a> {
    network: &'a Network<'a>,
    /// None without an inspector.
    members: Vec<Member>,
    round_trip: Option<Duration>,
}

struct Member {
    role: Role,
    /// `None` is this process.
    node: Option<PingReply>,
    /// Whether it takes queries.
    speaks: bool,
    facts: Option<Facts>,
}

/// Each member's counters at one moment.
pub(super) type Snapshot = Vec<Option<Vec<Counter>>>;

impl<'a> Hosts<'a> {
    pub(super) async fn ask(network: &'a Network<'a>, rest: &Samples, report: &mut Report) -> Self {
        let mut hosts = Self { network, members: Vec::new(), round_trip: None };
        if network.plan.inspector.is_none() {
            return hosts;
        }
        let mut add = |role, nodes: &[PingReply], samples: &[Option<Sample>]| {
            for (index, sample) in samples.iter().enumerate() {
                let speaks = sample.is_some();
                hosts.members.push(Member {
                    role,
                    node: nodes.get(index).cloned(),
                    speaks,
                    facts: None,
                });
            }
        };
        add(Role::Client, &network.clients, &rest.clients);
        add(Role::Server, &network.servers, &rest.servers);
        let facts = hosts.gather(Ask::Facts, SelfReport::facts, true).await;
        for (member, facts) in hosts.members.iter_mut().zip(facts) {
            let silent = member.node.as_ref().filter(|node| !node.kernel && facts.is_none());
            report.warn(silent.map(|node| format!("{} did not describe its host", node.peer)));
            member.speaks &= facts.is_some();
            member.facts = facts;
        }
        hosts.round_trip = hosts.time_round_trip().await;
        hosts
    }

    /// Whether all servers take queries.
    pub(super) fn servers_speak(&self) -> bool {
        self.members.iter().all(|member| member.role != Role::Server || member.speaks)
    }

    /// Unless the network is `sound`, only this process is asked, so that a failure is told at once.
    pub(super) async fn counters(&self, sound: bool) -> Snapshot {
        self.gather(Ask::Counters, SelfReport::counters, sound).await
    }

    /// Gives a run its counters, ceiling and limit.
    pub(super) async fn explain(&self, run: &mut Run, before: Snapshot, sound: bool) {
        if self.members.is_empty() {
            return;
        }
        let after = self.counters(sound).await;
        let ends: Vec<_> = self.members.iter().map(|member| member.end(run)).collect();
        let mut risen = Vec::new();
        for ((member, end), (before, after)) in
            self.members.iter().zip(&ends).zip(before.iter().zip(&after))
        {
            let (Some(before), Some(after)) = (before, after) else { continue };
            let used = |counter: &&Counter| match &counter.interface {
                Some(name) => end.links.iter().any(|link| link.interface == *name),
                None => end.links.iter().any(|link| !link.rdma),
            };
            let rise = |now: &Counter| {
                let then = before.iter().find(|then| then.name == now.name)?;
                let rise = now.value.checked_sub(then.value).filter(|&rise| rise > 0)?;
                let (name, kind) = (now.name.clone(), now.kind.to_string());
                Some(CounterRise { role: member.role, host: member.name(), name, kind, rise })
            };
            risen.extend(after.iter().filter(used).filter_map(rise));
        }
        if run.driver == Run::SHM {
            risen.retain(|counter| counter.name.contains("@shm"));
        }
        if run.has_label(Run::LOOPBACK) {
            // Both ends have read the same counters.
            let mut seen = std::collections::HashSet::new();
            risen.retain(|counter| seen.insert(counter.name.clone()));
        }
        risen.sort_by_key(|counter| std::cmp::Reverse(counter.rise));
        run.counters = after.iter().any(Option::is_some).then_some(risen);
        run.round_trip_us = self.round_trip.map(|time| time.as_secs_f64() * 1e6);
        if run.size > 0 {
            match ceiling::of(run, &ends) {
                Ok(ceiling) => run.ceiling = Some(ceiling),
                Err(reason) => run.no_ceiling = Some(reason),
            }
        }
        if sound && run.ops > 0 {
            run.limit = Some(limit::of(run, &HostLimits::of(&ends)));
        }
    }

    /// Adds the hosts to the report, with the settings of the links that its runs from `first` used.
    pub(super) async fn record(&self, report: &mut Report, first: usize, sound: bool) {
        let mut findings = vec![None; self.members.len()];
        if self.network.plan.findings {
            findings = self.gather(Ask::Findings, SelfReport::findings, sound).await;
        }
        let known = report.hosts.len();
        let mut taken = vec![false; known];
        for (member, findings) in self.members.iter().zip(findings) {
            let (role, name) = (member.role, member.name());
            let is_it = |&index: &usize| {
                let host: &Host = &report.hosts[index];
                !taken[index] && (host.role, &host.name) == (role, &name)
            };
            let index = (0..known).find(is_it).inspect(|&index| taken[index] = true);
            let index = index.unwrap_or_else(|| {
                let kernel = member.node.as_ref().is_some_and(|node| node.kernel);
                let (nids, settings, findings) = Default::default();
                report.hosts.push(Host { role, name, nids, kernel, settings, findings });
                report.hosts.len() - 1
            });
            let host = &mut report.hosts[index];
            host.nids.extend(member.node.as_ref().map(|node| node.peer.nid.to_string()));
            host.settings.extend(member.facts.iter().flat_map(|facts| facts.settings.clone()));
            for link in report.runs[first..].iter().flat_map(|run| member.end(run).links) {
                host.nids.push(link.nid.clone());
                host.settings.extend(link.settings.clone());
            }
            host.nids.sort();
            host.nids.dedup();
            for finding in findings.iter().flatten().flat_map(Finding::of) {
                if host
                    .findings
                    .iter()
                    .all(|old| (&old.id, &old.found) != (&finding.id, &finding.found))
                {
                    host.findings.push(finding);
                }
            }
        }
    }

    async fn gather<T, F>(&self, ask: Ask, own: fn(SelfReport) -> F, sound: bool) -> Vec<Option<T>>
    where
        T: DeserializeOwned + Tidy + Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let Network { console, plan, stopped, .. } = self.network;
        let brief = matches!(ask, Ask::Counters).then_some(COUNTERS_PATIENCE);
        let console = console.with_timeout(brief.into_iter().fold(plan.timeout, Duration::min));
        let net = self.network.only_net().filter(|_| !matches!(ask, Ask::Findings));
        let ask = |console: Console, (peer, speaks): (Option<ProcessId>, bool)| {
            let (inspector, stopped) = (plan.inspector.clone(), (*stopped).clone());
            async move {
                if let Some(kernel) = peer.and_then(|peer| console.own_kernel(peer)) {
                    return Some(own(SelfReport::of_kernel(kernel, net, inspector)).await);
                }
                match peer {
                    None => Some(own(SelfReport::new(&console.node, net, inspector)).await),
                    Some(peer) if speaks && sound => {
                        stopped.run_until_cancelled(console.query(peer, ask)).await?.ok()
                    }
                    Some(_) => None,
                }
            }
        };
        let whom = |member: &Member| (member.node.as_ref().map(|node| node.peer), member.speaks);
        console.each(self.members.iter().map(whom).collect::<Vec<_>>(), ask).await
    }

    /// Another client's round trip is not the console's.
    async fn time_round_trip(&self) -> Option<Duration> {
        let is_client = self.network.clients.is_empty() || self.network.kernel_client().is_some();
        let server = self.network.servers.first().filter(|_| is_client)?;
        let mut quickest = Duration::MAX;
        for _ in 0..ROUND_TRIPS {
            let started = Instant::now();
            self.network.console.debug(server.peer).await.ok()?;
            quickest = quickest.min(started.elapsed());
        }
        Some(quickest)
    }
}

impl Member {
    fn name(&self) -> String {
        let named = self.facts.as_ref().map(|facts| &facts.name).filter(|name| !name.is_empty());
        let nid = self.node.as_ref().map(|node| node.peer.nid.to_string());
        named.cloned().or(nid).unwrap_or_else(|| "this host".into())
    }

    /// A kernel client does not say which rails it took, so then all count.
    fn end(&self, run: &Run) -> End<'_> {
        let used = |link: &&NiFacts| {
            let Some(rails) = run.rails.as_ref().filter(|rails| !rails.is_empty()) else {
                return true;
            };
            let is_it =
                |nid: &str| nid.parse::<Nid>().is_ok_and(|nid| link.nid.parse().ok() == Some(nid));
            rails
                .iter()
                .any(|rail| is_it(if self.role == Role::Client { &rail.local } else { &rail.peer }))
        };
        let links = self.facts.iter().flat_map(|facts| &facts.nis).filter(used).collect();
        let busy_poll = self.facts.as_ref().is_some_and(|facts| facts.busy_poll);
        End { role: self.role, links, busy_poll }
    }
}
