//! `socket-buffers`: whether TCP may keep enough in flight.

use lnet_core::MAX_PAYLOAD;
use lnet_facts::text::{nominal_rate, rounded_size};

use super::Case;
use crate::Finding;

const MESSAGE: u64 = MAX_PAYLOAD as u64;
/// The round trip of a busy link inside one cluster.
const BUSY_ROUND_TRIP_US: u64 = 200;

pub(super) fn check(case: &Case<'_>) -> Vec<Finding> {
    let number = |name: &str| case.system.sysctl(name)?.rsplit(' ').next()?.parse::<u64>().ok();
    let rails = || case.rails.iter().filter(|rail| !rail.is_o2ib());
    let fastest = rails().filter_map(|rail| case.system.link(rail.name()).port_rate_bps).max();
    // Linux keeps up to half of a buffer for its own records.
    let in_flight = fastest.map_or(0, |bps| bps / 8_000_000 * BUSY_ROUND_TRIP_US);
    let wanted = (2 * in_flight).max(MESSAGE);
    let mut findings = Vec::new();
    for (way, setting, letter, fixed) in [
        (
            "receive",
            "rx_buffer_size",
            'r',
            rails().filter_map(|rail| rail.tcp.rx_buffer_size).min(),
        ),
        ("send", "tx_buffer_size", 'w', rails().filter_map(|rail| rail.tcp.tx_buffer_size).min()),
    ] {
        let name = match fixed {
            Some(_) => format!("net.core.{letter}mem_max"),
            None => format!("net.ipv4.tcp_{letter}mem"),
        };
        let short = format!(
            "less than the {} that {} needs",
            rounded_size(wanted),
            fastest.filter(|_| wanted > MESSAGE).map_or("one message".into(), nominal_rate)
        );
        findings.push(match (number(&name), fixed.map(|bytes| bytes as u64)) {
            (None, _) => Finding::unknown(format!("{name} cannot be read")),
            (Some(most), Some(fixed)) if most < fixed => Finding::warn(
                format!(
                    "{name} cuts {setting} from {} to {}",
                    rounded_size(fixed),
                    rounded_size(most)
                ),
                format!("sudo sysctl -w {name}={fixed}"),
            ),
            // Linux doubles a size that a program sets.
            (_, Some(fixed)) if 2 * fixed < wanted => Finding::warn(
                format!("{setting} holds a {way} buffer at {}, {short}", rounded_size(2 * fixed)),
                format!("remove {setting}, and Linux sizes the buffer"),
            ),
            (_, Some(fixed)) => Finding::ok(format!("{setting} is {}", rounded_size(fixed))),
            (Some(most), None) if most < wanted => Finding::warn(
                format!("a {way} buffer grows to {}, {short}", rounded_size(most)),
                format!(
                    "sudo sysctl -w {name}='4096 131072 {}'",
                    (4 * wanted).next_power_of_two().min(1 << 30)
                ),
            ),
            (Some(most), None) => {
                Finding::ok(format!("a {way} buffer grows to {}", rounded_size(most)))
            }
        });
    }
    for (name, effect) in [
        ("net.ipv4.tcp_window_scaling", "holds a connection to 64 KiB in flight"),
        ("net.ipv4.tcp_moderate_rcvbuf", "keeps receive buffers from growing"),
    ] {
        if number(name) == Some(0) {
            findings.push(Finding::warn(
                format!("{name} is off, which {effect}"),
                format!("sudo sysctl -w {name}=1"),
            ));
        }
    }
    findings
}
