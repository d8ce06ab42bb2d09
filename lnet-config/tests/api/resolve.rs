use lnet_config::{Config, Host, Interface};

use crate::{assert_mentions, host, interface, nids, nids_on, parse, warnings};

fn networks(list: &str) -> Config {
    Config::from_networks(list).unwrap()
}

#[test]
fn tcp_takes_the_first_usable_interface() {
    let host = Host::new([
        interface("lo=127.0.0.1/8"),
        interface("eth0=10.0.0.5/24").with_up(false),
        interface("eth1=10.0.1.5/24").with_carrier(false),
        interface("eth2=fe80::5/64"),
        interface("eth3=fd00::5/64"),
        interface("eth4=fd00:4::5/64,10.0.4.5/22,10.0.8.5/24"),
    ]);
    let nis = Config::default().resolve(&host).unwrap();
    assert_eq!((nis[0].interface.as_str(), nis[0].prefix_len), ("eth4", 22));
    assert_eq!(nids_on(&networks("tcp7"), &host), "10.0.4.5@tcp7");
    assert_eq!(nids_on(&networks("tcp(eth3,lo)"), &host), "fd00::5@tcp 127.0.0.1@tcp");
}

#[test]
fn o2ib_takes_ipif_name_then_ib0_then_any_rdma_interface() {
    let config = parse("options lnet networks=o2ib\noptions ko2iblnd ipif_name=eth0");
    assert_eq!(nids(&config), "192.168.0.5@o2ib");
    assert_eq!(nids(&networks("o2ib")), "10.1.0.5@o2ib");
    let roce = Host::new([
        interface("eth0=10.0.0.5/24"),
        interface("ens1=").with_rdma(true),
        interface("ens2=10.2.0.5/24").with_rdma(true),
    ]);
    assert_eq!(nids_on(&networks("o2ib"), &roce), "10.2.0.5@o2ib");
}

#[test]
fn each_fault_of_the_host_has_its_own_message() {
    let eth0 = || interface("eth0=10.0.0.5/24");
    for (option, interface, cause, fix) in [
        ("networks=tcp(eth0)", eth0().with_up(false), "eth0 is down", "ip link set eth0 up"),
        ("networks=tcp(eth0)", eth0().with_carrier(false), "eth0 has no carrier", "cable"),
        ("networks=tcp(eth0)", interface("eth0="), "eth0 has no address", "ip address add"),
        ("networks=tcp(eth0)", interface("eth0=fe80::5/64"), "link-local", "ip address add"),
        ("networks=o2ib(eth0)", interface("eth0=fd00::5/64"), "no IPv4 address", "ip address add"),
        ("networks=o2ib", eth0(), "no interface has an RDMA device", "rdma link add"),
        ("networks=o2ib", eth0().with_rdma(true).with_up(false), "eth0 is down", "ip link set"),
        ("networks=tcp", interface("lo=127.0.0.1/8"), "tcp has none to use", "tcp(lo)"),
        ("ip2nets=\"tcp 10.*.*.*\"", eth0().with_up(false), "eth0 is down", "ip link set"),
        (
            "ip2nets=\"tcp *.*.*.*\"",
            interface("lo=127.0.0.1/8"),
            "no IPv4 address",
            "give it an address",
        ),
    ] {
        let error =
            parse(&format!("options lnet {option}")).resolve(&Host::new([interface])).unwrap_err();
        assert!(error.is_host_fault(), "{error}");
        assert_mentions(&error.to_string(), cause);
        assert_mentions(&error.to_string(), fix);
    }
}

#[test]
fn a_wrong_name_is_the_fault_of_the_text() {
    for (list, words) in [
        ("tcp(wlan0)", "lo (127.0.0.1), eth0 (192.168.0.5), ens2 (10.2.0.5, RDMA), ib0"),
        ("tcp(ETH0)", "did you mean `eth0`?"),
        ("tcp(10.2.0.5)", "did you mean `ens2`?"),
        ("tcp,tcp(eth0)", "two NIs would have the NID 192.168.0.5@tcp"),
        ("gni(eth0)", "no driver for the network gni"),
    ] {
        let error = networks(list).resolve(&host()).unwrap_err();
        assert!(!error.is_host_fault());
        assert_mentions(&error.to_string(), words);
    }
}

#[test]
fn ip2nets_joins_the_entries_that_fit() {
    let entries = "kfi(cxi0) 172.*.*.*; tcp(eth0) *.*.*.*; tcp(eth0) 192.168.0.5; tcp1(lo) 127.0.0.1; tcp2 127.0.0.1";
    assert_eq!(nids(&parse(&format!("ip2nets = '{entries}'"))), "192.168.0.5@tcp 127.0.0.1@tcp1");
}

#[test]
fn set_networks_replaces_only_the_networks() {
    let mut config =
        parse("options lnet ip2nets=\"tcp(eth0)[0] *.*.*.*\" config_on_load=1 accept_port=7988");
    assert_mentions(&warnings(&config), "CPT");
    assert!(config.set_networks("").is_err());
    assert_eq!(nids(&config), "192.168.0.5@tcp");

    config.set_networks("o2ib(ens2)").unwrap();
    assert_eq!(nids(&config), "10.2.0.5@o2ib");
    assert_eq!(config.lnet().accept_port, Some(7988));
    assert_eq!(warnings(&config), "test:1: `config_on_load` has no meaning outside the kernel\n");
}

#[test]
fn this_host_has_a_loopback() {
    let host = Host::current().unwrap();
    let loopbacks: Vec<&Interface> =
        host.interfaces().iter().filter(|found| found.name() == "lo").collect();
    let [lo] = loopbacks[..] else { panic!("{host:?}") };
    assert!(lo.is_loopback() && lo.is_usable());
    assert!(lo.addresses().contains(&([127, 0, 0, 1].into(), 8)));
}
