//! The settings that matter for speed, as text to be stored and compared.

use std::collections::BTreeMap;

use lnet_facts::text::{list, nominal_rate, printable};

use super::{System, flow_control::priorities, link::Netdev, process::UNLIMITED};

const SYSCTLS: &[&str] = &[
    "net.core.busy_poll",
    "net.core.default_qdisc",
    "net.core.netdev_max_backlog",
    "net.core.rmem_max",
    "net.core.wmem_max",
    "net.ipv4.tcp_congestion_control",
    "net.ipv4.tcp_ecn",
    "net.ipv4.tcp_moderate_rcvbuf",
    "net.ipv4.tcp_mtu_probing",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_sack",
    "net.ipv4.tcp_window_scaling",
    "net.ipv4.tcp_wmem",
];

#[derive(Default)]
struct Settings(BTreeMap<String, String>);

impl Settings {
    fn set(&mut self, owner: &str, name: &str, value: Option<impl ToString>) {
        let key = if owner.is_empty() { name.into() } else { format!("{owner}.{name}") };
        self.0.extend(value.map(|value| (printable(&key), printable(&value.to_string()))));
    }
}

impl System {
    /// The settings of the host and of `interfaces` that matter for speed, such as `kernel`,
    /// `cpu.governor`, `net.ipv4.tcp_rmem` and `ens2.mtu`.
    ///
    /// A setting that cannot be read is left out. None changes by itself from one run to the next.
    pub fn settings(&self, interfaces: &[&str]) -> BTreeMap<String, String> {
        let mut all = Settings::default();
        all.set("", "kernel", self.sysctl("kernel.osrelease"));
        let memlock = self.memlock().map(|(soft, _)| match soft {
            UNLIMITED => "unlimited".into(),
            bytes => bytes.to_string(),
        });
        all.set("", "memlock", memlock);
        let model = self.node("proc").field("cpuinfo", "model name");
        all.set("cpu", "model", model.as_ref().map(|model| model.trim_start_matches([':', ' '])));
        all.set("cpu", "allowed", self.allowed_cpus());
        let governors = list(self.governors().iter().map(|governor| &governor.name));
        all.set("cpu", "governor", Some(governors).filter(|names| !names.is_empty()));
        all.set("cpu", "deepest_idle_state", self.deepest_idle_state().map(|(name, _)| name));
        all.set("cpu", "smt", self.smt().map(on_or_off));
        for name in SYSCTLS {
            all.set("", name, self.sysctl(name));
        }
        for netdev in interfaces.iter().filter_map(|name| self.netdev(name)) {
            let (name, link) = (netdev.name(), self.link(&netdev.name()));
            all.set(&name, "speed", link.rate_bps.map(nominal_rate));
            all.set(&name, "rdma_device", link.rdma_device);
            all.set(&name, "rdma_mtu", link.rdma_mtu);
            for rdma in self.rdma_ports(&netdev) {
                all.set(&rdma.name(), "firmware", rdma.firmware());
            }
            netdev.stack().iter().for_each(|netdev| self.describe(netdev, &mut all));
        }
        all.0
    }

    /// The state of PFC on the ports of `interface`, as in `PFC is off on ens2`.
    pub fn pfc_in_words(&self, interface: &str) -> String {
        let state = |port: &Netdev| match self.dcb(&port.name()).map(|dcb| dcb.pfc) {
            None => format!("{} reports no PFC", port.name()),
            Some(0) => format!("PFC is off on {}", port.name()),
            Some(mask) => {
                format!("PFC is on for priority {} of {}", list(priorities(mask)), port.name())
            }
        };
        let ports = self.netdev(interface).map(|netdev| netdev.ports()).unwrap_or_default();
        if ports.is_empty() {
            "the state of PFC cannot be read".into()
        } else {
            list(ports.iter().map(state))
        }
    }

    fn describe(&self, netdev: &Netdev, all: &mut Settings) {
        let name = &netdev.name();
        all.set(name, "mtu", netdev.mtu());
        all.set(name, "driver", netdev.driver());
        all.set(name, "ipoib_mode", netdev.node.text("mode"));
        all.set(name, "bond_mode", netdev.bonding("mode"));
        all.set(name, "bond_hash", netdev.bonding("xmit_hash_policy"));
        if let Some(pci) = netdev.pci() {
            all.set(name, "pcie", pci.narrowest().map(|(_, lanes)| lanes));
            all.set(name, "numa_node", pci.numa_node());
        }
        if let Some(dcb) = self.dcb(name) {
            all.set(
                name,
                "pfc",
                Some(if dcb.pfc == 0 { "off".into() } else { list(priorities(dcb.pfc)) }),
            );
            all.set(name, "trust", Some(dcb.trust()));
        }
        let pause = self.pause(name);
        let pause =
            pause.map(|pause| format!("rx {}, tx {}", on_or_off(pause.rx), on_or_off(pause.tx)));
        all.set(name, "pause", pause);
    }
}

fn on_or_off(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}
