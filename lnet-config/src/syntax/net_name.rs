//! The name of a network, such as `o2ib1`.

use lnet_core::{Net, NetType};

use super::brackets;
use crate::diagnostic::{ConfigError, nearest, quoted};
use crate::source::Text;

pub(crate) const EXAMPLE: &str =
    "write networks with their interfaces, as in `o2ib(ib0),tcp(eth0,eth1)`";

/// Reads a network's name, a part of `text`, in any letter case.
pub(crate) fn parse(text: &Text, name: &str) -> Result<Net, ConfigError> {
    let folded = name.to_ascii_lowercase();
    folded.parse().map_err(|_| {
        let (kind, number) = folded.split_at(folded.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let fix = if name.is_empty() {
            return ConfigError::new(text.span_of(name), "a network's name is missing", EXAMPLE);
        } else if name.contains(',') {
            "put spaces between NIDs, as in `10.0.0.1@tcp 10.0.0.2@tcp`".to_owned()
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

/// The type of `tcp1` or of `tcp[1-3]`.
pub(crate) fn net_type(text: &Text, word: &str, last: u32) -> Result<NetType, ConfigError> {
    let name = match word.strip_suffix(']').and_then(|word| word.split_once('[')) {
        Some((name, numbers)) => {
            brackets::ranges(text, numbers, last)?;
            name
        }
        None => word,
    };
    Ok(parse(text, name)?.net_type())
}
