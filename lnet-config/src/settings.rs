//! The parameters that take effect.
//!
//! A field is `None` when the config does not set it, or sets it to the value that means
//! "automatic" to the kernel. Defaults belong to whoever uses the field.

use std::time::Duration;

use crate::NidSet;

/// Parameters of the `lnet` module, or of the `[lnet]` table.
///
/// `None` means not set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LnetSettings {
    /// Which source ports may open a TCP connection.
    pub accept: Option<Accept>,
    /// The TCP port of PID 12345.
    pub accept_port: Option<u16>,
    /// The TCP port of PID 12345 for bulk connections.
    pub accept_port_bulk: Option<u16>,
    /// The length of the listen queue.
    pub accept_backlog: Option<u32>,
    /// The time that an incoming connection has for its handshake.
    pub accept_timeout: Option<Duration>,
    /// How long to wait for an ACK or a REPLY (`lnet_transaction_timeout`).
    pub transaction_timeout: Option<Duration>,
    /// Do not learn peers' NID lists (`lnet_peer_discovery_disabled`).
    pub discovery_disabled: Option<bool>,
    /// The number of threads that own connections. TOML only.
    pub workers: Option<usize>,
    /// Whether workers poll without sleeping. TOML only.
    pub busy_poll: Option<bool>,
    /// The CPUs that workers are pinned to; never empty. TOML only.
    pub worker_cpus: Option<Vec<usize>>,
    /// Whether processes on one host reach each other through shared memory. TOML only.
    pub shm: Option<bool>,
    /// Whether that includes processes of other users. TOML only.
    pub shm_other_users: Option<bool>,
    /// How long to wait at the start for interfaces that are not ready. TOML only.
    pub wait: Option<Duration>,
    /// The only NIDs that may connect, or send through a router. TOML only.
    pub allow: Option<Vec<NidSet>>,
    /// NIDs that may connect from any address. TOML only.
    pub nat: Option<Vec<NidSet>>,
    /// The only other hosts that may run selftests here. TOML only.
    pub consoles: Option<Vec<NidSet>>,
    /// Connections that peers have opened to one NI. TOML only.
    pub max_connections: Option<usize>,
    /// Handshakes in progress on one port. TOML only.
    pub max_handshakes: Option<usize>,
    /// Processes that have opened connections to one NI. TOML only.
    pub max_peers: Option<usize>,
    /// NIDs that discovery takes from one peer. TOML only.
    pub max_nids_per_peer: Option<usize>,
    /// NIDs that the node keeps track of. TOML only.
    pub max_nids: Option<usize>,
    /// Messages that wait for one peer's credits. TOML only.
    pub max_queued: Option<usize>,
    /// Operations that wait for one peer's answer. TOML only.
    pub max_unanswered: Option<usize>,
    /// Bytes that wait on lazy portals. TOML only.
    pub max_unmatched: Option<usize>,
    /// Bytes from one peer that wait on lazy portals. TOML only.
    pub max_unmatched_per_peer: Option<usize>,
    /// Bytes that selftests may make the node hold. TOML only.
    pub selftest_memory: Option<usize>,
    /// The time between checks of a gateway that is not in use. Zero makes none.
    pub alive_router_check_interval: Option<Duration>,
    /// How long a gateway has to answer a check.
    pub router_ping_timeout: Option<Duration>,
    /// Whether the start waits until every gateway has been checked.
    pub check_routers_before_use: Option<bool>,
    /// Whether a route needs its gateway's far side to be up.
    pub avoid_asym_router_failure: Option<bool>,
    /// Whether to drop what comes through a gateway that is not ours (`lnet_drop_asym_route`).
    pub drop_asym_route: Option<bool>,
    /// Messages without a payload that a router may hold.
    pub tiny_router_buffers: Option<u32>,
    /// Messages of up to a page that a router may hold.
    pub small_router_buffers: Option<u32>,
    /// Larger messages that a router may hold.
    pub large_router_buffers: Option<u32>,
    /// The large buffers of a router that one sender may hold.
    pub peer_buffer_credits: Option<u32>,
    /// Whether a router zeroes a buffer before an RDMA peer fills it. TOML only.
    pub clear_router_buffers: Option<bool>,
    /// What a failure takes from a path's health, of 1000 (`lnet_health_sensitivity`).
    pub health_sensitivity: Option<u16>,
    /// How often one message may be resent (`lnet_retry_count`).
    pub retry_count: Option<u32>,
    /// The longest time between probes of a failed path (`lnet_max_recovery_ping_interval`).
    pub max_recovery_ping_interval: Option<Duration>,
    /// How long a path may leave a probe unanswered before another takes over. TOML only.
    pub silence: Option<Duration>,
    /// NUMA distances below this count as equal (`lnet_numa_range`).
    pub numa_range: Option<u32>,
}

