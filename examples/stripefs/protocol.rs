//! What the client and the servers say to each other.

use std::net::SocketAddr;

use lnet::{Nid, Node, Pid, ProcessId, rpc::Request};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Files are cut into stripes of this many bytes. It is part of the stored format.
pub(crate) const STRIPE: usize = 1 << 20;

/// A server's LNet address, on the first network of `node`.
///
/// Servers are named by IP address and port alone, so only the config says which network is used.
pub(crate) fn process(node: &Node, server: SocketAddr) -> ProcessId {
    let nid = Nid::new(server.ip(), node.nids()[0].net());
    ProcessId::new(nid, Pid::new(server.port().into()))
}

/// Where one version of a file lies. Every `put` makes a new one, so a stripe never changes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) id: Uuid,
    pub(crate) servers: Vec<SocketAddr>,
    pub(crate) size: u64,
    /// The CRC-32 of each stripe.
    pub(crate) checksums: Vec<u32>,
}

impl Layout {
    pub(crate) fn stripes(&self) -> usize {
        self.size.div_ceil(STRIPE as u64) as usize
    }

    pub(crate) fn server_of(&self, stripe: usize) -> SocketAddr {
        self.servers[stripe % self.servers.len()]
    }
}

// To the metadata server.

/// Plans a new version of a file. Nothing is stored yet, and the layout has no checksums.
#[derive(Serialize, Deserialize)]
pub(crate) struct Create {
    pub(crate) name: String,
    pub(crate) size: u64,
}

impl Request for Create {
    const NAME: &'static str = "stripefs.create";
    type Reply = Layout;
}

/// Durably gives a name to a layout, and returns the layout that it replaces.
#[derive(Serialize, Deserialize)]
pub(crate) struct Commit {
    pub(crate) name: String,
    pub(crate) layout: Layout,
}

impl Request for Commit {
    const NAME: &'static str = "stripefs.commit";
    type Reply = Option<Layout>;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Lookup {
    pub(crate) name: String,
}

impl Request for Lookup {
    const NAME: &'static str = "stripefs.lookup";
    type Reply = Layout;
}

/// Durably removes a name, and returns its layout unless that was damaged.
#[derive(Serialize, Deserialize)]
pub(crate) struct Unlink {
    pub(crate) name: String,
}

impl Request for Unlink {
    const NAME: &'static str = "stripefs.unlink";
    type Reply = Option<Layout>;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct List;

impl Request for List {
    const NAME: &'static str = "stripefs.list";
    type Reply = Vec<String>;
}

// To an object server.

/// Durably stores the call's bulk as one stripe, and returns the checksum of what was stored.
#[derive(Serialize, Deserialize)]
pub(crate) struct Write {
    pub(crate) id: Uuid,
    pub(crate) stripe: usize,
}

impl Request for Write {
    const NAME: &'static str = "stripefs.write";
    type Reply = u32;
}

/// Returns one stripe as the call's bulk.
#[derive(Serialize, Deserialize)]
pub(crate) struct Read {
    pub(crate) id: Uuid,
    pub(crate) stripe: usize,
}

impl Request for Read {
    const NAME: &'static str = "stripefs.read";
    type Reply = ();
}

/// Deletes whatever stripes the server has of a layout.
#[derive(Serialize, Deserialize)]
pub(crate) struct Delete {
    pub(crate) id: Uuid,
}

impl Request for Delete {
    const NAME: &'static str = "stripefs.delete";
    type Reply = ();
}
