//! The test node that each rank of a Slurm step runs.

use std::{future::Future, net::IpAddr};

use lnet::{
    Error, Nid, Node, Pid, ProcessId,
    driver::Interface,
    selftest::{
        Agent,
        survey::{Member, Report},
    },
};

use super::{
    Survey, conduct,
    fabric::{Fabric, Offer},
    link::Entry,
    slurm::Step,
};
use crate::{arguments::Common, identity, setup::Setup};

pub(super) struct Rank {
    setup: Result<Setup, Error>,
    nis: Vec<(Interface, Offer)>,
    running: Option<(Node, ProcessId)>,
    agent: Option<Agent>,
}

impl Rank {
    /// A rank that cannot run is still a rank, so that it can say why.
    pub(super) async fn new(common: Common, quiet: bool) -> Self {
        let setup = Setup::new(common, quiet).await;
        let mut nis = Vec::new();
        if let Ok(Setup { configured, host, .. }) = &setup {
            let usable = || {
                let mut all = [host.o2ib().unwrap_or_default(), host.tcp()].concat();
                all.retain(|ni| !ni.nid().ip().is_loopback());
                all
            };
            for ni in configured.clone().unwrap_or_else(usable) {
                let offer = Offer::new(&ni, configured.is_some());
                nis.push((ni, offer));
            }
        }
        Self { setup, nis, running: None, agent: None }
    }

    pub(super) fn offers(&self) -> Result<Vec<Offer>, Error> {
        self.setup.as_ref().map_err(Error::clone)?;
        Ok(self.nis.iter().map(|(_, offer)| offer.clone()).collect())
    }

    /// Listens on `fabric`, under any free PID, so that jobs can share a host.
    pub(super) async fn start(&mut self, fabric: &Fabric) -> Entry {
        let setup = self.setup.as_ref().map_err(Error::to_string)?;
        let first = self.nis.iter().find(|(_, offer)| offer.fabric == *fabric);
        let (first, _) = first.ok_or_else(|| format!("it has no interface up for {fabric}"))?;
        let nis = match (&setup.configured, fabric.subnet) {
            (Some(configured), _) => configured.clone(),
            (None, Some(subnet)) => {
                setup.host.rails(first.clone(), Nid::new(subnet.network(), first.nid().net()))
            }
            (None, None) => vec![first.clone()],
        };
        let node = identity::start_anywhere(setup, &nis).await.map_err(|e| e.to_string())?;
        let id = ProcessId::new(first.nid(), node.pid());
        self.running = Some((node, id));
        Ok(id.to_string())
    }

    /// Other jobs share the subnet, and may share the hosts, so only these processes are trusted.
    pub(super) fn obey(&mut self, consoles: &[(IpAddr, u32)]) -> Entry {
        let setup = self.setup.as_ref().map_err(Error::to_string)?;
        let (node, id) = self.running.as_ref().ok_or("its node has not started")?;
        let mut options = lnet::agent_options(&setup.config);
        options.only_processes =
            Some(consoles.iter().map(|&(address, pid)| (address, Pid::new(pid))).collect());
        self.agent = Some(Agent::start(node, options).map_err(|error| error.to_string())?);
        Ok(id.to_string())
    }

    /// Surveys the step's nodes, with this rank's as the console.
    pub(super) async fn conduct(
        &self,
        step: &Step,
        arguments: &Survey,
        entries: &[Entry],
        stop: impl Future<Output = ()>,
    ) -> Result<Report, Error> {
        let (node, _) = self.running.as_ref().ok_or_else(Error::shut_down)?;
        let member = |(name, entry): (&String, &Entry)| Member {
            name: name.clone(),
            target: entry.clone().and_then(|id| id.parse().map_err(|e: Error| e.to_string())),
        };
        let members: Vec<_> = step.nodes.iter().zip(entries).map(member).collect();
        let plan = arguments.plan(members.iter().map(|member| &member.name))?;
        conduct(node, &plan, &members, stop).await
    }

    pub(super) async fn stop(self) {
        drop(self.agent);
        if let Some((node, _)) = self.running {
            node.shutdown().await;
        }
    }
}
