//! `peer`: each step to a peer in turn, from each NI that leads to it.

mod connect;
mod loss;
mod mtu;
mod neighbour;
mod probe;
mod through_kernel;
mod transfer;

use std::time::Duration;

use lnet_core::{Error, NetType, Nid, Node, Pid, PingReply, Target, driver::Interface};
use lnet_selftest::console::Console;
use lnet_setup::{
    Setup, identity, kernel,
    targets::{self, Named},
};

use crate::{Finding, Report, Status, System};

/// What has been found on the way so far.
#[derive(Default)]
pub(crate) struct PathCheck {
    pub(crate) steps: Vec<Finding>,
    pub(crate) mtu: Vec<Finding>,
    /// Whether large packets vanish on some way.
    pub(crate) has_black_hole: bool,
}

/// From one NI to a peer or gateway on its network.
pub(crate) struct Hop<'a> {
    pub(crate) setup: &'a Setup,
    pub(crate) node: &'a Node,
    pub(crate) ni: &'a Interface,
    pub(crate) to: Target,
    /// The IP router between them.
    pub(crate) router: Option<std::net::IpAddr>,
    pub(crate) timeout: Duration,
    sent_before: u64,
}

impl<'a> Hop<'a> {
    pub(crate) fn new(
        setup: &'a Setup,
        node: &'a Node,
        ni: &'a Interface,
        to: Target,
        timeout: Duration,
    ) -> Self {
        Self { setup, node, ni, to, router: None, timeout, sent_before: 0 }
    }

    pub(crate) fn is_o2ib(&self) -> bool {
        self.ni.nid().net().net_type() == NetType::O2IB
    }

    /// A driver sends no message before its handshake is complete.
    pub(crate) fn has_sent(&self) -> bool {
        self.node.statistics().sent_messages > self.sent_before
    }
}

/// A process that has answered.
struct Reached {
    reply: PingReply,
    /// The fix, if large packets vanish on the way.
    black_hole: Option<String>,
}

impl PathCheck {
    pub(crate) async fn walk(&mut self, setup: &Setup, named: Named, timeout: Duration) {
        match kernel::for_peers(setup, &[named], false, timeout).await {
            Ok(Some(kernel)) => self.walk_through_kernel(setup, &kernel, named, timeout).await,
            _ => self.walk_from_this_process(setup, named, timeout).await,
        }
    }

    /// The steps from a running node, to a process that obeys no other.
    pub(crate) async fn walk_from(
        &mut self,
        setup: &Setup,
        node: &Node,
        to: Target,
        timeout: Duration,
    ) {
        match node.interfaces().iter().find(|ni| ni.interface.nid().net() == to.nid.net()) {
            Some(ni) => {
                drop(self.path(Hop::new(setup, node, &ni.interface, to, timeout), &[]).await)
            }
            None => self.steps.push(Finding::unknown(format!(
                "route: the host that checks the paths is not on {}",
                to.nid.net()
            ))),
        }
    }

    pub(crate) fn into_report(self) -> Report {
        let mut report = Report::default();
        for (id, findings) in [("mtu", self.mtu), ("peer", self.steps)] {
            if !findings.is_empty() {
                report.add(id, findings);
            }
        }
        report
    }

    pub(crate) async fn walk_from_this_process(
        &mut self,
        setup: &Setup,
        named: Named,
        timeout: Duration,
    ) {
        for guess in named.guesses(setup) {
            let earlier = (self.steps.len(), self.mtu.len());
            let Some(reply) = self.target(setup, guess, timeout).await else { continue };
            self.other_rails(setup, &reply, timeout).await;
            if matches!(named, Named::Host { .. }) {
                let others = targets::shared(setup, &reply, &mut Vec::new());
                // A network that was only guessed at is no failure.
                self.steps.drain(..earlier.0);
                self.mtu.drain(..earlier.1);
                for other in others.into_iter().filter(|other| other.nid.net() != guess.nid.net()) {
                    self.target(setup, other, timeout).await;
                }
            }
            return;
        }
    }

