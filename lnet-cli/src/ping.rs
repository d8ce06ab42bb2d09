//! `lnet ping`.

use std::{process::ExitCode, time::Duration};

use lnet_core::{Error, ErrorKind, NetType, Nid, Node, PingReply, Target};
use lnet_facts::text::printable;
use lnet_setup::{
    Setup, identity, kernel,
    targets::{self, Named},
};
use serde_json::{Value, json};

use crate::{arguments::Ping, doctor::diagnosis, output};

pub(crate) async fn run(
    setup: Setup,
    Ping { targets, timeout }: Ping,
    json: bool,
) -> Result<ExitCode, Error> {
    let items = targets::parse_each(&targets).await?;
    let peers: Vec<_> = items
        .iter()
        .filter_map(|(name, named)| Some((name.clone(), named.clone().ok()?)))
        .collect();
    let named: Vec<_> = peers.iter().map(|&(_, named)| named).collect();
    let mut found = ping_each(&setup, &named, timeout).await?.into_iter();
    let answer = |(name, named): (String, Result<Named, Error>)| {
        (name, named.and_then(|_| found.next().unwrap_or_else(|| Err(Error::shut_down()))))
    };
    let replies: Vec<_> = items.into_iter().map(answer).collect();
    let diagnosis = diagnosis(&setup, &peers, timeout);
    match &replies[..] {
        [(_, Ok(reply))] if json => output::print(format_args!("{}\n", document(reply)))?,
        [(_, Ok(reply))] => output::print(describe(reply))?,
        // A refusal comes at once, and so do the doctor's steps then.
        [(_, Err(error))] if error.kind() == ErrorKind::Refused => {
            return Err(diagnosis.explain(error.clone()).await);
        }
        [(_, Err(error))] => return Err(diagnosis.with_names(error.clone())),
        _ => output::print(list(&replies, json))?,
    }
    Ok(if replies.iter().all(|(_, reply)| reply.is_ok()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Those that this process cannot reach are left to this host's kernel, if it runs LNet.
async fn ping_each(
    setup: &Setup,
    peers: &[Named],
    timeout: Duration,
) -> Result<Vec<Result<PingReply, Error>>, Error> {
    let mut replies = from_this_process(setup, peers, timeout).await?;
    let is_for_kernel = |peer: &Named, reply: &Result<_, Error>| {
        reply.is_err() && peer.pid().is_none_or(|pid| pid == lnet_core::Pid::LUSTRE)
    };
    let failed: Vec<_> =
        (0..peers.len()).filter(|&index| is_for_kernel(&peers[index], &replies[index])).collect();
    if !failed.is_empty()
        && let Ok(Some(kernel)) = kernel::open().await
    {
        output::note("note: this host's kernel LNet sends the pings that this process cannot");
        let again: Vec<_> = failed.iter().map(|&index| peers[index]).collect();
        for (index, reply) in
            failed.into_iter().zip(kernel::ping_each(&kernel, &again, timeout).await)
        {
            replies[index] = reply;
        }
    }
    Ok(replies)
}

async fn from_this_process(
    setup: &Setup,
    peers: &[Named],
    timeout: Duration,
) -> Result<Vec<Result<PingReply, Error>>, Error> {
    let usable = |peer: &Named| {
        let guesses = peer.guesses(setup);
        setup.interfaces_for(&guesses).map(|_| guesses)
    };
    let guesses: Vec<_> = peers.iter().map(usable).collect();
    let all: Vec<_> = guesses.iter().flatten().flatten().copied().collect();
    // A kernel answers anyone's ping over tcp.
    let over_rdma = |target: &Target| {
        let gateways = setup.gateways(target.nid);
        let next_hops = if gateways.is_empty() { &[target.nid][..] } else { &gateways };
        next_hops.iter().any(|hop| hop.net().net_type() == NetType::O2IB)
    };
    let node = identity::start_client(setup, &setup.interfaces_for(&all)?, &all, over_rdma).await?;
    let start = |guesses: Result<Vec<Target>, Error>| {
        let node = node.clone();
        tokio::spawn(async move { ping(&node, &guesses?, timeout).await })
    };
    let mut replies = Vec::new();
    for task in guesses.into_iter().map(start).collect::<Vec<_>>() {
        replies.push(task.await.map_err(|_| Error::shut_down())?);
    }
    node.shutdown().await;
    Ok(replies)
}

async fn ping(node: &Node, guesses: &[Target], timeout: Duration) -> Result<PingReply, Error> {
    let peer = targets::first_answer(guesses, |guess| node.locate(guess, timeout)).await?.peer;
    // The first ping paid for the connection, and the next may still share its thread with it.
    let (first, second) = (node.ping(peer, timeout).await?, node.ping(peer, timeout).await?);
    Ok(if first.round_trip < second.round_trip { first } else { second })
}

fn list(replies: &[(String, Result<PingReply, Error>)], json: bool) -> String {
    if json {
        let item = |(name, reply): &(String, Result<PingReply, Error>)| {
            let mut item =
                reply.as_ref().map_or_else(|error| json!({ "error": error.to_string() }), document);
            item["target"] = json!(name);
            item
        };
        return format!("{}\n", json!({ "peers": replies.iter().map(item).collect::<Value>() }));
    }
    let width = replies.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let line = |(name, reply): &(String, Result<PingReply, Error>)| match reply {
        Ok(reply) => format!("{name:width$}  {:>7.0} µs  {}", micros(reply), nids(reply)),
        Err(error) => format!("{name:width$}  no answer: {}", error.cause()),
    };
    let answered = replies.iter().filter(|(_, reply)| reply.is_ok()).count();
    let lines: String = replies.iter().map(|reply| printable(&line(reply)) + "\n").collect();
    format!("{lines}{answered} of {} answered\n", replies.len())
}

fn document(reply: &PingReply) -> Value {
    json!({
        "primary_nid": reply.primary_nid(),
        "nids": reply.nids,
        "multi_rail": reply.multi_rail,
        "rtt_us": micros(reply),
        "pid": reply.peer.pid.get(),
        "kernel": reply.kernel,
    })
}

fn describe(reply: &PingReply) -> String {
    format!(
        "{} answered in {:.0} µs\n  NIDs: {}\n  {}, {}\n",
        reply.peer,
        micros(reply),
        nids(reply),
        if reply.kernel { "kernel LNet" } else { "user space" },
        if reply.multi_rail { "multi-rail" } else { "single-rail" },
    )
}

fn micros(reply: &PingReply) -> f64 {
    reply.round_trip.as_nanos() as f64 / 1e3
}

fn nids(reply: &PingReply) -> String {
    reply.nids.iter().map(Nid::to_string).collect::<Vec<_>>().join(", ")
}
