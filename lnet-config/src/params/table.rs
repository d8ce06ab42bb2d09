//! Every parameter of `lnet`, `ksocklnd` and `ko2iblnd`, and our additions.
//!
//! A row is all that this crate knows about a parameter. This one declares the public field
//! `retry_count`, which modprobe files and TOML call `lnet_retry_count`, and which is the fifth key
//! under `global` in lnetctl's YAML:
//!
//! ```text
//! /// How often one message may be resent.
//! retry_count: u32 = kernel("lnet_retry_count", count(0, MAX)).yaml(global(5, "retry_count"));
//! ```
//!
//! A row that declares no field ends in `.effect(..)`, which says what happens instead. Configs are
//! written in the order of the rows. No row has a default: that belongs to the options of the core
//! or of a driver, which a program can also use without a config.

use std::time::Duration;

use super::declare::parameters;
use super::field::Accept;
use super::kind::Kind::{self, Algorithm, Cpus, Mtu, Nids, Switch, Text, Time, Word};
use super::kind::{MAX, MIN, TEBIBYTE, auto, bytes, count, seconds};
use super::module::Module;
use super::param::Effect::{
    self, DefaultInterface, Forwarding, Ignored, Ip2nets, Networks, Routes,
};
use super::param::Reason;
use super::yaml_name::{buffers, global, lnd_tunables, tunables};
use crate::syntax::nid_set::NidSet;

