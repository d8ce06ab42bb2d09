//! `lnet selftest`.

mod arguments;
mod bench;
mod expect;
mod outputs;

use std::{future::Future, pin::Pin, process::ExitCode, time::SystemTime};

use lnet_core::{Error, ErrorKind, NetType, Node, driver::Interface};
use lnet_launch::selftest::Hosts;
use lnet_report::{Plan, Report};
use lnet_setup::{Setup, kernel, names, networks_value, targets};
use outputs::Outputs;

use crate::{arguments::Common, doctor::diagnosis, progress, signals};

pub(crate) use arguments::Arguments;

pub(crate) async fn run(common: Common, mut arguments: Arguments) -> Result<ExitCode, Error> {
    let stop = std::pin::pin!(signals::stop_or_hangup()?);
    let outputs = Outputs::new(&arguments, common.json)?;
    arguments.findings = arguments.html.is_some() || arguments.save.is_some();
    let plan = arguments.bare_plan();
    if arguments.expect.is_some() {
        expect::check(&plan)?;
    }
    let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let (mut report, advice) = match &arguments.ssh.command {
        Some(_) if arguments.to.is_empty() => {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "--ssh has no host to start a node on",
            )
            .with_fix("name one, as in --to node02"));
        }
        Some(command) => {
            let Arguments { to: servers, from: clients, busy_poll, .. } = &arguments;
            let hosts = Hosts { command, servers, clients, busy_poll: *busy_poll };
            // The bar appears with the first run, after the logins.
            let mut display = None;
            let show = |progress| {
                display.get_or_insert_with(|| progress::Display::new(&plan)).show(&progress)
            };
            (
                lnet_launch::selftest::run(common.node(), hosts, plan.clone(), show, stop).await?,
                None,
            )
        }
        None => of_running_nodes(Setup::new(common.node(), false).await?, &arguments, stop).await?,
    };
    let shortfalls = arguments.expect.map(|rate| expect::shortfalls(&plan, &report, rate));
    report.failures.extend(shortfalls.into_iter().flatten());
    report.started = Some(started);
    outputs.present(&report, advice.filter(|_| report.failures.is_empty()))
}

/// Gives the report, and advice on what else to measure.
async fn of_running_nodes(
    mut setup: Setup,
    arguments: &Arguments,
    mut stop: Pin<&mut impl Future<Output = ()>>,
) -> Result<(Report, Option<String>), Error> {
    setup.busy_poll = arguments.busy_poll;
    let mut plan = arguments.plan(&setup);
    let mut peers = Vec::new();
    let prepare = async {
        if arguments.to.is_empty() {
            return bench::on_this_host(setup.clone(), &mut plan).await;
        }
        let servers = targets::parse_with_names(&arguments.to).await?;
        let clients = targets::parse_with_names(&arguments.from).await?;
        peers = [&servers[..], &clients].concat();
        let [servers, clients] =
            [servers, clients].map(|side| Vec::from_iter(side.into_iter().map(|(_, named)| named)));
        match kernel::for_peers(
            &setup,
            &[&servers[..], &clients].concat(),
            arguments.kernel,
            plan.timeout,
        )
        .await?
        {
            Some(kernel) => {
                bench::through_kernel(&setup, &kernel, &servers, &clients, &mut plan).await
            }
            None => bench::against_peers(&setup, &servers, &clients, &mut plan).await,
        }
    };
    let bench = tokio::select! {
        bench = prepare => bench,
        () = &mut stop => return Err(lnet_setup::interrupted_early()),
    };
    let diagnosis = diagnosis(&setup, &peers, plan.timeout);
    let bench = match bench {
        Ok(bench) => bench,
        Err(error) => return Err(diagnosis.explain(error).await),
    };
    let mut report = measure(&bench.node, &plan, stop).await;
    if let Some(console) = plan.kernel.take() {
        console.end().await;
    }
    if let Some(report) =
        report.as_mut().ok().filter(|it| it.failures.is_empty() && !it.interrupted)
    {
        report.warnings.extend(names::other_subnet(&setup, &bench.node, &peers).await);
    }
    bench.node.shutdown().await;
    if let Some(companion) = bench.companion {
        companion.stop().await;
    }
    let mut report = match report {
        Ok(report) => report,
        Err(error) => return Err(diagnosis.explain(error).await),
    };
    let (hosts, interrupted) = (report.hosts.clone(), report.interrupted);
    for failure in report.failures.iter_mut().filter(|_| !interrupted) {
        if let Some(error) = failure.error.take() {
            failure.reason = diagnosis.explain_run(error, &failure.net, &hosts).await.to_string();
        }
    }
    report.skipped = bench.skipped;
    let advice = advice(&setup, &report, &bench.nis, !arguments.to.is_empty());
    Ok((report, advice))
}

async fn measure(
    node: &Node,
    plan: &Plan,
    stop: impl Future<Output = ()>,
) -> Result<Report, Error> {
    let mut display = progress::Display::new(plan);
    lnet_report::run(node, plan, |progress| display.show(&progress), stop).await
}

/// After a run on one driver: the config line that adds the other.
fn advice(setup: &Setup, report: &Report, nis: &[Interface], remote: bool) -> Option<String> {
    let networks = || report.runs.iter().filter(|run| run.driver != "shm");
    let measured = &networks().next()?.driver;
    let sound = report.failures.is_empty() && !report.interrupted;
    if !sound || measured.contains('+') || networks().any(|run| run.driver != *measured) {
        return None;
    }
    let own = nis.first()?.name();
    let (other, interface) = match measured.as_str() {
        "tcp" => (
            NetType::O2IB,
            setup.host.rdma_interface().unwrap_or(if own == "lo" { "ib0" } else { own }),
        ),
        _ => (NetType::TCP, own),
    };
    let mut networks = networks_value(nis);
    if nis.iter().all(|ni| ni.nid().net().net_type() != other) {
        networks += &format!(",{other}({interface})");
    }
    let how =
        if remote { "on both hosts, and name both NIDs in --to" } else { "in a file for --config" };
    Some(format!(
        "To compare with {other}, put this line {how}:\n  options lnet networks={networks}"
    ))
}
