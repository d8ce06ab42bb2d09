//! A rank other than 0. It tells rank 0 what goes wrong, and leaves the printing to it.

use std::{future::Future, io, net::SocketAddr, process::ExitCode, time::Duration};

use lnet::{Error, ErrorKind};
use tokio::{
    net::TcpStream,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    Survey,
    link::{Greeting, Hello, LONG, Link, Order, Outcome, SHORT},
    rank::Rank,
    slurm::Step,
};
use crate::{arguments::Common, output};

/// Slurm signals every task at once. Rank 0 gets this long to end its session with this node.
const GRACE: Duration = Duration::from_secs(3);
const REDIAL: Duration = Duration::from_millis(200);

pub(super) async fn run(
    step: &Step,
    common: Common,
    arguments: &Survey,
    stop: impl Future<Output = ()>,
) -> Result<ExitCode, Error> {
    if !arguments.nodes.is_empty() {
        output::note(
            "note: the step's first task surveys the named nodes, and this one does nothing",
        );
        return Ok(ExitCode::SUCCESS);
    }
    // Rank 0 says what is wrong with the plan.
    if step.is_spare || arguments.plan(step.nodes.iter()).is_err() {
        return Ok(ExitCode::SUCCESS);
    }
    let mut rank = Rank::new(common, true).await;
    let serve = async {
        let mut link = find_leader(step, arguments.arrival).await?;
        obey(&mut link, &mut rank, step, arguments).await.map_err(|error| {
            let cause = format!("rank 0 on {} left before the end: {error}", step.nodes[0]);
            Error::new(ErrorKind::ConnectionLost, cause)
        })
    };
    let result = tokio::select! {
        result = serve => result,
        () = async { stop.await; sleep(GRACE).await } => Ok(()),
    };
    rank.stop().await;
    match result {
        Ok(()) => Ok(ExitCode::SUCCESS),
        // With rank 0 gone, the next speaks for all. A failure's status could make Slurm end the step.
        Err(error) if step.index == 1 => Err(error),
        Err(_) => Ok(ExitCode::SUCCESS),
    }
}

async fn find_leader(step: &Step, patience: Duration) -> Result<Link, Error> {
    let (name, addresses) = (&step.nodes[0], step.addresses(0).await);
    if addresses.is_empty() {
        return Err(Error::new(
            ErrorKind::Unreachable,
            format!("rank 0's node {name} has no address"),
        )
        .with_fix("make its name resolve on the nodes, or put scontrol on their PATH"));
    }
    let mut dials = JoinSet::new();
    for address in addresses {
        for port in step.ports() {
            dials.spawn(dial(SocketAddr::new(address, port), Greeting::new(step)));
        }
    }
    let found = timeout(patience, dials.join_next()).await.ok().flatten().and_then(Result::ok);
    found.ok_or_else(|| {
        let ports: Vec<_> = step.ports().map(|port| port.to_string()).collect();
        let cause = format!("rank 0 on {name} did not answer within {patience:?}");
        Error::new(ErrorKind::TimedOut, cause).with_fix(format!(
            "check that lnet starts there, and that no firewall blocks the ports {}",
            ports.join(", ")
        ))
    })
}

/// Dials until this step's rank 0 answers. A port that another program holds is left alone.
async fn dial(address: SocketAddr, expected: Greeting) -> Link {
    loop {
        if let Ok(mut link) = TcpStream::connect(address).await.and_then(Link::new) {
            match link.receive::<Greeting>(SHORT).await {
                Ok(greeting) if greeting == expected => return link,
                Err(error) if error.kind() != io::ErrorKind::InvalidData => {}
                _ => break,
            }
        }
        sleep(REDIAL).await;
    }
    std::future::pending().await
}

async fn obey(link: &mut Link, rank: &mut Rank, step: &Step, arguments: &Survey) -> io::Result<()> {
    let offers = rank.offers().map_err(|error| error.to_string());
    link.send(&Hello { index: step.index, offers }).await?;
    loop {
        match link.receive(LONG).await? {
            Order::Start(fabric) => link.send(&rank.start(&fabric).await).await?,
            Order::Obey(consoles) => link.send(&rank.obey(&consoles)).await?,
            Order::Conduct(entries) => {
                let interrupted = async { drop(link.receive::<Order>(SHORT).await) };
                let report = rank.conduct(step, arguments, &entries, interrupted).await;
                let outcome: Outcome = report.map_err(|error| error.to_string());
                link.send(&outcome).await?;
            }
            Order::Interrupt => {}
            Order::Finish => return Ok(()),
        }
    }
}
