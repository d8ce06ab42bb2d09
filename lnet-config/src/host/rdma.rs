//! Finds out from sysfs which interfaces an RDMA device serves, without the RDMA libraries.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// `ARPHRD_INFINIBAND`, the link type of IPoIB interfaces, their pkey children and their bonds.
const INFINIBAND_LINK: &str = "32";
/// Linux stacks interfaces no deeper.
const MAX_STACK_DEPTH: usize = 8;

pub(super) struct Devices {
    net: PathBuf,
    /// Each RDMA device, with each interface that it names as its own.
    claimed: BTreeSet<(String, String)>,
}

impl Devices {
    /// `class` is normally `/sys/class`. What cannot be read counts as absent.
    pub(super) fn scan(class: &Path) -> Self {
        let mut claimed = BTreeSet::new();
        for device in entries(&class.join("infiniband")) {
            // Software devices have no hardware in common with their interface.
            let mut interfaces = Vec::from_iter(contents(&device.join("parent")));
            interfaces.extend(entries(&device.join("device/net")).map(|link| file_name(&link)));
            for port in entries(&device.join("ports")) {
                interfaces.extend(
                    entries(&port.join("gid_attrs/ndevs")).filter_map(|gid| contents(&gid)),
                );
            }
            interfaces.extend(by_mac_address(&device, &class.join("net")));
            claimed.extend(interfaces.into_iter().map(|name| (file_name(&device), name)));
        }
        Self { net: class.join("net"), claimed }
    }

    pub(super) fn serves(&self, interface: &str) -> bool {
        let link = interface.split_once(':').map_or(interface, |(link, _label)| link);
        self.serves_link(link, MAX_STACK_DEPTH)
    }

    /// The devices that name `interface` as their own.
    pub(super) fn of(&self, interface: &str) -> Vec<String> {
        let own = self.claimed.iter().filter(|(_, name)| name == interface);
        own.map(|(device, _)| device.clone()).collect()
    }

    fn serves_link(&self, name: &str, depth: usize) -> bool {
        let link = self.net.join(name);
        if self.claimed.iter().any(|(_, interface)| interface == name)
            || contents(&link.join("type")).as_deref() == Some(INFINIBAND_LINK)
            || entries(&link.join("device/infiniband")).next().is_some()
        {
            return true;
        }
        // A bridge has lower links too, but RDMA does not pass through one.
        let passes_rdma = |line: &str| matches!(line, "DEVTYPE=vlan" | "DEVTYPE=bond");
        depth > 0
            && contents(&link.join("uevent")).is_some_and(|event| event.lines().any(passes_rdma))
            && entries(&link).any(|entry| {
                let lower =
                    entry.file_name().and_then(|name| name.to_str()?.strip_prefix("lower_"));
                lower.is_some_and(|lower| self.serves_link(lower, depth - 1))
            })
    }
}

/// An iWARP device may name no interface. Its GID is its interface's MAC address, and then zeros.
fn by_mac_address(device: &Path, net: &Path) -> Vec<String> {
    let digits = |file: &Path| Some(contents(file)?.replace(':', ""));
    let is_iwarp = contents(&device.join("node_type")).is_some_and(|kind| kind.ends_with("RNIC"));
    let Some(gid) = digits(&device.join("ports/1/gids/0")).filter(|_| is_iwarp) else {
        return Vec::new();
    };
    let has_it = |link: &PathBuf| {
        digits(&link.join("address")).is_some_and(|mac| format!("{mac:0<32}") == gid)
            && !link.join("bridge").exists()
    };
    entries(net).filter(has_it).map(|link| file_name(&link)).collect()
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn contents(file: &Path) -> Option<String> {
    Some(fs::read_to_string(file).ok()?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_rdma_interface_is_found() {
        let class = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("infiniband/rxe0/parent", "soft0\n"),
            ("infiniband/mlx5_0/ports/1/gid_attrs/ndevs/3", "macvlan0\n"),
            ("infiniband/siw0/node_type", "4: RNIC\n"),
            ("infiniband/siw0/ports/1/gids/0", "5254:0000:0001:0000:0000:0000:0000:0000\n"),
            ("net/iwarp0/address", "52:54:00:00:00:01\n"),
            ("net/br0/address", "52:54:00:00:00:01\n"),
            ("net/br0/bridge/stp_state", "0\n"),
            ("net/eth0/address", "52:54:00:00:00:02\n"),
            ("net/roce0/device/infiniband/mlx5_0/node_type", "1: CA\n"),
            ("net/ib0.8012/type", "32\n"),
            ("net/bond0/uevent", "DEVTYPE=bond\nINTERFACE=bond0\n"),
            ("net/bond0/lower_roce0", ""),
            ("net/bond0.412/uevent", "DEVTYPE=vlan\n"),
            ("net/bond0.412/lower_bond0", ""),
            ("net/br0/uevent", "DEVTYPE=bridge\n"),
            ("net/br0/lower_roce0", ""),
            ("net/eth0/type", "1\n"),
            ("net/eth0.7/uevent", "DEVTYPE=vlan\n"),
            ("net/eth0.7/lower_eth0", ""),
        ] {
            let path = class.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let devices = Devices::scan(class.path());
        for name in ["soft0", "macvlan0", "roce0", "roce0:1", "ib0.8012", "bond0", "bond0.412"] {
            assert!(devices.serves(name), "{name}");
        }
        assert_eq!([devices.of("soft0"), devices.of("iwarp0")], [["rxe0"], ["siw0"]]);
        for name in ["br0", "eth0", "eth0.7", "absent0"] {
            assert!(!devices.serves(name), "{name}");
        }
    }
}
