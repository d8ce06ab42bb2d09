//! Turns the networks that a config names into the NIs of one host.

use std::collections::HashMap;
use std::net::IpAddr;

use lnet_core::{Net, NetType, Nid};

use crate::diagnostic::{ConfigError, nearest, quoted};
use crate::host::{Host, Interface};
use crate::ip2nets::{Entry, Rules};
use crate::networks::{InterfaceName, NiSpec};
use crate::source::Span;

/// A network interface in LNet's sense: one NID on one of the host's interfaces.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LocalNi {
    /// The interface's address on the network.
    pub nid: Nid,
    /// The interface's name, such as `eth0`.
    pub interface: String,
    /// The length in bits of the address's subnet prefix.
    pub prefix_len: u8,
}

/// How a config says which networks a host is on.
#[derive(Clone, Debug, Default)]
pub(crate) enum Selection {
    #[default]
    Default,
    Networks(Vec<NiSpec>),
    Ip2nets(Rules),
}

pub(crate) fn local_nis(
    selection: &Selection,
    ipif_name: Option<&InterfaceName>,
    host: &Host,
) -> Result<Vec<LocalNi>, ConfigError> {
    let specs = match selection {
        Selection::Default => {
            return Ok(vec![local_ni(
                Net::new(NetType::TCP, 0),
                first_for_tcp(host, None)?,
                None,
            )?]);
        }
        Selection::Networks(specs) => specs.iter().collect(),
        Selection::Ip2nets(rules) => applying(rules, host)?,
    };
    let mut nis: Vec<LocalNi> = Vec::new();
    let mut index_of = HashMap::new();
    for spec in specs {
        let ni = local_ni(spec.net, choose(spec, ipif_name, host)?, Some(spec.span()))?;
        let Some(earlier) = nis.get(*index_of.entry(ni.nid).or_insert(nis.len())) else {
            nis.push(ni);
            continue;
        };
        // Overlapping patterns may well select one NI twice.
        if *earlier != ni || !matches!(selection, Selection::Ip2nets(_)) {
            return Err(ConfigError::new(
                spec.span(),
                format!(
                    "two NIs would have the NID {}, on {} and {}",
                    ni.nid, earlier.interface, ni.interface
                ),
                "give each NI of a network an interface with an address of its own",
            ));
        }
    }
    Ok(nis)
}

/// The NIs of the entries that an address of the host fits.
fn applying<'a>(rules: &'a Rules, host: &Host) -> Result<Vec<&'a NiSpec>, ConfigError> {
    let fits = |entry: &Entry, interface: &Interface| {
        // Otherwise `*.*.*.*` would fit a host that has no address yet.
        let is_named =
            |ni: &NiSpec| ni.interface.as_ref().is_some_and(|named| named.name == interface.name());
        (!interface.is_loopback() || entry.nis.iter().any(is_named))
            && interface.ipv4_addresses().any(|address| entry.fits(address))
    };
    let interfaces = || host.interfaces().iter();
    let specs: Vec<_> = (rules.entries.iter())
        .filter(|entry| interfaces().any(|interface| interface.is_up() && fits(entry, interface)))
        .flat_map(|entry| &entry.nis)
        .collect();
    if !specs.is_empty() {
        return Ok(specs);
    }
    let span = rules.span.clone();
    if let Some(down) =
        interfaces().find(|found| rules.entries.iter().any(|entry| fits(entry, found)))
    {
        return Err(is_down(down, Some(span)));
    }
    let tried: Vec<_> = (interfaces().filter(|interface| !interface.is_loopback()))
        .flat_map(|found| {
            found.ipv4_addresses().map(move |address| format!("{address} ({})", found.name()))
        })
        .collect();
    if tried.is_empty() {
        let cause = "this host has no IPv4 address for `ip2nets` to match";
        let fix = "bring an interface up and give it an address";
        return Err(ConfigError::new(span, cause, fix).with_note(inventory(host)).blaming_host());
    }
    let fix = "widen a pattern to take in this host, or add an entry for it";
    Err(ConfigError::new(span, "no `ip2nets` entry fits this host", fix)
        .with_note(format!("the addresses tried were {}", tried.join(", "))))
}

fn choose<'a>(
    spec: &NiSpec,
    ipif_name: Option<&InterfaceName>,
    host: &'a Host,
) -> Result<&'a Interface, ConfigError> {
    match (spec.net.net_type(), &spec.interface, ipif_name) {
        (NetType::TCP | NetType::O2IB, Some(name), _) | (NetType::O2IB, None, Some(name)) => {
            named(name, host)
        }
        (NetType::TCP, None, _) => first_for_tcp(host, Some(spec.span())),
        (NetType::O2IB, None, None) => first_for_o2ib(host, spec),
        _ => Err(ConfigError::new(
            spec.net_span.clone(),
            format!("there is no driver for the network {}", spec.net),
            "use `tcp` for sockets, or `o2ib` for InfiniBand and RoCE",
        )),
    }
}

