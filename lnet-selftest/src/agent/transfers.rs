//! A server's bulk requests, and the memory that its writes may hold.

use std::{collections::VecDeque, time::Duration};

use foldhash::HashMap;
use lnet_core::{MAX_PAYLOAD, Nid, Node, Pool, ProcessId, SharedBuffer};
use slab::Slab;
use tokio::time::Instant;

use super::{memory::Memory, server::Caller, session::TEST_TIMEOUT};
use crate::{
    headroom, pattern,
    wire::{Request, Status, Test, Work},
};

const SINK_SIZES: [usize; 5] = [4 << 10, 16 << 10, 64 << 10, 256 << 10, MAX_PAYLOAD];
/// A fetch outlives its session, so a console must not make it wait for ever.
const LONGEST_PATIENCE: Duration = Duration::from_secs(600);
/// When none of an NI's fetches has ended for this long, they stop holding up further writes.
const STALL: Duration = Duration::from_millis(300);

pub(super) struct Transfers {
    memory: Memory,
    all: Slab<Transfer>,
    /// These two exist only during a session, so that an idle node holds no test memory.
    source: Option<SharedBuffer>,
    sinks: Option<[Pool; SINK_SIZES.len()]>,
    /// For each size, the sinks in use, and the most that its pool has given out and so keeps.
    lent: [(usize, usize); SINK_SIZES.len()],
    budgets: Vec<Budget>,
    /// How long clients wait for an operation.
    patience: Duration,
    pub(super) fetched_bytes: u64,
    pub(super) sent_bytes: u64,
    pub(super) errors: u64,
}

/// One NI's sinks, and the writes that wait for one.
struct Budget {
    local: Nid,
    /// The most for `used`. It is below `share` if the device can register less.
    limit: usize,
    share: usize,
    used: usize,
    /// The sinks of fetches that stalled, which `used` no longer counts. A fetch that was lost
    /// beyond a gateway ends only by its timeout, and has no memory registered meanwhile.
    stalled: usize,
    stalls: u64,
    /// What each of this session's callers has of `used` and `stalled`. At most `share`, so that
    /// all of one caller's fetches can stall and leave room for the others.
    held: HashMap<ProcessId, usize>,
    moved: Instant,
    waiting: VecDeque<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub(super) caller: Caller,
    pub(super) request: Request,
    pub(super) bulk_id: u64,
    pub(super) work: Work,
    arrived: Instant,
    /// Its budget's count of stalls when its fetch began.
    stalls: u64,
}

/// What becomes of the write at the head of the queue.
pub(super) enum Next {
    Fetch {
        index: usize,
        pool: Pool,
        left: Duration,
    },
    /// Its client has given up on it, or has stalled and keeps another waiting.
    Expired,
    /// The process has no memory for another sink.
    NoMemory,
}

impl Transfer {
    pub(super) fn new(caller: Caller, request: Request, bulk_id: u64, work: Work) -> Self {
        Self { caller, request, bulk_id, work, arrived: Instant::now(), stalls: 0 }
    }
}

impl Transfers {
    pub(super) fn new(memory: Memory) -> Self {
        let (all, source, sinks, lent, budgets) = Default::default();
        let (patience, [fetched_bytes, sent_bytes, errors]) = (TEST_TIMEOUT, [0; 3]);
        Self {
            memory,
            all,
            source,
            sinks,
            lent,
            budgets,
            patience,
            fetched_bytes,
            sent_bytes,
            errors,
        }
    }

    pub(super) fn set_patience(&mut self, patience: Duration) {
        self.patience = patience.min(LONGEST_PATIENCE);
    }

    /// The old session's clients have withdrawn their data, so its fetches will only time out.
    /// They count as stalled, which bounds them and does not hold up the next session.
    pub(super) fn change_session(&mut self) {
        (self.source, self.patience) = (None, TEST_TIMEOUT);
        self.drop_pools();
        for budget in &mut self.budgets {
            budget.stall();
            budget.held = HashMap::default();
            for index in std::mem::take(&mut budget.waiting) {
                self.all.remove(index);
            }
        }
        self.budgets.retain(|budget| budget.stalled > 0);
        self.all.shrink_to_fit();
    }

