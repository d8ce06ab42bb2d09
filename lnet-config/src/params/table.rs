//! Every parameter of `lnet`, `ksocklnd` and `ko2iblnd`, and our additions.

use super::Effect::{self, DefaultInterface, Forwarding, Ignored, Ip2nets, Networks, Routes, Sets};
use super::Module::{self, Lnet, O2ib, Tcp};
use super::value::Kind::{self, Algorithm, Cpus, Mtu, Nids, Switch, Text, Time, Word};
use super::value::{Range, Unit};
use super::{Param, Reason};

#[rustfmt::skip]
pub(super) static PARAMS: &[Param] = &[
    kernel(Lnet, "networks", Text, Networks),
    kernel(Lnet, "ip2nets", Text, Ip2nets),
    kernel(Lnet, "accept", Word(&["secure", "all", "none"]), Sets(|s, v| s.lnet.accept = v.accept())),
    kernel(Lnet, "accept_port", PORT, Sets(|s, v| s.lnet.accept_port = v.number())),
    kernel(Lnet, "accept_port_bulk", PORT, Sets(|s, v| s.lnet.accept_port_bulk = v.number())),
    kernel(Lnet, "accept_backlog", count(1, MAX), Sets(|s, v| s.lnet.accept_backlog = v.number())),
    kernel(Lnet, "accept_timeout", seconds(1, MAX), Sets(|s, v| s.lnet.accept_timeout = v.seconds())),
    kernel(Lnet, "lnet_transaction_timeout", seconds(1, MAX), Sets(|s, v| s.lnet.transaction_timeout = v.seconds())),
    kernel(Lnet, "lnet_peer_discovery_disabled", Switch, Sets(|s, v| s.lnet.discovery_disabled = v.switch())),
    ours(Lnet, "workers", auto(0, count(1, 1024)), Sets(|s, v| s.lnet.workers = v.number())),
    ours(Lnet, "busy_poll", Switch, Sets(|s, v| s.lnet.busy_poll = v.switch())),
    ours(Lnet, "worker_cpus", Cpus, Sets(|s, v| s.lnet.worker_cpus = v.cpus())),
    ours(Lnet, "shm", Switch, Sets(|s, v| s.lnet.shm = v.switch())),
    ours(Lnet, "shm_other_users", Switch, Sets(|s, v| s.lnet.shm_other_users = v.switch())),
    ours(Lnet, "wait", seconds(0, MAX), Sets(|s, v| s.lnet.wait = v.seconds())),
    ours(Lnet, "allow", Nids, Sets(|s, v| s.lnet.allow = v.nids())),
    ours(Lnet, "nat", Nids, Sets(|s, v| s.lnet.nat = v.nids())),
    ours(Lnet, "consoles", Nids, Sets(|s, v| s.lnet.consoles = v.nids())),
    ours(Lnet, "max_connections", count(1, MAX), Sets(|s, v| s.lnet.max_connections = v.number())),
    ours(Lnet, "max_handshakes", count(1, MAX), Sets(|s, v| s.lnet.max_handshakes = v.number())),
    ours(Lnet, "max_peers", count(1, MAX), Sets(|s, v| s.lnet.max_peers = v.number())),
    ours(Lnet, "max_nids_per_peer", count(1, MAX), Sets(|s, v| s.lnet.max_nids_per_peer = v.number())),
    ours(Lnet, "max_nids", count(1, MAX), Sets(|s, v| s.lnet.max_nids = v.number())),
    ours(Lnet, "max_queued", count(1, MAX), Sets(|s, v| s.lnet.max_queued = v.number())),
    ours(Lnet, "max_unanswered", count(1, MAX), Sets(|s, v| s.lnet.max_unanswered = v.number())),
    ours(Lnet, "max_unmatched", MEMORY, Sets(|s, v| s.lnet.max_unmatched = v.number())),
    ours(Lnet, "max_unmatched_per_peer", MEMORY, Sets(|s, v| s.lnet.max_unmatched_per_peer = v.number())),
    ours(Lnet, "selftest_memory", bytes(8 << 20, TEBIBYTE), Sets(|s, v| s.lnet.selftest_memory = v.number())),
    kernel(Lnet, "routes", Text, Routes),
    kernel(Lnet, "forwarding", Word(&["enabled", "disabled", ""]), Forwarding),
    kernel(Lnet, "alive_router_check_interval", SIGNED_SECONDS, Sets(|s, v| s.lnet.alive_router_check_interval = v.seconds_or_zero())),
    kernel(Lnet, "router_ping_timeout", SIGNED_SECONDS, Sets(|s, v| s.lnet.router_ping_timeout = v.seconds().filter(|time| !time.is_zero()))),
    kernel(Lnet, "check_routers_before_use", Switch, Sets(|s, v| s.lnet.check_routers_before_use = v.switch())),
    kernel(Lnet, "avoid_asym_router_failure", Switch, Sets(|s, v| s.lnet.avoid_asym_router_failure = v.switch())),
    kernel(Lnet, "lnet_drop_asym_route", Switch, Sets(|s, v| s.lnet.drop_asym_route = v.switch())),
    kernel(Lnet, "tiny_router_buffers", BUFFERS, Sets(|s, v| s.lnet.tiny_router_buffers = v.number())),
    kernel(Lnet, "small_router_buffers", BUFFERS, Sets(|s, v| s.lnet.small_router_buffers = v.number())),
    kernel(Lnet, "large_router_buffers", BUFFERS, Sets(|s, v| s.lnet.large_router_buffers = v.number())),
    kernel(Lnet, "peer_buffer_credits", BUFFERS, Sets(|s, v| s.lnet.peer_buffer_credits = v.number())),
    ours(Lnet, "clear_router_buffers", Switch, Sets(|s, v| s.lnet.clear_router_buffers = v.switch())),
    kernel(Lnet, "lnet_health_sensitivity", count(0, 1000), Sets(|s, v| s.lnet.health_sensitivity = v.number())),
    kernel(Lnet, "lnet_retry_count", count(0, MAX), Sets(|s, v| s.lnet.retry_count = v.number())),
    // Every export holds the kernel's default, which would keep a repaired rail idle for minutes.
    kernel(Lnet, "lnet_max_recovery_ping_interval", auto(900, seconds(0, MAX)), Sets(|s, v| s.lnet.max_recovery_ping_interval = v.seconds())),
    ours(Lnet, "silence", Time, Sets(|s, v| s.lnet.silence = v.time())),
    kernel(Lnet, "lnet_numa_range", count(0, MAX), Sets(|s, v| s.lnet.numa_range = v.number())),
    kernel(Lnet, "router_sensitivity_percentage", count(0, 100), unsupported("a health threshold for gateways")),
    kernel(Lnet, "auto_down", Switch, unsupported("choosing whether a failure marks a gateway down")),
    kernel(Lnet, "lnet_recovery_limit", count(0, MAX), unsupported("a time limit on recovery")),
    kernel(Lnet, "lnet_response_tracking", count(0, 3), unsupported("choosing which responses time out")),
    kernel(Lnet, "lnet_interfaces_max", count(0, MAX), unsupported("changing the limit on a peer's NIDs")),
    kernel(Lnet, "lock_prim_nid", count(0, MAX), unsupported("locking a primary NID")),
    kernel(Lnet, "cpu_npartitions", count(0, MAX), CPT),
    kernel(Lnet, "cpu_pattern", Text, CPT),
    kernel(Lnet, "portal_rotor", count(0, 3), CPT),
    kernel(Lnet, "config_on_load", Switch, KERNEL_ONLY),
    kernel(Lnet, "rnet_htable_size", count(0, MAX), KERNEL_ONLY),
    kernel(Lnet, "local_nid_dist_zero", Switch, KERNEL_ONLY),
    kernel(Lnet, "live_router_check_interval", ANY, obsolete("`alive_router_check_interval`")),
    kernel(Lnet, "dead_router_check_interval", ANY, obsolete("`alive_router_check_interval`")),
    kernel(Lnet, "lnet_recovery_interval", count(0, MAX), obsolete("`lnet_max_recovery_ping_interval`")),
    kernel(Lnet, "use_tcp_bonding", Switch, obsolete("multi-rail")),

    kernel(Tcp, "credits", count(1, MAX), Sets(|s, v| s.tcp.credits = v.number())),
    kernel(Tcp, "peer_credits", count(1, MAX), Sets(|s, v| s.tcp.peer_credits = v.number())),
    kernel(Tcp, "sock_timeout", auto(0, seconds(1, MAX)), Sets(|s, v| s.tcp.sock_timeout = v.seconds())),
    kernel(Tcp, "conns_per_peer", auto(0, count(1, 127)), Sets(|s, v| s.tcp.conns_per_peer = v.number())),
    kernel(Tcp, "typed_conns", Switch, Sets(|s, v| s.tcp.typed_conns = v.switch())),
    kernel(Tcp, "min_bulk", bytes(0, MAX), Sets(|s, v| s.tcp.min_bulk = v.number())),
    kernel(Tcp, "zc_min_payload", bytes(0, MAX), Sets(|s, v| s.tcp.zc_min_payload = v.number())),
    kernel(Tcp, "tx_buffer_size", auto(0, bytes(1, MAX)), Sets(|s, v| s.tcp.tx_buffer_size = v.number())),
    kernel(Tcp, "rx_buffer_size", auto(0, bytes(1, MAX)), Sets(|s, v| s.tcp.rx_buffer_size = v.number())),
    kernel(Tcp, "nagle", Switch, Sets(|s, v| s.tcp.nagle = v.switch())),
    kernel(Tcp, "keepalive", seconds(0, MAX), Sets(|s, v| s.tcp.keepalive = v.seconds())),
    // These three limits are those of Linux's socket options.
    kernel(Tcp, "keepalive_idle", seconds(0, 32767), Sets(|s, v| s.tcp.keepalive_idle = v.seconds())),
    kernel(Tcp, "keepalive_intvl", seconds(0, 32767), Sets(|s, v| s.tcp.keepalive_intvl = v.seconds())),
    kernel(Tcp, "keepalive_count", count(0, 127), Sets(|s, v| s.tcp.keepalive_count = v.number())),
    kernel(Tcp, "tos", TOS, Sets(|s, v| s.tcp.tos = v.number())),
    ours(Tcp, "congestion_control", Algorithm, Sets(|s, v| s.tcp.congestion_control = v.word())),
    kernel(Tcp, "peer_buffer_credits", BUFFERS, Sets(|s, v| s.tcp.peer_buffer_credits = v.number())),
    kernel(Tcp, "peer_timeout", ANY, AGEING),
    kernel(Tcp, "min_reconnectms", count(0, MAX), BACK_OFF),
    kernel(Tcp, "max_reconnectms", count(0, MAX), BACK_OFF),
    kernel(Tcp, "eager_ack", Switch, unsupported("forcing quick TCP acks")),
    kernel(Tcp, "round_robin", Switch, unsupported("choosing how sockets take turns")),
    kernel(Tcp, "enable_csum", Switch, OLD_PROTOCOL),
    kernel(Tcp, "inject_csum_error", Switch, OLD_PROTOCOL),
    kernel(Tcp, "protocol", count(1, 4), OLD_PROTOCOL),
    kernel(Tcp, "nscheds", count(0, MAX), KERNEL_ONLY),
    kernel(Tcp, "nconnds", count(0, MAX), KERNEL_ONLY),
    kernel(Tcp, "nconnds_max", count(0, MAX), KERNEL_ONLY),
    kernel(Tcp, "zc_recv", Switch, KERNEL_ONLY),
    kernel(Tcp, "zc_recv_min_nfrags", count(0, MAX), KERNEL_ONLY),
    kernel(Tcp, "nonblk_zcack", Switch, KERNEL_ONLY),
    kernel(Tcp, "enable_irq_affinity", Switch, KERNEL_ONLY),
    kernel(Tcp, "backoff_init", count(0, MAX), KERNEL_ONLY),
    kernel(Tcp, "backoff_max", count(0, MAX), KERNEL_ONLY),
    kernel(Tcp, "skip_mr_route_setup", Switch, KERNEL_ONLY),

    kernel(O2ib, "ipif_name", Text, DefaultInterface),
    kernel(O2ib, "service", PORT, Sets(|s, v| s.o2ib.service = v.number())),
    kernel(O2ib, "timeout", auto(0, seconds(1, MAX)), Sets(|s, v| s.o2ib.timeout = v.seconds())),
    kernel(O2ib, "keepalive", seconds(0, MAX), Sets(|s, v| s.o2ib.keepalive = v.seconds())),
    kernel(O2ib, "credits", count(8, MAX), Sets(|s, v| s.o2ib.credits = v.number())),
    kernel(O2ib, "peer_credits", count(1, MAX), Sets(|s, v| s.o2ib.peer_credits = v.number())),
    ours(O2ib, "peer_credits_max", count(1, 255), Sets(|s, v| s.o2ib.peer_credits_max = v.number())),
    kernel(O2ib, "peer_credits_hiw", auto(0, count(1, MAX)), Sets(|s, v| s.o2ib.peer_credits_hiw = v.number())),
    kernel(O2ib, "conns_per_peer", auto(0, count(1, 127)), Sets(|s, v| s.o2ib.conns_per_peer = v.number())),
    kernel(O2ib, "retry_count", count(0, 7), Sets(|s, v| s.o2ib.retry_count = v.number())),
    kernel(O2ib, "rnr_retry_count", count(0, 7), Sets(|s, v| s.o2ib.rnr_retry_count = v.number())),
    ours(O2ib, "ack_timeout_ms", count(1, 60_000), Sets(|s, v| s.o2ib.ack_timeout_ms = v.number())),
    kernel(O2ib, "tos", TOS, Sets(|s, v| s.o2ib.tos = v.number())),
    kernel(O2ib, "ib_mtu", Mtu, Sets(|s, v| s.o2ib.ib_mtu = v.number())),
    kernel(O2ib, "cksum", Switch, Sets(|s, v| s.o2ib.cksum = v.switch())),
    kernel(O2ib, "use_privileged_port", Switch, Sets(|s, v| s.o2ib.use_privileged_port = v.switch())),
    kernel(O2ib, "require_privileged_port", Switch, Sets(|s, v| s.o2ib.require_privileged_port = v.switch())),
    kernel(O2ib, "peer_buffer_credits", BUFFERS, Sets(|s, v| s.o2ib.peer_buffer_credits = v.number())),
    kernel(O2ib, "peer_timeout", ANY, AGEING),
    kernel(O2ib, "concurrent_sends", count(0, MAX), unsupported("sizing the send queue apart from `peer_credits`")),
    kernel(O2ib, "dev_failover", count(0, 2), unsupported("following a bond to another device")),
    kernel(O2ib, "nscheds", count(0, MAX), KERNEL_ONLY),
    kernel(O2ib, "ntx", count(0, MAX), KERNEL_ONLY),
    kernel(O2ib, "wrq_sge", count(0, MAX), KERNEL_ONLY),
    kernel(O2ib, "map_on_demand", ANY, KERNEL_ONLY),
    kernel(O2ib, "use_fastreg_gaps", Switch, KERNEL_ONLY),
    kernel(O2ib, "fmr_pool_size", count(0, MAX), KERNEL_ONLY),
    kernel(O2ib, "fmr_flush_trigger", count(0, MAX), KERNEL_ONLY),
    kernel(O2ib, "fmr_cache", Switch, KERNEL_ONLY),
    kernel(O2ib, "pmr_pool_size", count(0, MAX), KERNEL_ONLY),
];

