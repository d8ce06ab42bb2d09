//! A survey of nodes that Slurm or ssh has started for it.

use std::{future::Future, pin::Pin};

use lnet_core::{Error, ErrorKind};
use lnet_setup::output;
use lnet_survey::{Plan, Report, Status};

use crate::{Launch, launch::Host, message::Job};

/// How many nodes are tried as the console, if each finds itself cut off from the rest.
const CONSOLES: usize = 3;

/// Picks the fabric, has one of the nodes run the survey, and ends them all.
///
/// `on_round` is told how many rounds are done, and how many there are.
pub async fn run(
    mut launch: Launch,
    plan: &Plan,
    on_round: &mut dyn FnMut(usize, usize),
    stop: Pin<&mut impl Future<Output = ()>>,
) -> Result<Report, Error> {
    let report = conduct(&mut launch, plan, on_round, stop).await;
    launch.finish().await;
    report
}

async fn conduct(
    launch: &mut Launch,
    plan: &Plan,
    on_round: &mut dyn FnMut(usize, usize),
    mut stop: Pin<&mut impl Future<Output = ()>>,
) -> Result<Report, Error> {
    let fabric = &launch.choose(None)?[..1];
    let is_able = |&index: &usize| {
        launch.hosts[index].is_trusted && !launch.hosts[index].addresses(fabric).is_empty()
    };
    let consoles: Vec<_> = (0..launch.hosts.len()).filter(is_able).take(CONSOLES).collect();
    output::note(format_args!("surveying {} nodes on {}", launch.hosts.len(), fabric[0]));
    launch.start(fabric, &consoles).await;
    let member = |host: &Host| {
        let first = host
            .nodes
            .clone()
            .and_then(|nodes| nodes.first().copied().ok_or_else(Error::shut_down));
        (host.name.clone(), first.map(Into::into).map_err(|error| error.to_string()))
    };
    let members: Vec<_> = launch.hosts.iter().map(member).collect();

    let mut outcome = None;
    for &index in consoles.iter().filter(|&&index| members[index].1.is_ok()) {
        let job = Job::Survey(plan.clone().into(), members.clone());
        let show = |[done, total]: [usize; 2]| on_round(done, total);
        let mut result: Result<Report, _> = launch.hosts[index].run(job, show, stop.as_mut()).await;
        if let Ok(report) = &mut result {
            if index > 0 {
                let (name, first) = (&members[index].0, &members[0].0);
                report
                    .notes
                    .push(format!("the console ran on {name}, since {first} is off the fabric"));
            }
            if report.interrupted
                || report.nodes.iter().filter(|node| node.status != Status::Down).count() > 1
            {
                return result;
            }
        }
        outcome = outcome.or(Some(result));
    }
    outcome.unwrap_or_else(|| {
        let reason = members.iter().find_map(|(_, target)| target.as_ref().err());
        let cause = format!("no console starts on {}: {}", fabric[0], reason.map_or("", |r| r));
        Err(Error::new(ErrorKind::Device, cause))
    })
}
