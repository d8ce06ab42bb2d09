use std::{cell::Cell, fmt, future::poll_fn, pin::pin, sync::Arc, time::Duration};

use super::{
    Buffer, Region,
    arena::Arena,
    region::PAGE,
    shelf::{FreeList, Slot},
    slabs::Slabs,
    view::View,
};
use crate::{Error, ErrorKind};

/// How long a taker waits before it asks the allocator again.
const ALLOCATION_RETRY: Duration = Duration::from_millis(20);

thread_local! {
    /// The last pool that a taker on this thread has found empty.
    static FOUND_EMPTY: Cell<Option<EmptyPool>> = const { Cell::new(None) };
}

/// A bounded stock of equal buffers, which keep their RDMA registrations between uses.
///
/// A buffer returns to the pool when its last part is dropped. The next taker gets zeros, unless
/// the pool [holds nothing private](Self::holding_nothing_private). Only as much is cleared as
/// could have been written, so [truncate](Buffer::truncate) a buffer before you fill a part of it.
/// From 4 KiB up each starts on a multiple of 4 KiB, as `O_DIRECT`
/// needs. Clones share the stock.
#[derive(Clone)]
pub struct Pool {
    size: usize,
    count: usize,
    memory: Memory,
    shelf: Arc<FreeList<Region>>,
}

impl Pool {
    /// A pool of at most `count` buffers of `size` bytes, allocated as they are first needed.
    ///
    /// A large pool allocates about 2 MiB at a time, in huge pages where the system has them.
    pub fn new(size: usize, count: usize) -> Self {
        Self::with(size, count, Memory::Own(Arc::new(Slabs::new(size, count))))
    }

    /// A pool of buffers of `size` bytes in the caller's own memory, such as a `Vec` or a mapping.
    ///
    /// A device registers each buffer on its own, so `memory` may be far larger than the
    /// locked-memory limit. Bytes that alignment leaves over go unused: allow 4 KiB more in a `Vec`.
    /// `memory` is dropped after the pool and its last buffer.
    ///
    /// ```
    /// # use lnet_core::Pool;
    /// let pool = Pool::from_memory(vec![0; (16 << 20) + 4095], 1 << 20)?;
    /// assert_eq!(pool.capacity(), 16);
    /// assert_eq!(pool.try_take().unwrap().as_ptr().addr() % 4096, 0);
    /// # Ok::<(), lnet_core::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `size` is 0, or `memory` holds no whole buffer.
    pub fn from_memory(
        memory: impl AsMut<[u8]> + Send + 'static,
        size: usize,
    ) -> Result<Self, Error> {
        let arena = Arena::new(memory);
        let first = if size >= PAGE { arena.before_alignment(PAGE) } else { 0 };
        let spare = arena.len().checked_sub(first.saturating_add(size)).filter(|_| size > 0);
        let Some(spare) = spare else {
            let cause = format!("{} bytes hold no aligned buffer of {size} bytes", arena.len());
            return Err(Error::new(ErrorKind::InvalidInput, cause)
                .with_fix("give a size above 0, and memory for one buffer and 4 KiB more"));
        };
        let stride = if size >= PAGE { size.next_multiple_of(PAGE) } else { size };
        Ok(Self::with(size, spare / stride + 1, Memory::Callers { arena, first, stride }))
    }

    /// Gives up two protections for speed, in this pool and its clones. Call it before the first
    /// buffer is taken.
    ///
    /// - Buffers are not cleared, so a taker sees what the last one left. So does a peer that is
    ///   sent those bytes.
    /// - On an RDMA device without memory windows a sink stays registered. A peer that has once
    ///   written the buffer can then write all of it at any later time.
    ///
    /// ```
    /// # use lnet_core::Pool;
    /// let pool = Pool::new(4096, 1).holding_nothing_private();
    /// pool.try_take().unwrap().fill(7);
    /// assert_eq!(pool.try_take().unwrap()[0], 7);
    /// ```
    #[must_use]
    pub fn holding_nothing_private(self) -> Self {
        self.shelf.stock.lock().holds_nothing_private = true;
        self.release_idle();
        self
    }

    fn with(size: usize, count: usize, memory: Memory) -> Self {
        Self { size, count, memory, shelf: Arc::new(FreeList::new()) }
    }

    /// A buffer, or `None` while all are in use or there is no memory for another.
    pub fn try_take(&self) -> Option<Buffer> {
        self.take_or_allocate().ok().flatten()
    }

    /// Waits for a buffer, and for memory if a new one cannot be allocated. Cancel-safe.
    pub async fn take(&self) -> Buffer {
        self.take_leaving(0).await
    }

    /// Waits until it can take a buffer and still leave `others` free. Cancel-safe.
    ///
    /// Work that holds its buffer until other work has had one can thus never hold them all.
    pub async fn take_leaving(&self, others: usize) -> Buffer {
        if let Ok(Some(buffer)) = self.take_unless_needed(others) {
            return buffer;
        }
        let _waiting = self.shelf.count_taker();
        let signal = if others == 0 { &self.shelf.returned } else { &self.shelf.grown };
        loop {
            {
                let mut returned = pin!(signal.notified());
                returned.as_mut().enable();
                match self.take_unless_needed(others) {
                    Ok(Some(buffer)) => return buffer,
                    Ok(None) => {
                        let empty = EmptyPool { buffer_size: self.size, capacity: self.count };
                        let note = || FOUND_EMPTY.set(Some(empty));
                        poll_fn(|context| {
                            let poll = returned.as_mut().poll(context);
                            poll.is_pending().then(note);
                            poll
                        })
                        .await;
                        continue;
                    }
                    Err(_) => {}
                }
            }
            // Nothing announces free memory.
            tokio::time::sleep(ALLOCATION_RETRY).await;
        }
    }

