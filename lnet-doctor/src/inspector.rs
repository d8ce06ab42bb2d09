//! What this process tells a selftest about its host, and its end of a raw transfer.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    sync::{Arc, OnceLock},
};

use lnd_o2ib::O2ibOptions;
use lnd_tcp::TcpOptions;
use lnet_config::{Config, Plan};
use lnet_core::{Error, ErrorKind, NetType, Nid, driver::Interface};
use lnet_facts::{Check, Counter, Counters, Link};
use lnet_selftest::inspect::{self, Confirm, Facts, Flow, Settings, Transfer};
use lnet_setup::{Setup, networks_value};

use crate::{Doctor, Libraries, System};

/// Describes this host to a selftest, for its ceilings, counters and findings.
pub struct Inspector {
    system: System,
    config: Config,
    plan: Option<Arc<Plan>>,
    /// A server's plan can change while it runs.
    latest_plan: OnceLock<LatestPlan>,
    busy_poll: bool,
    workers: usize,
    /// Whether it describes the kernel's LNet, to which this process's settings mean nothing.
    is_kernel: bool,
}

type LatestPlan = Box<dyn Fn() -> Option<Arc<Plan>> + Send + Sync>;

enum Options {
    Tcp(TcpOptions),
    O2ib(O2ibOptions),
}

/// Each named option as a setting, with `default` for one that is left to the system.
macro_rules! settings {
    ($options:expr; $($always:ident),+; $($optional:ident),+) => {
        vec![
            $((stringify!($always), $options.$always.to_string()),)+
            $((stringify!($optional), $options.$optional.as_ref().map_or("default".into(), ToString::to_string)),)+
        ]
    };
}

/// Takes this end's part in a flow. The two drivers' connections have the same methods.
macro_rules! transfer {
    ($opening:expr, $flow:expr, $confirm:expr) => {
        Box::pin(async move {
            let (connection, confirm) = ($opening.await?, move |bytes| $confirm(bytes));
            match $flow.sends {
                true => connection.send($flow.duration(), $flow.depth, confirm).await,
                false => connection.receive(confirm).await,
            }
        })
    };
}

impl Inspector {
    /// For a node of this process.
    pub fn new(setup: &Setup) -> Arc<Self> {
        Arc::new(Self::of_this_process(setup))
    }

    /// For this host's kernel LNet.
    pub fn of_kernel(setup: &Setup) -> Arc<Self> {
        let (config, plan) = Default::default();
        Arc::new(Self {
            is_kernel: true,
            busy_poll: false,
            config,
            plan,
            ..Self::of_this_process(setup)
        })
    }

    fn of_this_process(setup: &Setup) -> Self {
        Self {
            is_kernel: false,
            system: System::current(),
            config: setup.config.clone(),
            plan: setup.plan.clone().map(Arc::new),
            latest_plan: OnceLock::new(),
            busy_poll: setup.busy_poll || setup.config.lnet().busy_poll == Some(true),
            workers: setup.workers(),
        }
    }

    /// From now on, it describes the plan that `latest` gives, whenever that gives one.
    pub fn follow(&self, latest: impl Fn() -> Option<Arc<Plan>> + Send + Sync + 'static) {
        self.latest_plan.get_or_init(|| Box::new(latest));
    }

    fn current_plan(&self) -> Option<Arc<Plan>> {
        self.latest_plan.get().and_then(|latest| latest()).or_else(|| self.plan.clone())
    }

    fn options(&self, nid: Nid) -> Result<Options, Error> {
        let plan = self.current_plan();
        let config = plan.as_deref().map_or(&self.config, Plan::config);
        let ni = plan.iter().flat_map(|plan| plan.nis()).find(|ni| ni.nid == nid);
        match nid.net().net_type() {
            NetType::TCP => Ok(Options::Tcp(lnet_node::tcp_options(
                config,
                ni.map_or(config.tcp(), |ni| ni.tcp()),
            ))),
            NetType::O2IB => {
                Ok(Options::O2ib(lnet_node::o2ib_options(ni.map_or(config.o2ib(), |ni| ni.o2ib()))))
            }
            other => Err(Error::new(ErrorKind::Config, format!("there is no driver for {other}"))),
        }
    }

    /// A bond keeps each connection on one port, and most policies keep each peer on one.
    fn ports_per_peer(&self, ni: &Interface, link: &Link) -> Option<u32> {
        let connections = match self.options(ni.nid()).ok().filter(|_| !self.is_kernel)? {
            Options::Tcp(options) => {
                options.bulk_connections((link.rate_bps? / 1_000_000) as usize, self.workers) as u32
            }
            Options::O2ib(options) => options.conns_per_peer,
        };
        self.system.bond_ports_per_peer(ni.name(), connections)
    }

