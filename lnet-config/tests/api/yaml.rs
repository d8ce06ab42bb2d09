use std::time::Duration;

use lnet_config::{Config, Format, Host};

use crate::{assert_mentions, host, interface, nids, nids_on, parse, refusal, warnings};

const CLEAN: &str = "\
net:
    - net type: o2ib
      local NI(s):
        - nid: \"10.2.0.5@o2ib\"
          interfaces:
              0: ens2
          tunables:
              peer_credits: 32
route:
    - net: tcp1
      gateway: 10.2.0.1@o2ib
global:
    discovery: 0
";

fn meaning(text: &str) -> String {
    parse(text).convert(Format::Toml).text().to_owned()
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    for (text, warning) in [
        (format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")), None),
        (format!("# Zürich – 語\n---\n{}...\n", CLEAN.replace("route:", "---\nroute: # é")), None),
        (CLEAN.replace(": ", ":\t"), None),
        (CLEAN.replace("    ", "\t"), Some("tabs")),
        (CLEAN.replace("        ", "\t"), Some("tabs")),
        (CLEAN.replace("  ", "\t"), Some("tabs")),
        (CLEAN.replace(' ', "\u{a0}"), Some("special space")),
        (CLEAN.replace(": \"", ": “").replace('"', "”"), Some("curly quote")),
        (CLEAN.to_uppercase().replace("ENS2", "ens2"), Some("capitals")),
        (CLEAN.replace("net type", "net_type"), Some("underscores")),
    ] {
        assert_eq!(meaning(&text), meaning(CLEAN), "{text}");
        let warnings = warnings(&parse(&text));
        match warning {
            Some(words) => assert_mentions(&warnings, words),
            None => assert!(!warnings.contains("lnetctl"), "{warnings}"),
        }
    }
}

#[test]
fn other_layouts_give_the_same_nis() {
    for text in [
        "net:\n- net: tcp\n  nid: 192.168.0.5@tcp\n  interfaces:\n    0: eth0\n    1: ens2",
        "net:\n  net type: tcp\n  local NI(s):\n    interfaces: eth0,ens2",
        "net:\n- net type: tcp\n  local NI(s):\n  - nid: 192.168.0.5@tcp\n  - nid: 10.2.0.5",
        r#"{"net": [{"net type": "tcp", "interfaces": {"0": "eth0", "1": "ens2"}}]}"#,
        "ip2nets:\n- net-spec: tcp\n  ip-range:\n    0: 192.168.*.*\n    1: 10.2.0.[1-9/2]",
        "ip2nets:\n- net-spec: tcp\n  interfaces: [eth0, ib0, eth9, ens2]\n  ip-range: ['*.[2,168].*.*']",
        "ip2nets:\n- net-spec: tcp(eth0,ens2)\n- net-spec: kfi\n  ip-range: {0: 9.*.*.*}",
    ] {
        assert_eq!(nids(&parse(text)), "192.168.0.5@tcp 10.2.0.5@tcp", "{text}");
    }
}

#[test]
fn a_nid_picks_among_an_interfaces_addresses() {
    let config = parse("net:\n- {net type: tcp, nid: 10.0.9.5@tcp, interfaces: {0: eth0}}");
    assert_eq!(
        nids_on(&config, &Host::new([interface("eth0=10.0.0.5/24,10.0.9.5/24")])),
        "10.0.9.5@tcp"
    );
}

#[test]
fn tunables_and_globals_reach_their_settings() {
    let config = parse(
        "net:\n\
         - net type: tcp\n  local NI(s):\n\
         \x20 - {interfaces: {0: eth0}, tunables: &t {peer_credits: 16}, lnd tunables: {timeout: 9}}\n\
         \x20 - {interfaces: {0: ens2}}\n\
         - {net type: tcp1, interfaces: {0: eth0}, tunables: {peer_credits: -1, credits: 0}}\n\
         - {net type: o2ib, interfaces: {0: ib0}, tunables: {<<: *t, credits: 12}}\n\
         global: {discovery: 0, transaction_timeout: 7}",
    );
    let nis = config.resolve(&host()).unwrap();
    let tcp: Vec<_> =
        nis[..3].iter().map(|ni| (ni.tcp().peer_credits, ni.tcp().sock_timeout)).collect();
    assert_eq!(tcp, [(Some(16), Some(Duration::from_secs(9))), (Some(16), None), (None, None)]);
    assert_eq!(nis[3].o2ib().peer_credits, Some(12));
    assert_mentions(&warnings(&config), "`peer_credits` is 12 and not 16");
    assert_eq!(config.lnet().discovery_disabled, Some(true));
    assert_eq!(config.lnet().transaction_timeout, Some(Duration::from_secs(7)));
}

#[test]
fn what_has_no_effect_or_fails_in_lnetctl_is_reported() {
    for (text, words) in [
        ("global:\n  recovery_limit: 3", "test:2: `recovery_limit` has no effect"),
        ("net:\n- net type: lo", "would refuse the network `lo`"),
        ("net:\n- net: tcp", "write `net type`"),
        ("net:\n- {net type: tcp, nid: 10.0.0.1@tcp}", "would take the first"),
        ("net:\n- net type: tcp\n  lnd tunables:", "nothing under it"),
        ("udsp:\n- {src: tcp, dst: NA, priority: 1}", "would refuse `NA`"),
        ("global: {retry_count: &n 3, numa_range: *n}", "would refuse an alias"),
        ("routing:\n- enable: 3", "would leave routing off"),
        ("udsp:\n- {idx: 0, src: tcp, priority: 0}", "would refuse to import"),
        ("udsp:\n- {src: tcp, dst: tcp, priority: 1}", "no use for a priority"),
        (
            "route:\n- {net: o2ib, gateway: 10.0.0.1, health_sensitivity: 5}",
            "a route's `health_sensitivity` has no effect",
        ),
        ("net:\n- {net type: o2ib, lnd tunables: {ntx: 512}}", "`ntx` has no meaning outside"),
        ("net:\n- {net type: tcp, lnd tunables: {ntx: 512}}", "no effect on a tcp network"),
        ("net:\n- {net type: tcp, CPT: [0, 1]}", "CPT lists are read as the NUMA nodes"),
    ] {
        assert_mentions(&warnings(&parse(text)), words);
    }
}

#[test]
fn mistakes_come_with_a_place_and_a_fix() {
    for (text, words) in [
        ("nets:\n- net type: tcp", "did you mean `net`?"),
        ("# é語\nnet:\n- net type: 02ib", "test:3:13"),
        ("net:\n- net type: tcp\n  local NI(s):\n  - interface: {0: eth0}", "`interfaces`?"),
        ("net:\n- net type: tcp\n  nid: 10.0.0.1@o2ib", "not on the network tcp"),
        ("net:\n- net type: tcp\n  interfaces:\n  0: eth0", "has no key `0`"),
        ("net:\n- net type: tcp\n  peer_credits: 8", "move it under `tunables`"),
        ("net:\n- net type: tcp\n  tunables: {peer_credit: 8}", "did you mean `peer_credits`?"),
        ("net:\n- net type: tcp\n  statistics:\n    tunables: {credits: 8}", "which is not read"),
        ("```yaml\nnet:\n```", "Markdown code fence"),
        ("- net type: tcp", "belongs to no section"),
        ("route:\n- net: tcp1\n  gateway: 10.0.0.1\n  gateway: 10.0.0.2", "start a new item"),
        ("route:\n- {net: tcp1, gateway: 10.0.0.1.1@tcp}", "is not a NID"),
        ("route:\n- {net: tcp1, gateway: 10.0.0.1, hop: 0}", "1 to 255"),
        (
            "peer:\n- primary nid: 1.0.0.1\n- peer ni: [nid: 1.0.0.2, nid: 1.0.0.1]",
            "already belongs",
        ),
        ("udsp:\n- {src: tcp, rte: 1.0.0.1@tcp}", "not a kind of udsp rule"),
        ("global:\n  discovery: 2", "neither on nor off"),
        ("global:\n  transaction_timeout:", "has no value"),
        ("ip2nets:\n- net-spec: tcp\n  ip-range:\n    0: *.*.*.*", "double quotes"),
        ("net:\n  - net type: tcp\n local NI(s):", "not valid YAML"),
    ] {
        assert_mentions(&refusal(text), words);
    }
}

#[test]
fn limits_are_named() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(Config::parse("test", &format!("statistics: {}", nested(31))).is_ok());
    for depth in [32, 100_000] {
        assert_mentions(&refusal(&format!("statistics: {}", nested(depth))), "more than 32 deep");
        assert_mentions(&refusal(&format!("networks = {}", nested(depth))), "more than 32 deep");
    }
    let aliases: String =
        (1..25).map(|n| format!("- &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    for text in [
        &format!("statistics:\n- &a0 x\n{aliases}"),
        "route:\n- {net: tcp1, gateway: '10.[0-255].[0-255].[0-255]@tcp'}",
        "peer:\n- peer ni: {nid: '10.[0-255].[0-255].[0-255]@tcp'}",
        "options lnet routes=\"tcp[1-1000] 10.0.[0-255].[0-255]@tcp\"",
    ] {
        assert_mentions(&refusal(text), "past a million entries");
    }
}
