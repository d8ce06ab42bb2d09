//! A healthy two-socket host with a 100 Gb/s RoCE adapter, laid out as the kernel's documents and
//! headers describe it. Each test breaks one thing.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use lnet_config::{Config, Host, Interface};
use lnet_core::{Error, driver};
use lnet_doctor::{Doctor, RdmaAccess, Report, Status, System};

pub(crate) const SLOT: &str = "sys/devices/pci0000:3a/0000:3a:00.0";
pub(crate) const CARD: &str = "sys/devices/pci0000:3a/0000:3a:00.0/0000:3b:00.0";
pub(crate) const NET: &str = "sys/class/net/ens1";
pub(crate) const PORT: &str = "sys/class/infiniband/mlx5_0/ports/1";
pub(crate) const CPU: &str = "sys/devices/system/cpu";

const FILES: &str = "
SLOT/current_link_speed 16.0 GT/s PCIe
SLOT/current_link_width 16
SLOT/max_link_speed 16.0 GT/s PCIe
SLOT/max_link_width 16
CARD/current_link_speed 16.0 GT/s PCIe
CARD/current_link_width 16
CARD/max_link_speed 16.0 GT/s PCIe
CARD/max_link_width 16
CARD/numa_node 1
CARD/msi_irqs/70 msix
CARD/msi_irqs/71 msix
CARD/infiniband/mlx5_0/node_type 1: CA
CARD/infiniband/mlx5_0/fw_ver 22.39.1002
PORT/state 4: ACTIVE
PORT/phys_state 5: LinkUp
PORT/rate 100 Gb/sec (4X EDR)
PORT/link_layer Ethernet
PORT/gids/0 fe80:0000:0000:0000:0ac0:ebff:fe00:0001
PORT/gids/2 0000:0000:0000:0000:0000:ffff:0a00:0001
PORT/gids/3 0000:0000:0000:0000:0000:ffff:0a00:0001
PORT/gids/4 0000:0000:0000:0000:0000:0000:0000:0000
PORT/gid_attrs/types/2 IB/RoCE v1
PORT/gid_attrs/types/3 RoCE v2
PORT/gid_attrs/ndevs/3 ens1
PORT/counters/symbol_error 0
PORT/hw_counters/local_ack_timeout_err 4
PORT/hw_counters/np_cnp_sent 0
NET/type 1
NET/mtu 9000
NET/speed 100000
NET/carrier 1
NET/duplex full
NET/statistics/rx_dropped 0
NET/ecn/roce_np/enable/3 1
NET/ecn/roce_rp/enable/3 1
CPU/smt/active 0
CPU/cpu2/cpufreq/scaling_governor performance
CPU/cpu3/cpufreq/scaling_governor performance
CPU/cpu2/cpuidle/state1/name C1
CPU/cpu2/cpuidle/state1/latency 2
CPU/cpu2/cpuidle/state2/name C6
CPU/cpu2/cpuidle/state2/latency 133
CPU/cpu2/cpuidle/state2/disable 1
sys/devices/system/node/node0/cpulist 0-1
sys/devices/system/node/node1/cpulist 2-3
sys/class/infiniband_verbs/uverbs0/ibdev mlx5_0
sys/class/misc/rdma_cm/dev 10:58
dev/infiniband/uverbs0 -
dev/infiniband/rdma_cm -
proc/irq/70/effective_affinity_list 2
proc/irq/71/effective_affinity_list 3
proc/self/limits Max locked memory         unlimited            unlimited            bytes
proc/net/tcp sl  local_address rem_address   st
proc/sys/kernel/osrelease 6.1.0
proc/sys/net/ipv4/tcp_rmem 4096\t131072\t16777216
proc/sys/net/ipv4/tcp_wmem 4096\t16384\t16777216
";

pub(crate) struct Tree {
    root: tempfile::TempDir,
    pub(crate) config: String,
    pub(crate) interface: &'static str,
    pub(crate) providers: Vec<String>,
}

impl Tree {
    pub(crate) fn empty() -> Self {
        Self {
            root: tempfile::tempdir().unwrap(),
            config: "options lnet networks=o2ib(ens1),tcp(ens1)\noptions ko2iblnd tos=106".into(),
            interface: "ens1",
            providers: vec!["mlx5_0".into()],
        }
    }

    pub(crate) fn healthy() -> Self {
        let tree = Self::empty();
        let device = format!("{CARD}/infiniband/mlx5_0");
        fs::create_dir_all(tree.path(&device)).unwrap();
        tree.link("sys/class/infiniband/mlx5_0", &device);
        tree.link("NET/device", CARD);
        tree.set(FILES);
        tree.write("proc/self/status", "CapEff:\t0000000000000400\nCpus_allowed_list:\t2-3\n");
        tree.write("netlink/dcb/ens1", Dcb::default().reply());
        tree
    }

