use lnet_doctor::{CounterKind, Layer, Link, Status};

use crate::tree::{CARD, Dcb, SLOT, Tree};

const GIGABIT: u64 = 1_000_000_000;

/// The adapter's second port, and a bond of the two.
fn bonded(mode: &str, second_state: &str) -> Tree {
    let mut tree = Tree::healthy();
    let second = format!("{SLOT}/0000:3b:00.1");
    for file in ["current_link_speed", "current_link_width", "max_link_speed", "max_link_width"] {
        tree.link(&format!("{second}/{file}"), &format!("{CARD}/{file}"));
    }
    tree.link("sys/class/net/ens2/device", &second);
    tree.link("sys/class/net/bond0/lower_ens1", "NET");
    tree.link("sys/class/net/bond0/lower_ens2", "sys/class/net/ens2");
    tree.set(&format!(
        "sys/class/net/ens2/type 1
         sys/class/net/ens2/speed 100000
         sys/class/net/ens2/carrier 1
         sys/class/net/ens2/bonding_slave/state {second_state}
         sys/class/net/bond0/type 1
         sys/class/net/bond0/mtu 9000
         sys/class/net/bond0/bonding/mode {mode}
         sys/class/net/bond0/bonding/xmit_hash_policy layer3+4 1"
    ));
    tree.interface = "bond0";
    tree
}

#[test]
fn a_roce_link_has_a_rate_a_path_mtu_and_a_slot() {
    let tree = Tree::healthy();
    let link = tree.system().link("ens1:1");
    assert_eq!((link.layer, link.rate_bps), (Some(Layer::Ethernet), Some(100 * GIGABIT)));
    assert_eq!((link.mtu, link.rdma_mtu), (Some(9000), Some(4096)));
    assert_eq!(link.pcie_bps.map(|bps| bps / GIGABIT), Some(252));
    assert_eq!(link.rdma_device.as_deref(), Some("mlx5_0"));
    assert_eq!(tree.system().link("absent0"), Link::default());
    // Then it is like a veth, whose speed is made up.
    tree.remove("NET/device");
    assert_eq!(tree.system().link("ens1").rate_bps, None);
}

#[test]
fn infiniband_rates_leave_out_line_coding() {
    let tree = Tree::healthy();
    tree.set("NET/type 32\nNET/mtu 2044\nPORT/link_layer InfiniBand");
    for (rate, gigabits) in [
        ("10 Gb/sec (4X)", 8),
        ("40 Gb/sec (4X QDR)", 32),
        ("56 Gb/sec (4X FDR)", 54),
        ("200 Gb/sec (4X HDR)", 200),
    ] {
        tree.write("PORT/rate", rate);
        let link = tree.system().link("ens1");
        assert_eq!((link.rate_bps.unwrap() / GIGABIT, link.rdma_mtu), (gigabits, Some(2048)));
    }
}

#[test]
fn a_bond_has_the_rate_of_the_ports_that_carry_traffic() {
    let tree = bonded("active-backup 1", "backup");
    assert_eq!(tree.system().link("bond0").rate_bps, Some(100 * GIGABIT));
    tree.names(
        "link",
        Status::Warn,
        &["active-backup, which gives one port's bandwidth (100 Gb/s)"],
    );
    bonded("802.3ad 4", "backup").names("link", Status::Warn, &["LACP has left it out"]);

    let tree = bonded("802.3ad 4", "active");
    let link = tree.system().link("bond0");
    assert_eq!((link.rate_bps, link.port_rate_bps), (Some(200 * GIGABIT), Some(100 * GIGABIT)));
    assert_eq!(link.pcie_bps, tree.system().link("ens1").pcie_bps);
    assert_eq!(link.rdma_device.as_deref(), Some("mlx5_0"));
    tree.names("link", Status::Ok, &["up at 200 Gb/s"]);
    tree.set("sys/class/net/bond0/bonding/xmit_hash_policy layer2 0");
    tree.names("link", Status::Warn, &["hashes by layer2"]);
    tree.set("sys/class/net/ens2/carrier 0");
    tree.names("link", Status::Warn, &["ens2, a port of bond0, is down"]);
}

#[test]
fn a_bonds_hash_limits_the_ports_that_one_peer_can_use() {
    let tree = bonded("802.3ad 4", "active");
    let ports = |connections| tree.system().bond_ports_per_peer("bond0", connections);
    assert_eq!([ports(1), ports(4)], [Some(1), Some(4)]);
    tree.set("sys/class/net/bond0/bonding/xmit_hash_policy layer2 0");
    assert_eq!(ports(4), Some(1));
    tree.set("sys/class/net/bond0/bonding/mode balance-rr 0");
    assert_eq!(ports(1), None);
}

#[test]
fn the_difference_has_only_the_counters_that_rose() {
    let tree = Tree::healthy();
    tree.write("proc/net/snmp", "Tcp: MaxConn RetransSegs\nTcp: -1 10\n");
    let before = tree.system().counters("ens1");
    tree.write("proc/net/snmp", "Tcp: MaxConn RetransSegs\nTcp: -1 13\n");
    tree.write("netlink/dcb/ens1", Dcb { pauses_received: 7, ..Dcb::default() }.reply());
    tree.set("PORT/hw_counters/np_cnp_sent 5\nPORT/hw_counters/local_ack_timeout_err 1");
    let risen = tree.system().counters("ens1").since(&before);
    assert_eq!(
        risen.iter().map(|one| (&*one.name, one.kind, one.value)).collect::<Vec<_>>(),
        [
            ("ens1.rx_prio3_pause", CounterKind::Pause, 7),
            ("mlx5_0/1.np_cnp_sent", CounterKind::Congestion, 5),
            ("tcp.RetransSegs", CounterKind::Retry, 3),
        ]
    );
}

#[test]
fn settings_keep_their_names() {
    let settings = Tree::healthy().system().settings(&["ens1"]);
    for (name, value) in [
        ("cpu.governor", "performance"),
        ("ens1.mtu", "9000"),
        ("ens1.pcie", "x16 at 16 GT/s"),
        ("ens1.pfc", "3"),
        ("ens1.speed", "100 Gb/s"),
        ("kernel", "6.1.0"),
        ("memlock", "unlimited"),
        ("mlx5_0.firmware", "22.39.1002"),
        ("net.ipv4.tcp_rmem", "4096 131072 16777216"),
    ] {
        assert_eq!(settings.get(name).map(String::as_str), Some(value), "{name}");
    }
    assert!(Tree::empty().system().settings(&["ens1"]).is_empty());
}
