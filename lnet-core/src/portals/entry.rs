use std::fmt;

use crate::{
    Buffer, MatchBits, Nid, Pid, Portal, ProcessId, SharedBuffer, Sinks,
    buffer::{Gather, Lender},
    peers::Peers,
};

/// Which messages an entry takes.
///
/// A message goes to the first entry that fits it. Entries that ignore bits are tried before the
/// others. A portal's first entry makes it *unique*, if the entry names one process and ignores
/// no bits, or else *wildcard*; the two kinds cannot share a portal.
///
/// An entry that names the sender's very NID goes before a like one that names another of its
/// rails. Matching costs one look-up for each different set of ignored bits on the portal, however
/// many entries there are.
#[derive(Clone, Copy, Debug)]
pub struct MatchEntry {
    pub(super) portal: Portal,
    pub(super) bits: u64,
    pub(super) ignore: u64,
    pub(super) nid: Option<Nid>,
    pid: Option<Pid>,
    pub(super) at_head: bool,
}

impl MatchEntry {
    /// Takes messages to `portal` with exactly these bits, from anyone.
    pub fn new(portal: Portal, MatchBits(bits): MatchBits) -> Self {
        Self { portal, bits, ignore: 0, nid: None, pid: None, at_head: false }
    }

    /// Leaves the bits that are set here out of the comparison.
    #[must_use]
    pub fn ignore(self, MatchBits(ignore): MatchBits) -> Self {
        Self { ignore, ..self }
    }

    /// Takes messages from this process only.
    #[must_use]
    pub fn from(self, peer: ProcessId) -> Self {
        self.from_nid(peer.nid).from_pid(peer.pid)
    }

    /// Takes messages only from this NID, and from the other NIDs of a
    /// [known](crate::Node::peers) multi-rail peer.
    #[must_use]
    pub fn from_nid(self, nid: Nid) -> Self {
        Self { nid: Some(nid), ..self }
    }

    /// Takes messages from this PID only.
    #[must_use]
    pub fn from_pid(self, pid: Pid) -> Self {
        Self { pid: Some(pid), ..self }
    }

    /// Goes before the entries that are already attached, and not after them.
    #[must_use]
    pub fn at_head(self) -> Self {
        Self { at_head: true, ..self }
    }

    pub(crate) fn portal(&self) -> Portal {
        self.portal
    }

    pub(super) fn is_unique(&self) -> bool {
        self.nid.is_some() && self.pid.is_some() && self.ignore == 0
    }

    #[inline(always)]
    pub(crate) fn fits(&self, source: &ProcessId, bits: u64, peers: &Peers) -> bool {
        (self.bits ^ bits) & !self.ignore == 0
            && self.pid.is_none_or(|pid| pid == source.pid)
            && self
                .nid
                .as_ref()
                .is_none_or(|nid| *nid == source.nid || peers.is_rail_of(*nid, *source))
    }
}

/// The memory behind an entry, and how peers may use it: LNet's memory descriptor.
///
/// By default it serves one operation and is then unlinked, operations follow each other from
/// the start of the memory, and one that is too long is dropped.
pub struct Descriptor {
    pub(super) memory: Offered,
    pub(super) options: Options,
}

pub(super) enum Offered {
    Sink(Buffer),
    Sinks(Box<Lender>),
    Source(SharedBuffer),
    Sources(Box<Gather>),
}

impl fmt::Debug for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Descriptor({} bytes, {:?})", self.len(), self.options)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub(super) threshold: Option<u32>,
    pub(super) max_size: Option<usize>,
    pub(super) remote_offset: bool,
    pub(super) truncate: bool,
    pub(super) ack: bool,
    pub(super) retain: bool,
}

impl Options {
    /// Whether a descriptor with this much `room` left can serve nothing more.
    pub(super) fn is_exhausted(&self, room: usize) -> bool {
        self.threshold == Some(0) || self.max_size.is_some_and(|size| room < size)
    }
}

impl Descriptor {
    /// Memory that peers PUT into.
    ///
    /// Each PUT's event hands over the part of the buffer that starts with its data. The PUT that
    /// exhausts the descriptor, or else the unlink event, gets all that remains. With
    /// [remote offsets](Self::remote_offset) the buffer comes back whole, in the last event.
    pub fn sink(buffer: Buffer) -> Self {
        Self::new(Offered::Sink(buffer))
    }

    /// Memory that peers GET from. It comes back in the last event.
    pub fn source(buffer: impl Into<SharedBuffer>) -> Self {
        Self::new(Offered::Source(buffer.into()))
    }

    /// Several buffers, end to end, that peers PUT into at [offsets of their choice](Self::remote_offset).
    /// After the last event they are in the [`Sinks`].
    ///
    /// One message may span many of them. tcp and shm store it without a copy. o2ib copies it once,
    /// unless the buffers are neighbours in one allocation.
    pub fn sinks(buffers: Vec<Buffer>) -> (Self, Sinks) {
        let home = Sinks::default();
        let lender = Box::new(Lender::new(buffers, Some(home.clone())));
        (Self::new(Offered::Sinks(lender)).remote_offset(), home)
    }

    /// Several buffers, end to end, that peers GET from. They are dropped before the last event, and
    /// are copied only where [sinks](Self::sinks) would be.
    pub fn sources(buffers: impl IntoIterator<Item = SharedBuffer>) -> Self {
        Self::new(Offered::Sources(Box::new(Gather::new(buffers))))
    }

    /// Serves this many operations.
    #[must_use]
    pub fn threshold(mut self, operations: u32) -> Self {
        self.options.threshold = Some(operations);
        self
    }

    /// Serves any number of operations.
    #[must_use]
    pub fn unlimited(mut self) -> Self {
        self.options.threshold = None;
        self
    }

    /// Gives one operation at most `bytes`, and is exhausted once fewer than that remain.
    #[must_use]
    pub fn max_size(mut self, bytes: usize) -> Self {
        self.options.max_size = Some(bytes);
        self
    }

    /// Lets each message choose its offset.
    ///
    /// A PUT that overlaps another in progress is received aside and copied in afterwards.
    #[must_use]
    pub fn remote_offset(mut self) -> Self {
        self.options.remote_offset = true;
        self
    }

    /// Cuts an operation that is too long down to the room there is.
    #[must_use]
    pub fn truncate(mut self) -> Self {
        self.options.truncate = true;
        self
    }

    /// Sends no ACK, even when a PUT asks for one.
    #[must_use]
    pub fn no_ack(mut self) -> Self {
        self.options.ack = false;
        self
    }

    /// Stays attached when it is exhausted, until it is unlinked.
    #[must_use]
    pub fn retain(mut self) -> Self {
        self.options.retain = true;
        self
    }

    pub(super) fn len(&self) -> usize {
        match &self.memory {
            Offered::Sink(buffer) => buffer.len(),
            Offered::Sinks(lender) => lender.len(),
            Offered::Source(buffer) => buffer.len(),
            Offered::Sources(gather) => gather.len(),
        }
    }

    fn new(memory: Offered) -> Self {
        let options = Options {
            threshold: Some(1),
            max_size: None,
            remote_offset: false,
            truncate: false,
            ack: true,
            retain: false,
        };
        Self { memory, options }
    }
}

/// Names an attached entry to the node that it is attached to. Dropping it unlinks nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EntryHandle {
    pub(super) portal: Portal,
    pub(super) list: u8,
    pub(super) key: Key,
}

/// An entry's place in its list. The serial number is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) index: u32,
    pub(super) serial: u64,
}
