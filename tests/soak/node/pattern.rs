//! Data in which every byte depends on a seed and on its place, so that stale or shifted data shows.

pub(crate) fn fill(bytes: &mut [u8], seed: u64) {
    for (index, chunk) in bytes.chunks_mut(8).enumerate() {
        chunk.copy_from_slice(&word(seed, index)[..chunk.len()]);
    }
}

pub(crate) fn holds(bytes: &[u8], seed: u64) -> bool {
    let (words, rest) = bytes.as_chunks::<8>();
    words.iter().enumerate().all(|(index, found)| *found == word(seed, index))
        && word(seed, words.len()).starts_with(rest)
}

fn word(seed: u64, index: usize) -> [u8; 8] {
    let mixed = seed.wrapping_add(index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 32)).to_le_bytes()
}
