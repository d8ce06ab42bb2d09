//! The leader's side: the hosts of one run, and the orders that it gives them.

use std::{future::Future, net::IpAddr, time::Duration};

use lnet_core::{Error, ErrorKind, ProcessId};
use lnet_setup::output;
use serde::de::DeserializeOwned;
use tokio::{task::JoinSet, time::timeout};

use crate::{
    channel::{Channel, LONG, SHORT},
    fabric::{self, Fabric, Offer},
    follower,
    message::{self, Hello, Job, News, Order},
    rank::Rank,
};

/// How long the followers get to end by themselves.
const FAREWELL: Duration = Duration::from_secs(5);

/// The hosts on which followers have been started.
pub struct Launch {
    pub(crate) hosts: Vec<Host>,
    /// How long a follower may take to answer.
    patience: Duration,
    /// The tasks that stand for followers: the one in this process, and each ssh.
    pub(crate) tasks: JoinSet<()>,
}

pub(crate) struct Host {
    pub(crate) name: String,
    /// Its node on each network that was started, or why it cannot take part.
    pub(crate) nodes: Result<Vec<ProcessId>, Error>,
    /// Whether it may be a console. Any host can say hello to rank 0 of a Slurm step.
    pub(crate) is_trusted: bool,
    pub(crate) channel: Option<Channel>,
    pub(crate) offers: Vec<Offer>,
    /// Its address on the network over which it was launched.
    pub(crate) management: Option<IpAddr>,
}

impl Host {
    pub(crate) fn absent(name: &str, reason: Error) -> Self {
        let (channel, offers, management) = Default::default();
        Self {
            name: name.into(),
            nodes: Err(reason),
            is_trusted: false,
            channel,
            offers,
            management,
        }
    }

    pub(crate) fn present(name: &str, channel: Channel, hello: Hello) -> Self {
        let Hello { offers, management, .. } = hello;
        let (nodes, offers) = match offers {
            Ok(offers) => (Ok(Vec::new()), offers),
            Err(reason) => (Err(reason.into()), Vec::new()),
        };
        Self {
            name: name.into(),
            nodes,
            is_trusted: true,
            channel: Some(channel),
            offers,
            management,
        }
    }

    /// Its addresses on any of these networks.
    pub(crate) fn addresses(&self, fabrics: &[Fabric]) -> Vec<IpAddr> {
        let offers = self.offers.iter().filter(|offer| fabrics.contains(&offer.fabric));
        offers.map(|offer| offer.address).collect()
    }

    /// Every address that it could have started a node on, or was reached at.
    pub(crate) fn all_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.offers.iter().map(|offer| offer.address).chain(self.management)
    }

    /// Has its follower do `job`. When `stop` ends, the follower is asked to finish early.
    pub(crate) async fn run<P: DeserializeOwned, T: DeserializeOwned>(
        &mut self,
        job: Job,
        mut on_progress: impl FnMut(P),
        stop: impl Future<Output = ()>,
    ) -> Result<T, Error> {
        let Some(channel) = &mut self.channel else {
            return Err(self.nodes.clone().err().unwrap_or_else(Error::shut_down));
        };
        let follow = async {
            let (mut stop, mut has_stopped) = (std::pin::pin!(stop), false);
            channel.send(&Order::Run(job)).await?;
            loop {
                tokio::select! {
                    news = channel.receive(LONG) => match news? {
                        News::Progress(progress) => on_progress(progress),
                        News::Done(result) => return Ok::<_, std::io::Error>(result),
                    },
                    () = &mut stop, if !has_stopped => {
                        has_stopped = true;
                        channel.send(&Order::Interrupt).await?;
                    }
                }
            }
        };
        let lost = |error| {
            Error::new(
                ErrorKind::ConnectionLost,
                format!("the node on {} is lost: {error}", self.name),
            )
        };
        Ok(follow.await.map_err(lost)??)
    }

    /// Gives an order whose answer is the host's nodes.
    async fn order(mut self, order: Order, patience: Duration) -> Self {
        let Some(channel) = self.channel.as_mut().filter(|_| self.nodes.is_ok()) else {
            return self;
        };
        let ask = async {
            channel.send(&order).await?;
            channel.receive::<Result<_, message::Failure>>(SHORT).await
        };
        self.nodes = match timeout(patience, ask).await.unwrap_or_else(|late| Err(late.into())) {
            Ok(nodes) => nodes.map_err(Error::from),
            Err(error) => {
                self.channel = None;
                Err(Error::new(ErrorKind::ConnectionLost, format!("its node is lost: {error}")))
            }
        };
        self
    }
}

