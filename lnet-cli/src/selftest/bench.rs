//! Finding the nodes of a selftest, and starting this process's own.

use std::time::Duration;

use lnd_shm::ShmDriver;
use lnet_core::{Error, ErrorKind, NetType, Nid, Node, Target, driver::Interface};
use lnet_doctor::Inspector;
use lnet_kernel::Kernel;
use lnet_report::{Plan, Skipped};
use lnet_selftest::console::Console;
use lnet_setup::{
    Setup, host, identity, kernel,
    targets::{self, Named, one_per_network},
};

use crate::companion::Companion;

/// What a selftest runs on.
pub(super) struct Bench {
    pub(super) node: Node,
    pub(super) nis: Vec<Interface>,
    pub(super) companion: Option<Companion>,
    pub(super) skipped: Vec<Skipped>,
}

pub(super) async fn on_this_host(mut setup: Setup, plan: &mut Plan) -> Result<Bench, Error> {
    let rdma = setup.host.o2ib();
    let nis = match &setup.configured {
        Some(nis) => nis.clone(),
        None => rdma.iter().map(|nis| nis[0].clone()).chain([setup.host.loopback()?]).collect(),
    };
    let mut skipped = Vec::new();
    for (driver, problem) in [(NetType::O2IB, rdma.err()), (NetType::TCP, None)] {
        if nis.iter().all(|ni| ni.nid().net().net_type() != driver) {
            let reason =
                problem.map_or("it is not among the configured networks".into(), |e| e.to_string());
            skipped.push(Skipped::new(driver, reason));
        }
    }
    // Whoever names networks, or asks for all of them in one run, wants those measured.
    if setup.configured.is_none() && !plan.all_rails {
        let problem = match setup.config.lnet().shm {
            Some(false) => Some("the config turns it off".into()),
            _ => ShmDriver::check_host().err().map(|error| error.to_string()),
        };
        setup.tests_shm = problem.is_none();
        skipped.extend(problem.map(|reason| Skipped::new("shm", reason)));
    }
    let setup = &setup;
    identity::check_listens(setup, &nis)?;
    // This process starts first, so that a network which cannot start is reported once.
    let node = identity::start_client(setup, &nis, &[], |_| false).await?;
    let companion = Companion::start(setup, &nis).await?;
    plan.servers = one_per_network(node.nids(), Some(companion.pid));
    Ok(Bench { node, nis, companion: Some(companion), skipped })
}

pub(super) async fn against_peers(
    setup: &Setup,
    servers: &[Named],
    clients: &[Named],
    plan: &mut Plan,
) -> Result<Bench, Error> {
    let mut skipped = Vec::new();
    plan.servers = expand(setup, servers, plan.timeout, &mut skipped).await?;
    plan.clients = expand(setup, clients, plan.timeout, &mut skipped).await?;
    keep_common_networks(plan, servers, clients);
    skipped.retain(|skip| {
        plan.servers.iter().all(|server| server.nid.net().net_type().to_string() != skip.driver)
    });
    skipped.dedup_by(|a, b| a.driver == b.driver);

    let all = [&plan.servers[..], &plan.clients].concat();
    let mut nis = setup.interfaces_for(&all)?;
    let mut node = identity::start_client(setup, &nis, &all, |_| true).await?;
    if setup.configured.is_none() && clients.is_empty() {
        let further = further_rails(setup, &node, plan).await?;
        if !further.is_empty() {
            node.shutdown().await;
            nis.extend(further);
            node = identity::start_client(setup, &nis, &all, |_| true).await?;
        }
    }
    Ok(Bench { node, nis, companion: None, skipped })
}

pub(super) async fn through_kernel(
    setup: &Setup,
    kernel: &Kernel,
    servers: &[Named],
    clients: &[Named],
    plan: &mut Plan,
) -> Result<Bench, Error> {
    if plan.raw || setup.busy_poll || plan.fallback {
        let cause = "this host's kernel LNet has to run this test, and has no --raw, --busy-poll or --fallback";
        return Err(Error::new(ErrorKind::InvalidInput, cause)
            .with_fix("leave that out, or add --ssh to test from user space"));
    }
    plan.servers = kernel::targets(kernel, servers, plan.timeout).await?;
    plan.clients = kernel::targets(kernel, clients, plan.timeout).await?;
    keep_common_networks(plan, servers, clients);
    plan.check()?;
    let node = identity::start_idle(setup).await?;
    plan.inspector = Some(Inspector::of_kernel(setup));
    plan.kernel = Some(kernel::console(kernel, plan.force).await?);
    Ok(Bench { node, nis: Vec::new(), companion: None, skipped: Vec::new() })
}

/// The interfaces in the subnets of the servers' other rails, which `node` lacks.
async fn further_rails(setup: &Setup, node: &Node, plan: &Plan) -> Result<Vec<Interface>, Error> {
    plan.check()?;
    let (console, timeout) = (Console::new(node, "", plan.timeout), plan.timeout);
    let find = |_, target| {
        let node = node.clone();
        async move { lnet_selftest::locate(&node, target, timeout).await }
    };
    let mut further = Vec::new();
    for server in console.all(plan.servers.clone(), find).await? {
        let wanted = |nid: &&Nid| {
            let allowed = plan.all_rails || nid.net() == server.peer.nid.net();
            allowed && server.multi_rail && !setup.host.has(nid.ip())
        };
        for &nid in server.nids.iter().filter(wanted) {
            let is_new = |ni: &Interface| !node.nids().contains(&ni.nid()) && !further.contains(ni);
            let fits =
                |ni: &Interface| ni.shares_subnet(nid) && is_new(ni) && host::probe(ni).is_ok();
            further.extend(setup.host.reaching(nid).ok().filter(fits));
        }
    }
    Ok(further)
}

/// Asks each host that is named without a network which ones it is on.
async fn expand(
    setup: &Setup,
    named: &[Named],
    timeout: Duration,
    skipped: &mut Vec<Skipped>,
) -> Result<Vec<Target>, Error> {
    let mut all = Vec::new();
    for &named in named {
        let guesses = named.guesses(setup);
        if matches!(named, Named::Nid(_)) {
            all.extend(guesses);
            continue;
        }
        let scout =
            identity::start_client(setup, &setup.interfaces_for(&guesses)?, &guesses, |_| true)
                .await?;
        let found =
            targets::first_answer(&guesses, |guess| lnet_selftest::locate(&scout, guess, timeout))
                .await;
        scout.shutdown().await;
        all.extend(targets::shared(setup, &found?, skipped));
    }
    Ok(all)
}

/// A host name offers all of its networks, and only those that the other side has count.
fn keep_common_networks(plan: &mut Plan, servers: &[Named], clients: &[Named]) {
    if !clients.is_empty() && !plan.all_rails {
        let (named_servers, named_clients) = (plan.servers.clone(), plan.clients.clone());
        narrow(&mut plan.servers, servers, &named_clients);
        narrow(&mut plan.clients, clients, &named_servers);
    }
}

fn narrow(side: &mut Vec<Target>, named: &[Named], other: &[Target]) {
    let partnered = |target: &Target| other.iter().any(|other| other.nid.net() == target.nid.net());
    let explicit = |target: &Target| {
        named.iter().any(|named| matches!(named, Named::Nid(nid) if nid == target))
    };
    if side.iter().any(partnered) {
        side.retain(|target| partnered(target) || explicit(target));
    }
}
