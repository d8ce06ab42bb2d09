//! Turns the networks that a config names into the NIs of one host.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use lnet_core::{Net, NetType, Nid};

use crate::diagnostic::{ConfigError, Warning, nearest, quoted};
use crate::host::{Host, Interface};
use crate::ip2nets::{Entry, Ip2netsTable};
use crate::network_choice::NetworkChoice;
use crate::networks::{InterfaceName, NiSpec};
use crate::params::{Module, O2ibSettings, Section, Settings, TcpSettings, Values, lnetctl};
use crate::source::{Source, Span};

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
    /// The NUMA nodes that its CPT list names. Empty without one.
    pub numa_nodes: Vec<usize>,
    tcp: TcpSettings,
    o2ib: O2ibSettings,
}

impl LocalNi {
    /// The settings of a tcp NI: the driver's, and over them its own tunables.
    pub fn tcp(&self) -> &TcpSettings {
        &self.tcp
    }

    /// The same for an o2ib NI.
    pub fn o2ib(&self) -> &O2ibSettings {
        &self.o2ib
    }

    /// Those of its settings that lnetctl lists under `lnd tunables`, by lnetctl's names and in its
    /// order. A setting that is not set, or that has no effect, is left out.
    pub fn lnd_tunables(&self) -> impl Iterator<Item = (&'static str, i64)> {
        let settings =
            Settings { tcp: self.tcp.clone(), o2ib: self.o2ib.clone(), ..Settings::default() };
        let driver = Module::of(self.nid.net()).into_iter();
        driver.flat_map(move |module| {
            lnetctl::effective_numbers(Section::LndTunables, module, &settings)
        })
    }

    pub(crate) fn tune(&mut self, parameters: &Values, tunables: &Values) {
        let (settings, _) = parameters.overlaid(tunables).settings();
        match Module::of(self.nid.net()) {
            Some(Module::Tcp) => self.tcp = settings.tcp,
            _ => self.o2ib = settings.o2ib,
        }
    }
}

/// Each NI, not yet tuned, with a spec that gives exactly that NI on this host.
pub(crate) fn local_nis(
    networks: &NetworkChoice,
    ipif_name: Option<&InterfaceName>,
    host: &Host,
    warnings: &mut Vec<Warning>,
) -> Result<Vec<(LocalNi, NiSpec)>, ConfigError> {
    let specs: Vec<_> = match networks {
        NetworkChoice::Default => {
            let spec = NiSpec::new(Net::new(NetType::TCP, 0), Source::new("", "tcp").span(0..3));
            let interface = first_for_tcp(host, None)?;
            let ni = local_ni(spec.net, interface, None, None)?;
            return Ok(vec![with_exact_spec(ni, &spec, interface)]);
        }
        NetworkChoice::Networks(specs) => specs.iter().collect(),
        NetworkChoice::Ip2nets(table) => {
            let entries = matching_entries(table, host)?;
            warnings.extend(overlap_warning(&entries));
            entries.into_iter().flat_map(|entry| &entry.nis).collect()
        }
    };
    let (specs, without_driver): (Vec<_>, Vec<_>) =
        specs.into_iter().partition(|spec| Module::of(spec.net).is_some());
    let without_driver: Vec<_> = without_driver
        .into_iter()
        .filter(|spec| spec.ranges.is_empty() || !matching_interfaces(spec, host).is_empty())
        .collect();
    let mut nis: Vec<(LocalNi, NiSpec)> = Vec::new();
    let mut index_of = HashMap::new();
    for &spec in &specs {
        for (interface, address) in interfaces_for(spec, ipif_name, host)? {
            let ni = local_ni(spec.net, interface, address, Some(spec.span()))?;
            if let Some((written, span)) = &spec.address
                && *written != ni.nid.ip()
            {
                let message = format!(
                    "{} has no address {written}, so the NID is {}; the kernel would refuse this",
                    ni.interface, ni.nid
                );
                warnings.push(Warning::new(span.clone(), message));
            }
            let Some((earlier, _)) = nis.get(*index_of.entry(ni.nid).or_insert(nis.len())) else {
                nis.push(with_exact_spec(ni, spec, interface));
                continue;
            };
            // Overlapping patterns may well select one NI twice.
            let by_pattern = matches!(networks, NetworkChoice::Ip2nets(_))
                || specs.iter().any(|spec| !spec.ranges.is_empty());
            if *earlier != ni || !by_pattern {
                return Err(duplicate_nid(earlier, &ni, spec.span()));
            }
        }
    }
    match (without_driver.first(), networks) {
        (Some(spec), _) if nis.is_empty() => return Err(no_driver(spec)),
        (None, NetworkChoice::Networks(specs)) if nis.is_empty() && !specs.is_empty() => {
            return Err(nothing_fits(specs[0].net_span.clone(), host));
        }
        _ => {}
    }
    let mut left_out = HashSet::new();
    for spec in without_driver.into_iter().filter(|spec| left_out.insert(spec.net)) {
        let message = format!("there is no driver for the network {}, so it is left out", spec.net);
        warnings.push(Warning::new(spec.net_span.clone(), message));
    }
    Ok(nis)
}

