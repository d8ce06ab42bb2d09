//! User-defined selection policies.

use crate::diagnostic::{ConfigError, WarningSet, quoted};
use crate::routes;
use crate::source::{Span, Text};
use crate::syntax::nid_set::NidSet;

/// One selection rule. Each pattern is a network, such as `o2ib1`, or a range of NIDs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// `src`, `dst` and `rte`.
    patterns: [Option<NidSet>; 3],
    priority: Option<u32>,
}

impl Rule {
    /// The local networks or NIs that it is about.
    pub fn src(&self) -> Option<&str> {
        self.patterns[0].as_ref().map(NidSet::as_str)
    }

    /// The peers' networks or NIs that it is about.
    pub fn dst(&self) -> Option<&str> {
        self.patterns[1].as_ref().map(NidSet::as_str)
    }

    /// The gateways that it prefers.
    pub fn rte(&self) -> Option<&str> {
        self.patterns[2].as_ref().map(NidSet::as_str)
    }

    /// The NIDs that [`Self::src`], [`Self::dst`] and [`Self::rte`] stand for, in that order.
    pub fn sets(&self) -> &[Option<NidSet>; 3] {
        &self.patterns
    }

    /// The priority that it gives; 0 is the best. A rule that pairs two patterns gives none.
    pub fn priority(&self) -> Option<u32> {
        self.priority
    }

    /// What goes wrong when lnetctl reads this rule from a file, though it takes it as flags.
    pub(crate) fn import_problem(&self) -> Option<&'static str> {
        match self.priority {
            None => Some(
                "lnetctl 2.17 would import a rule that pairs two patterns as one that gives a \
                 priority; use `lnetctl udsp add` for it",
            ),
            Some(0) => Some(
                "lnetctl 2.17 would refuse to import a rule with priority 0; \
                 count priorities from 1, or use `lnetctl udsp add` for it",
            ),
            Some(_) => None,
        }
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let named = ["src", "dst", "rte"].into_iter().zip(&self.patterns);
        named.filter_map(|(key, pattern)| Some((key, pattern.as_ref()?.as_str())))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct RuleSpec {
    pub(crate) rule: Rule,
    /// Where it goes in the list; otherwise at the end.
    pub(crate) index: Option<usize>,
    pub(crate) span: Span,
}

/// Every rule is tried against every NI and peer, so real lists are short.
const MOST_RULES: usize = 4096;

/// Reads one YAML or TOML record, written at `span`.
pub(crate) fn record(
    span: Span,
    [index, src, dst, rte, priority]: [Option<Text>; 5],
    warnings: &mut WarningSet,
) -> Result<RuleSpec, ConfigError> {
    let set = |text: Option<Text>| {
        text.filter(|text| !["na", "-1"].contains(&&*text.as_str().trim().to_ascii_lowercase()))
    };
    let read = |text| set(text).map(|text| NidSet::parse(&text)).transpose();
    let patterns = [read(src)?, read(dst)?, read(rte)?];
    let priority = set(priority)
        .map(|text| routes::parse_priority(&text, text.as_str().trim()))
        .transpose()?;
    let index = set(index).map(|text| {
        text.as_str().trim().parse().map_err(|_| {
            let cause = format!("`idx` cannot be {}", quoted(text.as_str()));
            ConfigError::new(text.span(), cause, "write the rule's position, counted from 0")
        })
    });
    let priority = match (patterns.each_ref().map(Option::is_some), priority) {
        ([true, false, false] | [false, true, false], Some(_)) => priority,
        // lnetctl shows a priority of 0 for a pair, which has none.
        ([true, true, false] | [false, true, true], None | Some(0)) => None,
        ([true, true, false] | [false, true, true], Some(_)) => {
            warnings.add(span.clone(), "a rule that pairs two patterns has no use for a priority");
            None
        }
        _ => {
            let fix =
                "give `src` or `dst` with a `priority`, `src` with `dst`, or `dst` with `rte`";
            return Err(ConfigError::new(span, "this is not a kind of udsp rule", fix));
        }
    };
    Ok(RuleSpec { rule: Rule { patterns, priority }, index: index.transpose()?, span })
}

/// Puts a rule in its place. One with the same patterns is updated instead.
pub(crate) fn insert(rules: &mut Vec<RuleSpec>, spec: RuleSpec) -> Result<(), ConfigError> {
    if let Some(index) = position(rules, &spec.rule) {
        rules[index].rule = spec.rule;
    } else if rules.len() < MOST_RULES {
        rules.insert(spec.index.unwrap_or(usize::MAX).min(rules.len()), spec);
    } else {
        let cause = format!("there are more than {MOST_RULES} udsp rules");
        return Err(ConfigError::new(spec.span, cause, "join rules by using ranges"));
    }
    Ok(())
}

pub(crate) fn position(rules: &[RuleSpec], rule: &Rule) -> Option<usize> {
    rules.iter().position(|spec| spec.rule.patterns == rule.patterns)
}
