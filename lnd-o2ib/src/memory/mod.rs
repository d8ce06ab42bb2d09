//! Registering callers' buffers with a device, within the process's locked-memory limit.

mod budget;
mod cache;
mod holder;
#[cfg(test)]
mod tests;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Once, Weak};
use std::time::{Duration, Instant};
use std::{env, io};

use lnet_core::driver::{Attachment, Region};
use lnet_core::{Error, ErrorKind, MAX_PAYLOAD};
use parking_lot::Mutex;

use self::budget::{Budget, Evict};
pub(crate) use self::budget::{Reservation, Role};
use self::cache::Entry;
pub(crate) use self::holder::Holder;
use crate::verbs::{Access, Domain, MemoryRegion, locked_memory_limit, page_size};

pub(crate) const RAISE_THE_LIMIT: &str =
    "raise it with `ulimit -l unlimited`, or LimitMEMLOCK=infinity in a systemd unit";

/// Left for what providers pin on their own, such as doorbell pages.
const HEADROOM: usize = 64 << 10;

/// The kernel counts every registration of the process against one limit, whatever its device.
static BUDGET: LazyLock<Arc<Budget>> =
    LazyLock::new(|| Budget::new(usize::MAX, MAX_PAYLOAD + page_size()));

/// A registration that lasts at least as long as one transfer.
pub(crate) type Lease = cache::Lease<MemoryRegion>;

/// The registrations on one device. Dropping it releases them all.
pub(crate) struct Registry {
    domain: Arc<Domain>,
    has_windows: bool,
    /// The first of two attachment keys.
    key: u64,
    entries: Arc<Mutex<Vec<Weak<Entry<MemoryRegion>>>>>,
}

/// What a region keeps for one device.
struct Cached {
    entry: Arc<Entry<MemoryRegion>>,
    registry: Weak<Mutex<Vec<Weak<Entry<MemoryRegion>>>>>,
}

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

