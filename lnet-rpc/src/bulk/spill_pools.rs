//! Buffers for bodies that are too long for a message.
//!
//! They are used again, so that an RDMA device registers each only once.

use lnet_core::{Buffer, Pool};
use parking_lot::Mutex;

const SIZES: [usize; 5] = [64 << 10, 256 << 10, 1 << 20, 4 << 20, 16 << 20];
/// The bytes in each pool, unless that is less than [`FEWEST_BUFFERS`].
const POOL_BYTES: usize = 32 << 20;
const FEWEST_BUFFERS: usize = 4;
/// A pool is freed after this many sweeps without a taker.
const IDLE_SWEEPS: u32 = 10;

/// One pool for each size, with the sweeps since its last use.
#[derive(Default)]
pub(crate) struct SpillPools([Mutex<Option<(Pool, u32)>>; SIZES.len()]);

impl SpillPools {
    /// `len` zeros. They are a new allocation if no pool has a buffer for them.
    pub(crate) fn take(&self, len: usize) -> Result<Buffer, lnet_core::Error> {
        let pooled = SIZES.into_iter().zip(&self.0).find(|(size, _)| len <= *size).and_then(
            |(size, slot)| {
                let new = || (Pool::new(size, FEWEST_BUFFERS.max(POOL_BYTES / size)), 0);
                let mut slot = slot.lock();
                let (pool, idle_sweeps) = slot.get_or_insert_with(new);
                *idle_sweeps = 0;
                let pool = pool.clone();
                // Taking clears the buffer, which others need not wait for.
                drop(slot);
                pool.try_take()
            },
        );
        let Some(mut buffer) = pooled else { return Buffer::try_zeroed(len) };
        buffer.truncate(len);
        Ok(buffer)
    }

    /// Takes out the pools that have been idle. Dropping one waits for any RDMA device.
    pub(crate) fn sweep(&self) -> Vec<Pool> {
        let is_idle = |(_, idle_sweeps): &mut (Pool, u32)| {
            *idle_sweeps += 1;
            *idle_sweeps > IDLE_SWEEPS
        };
        self.0.iter().filter_map(|slot| Some(slot.lock().take_if(is_idle)?.0)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_used_again_as_zeros_until_its_pool_is_idle() {
        let pools = SpillPools::default();
        let mut first = pools.take(100_000).unwrap();
        let address = first.as_ptr();
        first.fill(7);
        drop(first);
        let again = pools.take(200_000).unwrap();
        assert!(again.as_ptr() == address && *again == [0; 200_000]);
        assert!((0..IDLE_SWEEPS).all(|_| pools.sweep().is_empty()));
        assert_eq!(pools.sweep().len(), 1);
    }
}