/// The kernel's parameters are C `int`s.
pub(super) const MAX: i64 = i32::MAX as i64;
pub(super) const MIN: i64 = i32::MIN as i64;
pub(super) const TEBIBYTE: i64 = 1 << 40;

const ANY: Kind = count(MIN, MAX);
const SIGNED_SECONDS: Kind = seconds(MIN, MAX);
const BUFFERS: Kind = auto(0, count(1, MAX));
const MEMORY: Kind = bytes(1 << 20, TEBIBYTE);
const PORT: Kind = count(1, 65535);
const TOS: Kind = auto(-1, count(0, 255));

const KERNEL_ONLY: Effect = Ignored(Reason::KernelOnly);
const AGEING: Effect = unsupported("taking an idle peer for dead");
const CPT: Effect = unsupported("CPU partitioning");
const BACK_OFF: Effect = unsupported("tuning the reconnect back-off");
const OLD_PROTOCOL: Effect = unsupported("the older socklnd protocol");

const fn unsupported(feature: &'static str) -> Effect {
    Ignored(Reason::Unsupported(feature))
}

const fn obsolete(successor: &'static str) -> Effect {
    Ignored(Reason::Obsolete(successor))
}

const fn kernel(module: Module, name: &'static str, kind: Kind, effect: Effect) -> Param {
    Param { module, name, effect, kind, toml_only: false }
}

const fn ours(module: Module, name: &'static str, kind: Kind, effect: Effect) -> Param {
    Param { toml_only: true, ..kernel(module, name, kind, effect) }
}

const fn count(min: i64, max: i64) -> Kind {
    number(min, max, Unit::None)
}

const fn seconds(min: i64, max: i64) -> Kind {
    number(min, max, Unit::Seconds)
}

const fn bytes(min: i64, max: i64) -> Kind {
    number(min, max, Unit::Bytes)
}

const fn number(min: i64, max: i64, unit: Unit) -> Kind {
    Kind::Number(Range { min, max, unit, automatic: None })
}

/// Adds the value that means the same as not setting the parameter.
const fn auto(value: i64, mut kind: Kind) -> Kind {
    if let Kind::Number(range) = &mut kind {
        range.automatic = Some(value);
    }
    kind
}
