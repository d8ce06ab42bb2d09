//! `lnet discover`, and lnetctl's `ping`, which the running node sends.

use std::time::Duration;

use lnet_core::{Error, Nid, Node, PingReply, Target};
use lnet_setup::targets::{self, Named};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::layout::{Layout, Listing};

/// Lists the peers that answered, with the first failure.
pub(super) async fn run(
    node: &Node,
    source: Option<Nid>,
    lists: &[String],
    timeout: Duration,
    only_ping: bool,
) -> Result<(Listing, Result<(), Error>), Error> {
    let mut asked = JoinSet::new();
    for (index, named) in targets::parse(lists).await?.into_iter().enumerate() {
        let node = node.clone();
        asked.spawn(async move { (index, ask(&node, source, named, timeout, only_ping).await) });
    }
    let mut answers = asked.join_all().await;
    answers.sort_by_key(|&(index, _)| index);
    let (mut items, mut result) = (Vec::new(), Ok(()));
    for (_, answer) in answers {
        match answer {
            Ok(reply) => items.push(item(&reply)),
            Err(error) => result = result.and(Err(error)),
        }
    }
    let section = if only_ping { "ping" } else { "discover" };
    Ok((Listing::new(section, items.into(), Layout::NARROW), result))
}

pub(super) async fn ask(
    node: &Node,
    source: Option<Nid>,
    named: Named,
    timeout: Duration,
    only_ping: bool,
) -> Result<PingReply, Error> {
    let guesses = match named {
        Named::Nid(target) => vec![target],
        Named::Host { ip, pid } => {
            let mut nets: Vec<_> = node.nids().iter().map(|nid| nid.net()).collect();
            nets.sort();
            nets.dedup();
            nets.into_iter().map(|net| Target { nid: Nid::new(ip, net), pid }).collect()
        }
    };
    let mut first_error = None;
    for guess in guesses {
        let found = match source {
            Some(source) => node.locate_from(source, guess, timeout).await,
            None => node.locate(guess, timeout).await,
        };
        match found {
            Ok(reply) if only_ping => return Ok(reply),
            Ok(reply) => return node.discover(reply.peer, timeout).await,
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| {
        Error::new(lnet_core::ErrorKind::NoRoute, "this node is on no network")
            .with_fix("add one with `lnet net add`")
    }))
}

fn item(reply: &PingReply) -> Value {
    json!({
        "primary nid": reply.primary_nid().to_string(),
        "Multi-Rail": reply.multi_rail,
        "peer_ni": reply.nids.iter().map(|nid| json!({ "nid": nid.to_string() })).collect::<Value>(),
    })
}