fn named<'a>(wanted: &InterfaceName, host: &'a Host) -> Result<&'a Interface, ConfigError> {
    let name = wanted.name.as_str();
    let interfaces = || host.interfaces().iter();
    interfaces().find(|interface| interface.name() == name).ok_or_else(|| {
        let holder = interfaces()
            .find(|found| found.addresses().iter().any(|(ip, _)| name.parse() == Ok(*ip)));
        let meant = holder
            .map(Interface::name)
            .or_else(|| nearest(name, interfaces().map(Interface::name)));
        let fix = match meant {
            Some(meant) => format!("name one that exists; did you mean `{meant}`?"),
            None => "name one that exists, or load the driver that provides it".to_owned(),
        };
        let cause = format!("this host has no interface {}", quoted(name));
        ConfigError::new(wanted.span.clone(), cause, fix).with_note(inventory(host))
    })
}

fn first_for_tcp(host: &Host, span: Option<Span>) -> Result<&Interface, ConfigError> {
    let usable =
        || host.interfaces().iter().filter(|found| found.is_usable() && !found.is_loopback());
    usable().find(|found| found.has_ipv4()).or_else(|| usable().next()).ok_or_else(|| {
        ConfigError::new(
            span,
            "no interface is up with a carrier and an address, so tcp has none to use",
            "bring one up, or use the network `tcp(lo)` to stay on this host",
        )
        .with_note(inventory(host))
        .blaming_host()
    })
}

fn first_for_o2ib<'a>(host: &'a Host, spec: &NiSpec) -> Result<&'a Interface, ConfigError> {
    let with_rdma = || host.interfaces().iter().filter(|found| found.has_rdma());
    (host.interfaces().iter().find(|found| found.name() == "ib0"))
        .or_else(|| with_rdma().find(|found| found.is_usable() && found.has_ipv4()))
        // Not usable, but the reason why is the most helpful thing to report.
        .or_else(|| with_rdma().next())
        .ok_or_else(|| {
            ConfigError::new(
                spec.span(),
                format!("no interface has an RDMA device, so {} has none to use", spec.net),
                "load the adapter's driver (and `ib_ipoib` for InfiniBand), or add a soft-RoCE device:\n\
                 `sudo rdma link add rxe0 type rxe netdev INTERFACE`",
            )
            .with_note(inventory(host))
            .blaming_host()
        })
}

fn local_ni(net: Net, interface: &Interface, span: Option<Span>) -> Result<LocalNi, ConfigError> {
    let name = interface.name();
    if !interface.is_up() {
        return Err(is_down(interface, span));
    }
    let add_address = || format!("give it one: `sudo ip address add ADDRESS/PREFIX dev {name}`");
    let (cause, fix) = match interface.preferred_address() {
        _ if !interface.has_carrier() => (
            format!("the interface {name} has no carrier"),
            "check its cable and switch port, and on InfiniBand that a subnet manager is running"
                .to_owned(),
        ),
        None if interface.addresses().is_empty() => {
            (format!("the interface {name} has no address"), add_address())
        }
        None => {
            (format!("the interface {name} has no address that is not link-local"), add_address())
        }
        Some((IpAddr::V6(_), _)) if net.net_type() != NetType::TCP => {
            (format!("the interface {name} has no IPv4 address, which {net} needs"), add_address())
        }
        Some((address, prefix_len)) => {
            return Ok(LocalNi {
                nid: Nid::new(address, net),
                interface: name.to_owned(),
                prefix_len,
            });
        }
    };
    Err(ConfigError::new(span, cause, fix).blaming_host())
}

fn is_down(interface: &Interface, span: Option<Span>) -> ConfigError {
    let name = interface.name();
    let fix = format!("bring it up: `sudo ip link set {name} up`");
    ConfigError::new(span, format!("the interface {name} is down"), fix).blaming_host()
}

fn inventory(host: &Host) -> String {
    let describe = |interface: &Interface| {
        let state = match interface.preferred_address() {
            _ if !interface.is_up() => "down".to_owned(),
            _ if !interface.has_carrier() => "no carrier".to_owned(),
            None => "no address".to_owned(),
            Some((address, _)) => address.to_string(),
        };
        let rdma = if interface.has_rdma() { ", RDMA" } else { "" };
        format!("{} ({state}{rdma})", interface.name())
    };
    let interfaces: Vec<_> = host.interfaces().iter().map(describe).collect();
    match interfaces.is_empty() {
        true => "this host has no interfaces".to_owned(),
        false => format!("this host has {}", interfaces.join(", ")),
    }
}
