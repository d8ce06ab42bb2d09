//! Whether the process can afford what a test asks for.
//!
//! Most allocations abort the process when they fail. So a test that took the last bytes would end
//! it too, at the next small allocation, and tests must leave some over.

/// What one operation in flight holds besides its data: entries, messages and their records.
pub(crate) const OPERATION: usize = 4096;
const RESERVE: usize = 8 << 20;

/// Whether the allocator would give `bytes`, and still have the reserve. No page is touched.
pub(crate) fn exists(bytes: usize) -> bool {
    let mut trial = Vec::<u8>::new();
    let result = trial.try_reserve_exact(bytes.saturating_add(RESERVE));
    std::hint::black_box(&trial);
    result.is_ok()
}
