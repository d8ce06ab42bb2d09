//! The handshakes in progress on one listener, and which of them makes way for a newcomer.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::{self, Display},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    time::{Instant, timeout},
};

use crate::Refusal;

/// How often a newcomer that finds no room looks again for a handshake that is past its grace.
const PAUSE: Duration = Duration::from_millis(20);

/// A bound on the handshakes in progress. Clones share it.
///
/// When it is full, the oldest handshake from the address that has most makes way. A host that floods
/// the port thus displaces only itself.
#[derive(Clone)]
pub struct PendingHandshakes {
    most: usize,
    places: Arc<Semaphore>,
    table: Arc<Mutex<Table<oneshot::Sender<Eviction>>>>,
}

/// One handshake's place. Dropping it frees the place.
#[must_use]
pub struct PendingHandshake {
    table: Arc<Mutex<Table<oneshot::Sender<Eviction>>>>,
    serial: u64,
    evicted: oneshot::Receiver<Eviction>,
    _place: OwnedSemaphorePermit,
}

type Eviction = (Refusal, String);

impl PendingHandshakes {
    /// Room for `most` at once, and at least one.
    pub fn new(most: usize) -> Self {
        let most = most.clamp(1, Semaphore::MAX_PERMITS);
        Self {
            most,
            places: Arc::new(Semaphore::new(most)),
            table: Arc::new(Mutex::new(Table::new())),
        }
    }

    /// Waits for a place, and evicts a handshake that has had its `grace` to get one. Cancel-safe.
    pub async fn enter(&self, from: IpAddr, grace: Duration) -> PendingHandshake {
        let place = loop {
            if self.places.available_permits() == 0 {
                let detail = format_args!(
                    "it has waited longest of {} handshakes; see `max_handshakes` and `ulimit -n`",
                    self.most
                );
                self.evict(grace, Refusal::Handshakes, detail);
            }
            if let Ok(Ok(place)) = timeout(PAUSE, self.places.clone().acquire_owned()).await {
                break place;
            }
        };
        let (evict, evicted) = oneshot::channel();
        let serial = self.table.lock().insert(from, Instant::now(), evict);
        PendingHandshake { table: self.table.clone(), serial, evicted, _place: place }
    }

    /// Evicts one handshake that has had its `grace`, for a driver that has run out of something else.
    /// Returns whether there was one.
    pub fn evict(&self, grace: Duration, cause: Refusal, detail: impl Display) -> bool {
        let evicted = self.table.lock().evict(Instant::now(), grace);
        evicted.map(|evicted| evicted.send((cause, detail.to_string()))).is_some()
    }
}

impl PendingHandshake {
    /// Runs `handshake`, unless it is evicted first. The error is what to give
    /// [`Ni::refuse`](super::Ni::refuse). Call it once.
    pub async fn unless_evicted<T>(
        &mut self,
        handshake: impl Future<Output = T>,
    ) -> Result<T, (Refusal, String)> {
        tokio::select! {
            biased;
            output = handshake => Ok(output),
            Ok(eviction) = &mut self.evicted => Err(eviction),
        }
    }
}

impl Drop for PendingHandshake {
    fn drop(&mut self) {
        self.table.lock().remove(self.serial);
    }
}

impl fmt::Debug for PendingHandshakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "PendingHandshakes({} of {})",
            self.most - self.places.available_permits(),
            self.most
        )
    }
}

impl fmt::Debug for PendingHandshake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PendingHandshake").finish_non_exhaustive()
    }
}

struct Table<T> {
    /// By serial number, and so the oldest first.
    entries: BTreeMap<u64, (IpAddr, Instant, T)>,
    by_address: HashMap<IpAddr, usize>,
    serial: u64,
}

impl<T> Table<T> {
    fn new() -> Self {
        Self { entries: BTreeMap::new(), by_address: HashMap::new(), serial: 0 }
    }

    fn insert(&mut self, from: IpAddr, now: Instant, value: T) -> u64 {
        self.serial += 1;
        self.entries.insert(self.serial, (from, now, value));
        *self.by_address.entry(from).or_default() += 1;
        self.serial
    }

    fn remove(&mut self, serial: u64) -> Option<T> {
        let (from, _, value) = self.entries.remove(&serial)?;
        if let Some(count) = self.by_address.remove(&from).filter(|&count| count > 1) {
            self.by_address.insert(from, count - 1);
        }
        Some(value)
    }

    fn evict(&mut self, now: Instant, grace: Duration) -> Option<T> {
        let most = self.by_address.values().max()?;
        let (&serial, &(_, since, _)) =
            self.entries.iter().find(|(_, (from, ..))| self.by_address[from] == *most)?;
        (now - since >= grace).then(|| self.remove(serial))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_displaces_only_itself_and_only_after_its_grace() {
        let (mut table, now, grace) = (Table::new(), Instant::now(), Duration::from_secs(1));
        for (order, host) in (1..).zip([1, 2, 2, 2]) {
            table.insert([127, 0, 0, host].into(), now, order);
        }
        assert!(table.evict(now, grace).is_none());
        let order: Vec<_> = std::iter::from_fn(|| table.evict(now + grace, grace)).collect();
        assert_eq!(order, [2, 3, 1, 4]);
        assert!(table.by_address.is_empty());
    }
}
