//! `lnet doctor`.

mod connect;
mod diagnosis;
mod loss;
mod mtu;
mod neighbour;
mod peer;
mod probe;
mod transfer;

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::Args;
use lnet::{Config, Error, ErrorKind, Nid, driver::Interface};
use lnet_doctor::{Doctor, Finding, RdmaAccess, Status, System};

pub(crate) use self::diagnosis::Diagnosis;
use self::peer::Visit;
use crate::{
    arguments::Common,
    host, names, output,
    setup::{self, Setup},
    signals,
    targets::{self, Named},
    units,
};

/// The least time for which the counters are watched.
const WATCH: Duration = Duration::from_millis(300);

#[derive(Args)]
pub(crate) struct Arguments {
    /// A peer to check the path to: [PID-]NID, or a host name for every shared network
    #[arg(value_name = "NID")]
    target: Option<String>,
    /// How long each step to the peer may take
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = units::positive_duration)]
    timeout: Duration,
}

/// The o2ib driver's view of this host.
pub(crate) struct Libraries;

impl RdmaAccess for Libraries {
    fn devices(&self) -> Result<Vec<String>, Error> {
        lnet::o2ib::devices()
    }

    fn probe(&self, ni: &Interface) -> Result<(), Error> {
        host::probe(ni)
    }
}

pub(crate) async fn run(common: Common, arguments: Arguments) -> Result<ExitCode, Error> {
    let stop = signals::stop_or_hangup()?;
    let config = setup::load(&common.config, &common.options, common.networks.as_deref())?;
    output::warn(config.warnings());
    let (system, links) = (System::current(), host::links()?);
    if let Some(plan) = config.plan(&links).ok().filter(|_| config.names_networks()) {
        output::warn(plan.warnings());
    }
    let mut doctor = Doctor::new(&system, &links, &config).with_rdma(&Libraries);
    if let Some(pid) = common.pid {
        doctor = doctor.with_pid(pid);
    }
    let mut peer = None;
    if let Some(target) = &arguments.target {
        let (named, setup) = (one_peer(target).await?, workable(&common, &config, &links).await);
        doctor = doctor.toward(setup.iter().flat_map(|setup| next_hops(setup, named)));
        peer = Some((named, setup));
    }
    let (mut doctor, mut started) = (doctor.watch_counters(), Instant::now());

    let mut visit = Visit::default();
    let mut interrupted = false;
    match &peer {
        Some((named, Ok(setup))) => tokio::select! {
            () = visit.walk(setup, *named, arguments.timeout) => {}
            () = stop => interrupted = true,
        },
        Some((_, Err(error))) => visit.steps.push(Finding::fail(
            format!(
                "route: no network can start: {}",
                error.cause().lines().next().unwrap_or_default()
            ),
            "see the `interface` and `link` checks",
        )),
        None => {}
    }
    if let (Some(target), Some((named, Ok(setup)))) = (&arguments.target, &peer) {
        let has_failed = visit.steps.iter().any(|step| step.status == Status::Fail);
        let status = if has_failed { Status::Warn } else { Status::Ok };
        let note = names::resolution(setup, target, *named).map(|note| {
            let (found, fix) = note.split_once("; ").unwrap_or((&note, ""));
            Finding::new(status, format!("name: {found}")).with_fix(if has_failed {
                fix
            } else {
                ""
            })
        });
        visit.steps.splice(..0, note);
    }
    if interrupted {
        visit.steps.push(Finding::unknown("the remaining steps were interrupted"));
    }
    // Then the probes themselves have been counted as drops.
    if visit.mtu.iter().any(|finding| finding.status >= Status::Warn) {
        (doctor, started) = (doctor.watch_counters(), Instant::now());
    }
    tokio::time::sleep(WATCH.saturating_sub(started.elapsed())).await;

    let mut report = doctor.report();
    if peer.is_some() {
        report.add("mtu", visit.mtu);
        report.add("peer", visit.steps);
    }
    if common.json {
        output::print(output::json(&report))
    } else {
        output::print_in_colour(&report)
    }?;
    let failed = interrupted || report.with_status(Status::Fail).next().is_some();
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn one_peer(target: &str) -> Result<Named, Error> {
    match targets::parse(&[target.into()]).await?[..] {
        [Named::Nid(target)] if target.nid == Nid::LOOPBACK => {
            Err(Error::new(ErrorKind::InvalidInput, "0@lo is this process itself")
                .with_fix("name a peer, or none to check only this host"))
        }
        [named] => Ok(named),
        _ => Err(Error::new(ErrorKind::InvalidInput, format!("`{target}` names several peers"))
            .with_fix("check one at a time")),
    }
}

/// The config's setup, or else one without the interfaces that keep it from starting.
async fn workable(
    common: &Common,
    config: &Config,
    links: &lnet::config::Host,
) -> Result<Setup, Error> {
    let now = Common { wait: Some(Duration::ZERO), ..common.clone() };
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
        nis => Setup::new(Common { networks: Some(setup::networks_value(nis)), ..now }, true).await,
    }
}

/// A host name may turn out to be on the first of its networks alone.
fn next_hops(setup: &Setup, named: Named) -> Vec<Nid> {
    let Some(first) = named.guesses(setup).first().copied() else { return Vec::new() };
    let gateways = setup.gateways(first.nid);
    if gateways.is_empty() { vec![first.nid] } else { gateways }
}

/// A step that failed with the node's own account of it.
fn failed(step: &str, error: &Error) -> Finding {
    Finding::fail(format!("{step}: {}", error.cause()), error.fix().unwrap_or_default())
}
