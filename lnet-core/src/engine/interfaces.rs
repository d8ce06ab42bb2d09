//! Starting, stopping and reordering NIs.

use std::{collections::HashSet, sync::Arc};

use super::{
    carrier::{self, Change},
    discovery, loss,
    ni::DownReporter,
    path::{Core, LocalNi},
};
use crate::{
    Error, ErrorKind, Nid, Pool, address::Interface, buffer::PAGE, path::Stage,
    transport::Transport,
};

/// Brings up the driver of an NI.
pub(crate) trait Start: FnOnce(&Arc<LocalNi>) -> Result<Arc<dyn Transport>, Error> {}

impl<F: FnOnce(&Arc<LocalNi>) -> Result<Arc<dyn Transport>, Error>> Start for F {}

pub(crate) fn add(
    core: &Arc<Core>,
    interface: Interface,
    driver: impl Start,
    shortcut: Option<impl Start>,
) -> Result<(), Error> {
    let nid = interface.nid();
    change(core, |list| {
        if list.iter().any(|ni| ni.nid() == nid) {
            return Err(Error::new(ErrorKind::Config, format!("{nid} is configured twice"))
                .with_fix("name each interface once on each network"));
        }
        let shards = core.shards.near(&interface);
        let ni = LocalNi::new(interface, shards, core.refusal_log.clone());
        start(core, &ni, driver)?;
        if let Some(driver) = shortcut {
            let shortcut = ni.new_shortcut();
            match start(core, &shortcut, driver) {
                Ok(()) => drop(ni.shortcut.set(shortcut)),
                Err(error) => tracing::info!("{nid} has no shortcut to its own host: {error}"),
            }
        }
        list.push(ni);
        Ok(())
    })
}

pub(crate) fn start(core: &Arc<Core>, ni: &Arc<LocalNi>, driver: impl Start) -> Result<(), Error> {
    // A message that arrives on another thread meanwhile waits for this lock.
    let mut slot = ni.transport.lock();
    let transport = driver(ni)?;
    let (mut info, name) = (transport.info(), ni.interface.name());
    if info.host_interface {
        if info.numa_distances.is_empty() {
            info.numa_distances = carrier::numa_distances(name);
        }
        let (owner, followed) = (core.clone(), ni.clone());
        let report = move |change| match (change, followed.transport()) {
            (Change::Replaced, Some(transport)) => transport.interface_replaced(),
            (Change::Carrier(fault), Some(_)) => {
                set_fault(&owner, &followed, DownReporter::Carrier, fault)
            }
            (_, None) => {}
        };
        ni.carrier_task.get_or_init(|| core.spawn(carrier::follow_carrier(name.into(), report)));
    }
    ni.handle_started(info);
    *slot = Some(transport);
    Ok(())
}

pub(crate) async fn remove(core: &Arc<Core>, nid: Nid) -> Result<(), Error> {
    let removed = change(core, |list| {
        let index = list.iter().position(|ni| ni.nid() == nid).ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, format!("{nid} is not one of this node's NIDs"))
        })?;
        let ni = list.remove(index);
        let mut retired = core.retired.lock();
        *retired = ni.with_shortcut().fold(*retired, |sum, ni| sum + ni.counters.read());
        Ok(ni)
    })?;
    discovery::advertise(core, Some(core.nids()));
    let _ = tokio::spawn(async move {
        for ni in removed.with_shortcut() {
            stop(ni).await;
        }
    })
    .await;
    Ok(())
}

pub(crate) fn order(core: &Arc<Core>, nids: &[Nid]) -> Result<(), Error> {
    let before = core.nids();
    change(core, |list| {
        list.sort_by_key(|ni| {
            nids.iter().position(|&listed| listed == ni.nid()).unwrap_or(usize::MAX)
        });
        Ok(())
    })?;
    if core.nids() != before {
        discovery::advertise(core, Some(core.nids()));
    }
    Ok(())
}

/// The monitor moves the traffic, and the peers hear of it by a push.
pub(crate) fn set_fault(
    core: &Arc<Core>,
    ni: &LocalNi,
    watcher: DownReporter,
    fault: Option<Error>,
) {
    if ni.set_fault(watcher, fault) {
        // A driver may say so while it starts, and nothing can be sent until it has.
        let later = core.clone();
        core.spawn(async move {
            discovery::advertise(&later, None);
            later.routes.load().prompt_all();
        });
    }
}

pub(crate) fn register(core: &Core, pool: &Pool) -> Result<(), Error> {
    let transports: Vec<_> = core.nis().iter().filter_map(|ni| ni.transport()).collect();
    let infos: Vec<_> = transports.iter().map(|transport| transport.info()).collect();
    let limited = || infos.iter().filter(|info| info.registered_limit.is_some());
    let devices = limited().map(|info| &info.device).collect::<HashSet<_>>().len();
    let pinned = pool.buffer_size().div_ceil(PAGE).saturating_mul(PAGE);
    let needed = pinned.saturating_mul(pool.capacity()).saturating_mul(devices);
    let limit = limited().filter_map(|info| info.registered_limit).min();
    if let Some(limit) = limit.filter(|&limit| limit < needed) {
        let (needed, limit) = (needed >> 10, limit >> 10);
        let cause = format!("the pool needs {needed} KiB of locked memory, of {limit} KiB");
        return Err(Error::new(ErrorKind::Exhausted, cause)
            .with_fix("use a smaller pool, or raise the limit with `ulimit -l unlimited`"));
    }
    let buffers = std::iter::from_fn(|| pool.take_or_allocate().transpose());
    let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
    for transport in transports {
        buffers.iter().try_for_each(|buffer| transport.register(buffer.region()))?;
    }
    Ok(())
}

pub(super) async fn stop(ni: &LocalNi) {
    let Some(transport) = ni.transport.lock().take() else { return };
    if let Some(task) = ni.carrier_task.get() {
        task.abort();
    }
    transport.shutdown().await;
    abandon(ni);
}

/// Lets go of the driver without waiting for it, and fails what it has not taken.
pub(super) fn abandon(ni: &LocalNi) {
    let transport = ni.transport.lock().take();
    let (paths, error) = (ni.all_paths(), Error::shut_down());
    ni.paths.clear();
    for path in paths {
        path.change(|state| state.close());
        loss::reset(&path, &error);
        loss::abandon(&path, &error, |operation| operation.stage != Stage::Sending);
    }
    let waiting = ni.credits().map(|credits| credits.lock().take_waiting());
    drop((waiting, transport));
}

fn change<T>(
    core: &Core,
    change: impl FnOnce(&mut Vec<Arc<LocalNi>>) -> Result<T, Error>,
) -> Result<T, Error> {
    let _changing = core.changing.lock();
    if core.is_closing() {
        return Err(Error::shut_down());
    }
    let mut list = core.nis().to_vec();
    let result = change(&mut list)?;
    core.nis.store(Arc::new(list));
    core.destinations.forget_all();
    core.routes.load().prompt_all();
    Ok(result)
}
