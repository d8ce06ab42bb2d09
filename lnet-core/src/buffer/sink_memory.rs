//! The memory that incoming payloads are written to.

use std::{
    ops::Range,
    slice,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;

use super::{Buffer, Pool, Region};

/// The memory that one payload arrives in, which starts with the bytes that it fills.
pub(crate) enum SinkMemory {
    Owned(Buffer),
    /// A range of a [`Lender`]'s buffer.
    Lent(Buffer),
    /// A range that spans several of its buffers.
    Scattered(Box<Scattered>),
}

pub(crate) struct Scattered {
    parts: Vec<Buffer>,
    /// Where the payload arrives first, if the driver needs memory in one piece.
    staged: OnceLock<Buffer>,
}

/// The address and the length of a loan's first part.
type Identity = Option<(usize, usize)>;

impl SinkMemory {
    #[inline]
    pub(crate) fn front_mut(&mut self, len: usize, staging: &Pool) -> &mut [u8] {
        if let Self::Scattered(scattered) = self {
            scattered.stage(staging);
        }
        self.buffers()[0].front_mut(len)
    }

    pub(crate) fn region(&self, staging: &Pool) -> &Arc<Region> {
        match self {
            Self::Owned(buffer) | Self::Lent(buffer) => buffer.region(),
            Self::Scattered(scattered) => scattered.stage(staging).region(),
        }
    }

    /// The pieces of memory that hold this range of the payload.
    #[inline]
    pub(crate) fn parts(&mut self, range: Range<usize>) -> impl Iterator<Item = &mut [u8]> {
        let mut end = 0;
        self.buffers().iter_mut().filter_map(move |buffer| {
            let start = end;
            end += buffer.len();
            let (from, to) = (range.start.max(start), range.end.min(end));
            (from < to).then(|| &mut buffer.front_mut(to - start)[from - start..])
        })
    }

    #[inline]
    pub(crate) fn store(&mut self, payload: &[u8]) {
        if let Self::Owned(buffer) = self {
            return buffer.front_mut(payload.len()).copy_from_slice(payload);
        }
        let mut stored = 0;
        for part in self.parts(0..payload.len()) {
            part.copy_from_slice(&payload[stored..stored + part.len()]);
            stored += part.len();
        }
    }

    /// Copies a payload that has arrived in one piece to where it belongs.
    pub(crate) fn unstage(&mut self) {
        if let Self::Scattered(scattered) = self
            && let Some(staged) = scattered.staged.take()
        {
            self.store(&staged);
        }
    }

    #[inline]
    fn buffers(&mut self) -> &mut [Buffer] {
        match self {
            Self::Owned(buffer) | Self::Lent(buffer) => slice::from_mut(buffer),
            Self::Scattered(scattered) => {
                let Scattered { parts, staged } = &mut **scattered;
                staged.get_mut().map_or(parts, slice::from_mut)
            }
        }
    }

    /// No two loans that are out have the same, unless both are empty.
    fn identity(&self) -> Identity {
        let first = match self {
            Self::Owned(_) => return None,
            Self::Lent(buffer) => buffer,
            Self::Scattered(scattered) => &scattered.parts[0],
        };
        Some((first.as_ptr().addr(), first.len()))
    }
}

impl Scattered {
    fn stage(&self, staging: &Pool) -> &Buffer {
        let len = || self.parts.iter().map(|part| part.len()).sum();
        self.staged.get_or_init(|| staging.take_or_make(len()))
    }
}

/// Where the buffers of [`Descriptor::sinks`](crate::Descriptor::sinks) come back.
#[derive(Clone, Debug, Default)]
pub struct Sinks(Arc<Mutex<Option<Vec<Buffer>>>>);

impl Sinks {
    /// The buffers in their order, once the entry's last event has been raised.
    pub fn take(&self) -> Option<Vec<Buffer>> {
        self.0.lock().take()
    }
}

/// Buffers, end to end, that lend disjoint ranges to several writers at once.
pub(crate) struct Lender {
    buffers: Vec<Buffer>,
    ends: Vec<usize>,
    lent: Vec<(Range<usize>, Identity)>,
    /// Without one, the only buffer comes back in the last event.
    home: Option<Sinks>,
}

impl Lender {
    pub(crate) fn new(buffers: Vec<Buffer>, home: Option<Sinks>) -> Self {
        Self { ends: super::ends(&buffers), buffers, lent: Vec::new(), home }
    }

    pub(crate) fn len(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// `None` while a part of `range` is lent.
    pub(crate) fn lend(&mut self, range: Range<usize>) -> Option<SinkMemory> {
        if self.lent.iter().any(|(lent, _)| lent.start < range.end && range.start < lent.end) {
            return None;
        }
        // Most loans have one part, and those cost no allocation.
        let (mut parts, mut last) = (Vec::new(), None::<Buffer>);
        for (index, part) in super::cover(&self.ends, range.clone()) {
            let view = self.buffers[index].0.slice(part);
            if !last.as_mut().is_some_and(|last| last.0.absorb(&view)) {
                parts.extend(last.replace(Buffer(view)));
            }
        }
        let last = last.unwrap_or_else(|| Buffer::zeroed(0));
        let loan = if parts.is_empty() {
            SinkMemory::Lent(last)
        } else {
            parts.push(last);
            SinkMemory::Scattered(Box::new(Scattered { parts, staged: OnceLock::new() }))
        };
        self.lent.push((range, loan.identity()));
        Some(loan)
    }

    pub(crate) fn take_back(&mut self, loan: SinkMemory) {
        if let Some(index) = self.lent.iter().position(|(_, lent)| *lent == loan.identity()) {
            self.lent.swap_remove(index);
        }
    }

    /// Gives nothing back if a loan never came back.
    pub(crate) fn end(mut self) -> Option<Buffer> {
        match self.home {
            _ if !self.lent.is_empty() => {}
            Some(home) => *home.0.lock() = Some(self.buffers),
            None => return self.buffers.pop(),
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loans_never_overlap() {
        let mut lender = Lender::new(vec![Buffer::zeroed(8)], None);
        let mut first = lender.lend(0..4).unwrap();
        assert!(lender.lend(3..5).is_none());
        let second = lender.lend(4..8).unwrap();
        first.store(&[7; 4]);
        lender.take_back(first);
        lender.take_back(second);
        assert_eq!(&lender.end().unwrap()[..], [7, 7, 7, 7, 0, 0, 0, 0]);
    }

    #[test]
    fn a_payload_spans_buffers_whether_or_not_it_is_staged() {
        for is_staged in [false, true] {
            let home = Sinks::default();
            let mut lender =
                Lender::new([3, 0, 2, 3].map(Buffer::zeroed).into(), Some(home.clone()));
            let mut loan = lender.lend(1..6).unwrap();
            if is_staged {
                loan.front_mut(5, &Pool::new(8, 1)).copy_from_slice(b"abcde");
                loan.unstage();
            } else {
                assert_eq!(loan.parts(1..5).map(|part| part.len()).collect::<Vec<_>>(), [1, 2, 1]);
                loan.store(b"abcde");
            }
            lender.take_back(loan);
            assert!(lender.end().is_none());
            let buffers: Vec<_> = home.take().unwrap().iter().map(|part| part.to_vec()).collect();
            assert_eq!(buffers, [&b"\0ab"[..], b"", b"cd", b"e\0\0"]);
        }
    }

    #[test]
    fn neighbours_are_lent_as_one() {
        let mut back = Buffer::zeroed(8);
        let mut lender = Lender::new(vec![back.split_to(4), back], Some(Sinks::default()));
        assert!(matches!(lender.lend(2..7), Some(SinkMemory::Lent(buffer)) if buffer.len() == 5));
    }
}
