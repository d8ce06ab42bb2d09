//! Which consoles may make this node generate load.

use std::{fmt, net::IpAddr, sync::Arc};

use ipnet::IpNet;
use lnet_core::{Error, ErrorKind, Net, Nid, Node, ProcessId};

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
}

impl Trust {
    pub(super) fn new(
        node: &Node,
        further: &[(IpAddr, u8)],
        only: Option<Consoles>,
    ) -> Result<Self, Error> {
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
            only,
            further: further.iter().map(subnet).collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn covers(&self, console: ProcessId) -> bool {
        // Behind NAT a peer can claim any NID, so a list of consoles must hold its address too.
        let address = self.only.as_ref().and_then(|_| self.node.translated_address(console));
        self.covers_nid(console.nid)
            && address.is_none_or(|address| self.covers_nid(Nid::new(address, console.nid.net())))
    }

    fn covers_nid(&self, console: Nid) -> bool {
        console == Nid::LOOPBACK
            || self.subnets().iter().any(|subnet| subnet.contains(&console.ip()))
            || match &self.only {
                Some(Consoles(only)) => only(console) || self.node.nids().contains(&console),
                None => self.is_routed(console.net()),
            }
    }

    /// A route to a network that the node is on is never used, and so says nothing.
    fn is_routed(&self, net: Net) -> bool {
        self.node.routes().iter().any(|info| info.route.net() == net)
            && self.node.nids().iter().all(|nid| nid.net() != net)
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
