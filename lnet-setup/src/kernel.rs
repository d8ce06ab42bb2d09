//! Deciding when this host's kernel LNet works in place of this process.
//!
//! Kernel LNet assumes one LNet per host, so on a Lustre host only the kernel can test other kernels.

use std::time::Duration;

use lnet_core::{Error, ErrorKind, Nid, Pid, PingReply, Target};
use lnet_kernel::Kernel;
use lnet_selftest::KernelConsole;
use tokio::task::JoinSet;

use crate::{identity, setup::Setup, targets::Named};

/// The longest that a peer is waited for, while it is only being told from a kernel.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs one of the kernel's blocking calls.
pub async fn call<T: Send + 'static>(
    kernel: &Kernel,
    work: impl FnOnce(&Kernel) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let kernel = kernel.clone();
    tokio::task::spawn_blocking(move || work(&kernel)).await.map_err(|_| Error::shut_down())?
}

/// This host's kernel LNet, if one is running.
pub async fn open() -> Result<Option<Kernel>, Error> {
    tokio::task::spawn_blocking(Kernel::open).await.map_err(|_| Error::shut_down())?
}

/// The kernel, if it is `demanded`, or if it reaches one of `peers` at which no node of ours answers.
pub async fn for_peers(
    setup: &Setup,
    peers: &[Named],
    demanded: bool,
    timeout: Duration,
) -> Result<Option<Kernel>, Error> {
    if demanded {
        return open().await?.map(Some).ok_or_else(|| {
            Error::new(ErrorKind::Device, "no kernel LNet is running on this host")
                .with_fix("start it with `lnetctl lnet configure --all`, or leave out --kernel")
        });
    }
    if peers.iter().any(|peer| peer.pid().is_some_and(|pid| pid != Pid::LUSTRE)) {
        return Ok(None);
    }
    let kernel = match open().await {
        Ok(Some(kernel)) => kernel,
        // An ordinary user learns from the failure at a kernel peer that root is needed.
        Err(error) if error.kind() != ErrorKind::Rejected => {
            crate::output::note(format_args!("note: {error}"));
            return Ok(None);
        }
        _ => return Ok(None),
    };
    // A whole cluster of kernels is known by its first.
    let (timeout, mut rest, mut count, mut has_ours) =
        (timeout.min(PROBE_TIMEOUT), peers, 1, false);
    while !rest.is_empty() {
        let (now, later) = rest.split_at(count.min(rest.len()));
        let others = without_ours(setup, now, timeout).await;
        has_ours |= others.len() < now.len();
        if (later.is_empty() && !has_ours)
            || ping_each(&kernel, &others, timeout).await.iter().any(Result::is_ok)
        {
            return Ok(Some(kernel));
        }
        (rest, count) = (later, count * 16);
    }
    Ok(None)
}

/// Those of `peers` at which none of our nodes answers.
async fn without_ours(setup: &Setup, peers: &[Named], timeout: Duration) -> Vec<Named> {
    let guesses = |peer: &Named| {
        let mut guesses = peer.guesses(setup);
        guesses.retain(|&guess| setup.interfaces_for(&[guess]).is_ok());
        guesses
    };
    let all: Vec<_> = peers.iter().flat_map(guesses).collect();
    let start = async {
        identity::start_client(setup, &setup.interfaces_for(&all)?, &all, |_| false).await
    };
    let Ok(node) = start.await else { return peers.into() };
    let mut probes = JoinSet::new();
    for (index, guess) in peers
        .iter()
        .enumerate()
        .flat_map(|(index, peer)| guesses(peer).into_iter().map(move |it| (index, it)))
    {
        let node = node.clone();
        probes.spawn(async move {
            lnet_selftest::locate(&node, guess, timeout)
                .await
                .is_ok_and(|it| !it.kernel)
                .then_some(index)
        });
    }
    let ours = probes.join_all().await;
    node.shutdown().await;
    peers
        .iter()
        .enumerate()
        .filter(|&(index, _)| !ours.contains(&Some(index)))
        .map(|(_, &peer)| peer)
        .collect()
}

/// Has the kernel ping all of `peers` at once. A host name is tried on each of the kernel's networks.
pub async fn ping_each(
    kernel: &Kernel,
    peers: &[Named],
    timeout: Duration,
) -> Vec<Result<PingReply, Error>> {
    let start = |&peer: &Named| {
        let kernel = kernel.clone();
        tokio::task::spawn_blocking(move || {
            let mut result = Err(Error::shut_down());
            for nid in guesses(&kernel, peer) {
                // The first ping pays for the connection.
                result = kernel.ping(nid, timeout).and_then(|_| kernel.ping(nid, timeout));
                if result.is_ok() {
                    break;
                }
            }
            result
        })
    };
    let mut replies = Vec::new();
    for ping in peers.iter().map(start).collect::<Vec<_>>() {
        replies.push(ping.await.unwrap_or_else(|_| Err(Error::shut_down())));
    }
    replies
}

/// The NIDs at which the kernel should look for a peer. tcp gives the quickest refusals.
pub fn guesses(kernel: &Kernel, peer: Named) -> Vec<Nid> {
    let mut nids: Vec<_> = match peer {
        Named::Nid(target) => vec![target.nid],
        Named::Host { ip, .. } => kernel.nids().iter().map(|own| Nid::new(ip, own.net())).collect(),
    };
    nids.sort_by_key(|nid| nid.net());
    nids.dedup();
    nids
}

/// The NIDs that `peers` stand for. A host name stands for one on each network that it shares with the kernel.
pub async fn targets(
    kernel: &Kernel,
    peers: &[Named],
    timeout: Duration,
) -> Result<Vec<Target>, Error> {
    let hosts: Vec<_> =
        peers.iter().copied().filter(|peer| matches!(peer, Named::Host { .. })).collect();
    let (mut replies, mut targets) =
        (ping_each(kernel, &hosts, timeout).await.into_iter(), Vec::new());
    for &peer in peers {
        if let Named::Nid(target) = peer {
            targets.push(target);
        } else if let Some(PingReply { mut nids, .. }) = replies.next().transpose()? {
            nids.retain(|nid| kernel.nids().iter().any(|own| own.net() == nid.net()));
            nids.sort_by_key(|nid| nid.ip() != peer.ip());
            targets.extend(crate::targets::one_per_network(nids, None));
        }
    }
    Ok(targets)
}

/// Starts a session, and says what that has done to this host.
pub async fn console(kernel: &Kernel, force: bool) -> Result<KernelConsole, Error> {
    let console = KernelConsole::start(kernel, force).await?;
    if console.has_loaded_module() {
        crate::output::note(
            "note: loaded the module lnet_selftest; `rmmod lnet_selftest` removes it",
        );
    }
    Ok(console)
}
