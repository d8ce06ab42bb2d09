//! Lustre's `lnet_routes.conf`, whose lines are as in `tcp1: { gateway: 10.1.1.[2-3]@tcp, hop: 2 }`.
//!
//! It looks like YAML, but is not: commas are optional, and brackets stand unquoted.

use std::sync::Arc;

use lnet_core::Net;

use crate::diagnostic::{ConfigError, quoted};
use crate::format::Format;
use crate::params::{self, Module};
use crate::read::draft::{Draft, RawValue};
use crate::routes;
use crate::source::{Source, Text};
use crate::syntax::brackets;

const KEYS: [&str; 3] = ["gateway", "hop", "priority"];
const EXAMPLE: &str =
    "write each route as in `tcp1: { gateway: 10.1.1.2@tcp, hop: 2, priority: 5 }`";

pub(crate) fn is_routes_file(source: &Arc<Source>) -> bool {
    let text = Text::normalized(source);
    lines(&text)
        .next()
        .and_then(|line| line.split_once(':'))
        .is_some_and(|(net, _)| net.trim().parse::<Net>().is_ok())
}

pub(crate) fn read(source: &Arc<Source>, draft: &mut Draft) -> Result<(), ConfigError> {
    let (text, mut all) = (Text::normalized(source), Vec::new());
    for line in lines(&text) {
        let malformed = || ConfigError::new(text.span_of(line), "this is not a route", EXAMPLE);
        let (net, rest) = line.split_once(':').ok_or_else(malformed)?;
        let fields = rest.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        let words = brackets::split(&text, fields.ok_or_else(malformed)?, |c| {
            c == ',' || c.is_whitespace()
        })?;
        let (mut words, mut values) = (words.into_iter(), [None, None, None]);
        while let Some(word) = words.next() {
            let (key, value) = word.split_once(':').ok_or_else(malformed)?;
            let index = KEYS.iter().position(|known| known.eq_ignore_ascii_case(key));
            let Some(index) = index.filter(|&index| values[index].is_none()) else {
                let cause = format!("{} is repeated, or is no key of a route", quoted(key));
                return Err(ConfigError::new(text.span_of(key), cause, EXAMPLE));
            };
            let value = Some(value).filter(|value| !value.is_empty()).or_else(|| words.next());
            values[index] = Some(text.slice(value.ok_or_else(malformed)?));
        }
        let [gateway, hop, priority] = values;
        // Lustre's own reader gives one hop to a route that has only a priority.
        let hop = hop.or_else(|| Some(Text::substitute(priority.as_ref()?.span(), "1")));
        routes::add_record(
            &mut all,
            text.span_of(line),
            [Some(text.slice(net.trim())), gateway, hop, priority, None],
        )?;
    }
    let name = text.span_of(lines(&text).next().unwrap_or(text.as_str()));
    draft.set(
        params::require(Module::Lnet, "routes", &name, Format::Yaml)?,
        name,
        RawValue::Routes(all),
        Format::Yaml,
    );
    Ok(())
}

fn lines(text: &Text) -> impl Iterator<Item = &str> {
    text.as_str()
        .lines()
        .filter_map(|line| line.split('#').next())
        .map(str::trim)
        .filter(|line| !line.is_empty())
}