/// Makes room for a connection's rings, waiting up to `patience` for transfers to end. Cancel-safe.
pub(crate) async fn reserve_rings(bytes: usize, patience: Duration) -> Result<Reservation, Error> {
    let no_room = || {
        let cause = "the locked-memory limit has no room for another o2ib connection";
        Error::new(ErrorKind::Exhausted, cause).with_fix(RAISE_THE_LIMIT)
    };
    follow_limit();
    let mut reservation = BUDGET.reserve(bytes).ok_or_else(no_room)?;
    let started = Instant::now();
    while !reservation.try_grant() {
        if started.elapsed() >= patience {
            return Err(no_room());
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(reservation)
}

/// Gives up an idle registration, for rings that the kernel refused although the budget had room.
pub(crate) fn evict_one() -> bool {
    BUDGET.evict_one()
}

/// Takes up a limit that `prlimit` has raised, or room that the kernel refused earlier.
pub(crate) fn follow_limit() {
    if BUDGET.is_limited() {
        BUDGET.raise_limit(
            locked_memory_limit().map_or(usize::MAX, |limit| limit.saturating_sub(HEADROOM)),
        );
    }
}

impl Registry {
    pub(crate) fn new(domain: Arc<Domain>) -> Self {
        static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
        let allowed = env::var_os("LNET_O2IB_WINDOWS").is_none_or(|value| value != "off");
        let has_windows = allowed && crate::verbs::has_windows(&domain);
        if !has_windows {
            tracing::info!("no memory windows: each transfer registers its own sink");
        }
        Self { has_windows, domain, key: NEXT_KEY.fetch_add(2, Relaxed), entries: Arc::default() }
    }

    /// Whether sinks are exposed through windows. If not, their leases allow remote writes.
    pub(crate) fn has_windows(&self) -> bool {
        self.has_windows
    }

    /// A registration that covers `length` bytes at `address`, which lie in `region`. `None` means
    /// that memory is short until some transfer ends.
    pub(crate) fn lease(
        &self,
        region: &Region,
        address: usize,
        length: usize,
        role: Role,
    ) -> io::Result<Option<Lease>> {
        let (key, access) = self.key_and_access(role);
        let lease = |entry: &Arc<Entry<_>>, address: usize, length| {
            entry.lease(
                role,
                // SAFETY: a transfer drops its lease before its buffer, and a region releases its
                // entry before its memory. Only a sink's key allows remote writes, and it outlasts
                // the transfer only where the pool's owner has asked for that.
                #[allow(unsafe_code)]
                || unsafe { MemoryRegion::register(&self.domain, address, length, access) },
                warn_of_shortage,
            )
        };
        let own_part = || Entry::new(BUDGET.clone(), pinned_bytes(address, length));
        if self.needs_own_key(region, role) {
            return lease(&own_part(), address, length);
        }
        let start = region.as_ptr() as usize;
        let pinned = pinned_bytes(start, region.len());
        let whole = &region.attachment(key, || self.cache(pinned)).entry;
        if pinned <= BUDGET.largest() {
            return lease(whole, start, region.len());
        }
        // A larger region may never fit, or leave nothing for others. Then this transfer registers
        // only its own part.
        let cost = whole.cost(role);
        if (cost == 0 || BUDGET.has_share(role, cost + BUDGET.largest()))
            && let Ok(Some(whole)) = lease(whole, start, region.len())
        {
            return Ok(Some(whole));
        }
        lease(&own_part(), address, length)
    }

    /// The least that a lease of `length` bytes in `region` would add to the role's busy bytes.
    pub(crate) fn cost(&self, region: &Region, length: usize, role: Role) -> usize {
        if self.needs_own_key(region, role) {
            return length + page_size();
        }
        let pinned = pinned_bytes(region.as_ptr() as usize, region.len());
        let key = self.key_and_access(role).0;
        let whole = region.attachment(key, || self.cache(pinned)).entry.cost(role);
        if whole <= BUDGET.largest() { whole } else { length + page_size() }
    }

    /// Registers `region` ahead of use. Without windows that covers only sending from it.
    pub(crate) fn register(&self, region: &Region) -> Result<(), Error> {
        if region.is_empty() {
            return Ok(());
        }
        match self.lease(region, region.as_ptr() as usize, region.len(), Role::Source) {
            Ok(Some(_)) => Ok(()),
            Ok(None) => {
                let cause = "the locked-memory limit has no room for the pool";
                Err(Error::new(ErrorKind::Exhausted, cause).with_fix(RAISE_THE_LIMIT))
            }
            Err(error) => {
                let cause = format!("{} cannot register the pool: {error}", self.domain.name());
                Err(Error::new(ErrorKind::Device, cause)
                    .with_fix("use writable memory that no file on disk backs"))
            }
        }
    }

    /// Whether the peer's key is the registration's, and must end with the transfer.
    fn needs_own_key(&self, region: &Region, role: Role) -> bool {
        !self.has_windows && matches!(role, Role::Sink) && region.is_private()
    }

    /// Without windows a sink has a registration of its own, so no peer can write a source.
    fn key_and_access(&self, role: Role) -> (u64, Access) {
        match (self.has_windows, role) {
            (true, _) => (self.key, Access::Windows),
            (false, Role::Source) => (self.key, Access::Local),
            (false, Role::Sink) => (self.key + 1, Access::RemoteWrite),
        }
    }

    fn cache(&self, pinned: usize) -> Arc<Cached> {
        let entry = Entry::new(BUDGET.clone(), pinned);
        let mut entries = self.entries.lock();
        if entries.len() == entries.capacity() {
            entries.retain(|entry| entry.strong_count() > 0);
            let live = entries.len();
            entries.reserve(live);
        }
        entries.push(Arc::downgrade(&entry));
        Arc::new(Cached { entry, registry: Arc::downgrade(&self.entries) })
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        for entry in self.entries.lock().iter().filter_map(Weak::upgrade) {
            entry.evict();
        }
    }
}

impl Attachment for Cached {
    fn release(&self) {
        // It is idle: a transfer keeps its region alive until after its lease has ended.
        self.entry.evict();
    }

    fn is_obsolete(&self) -> bool {
        self.registry.strong_count() == 0
    }
}

/// The kernel pins, and counts, whole pages.
fn pinned_bytes(address: usize, length: usize) -> usize {
    static PAGE: LazyLock<usize> = LazyLock::new(page_size);
    (address % *PAGE + length).next_multiple_of(*PAGE)
}

fn warn_of_shortage() {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        let limit = locked_memory_limit().unwrap_or_default() >> 10;
        tracing::warn!("the locked-memory limit of {limit} KiB is holding o2ib transfers back; {RAISE_THE_LIMIT}");
    });
}
