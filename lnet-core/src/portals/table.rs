//! All of a node's portals, and the life of an entry from attaching to its last event.

use std::{
    collections::VecDeque,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Descriptor, EntryHandle, Grant, MatchEntry, Request, list::List, posted::Posted};
use crate::{
    Buffer, Error, ErrorKind, Event, EventKind, MatchBits, Portal,
    buffer::{Lender, SinkMemory},
    event::Listener,
    peers::Peers,
    sizing::{STRIPES, is_sparse},
};

/// The list of entries that ignore bits. The others are spread over the lists before it.
const MASKED: usize = STRIPES;

/// `S` is what the caller keeps about the sender of a PUT that has to wait.
pub(crate) struct Portals<S>([OnceLock<Box<State<S>>>; Portal::COUNT]);

struct State<S> {
    lists: [Mutex<List>; STRIPES + 1],
    has_masked: AtomicBool,
    unique: OnceLock<bool>,
    lazy: AtomicBool,
    waiting: Mutex<VecDeque<Waiting<S>>>,
    overlapping: Mutex<Vec<Overlapping<S>>>,
}

/// A PUT that was received whole, and waits on a lazy portal for an entry.
pub(crate) struct Waiting<S> {
    pub(crate) request: Request,
    pub(crate) payload: Buffer,
    pub(crate) expires: Instant,
    pub(crate) sender: S,
}

/// A PUT that was received aside, until the range that it overlaps is free.
struct Overlapping<S> {
    claim: Claim,
    payload: Buffer,
    sender: S,
}

/// One matched operation. Its entry stays until it is settled.
#[derive(Clone, Copy)]
pub(crate) struct Claim {
    handle: EntryHandle,
    pub(crate) request: Request,
    start: usize,
    accepted: u32,
    /// The entry's memory is lent, and not handed over.
    pub(crate) lends: bool,
    pub(crate) may_ack: bool,
}

/// Why a request matched nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Miss {
    NoEntry,
    TooLong,
}

/// An entry's last event, which the caller must raise.
pub(crate) type Last = (Listener, Event);

impl<S> Portals<S> {
    pub(crate) fn new() -> Self {
        Self([const { OnceLock::new() }; Portal::COUNT])
    }

    /// On failure the descriptor's memory comes back in a last event.
    pub(crate) fn attach(
        &self,
        entry: MatchEntry,
        descriptor: Descriptor,
        listener: Listener,
        refusal: Option<Error>,
    ) -> Result<EntryHandle, (Error, Box<Last>)> {
        let state = self.state(entry.portal);
        if let Some(error) = refusal.or_else(|| state.refusal(&entry, &descriptor)) {
            let (listener, mut event) = Posted::new(entry, descriptor, listener).end();
            event.result = Err(error.clone());
            return Err((error, Box::new((listener, event))));
        }
        let list = if entry.ignore == 0 {
            stripe(entry.bits)
        } else {
            state.has_masked.store(true, Relaxed);
            MASKED
        };
        let key = state.lists[list].lock().insert(entry, descriptor, listener);
        Ok(EntryHandle { portal: entry.portal, list: list as u8, key })
    }

    /// Stops an entry from matching. A busy one ends when its last operation does.
    pub(crate) fn unlink(&self, handle: EntryHandle) -> Option<Last> {
        let mut list = self.list(handle).lock();
        let posted = list.get(handle.key)?;
        posted.unlinking = true;
        (posted.busy == 0).then(|| list.remove(handle.key).end())
    }

    /// How many of the peers' PUTs and GETs have matched, and have not ended.
    pub(crate) fn busy(&self) -> usize {
        self.in_use().flat_map(|(_, state)| &state.lists).map(|list| list.lock().busy()).sum()
    }

    pub(crate) fn handles(&self) -> Vec<EntryHandle> {
        let mut handles = Vec::new();
        for (portal, state) in self.in_use() {
            for (list, entries) in (0..).zip(&state.lists) {
                let keys = entries.lock().keys();
                handles.extend(keys.into_iter().map(|key| EntryHandle { portal, list, key }));
            }
        }
        handles
    }

    #[inline]
    pub(crate) fn claim(&self, request: &Request, peers: &Peers) -> Result<(Claim, Grant), Miss> {
        let state = self.0[request.portal.get() as usize].get().ok_or(Miss::NoEntry)?;
        let masked = state.has_masked.load(Relaxed).then_some(MASKED);
        for list in masked.into_iter().chain([stripe(request.bits)]) {
            if let Some((key, posted)) = state.lists[list].lock().find(request, peers) {
                let (range, grant) = posted.grant(request).ok_or(Miss::TooLong)?;
                let handle = EntryHandle { portal: request.portal, list: list as u8, key };
                let (start, accepted, request) = (range.start, range.len() as u32, *request);
                let (lends, may_ack) = (posted.options.remote_offset, posted.options.ack);
                return Ok((Claim { handle, request, start, accepted, lends, may_ack }, grant));
            }
        }
        Err(Miss::NoEntry)
    }

    /// A PUT has finished with memory that its entry [lends](Claim::lends). Returns the PUTs that
    /// waited for that range and are stored now, for the caller to settle.
    pub(crate) fn take_back(&self, claim: &Claim, sink_memory: SinkMemory) -> Vec<(Claim, S)> {
        self.store_overlapping(claim.handle, |lender, _| lender.take_back(sink_memory))
    }

    /// A PUT was received aside because its range was lent. Returns the PUTs that are stored now,
    /// which may include this one.
    pub(crate) fn store_when_free(
        &self,
        claim: Claim,
        payload: Buffer,
        sender: S,
    ) -> Vec<(Claim, S)> {
        self.store_overlapping(claim.handle, |_, list| {
            list.push(Overlapping { claim, payload, sender })
        })
    }

