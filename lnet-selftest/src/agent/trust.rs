//! Which consoles may make this node generate load.

use std::net::IpAddr;

use ipnet::IpNet;
use lnet_core::{Error, ErrorKind, Net, Nid, Node};

#[derive(Clone)]
pub(super) struct Trust {
    node: Node,
    further: Vec<IpNet>,
}

impl Trust {
    pub(super) fn new(node: &Node, further: &[(IpAddr, u8)]) -> Result<Self, Error> {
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
            further: further.iter().map(subnet).collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn covers(&self, console: Nid) -> bool {
        console == Nid::LOOPBACK
            || self.subnets().iter().any(|subnet| subnet.contains(&console.ip()))
            || self.is_routed(console.net())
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
            .filter_map(|ni| IpNet::new(ni.interface.nid().ip(), ni.interface.prefix_len()).ok());
        IpNet::aggregate(&own.chain(self.further.iter().copied()).collect())
    }
}
