//! Rank 0: it gathers the others, picks the fabric, and has the survey run.

use std::{
    collections::BTreeMap,
    future::Future,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::Pin,
    sync::Arc,
    time::Duration,
};

use lnet::{
    Error, ErrorKind, ProcessId,
    selftest::survey::{Report, Status},
};
use socket2::{Domain, Socket, Type};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    Survey,
    fabric::{self, Fabric, Offer},
    link::{Entry, Greeting, Hello, LONG, Link, Order, Outcome, SHORT},
    rank::Rank,
    slurm::Step,
};
use crate::{arguments::Common, output};

/// How many nodes are tried as the console, if each finds itself cut off from the rest.
const CONSOLES: usize = 3;
/// Connections that have yet to say who they are, beyond one for each rank.
const STRANGERS: usize = 64;

struct Leader<'a> {
    step: &'a Step,
    arguments: &'a Survey,
    rank: Rank,
    links: BTreeMap<usize, Link>,
    offers: BTreeMap<usize, Result<Vec<Offer>, String>>,
}

pub(super) async fn run(
    step: &Step,
    common: Common,
    arguments: &Survey,
    stop: impl Future<Output = ()>,
) -> Result<Report, Error> {
    if step.nodes.len() < 2 {
        return Err(Error::new(ErrorKind::InvalidInput, "this Slurm step has only one node")
            .with_fix("ask for more, as in `srun -N 8 lnet survey`, or name running nodes"));
    }
    arguments.plan(step.nodes.iter())?;
    let listener = listen(step)?;
    let rank = Rank::new(common, false).await;
    let offers = BTreeMap::from([(0, rank.offers().map_err(|error| error.to_string()))]);
    let mut leader = Leader { step, arguments, rank, links: BTreeMap::new(), offers };
    let mut stop = std::pin::pin!(stop);
    let report = tokio::select! {
        () = leader.gather(listener) => None,
        () = &mut stop => Some(Err(Error::new(ErrorKind::ShutDown, "interrupted before anything was measured"))),
    };
    let report = match report {
        Some(interrupted) => interrupted,
        None => leader.survey(stop).await,
    };
    leader.rank.stop().await;
    for link in leader.links.values_mut() {
        let _ = link.send(&Order::Finish).await;
    }
    report
}

