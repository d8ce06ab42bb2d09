//! A selftest between hosts on which ssh starts the nodes.

use std::{future::Future, pin::Pin};

use lnet_core::{Error, NetType, Target};
use lnet_report::{Plan, Progress, Report, Skipped};
use lnet_setup::{Options, output};

use crate::{Launch, launch::Host, message::Job, ssh};

/// The hosts of a selftest, and how they are reached.
pub struct Hosts<'a> {
    /// The command that logs in.
    pub command: &'a str,
    /// The lists of servers.
    pub servers: &'a [String],
    /// The lists of clients. With none, this host is the client.
    pub clients: &'a [String],
    /// Whether their nodes spin in place of sleeping.
    pub busy_poll: bool,
}

/// Runs `plan`, which names no nodes yet, between `hosts`.
///
/// The first client is the console, so this host needs to be on the fabric only if it is the client.
pub async fn run(
    options: Options,
    hosts: Hosts<'_>,
    plan: Plan,
    on_progress: impl FnMut(Progress),
    mut stop: Pin<&mut impl Future<Output = ()>>,
) -> Result<Report, Error> {
    let Hosts { command, servers, clients, busy_poll } = hosts;
    let (servers, clients) = (ssh::places(servers)?, ssh::places(clients)?);
    let mut places = servers.clone();
    places.extend(clients.iter().filter(|place| !servers.contains(place)).cloned());
    let mut trial = plan.clone();
    trial.servers.push(Target { nid: lnet_core::Nid::LOOPBACK, pid: None });
    trial.check()?;
    let with_this_host = clients.is_empty();
    let request = ssh::Request {
        command,
        places: &places,
        with_this_host,
        busy_poll,
        patience: ssh::LOGIN_TIMEOUT,
    };
    let mut launch = ssh::launch(options, request, stop.as_mut()).await?;
    let [servers, clients] = [servers, clients].map(|side| {
        Vec::from_iter(
            side.iter().filter_map(|place| places.iter().position(|other| other == place)),
        )
    });
    let report = measure(&mut launch, plan, &servers, &clients, on_progress, stop).await;
    launch.finish().await;
    report
}

async fn measure(
    launch: &mut Launch,
    mut plan: Plan,
    servers: &[usize],
    clients: &[usize],
    on_progress: impl FnMut(Progress),
    stop: impl Future<Output = ()>,
) -> Result<Report, Error> {
    let console = clients.first().copied().unwrap_or(launch.hosts.len() - 1);
    launch.hosts.iter().try_for_each(|host| nodes(host).map(drop))?;
    let mut fabrics = launch.choose(Some(console))?;
    let best = fabrics[0].clone();
    fabrics.retain(|it| {
        *it == best
            || launch.hosts.iter().all(|host| !host.addresses(std::slice::from_ref(it)).is_empty())
    });
    let names: Vec<_> = fabrics.iter().map(ToString::to_string).collect();
    output::note(format_args!("testing on {}", names.join(" and ")));
    if clients.is_empty() {
        launch.warn_of_management(&fabrics);
    }
    launch.start(&fabrics, &[console]).await;
    nodes(&launch.hosts[console])?;
    let targets = |side: &[usize]| {
        side.iter()
            .map(|&index| nodes(&launch.hosts[index]))
            .collect::<Result<Vec<_>, _>>()
            .map(|all| all.concat())
    };
    (plan.servers, plan.clients) = (targets(servers)?, targets(clients)?);
    let mut report: Report =
        launch.hosts[console].run(Job::Selftest(plan.into()), on_progress, stop).await?;
    for driver in [NetType::O2IB, NetType::TCP] {
        if fabrics.iter().all(|fabric| fabric.net.net_type() != driver) {
            report.skipped.push(Skipped::new(
                driver,
                "not every host has such an interface on the tested subnet, or another network was named",
            ));
        }
    }
    Ok(report)
}

fn nodes(host: &Host) -> Result<Vec<Target>, Error> {
    match &host.nodes {
        Ok(nodes) => Ok(nodes.iter().map(|&node| node.into()).collect()),
        Err(error) => Err(Error::new(error.kind(), format!("{}: {error}", host.name))),
    }
}