    async fn target(
        &mut self,
        setup: &Setup,
        target: Target,
        timeout: Duration,
    ) -> Option<PingReply> {
        let gateways = setup.gateways(target.nid);
        let nis = match leading_to(setup, target, &gateways) {
            Ok(nis) => nis,
            Err(error) => {
                self.steps.push(failed("route", &error));
                return None;
            }
        };
        let mut answer = None;
        // One NI to a node, so that no other rail can hide a broken one.
        for ni in &nis {
            match start(setup, ni, target, false).await {
                Ok(node) => {
                    let hop = Hop::new(setup, &node, ni, target, timeout);
                    let first = self.steps.len();
                    let reply = self.path(hop, &gateways).await;
                    node.shutdown().await;
                    if reply.is_none() {
                        self.try_without_tos(setup, ni, target, timeout, first).await;
                    }
                    answer = answer.or(reply);
                }
                Err(error) => {
                    self.steps.push(failed(&format!("route: {} cannot start", ni.nid()), &error))
                }
            }
        }
        answer
    }

    /// If the peer answers without the config's `tos`, that replaces the failure in the steps from `first`.
    async fn try_without_tos(
        &mut self,
        setup: &Setup,
        ni: &Interface,
        to: Target,
        timeout: Duration,
        first: usize,
    ) {
        let Some((tos, plain)) = setup.without_tos(ni) else { return };
        let Ok(node) = start(&plain, ni, to, false).await else { return };
        let answers = node.locate(to, timeout).await.is_ok();
        node.shutdown().await;
        let failure = self.steps[first..].iter_mut().find(|step| step.status == Status::Fail);
        if let Some(step) = failure.filter(|_| answers) {
            *step = Finding::fail(
                format!(
                    "connect: the fabric drops packets with tos {tos} (DSCP {}): {to} answers only without it",
                    tos >> 2
                ),
                "set `tos` to a class that the switches carry, or let them carry this one",
            );
        }
    }

    /// A multi-rail peer's traffic also goes to its other NIDs on that network.
    async fn other_rails(&mut self, setup: &Setup, reply: &PingReply, timeout: Duration) {
        let (named, pid) = (reply.peer.nid, Some(reply.peer.pid));
        for &nid in reply.nids.iter().filter(|nid| nid.net() == named.net() && **nid != named) {
            let reaches = |ni: &Interface| ni.nid().net() == nid.net() && ni.shares_subnet(nid);
            if reply.multi_rail && setup.configured.iter().flatten().any(reaches) {
                let first = self.steps.len();
                self.target(setup, Target { nid, pid }, timeout).await;
                for step in
                    self.steps[first..].iter_mut().filter(|step| step.status == Status::Fail)
                {
                    step.found += &format!("; so the rail to {nid} carries nothing");
                }
            }
        }
    }

    async fn path(&mut self, whole: Hop<'_>, gateways: &[Nid]) -> Option<PingReply> {
        let Reached { reply, black_hole } = match gateways {
            [] => self.hop(Hop { ..whole }, "").await?,
            _ => self.through(&whole, gateways).await?,
        };
        // A kernel's selftest answers only PID 12345, which is not taken without need.
        let mut lustre = None;
        if reply.kernel && whole.node.pid() != Pid::LUSTRE {
            lustre = start(whole.setup, whole.ni, whole.to, true).await.ok();
        }
        let node = lustre.as_ref().unwrap_or(whole.node);
        if !whole.setup.host.has(reply.peer.nid.ip()) && black_hole.is_none() {
            self.steps.push(loss::check(&Hop { node, ..whole }, &reply).await);
        }
        self.steps.extend(
            transfer::check(
                &Console::new(node, "lnet-doctor", whole.timeout),
                &reply,
                whole.timeout,
                black_hole,
            )
            .await,
        );
        if let Some(node) = lustre {
            node.shutdown().await;
        }
        Some(reply)
    }