    /// Runs `poll`, which polls a future, and tells whether that was left waiting for a pool. Code
    /// that runs the futures of others can thus say why one is late.
    #[inline]
    pub fn watch<T>(poll: impl FnOnce() -> T) -> (T, Option<EmptyPool>) {
        let outer = FOUND_EMPTY.take();
        (poll(), FOUND_EMPTY.replace(outer))
    }

    /// A buffer of `len` bytes at once, which is a new one if the pool has none.
    pub(super) fn take_or_make(&self, len: usize) -> Buffer {
        let mut buffer = self.try_take().unwrap_or_else(|| Buffer::zeroed(len));
        buffer.truncate(len);
        buffer
    }

    /// `None` while all are in use.
    pub(crate) fn take_or_allocate(&self) -> Result<Option<Buffer>, Error> {
        self.take_unless_needed(0)
    }

    fn take_unless_needed(&self, others: usize) -> Result<Option<Buffer>, Error> {
        let mut stock = self.shelf.stock.lock();
        if others > 0 && stock.free(self.count) <= others {
            return Ok(None);
        }
        // The one used last is the likeliest to be in the cache, and registered.
        let region = if let Some(region) = stock.idle.pop() {
            drop(stock);
            region
        } else {
            let Some(index) = stock.empty_slot(self.count) else { return Ok(None) };
            let is_private = !stock.holds_nothing_private;
            drop(stock);
            Arc::new(self.fill(Slot { shelf: Arc::downgrade(&self.shelf), index, is_private })?)
        };
        if region.is_private() {
            // SAFETY: the region is new, or was shelved when its last buffer went.
            unsafe { region.clear() };
        }
        Ok(Some(Buffer(View::whole(region))))
    }

    fn fill(&self, slot: Slot<Region>) -> Result<Region, Error> {
        let size = self.size;
        let mut region = match &self.memory {
            // SAFETY: a slot is empty only while it has no region.
            Memory::Own(slabs) => unsafe { slabs.region(slot.index) }?,
            Memory::Callers { arena, first, stride } => {
                let start = first + slot.index * stride;
                // SAFETY: slots are disjoint, and one is empty only while it has no region.
                unsafe { Region::within(arena, start..start + size) }
            }
        };
        region.slot = Some(slot);
        Ok(region)
    }

    /// Frees the buffers that are not in use.
    pub(crate) fn release_idle(&self) {
        // Each takes the lock as it goes.
        let idle = std::mem::take(&mut self.shelf.stock.lock().idle);
        drop(idle);
    }

    /// The length of each buffer.
    pub fn buffer_size(&self) -> usize {
        self.size
    }

    /// How many buffers it has, in use or not.
    pub fn capacity(&self) -> usize {
        self.count
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({} x {} bytes)", self.count, self.size)
    }
}

/// A pool that a taker waits for, from [`Pool::watch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EmptyPool {
    /// The length of each buffer.
    pub buffer_size: usize,
    /// How many buffers it has.
    pub capacity: usize,
}

/// Where the slots lie.
#[derive(Clone)]
enum Memory {
    Own(Arc<Slabs>),
    Callers { arena: Arc<Arena>, first: usize, stride: usize },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_returns_whole_when_its_last_part_goes() {
        let pool = Pool::new(16, 1);
        let mut back = pool.try_take().unwrap();
        let address = back.as_ptr();
        let front = back.split_to(4).freeze();
        drop(back);
        assert!(pool.try_take().is_none());
        drop(front);
        let again = pool.try_take().unwrap();
        assert_eq!((again.as_ptr(), again.len()), (address, 16));
    }

    #[test]
    fn a_freed_region_leaves_its_slot_to_the_next() {
        let pool = Pool::from_memory(vec![0; 32], 16).unwrap();
        let (first, _second) = (pool.try_take().unwrap(), pool.try_take().unwrap());
        let (address, region) = (first.as_ptr(), Arc::clone(&first.0.region));
        drop(first);
        assert!(pool.try_take().is_none());
        drop(region);
        let again = pool.try_take().unwrap();
        assert!(again.as_ptr() == address && pool.try_take().is_none());
    }

    #[test]
    fn a_taker_can_leave_some_and_is_seen_to_wait() {
        let (pool, context) =
            (Pool::new(16, 3), &mut std::task::Context::from_waker(std::task::Waker::noop()));
        let (held, mut taker) = (pool.try_take(), pin!(pool.take_leaving(2)));
        let (poll, empty) = Pool::watch(|| taker.as_mut().poll(context));
        assert!(poll.is_pending() && empty == Some(EmptyPool { buffer_size: 16, capacity: 3 }));
        drop(held);
        let (poll, empty) = Pool::watch(|| taker.poll(context));
        assert!(poll.is_ready() && empty.is_none());
    }

    #[tokio::test]
    async fn an_empty_pool_makes_takers_wait() {
        let pool = Pool::new(16, 1);
        let held = pool.take().await;
        let waiter = tokio::spawn(async move { pool.take().await.len() });
        tokio::task::yield_now().await;
        assert!(!waiter.is_finished());
        drop(held);
        assert_eq!(waiter.await.unwrap(), 16);
    }
}
