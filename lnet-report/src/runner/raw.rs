//! A run that bypasses LNet, between this process and the one server.

use std::{net::SocketAddr, sync::Arc};

use lnet_core::{Error, ErrorKind, Nid, ProcessId, Rails};
use lnet_selftest::{
    Check, Test,
    console::TestSpec,
    inspect::Flow,
    meter::{Meter, Reading},
    query::{Ask, FLOW_GRACE, LONGEST_FLOW, Opened, interfaces_on},
    sample::{LoadHistory, RailCount},
};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{
    cost::{Baseline, Usage},
    hosts::Hosts,
    measure::Measured,
    network::Network,
};
use crate::Run;

/// It goes to the busiest NID of `beside`, which is LNet's run of the same work.
pub(super) async fn measure(
    network: &Network<'_>,
    hosts: &Hosts<'_>,
    spec: TestSpec,
    baseline: &Baseline,
    beside: Option<&Run>,
) -> Result<Run, Error> {
    let unfit = |cause: &str| Error::new(ErrorKind::Rejected, cause);
    let Network { console, plan, .. } = network;
    let ([server], [], Some(inspector), false) =
        (&network.servers[..], &network.clients[..], &plan.inspector, plan.all_rails)
    else {
        return Err(unfit("it needs one server on one network, and this process as the client"));
    };
    if !hosts.servers_speak() {
        return Err(unfit("the server is kernel LNet, or did not describe its host"));
    }
    let rail = beside.and_then(|run| run.rails.as_ref()?.iter().max_by_key(|rail| rail.ops));
    let rail = rail.filter(|rail| rail.gateway.is_none());
    let rail = rail.ok_or_else(|| unfit("a raw transfer cannot cross a router"))?;
    let peer: Nid = rail.peer.parse()?;
    let nis = interfaces_on(&console.node, Some(peer.net()));

    let (size, duration) = (spec.work.size, plan.duration.min(LONGEST_FLOW));
    let depth = if nis.iter().any(|ni| ni.transport.rdma) { spec.concurrency } else { 1 };
    let flow = Flow {
        token: fastrand::u64(..),
        sends: spec.work.test == Test::Write,
        size,
        depth: depth as usize,
        ms: duration.as_millis().max(1) as u32,
    };
    let server = ProcessId::new(peer, server.peer.pid);
    let listen = Ask::Listen(Flow { sends: !flow.sends, ..flow });
    let counters = hosts.counters(true).await;
    let mut direct = console.clone();
    direct.rails = Rails::Named;
    let Opened { port, from } = direct.query(server, listen).await?;
    let ni = nis.iter().find(|ni| ni.interface.nid().to_string() == from);
    let ni = ni.ok_or_else(|| unfit("the server knows this host by another NID"))?;
    let before = network.sample().await?;
    let meter = Arc::new(Mutex::new(Meter::new(duration)));
    let shared = meter.clone();
    let confirm = Arc::new(move |bytes| shared.lock().add(bytes));
    let transfer =
        inspector.connect(&ni.interface, SocketAddr::new(peer.ip(), port), flow, confirm);
    let late = |_| Error::new(ErrorKind::TimedOut, "the transfer did not end in time");
    timeout(duration + FLOW_GRACE, transfer).await.map_err(late)??;
    let far: Reading = console.query(server, Ask::Outcome(flow.token)).await?;
    let usage = Usage::between(&before, &network.sample().await?);

    let own = meter.lock().reading.clone();
    let Reading { seconds, total, rates } = if own.total > 0 { own } else { far };
    let ops = total / size as u64;
    let rail = RailCount { local: from, peer: rail.peer.clone(), ops, ..RailCount::default() };
    let spec = TestSpec { concurrency: depth, ..spec };
    let measured = Measured {
        seconds,
        ops,
        usage,
        slices: rates.iter().map(|bytes| bytes / size as f64).collect(),
        journeys: vec![Some(LoadHistory { rails: Some(vec![rail]), ..LoadHistory::default() })],
        ..Measured::new(spec, duration)
    };
    let mut labels = beside.map(|run| run.labels.clone()).unwrap_or_default();
    labels.retain(|label| label != Run::ZERO_COPY);
    let run = network.describe(spec, &measured, baseline, labels);
    let (check, longest_stall_s, verified_bytes) = (Check::None, None, None);
    let mut run = Run { raw: true, check, longest_stall_s, verified_bytes, ..run };
    hosts.explain(&mut run, counters, true).await;
    Ok(run)
}
