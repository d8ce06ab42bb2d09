//! Routes, and the `routes=` grammar: `o2ib1 1 10.0.0.[1-4]@tcp:0; [tcp2,tcp3] 10.0.0.9@tcp`.

use std::net::Ipv6Addr;

use lnet_core::{Net, NetType, Nid};

use crate::diagnostic::{ConfigError, WarningSet, quoted};
use crate::ip2nets;
use crate::source::{Span, Text};
use crate::syntax::brackets;
use crate::syntax::expand::{self, Template};
use crate::syntax::net_name::{self, net_type};
use crate::syntax::pattern::Pattern;

/// A way to a remote network through one gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    net: Net,
    gateway: Nid,
    hops: Option<u8>,
    priority: u32,
    health_sensitivity: u32,
}

impl Route {
    /// The remote network.
    pub fn net(&self) -> Net {
        self.net
    }

    /// The router's NID on a local network.
    pub fn gateway(&self) -> Nid {
        self.gateway
    }

    /// The number of routers on the way, if the config gives it.
    pub fn hops(&self) -> Option<u8> {
        self.hops
    }

    /// Its rank among the routes to one network; 0 is the best.
    pub fn priority(&self) -> u32 {
        self.priority
    }

    /// What a failure takes from the gateway's health in the kernel; 1 unless set. It has no
    /// effect here.
    pub fn health_sensitivity(&self) -> u32 {
        self.health_sensitivity
    }

