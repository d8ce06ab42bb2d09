//! Buffers that are poisoned as soon as they are free, and must stay so until their next use.
//!
//! A late write spoils the poison. A late read sends it, and the receiver finds it in its data.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use lnet::{Buffer, Pool};
use tokio::{sync::Semaphore, task::JoinSet};

pub(crate) const SMALL: usize = 48 << 10;
pub(crate) const LARGE: usize = (1 << 20) + SMALL;
pub(crate) const POISON: u8 = 0xdd;

pub(crate) struct Stock {
    shelves: [Arc<Shelf>; 2],
    faults: Mutex<Vec<String>>,
    _poisoners: JoinSet<()>,
}

struct Shelf {
    pool: Pool,
    /// The oldest first, so that each waits as long as it can.
    quarantine: Mutex<VecDeque<Buffer>>,
    count: Semaphore,
}

impl Stock {
    pub(crate) fn new(at_once: usize) -> Self {
        let mut poisoners = JoinSet::new();
        let shelves = [(SMALL, 24 * at_once), (LARGE, 3 * at_once)].map(|(size, count)| {
            let (pool, quarantine) = (Pool::new(size, count), Mutex::default());
            let shelf = Arc::new(Shelf { pool, quarantine, count: Semaphore::new(0) });
            poisoners.spawn(shelf.clone().poison());
            shelf
        });
        Self { shelves, faults: Mutex::default(), _poisoners: poisoners }
    }

    pub(crate) async fn sink(&self, len: usize) -> Buffer {
        let shelf = &self.shelves[usize::from(len > SMALL)];
        let turn = tokio::time::timeout(crate::census::PATIENCE, shelf.count.acquire());
        turn.await.expect("every buffer has leaked").unwrap().forget();
        let mut buffer = shelf.quarantine.lock().unwrap().pop_front().unwrap();
        self.expect(&buffer, POISON, "a free buffer");
        buffer.truncate(len);
        buffer
    }

    pub(crate) async fn source(&self, len: usize, byte: u8) -> Buffer {
        let mut buffer = self.sink(len).await;
        buffer.fill(byte);
        buffer
    }

    /// A panic would be lost in a handler, so a fault is kept for [`Self::audit`].
    pub(crate) fn expect(&self, bytes: &[u8], byte: u8, what: &str) {
        // Comparing slices is fast even in a build without optimisation.
        if bytes
            .first()
            .is_some_and(|&first| first != byte || bytes[1..] != bytes[..bytes.len() - 1])
        {
            let at = bytes.iter().position(|&other| other != byte).unwrap_or(0);
            let fault = format!("{what} has {:#x} at {at}, in place of {byte:#x}", bytes[at]);
            self.faults.lock().unwrap().push(fault);
        }
    }

    pub(crate) fn missing(&self) -> Option<String> {
        let out = |shelf: &Arc<Shelf>| shelf.pool.capacity() - shelf.count.available_permits();
        let out: usize = self.shelves.iter().map(out).sum();
        (out > 0).then(|| format!("{out} buffers have not come back"))
    }

    pub(crate) fn audit(&self) {
        for shelf in &self.shelves {
            let buffers = shelf.quarantine.lock().unwrap();
            buffers.iter().for_each(|buffer| self.expect(buffer, POISON, "a free buffer"));
        }
        let faults = self.faults.lock().unwrap();
        assert!(faults.is_empty(), "{} stray accesses; the first: {}", faults.len(), faults[0]);
    }
}

impl Shelf {
    async fn poison(self: Arc<Self>) {
        loop {
            let mut buffer = self.pool.take().await;
            buffer.fill(POISON);
            self.quarantine.lock().unwrap().push_back(buffer);
            self.count.add_permits(1);
        }
    }
}
