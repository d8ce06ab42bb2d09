//! What the checks of this host start from.

use std::path::Path;

use lnet_config::Config;
use lnet_core::{Error, Nid, driver::Interface};
use lnet_kernel::Kernel;
use lnet_setup::{host, kernel};

use crate::{Doctor, Finding, KernelLnet, RdmaAccess, Report, System};

/// Those from which Lustre's own services configure the kernel.
const LUSTRE_FILES: [&str; 2] = ["/etc/modprobe.d", "/etc/lnet.conf"];

pub(crate) struct ThisHost {
    system: System,
    pub(crate) links: lnet_config::Host,
    config: Config,
    /// The kernel's state with the config that it should follow, or why it cannot be read.
    kernel: Option<Result<KernelLnet, Error>>,
}

/// The o2ib driver's view of this host.
pub struct Libraries;

impl RdmaAccess for Libraries {
    fn devices(&self) -> Result<Vec<String>, Error> {
        lnd_o2ib::devices()
    }

    fn probe(&self, ni: &Interface) -> Result<(), Error> {
        host::probe(ni)
    }
}

impl ThisHost {
    /// If `config` names no network, the networks of the kernel's LNet are examined.
    pub(crate) async fn read(mut config: Config) -> Result<Self, Error> {
        let state = match kernel::open().await.transpose() {
            Some(Ok(kernel)) => Some(kernel::call(&kernel, Kernel::state).await),
            other => other.map(|opened| opened.map(|_| Default::default())),
        };
        let files = match config.names_networks() {
            true => Ok(config.clone()),
            false => lustre_config(),
        };
        if let Some(Ok(state)) = state.as_ref().filter(|_| !config.names_networks()) {
            let ours = |nid: &Nid| {
                [host::TCP, host::O2IB].iter().any(|net| net.net_type() == nid.net().net_type())
            };
            let nis = state
                .nis
                .iter()
                .filter(|ni| ours(&ni.nid))
                .map(|ni| Interface::new(ni.nid, &*ni.interface, 0));
            // A kernel on other kinds of network leaves the choice as it is without one.
            let _ = config.set_networks(&lnet_setup::networks_value(&nis.collect::<Vec<_>>()));
        }
        let kernel = state.map(|state| state.map(|state| KernelLnet { state, files }));
        Ok(Self { system: System::current(), links: lnet_node::this_host()?, config, kernel })
    }

    pub(crate) fn doctor(&self) -> Doctor<'_> {
        Doctor::new(&self.system, &self.links, &self.config).with_rdma(&Libraries)
    }

    pub(crate) fn add_kernel_checks(&self, report: &mut Report) {
        match &self.kernel {
            Some(Ok(kernel)) => kernel.check(&self.links, report),
            Some(Err(error)) => {
                report.add(
                    "kernel-nis",
                    [Finding::unknown(error.cause()).with_fix(error.fix().unwrap_or_default())],
                );
            }
            None => {}
        }
    }
}

fn lustre_config() -> Result<Config, lnet_config::ConfigError> {
    let has_content = |path: &&str| match Path::new(path).read_dir() {
        Ok(entries) => {
            entries.flatten().any(|entry| entry.path().extension().is_some_and(|it| it == "conf"))
        }
        Err(_) => Path::new(path).is_file(),
    };
    Config::load(LUSTRE_FILES.into_iter().filter(has_content))
}
