//! Whether Linux keeps two interfaces in one subnet apart.
//!
//! By default it answers ARP for any of its addresses on any interface, so a peer may send both
//! rails' traffic to one of them. A strict reverse-path filter drops what reaches the other.

use std::fs;
use std::path::Path;

/// The sysctl assignments that the interface `name` still needs. `conf` is `net/ipv4/conf`.
pub(super) fn missing_settings(conf: &Path, name: &str) -> Vec<String> {
    let device = device_of(name);
    let read = |owner: &str, key: &str| {
        fs::read_to_string(conf.join(owner).join(key)).ok()?.trim().parse::<i32>().ok()
    };
    // Linux takes the larger of the two.
    let value = |key| read(device, key).max(read("all", key));
    [
        ("arp_ignore", 1, matches!(value("arp_ignore"), Some(0 | 3))),
        ("arp_announce", 2, matches!(value("arp_announce"), Some(0 | 1))),
        ("rp_filter", 2, value("rp_filter") == Some(1)),
    ]
    .into_iter()
    .filter(|&(.., is_wrong)| is_wrong)
    // To sysctl a dot separates, and a slash stands for the dot in a VLAN's name.
    .map(|(key, right, _)| format!("net.ipv4.conf.{}.{key}={right}", device.replace('.', "/")))
    .collect()
}

/// `eth0:1` is an address of `eth0`.
pub(crate) fn device_of(name: &str) -> &str {
    name.split_once(':').map_or(name, |(device, _)| device)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, Host, Interface};

    #[test]
    fn the_larger_of_an_interfaces_value_and_that_for_all_counts() {
        let conf = tempfile::tempdir().unwrap();
        for (owner, values) in [("all", [1, 0, 1]), ("ib0.8001", [0, 1, 0]), ("ib1", [0, 2, 2])] {
            fs::create_dir(conf.path().join(owner)).unwrap();
            for (key, value) in ["arp_ignore", "arp_announce", "rp_filter"].iter().zip(values) {
                fs::write(conf.path().join(owner).join(key), format!("{value}\n")).unwrap();
            }
        }
        assert_eq!(
            missing_settings(conf.path(), "ib0.8001"),
            ["net.ipv4.conf.ib0/8001.arp_announce=2", "net.ipv4.conf.ib0/8001.rp_filter=2"]
        );
        assert!(missing_settings(conf.path(), "ib1:1").is_empty());
    }

    #[test]
    fn only_different_interfaces_in_one_subnet_are_reported() {
        let link = |name: &str, ip: &str| Interface {
            missing_settings: vec![format!("{name}.fix")],
            ..Interface::new(name, [(ip.parse().unwrap(), 24)])
        };
        let host = Host::new([
            link("a", "10.0.0.1"),
            link("a:1", "10.0.0.3"),
            link("b", "10.0.0.2"),
            link("c", "10.0.1.1"),
        ]);
        let warnings = |networks| {
            let plan = Config::from_networks(networks).unwrap().plan(&host).unwrap();
            plan.warnings().iter().map(ToString::to_string).collect::<String>()
        };
        assert_eq!(warnings("tcp(a,a:1,c),o2ib(a)"), "");
        let warning = warnings("tcp(a,c),o2ib(b)");
        assert!(warning.starts_with("a and b share") && warning.ends_with("-w a.fix b.fix`"));
    }
}