    /// Records a request, and queues it if it is a write. `None` if there are too many.
    pub(super) fn insert(&mut self, node: &Node, transfer: Transfer) -> Option<usize> {
        let count = self.all.len();
        let must_grow = count == self.all.capacity();
        if count >= self.memory.transfers()
            || (must_grow && !headroom::exists(count * headroom::OPERATION))
        {
            return None;
        }
        let index = self.all.insert(transfer);
        let local = transfer.caller.local;
        if transfer.work.test == Test::Write {
            if find(&mut self.budgets, local).is_none() {
                self.budgets.push(Budget::new(node, local, self.memory));
            }
            find(&mut self.budgets, local)?.waiting.push_back(index);
        }
        Some(index)
    }

    /// The NIs on which writes wait.
    pub(super) fn queues(&self) -> Vec<Nid> {
        let busy = self.budgets.iter().filter(|budget| !budget.waiting.is_empty());
        busy.map(|budget| budget.local).collect()
    }

    pub(super) fn get(&self, index: usize) -> Transfer {
        self.all[index]
    }

    /// `None` if there is no memory for it.
    pub(super) fn source(&mut self) -> Option<&SharedBuffer> {
        if self.source.is_none() && headroom::exists(MAX_PAYLOAD) {
            self.source = Some(pattern::source(MAX_PAYLOAD));
        }
        self.source.as_ref()
    }

    pub(super) fn next_write(&mut self, local: Nid, now: Instant) -> Option<(Transfer, Next)> {
        let budget = find(&mut self.budgets, local)?;
        let index = *budget.waiting.front()?;
        let last = self.all[*budget.waiting.back()?].caller.peer;
        let transfer = &mut self.all[index];
        let (peer, class) = (transfer.caller.peer, size_class(transfer.work.size));
        let left = self.patience.saturating_sub(now - transfer.arrived);
        let has_its_share =
            budget.held.get(&peer).is_some_and(|held| held + SINK_SIZES[class] > budget.share);
        let is_in_the_way = has_its_share && last != peer && budget.has_stalled(now);
        if left.is_zero() || is_in_the_way {
            budget.waiting.pop_front();
            self.errors += 1;
            return Some((self.all.remove(index), Next::Expired));
        }
        if has_its_share || !budget.reserve(SINK_SIZES[class], now) {
            return None;
        }
        *budget.held.entry(peer).or_default() += SINK_SIZES[class];
        budget.waiting.pop_front();
        transfer.stalls = budget.stalls;
        let transfer = *transfer;
        let (now_lent, most_lent) = &mut self.lent[class];
        *now_lent += 1;
        if *now_lent > *most_lent {
            *most_lent = *now_lent;
            if !headroom::exists(SINK_SIZES[class]) {
                self.finish(index, Status::NO_MEMORY);
                self.drop_pools();
                return Some((transfer, Next::NoMemory));
            }
            let kept = self.lent.iter().zip(SINK_SIZES).map(|(&(_, most), size)| most * size);
            if kept.sum::<usize>() > self.memory.sinks() {
                self.drop_pools();
            }
        }
        let pools = self.sinks.get_or_insert_with(|| {
            SINK_SIZES.map(|size| Pool::new(size, usize::MAX).holding_nothing_private())
        });
        Some((transfer, Next::Fetch { index, pool: pools[class].clone(), left }))
    }

    pub(super) fn finish(&mut self, index: usize, status: Status) {
        let Transfer { caller, work, stalls, .. } = self.all.remove(index);
        let moved =
            if matches!(status, Status::OK | Status::BAD_DATA) { work.size as u64 } else { 0 };
        self.errors += u64::from(status != Status::OK);
        *if work.test == Test::Write { &mut self.fetched_bytes } else { &mut self.sent_bytes } +=
            moved;
        if work.test == Test::Write
            && let Some(budget) = find(&mut self.budgets, caller.local)
        {
            *if stalls == budget.stalls { &mut budget.used } else { &mut budget.stalled } -=
                sink_size(work.size);
            budget.moved = Instant::now();
            if let Some(held) =
                budget.held.remove(&caller.peer).filter(|&held| held > sink_size(work.size))
            {
                budget.held.insert(caller.peer, held - sink_size(work.size));
            }
            self.lent[size_class(work.size)].0 -= 1;
        }
        if self.all.is_empty() && self.source.is_none() && self.sinks.is_none() {
            self.all.shrink_to_fit();
        }
    }