impl Leader<'_> {
    /// Waits until every rank has said hello, or the time for that is over.
    async fn gather(&mut self, listener: TcpListener) {
        let count = self.step.nodes.len();
        let mut greeting = JoinSet::new();
        let mut over = std::pin::pin!(sleep(self.arguments.arrival));
        while self.offers.len() < count {
            tokio::select! {
                () = &mut over => return,
                accepted = listener.accept(), if greeting.len() < count + STRANGERS => match accepted {
                    Ok((stream, _)) => {
                        let hello = greet(stream, Greeting::new(self.step));
                        greeting.spawn(timeout(self.arguments.timeout, hello));
                    }
                    Err(_) => sleep(Duration::from_millis(100)).await,
                },
                Some(greeted) = greeting.join_next() => {
                    if let Ok(Ok(Ok((link, Hello { index, offers })))) = greeted
                        && index < count
                        && !self.offers.contains_key(&index)
                    {
                        self.links.insert(index, link);
                        self.offers.insert(index, offers);
                    }
                }
            }
        }
    }

    async fn survey(
        &mut self,
        mut stop: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<Report, Error> {
        let fabric = self.choose()?;
        let on_fabric = |offers: &Result<Vec<Offer>, String>| -> Vec<_> {
            let offers = offers.iter().flatten().filter(|offer| offer.fabric == fabric);
            offers.map(|offer| offer.address).collect()
        };
        let able = self.offers.iter().map(|(&index, offers)| (index, on_fabric(offers)));
        let able = able.filter(|(_, addresses)| !addresses.is_empty()).take(CONSOLES);
        let mut consoles = BTreeMap::new();
        for (index, addresses) in able.collect::<Vec<_>>() {
            if self.is_at_its_node(index).await {
                consoles.insert(index, addresses);
            }
        }
        output::note(format_args!("surveying {} nodes on {fabric}", self.step.nodes.len()));
        let entries = self.start(&fabric, &consoles).await;

        let mut outcome = None;
        for &index in consoles.keys().filter(|&&index| entries[index].is_ok()) {
            let result = self.conduct_on(index, &entries, stop.as_mut()).await;
            let is_final = result.as_ref().is_ok_and(|report| {
                let up = report.nodes.iter().filter(|node| node.status != Status::Down);
                report.interrupted || up.count() > 1
            });
            if is_final {
                return result;
            }
            outcome = outcome.or(Some(result));
        }
        outcome.unwrap_or_else(|| {
            let reason = entries.iter().find_map(|entry| entry.as_ref().err());
            let cause = format!("no console starts on {fabric}: {}", reason.map_or("", |r| r));
            Err(Error::new(ErrorKind::Device, cause))
        })
    }

    fn choose(&self) -> Result<Fabric, Error> {
        let able: Vec<_> = self.offers.values().flatten().map(Vec::as_slice).collect();
        let management: Vec<_> = self.links.values().filter_map(Link::peer).collect();
        if let Some(fabric) = fabric::choose(&able, &management) {
            return Ok(fabric);
        }
        // A wrong config is wrong on every rank.
        self.rank.offers()?;
        let names = &self.step.nodes;
        let cause = match (1..names.len()).find_map(|index| Some((index, self.excuse(index)?))) {
            Some((index, reason)) if able.len() < 2 => {
                format!("no other node can take part; {}: {reason}", names[index])
            }
            _ => "no subnet is common to half of the nodes; name the fabric, as in --networks 'o2ib(ib0)'".into(),
        };
        Err(Error::new(ErrorKind::Unreachable, cause))
    }

    /// Why a node has nothing to offer.
    fn excuse(&self, index: usize) -> Option<String> {
        match self.offers.get(&index) {
            Some(offers) => offers.as_ref().err().cloned(),
            None => {
                Some(format!("its rank did not reach rank 0 within {:?}", self.arguments.arrival))
            }
        }
    }

    /// Whether a rank has connected from the node that Slurm gave it. Any host can say hello, and
    /// only the job's own may become a console.
    async fn is_at_its_node(&self, index: usize) -> bool {
        let Some(link) = self.links.get(&index) else { return true };
        self.step.addresses(index).await.into_iter().any(|address| Some(address) == link.peer())
    }

    /// Has every rank start its test node, and then obey the `consoles`, whose PIDs are new.
    async fn start(
        &mut self,
        fabric: &Fabric,
        consoles: &BTreeMap<usize, Vec<IpAddr>>,
    ) -> Vec<Entry> {
        let excuse = |index| self.excuse(index).map_or(Ok(String::new()), Err);
        let mut entries: Vec<_> = (0..self.step.nodes.len()).map(excuse).collect();
        entries[0] = self.rank.start(fabric).await;
        self.order_all(Order::Start(fabric.clone()), &mut entries).await;
        let mut processes = Vec::new();
        for (&index, addresses) in consoles {
            if let Some(id) = entries[index].iter().find_map(|id| id.parse::<ProcessId>().ok()) {
                processes.extend(addresses.iter().map(|&address| (address, id.pid.get())));
            }
        }
        if entries[0].is_ok() {
            entries[0] = self.rank.obey(&processes);
        }
        self.order_all(Order::Obey(processes), &mut entries).await;
        entries
    }

    /// Gives the order, all at once, to the other ranks that have not failed yet.
    async fn order_all(&mut self, order: Order, entries: &mut [Entry]) {
        let order = Arc::new(order);
        let mut starting = JoinSet::new();
        for (index, mut link) in std::mem::take(&mut self.links) {
            if entries[index].is_err() {
                self.links.insert(index, link);
                continue;
            }
            let (order, patience) = (order.clone(), self.arguments.arrival);
            starting.spawn(async move {
                let ask = async {
                    link.send(&*order).await?;
                    link.receive::<Entry>(SHORT).await
                };
                let answer = timeout(patience, ask).await.unwrap_or_else(|late| Err(late.into()));
                (
                    index,
                    link,
                    answer.unwrap_or_else(|error| Err(format!("its rank is lost: {error}"))),
                )
            });
        }
        for (index, link, entry) in starting.join_all().await {
            self.links.insert(index, link);
            entries[index] = entry;
        }
    }

    async fn conduct_on(
        &mut self,
        index: usize,
        entries: &[Entry],
        stop: impl Future<Output = ()>,
    ) -> Result<Report, Error> {
        let Some(link) = self.links.get_mut(&index) else {
            return self.rank.conduct(self.step, self.arguments, entries, stop).await;
        };
        let delegate = async {
            link.send(&Order::Conduct(entries.to_vec())).await?;
            tokio::select! {
                outcome = link.receive::<Outcome>(LONG) => return outcome,
                () = stop => link.send(&Order::Interrupt).await?,
            }
            link.receive(LONG).await
        };
        let name = &self.step.nodes[index];
        let outcome = delegate.await.unwrap_or_else(|error| Err(error.to_string()));
        let mut report = outcome.map_err(|reason| {
            Error::new(ErrorKind::ConnectionLost, format!("the console on {name} failed: {reason}"))
        })?;
        report.notes.push(format!("the console ran on {name}, since rank 0 is off the fabric"));
        Ok(report)
    }
}

async fn greet(stream: TcpStream, greeting: Greeting) -> io::Result<(Link, Hello)> {
    let mut link = Link::new(stream)?;
    link.send(&greeting).await?;
    let hello = link.receive(SHORT).await?;
    Ok((link, hello))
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