    /// The steps up to the ping, and the MTU. `role` goes before the far end's name.
    async fn hop(&mut self, mut hop: Hop<'_>, role: &str) -> Option<Reached> {
        let (to, name, own) = (hop.to, hop.ni.name(), hop.ni.nid());
        let is_here = hop.setup.host.has(to.nid.ip());
        let route = System::current().route(to.nid.ip(), Some(own.ip()), Some(name));
        hop.sent_before = hop.node.statistics().sent_messages;
        hop.router = route.and_then(|route| route.router);
        let way = match hop.router {
            _ if is_here => "on this host".into(),
            Some(router) => format!("beyond the IP router {router} on {name}"),
            None if hop.ni.shares_subnet(to.nid) => format!("in the subnet of {name}"),
            // Linux takes a destination with no route to be on the link that a socket is bound to.
            None => format!("outside the subnet of {name}, and no IP router leads to it"),
        };
        let route = self.steps.len();
        self.steps.push(Finding::ok(format!("route: {role}{to} is {way}; this end is {own}")));

        let (reply, packets) = tokio::join!(ping(hop.node, to, hop.timeout), async {
            if is_here {
                None
            } else {
                probe::largest_packet(hop.ni, to.nid.ip(), hop.timeout).await
            }
        });
        let is_on_link = !is_here && (hop.router.is_some() || hop.ni.shares_subnet(to.nid));
        let arp = if is_on_link { neighbour::ask(&hop).await } else { None };
        let is_silent = reply.as_ref().is_err_and(|_| !hop.has_sent());
        let misdirected = arp.as_ref().and_then(|arp| neighbour::judge(&hop, arp, is_silent));
        let misdirected =
            misdirected.or_else(|| neighbour::own_other_port(&hop).filter(|_| is_silent));
        if let Some(finding) = misdirected {
            self.steps.push(finding);
            reply.as_ref().ok()?;
        }
        let verdict = match is_here {
            true => None,
            false => Some(mtu::check(&hop, reply.as_ref().ok(), packets).await),
        };
        let black_hole = verdict.as_ref().filter(|verdict| verdict.loses_packets);
        let black_hole = black_hole.map(|verdict| verdict.finding.fix.clone());
        self.has_black_hole |= black_hole.is_some();
        self.mtu.extend(verdict.map(|verdict| verdict.finding));
        match reply {
            Ok(reply) => {
                let peer = reply.peer;
                self.steps.push(Finding::ok(format!(
                    "connect and handshake: {role}{peer} took the connection"
                )));
                self.steps.push(answered(&reply));
                Some(Reached { reply, black_hole })
            }
            Err(_)
                if !is_here
                    && hop.router.is_none()
                    && !hop.ni.shares_subnet(to.nid)
                    && packets.is_none() =>
            {
                self.steps[route] = Finding::fail(
                    format!("route: {role}{to} is {way}"),
                    format!(
                        "check the address, or: sudo ip route add {} via ROUTER dev {name}",
                        to.nid.ip()
                    ),
                );
                None
            }
            Err(error) => {
                let finding = connect::explain(&hop, &error, packets.is_some(), black_hole).await;
                self.steps.push(neighbour::with_candidates(&hop, finding, arp.is_some()));
                None
            }
        }
    }

