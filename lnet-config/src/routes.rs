//! Checks the `routes=` grammar: `o2ib1 1 10.0.0.[1-4]@tcp:0; [tcp2,tcp3] 10.0.0.9@tcp`.

use std::net::Ipv6Addr;

use lnet_core::NetType;

use crate::brackets;
use crate::diagnostic::{ConfigError, quoted};
use crate::ip2nets::{self, Pattern};
use crate::networks;
use crate::source::Text;

const EXAMPLE: &str =
    "write a network, an optional hop count and gateways, as in `o2ib1 1 10.0.0.[1-4]@tcp`";

pub(crate) fn check(text: &Text) -> Result<(), ConfigError> {
    for (entry, _) in ip2nets::split_entries(text.as_str()) {
        let words = brackets::split(text, entry, char::is_whitespace)?;
        let Some((nets, mut gateways)) = words.split_first() else {
            continue;
        };
        check_nets(text, nets)?;
        if let [hops, rest @ ..] = gateways
            && brackets::is_number(hops)
        {
            if !matches!(hops.parse::<u8>(), Ok(1..)) {
                let cause = format!("a hop count cannot be {}", quoted(hops));
                return Err(ConfigError::new(text.span_of(hops), cause, "use 1 to 255"));
            }
            gateways = rest;
        }
        if gateways.is_empty() {
            return Err(ConfigError::new(
                text.span_of(entry),
                "this route has no gateway",
                EXAMPLE,
            ));
        }
        for gateway in gateways.iter().flat_map(|word| listed(word)) {
            check_gateway(text, gateway)?;
        }
    }
    Ok(())
}

/// The items of `[a,b]`, or else `word` alone.
fn listed(word: &str) -> Vec<&str> {
    match brackets::inside(word).filter(|list| !list.contains('[')) {
        Some(list) => list.split(',').map(str::trim).collect(),
        None => vec![word],
    }
}

fn check_nets(text: &Text, word: &str) -> Result<(), ConfigError> {
    listed(word).into_iter().try_for_each(|name| net_type(text, name).map(drop))
}

/// The type of `tcp1` or of `tcp[1-3]`.
fn net_type(text: &Text, word: &str) -> Result<NetType, ConfigError> {
    let name = match word.strip_suffix(']').and_then(|word| word.split_once('[')) {
        Some((name, numbers)) => {
            brackets::ranges(text, numbers, u16::MAX.into())?;
            name
        }
        None => word,
    };
    Ok(networks::net(text, name)?.net_type())
}

fn check_gateway(text: &Text, gateway: &str) -> Result<(), ConfigError> {
    let (address, rest) = match gateway.split_once('@') {
        Some(parts) => parts,
        None if gateway.parse::<Ipv6Addr>().is_ok() => return Ok(()),
        None => (gateway.split(':').next().unwrap_or(gateway), "tcp"),
    };
    let (net, priority) = rest.split_once(':').unwrap_or((rest, "0"));
    if !brackets::is_number(priority) {
        let cause = format!("a priority cannot be {}", quoted(priority));
        return Err(ConfigError::new(text.span_of(priority), cause, "use a number; 0 is the best"));
    }
    let net_type = net_type(text, net)?;
    let has_ip_addresses = net_type == NetType::TCP || net_type == NetType::O2IB;
    if has_ip_addresses && !address.contains(':') {
        Pattern::parse(text, address)?;
    }
    Ok(())
}
