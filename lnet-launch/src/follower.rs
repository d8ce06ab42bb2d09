//! Carries out the leader's orders. It tells the leader what goes wrong, and prints nothing.

use std::{future::Future, io};

use lnet_core::Error;
use lnet_doctor::Inspector;
use lnet_survey::Member;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::{
    channel::{Channel, LONG, SHORT},
    message::{Failure, Job, News, Order},
    rank::Rank,
};

/// Fails if the leader leaves without saying so.
pub(crate) async fn obey(mut channel: Channel, mut rank: Rank) -> io::Result<()> {
    let result = take_orders(&mut channel, &mut rank).await;
    rank.stop().await;
    result
}

async fn take_orders(channel: &mut Channel, rank: &mut Rank) -> io::Result<()> {
    loop {
        match channel.receive(LONG).await? {
            Order::Start(fabrics) => {
                channel.send(&rank.start(&fabrics).await.map_err(Failure::from)).await?
            }
            Order::Obey(consoles) => {
                channel.send(&rank.obey(&consoles).map_err(Failure::from)).await?
            }
            Order::Run(job) => report_on(channel, rank, job).await?,
            Order::Interrupt => {}
            Order::Finish => return Ok(()),
        }
    }
}

async fn report_on(channel: &mut Channel, rank: &Rank, job: Job) -> io::Result<()> {
    let ((progress, mut news), (interrupt, interrupted)) =
        (mpsc::unbounded_channel(), oneshot::channel::<()>());
    let mut interrupt = Some(interrupt);
    let mut work = std::pin::pin!(run(rank, job, progress, async { drop(interrupted.await) }));
    loop {
        tokio::select! {
            biased;
            Some(progress) = news.recv() => channel.send(&News::<Value, ()>::Progress(progress)).await?,
            result = &mut work => return channel.send(&News::<(), _>::Done(result.map_err(Failure::from))).await,
            _ = channel.receive::<Order>(SHORT), if interrupt.is_some() => interrupt = None,
        }
    }
}

async fn run(
    rank: &Rank,
    job: Job,
    progress: mpsc::UnboundedSender<Value>,
    stop: impl Future<Output = ()>,
) -> Result<Value, Error> {
    fn value(result: impl Serialize) -> Value {
        json!(result)
    }
    match job {
        Job::Survey(plan, members) => {
            let members: Vec<_> =
                members.into_iter().map(|(name, target)| Member { name, target }).collect();
            let tell = |done, total| drop(progress.send(value([done, total])));
            lnet_survey::run(rank.node()?.1, &plan, &members, tell, stop).await.map(value)
        }
        Job::Selftest(mut plan) => {
            let (setup, node) = rank.node()?;
            plan.inspector = Some(Inspector::new(setup));
            let tell = |news| drop(progress.send(value(news)));
            lnet_report::run(node, &plan, tell, stop).await.map(value)
        }
        Job::Examine => lnet_doctor::examine_host(rank.config()?).await.map(value),
        Job::Visit { hosts, timeout } => {
            let (setup, node) = rank.node()?;
            tokio::select! {
                reports = lnet_doctor::examine_paths(setup, node, hosts, timeout) => Ok(value(reports)),
                () = stop => Err(Error::shut_down()),
            }
        }
    }
}
