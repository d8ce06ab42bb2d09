//! How the tables are split, and when they shrink.

/// How many ways the per-message tables are split, so that threads seldom share a cache line.
pub(crate) const STRIPES: usize = 16;

/// Whether a table should give memory back. One that is shrunk only then is not rebuilt often.
pub(crate) fn is_sparse(len: usize, capacity: usize) -> bool {
    capacity > 256 + 4 * len
}
