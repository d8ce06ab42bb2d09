use std::{
    fmt,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Buffer, Region, View};

/// A bounded stock of equal buffers, which keep their RDMA registrations between uses.
///
/// A buffer returns to the pool when its last part is dropped. It is not cleared: the next taker
/// sees the previous contents. Memory is allocated as it is first needed. Clones share the stock.
#[derive(Clone)]
pub struct Pool(Arc<Shelf>);

impl Pool {
    /// A pool of at most `count` buffers of `size` bytes.
    pub fn new(size: usize, count: usize) -> Self {
        Self(Arc::new(Shelf { size, count, stock: Mutex::default(), returned: Notify::new() }))
    }

    /// A buffer, or `None` while all are in use.
    pub fn try_take(&self) -> Option<Buffer> {
        let mut stock = self.0.stock.lock();
        // The one used last is the likeliest to be in the cache, and registered.
        if let Some(region) = stock.idle.pop() {
            return Some(Buffer(View::whole(region)));
        }
        if stock.allocated == self.0.count {
            return None;
        }
        stock.allocated += 1;
        drop(stock);
        let region = Region::zeroed(self.0.size, Some(Arc::downgrade(&self.0)));
        Some(Buffer(View::whole(Arc::new(region))))
    }

    /// Waits for a buffer. Cancel-safe.
    pub async fn take(&self) -> Buffer {
        loop {
            let mut returned = std::pin::pin!(self.0.returned.notified());
            returned.as_mut().enable();
            match self.try_take() {
                Some(buffer) => return buffer,
                None => returned.await,
            }
        }
    }

    /// The length of each buffer.
    pub fn buffer_size(&self) -> usize {
        self.0.size
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({} x {} bytes)", self.0.count, self.0.size)
    }
}

pub(super) struct Shelf {
    size: usize,
    count: usize,
    stock: Mutex<Stock>,
    returned: Notify,
}

#[derive(Default)]
struct Stock {
    idle: Vec<Arc<Region>>,
    allocated: usize,
}

impl Shelf {
    /// Makes room for a new region in place of one that was freed.
    pub(super) fn forget_one(&self) {
        self.stock.lock().allocated -= 1;
        self.returned.notify_one();
    }
}

/// Drops one reference to a region, and shelves the region if that was the last.
///
/// When the last two go at once, each may see the other. The region is then freed, and the pool
/// allocates another.
pub(super) fn recycle(mut region: Arc<Region>) {
    if region.pool.is_none() || Arc::get_mut(&mut region).is_none() {
        return;
    }
    if let Some(shelf) = region.pool.as_ref().and_then(Weak::upgrade) {
        shelf.stock.lock().idle.push(region);
        shelf.returned.notify_one();
    }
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
