use lnet_doctor::Status::{Fail, Ok, Unknown, Warn};

use crate::tree::{Dcb, Tree, attribute};

fn with(files: &str) -> Tree {
    let tree = Tree::healthy();
    tree.set(files);
    tree
}

fn with_dcb(dcb: Dcb) -> Tree {
    let tree = Tree::healthy();
    tree.write("netlink/dcb/ens1", dcb.reply());
    tree
}

#[test]
fn a_healthy_host_is_fine_throughout() {
    let report = Tree::healthy().report();
    assert_eq!(report.with_status(Ok).count(), 14, "{report}");
    let json = serde_json::to_value(&report).unwrap();
    let link = serde_json::json!({"status": "ok", "found": "ens1 is up at 100 Gb/s", "fix": ""});
    assert_eq!(json["checks"][1]["id"], "link");
    assert!(["status", "found", "fix"].iter().all(|key| json["checks"][1][key] == link[key]));
}

#[test]
fn what_cannot_be_read_is_unknown() {
    let report = Tree::empty().report();
    let known = report.checks.iter().filter(|check| check.status != Unknown);
    // These two do not come from files.
    assert_eq!(known.map(|check| &check.id).collect::<Vec<_>>(), ["interface", "rdma-library"]);
}

#[test]
fn a_card_that_runs_below_its_own_link_is_named_with_the_reason() {
    let narrow = "CARD/current_link_width 8\nSLOT/current_link_width 8";
    with(&format!("{narrow}\nSLOT/max_link_width 8")).names(
        "pcie",
        Warn,
        &["x16 card in a x8 slot", "50%"],
    );
    with(narrow).names("pcie", Warn, &["could run x16 at 16 GT/s", "reseat"]);
    let old = "CARD/current_link_speed 8 GT/s\nSLOT/max_link_speed 8 GT/s";
    with(old).names("pcie", Warn, &["16 GT/s card in a 8 GT/s slot"]);
    with("CARD/current_link_speed Unknown").names("pcie", Unknown, &[]);
}

#[test]
fn pcie_is_held_against_the_ports_rate() {
    with("NET/speed 400000").names(
        "pcie",
        Warn,
        &["about 230.5 Gb/s, less than the network's 400 Gb/s"],
    );
    with("SLOT/current_link_width 4").names("pcie", Warn, &["at 0000:3a:00.0, above ens1"]);
}

#[test]
fn pfc_that_is_off_is_named() {
    let tree = with_dcb(Dcb { pfc: 0, switch_pfc: 0, ..Dcb::default() });
    tree.names(
        "lossless",
        Warn,
        &["PFC is off on ens1", "retry count exceeded", "dcb pfc set dev ens1"],
    );
    tree.write("netlink/pause/ens1", [attribute(3, &[1]), attribute(4, &[1])].concat());
    tree.names("lossless", Warn, &["PFC is off on ens1: pause frames stop the whole port"]);
    tree.remove("netlink/dcb/ens1");
    tree.names("lossless", Unknown, &["no PFC settings"]);
}

#[test]
fn our_tos_must_land_in_a_priority_with_pfc() {
    let mut tree = Tree::healthy();
    tree.config = "options lnet networks=o2ib(ens1)".into();
    tree.names("lossless", Unknown, &["default cannot be read", "tos=106"]);
    tree.set("sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos 0");
    tree.names("lossless", Warn, &["tos 0 lands in priority 0", "tos=106"]);
    tree.set("sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos 104");
    tree.names("lossless", Ok, &["tos 104 lands in priority 3"]);
}

#[test]
fn a_traffic_class_that_the_driver_forces_overrides_ours() {
    let file = "CARD/infiniband/mlx5_0/tc/1/traffic_class";
    let mut tree = with(&format!("{file} Global tclass=8"));
    tree.names("lossless", Warn, &["all RoCE traffic with tos 8", "tos 8 lands in priority 0"]);
    tree.config = "options lnet networks=o2ib(ens1)".into();
    tree.set(&format!("{file} Global tclass=106"));
    tree.names("lossless", Ok, &["tos 106 lands in priority 3"]);
}

