//! Counters of trouble: drops, errors, pauses, congestion notices and retries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::rdma::RdmaPort;
use super::{Node, System};

/// What a counter counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CounterKind {
    /// Packets that were discarded.
    Drop,
    /// Damaged packets, and losses of the link.
    Error,
    /// Pause frames, and waits for InfiniBand's credits.
    Pause,
    /// ECN marks, and the notices that answer them.
    Congestion,
    /// What RDMA or TCP sent again, or received out of order.
    Retry,
}

/// One counter.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counter {
    /// Its owner and the kernel's name for it, as in `ens2.rx_dropped` or `mlx5_0/1.np_cnp_sent`.
    /// Those of `tcp` are the whole network namespace's.
    pub name: String,
    /// What it counts.
    pub kind: CounterKind,
    /// Its value, or how far it rose.
    pub value: u64,
}

/// Counters at one moment, or their rise between two, in order of name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters(Vec<Counter>);

impl Counters {
    /// Each counter.
    pub fn iter(&self) -> impl Iterator<Item = &Counter> {
        self.0.iter()
    }

    /// The counters that rose after `earlier`, each with its rise. One that was reset is left out.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let before: BTreeMap<_, _> = earlier.iter().map(|old| (&old.name, old.value)).collect();
        let rise = |now: &Counter| {
            let value = now.value.checked_sub(*before.get(&now.name)?)?;
            (value > 0).then(|| Counter { value, ..now.clone() })
        };
        self.iter().filter_map(rise).collect()
    }
}

/// Joins the counters of several interfaces. Of two with one name, the first is kept.
impl FromIterator<Counter> for Counters {
    fn from_iter<T: IntoIterator<Item = Counter>>(counters: T) -> Self {
        let mut counters: Vec<_> = counters.into_iter().collect();
        counters.sort_by(|one, other| one.name.cmp(&other.name));
        counters.dedup_by(|one, other| one.name == other.name);
        Self(counters)
    }
}

type Table = &'static [(CounterKind, &'static str)];

const INTERFACE: Table = &[
    (CounterKind::Drop, "rx_dropped tx_dropped rx_missed_errors rx_fifo_errors rx_over_errors"),
    (CounterKind::Error, "rx_crc_errors rx_frame_errors rx_length_errors tx_errors"),
];
const RDMA_PORT: Table = &[
    (CounterKind::Drop, "port_xmit_discards excessive_buffer_overrun_errors"),
    (CounterKind::Error, "symbol_error port_rcv_errors link_downed link_error_recovery"),
    (CounterKind::Error, "local_link_integrity_errors port_rcv_remote_physical_errors"),
    (CounterKind::Pause, "port_xmit_wait"),
];
/// Each driver has names of its own. These are mlx5's, rxe's, bnxt_re's and irdma's.
const RDMA_DRIVER: Table = &[
    (CounterKind::Drop, "out_of_buffer"),
    (
        CounterKind::Congestion,
        "np_cnp_sent np_ecn_marked_roce_packets rp_cnp_handled rp_cnp_ignored",
    ),
    (CounterKind::Retry, "duplicate_request implied_nak_seq_err local_ack_timeout_err"),
    (CounterKind::Retry, "out_of_sequence packet_seq_err rnr_nak_retry_err roce_adp_retrans"),
    (CounterKind::Retry, "completer_retry_err out_of_seq_request rcvd_rnr_err rcvd_seq_err"),
    (CounterKind::Retry, "retry_exceeded_err retry_rnr_exceeded_err"),
    (CounterKind::Drop, "rx_roce_discards rx_out_of_buffer"),
    (CounterKind::Retry, "to_retransmits seq_err_naks_rcvd max_retry_exceeded rnr_naks_rcvd"),
    (CounterKind::Retry, "dup_req oos_drop_count"),
    (CounterKind::Drop, "ip4InDiscards"),
    (CounterKind::Congestion, "cnpSent cnpHandled cnpIgnored RxECNMrkd"),
];
/// Each with its file in `/proc/net` and its group there.
const TCP: &[(CounterKind, &str, &str, &str)] = &[
    (CounterKind::Retry, "snmp", "Tcp:", "RetransSegs"),
    (CounterKind::Retry, "netstat", "TcpExt:", "TCPTimeouts"),
    (CounterKind::Retry, "netstat", "TcpExt:", "TCPSynRetrans"),
    (CounterKind::Retry, "netstat", "TcpExt:", "TCPSackRecovery"),
    (CounterKind::Congestion, "netstat", "TcpExt:", "TCPDeliveredCE"),
];

