//! `lnet fault`: rules that drop or delay the messages that arrive at the running node.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use lnet_config::NidSet;
use lnet_core::{Error, ErrorKind, FaultHandle, FaultRule, Nid, Node, Portal, driver::MessageType};
use lnet_setup::units;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::layout::{Layout, Listing};

/// Each is tried against every message.
const MOST_RULES: usize = 256;

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Command {
    /// Rules that drop messages
    #[command(subcommand)]
    Drop(Verb<DropRule>),
    /// Rules that delay messages
    #[command(subcommand)]
    Delay(Verb<DelayRule>),
}

#[derive(Subcommand, Serialize, Deserialize)]
pub enum Verb<R: Args> {
    /// Add a rule
    Add(R),
    /// Delete the rules that were added with this source or destination, or all of them
    #[command(group = ArgGroup::new("which").args(["source", "dest", "all"]).required(true).multiple(true))]
    Del {
        #[command(flatten)]
        ends: Ends,
        /// Every rule
        #[arg(short, long, conflicts_with_all = ["source", "dest"])]
        all: bool,
    },
    /// List the rules, with their counters
    Show,
    /// Set the rules' counters to zero
    Reset,
}

#[derive(Args, Serialize, Deserialize)]
pub struct Ends {
    /// The senders: a NID, a range of NIDs, a network, or * for all
    #[arg(short, long, visible_alias = "src", value_name = "PATTERN")]
    source: Option<String>,
    /// The destinations: a NID, a range of NIDs, a network, or * for all
    #[arg(short, long, visible_alias = "dst", value_name = "PATTERN")]
    dest: Option<String>,
}

#[derive(Args, Serialize, Deserialize)]
#[command(group = ArgGroup::new("when").args(["rate", "interval"]).required(true))]
pub struct DropRule {
    #[command(flatten)]
    ends: Ends,
    /// Act on one in this many of the messages that match
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Act on one message in each interval of this length
    #[arg(short, long, value_name = "TIME", value_parser = units::positive_duration)]
    interval: Option<Duration>,
    /// Only PUTs and GETs to these portals
    #[arg(short, long, value_name = "N", value_delimiter = ',', value_parser = units::trimmed::<u8>)]
    portal: Vec<u8>,
    /// Only these types of message: ack, put, get or reply
    #[arg(short, long, value_name = "TYPE", value_delimiter = ',', value_parser = |text: &str| Message::from_str(text.trim(), true))]
    message: Vec<Message>,
}

#[derive(Args, Serialize, Deserialize)]
pub struct DelayRule {
    #[command(flatten)]
    filter: DropRule,
    /// How long to delay each message, as in 50ms or 2s
    #[arg(short, long, value_name = "TIME", value_parser = units::positive_duration)]
    latency: Duration,
}

/// In the order of their bits in lnetctl's `fa_msg_mask`.
#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
enum Message {
    Ack,
    Put,
    Get,
    Reply,
}

/// The rules that commands have added. They are no part of the node's config.
#[derive(Default)]
pub(super) struct Faults(Vec<Added>);

struct Added {
    filter: DropRule,
    latency: Option<Duration>,
    sets: [Option<NidSet>; 2],
    handle: FaultHandle,
}

impl Faults {
    pub(super) fn obey(&mut self, node: &Node, command: Command) -> Result<Option<Listing>, Error> {
        match command {
            Command::Drop(verb) => self.run(node, verb, false, |filter| (filter, None)),
            Command::Delay(verb) => {
                self.run(node, verb, true, |rule| (rule.filter, Some(rule.latency)))
            }
        }
    }

    fn run<R: Args>(
        &mut self,
        node: &Node,
        verb: Verb<R>,
        delays: bool,
        split: impl FnOnce(R) -> (DropRule, Option<Duration>),
    ) -> Result<Option<Listing>, Error> {
        let is_of_kind = |rule: &Added| rule.latency.is_some() == delays;
        let rules = self.0.iter().filter(|rule| is_of_kind(rule));
        match verb {
            Verb::Show => {
                let items = rules.map(Added::item).collect();
                return Ok(Some(Listing::new("fault", items, Layout::NARROW)));
            }
            Verb::Reset => rules.for_each(|rule| rule.handle.reset()),
            Verb::Add(_) if self.0.len() >= MOST_RULES => {
                let cause = format!("there are {MOST_RULES} fault rules already");
                return Err(invalid(cause, "delete some, or join them by using ranges"));
            }
            Verb::Add(rule) => {
                let (filter, latency) = split(rule);
                self.0.push(Added::to(node, filter, latency)?);
            }
            Verb::Del { ends, all } => {
                let (sets, given) = (ends.sets()?, [&ends.source, &ends.dest]);
                let is_named = |rule: &mut Added| {
                    is_of_kind(rule)
                        && (0..2).all(|end| given[end].is_none() || sets[end] == rule.sets[end])
                };
                let deleted = self.0.extract_if(.., is_named).map(|rule| rule.handle.remove());
                if deleted.count() == 0 && !all {
                    let kind = if delays { "delay" } else { "drop" };
                    let fix = format!("`lnet fault {kind} show` lists the rules");
                    return Err(invalid(format!("there is no such {kind} rule"), &fix));
                }
            }
        }
        Ok(None)
    }
}

