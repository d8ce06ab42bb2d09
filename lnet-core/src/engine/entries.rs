//! Attaching and withdrawing entries, and the PUTs that wait for one on a lazy portal.

use std::sync::Arc;

use tokio::time::Instant;

use super::{path::Core, receive};
use crate::{Descriptor, EntryHandle, Error, MatchEntry, Portal, event::Listener, portals::Miss};

/// With a `refusal`, the memory comes back at once in a last event.
#[inline]
pub(crate) fn attach(
    core: &Arc<Core>,
    entry: MatchEntry,
    descriptor: Descriptor,
    listener: Listener,
    refusal: Option<Error>,
) -> Result<EntryHandle, Error> {
    let refusal = refusal.or_else(|| core.is_closing().then(Error::shut_down));
    let attached = core.portals.attach(entry, descriptor, listener, refusal);
    let handle = attached.map_err(|(error, last)| {
        core.after_this_call(move || last.0.raise(last.1));
        error
    })?;
    let portal = entry.portal();
    if core.portals.is_lazy(portal) && !core.portals.waiting(portal).lock().is_empty() {
        let later = core.clone();
        core.after_this_call(move || match_waiting(&later, portal));
    }
    Ok(handle)
}

pub(crate) fn unlink(core: &Core, handle: EntryHandle) {
    if let Some((listener, event)) = core.portals.unlink(handle) {
        core.after_this_call(move || listener.raise(event));
    }
}

/// Drops the waiting PUTs that expire by `time`, or all of them.
pub(crate) fn drop_waiting(core: &Core, portal: Portal, time: Option<Instant>) {
    core.portals.waiting(portal).lock().retain(|put| {
        let stays = time.is_some_and(|time| put.expires > time);
        if !stays {
            put.sender.path.ni.count_dropped(put.request.len());
        }
        stays
    });
}

fn match_waiting(core: &Core, portal: Portal) {
    drop_waiting(core, portal, Some(Instant::now()));
    let (mut waiting, mut matched) = (core.portals.waiting(portal).lock(), Vec::new());
    for put in std::mem::take(&mut *waiting) {
        match core.portals.claim(&put.request, &core.peers) {
            Err(Miss::NoEntry) => waiting.push_back(put),
            outcome => matched.push((put, outcome)),
        }
    }
    drop(waiting);
    for (put, outcome) in matched {
        receive::deliver_waiting(put, outcome);
    }
}
