//! Where the kernel and each RDMA driver keep their counters of trouble.

use lnet_facts::{Counter, CounterKind, Counters};

use super::rdma::RdmaPort;
use super::{Node, System};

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
            let interface = (owner != "tcp").then(|| interface.into());
            let name = format!("{owner}.{name}");
            all.extend(value.map(|value| Counter { interface, name, kind, value }));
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