/// Which source ports may open a TCP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Accept {
    /// Only ports below 1024.
    Secure,
    /// Any port.
    All,
    /// None: nothing listens.
    None,
}

/// Parameters of the `ksocklnd` module, or of the `[tcp]` table.
///
/// `None` means not set, or set to the kernel's value for "automatic".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TcpSettings {
    /// Sends in progress on one NI.
    pub credits: Option<u32>,
    /// Sends in progress to one peer NI.
    pub peer_credits: Option<u32>,
    /// How long I/O may stall before the connection is given up.
    pub sock_timeout: Option<Duration>,
    /// Bulk connections each way to one peer NI.
    pub conns_per_peer: Option<u32>,
    /// Whether control and bulk messages use separate sockets.
    pub typed_conns: Option<bool>,
    /// The size in bytes from which a message is bulk.
    pub min_bulk: Option<u32>,
    /// The least payload, in bytes, that is sent without a copy.
    pub zc_min_payload: Option<usize>,
    /// The socket's send buffer, in bytes.
    pub tx_buffer_size: Option<usize>,
    /// The socket's receive buffer, in bytes.
    pub rx_buffer_size: Option<usize>,
    /// Whether Nagle's algorithm is on.
    pub nagle: Option<bool>,
    /// The quiet time before a NOOP frame is sent. Zero sends none.
    pub keepalive: Option<Duration>,
    /// The quiet time before the first TCP keepalive probe. Zero turns the probes off.
    pub keepalive_idle: Option<Duration>,
    /// The time between TCP keepalive probes. Zero turns the probes off.
    pub keepalive_intvl: Option<Duration>,
    /// Unanswered TCP keepalive probes that end a connection. Zero turns the probes off.
    pub keepalive_count: Option<u32>,
    /// The IP type of service.
    pub tos: Option<u8>,
    /// The TCP congestion control algorithm, such as `cubic`. TOML only.
    pub congestion_control: Option<String>,
    /// The large buffers of a router that one sender may hold.
    pub peer_buffer_credits: Option<u32>,
}

/// Parameters of the `ko2iblnd` module, or of the `[o2ib]` table.
///
/// `None` means not set, or set to the kernel's value for "automatic".
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct O2ibSettings {
    /// The RDMA CM port of PID 12345.
    pub service: Option<u16>,
    /// The time limit on a transfer.
    pub timeout: Option<Duration>,
    /// The quiet time before a NOOP is sent. Zero sends none.
    pub keepalive: Option<Duration>,
    /// Sends in progress on one NI.
    pub credits: Option<u32>,
    /// Sends in progress to one peer NI, which is also the queue depth.
    pub peer_credits: Option<u32>,
    /// The most sends in progress to a peer NI that asks for more than `peer_credits`.
    pub peer_credits_max: Option<u32>,
    /// Credits owed to a peer that force a NOOP to return them.
    pub peer_credits_hiw: Option<u32>,
    /// Queue pairs to one peer NI.
    pub conns_per_peer: Option<u32>,
    /// Retransmissions of an unacknowledged packet, 0 to 7.
    pub retry_count: Option<u8>,
    /// Retransmissions to a receiver that is not ready, 0 to 7.
    pub rnr_retry_count: Option<u8>,
    /// On RoCE, the milliseconds before an unacknowledged packet is sent again.
    pub ack_timeout_ms: Option<u64>,
    /// The type of service, which sets the traffic class on RoCE.
    pub tos: Option<u8>,
    /// The path MTU in bytes: 256, 512, 1024, 2048 or 4096.
    pub ib_mtu: Option<u32>,
    /// Whether messages carry a checksum.
    pub cksum: Option<bool>,
    /// Whether to connect from a port below 1024.
    pub use_privileged_port: Option<bool>,
    /// Whether to refuse connections from other ports.
    pub require_privileged_port: Option<bool>,
    /// The large buffers of a router that one sender may hold.
    pub peer_buffer_credits: Option<u32>,
}

/// Everything that a single parameter can set.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) lnet: LnetSettings,
    pub(crate) tcp: TcpSettings,
    pub(crate) o2ib: O2ibSettings,
}
