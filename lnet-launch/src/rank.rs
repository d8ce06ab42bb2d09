//! The test node that each follower runs.

use std::net::IpAddr;

use lnet_config::Config;
use lnet_core::{Error, ErrorKind, Nid, Node, Pid, ProcessId, driver::Interface};
use lnet_doctor::Inspector;
use lnet_selftest::Agent;
use lnet_setup::{Options, Setup, identity};

use crate::{
    fabric::{Fabric, Offer},
    message::Hello,
};

pub(crate) struct Rank {
    config: Result<Config, Error>,
    setup: Result<Setup, Error>,
    nis: Vec<(Interface, Offer)>,
    running: Option<(Node, Vec<ProcessId>)>,
    agent: Option<Agent>,
}

impl Rank {
    /// A rank that cannot run is still a rank, so that it can say why.
    pub(crate) async fn new(config: Result<Config, Error>, options: Options, quiet: bool) -> Self {
        let setup = async { Setup::with_config(config.clone()?, options, quiet).await }.await;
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
        Self { config, setup, nis, running: None, agent: None }
    }

    pub(crate) fn spinning(mut self, busy_poll: bool) -> Self {
        if let Ok(setup) = &mut self.setup {
            setup.busy_poll = busy_poll;
        }
        self
    }

    pub(crate) fn hello(&self, index: usize) -> Hello {
        let offers =
            self.setup().map(|_| self.nis.iter().map(|(_, offer)| offer.clone()).collect());
        Hello { index, offers: offers.map_err(Into::into), management: None }
    }

    pub(crate) fn config(&self) -> Result<&Config, Error> {
        self.config.as_ref().map_err(Error::clone)
    }

    fn setup(&self) -> Result<&Setup, Error> {
        self.setup.as_ref().map_err(Error::clone)
    }

    pub(crate) fn node(&self) -> Result<(&Setup, &Node), Error> {
        Ok((self.setup()?, &self.running.as_ref().ok_or_else(Error::shut_down)?.0))
    }

    /// Listens on those of `fabrics` that it has, under any free PID, so that jobs can share a host.
    pub(crate) async fn start(&mut self, fabrics: &[Fabric]) -> Result<Vec<ProcessId>, Error> {
        let setup = self.setup()?;
        let (mut nis, mut nids) = (Vec::new(), Vec::new());
        for fabric in fabrics {
            let Some((first, _)) = self.nis.iter().find(|(_, offer)| offer.fabric == *fabric)
            else {
                continue;
            };
            nids.push(first.nid());
            nis.extend(match fabric.subnet {
                Some(subnet) => {
                    setup.host.rails(first.clone(), Nid::new(subnet.network(), first.nid().net()))
                }
                None => vec![first.clone()],
            });
        }
        if let Some(fabric) = fabrics.first().filter(|_| nids.is_empty()) {
            return Err(Error::new(
                ErrorKind::Device,
                format!("it has no interface up for {fabric}"),
            ));
        }
        let node =
            identity::start_anywhere(setup, setup.configured.as_ref().unwrap_or(&nis)).await?;
        let ids: Vec<_> = nids.into_iter().map(|nid| ProcessId::new(nid, node.pid())).collect();
        self.running = Some((node, ids.clone()));
        Ok(ids)
    }

    /// Other jobs share the subnet, and may share the hosts, so only these processes are trusted.
    pub(crate) fn obey(&mut self, consoles: &[(IpAddr, u32)]) -> Result<Vec<ProcessId>, Error> {
        let setup = self.setup()?;
        let (node, ids) = self.running.as_ref().ok_or_else(Error::shut_down)?;
        let mut options = lnet_node::agent_options(&setup.config);
        options.only_processes =
            Some(consoles.iter().map(|&(address, pid)| (address, Pid::new(pid))).collect());
        options.inspector = Some(Inspector::new(setup));
        self.agent = Some(Agent::start(node, options)?);
        Ok(ids.clone())
    }

    pub(crate) async fn stop(self) {
        drop(self.agent);
        if let Some((node, _)) = self.running {
            node.shutdown().await;
        }
    }
}