impl Launch {
    pub(crate) fn new(patience: Duration) -> Self {
        Self { hosts: Vec::new(), patience, tasks: JoinSet::new() }
    }

    /// Gives this host, with a follower that runs in this process.
    pub(crate) fn follow_here(&mut self, name: &str, rank: Rank) -> Host {
        let hello = rank.hello(0);
        let (near, far) = Channel::pair();
        self.tasks.spawn(async move { drop(follower::obey(far, rank).await) });
        Host::present(name, near, hello)
    }

    /// The network to test, followed by those that share its subnet, such as tcp beside o2ib. With
    /// a `console`, only that host's networks count.
    pub(crate) fn choose(&self, console: Option<usize>) -> Result<Vec<Fabric>, Error> {
        if let Some(Err(error)) = console.map(|index| &self.hosts[index].nodes) {
            return Err(error.clone());
        }
        let is_usable = |offer: &&Offer| {
            console.is_none_or(|index| {
                self.hosts[index].offers.iter().any(|it| it.fabric == offer.fabric)
            })
        };
        let able = self.hosts.iter().filter(|host| host.nodes.is_ok());
        let able: Vec<Vec<_>> =
            able.map(|host| host.offers.iter().filter(is_usable).cloned().collect()).collect();
        let management: Vec<_> = self.hosts.iter().filter_map(|host| host.management).collect();
        let fabrics = fabric::choose(&able, &management);
        if !fabrics.is_empty() {
            return Ok(fabrics);
        }
        let absent =
            self.hosts.iter().find_map(|host| Some((&host.name, host.nodes.as_ref().err()?)));
        Err(match absent {
            // A wrong config is wrong on every host.
            Some((_, error)) if able.is_empty() && error.kind() == ErrorKind::Config => {
                error.clone()
            }
            Some((name, error)) if able.len() < 2 => Error::new(
                ErrorKind::Unreachable,
                format!("fewer than two nodes can take part; {name}: {error}"),
            ),
            _ => Error::new(ErrorKind::Unreachable, "no subnet is common to half of the nodes")
                .with_fix("name the fabric, as in --networks 'o2ib(ib0)'"),
        })
    }

    /// Warns if `fabrics` are the management network only because the console is on no other.
    pub(crate) fn warn_of_management(&self, fabrics: &[Fabric]) {
        let is_management =
            |host: &Host| host.management.is_some_and(|it| host.addresses(fabrics).contains(&it));
        let has_another = |host: &Host| host.offers.iter().any(|it| !fabrics.contains(&it.fabric));
        if self.hosts.iter().any(|host| is_management(host) && has_another(host)) {
            output::warn(&[format!(
                "{} is the network that ssh uses. If the fabric is another, name a client on it with --from",
                fabrics[0]
            )]);
        }
    }

    /// Has every host start its node, and then obey the nodes of the `consoles`.
    pub(crate) async fn start(&mut self, fabrics: &[Fabric], consoles: &[usize]) {
        self.order_all(Order::Start(fabrics.into())).await;
        let mut processes = Vec::new();
        for host in consoles.iter().map(|&index| &self.hosts[index]) {
            if let Some(node) = host.nodes.iter().flatten().next() {
                processes
                    .extend(host.addresses(fabrics).into_iter().map(|ip| (ip, node.pid.get())));
            }
        }
        self.order_all(Order::Obey(processes)).await;
    }

    async fn order_all(&mut self, order: Order) {
        let start = |host: Host| tokio::spawn(host.order(order.clone(), self.patience));
        for task in std::mem::take(&mut self.hosts).into_iter().map(start).collect::<Vec<_>>() {
            self.hosts.push(task.await.expect("an order neither panics nor is cancelled"));
        }
    }

    /// Ends every follower, and waits for those that this process started.
    pub(crate) async fn finish(mut self) {
        let end = async {
            for mut channel in self.hosts.drain(..).filter_map(|host| host.channel) {
                let _ = channel.send(&Order::Finish).await;
            }
            while self.tasks.join_next().await.is_some() {}
        };
        let _ = timeout(FAREWELL, end).await;
        self.tasks.shutdown().await;
    }
}