impl Added {
    fn to(node: &Node, filter: DropRule, latency: Option<Duration>) -> Result<Self, Error> {
        let sets = filter.ends.sets()?;
        let [from, to] = sets
            .clone()
            .map(|set| move |nid: Nid| set.as_ref().is_none_or(|set| set.contains(nid)));
        let mut rule = latency.map_or_else(FaultRule::drop, FaultRule::delay).from(from).to(to);
        rule = filter.rate.into_iter().fold(rule, FaultRule::one_in);
        rule = filter.interval.into_iter().fold(rule, FaultRule::once_every);
        if !filter.portal.is_empty() {
            rule = rule.portals(filter.portals()?);
        }
        let types = filter.messages().map(|message| match message {
            Message::Ack => MessageType::Ack,
            Message::Put => MessageType::Put,
            Message::Get => MessageType::Get,
            Message::Reply => MessageType::Reply,
        });
        let types: Vec<_> = types.collect();
        if types.is_empty() {
            return Err(invalid(
                "an ACK or a REPLY has no portal, so this rule would match nothing".into(),
                "leave out --portal, or name PUT or GET",
            ));
        }
        Ok(Self { handle: node.add_fault(rule.messages(types)), filter, latency, sets })
    }

    fn item(&self) -> Value {
        let Self { filter, latency, sets, handle } = self;
        let [source, dest] = sets.each_ref().map(|set| set.as_ref().map(ToString::to_string));
        let mut item = json!({
            "rule_type": if latency.is_some() { "delay" } else { "drop" },
            "fa_src": source.as_deref().unwrap_or("*"),
            "fa_dst": dest.as_deref().unwrap_or("*"),
            "fa_ptl_mask": filter.portal.iter().fold(0u64, |mask, portal| mask | 1 << portal),
            "fa_msg_mask": filter.messages().fold(0, |mask, message| mask | 1 << message as u8),
        });
        let (prefix, applied) =
            if latency.is_some() { ("la", "ls_delayed") } else { ("da", "ds_dropped") };
        item[format!("{prefix}_rate")] = filter.rate.unwrap_or(0).into();
        item[format!("{prefix}_interval")] =
            super::status::seconds(filter.interval.unwrap_or_default());
        item["la_latency"] = latency.map(super::status::seconds).into();
        item[applied] = handle.applied().into();
        item["fs_count"] = handle.matched().into();
        item
    }
}

impl DropRule {
    fn portals(&self) -> Result<Vec<Portal>, Error> {
        let portal = |&number: &u8| {
            Portal::new(number.into())
                .ok_or_else(|| invalid(format!("there is no portal {number}"), "use 0 to 63"))
        };
        self.portal.iter().map(portal).collect()
    }

    fn messages(&self) -> impl Iterator<Item = Message> {
        Message::value_variants().iter().copied().filter(|message| {
            (self.message.is_empty() || self.message.contains(message))
                && (self.portal.is_empty() || matches!(message, Message::Put | Message::Get))
        })
    }
}

impl Ends {
    /// `None` stands for every NID.
    fn sets(&self) -> Result<[Option<NidSet>; 2], Error> {
        let set = |pattern: &Option<String>| {
            let Some(pattern) = pattern.as_deref().filter(|&pattern| pattern != "*") else {
                return Ok(None);
            };
            // lnetctl's three ways to write a whole network.
            let net = ["*@", "255.255.255.255@"].iter().find_map(|any| pattern.strip_prefix(any));
            let set = net.unwrap_or(pattern).parse::<NidSet>();
            set.map(Some).map_err(|error| Error::new(ErrorKind::InvalidInput, error.summary()))
        };
        Ok([set(&self.source)?, set(&self.dest)?])
    }
}

fn invalid(cause: String, fix: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, cause).with_fix(fix)
}
