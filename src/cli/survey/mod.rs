//! `lnet survey`: of running nodes, or of the nodes of a Slurm step.

mod arguments;
mod fabric;
mod follower;
#[cfg(fuzzing)]
pub(crate) mod fuzzing;
mod html;
mod leader;
mod link;
mod rank;
mod slurm;

use std::{
    collections::{HashMap, HashSet},
    future::Future,
    process::ExitCode,
    time::SystemTime,
};

use lnet::{
    Error, ErrorKind, Node,
    selftest::survey::{self, Member, Plan, Report, Status},
};

use self::slurm::Step;
pub(crate) use self::{arguments::Survey, html::page};
use crate::{
    arguments::Common,
    destination::Files,
    identity, names, output,
    progress::Meter,
    setup::Setup,
    signals,
    targets::{self, Named},
};

/// Whether this is a task of a Slurm step other than the one that speaks for it.
pub(crate) fn is_silent(arguments: &Survey) -> bool {
    own_step(arguments).is_ok_and(|step| step.is_some_and(|step| !step.leads()))
}

/// A script inherits the variables of a step. It surveys the nodes that it names, whatever they say.
fn own_step(arguments: &Survey) -> Result<Option<Step>, Error> {
    if arguments.nodes.is_empty() || slurm::started_this_process() {
        Step::current()
    } else {
        Ok(None)
    }
}

pub(crate) async fn run(common: Common, arguments: Survey) -> Result<ExitCode, Error> {
    let (json, stop, step) = (common.json, signals::stop_or_hangup()?, own_step(&arguments)?);
    if let Some(step) = step.as_ref().filter(|step| !step.leads()) {
        return follower::run(step, common, &arguments, stop).await;
    }
    let files = Files::new(&[(&arguments.save, output::json), (&arguments.html, page)], json)?;
    let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let mut report = match step.filter(|_| arguments.nodes.is_empty()) {
        Some(step) => leader::run(&step, common, &arguments, stop).await?,
        None => of_running_nodes(Setup::new(common, false).await?, &arguments, stop).await?,
    };
    report.started = Some(started);
    let problems = files.write(&report, report.flows.iter().all(|flow| flow.rate.is_none()));
    if json {
        output::print(output::json(&report))?;
    } else if !files.take_standard_output() {
        output::print_in_colour(&report)?;
    }
    problems.iter().for_each(output::error);
    let is_cut_short = report.interrupted && signals::was_terminated();
    let sound = report.is_sound() && problems.is_empty() && !is_cut_short;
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
    let mut seen = HashSet::new();
    let (mut members, mut reached, mut peers) = (Vec::new(), Vec::new(), Vec::new());
    for (name, named) in targets::parse_each(&arguments.nodes).await? {
        if !seen.insert(name.clone()) {
            continue;
        }
        peers.extend(named.clone().map(|named| (name.clone(), named)));
        let target = named.map_err(|error| error.to_string()).and_then(|named| {
            let target = *named.guesses(&setup).first().ok_or("this host is on no network")?;
            setup.interfaces_for(&[target]).map(|_| target).map_err(|error| error.to_string())
        });
        reached.extend(target.clone());
        members.push(Member { name, target });
    }
    let plan = arguments.plan(members.iter().map(|member| &member.name))?;
    let nis = setup.interfaces_for(&reached)?;
    let node = identity::start_client(&setup, &nis, &reached, |_| true).await?;
    let mut report = conduct(&node, &plan, &members, stop).await;
    if let Ok(report) = &mut report {
        say_where_names_led(&setup, &node, &peers, report).await;
    }
    node.shutdown().await;
    report
}

async fn say_where_names_led(
    setup: &Setup,
    node: &Node,
    peers: &[(String, Named)],
    report: &mut Report,
) {
    let (mut peers, mut up): (HashMap<_, _>, _) = (peers.iter().cloned().collect(), Vec::new());
    for node in &mut report.nodes {
        let Some((name, named)) = peers.remove_entry(&node.name) else { continue };
        if node.status < Status::Failed {
            up.push((name, named));
        } else if let Some((reason, note)) =
            node.reason.as_mut().zip(names::resolution(setup, &name, named))
        {
            *reason += &format!(". {note}");
        }
    }
    report.notes.extend(names::other_subnet(setup, node, &up).await);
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
