//! Memory that every driver can send from and receive into without a copy.
//!
//! A [`Buffer`] is the only handle to its range of a [`Region`], and a [`SharedBuffer`]'s range is
//! written by nobody. Everything `unsafe` in this crate rests on those two rules.

#![allow(unsafe_code)]

mod arena;
mod convert;
mod gather;
mod pool;
mod region;
mod shelf;
mod sink_memory;
mod slabs;
mod view;

use std::ops::{Deref, Range};

pub(crate) use gather::Gather;
pub use pool::{EmptyPool, Pool};
pub(crate) use region::PAGE;
pub use region::{Attachment, Region};
pub use sink_memory::Sinks;
pub(crate) use sink_memory::{Lender, SinkMemory};
pub use view::{Buffer, SharedBuffer};

/// Where each of `buffers` ends, if they lie end to end.
fn ends(buffers: &[impl Deref<Target = [u8]>]) -> Vec<usize> {
    let mut end = 0;
    let ends = buffers.iter().map(|buffer| {
        end += buffer.len();
        end
    });
    ends.collect()
}

/// The index of each buffer that holds some of `range`, and the range within that buffer.
fn cover(ends: &[usize], range: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let first = ends.partition_point(|&end| end <= range.start);
    let parts = (first..ends.len()).map_while(move |index| {
        let start = index.checked_sub(1).map_or(0, |before| ends[before]);
        let (from, to) = (range.start.max(start), range.end.min(ends[index]));
        (start < range.end).then(|| (index, from - start..to - start))
    });
    parts.filter(|(_, part)| !part.is_empty())
}
