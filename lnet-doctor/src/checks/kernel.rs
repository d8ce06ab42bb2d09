//! `kernel-*`: the state of this host's kernel LNet.

use lnet_config::{Config, ConfigError, Host, Plan, fold_names};
use lnet_kernel::{Ni, PeerNi, State};

use crate::{Finding, Report, Status};

const FULL_HEALTH: u16 = 1000;
/// Any burst leaves a short queue. One of more than this many times the credits is a shortage.
const LONG_QUEUE: u32 = 2;

/// A running kernel LNet.
pub struct KernelLnet {
    /// What it is doing.
    pub state: State,
    /// The config that it should follow.
    pub files: Result<Config, ConfigError>,
}

impl KernelLnet {
    /// Adds its checks to `report`.
    pub fn check(&self, host: &Host, report: &mut Report) {
        let state = &self.state;
        report.add("kernel-nis", state.nis.iter().map(ni));
        report.add(
            "kernel-health",
            or_fine(health(state), "every NI and every peer NI has full health"),
        );
        report.add("kernel-routes", or_fine(routes(state), "it has no route"));
        report.add(
            "kernel-credits",
            or_fine(
                credits(state),
                "no message is waiting for a credit, and no long queue has formed",
            ),
        );
        // An interface that is down is no fault of the files, and other checks name it.
        let host = Host::new(
            host.interfaces().iter().map(|link| link.clone().with_up(true).with_carrier(true)),
        );
        let findings =
            match self.files.as_ref().map_err(Clone::clone).and_then(|files| files.plan(&host)) {
                Ok(plan) => differences(state, &plan),
                Err(error) => vec![Finding::warn(
                    format!("the config files do not work on this host: {}", error.summary()),
                    "correct them before the next start; `lnet config check FILE` shows the line",
                )],
            };
        report.add(
            "kernel-config",
            or_fine(
                findings,
                "its NIs, routes, credits and forwarding are as the config files say",
            ),
        );
    }
}

fn or_fine(findings: Vec<Finding>, fine: &str) -> Vec<Finding> {
    if findings.is_empty() { vec![Finding::ok(fine)] } else { findings }
}

fn ni(Ni { nid, interface, is_up, .. }: &Ni) -> Finding {
    match is_up {
        true => Finding::ok(format!("{nid} on {interface} is up")),
        false => Finding::fail(
            format!("{nid} on {interface} is down"),
            format!("see the `link` check, and `dmesg | grep -i -e lnet -e {interface}`"),
        ),
    }
}

fn peer_nis(state: &State) -> impl Iterator<Item = &PeerNi> {
    state.peers.iter().flat_map(|peer| &peer.nis)
}

/// A server has thousands of peers, so they share one finding.
fn names<'a>(nis: impl IntoIterator<Item = &'a PeerNi>) -> String {
    fold_names(nis.into_iter().map(|ni| ni.nid.to_string()))
}

fn health(state: &State) -> Vec<Finding> {
    let own = |ni: &Ni| {
        Finding::warn(
            format!(
                "{} has a health of {} out of 1000, after {} failed sends",
                ni.nid, ni.health, ni.errors
            ),
            "see the `link` and `counters` checks; it recovers by itself once its pings succeed",
        )
    };
    let mut findings: Vec<_> =
        state.nis.iter().filter(|ni| ni.health < FULL_HEALTH).map(own).collect();
    let lowered = || peer_nis(state).filter(|ni| ni.health < FULL_HEALTH);
    if let Some(worst) = lowered().min_by_key(|ni| ni.health) {
        findings.push(Finding::warn(
            format!(
                "sends to {} have failed, which lowered a health to {} out of 1000",
                names(lowered()),
                worst.health
            ),
            format!("run `lnet doctor {}`", worst.nid),
        ));
    }
    findings
}

fn routes(state: &State) -> Vec<Finding> {
    let mut nets: Vec<_> = state.routes.iter().map(|route| route.net).collect();
    nets.sort();
    nets.dedup();
    let judge = |net| {
        let (up, down): (Vec<_>, Vec<_>) =
            state.routes.iter().filter(|route| route.net == net).partition(|route| route.is_up);
        let Some(first) = down.first() else {
            return Finding::ok(format!("each route to {net} is up"));
        };
        let (status, effect) = match up.len() {
            0 => (Status::Fail, format!("so {net} cannot be reached")),
            count => (Status::Warn, format!("which leaves {count} of {}", count + down.len())),
        };
        let gateways = fold_names(down.iter().map(|route| route.gateway.to_string()));
        Finding::new(status, format!("the route to {net} through {gateways} is down, {effect}"))
            .with_fix(format!(
                "run `lnet doctor {}`, and check that it forwards to {net}",
                first.gateway
            ))
    };
    nets.into_iter().map(judge).collect()
}