#[test]
fn an_ipoib_partition_is_served_by_its_parents_device() {
    let mut tree = with("NET/type 32\nNET/ifindex 4\nNET/iflink 4\nPORT/link_layer InfiniBand");
    tree.config = "options lnet networks=o2ib(ens1)".into();
    tree.interface = "ens1.8001";
    tree.set("NET.8001/type 32\nNET.8001/ifindex 9\nNET.8001/iflink 4\nNET.8001/carrier 1");
    tree.names("rdma-device", Ok, &["mlx5_0"]);
    tree.set("NET.8001/iflink 9");
    tree.names("rdma-device", Fail, &["no RDMA device serves"]);
}

#[test]
fn an_iwarp_device_is_found_by_its_mac_address() {
    let mut tree = with(
        "CARD/infiniband/mlx5_0/node_type 4: RNIC
         PORT/gids/0 0ac0:eb00:0007:0000:0000:0000:0000:0000
         sys/class/net/ens7/type 1
         sys/class/net/ens7/address 0a:c0:eb:00:00:07",
    );
    tree.config = "options lnet networks=o2ib(ens1)".into();
    tree.interface = "ens7";
    tree.names("rdma-device", Ok, &["mlx5_0"]);
    tree.set("sys/class/net/ens7/address 0a:c0:eb:00:00:08");
    tree.names("rdma-device", Fail, &["no RDMA device serves"]);
}

#[test]
fn retries_show_under_each_vendors_names_and_unknown_names_are_not_zero() {
    let tree = with("PORT/hw_counters/vendor_retries 70");
    tree.remove("PORT/hw_counters/local_ack_timeout_err");
    tree.names("counters", Unknown, &["mlx5_0 has no counter of retries with a known name"]);
    tree.set("PORT/hw_counters/to_retransmits 0");
    tree.names("counters", Ok, &[]);
    let report = tree.report_after(|| tree.set("PORT/hw_counters/to_retransmits 50"));
    let warned: Vec<_> = report.with_status(Warn).collect();
    assert!(matches!(warned[..], [check] if check.found.contains("to_retransmits")), "{report}");
}

#[test]
fn with_trust_in_pcp_the_vlan_decides() {
    let mut tree = with_dcb(Dcb { trusts_dscp: false, ..Dcb::default() });
    tree.names(
        "lossless",
        Warn,
        &["trusts PCP, but tos 106 lands in priority 0", "dscp-prio 26:3"],
    );
    tree.interface = "ens1.7";
    tree.set("NET.7/type 1\nNET.7/uevent DEVTYPE=vlan");
    tree.link("NET.7/lower_ens1", "NET");
    tree.names("lossless", Unknown, &["only root"]);
    tree.write(
        "proc/net/vlan/ens1.7",
        "INGRESS priority mappings: 2:0\n EGRESS priority mappings: 0:1 2:3 \n",
    );
    tree.names("lossless", Ok, &["lands in priority 3"]);
}

#[test]
fn the_switch_ets_and_ecn_count_too() {
    with_dcb(Dcb { switch_pfc: 1 << 4, ..Dcb::default() }).names(
        "lossless",
        Warn,
        &["switch port on priority 4"],
    );
    with_dcb(Dcb { share: 0, ..Dcb::default() }).names(
        "lossless",
        Warn,
        &["priority 3 no bandwidth"],
    );
    with("NET/ecn/roce_rp/enable/3 0").names("lossless", Warn, &["ECN is off"]);
}

#[test]
fn slow_governors_and_deep_sleep_are_named() {
    let tree = with("CPU/cpu3/cpufreq/scaling_governor powersave");
    tree.names(
        "cpu-power",
        Warn,
        &["CPUs 3 have the powersave governor", "lowest", "-g performance"],
    );
    tree.set("CPU/cpu3/cpufreq/scaling_driver intel_pstate");
    tree.names("cpu-power", Warn, &["powersave governor, which slows them down between bursts"]);
    with("CPU/cpu2/cpuidle/state2/disable 0").names("cpu-power", Warn, &["C6, takes 133 µs"]);
}

