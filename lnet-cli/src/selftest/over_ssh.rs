//! A selftest between hosts on which ssh starts the nodes.

use std::{future::Future, pin::Pin, time::Duration};

use lnet_core::{Error, NetType, Target};
use lnet_report::{Report, Skipped};

use super::Arguments;
use crate::{
    arguments::Common,
    launch::{Host, Job, Launch, ssh},
    output, progress,
};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(20);

/// The first client is the console, so this host needs to be on the fabric only if it is the client.
pub(super) async fn run(
    common: Common,
    command: &str,
    arguments: &Arguments,
    mut stop: Pin<&mut impl Future<Output = ()>>,
) -> Result<Report, Error> {
    let (servers, clients) = (ssh::places(&arguments.to)?, ssh::places(&arguments.from)?);
    let places = ssh::places(&[&arguments.to[..], &arguments.from].concat())?;
    let mut plan = arguments.bare_plan();
    plan.servers.push(Target { nid: lnet_core::Nid::LOOPBACK, pid: None });
    plan.check()?;
    let (with_this_host, busy_poll) = (clients.is_empty(), arguments.busy_poll);
    let request = ssh::Request {
        command,
        places: &places,
        with_this_host,
        busy_poll,
        patience: LOGIN_TIMEOUT,
    };
    let mut launch = ssh::launch(common, request, stop.as_mut()).await?;
    let [servers, clients] = [servers, clients].map(|side| {
        Vec::from_iter(
            side.iter().filter_map(|place| places.iter().position(|other| other == place)),
        )
    });
    let report = measure(&mut launch, arguments, &servers, &clients, stop).await;
    launch.finish().await;
    report
}

async fn measure(
    launch: &mut Launch,
    arguments: &Arguments,
    servers: &[usize],
    clients: &[usize],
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
    let job = Job::Selftest {
        arguments: arguments.clone().into(),
        servers: targets(servers)?,
        clients: targets(clients)?,
    };
    let mut display = progress::Display::new(&arguments.bare_plan());
    let mut report: Report =
        launch.hosts[console].run(job, |progress| display.show(&progress), stop).await?;
    for driver in [NetType::O2IB, NetType::TCP] {
        if fabrics.iter().all(|fabric| fabric.net.net_type() != driver) {
            report.skipped.push(Skipped::new(
                driver,
                "not every host has it there, or another network was named",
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