/// The places of the `ip2nets` entries that fit `host`.
pub(crate) fn applied_entries(networks: &NetworkChoice, host: &Host) -> Vec<Span> {
    match networks {
        NetworkChoice::Default => Vec::new(),
        NetworkChoice::Ip2nets(table) => matching_entries(table, host)
            .into_iter()
            .flatten()
            .map(|entry| entry.span.clone())
            .collect(),
        NetworkChoice::Networks(specs) => specs
            .iter()
            .filter(|spec| !matching_interfaces(spec, host).is_empty())
            .map(|spec| spec.net_span.clone())
            .collect(),
    }
}

/// Warns of the first entry that adds to a network which an earlier entry has given the host.
fn overlap_warning(entries: &[&Entry]) -> Option<Warning> {
    let mut first = HashMap::new();
    for (index, entry) in entries.iter().enumerate() {
        for ni in &entry.nis {
            let (earlier, interface) = *first.entry(ni.net).or_insert((index, ni.interface_name()));
            if earlier != index && interface != ni.interface_name() {
                let message = format!(
                    "this entry and {} both fit this host for {}; they are joined here, as in Lustre 2.17, \
                     but older kernels take only the first",
                    quoted(entries[earlier].span.written()),
                    ni.net
                );
                return Some(Warning::new(entry.span.clone(), message));
            }
        }
    }
    None
}

pub(crate) fn duplicate_nid(earlier: &LocalNi, later: &LocalNi, span: Span) -> ConfigError {
    let (nid, first, second) = (later.nid, &earlier.interface, &later.interface);
    ConfigError::new(
        span,
        format!("two NIs would have the NID {nid}, on {first} and {second}"),
        "give each NI of a network an interface with an address of its own",
    )
}

fn with_exact_spec(ni: LocalNi, spec: &NiSpec, interface: &Interface) -> (LocalNi, NiSpec) {
    let is_preferred = interface.preferred_address().is_some_and(|(ip, _)| ip == ni.nid.ip());
    let spec = NiSpec {
        interface: Some(InterfaceName { name: ni.interface.clone(), span: spec.span() }),
        address: (!is_preferred).then(|| (ni.nid.ip(), spec.span())),
        ranges: Vec::new(),
        ..spec.clone()
    };
    (ni, spec)
}

/// The interfaces that `spec` gives an NI, each with the address that is asked for.
fn interfaces_for<'a>(
    spec: &NiSpec,
    ipif_name: Option<&InterfaceName>,
    host: &'a Host,
) -> Result<Vec<(&'a Interface, Option<IpAddr>)>, ConfigError> {
    if spec.ranges.is_empty() {
        let address = spec.address.as_ref().map(|&(ip, _)| ip);
        return Ok(vec![(choose_interface(spec, ipif_name, host)?, address)]);
    }
    Ok(matching_interfaces(spec, host))
}

/// The interfaces that have an address in one of the ranges of `spec`, each with that address.
fn matching_interfaces<'a>(spec: &NiSpec, host: &'a Host) -> Vec<(&'a Interface, Option<IpAddr>)> {
    let is_candidate = |found: &&Interface| {
        found.is_up()
            && spec.interface_name().map_or(!found.is_loopback(), |name| name == found.name())
    };
    let with_address = |found: &'a Interface| {
        let fits = |address: &_| spec.ranges.iter().any(|range| range.fits(*address));
        Some((found, Some(addresses(found).find(fits)?)))
    };
    host.interfaces().iter().filter(is_candidate).filter_map(with_address).collect()
}

fn addresses(interface: &Interface) -> impl Iterator<Item = IpAddr> {
    interface.addresses().iter().map(|&(address, _)| address)
}

/// The entries that an address of the host fits.
fn matching_entries<'a>(
    table: &'a Ip2netsTable,
    host: &Host,
) -> Result<Vec<&'a Entry>, ConfigError> {
    let fits = |entry: &Entry, interface: &Interface| {
        // Otherwise `*.*.*.*` would fit a host that has no address yet.
        let is_named =
            |ni: &NiSpec| ni.interface.as_ref().is_some_and(|named| named.name == interface.name());
        (!interface.is_loopback() || entry.nis.iter().any(is_named))
            && addresses(interface).any(|address| entry.fits(address))
    };
    let interfaces = || host.interfaces().iter();
    let entries: Vec<_> = (table.entries.iter())
        .filter(|entry| interfaces().any(|interface| interface.is_up() && fits(entry, interface)))
        .collect();
    if !entries.is_empty() {
        return Ok(entries);
    }
    let span = table.span.clone();
    if let Some(down) =
        interfaces().find(|found| table.entries.iter().any(|entry| fits(entry, found)))
    {
        return Err(is_down(down, Some(span)));
    }
    Err(nothing_fits(span, host))
}

