//! The steps to a kernel peer, which this host's kernel LNet takes.

use std::time::Duration;

use lnet_core::{Error, Nid, Pid, PingReply, Target};
use lnet_kernel::Kernel;
use lnet_selftest::{KernelConsole, console::Console};
use lnet_setup::{Setup, identity, kernel, targets::Named};

use super::{Hop, PathCheck, failed, mtu, probe, transfer};
use crate::{Finding, Status, System};

impl PathCheck {
    pub(super) async fn walk_through_kernel(
        &mut self,
        setup: &Setup,
        kernel: &Kernel,
        named: Named,
        timeout: Duration,
    ) {
        let targets = match kernel::targets(kernel, &[named], timeout).await {
            Ok(targets) => targets,
            Err(error) => return self.explain_silence(setup, named, &error, timeout).await,
        };
        for target in targets {
            if !self.route(kernel, target.nid).await {
                continue;
            }
            let named = Named::Nid(target);
            match kernel::ping_each(kernel, &[named], timeout).await.remove(0) {
                Ok(reply) => self.transfer(setup, kernel, &reply, timeout).await,
                Err(error) if is_local(kernel, target.nid) => {
                    self.explain_silence(setup, named, &error, timeout).await
                }
                Err(error) => self.steps.push(failed("ping", &error)),
            }
        }
    }

    /// Returns whether the kernel has a way to `nid`.
    async fn route(&mut self, kernel: &Kernel, nid: Nid) -> bool {
        let net = nid.net();
        if is_local(kernel, nid) {
            self.steps.push(Finding::ok(format!(
                "route: this host's kernel is on {net}, and takes these steps"
            )));
            return true;
        }
        let finding = match kernel::call(kernel, Kernel::state).await {
            Ok(state) => {
                let routes: Vec<_> = state.routes.iter().filter(|route| route.net == net).collect();
                match (routes.iter().find(|route| route.is_up), routes.first()) {
                    (Some(route), _) => Finding::ok(format!(
                        "route: this host's kernel reaches {net} through {}",
                        route.gateway
                    )),
                    (None, Some(route)) => Finding::fail(
                        format!("route: each of the kernel's routes to {net} is down"),
                        format!(
                            "run `lnet doctor {}`, and check that it forwards to {net}",
                            route.gateway
                        ),
                    ),
                    (None, None) => Finding::fail(
                        format!("route: this host's kernel has no NI on {net}, and no route to it"),
                        format!("check the NID, or: lnetctl route add --net {net} --gateway NID"),
                    ),
                }
            }
            Err(error) => failed("route", &error),
        };
        let has_way = finding.status == Status::Ok;
        self.steps.push(finding);
        has_way
    }

    /// The kernel says little about a failed ping, so this process looks for the cause.
    async fn explain_silence(
        &mut self,
        setup: &Setup,
        named: Named,
        error: &Error,
        timeout: Duration,
    ) {
        let mut own = Self::default();
        own.walk_from_this_process(setup, named, timeout).await;
        let is_cause =
            |step: &Finding| step.status == Status::Fail && !step.found.starts_with("handshake");
        self.steps.extend(own.steps.into_iter().filter(is_cause));
        self.steps.push(failed("ping", error));
        self.mtu.extend(own.mtu);
        self.has_black_hole |= own.has_black_hole;
    }

    async fn transfer(
        &mut self,
        setup: &Setup,
        kernel: &Kernel,
        reply: &PingReply,
        timeout: Duration,
    ) {
        let (nid, micros) = (reply.peer.nid, reply.round_trip.as_micros());
        self.steps.push(Finding::ok(format!(
            "ping: {} answered this host's kernel in {micros} µs",
            reply.peer
        )));
        let node = match identity::start_idle(setup).await {
            Ok(node) => node,
            Err(error) => return self.steps.push(failed("small transfer", &error)),
        };
        let mut black_hole = None;
        if let Some(ni) = &setup
            .host
            .reaching(nid)
            .ok()
            .filter(|_| is_local(kernel, nid) && !setup.host.has(nid.ip()))
        {
            let to = Target { nid, pid: Some(Pid::LUSTRE) };
            let mut hop = Hop::new(setup, &node, ni, to, timeout);
            let route = System::current().route(nid.ip(), Some(ni.nid().ip()), Some(ni.name()));
            hop.router = route.and_then(|route| route.router);
            let verdict =
                mtu::check(&hop, Some(reply), probe::largest_packet(ni, nid.ip(), timeout).await)
                    .await;
            black_hole = verdict.loses_packets.then(|| verdict.finding.fix.clone());
            self.has_black_hole |= verdict.loses_packets;
            self.mtu.push(verdict.finding);
        }
        // The doctor changes nothing, so it does not load the module.
        if !kernel.has_selftest() {
            let finding = Finding::unknown(
                "small and large transfer: not tried, because lnet_selftest is not loaded",
            );
            return self.steps.push(finding.with_fix("run `modprobe lnet_selftest` on both hosts"));
        }
        match KernelConsole::start(kernel, false).await {
            Ok(session) => {
                let console = Console::new(&node, "", timeout).through(Some(session.clone()));
                self.steps.extend(transfer::check(&console, reply, timeout, black_hole).await);
                session.end().await;
            }
            Err(error) => self.steps.push(transfer::not_tried(&error)),
        }
    }
}

fn is_local(kernel: &Kernel, nid: Nid) -> bool {
    kernel.nids().iter().any(|own| own.net() == nid.net())
}
