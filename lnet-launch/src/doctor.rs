//! The doctor on hosts that ssh reaches: each checks itself, and one checks its path to the others.

use std::{future::Future, pin::Pin, time::Duration};

use lnet_core::{Error, ProcessId};
use lnet_doctor::{Finding, HostReport, Report, failed};
use lnet_setup::Options;

use crate::{Launch, launch::Host, message::Job, ssh};

/// Checks the hosts in `lists`, which `command` logs in to. `timeout` is for each step to a peer.
pub async fn run(
    options: Options,
    command: &str,
    lists: &[String],
    timeout: Duration,
    mut stop: Pin<&mut impl Future<Output = ()>>,
) -> Result<Report, Error> {
    let places = &ssh::places(lists)?;
    let request = ssh::Request {
        command,
        places,
        with_this_host: true,
        busy_poll: false,
        patience: ssh::LOGIN_TIMEOUT,
    };
    let mut launch = ssh::launch(options, request, stop.as_mut()).await?;
    let reports = tokio::select! {
        reports = examine(&mut launch, timeout) => Ok(reports),
        () = stop => Err(lnet_setup::interrupted_early()),
    };
    launch.finish().await;
    reports.map(Report::fold)
}

/// This host is the last of the launch, and is not examined.
async fn examine(launch: &mut Launch, timeout: Duration) -> Vec<HostReport> {
    let here = launch.hosts.pop();
    let start = |mut host: Host| {
        tokio::spawn(async move {
            let report = host.run(Job::Examine, |(): ()| {}, std::future::pending()).await;
            (host, report)
        })
    };
    let mut reports = Vec::new();
    for task in std::mem::take(&mut launch.hosts).into_iter().map(start).collect::<Vec<_>>() {
        let (host, result) = task.await.expect("a job neither panics nor is cancelled");
        let mut report = Report::default();
        match result {
            Ok(examined) => report = examined,
            Err(error) => {
                report.add("ssh", [Finding::fail(error.cause(), error.fix().unwrap_or_default())])
            }
        }
        reports.push(report);
        launch.hosts.push(host);
    }
    launch.hosts.extend(here);
    visit(launch, &mut reports, timeout).await;
    let entry = |(host, report): (&Host, Report)| {
        let nodes =
            host.nodes.iter().flatten().map(|node| format!("{}-{}", node.pid, node.nid.ip()));
        let aliases =
            nodes.chain(host.all_addresses().map(|address| address.to_string())).collect();
        HostReport { name: host.name.clone(), aliases, report }
    };
    launch.hosts.iter().zip(reports).map(entry).collect()
}

/// The paths start here if this host is on the fabric, and otherwise at the first host that is.
async fn visit(launch: &mut Launch, reports: &mut [Report], timeout: Duration) {
    let was_examined = |report: &Report| report.checks.iter().all(|check| check.id != "ssh");
    let fabrics = match launch.choose(None) {
        Ok(fabrics) => fabrics,
        Err(error) => {
            let finding = Finding::unknown(format!("no path was checked: {}", error.cause()));
            for report in reports.iter_mut().filter(|report| was_examined(report)) {
                report.add("peer", [finding.clone().with_fix(error.fix().unwrap_or_default())]);
            }
            return;
        }
    };
    let mut candidates = [reports.len()].into_iter().chain(0..reports.len());
    let origin = candidates.find(|&index| !launch.hosts[index].addresses(&fabrics[..1]).is_empty());
    let origin = origin.expect("a fabric is chosen from the hosts' own");
    launch.start(&fabrics, &[origin]).await;
    let others = || (0..reports.len()).filter(|&index| index != origin);
    let hosts: Vec<Vec<ProcessId>> =
        others().map(|index| launch.hosts[index].nodes.clone().unwrap_or_default()).collect();
    let others: Vec<_> = others().collect();
    let visits: Result<Vec<Report>, _> = launch.hosts[origin]
        .run(Job::Visit { hosts, timeout }, |(): ()| {}, std::future::pending())
        .await;
    let origin = launch.hosts[origin].name.clone();
    for (place, index) in others.into_iter().enumerate() {
        let report = &mut reports[index];
        match (&launch.hosts[index].nodes, &visits) {
            _ if !was_examined(report) => {}
            (Err(error), _) => report.add("peer", [failed("no node starts", error)]),
            (_, Err(error)) => report.add(
                "peer",
                [Finding::unknown(format!("{origin} cannot check the path: {error}"))],
            ),
            (_, Ok(visits)) => {
                for check in visits.get(place).iter().flat_map(|visit| &visit.checks) {
                    report.add(&check.id, check.findings.clone());
                }
            }
        }
    }
}