#[test]
fn workers_and_interrupts_belong_beside_the_adapter() {
    with("proc/irq/70/effective_affinity_list 0\nproc/irq/71/effective_affinity_list 1").names(
        "numa",
        Warn,
        &["0 of its 2 interrupts", "echo 2-3"],
    );
    with("CARD/numa_node -1").names("numa", Unknown, &[]);
    with("proc/self/status Cpus_allowed_list: 0").names("numa", Warn, &["CPUs 0, away from"]);
    let mut tree = with("proc/self/status Cpus_allowed_list: 0-3");
    tree.names("numa", Ok, &["workers run on CPUs 2-3"]);
    tree.config = "options lnet networks=tcp(ens1)[0]".into();
    tree.names("numa", Warn, &["CPUs 0-1, away from"]);
    let mut tree = with("CPU/smt/active 1\nCPU/cpu0/topology/thread_siblings_list 0-1");
    tree.config = "[lnet]\nnetworks = 'tcp(ens1)'\nworker_cpus = [0, 1, 2]".into();
    tree.names("numa", Warn, &["CPUs 0-1, away from", "worker_cpus = [2, 3]"]);
    tree.names("cpu-power", Warn, &["CPUs 0-1 share one core"]);
}

#[test]
fn a_device_that_cannot_be_used_is_named_with_the_reason() {
    Tree::healthy().names("rdma-device", Ok, &["firmware 22.39.1002"]);
    with("PORT/state 2: INIT").names("rdma-device", Fail, &["subnet manager"]);
    with("PORT/state 1: DOWN\nPORT/phys_state 2: Polling").names(
        "rdma-device",
        Fail,
        &["DOWN (Polling)"],
    );
    let mut tree = Tree::healthy();
    tree.providers.clear();
    tree.names("rdma-library", Fail, &["no provider for mlx5_0"]);
    tree.remove("dev/infiniband/uverbs0");
    tree.names("rdma-device", Fail, &["in sysfs, but /dev/infiniband/uverbs0 is missing"]);
    tree.names("rdma-library", Ok, &[]);
}

#[test]
fn roce_needs_a_gid_of_version_2_and_a_large_mtu() {
    with("PORT/gid_attrs/types/3 IB/RoCE v1").names("gid", Warn, &["only as RoCE v1"]);
    with("sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_mode IB/RoCE v1").names(
        "gid",
        Warn,
        &["set to RoCE v1"],
    );
    with("PORT/gids/2 ::\nPORT/gids/3 ::").names("gid", Fail, &["no GID for 10.0.0.1"]);
    with("NET/mtu 1500").names("mtu", Warn, &["packets of 1024 bytes"]);
}

#[test]
fn ibacm_is_named_only_on_infiniband() {
    let tree = with("run/ibacm.port 6125");
    tree.names("rdma-library", Ok, &[]);
    tree.set("NET/type 32\nNET/mtu 4092\nPORT/link_layer InfiniBand");
    tree.names("rdma-library", Warn, &["ibacm runs here", "systemctl disable"]);
    tree.remove("run/ibacm.port");
    tree.names("rdma-library", Ok, &[]);
}

#[test]
fn tcp_over_ipoib_is_named() {
    let mut tree = with("NET/type 32\nNET/mtu 4092\nPORT/link_layer InfiniBand");
    tree.names("lossless", Ok, &["InfiniBand"]);
    tree.names("rdma-device", Ok, &[]);
    tree.config = "options lnet networks=tcp(ens1)".into();
    tree.names("rdma-device", Warn, &["tcp runs over IPoIB", "o2ib(ens1)"]);
}

