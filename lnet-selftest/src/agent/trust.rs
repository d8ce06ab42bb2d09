//! Which consoles may make this node generate load.

use std::{fmt, net::IpAddr, sync::Arc};

use ipnet::IpNet;
use lnet_core::{Error, ErrorKind, Nid, Node, Pid, ProcessId, Via};

use super::AgentOptions;

/// A set of consoles, for [`AgentOptions::only_consoles`](super::AgentOptions::only_consoles).
#[derive(Clone)]
pub struct Consoles(Arc<dyn Fn(Nid) -> bool + Send + Sync>);

impl Consoles {
    /// Those whose NIDs pass the test.
    pub fn new(nids: impl Fn(Nid) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(nids))
    }
}

impl fmt::Debug for Consoles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consoles").finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub(super) struct Trust {
    node: Node,
    further: Vec<IpNet>,
    only: Option<Consoles>,
    processes: Option<Vec<(IpAddr, Pid)>>,
}

impl Trust {
    pub(super) fn new(node: &Node, options: &AgentOptions) -> Result<Self, Error> {
        let subnet = |&(address, prefix_len)| {
            IpNet::new(address, prefix_len).map_err(|_| {
                Error::new(
                    ErrorKind::InvalidInput,
                    format!("{address}/{prefix_len} is not a subnet"),
                )
            })
        };
        Ok(Self {
            node: node.clone(),
            only: options.only_consoles.clone(),
            processes: options.only_processes.clone(),
            further: options.consoles.iter().map(subnet).collect::<Result<_, _>>()?,
        })
    }

    /// The real address of `console`, if it is trusted.
    pub(super) fn judge(&self, console: ProcessId, via: Via) -> Option<IpAddr> {
        let net = console.nid.net();
        let nid = match via {
            Via::Direct => console.nid,
            Via::Nat => Nid::new(self.node.connected_from(console)?, net),
            // A host on one of our own networks needs no gateway, so someone else has used its NID.
            Via::Gateway if self.node.nids().iter().all(|own| own.net() != net) => console.nid,
            _ => return None,
        };
        self.covers(ProcessId::new(nid, console.pid)).then(|| nid.ip())
    }

    fn covers(&self, ProcessId { nid, pid, .. }: ProcessId) -> bool {
        if nid == Nid::LOOPBACK {
            return true;
        }
        if let Some(processes) = &self.processes {
            return processes.contains(&(nid.ip(), pid));
        }
        let has_route = || self.node.routes().iter().any(|info| info.route.net() == nid.net());
        // A route to a network that the node is on is never used, and so says nothing.
        let is_remote = || self.node.nids().iter().all(|own| own.net() != nid.net());
        self.subnets().iter().any(|subnet| subnet.contains(&nid.ip()))
            || match &self.only {
                Some(Consoles(only)) => only(nid) || self.node.nids().contains(&nid),
                None => has_route() && is_remote(),
            }
    }

    /// They follow the node's NIs as those come and go.
    pub(super) fn subnets(&self) -> Vec<IpNet> {
        let nis = self.node.interfaces();
        let own = nis
            .iter()
            .filter(|_| self.only.is_none())
            .filter_map(|ni| IpNet::new(ni.interface.nid().ip(), ni.interface.prefix_len()).ok());
        IpNet::aggregate(&own.chain(self.further.iter().copied()).collect())
    }
}