impl System {
    /// The counters of trouble on `interface`'s ports, on their RDMA devices, and in TCP.
    pub fn counters(&self, interface: &str) -> Counters {
        let mut all = Vec::new();
        let mut add = |owner: &str, name: &str, kind, value: Option<u64>| {
            all.extend(value.map(|value| Counter { name: format!("{owner}.{name}"), kind, value }));
        };
        let netdev = self.netdev(interface);
        for port in netdev.iter().flat_map(|netdev| netdev.ports()) {
            let owner = port.name();
            for (kind, name, value) in read(&port.node.join("statistics"), INTERFACE) {
                add(&owner, name, kind, value);
            }
            if let Some(pause) = self.pause(&owner) {
                add(&owner, "tx_pause_frames", CounterKind::Pause, pause.sent);
                add(&owner, "rx_pause_frames", CounterKind::Pause, pause.received);
            }
            let pfc_frames = self.dcb(&owner).into_iter().flat_map(|dcb| dcb.pfc_frames);
            for (way, frames) in ["tx", "rx"].iter().zip(pfc_frames) {
                for (priority, count) in frames.into_iter().enumerate() {
                    let name = format!("{way}_prio{priority}_pause");
                    add(&owner, &name, CounterKind::Pause, Some(count));
                }
            }
        }
        for rdma in netdev.iter().flat_map(|netdev| self.rdma_ports(netdev)) {
            let owner = format!("{}/{}", rdma.name(), rdma.port.name());
            for (directory, table) in [("counters", RDMA_PORT), ("hw_counters", RDMA_DRIVER)] {
                for (kind, name, value) in read(&rdma.port.join(directory), table) {
                    add(&owner, name, kind, value);
                }
            }
        }
        for &(kind, file, group, name) in TCP {
            add("tcp", name, kind, self.snmp(file, group, name));
        }
        all.into_iter().collect()
    }

    /// The Ethernet RDMA devices behind `interface` that have no counter of retries with a known name.
    /// Loss does not show in their counters.
    pub fn devices_that_hide_loss(&self, interface: &str) -> Vec<String> {
        let tells = |rdma: &RdmaPort| {
            let directory = rdma.port.join("hw_counters");
            read(&directory, RDMA_DRIVER)
                .any(|(kind, _, value)| kind == CounterKind::Retry && value.is_some())
        };
        let ports = self.netdev(interface).map(|netdev| self.rdma_ports(&netdev));
        let hiding = ports.iter().flatten().filter(|rdma| !rdma.is_infiniband() && !tells(rdma));
        hiding.map(RdmaPort::name).collect()
    }

    /// These files have a line of names and then a line of values for each group.
    fn snmp(&self, file: &str, group: &str, name: &str) -> Option<u64> {
        let text = self.node("proc/net").text(file)?;
        let mut lines = text.lines().filter(|line| line.starts_with(group));
        let mut pairs = lines.next()?.split(' ').zip(lines.next()?.split(' '));
        pairs.find(|&(key, _)| key == name)?.1.parse().ok()
    }
}

fn read(
    directory: &Node,
    table: Table,
) -> impl Iterator<Item = (CounterKind, &'static str, Option<u64>)> {
    table.iter().flat_map(move |&(kind, names)| {
        names.split(' ').map(move |name| (kind, name, directory.parse(name)))
    })
}