fn nothing_fits(span: Span, host: &Host) -> ConfigError {
    let tried: Vec<_> = (host.interfaces().iter().filter(|interface| !interface.is_loopback()))
        .flat_map(|found| {
            found.ipv4_addresses().map(move |address| format!("{address} ({})", found.name()))
        })
        .collect();
    if tried.is_empty() {
        let cause = "this host has no IPv4 address for `ip2nets` to match";
        let fix = "bring an interface up and give it an address";
        return ConfigError::new(span, cause, fix)
            .with_note(describe_interfaces(host))
            .with_host_fault();
    }
    let fix = "widen a pattern to take in this host, or add an entry for it";
    ConfigError::new(span, "no `ip2nets` entry fits this host", fix)
        .with_note(format!("the addresses tried were {}", tried.join(", ")))
}

fn choose_interface<'a>(
    spec: &NiSpec,
    ipif_name: Option<&InterfaceName>,
    host: &'a Host,
) -> Result<&'a Interface, ConfigError> {
    let Some(driver) = Module::of(spec.net) else {
        return Err(no_driver(spec));
    };
    match (driver, &spec.interface, &spec.address, ipif_name) {
        (_, Some(name), ..) | (Module::O2ib, None, None, Some(name)) => interface_named(name, host),
        (_, None, Some((address, span)), _) => interface_with_address(*address, span, host),
        (Module::O2ib, ..) => first_for_o2ib(host, spec),
        _ => first_for_tcp(host, Some(spec.span())),
    }
}

fn no_driver(spec: &NiSpec) -> ConfigError {
    ConfigError::new(
        spec.net_span.clone(),
        format!("there is no driver for the network {}", spec.net),
        "use `tcp` for sockets, or `o2ib` for InfiniBand and RoCE",
    )
}

fn interface_with_address<'a>(
    address: IpAddr,
    span: &Span,
    host: &'a Host,
) -> Result<&'a Interface, ConfigError> {
    let holds = |found: &&Interface| found.addresses().iter().any(|&(ip, _)| ip == address);
    host.interfaces().iter().find(holds).ok_or_else(|| {
        let cause = format!("no interface of this host has the address {address}");
        ConfigError::new(span.clone(), cause, "name the interface, and the NID follows from it")
            .with_note(describe_interfaces(host))
    })
}

fn interface_named<'a>(
    wanted: &InterfaceName,
    host: &'a Host,
) -> Result<&'a Interface, ConfigError> {
    let name = wanted.name.as_str();
    let interfaces = || host.interfaces().iter();
    interfaces().find(|interface| interface.name() == name).ok_or_else(|| {
        let holder = interfaces()
            .find(|found| found.addresses().iter().any(|(ip, _)| name.parse() == Ok(*ip)));
        let meant = holder
            .map(Interface::name)
            .or_else(|| nearest(name, interfaces().map(Interface::name)));
        let served = interfaces().filter(|found| found.has_rdma_device(name));
        let served = served.min_by_key(|found| !found.is_usable()).map(Interface::name);
        let fix = match meant {
            _ if let Some(served) = served => {
                format!("`{name}` is an RDMA device; name its interface, `{served}`")
            }
            Some(meant) => format!("name one that exists; did you mean `{meant}`?"),
            None => "name one that exists, or load the driver that provides it".to_owned(),
        };
        let cause = format!("this host has no interface {}", quoted(name));
        ConfigError::new(wanted.span.clone(), cause, fix).with_note(describe_interfaces(host))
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
        .with_note(describe_interfaces(host))
        .with_host_fault()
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
            .with_note(describe_interfaces(host))
            .with_host_fault()
        })
}

fn local_ni(
    net: Net,
    interface: &Interface,
    wanted: Option<IpAddr>,
    span: Option<Span>,
) -> Result<LocalNi, ConfigError> {
    let name = interface.name();
    if !interface.is_up() {
        return Err(is_down(interface, span));
    }
    let add_address = || format!("give it one: `sudo ip address add ADDRESS/PREFIX dev {name}`");
    let wanted = interface.addresses().iter().copied().find(|&(ip, _)| Some(ip) == wanted);
    let (cause, fix) = match wanted.or_else(|| interface.preferred_address()) {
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
                numa_nodes: Vec::new(),
                tcp: TcpSettings::default(),
                o2ib: O2ibSettings::default(),
            });
        }
    };
    Err(ConfigError::new(span, cause, fix).with_host_fault())
}

fn is_down(interface: &Interface, span: Option<Span>) -> ConfigError {
    let name = interface.name();
    let fix = format!("bring it up: `sudo ip link set {name} up`");
    ConfigError::new(span, format!("the interface {name} is down"), fix).with_host_fault()
}

fn describe_interfaces(host: &Host) -> String {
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