#[test]
fn the_fix_for_locked_memory_fits_what_set_the_limit() {
    let tree = with("proc/self/limits Max locked memory 65536 65536 bytes");
    tree.names("memlock", Fail, &["64 KiB", "limits.conf"]);
    tree.set("proc/self/cgroup 0::/system.slice/store.service");
    tree.names("memlock", Fail, &["systemctl edit store.service"]);
    tree.set(".dockerenv -");
    tree.names("memlock", Fail, &["--ulimit memlock=-1"]);
    tree.set("proc/self/status CapEff: 4000");
    tree.names("memlock", Warn, &["only CAP_IPC_LOCK"]);
    tree.set("proc/self/uid_map 0 100000 65536");
    tree.names("memlock", Fail, &[]);
}

#[test]
fn the_holder_of_the_port_is_named() {
    with("proc/self/status CapEff: 0").names("port", Warn, &["may not bind", "setcap"]);
    let tree = with(
        "proc/net/tcp 0: 00000000:03DC 00000000:0000 0A 00000000:00000000 00:00000000 00000000 0 0 4711 1",
    );
    tree.names("port", Unknown, &["user 0"]);
    tree.set("sys/module/lnet/refcnt 1");
    tree.names("port", Ok, &["kernel LNet"]);
    tree.set("proc/99/comm rpc\u{1b}[2Jd");
    std::os::unix::fs::symlink("socket:[4711]", tree.path("proc/99/fd/3")).unwrap();
    tree.names("port", Warn, &[r"held by rpc\u{1b}[2Jd, process 99"]);
}

#[test]
fn socket_buffers_are_held_against_the_rate_and_the_config() {
    with("proc/sys/net/ipv4/tcp_wmem 4096 16384 4194304").names(
        "socket-buffers",
        Warn,
        &["4 MiB", "100 Gb/s"],
    );
    with("proc/sys/net/ipv4/tcp_window_scaling 0").names("socket-buffers", Warn, &["64 KiB"]);
    let mut tree = with("proc/sys/net/core/rmem_max 212992");
    tree.config += "\noptions ksocklnd rx_buffer_size=8388608";
    tree.names("socket-buffers", Warn, &["cuts rx_buffer_size from 8 MiB to 208 KiB"]);
}

#[test]
fn counters_warn_when_they_rise_or_show_damage() {
    let tree = Tree::healthy();
    tree.names("counters", Ok, &["mlx5_0/1.local_ack_timeout_err 4"]);
    let report = tree.report_after(|| tree.set("PORT/hw_counters/local_ack_timeout_err 54"));
    let warned: Vec<_> = report.with_status(Warn).map(|check| &check.found).collect();
    assert!(matches!(warned[..], [found] if found.ends_with("err +50")), "{report}");
    with("PORT/counters/symbol_error 5000").names(
        "counters",
        Warn,
        &["symbol_error 5000", "cable"],
    );
}

#[test]
fn any_one_file_may_hold_anything() {
    fn files(directory: &std::path::Path) -> Vec<std::path::PathBuf> {
        let entries = directory.read_dir().unwrap().map(Result::unwrap);
        let below = |entry: std::fs::DirEntry| match entry.file_type().unwrap() {
            kind if kind.is_dir() => files(&entry.path()),
            kind => kind.is_file().then(|| entry.path()).into_iter().collect(),
        };
        entries.flat_map(below).collect()
    }
    let tree = Tree::healthy();
    for file in files(tree.root()) {
        let sound = std::fs::read(&file).unwrap();
        let odd: [&[u8]; 6] = [
            b"",
            b"0",
            b"18446744073709551615",
            b"NaN 0-99999999999",
            b"1: \x1b[2J\xff",
            &sound[..sound.len() / 2],
        ];
        for contents in odd {
            std::fs::write(&file, contents).unwrap();
            let text = tree.report().to_string();
            assert!(!text.contains('\x1b'), "{text}");
        }
        std::fs::write(&file, sound).unwrap();
    }
}
