//! The `networks=` grammar: `tcp0(eth0,eth1[1])[0],o2ib(ib0)`.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use lnet_core::{Net, NetType, Nid};

use crate::diagnostic::{ConfigError, WarningSet, quoted};
use crate::params::Values;
use crate::source::{Source, Span, Text};
use crate::syntax::net_name::{self, EXAMPLE};
use crate::syntax::pattern::Pattern;
use crate::syntax::{brackets, expand};

/// One NI that a config asks for.
#[derive(Clone, Debug)]
pub(crate) struct NiSpec {
    pub(crate) net: Net,
    pub(crate) net_span: Span,
    /// `None` leaves the choice to the network's type.
    pub(crate) interface: Option<InterfaceName>,
    /// Picks among the interface's addresses, or finds the interface if none is named.
    pub(crate) address: Option<(IpAddr, Span)>,
    /// With any, the NI is on its interface, or on every one, only where an address fits.
    pub(crate) ranges: Vec<Pattern>,
    /// These win over the driver's parameters.
    pub(crate) tunables: Values,
    /// Without its brackets. Kept only to be written out again.
    pub(crate) cpts: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct InterfaceName {
    pub(crate) name: String,
    pub(crate) span: Span,
}

pub(crate) const NID_ALONE: &str =
    "lnetctl 2.17 would not find the interface from `nid`, and would take the first; name it";

/// Reads `list`, a part of `text`.
pub(crate) fn parse(
    text: &Text,
    list: &str,
    warnings: &mut WarningSet,
) -> Result<Vec<NiSpec>, ConfigError> {
    let mut nis = Vec::new();
    for item in brackets::split(text, list, |c| c == ',')? {
        let (name, rest) = item.split_at(item.find(['(', '[']).unwrap_or(item.len()));
        let name = name.trim_end();
        let net = net_name::parse(text, name)?;
        if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            let message =
                "the kernel would refuse a network name with capitals; write it in lower case";
            warnings.add_if_modprobe(text.span_of(name), message);
        }
        let (mut interfaces, mut own_cpts) = (Vec::new(), Vec::new());
        let rest = match rest.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
            Some((list, after)) => {
                for item in brackets::split(text, list, |c| c == ',')? {
                    let (name, cpts) = item.split_at(item.find('[').unwrap_or(item.len()));
                    interfaces.push(InterfaceName::parse(text, name.trim_end())?);
                    own_cpts.push(partitions(text, cpts, warnings)?);
                }
                if interfaces.is_empty() {
                    return Err(ConfigError::new(
                        text.span_of(item),
                        format!("{} has no interface between its parentheses", quoted(item)),
                        "name one, or remove the parentheses to have one chosen",
                    ));
                }
                after
            }
            None => rest,
        };
        let cpts = partitions(text, rest.trim_start(), warnings)?;
        let mut own_cpts = own_cpts.into_iter();
        for ni in NiSpec::new(net, text.span_of(name)).on_each(interfaces) {
            nis.push(NiSpec { cpts: own_cpts.next().flatten().or_else(|| cpts.clone()), ..ni });
        }
    }
    finish(nis, text.span_of(list))
}

/// Checks a complete list, written at `span`, and drops loopback, which every node has.
pub(crate) fn finish(mut nis: Vec<NiSpec>, span: Span) -> Result<Vec<NiSpec>, ConfigError> {
    let listed = nis.len();
    nis.retain(|ni| ni.net.net_type() != NetType::LO);
    if nis.is_empty() {
        return Err(match listed {
            0 => ConfigError::new(span, "no network is named", EXAMPLE),
            _ => ConfigError::new(
                span,
                "the network `lo` reaches no other process, and no other network is named",
                "write `tcp(lo)` to reach processes on this host",
            ),
        });
    }
    let mut seen = HashSet::new();
    for ni in nis.iter().filter(|ni| ni.ranges.is_empty()) {
        let name = ni.interface_name();
        if !seen.insert((ni.net, name, ni.nid())) {
            let cause = match name {
                Some(name) => format!("{} is listed twice for {}", quoted(name), ni.net),
                None => format!("{} is listed twice", ni.net),
            };
            return Err(ConfigError::new(ni.span(), cause, "remove one of the two"));
        }
    }
    share_tunables(&mut nis);
    Ok(nis)
}

/// In the kernel, `tunables` belong to a network, so people write them for only one of its NIs.
pub(crate) fn share_tunables(nis: &mut [NiSpec]) {
    let mut shared = HashMap::<_, Values>::new();
    for ni in nis.iter().filter(|ni| ni.ranges.is_empty()) {
        let earlier = shared.entry(ni.net).or_default();
        *earlier = ni.tunables.network_wide().overlaid(earlier);
    }
    for ni in nis.iter_mut().filter(|ni| ni.ranges.is_empty()) {
        ni.tunables = shared[&ni.net].overlaid(&ni.tunables);
    }
}