    fn store_overlapping(
        &self,
        handle: EntryHandle,
        change: impl FnOnce(&mut Lender, &mut Vec<Overlapping<S>>),
    ) -> Vec<(Claim, S)> {
        let mut list = self.list(handle).lock();
        let Some(lender) = list.get(handle.key).and_then(Posted::lender) else { return Vec::new() };
        let mut overlapping = self.state(handle.portal).overlapping.lock();
        change(lender, &mut overlapping);
        let stored = overlapping.extract_if(.., |Overlapping { claim, payload, .. }| {
            let loan = (claim.handle == handle)
                .then(|| lender.lend(claim.start..claim.start + claim.accepted()));
            let Some(mut loan) = loan.flatten() else { return false };
            loan.store(payload);
            lender.take_back(loan);
            true
        });
        stored.map(|put| (put.claim, put.sender)).collect()
    }

    /// Raises an operation's event, and ends its entry if that is due.
    pub(crate) fn settle(&self, claim: &Claim, buffer: Option<Buffer>, result: Result<(), Error>) {
        let key = claim.handle.key;
        let entries = self.list(claim.handle);
        let mut list = entries.lock();
        let Some(posted) = list.get(key) else { return };
        if posted.busy == 1 && posted.is_spent() && posted.can_end_with(buffer.as_ref()) {
            let (listener, rest, payload) = list.remove(key).into_parts();
            drop(list);
            let event =
                || Event { unlinked: true, payload, ..claim.event(buffer.or(rest), result) };
            return listener.raise_with(event);
        }
        // The entry stays busy while the handler runs, so that no other thread can deliver the
        // last event ahead of this one.
        let listener = posted.listener.clone();
        drop(list);
        listener.raise_with(|| claim.event(buffer, result));

        let mut list = entries.lock();
        let Some(posted) = list.get(key) else { return };
        posted.busy -= 1;
        if posted.busy == 0 && posted.is_spent() {
            let (listener, event) = list.remove(key).end();
            drop(list);
            listener.raise(event);
        }
    }

    pub(crate) fn set_lazy(&self, portal: Portal, lazy: bool) {
        self.state(portal).lazy.store(lazy, Relaxed);
    }

    pub(crate) fn is_lazy(&self, portal: Portal) -> bool {
        self.0[portal.get() as usize].get().is_some_and(|state| state.lazy.load(Relaxed))
    }

    /// The PUTs that wait on a lazy portal. Match while holding the lock, so that an entry which
    /// is attached meanwhile cannot be missed.
    pub(crate) fn waiting(&self, portal: Portal) -> &Mutex<VecDeque<Waiting<S>>> {
        &self.state(portal).waiting
    }

    /// Gives back the room of a past peak.
    pub(crate) fn trim(&self) {
        for (_, state) in self.in_use() {
            state.lists.iter().for_each(|list| list.lock().trim());
            let mut waiting = state.waiting.lock();
            if is_sparse(waiting.len(), waiting.capacity()) {
                waiting.shrink_to_fit();
            }
        }
    }

    pub(crate) fn portals(&self) -> impl Iterator<Item = Portal> {
        self.in_use().map(|(portal, _)| portal)
    }

    fn in_use(&self) -> impl Iterator<Item = (Portal, &State<S>)> {
        (0..).zip(&self.0).filter_map(|(index, state)| Some((Portal::new(index)?, &**state.get()?)))
    }

    fn state(&self, portal: Portal) -> &State<S> {
        self.0[portal.get() as usize].get_or_init(State::new)
    }

    fn list(&self, handle: EntryHandle) -> &Mutex<List> {
        &self.state(handle.portal).lists[usize::from(handle.list)]
    }
}

impl<S> State<S> {
    fn new() -> Box<Self> {
        let (lists, has_masked, unique, lazy, waiting, overlapping) = Default::default();
        Box::new(Self { lists, has_masked, unique, lazy, waiting, overlapping })
    }

    fn refusal(&self, entry: &MatchEntry, descriptor: &Descriptor) -> Option<Error> {
        let invalid = |cause: String, fix| Error::new(ErrorKind::InvalidInput, cause).with_fix(fix);
        if descriptor.options.is_exhausted(descriptor.len()) {
            return Some(invalid(
                "the descriptor can serve no operation".into(),
                "give it a threshold above 0, and at least max_size bytes",
            ));
        }
        let unique = entry.is_unique();
        (*self.unique.get_or_init(|| unique) != unique).then(|| {
            invalid(
                format!("{} would mix unique and wildcard entries", entry.portal),
                "keep entries that name one process and ignore no bits on a portal of their own",
            )
        })
    }
}

impl Claim {
    /// The bytes that the entry takes or gives.
    pub(crate) fn accepted(&self) -> usize {
        self.accepted as usize
    }

    #[inline(always)]
    fn event(&self, buffer: Option<Buffer>, result: Result<(), Error>) -> Event {
        let Request { is_put, source, local, portal, bits, header_data, len, .. } = self.request;
        let kind = if is_put { EventKind::Put } else { EventKind::Get };
        Event {
            header_data,
            via: self.request.via,
            requested: len as usize,
            accepted: if result.is_ok() { self.accepted() } else { 0 },
            offset: self.start,
            result,
            buffer,
            ..Event::new(kind, source, local, portal, MatchBits(bits))
        }
    }
}

fn stripe(bits: u64) -> usize {
    // Ids often differ only in their high bits, or step by a power of two.
    (bits.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % STRIPES
}