    /// Each gateway as a hop of its own, and then the peer beyond them.
    async fn through(&mut self, whole: &Hop<'_>, gateways: &[Nid]) -> Option<Reached> {
        let (node, net, first) = (whole.node, whole.to.nid.net(), self.steps.len());
        let (mut working, mut black_hole) = (Vec::new(), None);
        for &nid in gateways.iter().filter(|nid| nid.net() == whole.ni.nid().net()) {
            let to = Target { nid, pid: None };
            let Some(reached) = self.hop(Hop { to, ..*whole }, "the gateway ").await else {
                continue;
            };
            node.check_gateways(whole.timeout).await;
            let route = node
                .routes()
                .into_iter()
                .find(|it| (it.route.net(), it.route.gateway()) == (net, nid));
            match route.and_then(|route| route.down) {
                Some(error) => self.steps.push(failed("route", &error)),
                None => working.push(nid.to_string()),
            }
            black_hole = black_hole.or(reached.black_hole);
        }
        if working.is_empty() {
            return None;
        }
        for step in self.steps[first..].iter_mut().filter(|step| step.status == Status::Fail) {
            step.status = Status::Warn;
        }
        let (to, working) = (whole.to, working.join(", "));
        self.steps.push(Finding::ok(format!("route: {to} is beyond {working}")));
        match ping(node, to, whole.timeout).await {
            Ok(reply) => {
                self.steps.push(answered(&reply));
                Some(Reached { reply, black_hole })
            }
            Err(error) => {
                let back = whole.ni.nid().net();
                self.steps.push(Finding::fail(
                    format!(
                        "ping: {working} answers and forwards, but {to} beyond it does not answer \
                         ({}); it is down, or has no route back to {back}",
                        error.cause()
                    ),
                    format!("run `lnet doctor {to}` on the gateway, and look for {back} in `lnet route show` on the peer"),
                ));
                None
            }
        }
    }
}

/// The NIs on the network of the target or of its gateways: those in its subnet, or else one.
fn leading_to(setup: &Setup, target: Target, gateways: &[Nid]) -> Result<Vec<Interface>, Error> {
    let all = setup.interfaces_for(&[target])?;
    let mut nis = Vec::new();
    for &hop in if gateways.is_empty() { std::slice::from_ref(&target.nid) } else { gateways } {
        let on_net = || all.iter().filter(|ni| ni.nid().net() == hop.net());
        let routed = setup.host.reaching(hop).ok().map(|ni| ni.nid());
        let mut fitting: Vec<_> = on_net().filter(|ni| ni.shares_subnet(hop)).collect();
        if fitting.is_empty() {
            fitting.extend(on_net().min_by_key(|ni| Some(ni.nid()) != routed));
        }
        fitting.retain(|ni| !nis.contains(*ni));
        nis.extend(fitting.into_iter().cloned());
    }
    if nis.is_empty() {
        let net = target.nid.net();
        let cause = format!("this host has no NI that can start on {net}, and no route to it");
        let fix = format!("add {net}(INTERFACE) to networks, or routes=\"{net} GATEWAY\"");
        return Err(Error::new(lnet_core::ErrorKind::NoRoute, cause).with_fix(fix));
    }
    Ok(nis)
}

/// It does not listen, unless a kernel needs PID 12345 and that is safe to take.
async fn start(
    setup: &Setup,
    ni: &Interface,
    target: Target,
    for_kernel: bool,
) -> Result<Node, Error> {
    let needs_12345 = for_kernel || ni.nid().net().net_type() == NetType::O2IB;
    identity::start_client(setup, std::slice::from_ref(ni), &[target], |_| needs_12345).await
}

/// The first ping pays for the connection.
async fn ping(node: &Node, target: Target, timeout: Duration) -> Result<PingReply, Error> {
    let first = node.locate(target, timeout).await?;
    node.ping(first.peer, timeout).await
}

fn answered(reply: &PingReply) -> Finding {
    let kind = if reply.kernel { ", a kernel LNet," } else { "" };
    Finding::ok(format!(
        "ping: {}{kind} answered in {} µs",
        reply.peer,
        reply.round_trip.as_micros()
    ))
}

/// A step that failed with the node's own account of it.
pub fn failed(step: &str, error: &Error) -> Finding {
    Finding::fail(format!("{step}: {}", error.cause()), error.fix().unwrap_or_default())
}
