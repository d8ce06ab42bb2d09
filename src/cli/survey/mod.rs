//! `lnet survey`: of running nodes, or of the nodes of a Slurm step.

mod arguments;
mod fabric;
mod follower;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod leader;
mod link;
mod rank;
mod slurm;

use std::{future::Future, io::IsTerminal, process::ExitCode};

use lnet::{
    Error, ErrorKind, Node,
    config::expand_nids,
    selftest::survey::{self, Member, Plan, Report},
};

pub(crate) use self::arguments::Survey;
use self::slurm::Step;
use crate::{
    arguments::Common,
    identity, output,
    progress::Meter,
    setup::{Setup, wrong_config},
    signals, targets,
};

/// Whether this is a task of a Slurm step other than the one that speaks for it.
pub(crate) fn is_silent() -> bool {
    Step::current().is_ok_and(|step| step.is_some_and(|step| !step.leads()))
}

pub(crate) async fn run(common: Common, arguments: Survey) -> Result<ExitCode, Error> {
    let (json, stop) = (common.json, signals::stop_or_hangup()?);
    let report = match Step::current()? {
        Some(step) if !step.leads() => return follower::run(&step, common, &arguments, stop).await,
        Some(step) if arguments.nodes.is_empty() => {
            leader::run(&step, common, &arguments, stop).await?
        }
        _ => of_running_nodes(Setup::new(common, false).await?, &arguments, stop).await?,
    };
    if json {
        let json = serde_json::to_string_pretty(&report).expect("a report has only string keys");
        output::print(format_args!("{json}\n"))?;
    } else if std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none() {
        output::print(format_args!("{report:#}"))?;
    } else {
        output::print(&report)?;
    }
    let sound = report.is_sound() && !(report.interrupted && signals::was_terminated());
    Ok(if sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn of_running_nodes(
    setup: Setup,
    arguments: &Survey,
    stop: impl Future<Output = ()>,
) -> Result<Report, Error> {
    if arguments.nodes.is_empty() {
        return Err(Error::new(
            ErrorKind::InvalidInput,
            "no nodes are named, and this is no Slurm step",
        )
        .with_fix(
            "run `lnet survey 10.0.0.[1-8]@o2ib` against `lnet serve`, or `srun -N 8 lnet survey`",
        ));
    }
    let mut names = Vec::new();
    for list in &arguments.nodes {
        names.extend(expand_nids(list).map_err(wrong_config)?);
    }
    let mut seen = std::collections::HashSet::new();
    let named = names.into_iter().zip(targets::parse(&arguments.nodes).await?);
    let (mut members, mut reached) = (Vec::new(), Vec::new());
    for (name, named) in named.filter(|(name, _)| seen.insert(name.clone())) {
        let target = named.guesses(&setup).first().copied();
        let target =
            target.ok_or_else(|| "this host is on no network".to_owned()).and_then(|target| {
                setup.interfaces_for(&[target]).map(|_| target).map_err(|error| error.to_string())
            });
        reached.extend(target.clone());
        members.push(Member { name, target });
    }
    let plan = arguments.plan(members.iter().map(|member| &member.name))?;
    let nis = setup.interfaces_for(&reached)?;
    let node = identity::start_client(&setup, &nis, &reached, |_| true).await?;
    let report = conduct(&node, &plan, &members, stop).await;
    node.shutdown().await;
    report
}

async fn conduct(
    node: &Node,
    plan: &Plan,
    members: &[Member],
    stop: impl Future<Output = ()>,
) -> Result<Report, Error> {
    let mut meter = Meter::new();
    let show = |done: usize, total: usize| {
        meter.show(done as f64 / total as f64, format!("round {} of {total}", done + 1), true);
    };
    survey::run(node, plan, members, show, stop).await
}
