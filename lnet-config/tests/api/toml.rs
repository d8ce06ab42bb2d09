use std::time::Duration;

use lnet_config::Format;
use lnet_core::Pid;

use crate::{assert_mentions, nids, parse, refusal, warnings};

#[test]
fn every_way_to_name_networks_means_the_same() {
    for text in [
        "networks = \"o2ib(ens2),tcp(eth0)\"",
        "version = '1'\nnetworks = ['o2ib(ens2)', 'tcp']",
        "[lnet]\nnetworks = \"\"\"\n  o2ib(ens2),\n  tcp(eth\\u0030)\"\"\"",
        "[[net]]\nname = 'o2ib0'\ninterfaces = ['ens2']\n[[net]]\nname = 'tcp'",
        "net = [{ name = 'o2ib', interfaces = 'ens2' }, { name = 'tcp' }]",
        "ip2nets = '''\no2ib(ens2) 10.2.*.*  # storage\ntcp(eth0) 192.168.0.5\n'''",
        "ip2nets = ['o2ib(ens2) 10.2.*.*', 'tcp 192.168.0.5']",
        "networks = 'o2ib,tcp'\no2ib.ipif_name = 'ens2'",
        "\u{feff}Networks\u{a0}=\t“O2IB(ens2),tcp(eth0)”\r\n",
    ] {
        let config = parse(text);
        assert_eq!(nids(&config), "10.2.0.5@o2ib 192.168.0.5@tcp", "{text}");
        assert_eq!(warnings(&config), "", "{text}");
    }
}

#[test]
fn values_reach_their_settings() {
    let config = parse(
        "pid = 7001\n\
         [lnet]\nworkers = 4\nbusy_poll = true\nworker_cpus = [8, '2-4']\naccept_timeout = '2m'\n\
         [tcp]\ncongestion_control = 'bbr'\ntyped_conns = 0\nmin_bulk = 4_096\nrx_buffer_size = '4MiB'\n\
         [o2ib]\ntos = 0x6a",
    );
    assert_eq!(config.pid(), Some(Pid::new(7001)));
    let (lnet, tcp) = (config.lnet(), config.tcp());
    assert_eq!((lnet.workers, lnet.busy_poll), (Some(4), Some(true)));
    assert_eq!(lnet.worker_cpus, Some(vec![8, 2, 3, 4]));
    assert_eq!(lnet.accept_timeout, Some(Duration::from_secs(120)));
    assert_eq!(tcp.congestion_control.as_deref(), Some("bbr"));
    assert_eq!(
        (tcp.typed_conns, tcp.min_bulk, tcp.rx_buffer_size),
        (Some(false), Some(4096), Some(4 << 20))
    );
    assert_eq!(config.o2ib().tos, Some(106));
    assert_eq!(warnings(&config), "");
}

#[test]
fn limits_and_lists_of_nids_survive_an_export_as_toml() {
    let config = parse(
        "[lnet]\nallow = ['10.0.[1,3].*@tcp *@o2ib1', '10.1.0.0/16@tcp']\nconsoles = []\n\
         nat = 'fd00::/64@tcp'\nmax_peers = 50\nselftest_memory = '8g'",
    );
    let (lnet, allow) = (config.lnet(), config.lnet().allow.as_ref().unwrap());
    assert!(allow.len() == 3 && allow[0].contains("10.0.3.7@tcp".parse().unwrap()));
    assert_eq!(lnet.consoles, Some(Vec::new()));
    assert_eq!((lnet.max_peers, lnet.selftest_memory), (Some(50), Some(8 << 30)));
    assert_eq!(parse(config.convert(Format::Toml).text()).lnet(), lnet);
    for format in [Format::Modprobe, Format::Yaml] {
        assert!(crate::lines(config.convert(format).losses()).contains("`allow`"), "{format:?}");
    }
    assert_mentions(&refusal("[lnet]\nallow = '10.0.0.[9-1]@tcp'"), "backwards");
    for (wrong, fix) in
        [("10.0.0.0/24", "`10.0.0.0/24@tcp`"), ("*", "`*@tcp`"), ("node01@tcp", "not looked up")]
    {
        assert_mentions(&refusal(&format!("[lnet]\nallow = '{wrong}'")), fix);
    }
}

#[test]
fn mistakes_come_with_a_fix() {
    for (text, words) in [
        ("novelty = 1\nversion = 2", "this file is version 2"),
        ("version = 0", "write `version = 1`"),
        ("network = 'tcp'", "did you mean `networks`?"),
        ("networks = tcp(eth0)", "double quotes"),
        ("networks = 'tcp'\nnetworks = 'o2ib'", "set each key once"),
        ("networks = 'tcp'\n[[net]]\nname = 'o2ib'", "set twice"),
        ("pid = 1\nPID = 2", "set twice"),
        ("networks = 'tcp'\nip2nets = 'tcp *.*.*.*'", "both set"),
        ("pid = 70000", "from 1 to 65535"),
        ("ib_mtu = 1024", "move it under `[o2ib]`"),
        ("tcp = 1", "must be a table"),
        ("[ko2iblnd]\ntos = 1", "call the table `[o2ib]`"),
        ("[tcp]\npid = 7001", "move it above"),
        ("[tcp]\nnagel = true", "did you mean `nagle`?"),
        ("[tcp]\ncredits = [1]", "single value"),
        ("[tcp]\nsock_timeout = 0.5", "whole seconds"),
        ("[lnet]\ntransaction_timeout = 5", "did you mean `lnet_transaction_timeout`?"),
        ("[lnet]\nworker_cpus = [1, 1]", "listed twice"),
        ("[[net]]\ninterfaces = ['eth0']", "no `name`"),
        ("[[net]]\nname = 'tcp'\ninterface = 'eth0'", "did you mean `interfaces`?"),
        ("[[net]]\nname = 'tcp'\ninterfaces = []", "is empty"),
        ("[[net]]\nname = 'tcp'\nnagle = 1", "move it under `[tcp]`"),
        ("[[route]]\nnet = 'tcp1'", "no `gateway`"),
        ("[[route]]\nhop = 1", "did you mean `hops`?"),
        ("[[peer]]\nmulti_rail = true", "has no NID"),
        ("[[udsp]]\nsrc = 'tcp'", "not a kind of udsp rule"),
    ] {
        assert_mentions(&refusal(text), words);
    }
}

#[test]
fn the_caret_points_inside_a_string() {
    assert_mentions(&refusal("\nnetworks = \"tcp,o2bi\""), "test:2:17");
}

#[test]
fn silence_may_be_less_than_a_second_and_survives_conversion() {
    for (written, milliseconds) in [("'300ms'", 300), ("'1.5s'", 1500), ("2", 2000), ("0.75", 750)]
    {
        let config = parse(&format!("[lnet]\nsilence = {written}"));
        assert_eq!(config.lnet().silence.unwrap().as_millis(), milliseconds);
        assert_eq!(parse(config.convert(lnet_config::Format::Toml).text()).lnet(), config.lnet());
    }
    for wrong in ["0", "'299ms'", "-1", "'nan'", "'2h'", "3601"] {
        assert_mentions(&refusal(&format!("[lnet]\nsilence = {wrong}")), "from 300ms to 3600s");
    }
}
