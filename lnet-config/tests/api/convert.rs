//! Conversion keeps the meaning of random configs, or says what it lost.

use fastrand::Rng;
use lnet_config::{Config, Format};

use crate::{assert_mentions, host, lines, parse};

const FORMATS: [Format; 3] = [Format::Modprobe, Format::Toml, Format::Yaml];

#[test]
fn conversion_keeps_the_meaning() {
    let mut exact = [0; 3];
    for seed in 0..1500 {
        let text = random_config(&mut Rng::with_seed(seed));
        let config = parse(&text);
        for (format, exact) in FORMATS.into_iter().zip(&mut exact) {
            let written = config.convert(format);
            let (again, losses) = (parse(written.text()), lines(written.losses()));
            let story = format!("seed {seed}:\n{text}\n{}\n{losses}", written.text());
            for ((excuses, before), (_, after)) in meaning(&config).iter().zip(meaning(&again)) {
                let is_excused = excuses.iter().any(|words| losses.contains(words));
                assert!(*before == after || is_excused, "{before}\n{after}\n{story}");
            }
            assert!(format != Format::Toml || losses.is_empty(), "{story}");
            *exact += usize::from(losses.is_empty());
        }
    }
    assert!(exact.iter().all(|&count| count > 200), "too few without losses: {exact:?}");
}

#[test]
fn an_export_imports_to_the_same_text() {
    for seed in 0..1500 {
        let text = random_config(&mut Rng::with_seed(seed));
        let plan = parse(&text).plan(&host()).unwrap();
        for nids in [true, false] {
            let first = plan.export(nids);
            let restarted = parse(first.text()).plan(&host()).unwrap();
            let imported = restarted.with(&parse(first.text()), &host()).unwrap();
            for again in [restarted, imported] {
                assert_eq!(again.export(nids).text(), first.text(), "seed {seed}:\n{text}");
            }
        }
    }
}

#[test]
fn an_ni_without_an_interface_converts_beside_one_that_has_one() {
    let config = parse("options lnet networks=tcp1(ib0),tcp1");
    assert_eq!(meaning(&parse(config.convert(Format::Yaml).text())), meaning(&config));
}

#[test]
fn a_loss_names_what_is_lost_and_where_it_stood() {
    let config = parse("networks = 'tcp(eth0)'\n[tcp]\nnagle = true\n[[peer]]\nnids = '10.0.0.1'");
    assert_mentions(
        &lines(config.convert(Format::Yaml).losses()),
        "test:3: lnetctl YAML cannot hold `nagle`",
    );
    assert_mentions(
        &lines(config.convert(Format::Modprobe).losses()),
        "test:4: modprobe options cannot hold peers",
    );
}

/// Each aspect of a config, with the words of the losses that may change it.
fn meaning(config: &Config) -> [(&'static [&'static str], String); 7] {
    let plan = config.plan(&host()).unwrap();
    let nids: Vec<_> = plan.nis().iter().map(|ni| (ni.nid, &ni.interface)).collect();
    let settings: Vec<_> = plan.nis().iter().map(|ni| (ni.tcp(), ni.o2ib())).collect();
    let routes: Vec<_> = plan.routes().collect();
    [
        (&["`ip2nets`"], format!("{nids:?}")),
        (
            &["`ip2nets`", "of `ksocklnd`", "of `ko2iblnd`", "differs between"],
            format!("{settings:?}"),
        ),
        (&["`ip2nets`", "health_sensitivity"], format!("{routes:?} {}", plan.forwarding())),
        (&["hold peers"], format!("{:?}", plan.peers().collect::<Vec<_>>())),
        (&["hold udsp"], format!("{:?}", plan.rules().collect::<Vec<_>>())),
        (&["of `lnet`", "`wait`"], format!("{:?}", config.lnet())),
        (&["`pid`"], format!("{:?}", config.pid())),
    ]
}

