//! The rails that this host's kernel takes as a client.
//!
//! A kernel picks a rail to a multi-rail peer for each request, whichever NID it was given. Only its
//! configuration could hold it to one network, so its counters are read to tell which it used.

use std::collections::BTreeMap;

use lnet_core::{Net, Nid, Pid, PingReply};
use lnet_selftest::{KernelConsole, sample::RailCount};

use super::network::Network;

/// A rail with less than this share of the messages has carried only pings and other traffic.
const LEAST_SHARE: f64 = 0.02;

/// The messages that were sent to each NID of the servers.
pub(super) type Sent = BTreeMap<Nid, u32>;

impl Network<'_> {
    /// This host's kernel, if it is the only client.
    pub(super) fn kernel_client(&self) -> Option<&KernelConsole> {
        let [client] = &self.clients[..] else { return None };
        self.console.own_kernel(client.peer)
    }

    /// The networks among which that client may choose.
    pub(super) fn kernel_networks(&self) -> Vec<Net> {
        let own = self.kernel_client().map_or(&[][..], KernelConsole::nids);
        let has = |server: &PingReply, net| {
            server.multi_rail && server.nids.iter().any(|nid| nid.net() == net)
        };
        let mut nets: Vec<_> = own.iter().map(|nid| nid.net()).collect();
        nets.retain(|&net| self.servers.iter().all(|server| has(server, net)));
        nets.sort();
        nets.dedup();
        nets
    }

    /// Says how to measure one network alone, if the kernel has several to choose from.
    pub(super) fn kernel_choice(&self) -> Option<String> {
        let names: Vec<_> = self.kernel_networks().iter().map(Net::to_string).collect();
        (names.len() > 1 && !self.plan.all_rails).then(|| {
            format!(
                "this host's kernel has discovered that the servers are on {}, so it chooses among \
                 those for each request, and the rows name the networks that it used. To measure one \
                 alone, run `lnetctl udsp add --src {} --priority 0` first and `lnetctl udsp del --idx N` \
                 afterwards, which steers a mounted file system too",
                names.join(" and "),
                names[0]
            )
        })
    }

    /// `None` unless the kernel is the client, and has a choice.
    pub(super) async fn kernel_sent(&self) -> Option<Sent> {
        let kernel =
            self.kernel_client().filter(|_| self.servers.iter().any(|it| it.multi_rail))?;
        let mut sent = Sent::new();
        for server in &self.servers {
            sent.extend(kernel.sent_to(server.peer.nid).await.ok()?);
        }
        Some(sent)
    }

    /// Divides `ops` among the rails, as the messages since `before` were.
    pub(super) async fn kernel_rails(
        &self,
        before: Option<Sent>,
        ops: u64,
    ) -> Option<Vec<RailCount>> {
        let (before, kernel) = (before?, self.kernel_client()?);
        let rise =
            |(nid, now): (Nid, u32)| Some((nid, f64::from(now.wrapping_sub(*before.get(&nid)?))));
        let mut rises: Vec<_> = self.kernel_sent().await?.into_iter().filter_map(rise).collect();
        let most = rises.iter().map(|&(_, rise)| rise).fold(0.0, f64::max);
        rises.retain(|&(_, rise)| rise > most * LEAST_SHARE);
        let total: f64 = rises.iter().map(|&(_, rise)| rise).sum();
        let rail = |&(peer, rise): &(Nid, f64)| RailCount {
            local: kernel.own_node(peer.net()).peer.nid.to_string(),
            peer: peer.to_string(),
            pid: Pid::LUSTRE.get(),
            ops: (ops as f64 * rise / total).round() as u64,
            ..RailCount::default()
        };
        // With several NIs on one network, the counters do not say which of them sent.
        Some(rises.iter().map(rail).collect::<Vec<_>>()).filter(|rails| !rails.is_empty())
    }
}