parameters! {
    /// Parameters of the `lnet` module, or of the `[lnet]` table.
    ///
    /// `None` means not set.
    Module::Lnet => lnet: LnetSettings {
        kernel("networks", Text).effect(Networks);
        kernel("ip2nets", Text).effect(Ip2nets);
        /// Which source ports may open a TCP connection.
        accept: Accept = kernel("accept", Word(&["secure", "all", "none"])).needs_restart();
        /// The TCP port of PID 12345.
        accept_port: u16 = kernel("accept_port", PORT).needs_restart();
        /// The TCP port of PID 12345 for bulk connections.
        accept_port_bulk: u16 = kernel("accept_port_bulk", PORT).needs_restart();
        /// The length of the listen queue.
        accept_backlog: u32 = kernel("accept_backlog", count(1, MAX)).needs_restart();
        /// The time that an incoming connection has for its handshake.
        accept_timeout: Duration = kernel("accept_timeout", seconds(1, MAX)).needs_restart();
        /// How long to wait for an ACK or a REPLY.
        transaction_timeout: Duration = kernel("lnet_transaction_timeout", seconds(1, MAX)).yaml(global(6, "transaction_timeout"));
        /// Do not learn peers' NID lists.
        discovery_disabled: bool = kernel("lnet_peer_discovery_disabled", Switch).yaml(global(3, "discovery").inverted());
        /// The number of threads that own connections.
        workers: usize = toml_only("workers", auto(0, count(1, 1024))).needs_restart();
        /// Whether workers poll without sleeping.
        busy_poll: bool = toml_only("busy_poll", Switch).needs_restart();
        /// The CPUs that workers are pinned to; never empty.
        worker_cpus: Vec<usize> = toml_only("worker_cpus", Cpus).needs_restart();
        /// Whether processes on one host reach each other through shared memory.
        shm: bool = toml_only("shm", Switch).needs_restart();
        /// Whether that includes processes of other users.
        shm_other_users: bool = toml_only("shm_other_users", Switch).needs_restart();
        /// How long to wait at the start for interfaces that are not ready.
        wait: Duration = toml_only("wait", seconds(0, MAX));
        /// The only NIDs that may connect, or send through a router.
        allow: Vec<NidSet> = toml_only("allow", Nids);
        /// NIDs that may connect from any address.
        nat: Vec<NidSet> = toml_only("nat", Nids);
        /// The only other hosts that may run selftests here.
        consoles: Vec<NidSet> = toml_only("consoles", Nids).needs_restart();
        /// Connections that peers have opened to one NI.
        max_connections: usize = toml_only("max_connections", count(1, MAX)).needs_restart();
        /// Handshakes in progress on one port.
        max_handshakes: usize = toml_only("max_handshakes", count(1, MAX)).needs_restart();
        /// Processes that have opened connections to one NI.
        max_peers: usize = toml_only("max_peers", count(1, MAX)).needs_restart();
        /// NIDs that discovery takes from one peer.
        max_nids_per_peer: usize = toml_only("max_nids_per_peer", count(1, MAX)).needs_restart();
        /// NIDs that the node keeps track of.
        max_nids: usize = toml_only("max_nids", count(1, MAX)).needs_restart();
        /// Messages that wait for one peer's credits.
        max_queued: usize = toml_only("max_queued", count(1, MAX)).needs_restart();
        /// Operations that wait for one peer's answer.
        max_unanswered: usize = toml_only("max_unanswered", count(1, MAX)).needs_restart();
        /// Bytes that wait on lazy portals.
        max_unmatched: usize = toml_only("max_unmatched", MEMORY).needs_restart();
        /// Bytes from one peer that wait on lazy portals.
        max_unmatched_per_peer: usize = toml_only("max_unmatched_per_peer", MEMORY).needs_restart();
        /// Bytes that selftests may make the node hold.
        selftest_memory: usize = toml_only("selftest_memory", bytes(8 << 20, TEBIBYTE)).needs_restart();
        kernel("routes", Text).effect(Routes);
        kernel("forwarding", Word(&["enabled", "disabled", ""])).effect(Forwarding);
        /// The time between checks of a gateway that is not in use. Zero makes none.
        alive_router_check_interval: Duration = kernel("alive_router_check_interval", SIGNED_SECONDS);
        /// How long a gateway has to answer a check.
        router_ping_timeout: Duration = kernel("router_ping_timeout", SIGNED_SECONDS).unset_below(1);
        /// Whether the start waits until every gateway has been checked.
        check_routers_before_use: bool = kernel("check_routers_before_use", Switch);
        /// Whether a route needs its gateway's far side to be up.
        avoid_asym_router_failure: bool = kernel("avoid_asym_router_failure", Switch);
        /// Whether to drop what comes through a gateway that is not ours.
        drop_asym_route: bool = kernel("lnet_drop_asym_route", Switch).yaml(global(4, "drop_asym_route"));
        /// Messages without a payload that a router may hold.
        tiny_router_buffers: u32 = kernel("tiny_router_buffers", BUFFERS).yaml(buffers(1, "tiny"));
        /// Messages of up to a page that a router may hold.
        small_router_buffers: u32 = kernel("small_router_buffers", BUFFERS).yaml(buffers(2, "small"));
        /// Larger messages that a router may hold.
        large_router_buffers: u32 = kernel("large_router_buffers", BUFFERS).yaml(buffers(3, "large"));
        /// The large buffers of a router that one sender may hold.
        peer_buffer_credits: u32 = kernel("peer_buffer_credits", BUFFERS);
        /// Whether a router zeroes a buffer before an RDMA peer fills it.
        clear_router_buffers: bool = toml_only("clear_router_buffers", Switch);
        /// What a failure takes from a path's health, of 1000.
        health_sensitivity: u16 = kernel("lnet_health_sensitivity", count(0, 1000)).yaml(global(7, "health_sensitivity"));
        /// How often one message may be resent.
        retry_count: u32 = kernel("lnet_retry_count", count(0, MAX)).yaml(global(5, "retry_count"));
        // Every export holds the kernel's default, which would keep a repaired rail idle for minutes.
        /// The longest time between probes of a failed path.
        max_recovery_ping_interval: Duration = kernel("lnet_max_recovery_ping_interval", auto(900, seconds(0, MAX))).yaml(global(12, "max_recovery_ping_interval"));
        /// How long a path may leave a probe unanswered before another takes over.
        silence: Duration = toml_only("silence", Time);
        /// NUMA distances up to this count as equal.
        numa_range: u32 = kernel("lnet_numa_range", count(0, MAX)).yaml(global(1, "numa_range"));
        kernel("router_sensitivity_percentage", count(0, 100)).yaml(global(9, "router_sensitivity")).effect(unsupported("a health threshold for gateways"));
        kernel("auto_down", Switch).effect(unsupported("choosing whether a failure marks a gateway down"));
        kernel("lnet_recovery_limit", count(0, MAX)).yaml(global(11, "recovery_limit")).effect(unsupported("a time limit on recovery"));
        kernel("lnet_response_tracking", count(0, 3)).yaml(global(10, "response_tracking")).effect(unsupported("choosing which responses time out"));
        kernel("lnet_interfaces_max", count(0, MAX)).yaml(global(2, "max_interfaces")).effect(unsupported("changing the limit on a peer's NIDs"));
        kernel("lock_prim_nid", count(0, MAX)).effect(unsupported("locking a primary NID"));
        kernel("cpu_npartitions", count(0, MAX)).effect(CPT);
        kernel("cpu_pattern", Text).effect(CPT);
        kernel("portal_rotor", count(0, 3)).effect(CPT);
        kernel("config_on_load", Switch).effect(KERNEL_ONLY);
        kernel("rnet_htable_size", count(0, MAX)).effect(KERNEL_ONLY);
        kernel("local_nid_dist_zero", Switch).effect(KERNEL_ONLY);
        kernel("live_router_check_interval", ANY).effect(obsolete("`alive_router_check_interval`"));
        kernel("dead_router_check_interval", ANY).effect(obsolete("`alive_router_check_interval`"));
        kernel("lnet_recovery_interval", count(0, MAX)).yaml(global(8, "recovery_interval")).effect(obsolete("`lnet_max_recovery_ping_interval`"));
        kernel("use_tcp_bonding", Switch).effect(obsolete("multi-rail"));
    }

    /// Parameters of the `ksocklnd` module, or of the `[tcp]` table.
    ///
    /// `None` means not set, or set to the kernel's value for "automatic".
    Module::Tcp => tcp: TcpSettings {
        /// Sends in progress on one NI.
        credits: u32 = kernel("credits", count(1, MAX)).yaml(tunables(4, "credits").zero_is_unset());
        /// Sends in progress to one peer NI.
        peer_credits: u32 = kernel("peer_credits", count(1, MAX)).yaml(tunables(2, "peer_credits").zero_is_unset());
        /// How long I/O may stall before the connection is given up.
        sock_timeout: Duration = kernel("sock_timeout", auto(0, seconds(1, MAX))).yaml(lnd_tunables(9, "timeout"));
        /// Bulk connections each way to one peer NI.
        conns_per_peer: u32 = kernel("conns_per_peer", auto(0, count(1, 127))).yaml(lnd_tunables(8, "conns_per_peer"));
        /// Whether control and bulk messages use separate sockets.
        typed_conns: bool = kernel("typed_conns", Switch);
        /// The size in bytes from which a message is bulk.
        min_bulk: u32 = kernel("min_bulk", bytes(0, MAX));
        /// The least payload, in bytes, that is sent without a copy.
        zc_min_payload: usize = kernel("zc_min_payload", bytes(0, MAX));
        /// The socket's send buffer, in bytes.
        tx_buffer_size: usize = kernel("tx_buffer_size", auto(0, bytes(1, MAX)));
        /// The socket's receive buffer, in bytes.
        rx_buffer_size: usize = kernel("rx_buffer_size", auto(0, bytes(1, MAX)));
        /// Whether Nagle's algorithm is on.
        nagle: bool = kernel("nagle", Switch);
        /// The quiet time before a NOOP frame is sent. Zero sends none.
        keepalive: Duration = kernel("keepalive", seconds(0, MAX));
        // These three limits are those of Linux's socket options.
        /// The quiet time before the first TCP keepalive probe. Zero turns the probes off.
        keepalive_idle: Duration = kernel("keepalive_idle", seconds(0, 32767));
        /// The time between TCP keepalive probes. Zero turns the probes off.
        keepalive_intvl: Duration = kernel("keepalive_intvl", seconds(0, 32767));
        /// Unanswered TCP keepalive probes that end a connection. Zero turns the probes off.
        keepalive_count: u32 = kernel("keepalive_count", count(0, 127));
        /// The IP type of service.
        tos: u8 = kernel("tos", TOS).yaml(lnd_tunables(10, "tos"));
        /// The TCP congestion control algorithm, such as `cubic`.
        congestion_control: String = toml_only("congestion_control", Algorithm);
        /// The large buffers of a router that one sender may hold.
        peer_buffer_credits: u32 = kernel("peer_buffer_credits", BUFFERS).yaml(tunables(3, "peer_buffer_credits"));
        kernel("peer_timeout", ANY).yaml(tunables(1, "peer_timeout")).effect(IDLE_PEERS);
        kernel("min_reconnectms", count(0, MAX)).effect(BACK_OFF);
        kernel("max_reconnectms", count(0, MAX)).effect(BACK_OFF);
        kernel("eager_ack", Switch).effect(unsupported("forcing quick TCP acks"));
        kernel("round_robin", Switch).effect(unsupported("choosing how sockets take turns"));
        kernel("enable_csum", Switch).effect(OLD_PROTOCOL);
        kernel("inject_csum_error", Switch).effect(OLD_PROTOCOL);
        kernel("protocol", count(1, 4)).effect(OLD_PROTOCOL);
        kernel("nscheds", count(0, MAX)).effect(KERNEL_ONLY);
        kernel("nconnds", count(0, MAX)).effect(KERNEL_ONLY);
        kernel("nconnds_max", count(0, MAX)).effect(KERNEL_ONLY);
        kernel("zc_recv", Switch).effect(KERNEL_ONLY);
        kernel("zc_recv_min_nfrags", count(0, MAX)).effect(KERNEL_ONLY);
        kernel("nonblk_zcack", Switch).effect(KERNEL_ONLY);
        kernel("enable_irq_affinity", Switch).effect(KERNEL_ONLY);
        kernel("backoff_init", count(0, MAX)).effect(KERNEL_ONLY);
        kernel("backoff_max", count(0, MAX)).effect(KERNEL_ONLY);
        kernel("skip_mr_route_setup", Switch).effect(KERNEL_ONLY);
    }

    /// Parameters of the `ko2iblnd` module, or of the `[o2ib]` table.
    ///
    /// `None` means not set, or set to the kernel's value for "automatic".
    Module::O2ib => o2ib: O2ibSettings {
        kernel("ipif_name", Text).effect(DefaultInterface);
        /// The RDMA CM port of PID 12345.
        service: u16 = kernel("service", PORT);
        /// The time limit on a transfer.
        timeout: Duration = kernel("timeout", auto(0, seconds(1, MAX))).yaml(lnd_tunables(9, "timeout"));
        /// The quiet time before a NOOP is sent. Zero sends none.
        keepalive: Duration = kernel("keepalive", seconds(0, MAX));
        /// Sends in progress on one NI.
        credits: u32 = kernel("credits", count(8, MAX)).yaml(tunables(4, "credits").zero_is_unset());
        /// Sends in progress to one peer NI, which is also the queue depth.
        peer_credits: u32 = kernel("peer_credits", count(1, MAX)).yaml(tunables(2, "peer_credits").zero_is_unset());
        /// The most sends in progress to a peer NI that asks for more than `peer_credits`.
        peer_credits_max: u32 = toml_only("peer_credits_max", count(1, 255));
        /// Credits owed to a peer that force a NOOP to return them.
        peer_credits_hiw: u32 = kernel("peer_credits_hiw", auto(0, count(1, MAX))).yaml(lnd_tunables(1, "peercredits_hiw"));
        /// Queue pairs to one peer NI.
        conns_per_peer: u32 = kernel("conns_per_peer", auto(0, count(1, 127))).yaml(lnd_tunables(8, "conns_per_peer"));
        /// Retransmissions of an unacknowledged packet, 0 to 7.
        retry_count: u8 = kernel("retry_count", count(0, 7));
        /// Retransmissions to a receiver that is not ready, 0 to 7.
        rnr_retry_count: u8 = kernel("rnr_retry_count", count(0, 7));
        /// On RoCE, the milliseconds before an unacknowledged packet is sent again.
        ack_timeout_ms: u64 = toml_only("ack_timeout_ms", count(1, 60_000));
        /// The type of service, which sets the traffic class on RoCE.
        tos: u8 = kernel("tos", TOS).yaml(lnd_tunables(10, "tos"));
        /// The path MTU in bytes: 256, 512, 1024, 2048 or 4096.
        ib_mtu: u32 = kernel("ib_mtu", Mtu);
        /// Whether messages carry a checksum.
        cksum: bool = kernel("cksum", Switch);
        /// Whether to connect from a port below 1024.
        use_privileged_port: bool = kernel("use_privileged_port", Switch);
        /// Whether to refuse connections from other ports.
        require_privileged_port: bool = kernel("require_privileged_port", Switch);
        /// The large buffers of a router that one sender may hold.
        peer_buffer_credits: u32 = kernel("peer_buffer_credits", BUFFERS).yaml(tunables(3, "peer_buffer_credits"));
        kernel("peer_timeout", ANY).yaml(tunables(1, "peer_timeout")).effect(IDLE_PEERS);
        kernel("concurrent_sends", count(0, MAX)).yaml(lnd_tunables(2, "concurrent_sends")).effect(unsupported("sizing the send queue apart from `peer_credits`"));
        kernel("dev_failover", count(0, 2)).effect(unsupported("following a bond to another device"));
        kernel("nscheds", count(0, MAX)).effect(KERNEL_ONLY);
        kernel("ntx", count(0, MAX)).yaml(lnd_tunables(7, "ntx")).effect(KERNEL_ONLY);
        kernel("wrq_sge", count(0, MAX)).effect(KERNEL_ONLY);
        kernel("map_on_demand", ANY).yaml(lnd_tunables(3, "map_on_demand")).effect(KERNEL_ONLY);
        kernel("use_fastreg_gaps", Switch).effect(KERNEL_ONLY);
        kernel("fmr_pool_size", count(0, MAX)).yaml(lnd_tunables(4, "fmr_pool_size")).effect(KERNEL_ONLY);
        kernel("fmr_flush_trigger", count(0, MAX)).yaml(lnd_tunables(5, "fmr_flush_trigger")).effect(KERNEL_ONLY);
        kernel("fmr_cache", Switch).yaml(lnd_tunables(6, "fmr_cache")).effect(KERNEL_ONLY);
        kernel("pmr_pool_size", count(0, MAX)).effect(KERNEL_ONLY);
    }
}

const ANY: Kind = count(MIN, MAX);
const SIGNED_SECONDS: Kind = seconds(MIN, MAX);
const BUFFERS: Kind = auto(0, count(1, MAX));
const MEMORY: Kind = bytes(1 << 20, TEBIBYTE);
const PORT: Kind = count(1, 65535);
const TOS: Kind = auto(-1, count(0, 255));

const KERNEL_ONLY: Effect = Ignored(Reason::KernelOnly);
const IDLE_PEERS: Effect = unsupported("taking an idle peer for dead");
const CPT: Effect = unsupported("CPU partitioning");
const BACK_OFF: Effect = unsupported("tuning the reconnect back-off");
const OLD_PROTOCOL: Effect = unsupported("the older socklnd protocol");

const fn unsupported(feature: &'static str) -> Effect {
    Ignored(Reason::Unsupported(feature))
}

const fn obsolete(successor: &'static str) -> Effect {
    Ignored(Reason::Obsolete(successor))
}