/// TOML, since only that can say everything.
fn random_config(rng: &mut Rng) -> String {
    let mut text = some_of(rng, 10, &["pid = 7001"]);
    text += &random_networks(rng);
    text += "[lnet]\n";
    text += &some_of(rng, 3, &["lnet_transaction_timeout = 9", "lnet_retry_count = 4"]);
    text += &some_of(rng, 10, &["accept = 'all'", "wait = '1m'", "cpu_pattern = '0[0,1] 1[2]'"]);
    if rng.bool() {
        text += &format!("lnet_peer_discovery_disabled = {}\n", rng.bool());
        text += &format!("forwarding = '{}'\n", rng.choice(["enabled", "disabled", ""]).unwrap());
    }
    text += &format!("[tcp]\n{}", some_of(rng, 8, &["peer_credits = 20", "nagle = 1", "tos = -1"]));
    text +=
        &format!("[o2ib]\n{}", some_of(rng, 8, &["credits = 10", "tos = 106", "ib_mtu = 1024"]));
    for _ in 0..rng.usize(..4) {
        let gateway = ["192.168.0.[1-3]@tcp", "192.168.0.5@tcp", "10.1.0.1@o2ib", "fd00::1@tcp1"];
        text += &format!("[[route]]\nnet = 'tcp{}'\n", rng.u8(..4));
        text += &format!("gateway = '{}'\n", rng.choice(gateway).unwrap());
        text += &some_of(rng, 2, &["hops = 2", "priority = 7"]);
        text += &some_of(rng, 10, &["health_sensitivity = 5"]);
    }
    for peer in 0..rng.choice([0, 0, 0, 1, 3]).unwrap() {
        text += &format!(
            "[[peer]]\nnids = ['10.9.{peer}.[1-{}]@o2ib', '::{peer}:1@tcp']\n",
            rng.u8(1..4)
        );
        text += &some_of(rng, 3, &["multi_rail = false"]);
    }
    let rules = [
        "[[udsp]]\nsrc = 'o2ib*'\npriority = 1",
        "[[udsp]]\nsrc = '*@tcp'\ndst = '10.0.[1-9/2].*@tcp'\nidx = 0",
        "[[udsp]]\ndst = '10.4.0.0/16@tcp2'\nrte = '192.168.0.1@tcp'",
    ];
    text + &some_of(rng, 8, &rules)
}

fn random_networks(rng: &mut Rng) -> String {
    match rng.u8(..10) {
        0 => return String::new(),
        1 => {
            return "ip2nets = 'o2ib(ib0[1]) 10.1.*.*; tcp 192.168.0.[1-9]; tcp1 9.9.9.9'\n".into();
        }
        _ => {}
    }
    let mut places = [
        "name = 'tcp'\ninterfaces = 'eth0'",
        "name = 'tcp'\ninterfaces = ['ens2', 'ib0']",
        "name = 'tcp1'\ninterfaces = 'eth0'\nnid = '192.168.0.5@tcp1'",
        "name = 'tcp2'\nip_range = ['10.*.*.*']",
        "name = 'o2ib'\ninterfaces = 'ib0'",
        "name = 'o2ib'\ninterfaces = 'ens2'\ncpts = [0, 1]",
        "name = 'o2ib3'",
    ];
    rng.shuffle(&mut places);
    let nets = places[..rng.usize(1..4)].iter().map(|place| {
        let credits = format!("peer_credits = {}", rng.u8(1..40));
        format!(
            "[[net]]\n{place}\n{}",
            some_of(rng, 6, &[&credits, "conns_per_peer = 2", "tos = 8"])
        )
    });
    nets.collect()
}

/// Each of `lines`, with a chance of one in `odds`.
fn some_of(rng: &mut Rng, odds: u8, lines: &[&str]) -> String {
    lines.iter().filter(|_| rng.u8(..odds) == 0).map(|line| format!("{line}\n")).collect()
}
