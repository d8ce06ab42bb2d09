//! Judging facts. Each check is a function from a [`Case`] to its findings.

mod counters;
mod cpu;
mod interface;
mod kernel;
mod link;
mod lossless;
mod memlock;
mod pcie;
mod port;
mod rails;
mod rdma;
mod socket_buffers;

use lnet_config::{Config, ConfigError, Host};
use lnet_core::driver::Interface;
use lnet_core::{Error, Nid, Pid};

pub use self::kernel::KernelLnet;
use self::rails::Rail;
use crate::facts::link::Netdev;
use crate::{Counters, Finding, Report, Status, System};

/// What only the RDMA libraries can tell.
pub trait RdmaAccess: Sync {
    /// The devices that have a provider, or why the libraries cannot be loaded.
    fn devices(&self) -> Result<Vec<String>, Error>;

    /// Whether the o2ib driver could start on this NI.
    fn probe(&self, ni: &Interface) -> Result<(), Error>;
}

/// Examines a host for a config, whether or not that config can start there.
///
/// ```
/// use lnet_config::{Config, Host};
/// use lnet_doctor::{Doctor, Status, System};
///
/// let config = Config::from_networks("tcp(absent0)")?;
/// let report = Doctor::new(&System::current(), &Host::current()?, &config).report();
/// assert!(report.with_status(Status::Fail).any(|check| check.found.contains("absent0")));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Doctor<'a> {
    system: &'a System,
    host: &'a Host,
    config: &'a Config,
    pid: Option<Pid>,
    next_hops: Vec<Nid>,
    rdma: Option<&'a dyn RdmaAccess>,
    earlier: Option<Counters>,
}

impl<'a> Doctor<'a> {
    /// It examines the interfaces that `config` names, or else all that have an address.
    pub fn new(system: &'a System, host: &'a Host, config: &'a Config) -> Self {
        let pid = config.pid();
        Self { system, host, config, pid, next_hops: Vec::new(), rdma: None, earlier: None }
    }

    /// If the config names no network, examines only the interfaces that lead to these peers.
    #[must_use]
    pub fn toward(self, next_hops: impl IntoIterator<Item = Nid>) -> Self {
        Self { next_hops: next_hops.into_iter().collect(), ..self }
    }

    /// Checks the port of this PID, in place of the config's.
    #[must_use]
    pub fn with_pid(self, pid: Pid) -> Self {
        Self { pid: Some(pid), ..self }
    }

    /// Asks the RDMA libraries too. Without it, `rdma-library` is unknown.
    #[must_use]
    pub fn with_rdma(self, rdma: &'a dyn RdmaAccess) -> Self {
        Self { rdma: Some(rdma), ..self }
    }

    /// Reads the counters now, so that the report can say which have risen since.
    #[must_use]
    pub fn watch_counters(self) -> Self {
        Self { earlier: Some(Case::new(&self).counters()), ..self }
    }

    /// Runs every check of the host. It blocks for as long as sysfs takes to read.
    pub fn report(&self) -> Report {
        let case = Case::new(self);
        let mut report = Report::default();
        report.add("interface", interface::check(&case));
        report.add("link", link::check(&case));
        report.add("rdma-library", rdma::library(&case));
        report.add("rdma-device", rdma::device(&case));
        report.add("gid", rdma::gid(&case));
        report.add("mtu", link::mtu(&case));
        report.add("lossless", lossless::check(&case));
        report.add("pcie", pcie::check(&case));
        report.add("numa", cpu::numa(&case));
        report.add("cpu-power", cpu::power(&case));
        report.add("memlock", memlock::check(&case));
        report.add("port", port::check(&case));
        report.add("socket-buffers", socket_buffers::check(&case));
        report.add("counters", counters::check(&case));
        report
    }
}

/// A doctor's subject, with its rails worked out.
struct Case<'a> {
    doctor: &'a Doctor<'a>,
    system: &'a System,
    rails: Vec<Rail<'a>>,
    /// Why the config cannot start.
    unfit: Option<ConfigError>,
}

impl<'a> Case<'a> {
    fn new(doctor: &'a Doctor<'a>) -> Self {
        let (rails, unfit) = rails::choose(doctor);
        Self { doctor, system: doctor.system, rails, unfit }
    }

    fn o2ib_rails(&self) -> impl Iterator<Item = &Rail<'a>> {
        self.rails.iter().filter(|rail| rail.is_o2ib())
    }

    /// How bad it is if RDMA does not work.
    fn rdma_gravity(&self) -> Status {
        self.o2ib_rails().map(Rail::gravity).max().unwrap_or(Status::Warn)
    }

    /// The ports that carry the rails' traffic, each once.
    fn ports(&self) -> Vec<Netdev> {
        let netdevs = self.rails.iter().filter_map(|rail| rail.netdev.as_ref());
        let mut ports: Vec<_> = netdevs.flat_map(Netdev::ports).collect();
        ports.sort_by_key(Netdev::name);
        ports.dedup_by_key(|port| port.name());
        ports
    }

    fn counters(&self) -> Counters {
        let all: Vec<_> = self.rails.iter().map(|rail| self.system.counters(rail.name())).collect();
        all.iter().flat_map(Counters::iter).cloned().collect()
    }
}

/// `findings`, or if there are none, why there was nothing to read.
fn or_unknown(findings: impl IntoIterator<Item = Finding>, reason: &str) -> Vec<Finding> {
    let findings: Vec<_> = findings.into_iter().collect();
    if findings.is_empty() { vec![Finding::unknown(reason)] } else { findings }
}
