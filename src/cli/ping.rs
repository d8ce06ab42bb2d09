//! `lnet ping`.

use std::process::ExitCode;

use lnet::{Error, ErrorKind, NetType, Nid, PingReply, Target};

use crate::{arguments::Ping, doctor::Diagnosis, identity, output, setup::Setup, targets};

pub(crate) async fn run(setup: Setup, Ping { target, timeout }: Ping) -> Result<ExitCode, Error> {
    let [named] = targets::parse(std::slice::from_ref(&target)).await?[..] else {
        return Err(Error::new(ErrorKind::InvalidInput, format!("`{target}` names several peers"))
            .with_fix("ping one at a time"));
    };
    let guesses = named.guesses(&setup);
    // A kernel answers anyone's ping over tcp.
    let over_rdma = |target: &Target| {
        let gateways = setup.gateways(target.nid);
        let next_hops = if gateways.is_empty() { &[target.nid][..] } else { &gateways };
        next_hops.iter().any(|hop| hop.net().net_type() == NetType::O2IB)
    };
    let node =
        identity::start_client(&setup, &setup.interfaces_for(&guesses)?, &guesses, over_rdma)
            .await?;
    let reply = async {
        let found = targets::first_answer(&node, &guesses, async |node, guess| {
            node.locate(guess, timeout).await
        });
        // The first ping paid for the connection, and the next may still share its thread with it.
        let peer = found.await?.peer;
        let (first, second) = (node.ping(peer, timeout).await?, node.ping(peer, timeout).await?);
        Ok(if first.round_trip < second.round_trip { first } else { second })
    };
    let reply: Result<PingReply, Error> = reply.await;
    node.shutdown().await;
    let peers = [(target, named)];
    let diagnosis = Diagnosis::new(&setup, &peers, timeout);
    match reply {
        Ok(reply) => output::print(describe(&reply, setup.json))?,
        // A refusal comes at once, and so do the doctor's steps then.
        Err(error) if error.kind() == ErrorKind::Refused => {
            return Err(diagnosis.explain(error).await);
        }
        Err(error) => return Err(diagnosis.with_names(error)),
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(reply: &PingReply, json: bool) -> String {
    let nids: Vec<_> = reply.nids.iter().map(Nid::to_string).collect();
    let rtt_us = reply.round_trip.as_nanos() as f64 / 1e3;
    if json {
        let document = serde_json::json!({
            "primary_nid": reply.primary_nid().to_string(),
            "nids": nids,
            "multi_rail": reply.multi_rail,
            "rtt_us": rtt_us,
            "pid": reply.peer.pid.get(),
            "kernel": reply.kernel,
        });
        return format!("{document}\n");
    }
    format!(
        "{} answered in {rtt_us:.0} µs\n  NIDs: {}\n  {}, {}\n",
        reply.peer,
        nids.join(", "),
        if reply.kernel { "kernel LNet" } else { "user space" },
        if reply.multi_rail { "multi-rail" } else { "single-rail" },
    )
}