    pub(crate) fn root(&self) -> &Path {
        self.root.path()
    }

    /// A path may start with the name of one of the constants above.
    pub(crate) fn path(&self, path: &str) -> PathBuf {
        let names = [("SLOT", SLOT), ("CARD", CARD), ("NET", NET), ("PORT", PORT), ("CPU", CPU)];
        let path = self
            .root()
            .join(names.iter().fold(path.to_owned(), |path, (name, to)| path.replace(name, to)));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    /// Each line is a path and then its contents.
    pub(crate) fn set(&self, files: &str) {
        for (path, text) in files.lines().filter_map(|line| line.trim().split_once(' ')) {
            self.write(path, format!("{text}\n"));
        }
    }

    pub(crate) fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(path), bytes).unwrap();
    }

    pub(crate) fn link(&self, path: &str, target: &str) {
        symlink(self.path(target), self.path(path)).unwrap();
    }

    pub(crate) fn remove(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }

    pub(crate) fn system(&self) -> System {
        System::at(self.root())
    }

    /// `meanwhile` runs between the two readings of the counters.
    pub(crate) fn report_after(&self, meanwhile: impl FnOnce()) -> Report {
        let host = Host::new([Interface::new(self.interface, [("10.0.0.1".parse().unwrap(), 24)])]);
        let config = Config::parse("", &self.config.replace("ens1", self.interface)).unwrap();
        let system = self.system();
        let doctor = Doctor::new(&system, &host, &config).with_rdma(self).watch_counters();
        meanwhile();
        doctor.report()
    }

    pub(crate) fn report(&self) -> Report {
        self.report_after(|| {})
    }

    /// The check has that status, and says each of `words` in its finding or its fix.
    #[track_caller]
    pub(crate) fn names(&self, id: &str, status: Status, words: &[&str]) {
        let report = self.report();
        let check = report.checks.iter().find(|check| check.id == id).unwrap();
        let text = format!("{} {}", check.found, check.fix);
        assert!(
            check.status == status && words.iter().all(|words| text.contains(words)),
            "{report}"
        );
        assert!(status < Status::Warn || !check.fix.is_empty(), "{report}");
    }
}

impl RdmaAccess for Tree {
    fn devices(&self) -> Result<Vec<String>, Error> {
        Ok(self.providers.clone())
    }

    fn probe(&self, _: &driver::Interface) -> Result<(), Error> {
        Ok(())
    }
}

/// The answer to `DCB_CMD_IEEE_GET`.
pub(crate) struct Dcb {
    pub(crate) pfc: u8,
    pub(crate) switch_pfc: u8,
    pub(crate) trusts_dscp: bool,
    pub(crate) share: u8,
    pub(crate) pauses_received: u64,
}

impl Default for Dcb {
    fn default() -> Self {
        Self { pfc: 1 << 3, switch_pfc: 1 << 3, trusts_dscp: true, share: 50, pauses_received: 0 }
    }
}

impl Dcb {
    pub(crate) fn reply(&self) -> Vec<u8> {
        let pfc = |enabled| {
            let mut ieee_pfc = [0; 136];
            ieee_pfc[..2].copy_from_slice(&[8, enabled]);
            ieee_pfc[96..104].copy_from_slice(&self.pauses_received.to_ne_bytes());
            ieee_pfc
        };
        // Priority 3 is in class 1, which ETS rations.
        let mut ieee_ets = [0; 59];
        (ieee_ets[3 + 1], ieee_ets[19 + 1], ieee_ets[27 + 3]) = (self.share, 2, 1);
        let app = |dscp: u16| attribute(1, &[[5, dscp as u8 / 8], dscp.to_ne_bytes()].concat());
        let apps: Vec<_> = (0..64).filter(|_| self.trusts_dscp).flat_map(app).collect();
        let ieee = [
            attribute(1, &ieee_ets),
            attribute(2, &pfc(self.pfc)),
            attribute(3, &apps),
            attribute(5, &pfc(self.switch_pfc)),
        ];
        [attribute(1, b"ens1\0"), attribute(13, &ieee.concat()), attribute(14, &[0x09])].concat()
    }
}

pub(crate) fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let padding = &[0; 3][..value.len().wrapping_neg() % 4];
    [&(value.len() as u16 + 4).to_ne_bytes(), &kind.to_ne_bytes(), value, padding].concat()
}