/// An NI whose `tunables` differ from those of an earlier one on its network.
pub(crate) fn first_with_other_tunables(nis: &[NiSpec]) -> Option<&NiSpec> {
    let mut firsts = HashMap::new();
    nis.iter().filter(|ni| ni.ranges.is_empty()).find(|&ni| {
        let first: &NiSpec = firsts.entry(ni.net).or_insert(ni);
        first.tunables.network_wide() != ni.tunables.network_wide()
    })
}

impl NiSpec {
    pub(crate) fn new(net: Net, net_span: Span) -> Self {
        let (ranges, tunables) = Default::default();
        Self { net, net_span, interface: None, address: None, ranges, tunables, cpts: None }
    }

    /// A copy for each interface, or itself if there are none.
    pub(crate) fn on_each(self, interfaces: Vec<InterfaceName>) -> Vec<Self> {
        if interfaces.is_empty() {
            return vec![self];
        }
        interfaces.into_iter().map(|name| Self { interface: Some(name), ..self.clone() }).collect()
    }

    pub(crate) fn set_nid(&mut self, text: &Text) -> Result<(), ConfigError> {
        let nid = expand::nid(text.as_str().trim(), || text.span())?;
        if nid.net() != self.net {
            return Err(ConfigError::new(
                text.span(),
                format!("{nid} is not on the network {}", self.net),
                "correct one of the two, or remove `nid` and name the interface",
            ));
        }
        self.address = Some((nid.ip(), text.span()));
        Ok(())
    }

    pub(crate) fn nid(&self) -> Option<Nid> {
        self.address.as_ref().map(|&(ip, _)| Nid::new(ip, self.net))
    }

    /// Whether nothing says which interface it is on.
    pub(crate) fn is_interface_unspecified(&self) -> bool {
        self.interface.is_none() && self.address.is_none() && self.ranges.is_empty()
    }

    pub(crate) fn interface_name(&self) -> Option<&str> {
        self.interface.as_ref().map(|interface| interface.name.as_str())
    }

    pub(crate) fn span(&self) -> Span {
        self.interface.as_ref().map_or(&self.net_span, |interface| &interface.span).clone()
    }
}

impl InterfaceName {
    /// Reads `name`, a part of `text`.
    pub(crate) fn parse(text: &Text, name: &str) -> Result<Self, ConfigError> {
        let span = text.span_of(name);
        let is_forbidden =
            |c: char| c.is_whitespace() || c.is_control() || "/,;()[]\"'".contains(c);
        if name.is_empty() || name.contains(is_forbidden) {
            return Err(ConfigError::new(
                span,
                format!("{} is not an interface's name", quoted(name)),
                match name.contains('[') {
                    true => "write the name alone here, and its CPT list under `CPT`",
                    false => "write each name as `ip link` shows it, with commas between names",
                },
            ));
        }
        Ok(Self { name: name.to_owned(), span })
    }
}

/// The NUMA nodes in a list that [`cpt_list`] has read. Linux has at most 1,024.
pub(crate) fn numa_nodes(list: &str) -> Vec<usize> {
    let text = Text::normalized(&Source::new("", list));
    let strides = brackets::ranges(&text, text.as_str(), u32::MAX).unwrap_or_default();
    (0..1024).filter(|&node| strides.iter().any(|stride| stride.contains(node as u32))).collect()
}

/// Checks what follows a network or an interface, which can only be a CPT list.
fn partitions(
    text: &Text,
    rest: &str,
    warnings: &mut WarningSet,
) -> Result<Option<String>, ConfigError> {
    if rest.is_empty() {
        return Ok(None);
    }
    let (list, extra) = match rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((list, extra)) => (list, extra.trim_start()),
        None => ("", rest),
    };
    if !extra.is_empty() {
        return Err(ConfigError::new(
            text.span_of(extra),
            format!("expected a comma before {}", quoted(extra)),
            EXAMPLE,
        ));
    }
    cpt_list(text, list, warnings).map(Some)
}

/// Reads `list`, a part of `text`, with or without its brackets.
pub(crate) fn cpt_list(
    text: &Text,
    list: &str,
    warnings: &mut WarningSet,
) -> Result<String, ConfigError> {
    let list = brackets::inside(list).unwrap_or(list);
    brackets::ranges(text, list, u32::MAX)?;
    let message = "CPT lists are read as the NUMA nodes whose workers serve the NI, \
        whatever `cpu_pattern` says";
    warnings.add(text.span_of(list), message);
    Ok(list.split_whitespace().collect())
}
