//! Carries a config's settings to the core and the drivers.

use std::sync::Arc;

use lnd_shm::{ShmDriver, ShmOptions};
use lnd_tcp::{Accept, TcpDriver, TcpOptions};
use lnet_config::{Config, LocalNi, NidSet, TcpSettings};
use lnet_core::driver::{Driver, Interface};
use lnet_core::{Admission, Error, ErrorKind, Limits, NetType, Nid, NodeBuilder};
use lnet_selftest::{AgentOptions, Consoles};

/// Overrides each named option with the setting of the same name, where that is set.
macro_rules! carry {
    ($settings:expr => $options:expr; $($name:ident),+) => {
        $(if let Some(value) = $settings.$name.clone() {
            $options.$name = value.into();
        })+
    };
}

/// A driver for one of `config`'s NIs, with that NI's own tunables.
pub fn ni_driver(config: &Config, ni: &LocalNi) -> Result<Arc<dyn Driver>, Error> {
    match ni.nid.net().net_type() {
        NetType::TCP => Ok(Arc::new(TcpDriver::new(tcp(config, ni.tcp())))),
        #[cfg(feature = "o2ib")]
        NetType::O2IB => Ok(Arc::new(lnd_o2ib::O2ibDriver::new(o2ib(ni.o2ib())))),
        _ => Err(Error::new(
            ErrorKind::Config,
            format!("there is no driver for network {}", ni.nid.net()),
        )
        .with_fix("remove it from the config, or build with that driver's feature")),
    }
}

pub(crate) fn interface(ni: &LocalNi) -> Interface {
    Interface::new(ni.nid, ni.interface.as_str(), ni.prefix_len)
        .with_numa_nodes(ni.numa_nodes.clone())
}

pub(crate) fn apply(config: &Config, builder: NodeBuilder) -> NodeBuilder {
    let settings = config.lnet();
    let mut builder = builder
        .driver(TcpDriver::new(tcp(config, config.tcp())))
        .shortcut(shm(config))
        .limits(limits(config))
        .admission(admission(config))
        .workers(settings.workers.unwrap_or(0))
        .worker_cpus(settings.worker_cpus.iter().flatten().copied())
        .discovery(settings.discovery_disabled != Some(true))
        .busy_poll(settings.busy_poll.unwrap_or(false));
    #[cfg(feature = "o2ib")]
    {
        builder = builder.driver(lnd_o2ib::O2ibDriver::new(o2ib(config.o2ib())));
    }
    if let Some(timeout) = settings.transaction_timeout {
        builder = builder.timeout(timeout);
    }
    config.pid().into_iter().fold(builder, NodeBuilder::pid)
}

fn shm(config: &Config) -> Option<Arc<dyn Driver>> {
    let (settings, mut options) = (config.lnet(), ShmOptions::default());
    // A connection through shared memory has no source port by which `accept=secure` could judge it.
    let is_secure = settings.accept == Some(lnet_config::Accept::Secure);
    options.other_users = settings.shm_other_users == Some(true) && !is_secure;
    options.listens = settings.accept != Some(lnet_config::Accept::None);
    (settings.shm != Some(false)).then(|| Arc::new(ShmDriver::new(options)) as _)
}

pub(crate) fn limits(config: &Config) -> Limits {
    let (settings, mut limits) = (config.lnet(), Limits::default());
    for (setting, limit) in [
        (settings.max_connections, &mut limits.connections),
        (settings.max_handshakes, &mut limits.handshakes),
        (settings.max_peers, &mut limits.peers),
        (settings.max_nids_per_peer, &mut limits.nids_per_peer),
        (settings.max_nids, &mut limits.known_nids),
        (settings.max_queued, &mut limits.queued_messages),
        (settings.max_unanswered, &mut limits.unanswered_operations),
        (settings.max_unmatched, &mut limits.unmatched_bytes),
        (settings.max_unmatched_per_peer, &mut limits.unmatched_bytes_per_peer),
    ] {
        *limit = setting.unwrap_or(*limit);
    }
    limits
}

pub(crate) fn admission(config: &Config) -> Admission {
    let settings = config.lnet();
    let admission =
        settings.allow.iter().map(|sets| any_of(sets)).fold(Admission::default(), Admission::allow);
    settings.nat.iter().map(|sets| any_of(sets)).fold(admission, Admission::nat)
}

/// The options for a [selftest agent](lnet_selftest::Agent) that `config` sets.
pub fn agent_options(config: &Config) -> AgentOptions {
    let mut options = AgentOptions::default();
    options.only_consoles =
        config.lnet().consoles.as_deref().map(|sets| Consoles::new(any_of(sets)));
    options.memory = config.lnet().selftest_memory;
    options
}

fn any_of(sets: &[NidSet]) -> impl Fn(Nid) -> bool + Send + Sync + use<> {
    let sets = sets.to_vec();
    move |nid| sets.iter().any(|set| set.contains(nid))
}

/// The tcp driver's options under `settings`.
pub fn tcp(config: &Config, settings: &TcpSettings) -> TcpOptions {
    let mut options = TcpOptions::default();
    carry!(config.lnet() => options; accept_port, accept_port_bulk, accept_backlog, accept_timeout);
    carry!(settings => options;
        credits, peer_credits, sock_timeout, conns_per_peer, typed_conns, zc_min_payload, tx_buffer_size,
        rx_buffer_size, nagle, keepalive, keepalive_idle, keepalive_intvl, keepalive_count, tos,
        congestion_control);
    options.min_bulk = settings.min_bulk.map_or(options.min_bulk, |bytes| bytes as usize);
    options.accept = match config.lnet().accept {
        Some(lnet_config::Accept::Secure) => Accept::Secure,
        Some(lnet_config::Accept::None) => Accept::None,
        _ => Accept::All,
    };
    options
}

/// The same for o2ib.
#[cfg(feature = "o2ib")]
pub fn o2ib(settings: &lnet_config::O2ibSettings) -> lnd_o2ib::O2ibOptions {
    let mut options = lnd_o2ib::O2ibOptions::default();
    carry!(settings => options;
        service, timeout, keepalive, credits, peer_credits, peer_credits_hiw, conns_per_peer,
        retry_count, rnr_retry_count, tos, ib_mtu, cksum, use_privileged_port,
        require_privileged_port, peer_credits_max);
    if let Some(millis) = settings.ack_timeout_ms {
        options.ack_timeout = std::time::Duration::from_millis(millis);
    }
    options
}
