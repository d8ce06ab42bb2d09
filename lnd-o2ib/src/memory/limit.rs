//! The process's locked-memory limit, and the one budget that shares it out.

use std::io;
use std::sync::{Arc, LazyLock, Once};
use std::time::{Duration, Instant};

use lnet_core::{Error, ErrorKind, MAX_PAYLOAD};

use super::budget::{Budget, Reservation};
use crate::background::Job;
use crate::verbs::{locked_memory_limit, page_size};

pub(crate) const RAISE_THE_LIMIT: &str =
    "raise it with `ulimit -l unlimited`, or LimitMEMLOCK=infinity in a systemd unit";

/// Left for what providers pin on their own, such as doorbell pages.
const HEADROOM: usize = 64 << 10;

/// How long new queues wait for transfers to make room. It is less than any handshake may take.
const PATIENCE: Duration = Duration::from_secs(5);

/// The kernel counts every registration of the process against one limit, whatever its device.
pub(super) static BUDGET: LazyLock<Arc<Budget>> =
    LazyLock::new(|| Budget::new(usize::MAX, MAX_PAYLOAD + page_size()));

/// Reads the limit afresh, and checks that it holds one connection and its largest transfers.
pub(crate) fn check_limit(ring_bytes: usize) -> Result<(), Error> {
    let limit = locked_memory_limit();
    let needed = HEADROOM + ring_bytes + 2 * BUDGET.largest();
    if let Some(limit) = limit.filter(|&limit| limit < needed) {
        let cause = format!(
            "the locked-memory limit is {} KiB, and o2ib needs {} KiB",
            limit >> 10,
            needed >> 10
        );
        return Err(Error::new(ErrorKind::Exhausted, cause).with_fix(RAISE_THE_LIMIT));
    }
    BUDGET.set_limit(limit.map_or(usize::MAX, |limit| limit - HEADROOM));
    Ok(())
}

/// The bytes of buffers that can stay registered, if there is a limit.
pub(crate) fn capacity() -> Option<usize> {
    BUDGET.capacity()
}

/// Whether connections have taken half of the room that a limit has for them.
pub(crate) fn is_crowded() -> bool {
    follow_limit();
    BUDGET.is_crowded()
}

/// Whether the limit is so low that speed must give way to thrift.
pub(crate) fn is_tight() -> bool {
    BUDGET.is_tight()
}

pub(crate) fn has_room_for_rings(bytes: usize) -> bool {
    BUDGET.has_room_for_rings(bytes)
}

/// Makes room for queues and their buffers, waiting a while for transfers to end. Cancel-safe.
pub(crate) async fn reserve_rings(bytes: usize) -> Result<Reservation, Error> {
    let no_room = || {
        let cause = "the locked-memory limit has no room for another o2ib connection";
        Error::new(ErrorKind::Exhausted, cause).with_fix(RAISE_THE_LIMIT)
    };
    follow_limit();
    let mut reservation = BUDGET.reserve(bytes).ok_or_else(no_room)?;
    let started = Instant::now();
    loop {
        let is_granted;
        // Under a limit it may have to evict, which waits for the device.
        (is_granted, reservation) = match BUDGET.is_limited() {
            true => Job::start(move || (reservation.try_grant(), reservation)).await,
            false => (reservation.try_grant(), reservation),
        };
        if is_granted {
            return Ok(reservation);
        }
        if started.elapsed() >= PATIENCE {
            return Err(no_room());
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Gives up an idle registration if the kernel has refused memory although the budget had room.
/// Returns whether it is worth trying again. It can block.
pub(crate) fn makes_room(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::OutOfMemory && BUDGET.evict_one()
}

/// Tries again for as long as that [makes room](makes_room).
pub(crate) fn with_eviction<T>(attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    loop {
        match attempt() {
            Err(error) if makes_room(&error) => {}
            result => return result,
        }
    }
}

/// Takes up a limit that `prlimit` has raised, or room that the kernel refused earlier.
pub(crate) fn follow_limit() {
    if BUDGET.is_limited() {
        BUDGET.raise_limit(
            locked_memory_limit().map_or(usize::MAX, |limit| limit.saturating_sub(HEADROOM)),
        );
    }
}

pub(super) fn warn_of_shortage() {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        let limit = locked_memory_limit().unwrap_or_default() >> 10;
        tracing::warn!("the locked-memory limit of {limit} KiB is holding o2ib transfers back; {RAISE_THE_LIMIT}");
    });
}
