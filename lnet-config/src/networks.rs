//! The `networks=` grammar: `tcp0(eth0,eth1[1])[0],o2ib(ib0)`.

use std::collections::HashSet;

use lnet_core::{Net, NetType};

use crate::brackets;
use crate::diagnostic::{ConfigError, Habits, nearest, quoted};
use crate::source::{Span, Text};

/// One NI that a config asks for.
#[derive(Clone, Debug)]
pub(crate) struct NiSpec {
    pub(crate) net: Net,
    pub(crate) net_span: Span,
    /// `None` leaves the choice to the network's type.
    pub(crate) interface: Option<InterfaceName>,
}

#[derive(Clone, Debug)]
pub(crate) struct InterfaceName {
    pub(crate) name: String,
    pub(crate) span: Span,
}

const EXAMPLE: &str = "write networks with their interfaces, as in `o2ib(ib0),tcp(eth0,eth1)`";

/// Reads `list`, a part of `text`.
pub(crate) fn parse(
    text: &Text,
    list: &str,
    habits: &mut Habits,
) -> Result<Vec<NiSpec>, ConfigError> {
    let mut nis = Vec::new();
    for item in brackets::split(text, list, |c| c == ',')? {
        let (name, rest) = item.split_at(item.find(['(', '[']).unwrap_or(item.len()));
        let name = name.trim_end();
        let net = net(text, name)?;
        if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
            let message =
                "the kernel would refuse a network name with capitals; write it in lower case";
            habits.note_if_modprobe(text.span_of(name), message);
        }
        let mut interfaces = Vec::new();
        let rest = match rest.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
            Some((list, after)) => {
                for item in brackets::split(text, list, |c| c == ',')? {
                    let (name, cpts) = item.split_at(item.find('[').unwrap_or(item.len()));
                    interfaces.push(InterfaceName::parse(text, name.trim_end())?);
                    partitions(text, cpts, habits)?;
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
        partitions(text, rest.trim_start(), habits)?;
        nis.extend(NiSpec::for_each(net, text.span_of(name), interfaces));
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
    for ni in &nis {
        let name = ni.interface.as_ref().map(|interface| interface.name.as_str());
        if !seen.insert((ni.net, name)) {
            let cause = match name {
                Some(name) => format!("{} is listed twice for {}", quoted(name), ni.net),
                None => format!("{} is listed twice", ni.net),
            };
            return Err(ConfigError::new(ni.span(), cause, "remove one of the two"));
        }
    }
    Ok(nis)
}

/// Reads a network's name, a part of `text`, in any letter case.
pub(crate) fn net(text: &Text, name: &str) -> Result<Net, ConfigError> {
    let folded = name.to_ascii_lowercase();
    folded.parse().map_err(|_| {
        let (kind, number) = folded.split_at(folded.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let fix = if name.is_empty() {
            return ConfigError::new(text.span_of(name), "a network's name is missing", EXAMPLE);
        } else if name.contains('@') {
            "name the network and its interface, as in `tcp(eth0)`; the NID follows from those".to_owned()
        } else if name.contains([' ', ';']) {
            "put commas between networks and parentheses round interfaces, as in `o2ib(ib0),tcp(eth0)`".to_owned()
        } else if kind == "lo" {
            "`lo` takes no number".to_owned()
        } else if kind.parse::<Net>().is_ok() {
            "use a network number up to 65535".to_owned()
        } else if let Some(kind) = nearest(kind, ["tcp", "o2ib"]).filter(|_| number.len() <= 5) {
            format!("did you mean `{kind}{number}`?")
        } else {
            "use `tcp` for sockets or `o2ib` for InfiniBand and RoCE, as in `tcp(eth0)` or `o2ib1(ib0)`".to_owned()
        };
        ConfigError::new(text.span_of(name), format!("{} is not a network", quoted(name)), fix)
    })
}

impl NiSpec {
    /// One NI for each interface, or a single one if there are none.
    pub(crate) fn for_each(net: Net, net_span: Span, interfaces: Vec<InterfaceName>) -> Vec<Self> {
        let on = |interface| Self { net, net_span: net_span.clone(), interface };
        match interfaces.is_empty() {
            true => vec![on(None)],
            false => interfaces.into_iter().map(Some).map(on).collect(),
        }
    }

    pub(crate) fn span(&self) -> Span {
        self.interface.as_ref().map_or(&self.net_span, |interface| &interface.span).clone()
    }
}

impl InterfaceName {
    /// Reads `name`, a part of `text`.
    pub(crate) fn parse(text: &Text, name: &str) -> Result<Self, ConfigError> {
        let span = text.span_of(name);
        let is_foreign = |c: char| c.is_whitespace() || c.is_control() || "/,;()[]\"'".contains(c);
        if name.is_empty() || name.contains(is_foreign) {
            return Err(ConfigError::new(
                span,
                format!("{} is not an interface's name", quoted(name)),
                "write each name as `ip link` shows it, with commas between names",
            ));
        }
        Ok(Self { name: name.to_owned(), span })
    }
}

/// Checks what follows a network or an interface, which can only be a CPT list.
fn partitions(text: &Text, rest: &str, habits: &mut Habits) -> Result<(), ConfigError> {
    if rest.is_empty() {
        return Ok(());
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
    brackets::ranges(text, list, u32::MAX)?;
    let message = "CPT lists have no effect: CPU partitioning is not supported; \
        `worker_cpus` in a TOML file pins the workers";
    habits.note(text.span_of(rest), message);
    Ok(())
}