    /// What makes two routes the same one.
    pub(crate) fn key(&self) -> (Net, Nid) {
        (self.net, self.gateway)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct RouteSpec {
    pub(crate) route: Route,
    pub(crate) span: Span,
}

pub(crate) const DEFAULT_SENSITIVITY: u32 = 1;

const LAST_NET: u32 = u16::MAX as u32;

const EXAMPLE: &str =
    "write a network, an optional hop count and gateways, as in `o2ib1 1 10.0.0.[1-4]@tcp`";

pub(crate) fn parse(text: &Text, warnings: &mut WarningSet) -> Result<Vec<RouteSpec>, ConfigError> {
    let mut entries = Vec::new();
    let mut total = 0u64;
    for (written, _) in ip2nets::split_entries(text.as_str()) {
        if let Some(entry) = Entry::parse(text, written, warnings)? {
            total = total.saturating_add(count(&entry.nets).saturating_mul(count(&entry.gateways)));
            expand::check_count(total, || entry.span.clone())?;
            entries.push(entry);
        }
    }
    let mut routes = Vec::new();
    for Entry { nets, gateways, hops, priority, span } in entries {
        for net in expanded(&nets) {
            let net = net_name::parse(&Text::substitute(span.clone(), &*net), &net)?;
            for gateway in expanded(&gateways) {
                let gateway = expand::nid(&gateway, || span.clone())?;
                let health_sensitivity = DEFAULT_SENSITIVITY;
                let route = Route { net, gateway, hops, priority, health_sensitivity };
                routes.push(checked(route, span.clone())?);
            }
        }
    }
    Ok(routes)
}

/// Adds the routes of one YAML or TOML record, written at `span`.
pub(crate) fn add_record(
    routes: &mut Vec<RouteSpec>,
    span: Span,
    [net, gateways, hops, priority, sensitivity]: [Option<Text>; 5],
) -> Result<(), ConfigError> {
    let missing = |key| {
        let fix = "give each route a `net`, which is the remote network, and a `gateway`";
        ConfigError::new(span.clone(), format!("this route has no `{key}`"), fix)
    };
    let net = net.ok_or_else(|| missing("net"))?;
    let net = net_name::parse(&net, net.as_str().trim())?;
    let gateways = gateways.ok_or_else(|| missing("gateway"))?;
    // lnetctl writes -1 for a number that is not set.
    let set = |text: Option<Text>| text.filter(|text| text.as_str().trim() != "-1");
    let hops = set(hops).map(|text| hop_count(&text, text.as_str().trim())).transpose()?;
    let priority =
        set(priority).map_or(Ok(0), |text| parse_priority(&text, text.as_str().trim()))?;
    let health_sensitivity = set(sensitivity).map_or(Ok(DEFAULT_SENSITIVITY), |text| {
        text.as_str().trim().parse().ok().filter(|&step| step <= 1000).ok_or_else(|| {
            let cause = format!("`health_sensitivity` cannot be {}", quoted(text.as_str()));
            ConfigError::new(text.span(), cause, "use 0 to 1000")
        })
    })?;
    for gateway in expand::nids(&gateways, gateways.as_str().trim(), routes.len())? {
        let route = Route { net, gateway, hops, priority, health_sensitivity };
        routes.push(checked(route, span.clone())?);
    }
    Ok(())
}

/// Reads a priority, a part of `text`.
pub(crate) fn parse_priority(text: &Text, word: &str) -> Result<u32, ConfigError> {
    if !brackets::is_number(word) {
        let cause = format!("a priority cannot be {}", quoted(word));
        return Err(ConfigError::new(text.span_of(word), cause, "use a number; 0 is the best"));
    }
    brackets::number(text, word, u32::MAX)
}

struct Entry<'a> {
    nets: Vec<Template<'a>>,
    gateways: Vec<Template<'a>>,
    hops: Option<u8>,
    priority: u32,
    span: Span,
}

impl<'a> Entry<'a> {
    fn parse(
        text: &Text,
        entry: &'a str,
        warnings: &mut WarningSet,
    ) -> Result<Option<Self>, ConfigError> {
        let words = brackets::split(text, entry, char::is_whitespace)?;
        let Some((nets, mut rest)) = words.split_first() else {
            return Ok(None);
        };
        let span = text.span_of(entry);
        let nets = listed(nets).into_iter().map(|name| {
            net_type(text, name, LAST_NET)?;
            Template::parse(text, name)
        });
        let nets: Vec<_> = nets.collect::<Result<_, _>>()?;
        let mut hops = None;
        if let [first, others @ ..] = rest
            && brackets::is_number(first)
        {
            (hops, rest) = (Some(hop_count(text, first)?), others);
        }
        let (mut gateways, mut priorities) = (Vec::new(), Vec::new());
        for word in rest.iter().flat_map(|word| listed(word)) {
            let (nids, priority) = gateway(text, word)?;
            gateways.push(nids);
            priorities.push(priority);
        }
        let Some(&priority) = priorities.last() else {
            return Err(ConfigError::new(span, "this route has no gateway", EXAMPLE));
        };
        if priorities.iter().any(|&other| other != priority) {
            let message = "the last gateway's priority applies to this whole entry, as it does \
                in the kernel; give each priority an entry of its own";
            warnings.add(span.clone(), message);
        }
        if let Some(uneven) = nets.iter().chain(&gateways).find(|list| list.has_uneven_step()) {
            let message = "the kernel would refuse a range in `routes` whose steps miss its end; \
                end it on the last number that is meant";
            warnings.add_if_modprobe(text.span_of(uneven.item), message);
        }
        Ok(Some(Self { nets, gateways, hops, priority, span }))
    }
}

fn checked(route: Route, span: Span) -> Result<RouteSpec, ConfigError> {
    if [route.net, route.gateway.net()].iter().any(|net| net.net_type() == NetType::LO) {
        let cause = "a route cannot lead to or through the network `lo`";
        return Err(ConfigError::new(span, cause, "name a remote network and a router's NID"));
    }
    Ok(RouteSpec { route, span })
}

fn count(lists: &[Template<'_>]) -> u64 {
    lists.iter().map(Template::count).fold(0, u64::saturating_add)
}

fn expanded(lists: &[Template<'_>]) -> impl Iterator<Item = String> {
    lists.iter().flat_map(Template::expand)
}

fn hop_count(text: &Text, word: &str) -> Result<u8, ConfigError> {
    word.parse().ok().filter(|&hops| hops > 0).ok_or_else(|| {
        let cause = format!("a hop count cannot be {}", quoted(word));
        ConfigError::new(text.span_of(word), cause, "use 1 to 255")
    })
}

/// The items of `[a,b]`, or else `word` alone.
fn listed(word: &str) -> Vec<&str> {
    match brackets::inside(word).filter(|list| !list.contains('[')) {
        Some(list) => list.split(',').map(str::trim).collect(),
        None => vec![word],
    }
}

/// The NIDs and the priority of `10.0.0.[1-4]@tcp:2`.
fn gateway<'a>(text: &Text, word: &'a str) -> Result<(Template<'a>, u32), ConfigError> {
    let net_starts = match word.find('@') {
        None if word.parse::<Ipv6Addr>().is_ok() => word.len(),
        at => at.unwrap_or(0),
    };
    let (nids, priority) = match word[net_starts..].find(':').map(|at| net_starts + at) {
        Some(colon) => (&word[..colon], parse_priority(text, &word[colon + 1..])?),
        None => (word, 0),
    };
    let (address, net) = nids.split_once('@').unwrap_or((nids, "tcp"));
    if matches!(net_type(text, net, LAST_NET)?, NetType::TCP | NetType::O2IB)
        && !address.contains(':')
    {
        Pattern::parse(text, address)?;
    }
    Ok((Template::parse(text, nids)?, priority))
}
