//! `lnet survey`: of running nodes, or of those that Slurm or ssh starts for it.

mod arguments;

use std::{
    collections::{HashMap, HashSet},
    future::Future,
    pin::Pin,
    process::ExitCode,
    time::SystemTime,
};

use lnet_core::{Error, ErrorKind, Node, Target};
use lnet_launch::{Launch, Step, slurm, ssh};
use lnet_results::page;
use lnet_setup::{
    Setup, identity, kernel, names,
    targets::{self, Named},
};
use lnet_survey::{Member, Plan, Report, Status};

use crate::{arguments::Common, destination::Files, output, progress::Meter, signals};

pub(crate) use arguments::Survey;

const KERNEL_NOTE: &str = "kernel LNet did the work, with this host's as the console. Multi-rail kernels \
                           use every network that they share, whichever NIDs are named";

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
        if !arguments.nodes.is_empty() {
            output::note(
                "note: the step's first task surveys the named nodes, and this one does nothing",
            );
        }
        // Rank 0 says what is wrong with the plan.
        if !arguments.nodes.is_empty()
            || step.is_spare
            || arguments.plan(step.nodes.iter()).is_err()
        {
            return Ok(ExitCode::SUCCESS);
        }
        return slurm::follow(step, common.node(), arguments.arrival, stop).await;
    }
    let mut stop = std::pin::pin!(stop);
    let files =
        Files::new(&[(&arguments.save, output::json), (&arguments.html, page::survey)], json)?;
    let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let mut report = match (step.filter(|_| arguments.nodes.is_empty()), &arguments.ssh.command) {
        (Some(step), _) if step.nodes.len() < 2 => {
            return Err(Error::new(ErrorKind::InvalidInput, "this Slurm step has only one node")
                .with_fix("ask for more, as in `srun -N 8 lnet survey`, or name running nodes"));
        }
        (Some(step), _) => {
            let plan = arguments.plan(step.nodes.iter())?;
            let launch = slurm::lead(
                &step,
                common.node(),
                [arguments.arrival, arguments.timeout],
                stop.as_mut(),
            )
            .await?;
            of_launched_nodes(launch, &plan, stop).await?
        }
        (None, Some(command)) => {
            let places = &ssh::places(&arguments.nodes)?;
            let plan = arguments.plan(places.iter().map(|place| &place.name))?;
            let request = ssh::Request {
                command,
                places,
                with_this_host: false,
                busy_poll: false,
                patience: arguments.arrival,
            };
            let launch = ssh::launch(common.node(), request, stop.as_mut()).await?;
            of_launched_nodes(launch, &plan, stop).await?
        }
        (None, None) => {
            of_running_nodes(Setup::new(common.node(), false).await?, &arguments, stop).await?
        }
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

async fn of_launched_nodes(
    launch: Launch,
    plan: &Plan,
    stop: Pin<&mut impl Future<Output = ()>>,
) -> Result<Report, Error> {
    // The bar appears with the first round, after the notes.
    let mut meter = None;
    let mut show = |done, total| show_round(meter.get_or_insert_with(Meter::new), done, total);
    lnet_launch::survey::run(launch, plan, &mut show, stop).await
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
            "run `lnet survey 10.0.0.[1-8]@o2ib` against `lnet serve`, `lnet survey node[01-08] --ssh`, or `srun -N 8 lnet survey`",
        ));
    }
    let (mut items, mut seen) = (targets::parse_each(&arguments.nodes).await?, HashSet::new());
    items.retain(|(name, _)| seen.insert(name.clone()));
    let mut plan = arguments.plan(items.iter().map(|(name, _)| name))?;
    let peers: Vec<_> = items
        .iter()
        .filter_map(|(name, named)| Some((name.clone(), named.clone().ok()?)))
        .collect();
    let named: Vec<_> = peers.iter().map(|&(_, named)| named).collect();
    let kernel = kernel::for_peers(&setup, &named, arguments.kernel, plan.timeout).await?;
    let target = |named: Named| match (&kernel, named) {
        (Some(_), Named::Nid(target)) => Ok(target),
        (Some(kernel), _) => Ok(Target { nid: kernel::guesses(kernel, named)[0], pid: None }),
        (None, _) => {
            let target = *named.guesses(&setup).first().ok_or("this host is on no network")?;
            setup.interfaces_for(&[target]).map(|_| target).map_err(|error| error.to_string())
        }
    };
    let member = |(name, named): (String, Result<Named, Error>)| Member {
        name,
        target: named.map_err(|error| error.to_string()).and_then(target),
    };
    let members: Vec<_> = items.into_iter().map(member).collect();
    let node = match &kernel {
        Some(kernel) => {
            plan.kernel = Some(kernel::console(kernel, arguments.force).await?);
            identity::start_idle(&setup).await?
        }
        None => {
            let reached: Vec<_> = members.iter().flat_map(|member| member.target.clone()).collect();
            identity::start_client(&setup, &setup.interfaces_for(&reached)?, &reached, |_| true)
                .await?
        }
    };
    let mut meter = Meter::new();
    let show = |done, total| show_round(&mut meter, done, total);
    let mut report = lnet_survey::run(&node, &plan, &members, show, stop).await;
    if let Some(console) = &plan.kernel {
        console.end().await;
    }
    if let Ok(report) = &mut report {
        say_where_names_led(&setup, &node, &peers, report).await;
        report.notes.extend(kernel.map(|_| KERNEL_NOTE.into()));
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

fn show_round(meter: &mut Meter, done: usize, total: usize) {
    meter.show(done as f64 / total as f64, format!("round {} of {total}", done + 1), true);
}
