//! What the client and the servers say to each other.

use std::{net::SocketAddr, time::Duration};

use lnet::{
    Nid, Pid, ProcessId,
    rpc::{Call, Endpoint, Request},
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Files are cut into stripes of this many bytes. It is part of the stored format.
pub(crate) const STRIPE: usize = 1 << 20;

/// How long a call waits for a server that is restarting.
const PATIENCE: Duration = Duration::from_secs(3);

/// Prepares a call to a server, on the node's first network.
///
/// Servers are named by IP address and port alone, so only the config says which network is used.
pub(crate) fn call<R: Request>(endpoint: &Endpoint, server: SocketAddr, request: &R) -> Call<R> {
    let nid = Nid::new(server.ip(), endpoint.node().nids()[0].net());
    let server = ProcessId::new(nid, Pid::new(server.port().into()));
    endpoint.call(server, request).wait_for_server(PATIENCE)
}

/// Where one version of a file lies. Every `put` makes a new one, so a stripe never changes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) id: Uuid,
    pub(crate) servers: Vec<SocketAddr>,
    /// How many servers keep each stripe. A layout that was stored without this field has one.
    #[serde(default = "one")]
    pub(crate) replicas: usize,
    pub(crate) size: u64,
    /// The CRC-32 of each stripe.
    pub(crate) checksums: Vec<u32>,
}

impl Layout {
    pub(crate) fn stripes(&self) -> usize {
        self.size.div_ceil(STRIPE as u64) as usize
    }

    /// The servers that keep a stripe. Each stripe's chain starts one server further on.
    pub(crate) fn chain(&self, stripe: usize) -> Vec<SocketAddr> {
        (0..self.replicas).map(|step| self.servers[(stripe + step) % self.servers.len()]).collect()
    }
}

fn one() -> usize {
    1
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

/// Durably stores the call's bulk as one stripe, on the server and on the rest of its chain.
#[derive(Serialize, Deserialize)]
pub(crate) struct Write {
    pub(crate) id: Uuid,
    pub(crate) stripe: usize,
    /// The servers that are still to get the stripe after this one.
    pub(crate) rest: Vec<SocketAddr>,
}

/// A struct, unlike a bare number, can gain fields later.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stored {
    pub(crate) copies: usize,
}

impl Request for Write {
    const NAME: &'static str = "stripefs.write";
    type Reply = Stored;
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
