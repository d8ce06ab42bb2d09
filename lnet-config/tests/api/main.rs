//! Tests of the public API, in one binary so that they link once.

mod cases;
mod convert;
mod expand;
mod files;
mod modprobe;
mod nid_set;
mod no_panic;
mod plan;
mod resolve;
mod toml;
mod yaml;

use lnet_config::{Config, Host, Interface, Warning};

/// Reads `eth0=10.0.0.1/24`, with any number of addresses after the `=`.
fn interface(description: &str) -> Interface {
    let (name, addresses) = description.split_once('=').unwrap();
    let addresses = addresses.split_terminator(',').map(|address| {
        let (ip, prefix_len) = address.split_once('/').unwrap();
        (ip.parse().unwrap(), prefix_len.parse().unwrap())
    });
    Interface::new(name, addresses)
}

fn host() -> Host {
    Host::new([
        interface("lo=127.0.0.1/8"),
        interface("eth0=192.168.0.5/24"),
        interface("ens2=10.2.0.5/24").with_rdma(true),
        interface("ib0=10.1.0.5/16").with_rdma(true),
    ])
}

#[track_caller]
fn nids_on(config: &Config, host: &Host) -> String {
    let nis = config.resolve(host).unwrap_or_else(|error| panic!("{error}"));
    let nids: Vec<_> = nis.iter().map(|ni| ni.nid.to_string()).collect();
    nids.join(" ")
}

#[track_caller]
fn nids(config: &Config) -> String {
    nids_on(config, &host())
}

#[track_caller]
fn parse(text: &str) -> Config {
    Config::parse("test", text).unwrap_or_else(|error| panic!("{text}\n{error}"))
}

#[track_caller]
fn refusal(text: &str) -> String {
    Config::parse("test", text).expect_err(text).to_string()
}

fn warnings(config: &Config) -> String {
    lines(config.warnings())
}

fn lines(warnings: &[Warning]) -> String {
    warnings.iter().map(|warning| format!("{warning}\n")).collect()
}

#[track_caller]
fn assert_mentions(message: &str, words: &str) {
    assert!(message.contains(words), "expected {words:?} in:\n{message}");
}