    /// The sinks that are in use are freed when they come back.
    fn drop_pools(&mut self) {
        self.sinks = None;
        self.lent.iter_mut().for_each(|(now, most)| *most = *now);
    }
}

impl Budget {
    fn new(node: &Node, local: Nid, memory: Memory) -> Self {
        let nis = node.interfaces();
        let share = memory.sinks_on_each(nis.len());
        let ni = nis.into_iter().find(|ni| ni.interface.nid() == local);
        let limit = ni.and_then(|ni| ni.transport.registered_limit).unwrap_or(usize::MAX);
        let (limit, moved, waiting) = (limit.min(share), Instant::now(), VecDeque::new());
        let held = HashMap::default();
        Self { local, limit, share, used: 0, stalled: 0, stalls: 0, held, moved, waiting }
    }

    fn has_stalled(&self, now: Instant) -> bool {
        self.stalled > 0 || now - self.moved >= STALL
    }

    fn reserve(&mut self, bytes: usize, now: Instant) -> bool {
        if self.used > 0 && self.used + bytes > self.limit {
            if now - self.moved < STALL || self.stalled + self.used > self.share {
                return false;
            }
            self.stall();
        }
        if self.stalled + self.used + bytes > 2 * self.share {
            return false;
        }
        self.used += bytes;
        self.moved = now;
        true
    }

    fn stall(&mut self) {
        self.stalled += std::mem::take(&mut self.used);
        self.stalls += 1;
    }
}

/// The bytes that a server sets aside for one write of `size`.
pub fn sink_size(size: usize) -> usize {
    SINK_SIZES[size_class(size)]
}

fn size_class(size: usize) -> usize {
    SINK_SIZES.partition_point(|&class| class < size)
}

fn find(budgets: &mut [Budget], local: Nid) -> Option<&mut Budget> {
    budgets.iter_mut().find(|budget| budget.local == local)
}

#[cfg(test)]
mod tests {
    use lnet_core::Pid;

    use super::*;
    use crate::wire::{Check, RequestBody};

    /// This many writes of 1 MiB, on an NI with room for two.
    async fn writes(count: usize) -> (Transfers, Nid) {
        let (node, local) = (Node::builder().start().await.unwrap(), Nid::LOOPBACK);
        let mut transfers = Transfers::new(Memory::new(None).unwrap());
        let work = Work { test: Test::Write, size: MAX_PAYLOAD, check: Check::None };
        let request =
            Request { features: 1, reply_id: 0, body: RequestBody::Bulk { bulk_id: 0, work } };
        let caller = Caller { peer: ProcessId::new(local, Pid::LUSTRE), local, trusted: None };
        for _ in 0..count {
            transfers.insert(&node, Transfer::new(caller, request, 0, work)).unwrap();
        }
        transfers.budgets[0].limit = 2 * MAX_PAYLOAD;
        (transfers, local)
    }

    fn start(transfers: &mut Transfers, local: Nid, now: Instant) -> usize {
        std::iter::from_fn(|| transfers.next_write(local, now)).count()
    }

    #[tokio::test(start_paused = true)]
    async fn stalled_fetches_make_way_up_to_a_bound() {
        let ((mut transfers, local), now) = (writes(200).await, Instant::now());
        assert_eq!(start(&mut transfers, local, now), 2);
        assert_eq!(start(&mut transfers, local, now + STALL / 2), 0);
        let later: usize = (1..100).map(|n| start(&mut transfers, local, now + STALL * n)).sum();
        assert_eq!((2 + later) * MAX_PAYLOAD, 128 << 20);
        (0..2 + later).for_each(|index| transfers.finish(index, Status::IO));
        assert_eq!((transfers.budgets[0].used, transfers.budgets[0].stalled), (0, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_is_dropped_only_once_its_client_has_given_up() {
        let ((mut transfers, local), now) = (writes(5).await, Instant::now());
        transfers.set_patience(Duration::from_secs(10));
        assert_eq!(start(&mut transfers, local, now), 2);
        transfers.finish(0, Status::IO);
        assert!(matches!(transfers.next_write(local, now), Some((_, Next::Fetch { .. }))));
        let late = transfers.next_write(local, now + Duration::from_secs(10));
        assert!(matches!(late, Some((_, Next::Expired))));
    }
}
