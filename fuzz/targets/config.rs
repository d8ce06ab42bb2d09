//! Modprobe options, lnetctl YAML, TOML and `networks=` strings, and what they mean on a host.

#![no_main]

use lnet::{
    Config,
    config::{ConfigError, Format, Host, Interface},
};
use lnet_fuzz::heap;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| heap::audit(1 << 30, || {
    Config::parse_bytes("fuzz", bytes).and_then(check).unwrap_or_else(has_a_fix);
    if let Ok(text) = str::from_utf8(bytes) {
        Config::from_networks(text).and_then(check).unwrap_or_else(has_a_fix);
    }
}));

fn check(config: Config) -> Result<(), ConfigError> {
    assert!(config.warnings().iter().all(|warning| !warning.to_string().contains('\n')));
    // A range makes a large config of a few bytes, and checking those would take all the time.
    if config.routes().len() + config.peers().map(|peer| peer.nids().len()).sum::<usize>() > 500 {
        return Ok(());
    }
    let host = host();
    let export = |config: &Config| config.plan(&host).map(|plan| plan.export(true));
    let meaning = |config: &Config| export(config).ok().map(|export| export.text().to_owned());
    for format in [Format::Modprobe, Format::Toml, Format::Yaml] {
        let written = config.convert(format);
        let again = reread(written.text());
        if format == Format::Toml && written.losses().is_empty() {
            assert_eq!(meaning(&again), meaning(&config), "{}", written.text());
        }
    }
    let exported = export(&config)?;
    if exported.losses().is_empty() {
        assert_eq!(meaning(&reread(exported.text())).as_deref(), Some(exported.text()));
    }
    let plan = config.plan(&host)?;
    plan.with(&config, &host)?;
    plan.without(&config).map(drop)
}

fn reread(text: &str) -> Config {
    Config::parse("again", text).unwrap_or_else(|error| panic!("we wrote this:\n{text}\n{error}"))
}

fn has_a_fix(error: ConfigError) {
    let text = error.to_string();
    assert!(text.contains("fix: ") && !text.contains('\u{1b}'), "{text}");
}

fn host() -> Host {
    let interface = |name, ip: &str, bits| Interface::new(name, [(ip.parse().unwrap(), bits)]);
    Host::new([
        interface("lo", "127.0.0.1", 8),
        interface("eth0", "192.168.0.5", 24),
        interface("eth1", "fd00::5", 64),
        interface("ens2", "10.10.0.1", 24).with_rdma(true),
        interface("ib0", "10.1.0.5", 16).with_rdma(true),
    ])
}
