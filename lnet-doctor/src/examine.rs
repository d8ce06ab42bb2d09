//! A whole examination: this host, and then the path to each peer.

use std::{
    future::Future,
    pin::Pin,
    time::{Duration, Instant},
};

use lnet_config::Config;
use lnet_core::{Error, ErrorKind, Nid, Node, ProcessId, driver::Interface};
use lnet_setup::{
    Options, Setup, names,
    targets::{self, Named},
};

use crate::{
    Finding, HostReport, Report, Status,
    peer::{PathCheck, failed},
    this_host::ThisHost,
};

/// The least time for which the counters are watched.
const WATCH: Duration = Duration::from_millis(300);

/// Checks this host, and the path to each peer in `lists`. Each step may take `timeout`.
///
/// It also returns whether `stop` has cut it short.
pub async fn examine(
    options: &Options,
    lists: &[String],
    timeout: Duration,
    mut stop: Pin<&mut impl Future<Output = ()>>,
) -> Result<(Report, bool), Error> {
    let config = options.config()?;
    lnet_setup::output::warn(config.warnings());
    let here = ThisHost::read(config.clone()).await?;
    if let Some(plan) = config.plan(&here.links).ok().filter(|_| config.names_networks()) {
        lnet_setup::output::warn(plan.warnings());
    }
    let mut doctor = here.doctor();
    if let Some(pid) = options.pid {
        doctor = doctor.with_pid(pid);
    }
    let peers = peers(lists).await?;
    let mut setup = Err(Error::shut_down());
    if !peers.is_empty() {
        setup = workable(options, &config, &here.links).await;
        let named = peers.iter().flat_map(|(_, named)| named.clone());
        doctor = doctor.toward(
            named.flat_map(|named| setup.iter().flat_map(move |setup| next_hops(setup, named))),
        );
    }
    let (mut doctor, mut started) = (doctor.watch_counters(), Instant::now());

    let (mut path_checks, mut interrupted) =
        (Vec::from_iter(peers.iter().map(|_| PathCheck::default())), false);
    // Only one node at a time can be PID 12345, or use the kernel's console.
    for ((name, named), path_check) in peers.iter().zip(&mut path_checks) {
        if !interrupted {
            tokio::select! {
                () = walk(path_check, &setup, name, named, timeout) => {}
                () = &mut stop => interrupted = true,
            }
        }
        path_check
            .steps
            .extend(interrupted.then(|| Finding::unknown("the remaining steps were interrupted")));
    }
    // Then the probes themselves have been counted as drops.
    if path_checks
        .iter()
        .flat_map(|path_check| &path_check.mtu)
        .any(|finding| finding.status >= Status::Warn)
    {
        (doctor, started) = (doctor.watch_counters(), Instant::now());
    }
    tokio::time::sleep(WATCH.saturating_sub(started.elapsed())).await;

    let mut report = doctor.report();
    here.add_kernel_checks(&mut report);
    let entry = |((name, named), path_check): ((String, Result<Named, Error>), PathCheck)| {
        let aliases = named.iter().map(|named| named.ip().to_string()).collect();
        HostReport { name, aliases, report: path_check.into_report() }
    };
    let mut paths: Vec<_> = peers.into_iter().zip(path_checks).map(entry).collect();
    let paths = if paths.len() == 1 { paths.remove(0).report } else { Report::fold(paths) };
    for check in paths.checks {
        report.add(&check.id, check.findings);
    }
    Ok((report, interrupted))
}

async fn walk(
    path_check: &mut PathCheck,
    setup: &Result<Setup, Error>,
    name: &str,
    named: &Result<Named, Error>,
    timeout: Duration,
) {
    let (setup, named) = match (setup, named) {
        (Ok(setup), Ok(named)) => (setup, *named),
        (_, Err(error)) => return path_check.steps.push(failed("name", error)),
        (Err(error), _) => {
            let cause = error.cause().lines().next().unwrap_or_default();
            let found = format!("route: no network can start: {cause}");
            return path_check
                .steps
                .push(Finding::fail(found, "see the `interface` and `link` checks"));
        }
    };
    path_check.walk(setup, named, timeout).await;
    if let Some(note) = names::resolution(setup, name, named) {
        let (found, fix) = note.split_once("; ").unwrap_or((&note, ""));
        let found = format!("name: {found}");
        let has_failed = path_check.steps.iter().any(|step| step.status == Status::Fail);
        path_check
            .steps
            .insert(0, if has_failed { Finding::warn(found, fix) } else { Finding::ok(found) });
    }
}

/// In a list, a name with no address is a finding. By itself it is a mistake.
async fn peers(lists: &[String]) -> Result<Vec<(String, Result<Named, Error>)>, Error> {
    let peers = targets::parse_each(lists).await?;
    if let [(_, Err(error))] = &peers[..] {
        return Err(error.clone());
    }
    if peers.iter().any(|(_, named)| matches!(named, Ok(Named::Nid(it)) if it.nid == Nid::LOOPBACK))
    {
        return Err(Error::new(ErrorKind::InvalidInput, "0@lo is this process itself")
            .with_fix("name a peer, or none to check only this host"));
    }
    Ok(peers)
}

/// Checks this host alone.
pub async fn examine_host(config: &Config) -> Result<Report, Error> {
    let here = ThisHost::read(config.clone()).await?;
    let doctor = here.doctor().watch_counters();
    tokio::time::sleep(WATCH).await;
    let mut report = doctor.report();
    here.add_kernel_checks(&mut report);
    Ok(report)
}

/// Checks the paths from a running node to each host's nodes, and gives a report for each host.
pub async fn examine_paths(
    setup: &Setup,
    node: &Node,
    hosts: Vec<Vec<ProcessId>>,
    timeout: Duration,
) -> Vec<Report> {
    let mut reports = Vec::new();
    // One at a time, since the steps judge by the node's counters.
    for nodes in hosts {
        let mut path_check = PathCheck::default();
        for to in nodes {
            path_check.walk_from(setup, node, to.into(), timeout).await;
        }
        reports.push(path_check.into_report());
    }
    reports
}

/// The config's setup, or else one without the interfaces that keep it from starting.
async fn workable(
    options: &Options,
    config: &Config,
    links: &lnet_config::Host,
) -> Result<Setup, Error> {
    let now = Options { wait: Some(Duration::ZERO), ..options.clone() };
    let error = match Setup::new(now.clone(), true).await {
        Ok(setup) => return Ok(setup),
        Err(error) => error,
    };
    let usable = config.named_interfaces().filter_map(|(net, name)| {
        let link =
            links.interfaces().iter().find(|link| link.name() == name && link.is_usable())?;
        let (ip, prefix_len) = link.preferred_address()?;
        Some(Interface::new(Nid::new(ip, net), name, prefix_len))
    });
    match &usable.collect::<Vec<_>>()[..] {
        [] => Err(error),
        nis => {
            Setup::new(Options { networks: Some(lnet_setup::networks_value(nis)), ..now }, true)
                .await
        }
    }
}

/// A host name may turn out to be on the first of its networks alone.
fn next_hops(setup: &Setup, named: Named) -> Vec<Nid> {
    let Some(first) = named.guesses(setup).first().copied() else { return Vec::new() };
    let gateways = setup.gateways(first.nid);
    if gateways.is_empty() { vec![first.nid] } else { gateways }
}
