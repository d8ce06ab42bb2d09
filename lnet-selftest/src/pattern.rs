//! The data that a checked test moves.

use lnet_core::{Buffer, SharedBuffer};

use crate::wire::{Check, PAGE};

const PATTERN: [u8; PAGE] = repeat(0xeeb0_eeb1_eeb2_eeb3);
const POISON: [u8; PAGE] = repeat(0xbeef_beef_beef_beef);

/// Data that satisfies every check.
pub(crate) fn source(len: usize) -> SharedBuffer {
    let mut buffer = Buffer::zeroed(len);
    for page in buffer.chunks_mut(PAGE) {
        page.copy_from_slice(&PATTERN[..page.len()]);
    }
    buffer.freeze()
}

/// Spoils the bytes that will be checked, so that the previous transfer cannot pass for this one.
pub(crate) fn poison(sink: &mut [u8], check: Check) {
    for page in sink.chunks_mut(PAGE).filter(|_| check != Check::None) {
        for range in checked(page.len(), check) {
            page[range.clone()].copy_from_slice(&POISON[range]);
        }
    }
}

pub(crate) fn is_intact(data: &[u8], check: Check) -> bool {
    check == Check::None
        || data.chunks(PAGE).all(|page| {
            checked(page.len(), check)
                .into_iter()
                .all(|range| page[range.clone()] == PATTERN[range])
        })
}

fn checked(page_len: usize, check: Check) -> [std::ops::Range<usize>; 2] {
    match check {
        Check::Simple => [0..page_len.min(8), page_len.saturating_sub(8)..page_len],
        _ => [0..page_len, 0..0],
    }
}

const fn repeat(word: u64) -> [u8; PAGE] {
    let mut page = [0; PAGE];
    let mut index = 0;
    while index < PAGE {
        page[index] = word.to_le_bytes()[index % 8];
        index += 1;
    }
    page
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_check_sees_the_bytes_that_it_promises() {
        let len = PAGE + 20;
        for index in 0..len {
            let mut data = source(len).to_vec();
            data[index] ^= 1;
            let at_an_edge =
                !(8..PAGE - 8).contains(&index) && !(PAGE + 8..len - 8).contains(&index);
            assert!(!is_intact(&data, Check::Full));
            assert_eq!(is_intact(&data, Check::Simple), !at_an_edge, "byte {index}");
        }
    }

    #[test]
    fn a_sink_that_nothing_reached_fails() {
        for (len, check) in [(1, Check::Full), (3, Check::Simple), (10_000, Check::Simple)] {
            let mut sink = source(len).to_vec();
            assert!(is_intact(&sink, check));
            poison(&mut sink, check);
            assert!(!is_intact(&sink, check));
        }
    }
}
