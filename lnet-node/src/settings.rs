//! Carries a config's settings to the core and the drivers.

use std::sync::Arc;

use lnd_shm::{ShmDriver, ShmOptions};
use lnd_tcp::{Accept, TcpDriver, TcpOptions};
use lnet_config::{Config, LnetSettings, LocalNi, NidSet, TcpSettings};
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

/// Overrides each option with its setting, or else gives the setting the option's default.
macro_rules! carry_or_fill {
    ($settings:expr => $options:expr; $($setting:ident => $option:ident),+ $(,)?) => {
        $($options.$option = *$settings.$setting.get_or_insert($options.$option);)+
    };
}

/// A driver for one of `config`'s NIs, with that NI's own tunables.
pub fn ni_driver(config: &Config, ni: &LocalNi) -> Result<Arc<dyn Driver>, Error> {
    match ni.nid.net().net_type() {
        NetType::TCP => Ok(Arc::new(TcpDriver::new(tcp_options(config, ni.tcp())))),
        #[cfg(feature = "o2ib")]
        NetType::O2IB => Ok(Arc::new(lnd_o2ib::O2ibDriver::new(o2ib_options(ni.o2ib())))),
        _ => Err(Error::new(
            ErrorKind::Config,
            format!("there is no driver for network {}", ni.nid.net()),
        )
        .with_fix("remove it from the config, or build with that driver's feature")),
    }
}

/// The tcp driver's options: its defaults, and over them the `accept` parameters of `config`, and
/// `settings`.
///
/// `settings` is [`LocalNi::tcp`] for one NI, or [`Config::tcp`] for an NI with no tunables of its own.
/// Use this in place of [`ni_driver`] to read an option, or to change one before making the driver.
///
/// ```
/// let config = lnet_config::Config::parse("lnet.conf", "options ksocklnd peer_credits=16")?;
/// let mut options = lnet_node::tcp_options(&config, config.tcp());
/// assert_eq!(options.peer_credits, 16);
/// options.nagle = true;
/// let driver = lnd_tcp::TcpDriver::new(options);
/// # Ok::<(), lnet_config::ConfigError>(())
/// ```
pub fn tcp_options(config: &Config, settings: &TcpSettings) -> TcpOptions {
    let mut options = StartOptions::new(config).tcp;
    carry!(settings => options;
        credits, peer_credits, sock_timeout, conns_per_peer, typed_conns, zc_min_payload, tx_buffer_size,
        rx_buffer_size, nagle, keepalive, keepalive_idle, keepalive_intvl, keepalive_count, tos,
        congestion_control);
    options.min_bulk = settings.min_bulk.map_or(options.min_bulk, |bytes| bytes as usize);
    options
}

/// The o2ib driver's options: its defaults, and over them `settings`.
///
/// `settings` is [`LocalNi::o2ib`] for one NI, or [`Config::o2ib`] for an NI with no tunables of its
/// own. Use this in place of [`ni_driver`] to read an option, or to change one before making the driver.
#[cfg(feature = "o2ib")]
pub fn o2ib_options(settings: &lnet_config::O2ibSettings) -> lnd_o2ib::O2ibOptions {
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

/// The options for a [selftest agent](lnet_selftest::Agent) that `config` sets.
pub fn agent_options(config: &Config) -> AgentOptions {
    let mut options = AgentOptions::default();
    options.only_consoles =
        config.lnet().consoles.as_deref().map(|sets| Consoles::new(any_of(sets)));
    options.memory = config.lnet().selftest_memory;
    options
}

/// What the `lnet` parameters that need a restart come to.
pub(crate) struct StartOptions {
    /// The config's, with the defaults filled in.
    pub(crate) settings: LnetSettings,
    tcp: TcpOptions,
    shm: Option<ShmOptions>,
    limits: Limits,
}

impl StartOptions {
    pub(crate) fn new(config: &Config) -> Self {
        let mut settings = config.lnet().clone();
        settings.busy_poll.get_or_insert_default();

        let mut tcp = TcpOptions::default();
        carry_or_fill!(settings => tcp;
            accept_port => accept_port,
            accept_backlog => accept_backlog,
            accept_timeout => accept_timeout,
        );
        tcp.accept_port_bulk = settings.accept_port_bulk;
        settings.accept_port_bulk.get_or_insert(tcp.accept_port);
        let modes = [
            (lnet_config::Accept::All, Accept::All),
            (lnet_config::Accept::Secure, Accept::Secure),
            (lnet_config::Accept::None, Accept::None),
        ];
        for (setting, option) in modes {
            if settings.accept.map_or(option == tcp.accept, |given| given == setting) {
                (settings.accept, tcp.accept) = (Some(setting), option);
            }
        }

        let mut shm = ShmOptions::default();
        carry_or_fill!(settings => shm; shm_other_users => other_users);
        // A connection through shared memory has no source port by which `accept=secure` could judge it.
        shm.other_users &= tcp.accept != Accept::Secure;
        shm.listens = tcp.accept != Accept::None;
        let shm = settings.shm.get_or_insert(true).then_some(shm);

        let mut limits = Limits::default();
        carry_or_fill!(settings => limits;
            max_connections => connections,
            max_handshakes => handshakes,
            max_peers => peers,
            max_nids_per_peer => nids_per_peer,
            max_nids => known_nids,
            max_queued => queued_messages,
            max_unanswered => unanswered_operations,
            max_unmatched => unmatched_bytes,
            max_unmatched_per_peer => unmatched_bytes_per_peer,
        );
        Self { settings, tcp, shm, limits }
    }
}

pub(crate) fn interface(ni: &LocalNi) -> Interface {
    Interface::new(ni.nid, ni.interface.as_str(), ni.prefix_len)
        .with_numa_nodes(ni.numa_nodes.clone())
}

pub(crate) fn apply(config: &Config, builder: NodeBuilder) -> NodeBuilder {
    let StartOptions { settings, shm, limits, .. } = StartOptions::new(config);
    let mut builder = builder
        .driver(TcpDriver::new(tcp_options(config, config.tcp())))
        .shortcut(shm.map(|options| Arc::new(ShmDriver::new(options)) as _))
        .limits(limits)
        .admission(admission(config))
        .workers(settings.workers.unwrap_or_default())
        .worker_cpus(settings.worker_cpus.iter().flatten().copied())
        .discovery(settings.discovery_disabled != Some(true))
        .busy_poll(settings.busy_poll == Some(true));
    #[cfg(feature = "o2ib")]
    {
        builder = builder.driver(lnd_o2ib::O2ibDriver::new(o2ib_options(config.o2ib())));
    }
    if let Some(timeout) = settings.transaction_timeout {
        builder = builder.timeout(timeout);
    }
    config.pid().into_iter().fold(builder, NodeBuilder::pid)
}

pub(crate) fn admission(config: &Config) -> Admission {
    let settings = config.lnet();
    let admission =
        settings.allow.iter().map(|sets| any_of(sets)).fold(Admission::default(), Admission::allow);
    settings.nat.iter().map(|sets| any_of(sets)).fold(admission, Admission::nat)
}

fn any_of(sets: &[NidSet]) -> impl Fn(Nid) -> bool + Send + Sync + use<> {
    let sets = sets.to_vec();
    move |nid| sets.iter().any(|set| set.contains(nid))
}
