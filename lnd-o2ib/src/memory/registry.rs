//! The registrations on one device, and the choice of one for a transfer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Weak};
use std::{env, io};

use lnet_core::driver::{Attachment, Region};
use lnet_core::{Error, ErrorKind};
use parking_lot::Mutex;

use super::budget::{Evict, Role};
use super::cache::{self, Entry};
use super::limit::{BUDGET, RAISE_THE_LIMIT, warn_of_shortage};
use crate::verbs::{Access, Domain, MemoryRegion, page_size};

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

/// The bytes of one transfer.
#[derive(Clone, Copy)]
pub(crate) struct Range<'a> {
    /// The allocation that they lie in.
    pub(crate) region: &'a Arc<Region>,
    pub(crate) address: usize,
    pub(crate) length: usize,
    pub(crate) role: Role,
}

/// What a region keeps for one device.
struct Cached {
    entry: Arc<Entry<MemoryRegion>>,
    registry: Weak<Mutex<Vec<Weak<Entry<MemoryRegion>>>>>,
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

    /// A registration that covers `range` and needs no call to the device, if there is one.
    pub(super) fn lease_if_registered(&self, range: Range<'_>) -> Option<Lease> {
        let (region, whole) = self.whole(range)?;
        Self::suits(region, &whole.entry, range.role)
            .then(|| whole.entry.lease_if_registered(range.role))?
    }

    /// A registration that covers `range`. `None` means that memory is short until some transfer ends.
    /// It can block.
    pub(super) fn lease(&self, range: Range<'_>) -> io::Result<Option<Lease>> {
        let Range { address, length, role, .. } = range;
        if let Some((region, whole)) = self.whole(range)
            && Self::suits(region, &whole.entry, role)
        {
            let leased =
                self.lease_from(&whole.entry, region.as_ptr() as usize, region.len(), role);
            if matches!(leased, Ok(Some(_))) || pinned_by(region) <= BUDGET.largest() {
                return leased;
            }
        }
        let own_part = Entry::new(BUDGET.clone(), pinned_bytes(address, length), true);
        self.lease_from(&own_part, address, length, role)
    }

    /// The least that a lease would add to the role's busy bytes.
    pub(super) fn cost(&self, range: Range<'_>) -> usize {
        let whole = self.whole(range).map(|(_, whole)| whole.entry.cost(range.role));
        let own_part = || pinned_bytes(range.address, range.length);
        whole.filter(|&bytes| bytes <= BUDGET.largest()).unwrap_or_else(own_part)
    }

    /// Registers `region` ahead of use. Without windows that covers only sending from it.
    pub(crate) fn register(&self, region: &Region) -> Result<(), Error> {
        if region.is_empty() {
            return Ok(());
        }
        let region = self.unit(region, Role::Source);
        let whole = self.cached(region, Role::Source);
        match self.lease_from(&whole.entry, region.as_ptr() as usize, region.len(), Role::Source) {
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

    /// What stays registered for `range`. `None` if the peer's key would be the registration's, and
    /// must end with the transfer.
    fn whole<'a>(&self, range: Range<'a>) -> Option<(&'a Region, Arc<Cached>)> {
        if self.gives_own_key(range.role) && range.region.is_private() {
            return None;
        }
        let region = self.unit(range.region, range.role);
        Some((region, self.cached(region, range.role)))
    }

    /// One registration of a slab serves all of its buffers, and takes the adapter few translations.
    fn unit<'a>(&self, region: &'a Region, role: Role) -> &'a Region {
        region.slab().filter(|_| !self.gives_own_key(role) && !BUDGET.is_tight()).unwrap_or(region)
    }

    fn gives_own_key(&self, role: Role) -> bool {
        !self.has_windows && role == Role::Sink
    }

    /// A large region may never fit, or leave nothing for others. A transfer then registers only its
    /// own part.
    fn suits(region: &Region, entry: &Entry<MemoryRegion>, role: Role) -> bool {
        if pinned_by(region) <= BUDGET.largest() || !BUDGET.is_limited() {
            return true;
        }
        let cost = entry.cost(role);
        cost == 0 || BUDGET.has_share(role, cost + BUDGET.largest())
    }

    fn lease_from(
        &self,
        entry: &Arc<Entry<MemoryRegion>>,
        address: usize,
        length: usize,
        role: Role,
    ) -> io::Result<Option<Lease>> {
        let access = self.key_and_access(role).1;
        // SAFETY: a transfer drops its lease before its buffer, and a region releases its entry before
        // its memory. Only a sink's key allows remote writes, and it outlasts the transfer only where
        // the pool's owner has asked for that.
        #[allow(unsafe_code)]
        let register = || unsafe { MemoryRegion::register(&self.domain, address, length, access) };
        entry.lease(role, register, warn_of_shortage)
    }

    fn cached(&self, region: &Region, role: Role) -> Arc<Cached> {
        region.attachment(self.key_and_access(role).0, || self.cache(pinned_by(region)))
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
        let entry = Entry::new(BUDGET.clone(), pinned, false);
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

fn pinned_by(region: &Region) -> usize {
    pinned_bytes(region.as_ptr() as usize, region.len())
}

/// The kernel pins, and counts, whole pages.
fn pinned_bytes(address: usize, length: usize) -> usize {
    static PAGE: LazyLock<usize> = LazyLock::new(page_size);
    (address % *PAGE + length).next_multiple_of(*PAGE)
}