fn credits(state: &State) -> Vec<Finding> {
    let queue = |free: i32| free.min(0).unsigned_abs();
    let is_short =
        |[now, fewest]: [i32; 2], credits: u32| now < 0 || queue(fewest) > LONG_QUEUE * credits;
    let words = |[now, fewest]: [i32; 2]| {
        format!("{} messages are waiting, and up to {} have waited", queue(now), queue(fewest))
    };
    let mut findings = Vec::new();
    for ni in &state.nis {
        if let Some(free) = ni.free_credits.filter(|&free| is_short(free, ni.credits)) {
            let found =
                format!("{} runs out of its {} credits: {}", ni.nid, ni.credits, words(free));
            findings.push(Finding::warn(found, "raise `credits` in the driver's module options"));
        }
    }
    let short = || peer_nis(state).filter(|ni| is_short(ni.free_credits, ni.credits));
    if let Some(worst) = short().min_by_key(|ni| ni.free_credits) {
        findings.push(Finding::warn(
            format!(
                "the credits for {} run out: of {} for {}, {}",
                names(short()),
                worst.credits,
                worst.nid,
                words(worst.free_credits)
            ),
            format!(
                "if `lnet doctor {}` finds the path sound, raise `peer_credits` on both hosts",
                worst.nid
            ),
        ));
    }
    for (size, fewest) in state.fewest_buffers.iter().filter(|&&(_, fewest)| fewest < 0) {
        findings.push(Finding::warn(
            format!(
                "the router has run out of {size} buffers: up to {} messages waited",
                queue(*fewest)
            ),
            format!("raise `{size}_router_buffers`"),
        ));
    }
    findings
}

fn differences(state: &State, plan: &Plan) -> Vec<Finding> {
    let route = |net, gateway| format!("the route to {net} through {gateway}");
    let ni = |nid| format!("the NI {nid}");
    let forwarding = |is_on: bool| is_on.then(|| "forwarding".to_owned());
    let running = state
        .nis
        .iter()
        .map(|it| ni(it.nid))
        .chain(state.routes.iter().map(|it| route(it.net, it.gateway)));
    let running: Vec<_> = running.chain(forwarding(state.forwarding)).collect();
    let written = plan
        .nis()
        .iter()
        .map(|it| ni(it.nid))
        .chain(plan.routes().map(|it| route(it.net(), it.gateway())));
    let written: Vec<_> = written.chain(forwarding(plan.forwarding())).collect();

    let mut findings = Vec::new();
    for item in written.iter().filter(|item| !running.contains(item)) {
        let found = format!("{item} is in the config files, but the kernel lacks it");
        findings.push(Finding::warn(found, "add it with lnetctl, or take it out of the files"));
    }
    for item in running.iter().filter(|item| !written.contains(item)) {
        let found =
            format!("the kernel has {item}, but the config files lack it, so a restart loses it");
        findings
            .push(Finding::warn(found, "add it to the files, as with `lnetctl export --backup`"));
    }
    let mut differs = |what: String, running: u32, written: Option<u32>| {
        if let Some(written) = written.filter(|&written| written != running) {
            let found =
                format!("{what} is {running} in the kernel, and {written} in the config files");
            findings.push(Finding::warn(found, "restart LNet to apply the files, or correct them"));
        }
    };
    for written in plan.nis() {
        if let Some(running) = state.nis.iter().find(|running| running.nid == written.nid) {
            let (nid, tcp, o2ib) = (running.nid, written.tcp(), written.o2ib());
            differs(
                format!("peer_credits of {nid}"),
                running.peer_credits,
                tcp.peer_credits.or(o2ib.peer_credits),
            );
            differs(format!("credits of {nid}"), running.credits, tcp.credits.or(o2ib.credits));
        }
    }
    let discovery = plan.config().lnet().discovery_disabled != Some(true);
    differs("discovery".into(), state.discovery.into(), Some(discovery.into()));
    findings
}
