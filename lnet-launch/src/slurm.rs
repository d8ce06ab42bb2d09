//! Followers that are the tasks of a Slurm step. They dial rank 0 over the management network.

use std::{
    future::Future,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    process::ExitCode,
    time::Duration,
};

use lnet_core::{Error, ErrorKind};
use lnet_setup::Options;
use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    Launch, Step,
    channel::{Channel, SHORT},
    follower,
    launch::Host,
    message::{Hello, VERSION},
    rank::Rank,
};

/// Connections that have yet to say who they are, beyond one for each rank.
const STRANGERS: usize = 64;
/// How many ranks are vouched for, so that they can be consoles.
const VOUCHED: usize = 8;
/// Slurm signals every task at once. Rank 0 gets this long to end its session with the others.
const GRACE: Duration = Duration::from_secs(3);
const REDIAL: Duration = Duration::from_millis(200);

/// Rank 0 speaks first, so that nothing is sent to a stranger who holds the port.
#[derive(PartialEq, Serialize, Deserialize)]
struct Greeting {
    lnet_survey: u32,
    job: u64,
    step: u64,
}

impl Greeting {
    fn new(step: &Step) -> Self {
        Self { lnet_survey: VERSION, job: step.job, step: step.step }
    }
}

/// Whether `srun` started this very process, and not a script that has called it.
pub fn started_this_process() -> bool {
    std::env::var("SLURM_TASK_PID").is_ok_and(|pid| pid == std::process::id().to_string())
}

/// As rank 0: waits until every rank has said hello, or `arrival` is over.
pub async fn lead(
    step: &Step,
    options: Options,
    [arrival, hello_timeout]: [Duration; 2],
    stop: impl Future<Output = ()>,
) -> Result<Launch, Error> {
    let (listener, mut launch) = (listen(step)?, Launch::new(arrival));
    let late = Error::new(
        ErrorKind::TimedOut,
        format!("its rank did not reach rank 0 within {arrival:?}"),
    );
    launch.hosts = step.nodes.iter().map(|name| Host::absent(name, late.clone())).collect();
    launch.hosts[0] = launch.follow_here(&step.nodes[0], rank(options, false).await);
    tokio::select! {
        _ = timeout(arrival, gather(step, &mut launch.hosts, listener, hello_timeout)) => {}
        () = stop => {
            launch.finish().await;
            return Err(lnet_setup::interrupted_early());
        }
    }
    // Any host can say hello, and only one at the address that Slurm gave the rank is the job's own.
    let present =
        launch.hosts.iter_mut().enumerate().skip(1).filter(|(_, host)| !host.offers.is_empty());
    for (index, host) in present.take(VOUCHED) {
        host.is_trusted =
            step.addresses(index).await.into_iter().any(|it| Some(it) == host.management);
    }
    Ok(launch)
}

async fn gather(step: &Step, hosts: &mut [Host], listener: TcpListener, patience: Duration) {
    let (mut greeting, mut missing) = (JoinSet::new(), hosts.len() - 1);
    while missing > 0 {
        tokio::select! {
            accepted = listener.accept(), if greeting.len() < hosts.len() + STRANGERS => match accepted {
                Ok((stream, from)) => _ = greeting.spawn(timeout(patience, greet(stream, from.ip(), Greeting::new(step)))),
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
            Some(greeted) = greeting.join_next() => {
                if let Ok(Ok(Ok((channel, hello)))) = greeted
                    && let Some(host) = hosts.get_mut(hello.index).filter(|host| host.channel.is_none())
                {
                    *host = Host { is_trusted: false, ..Host::present(&host.name, channel, hello) };
                    missing -= 1;
                }
            }
        }
    }
}

async fn greet(
    stream: TcpStream,
    from: IpAddr,
    greeting: Greeting,
) -> io::Result<(Channel, Hello)> {
    let mut channel = Channel::over_tcp(stream)?;
    channel.send(&greeting).await?;
    let hello = channel.receive(SHORT).await?;
    Ok((channel, Hello { management: Some(from.to_canonical()), ..hello }))
}

/// As any other rank: obeys rank 0 until the run is over.
pub async fn follow(
    step: &Step,
    options: Options,
    arrival: Duration,
    stop: impl Future<Output = ()>,
) -> Result<ExitCode, Error> {
    let rank = rank(options, true).await;
    let serve = async {
        let mut channel = find_leader(step, arrival).await?;
        let obey = async {
            channel.send(&rank.hello(step.index)).await?;
            follower::obey(channel, rank).await
        };
        obey.await.map_err(|error| {
            let cause = format!("rank 0 on {} left before the end: {error}", step.nodes[0]);
            Error::new(ErrorKind::ConnectionLost, cause)
        })
    };
    let result = tokio::select! {
        result = serve => result,
        () = async { stop.await; sleep(GRACE).await } => Ok(()),
    };
    match result {
        // With rank 0 gone, the next speaks for all. A failure's status could make Slurm end the step.
        Err(error) if step.index == 1 => Err(error),
        _ => Ok(ExitCode::SUCCESS),
    }
}

async fn rank(options: Options, quiet: bool) -> Rank {
    let config = options.config();
    Rank::new(config, options, quiet).await
}

async fn find_leader(step: &Step, patience: Duration) -> Result<Channel, Error> {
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
async fn dial(address: SocketAddr, expected: Greeting) -> Channel {
    loop {
        if let Ok(mut channel) = TcpStream::connect(address).await.and_then(Channel::over_tcp) {
            match channel.receive::<Greeting>(SHORT).await {
                Ok(greeting) if greeting == expected => return channel,
                Err(error) if error.kind() != io::ErrorKind::InvalidData => {}
                _ => break,
            }
        }
        sleep(REDIAL).await;
    }
    std::future::pending().await
}

/// On every address, since a node's name need not mean here what it means to the others.
fn listen(step: &Step) -> Result<TcpListener, Error> {
    let bind = |port| {
        let (socket, any) = match Socket::new(Domain::IPV6, Type::STREAM, None) {
            Ok(socket) => {
                socket.set_only_v6(false).map(|()| (socket, Ipv6Addr::UNSPECIFIED.into()))?
            }
            Err(_) => {
                (Socket::new(Domain::IPV4, Type::STREAM, None)?, Ipv4Addr::UNSPECIFIED.into())
            }
        };
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&SocketAddr::new(any, port).into())?;
        socket.listen(4096)?;
        TcpListener::from_std(socket.into())
    };
    let mut failures = Vec::new();
    for port in step.ports() {
        match bind(port) {
            Ok(listener) => return Ok(listener),
            Err(error) => failures.push(format!("{port}: {error}")),
        }
    }
    let cause = format!("rank 0 can listen on none of its ports ({})", failures.join(", "));
    Err(Error::new(ErrorKind::PortInUse, cause)
        .with_fix("run it again, since each step has other ports"))
}