    fn tunables(&self, nid: Nid) -> Settings {
        let named = match self.options(nid) {
            Ok(Options::Tcp(options)) => settings!(options;
                peer_credits, typed_conns, min_bulk, zc_min_payload, nagle;
                credits, conns_per_peer, tx_buffer_size, rx_buffer_size, tos, congestion_control),
            Ok(Options::O2ib(options)) => settings!(options;
                peer_credits, peer_credits_max, conns_per_peer, retry_count, rnr_retry_count, cksum;
                credits, peer_credits_hiw, tos, ib_mtu),
            Err(_) => Vec::new(),
        };
        named.into_iter().map(|(name, value)| (format!("{}.{name}", nid.net()), value)).collect()
    }
}

impl inspect::Inspector for Inspector {
    fn describe(&self, nis: &[Interface], facts: &mut Facts) {
        facts.name = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into();
        facts.busy_poll = self.busy_poll;
        facts.cpus = std::thread::available_parallelism().ok().map(usize::from);
        let of_the_host = self.system.settings(&[]);
        for (ni, known) in nis.iter().zip(&mut facts.nis) {
            known.link = self.system.link(ni.name());
            if let Ok(Options::O2ib(options)) = self.options(ni.nid()) {
                known.link.rdma_mtu = known.link.rdma_mtu.into_iter().chain(options.ib_mtu).min();
            }
            known.ports_per_peer = self.ports_per_peer(ni, &known.link);
            known.settings.extend(self.system.settings(&[ni.name()]));
            known.settings.retain(|name, _| !of_the_host.contains_key(name));
            if !self.is_kernel {
                known.settings.extend(self.tunables(ni.nid()));
            }
        }
        facts.settings = of_the_host;
        if self.is_kernel {
            return;
        }
        let cpus = self.config.lnet().worker_cpus.as_ref();
        let own = [
            ("version", env!("CARGO_PKG_VERSION").into()),
            ("build", if cfg!(debug_assertions) { "debug" } else { "release" }.into()),
            ("busy_poll", self.busy_poll.to_string()),
            ("workers", self.workers.to_string()),
            ("worker_cpus", cpus.map_or("any".into(), |cpus| format!("{cpus:?}"))),
        ];
        facts.settings.extend(own.map(|(name, value)| (format!("lnet.{name}"), value)));
    }

    fn counters(&self, nis: &[Interface]) -> Vec<Counter> {
        let all: Counters = nis.iter().flat_map(|ni| self.system.counters(ni.name())).collect();
        all.into_iter().collect()
    }

    /// A running node has its port, and each run has counters of its own, so those two are left out.
    fn findings(&self, nis: &[Interface]) -> Vec<Check> {
        let mut config =
            self.current_plan().map_or(self.config.clone(), |plan| plan.config().clone());
        // Naming the networks anew would drop the tunables that the config gives them.
        let is_whole = self.plan.is_some() || config.set_networks(&networks_value(nis)).is_ok();
        let (Ok(links), true) = (lnet_node::this_host(), is_whole) else { return Vec::new() };
        let report = Doctor::new(&self.system, &links, &config).with_rdma(&Libraries).report();
        report
            .checks
            .into_iter()
            .filter(|check| !["port", "counters"].contains(&&*check.id))
            .collect()
    }

    fn listen(
        &self,
        ni: &Interface,
        peer: IpAddr,
        flow: Flow,
        confirm: Confirm,
    ) -> Result<(u16, Transfer), Error> {
        let Flow { token, size, .. } = flow;
        Ok(match self.options(ni.nid())? {
            Options::Tcp(options) => {
                let listener = lnd_tcp::bare::Listener::open(ni, &options)?;
                (listener.port(), transfer!(listener.accept(peer, token, size), flow, confirm))
            }
            Options::O2ib(options) => {
                let listener = lnd_o2ib::bare::Listener::open(ni, &options)?;
                (listener.port(), transfer!(listener.accept(peer, token, size), flow, confirm))
            }
        })
    }

    fn connect(&self, ni: &Interface, peer: SocketAddr, flow: Flow, confirm: Confirm) -> Transfer {
        let (ni, Flow { token, size, .. }) = (ni.clone(), flow);
        match self.options(ni.nid()) {
            Ok(Options::Tcp(options)) => {
                transfer!(
                    lnd_tcp::bare::Connection::open(&ni, &options, peer, token, size),
                    flow,
                    confirm
                )
            }
            Ok(Options::O2ib(options)) => {
                transfer!(
                    lnd_o2ib::bare::Connection::open(&ni, &options, peer, token, size),
                    flow,
                    confirm
                )
            }
            Err(error) => Box::pin(std::future::ready(Err(error))),
        }
    }
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspector").finish_non_exhaustive()
    }
}
