//! Damages good inputs at random. Each must then be read, or be refused with a fix.

use lnet_config::{Config, ConfigError, Format, expand_nids};

use crate::{assert_mentions, host};

const SAMPLES: &[&str] = &[
    "options lnet networks=\"o2ib0(ib0[0,1],ens2)[2-3],tcp1(eth0)\" \\\n accept=all # note\r\n",
    "options lnet 'ip2nets=\"tcp(eth0) 192.168.[0-4/2].*; # c; o2ib 10.1.0.5\"'\nalias a b\n",
    "options lnet routes=\"[tcp2,o2ib] 2 10.0.0.[1-4]@tcp:1\"\noptions ko2iblnd tos=106 peer_credits=9 peer_credits_hiw=5",
    "version = 1\npid = 7001\n[[net]]\nname = \"tcp\"\ninterfaces = [\"lo\"]\n[lnet]\nworker_cpus = [1, '2-3']\n",
    "networks = \"\"\"\ntcp(eth0),o2ib\"\"\"\ntcp = { min_bulk = '4K', nagle = true }\n",
    "net:\n- net type: tcp\n  local NI(s):\n  - nid: 192.168.0.5@tcp\n    interfaces: {0: eth0}\n    tunables: &a {credits: 9}\n    CPT: [0]\n",
    "route:\n- {net: o2ib, gateway: '10.0.0.[1-2]@tcp', hop: 2}\npeer:\n- peer ni:\n  - nid: 10.0.0.9\nudsp:\n- {src: tcp*, priority: 1}\n",
    "ip2nets:\n- net-spec: tcp1\n  ip-range:\n    0: 10.*.*.*\nglobal:\n\tdiscovery: 0\nrouting:\n- enable: 1\n",
    "o2ib(ib0[0],ens2)[1],tcp(eth0)",
    "7001-10.0.[1,2].[1-8/2]@tcp node[01-03]",
];

const PIECES: &[&str] = &[
    "\"",
    "'",
    "\\",
    "\n",
    "\r",
    "\r\n",
    " ",
    "\t",
    "#",
    "=",
    ",",
    ";",
    ":",
    "(",
    ")",
    "[",
    "]",
    "{",
    "-",
    "/",
    "*",
    ".",
    "@",
    "0",
    "0x",
    "é",
    "“",
    "’",
    "–",
    "語",
    "🦀",
    "\u{301}",
    "\u{a0}",
    "\u{feff}",
    "\u{202e}",
    "\u{2028}",
    "\u{1b}",
    "\\u2003",
    "4294967295",
    "99999999999999999999",
    "options lnet ",
];

#[test]
fn no_input_panics() {
    let rounds =
        std::env::var("LNET_CONFIG_ROUNDS").map_or(10_000, |rounds| rounds.parse().unwrap());
    let host = host();
    let has_fix = |error: ConfigError| assert_mentions(&error.to_string(), "fix: ");
    for seed in 0..rounds {
        let text = damaged(&mut fastrand::Rng::with_seed(seed));
        let outcome = std::panic::catch_unwind(|| {
            for config in [Config::parse("test", &text), Config::from_networks(&text)] {
                let nis = config.and_then(|config| {
                    assert!(
                        config.warnings().iter().all(|warning| !warning.to_string().contains('\n'))
                    );
                    for format in [Format::Modprobe, Format::Toml, Format::Yaml] {
                        let written = config.convert(format);
                        Config::parse("again", written.text()).unwrap();
                    }
                    config.resolve(&host)
                });
                nis.map_or_else(has_fix, |nis| assert!(!nis.is_empty()));
            }
            expand_nids(&text).map_or_else(has_fix, |nids| assert!(!nids.is_empty()));
        });
        assert!(outcome.is_ok(), "seed {seed}: {text:?}");
    }
}

fn damaged(rng: &mut fastrand::Rng) -> String {
    let mut text = rng.choice(SAMPLES).unwrap().to_string();
    for _ in 0..rng.usize(1..=4) {
        let start = text.floor_char_boundary(rng.usize(..=text.len()));
        let end = text.ceil_char_boundary(start + rng.choice([0, 0, 1, 5, 30]).unwrap());
        let piece =
            rng.choice(PIECES).unwrap().repeat(rng.choice([0, 1, 1, 1, 1, 2, 150]).unwrap());
        text.replace_range(start..end, &piece);
    }
    text
}
