//! Sharing a number of buffers fairly among senders, as a state machine without I/O.
//!
//! A sender gets another buffer only while it holds fewer than are free. One sender can thus take
//! half of them, two a third each, and a newcomer finds some left. Those who wait are served in turn.

use std::{collections::VecDeque, task::Waker};

use foldhash::HashMap;

use crate::ProcessId;

#[derive(Clone, Copy, Default)]
pub(super) struct Limits {
    pub(super) total: u32,
    pub(super) each: u32,
}

#[derive(Default)]
pub(super) struct Shares {
    limits: Limits,
    used: u32,
    /// A buffer has been asked for since [`Self::take_demand`].
    demand: bool,
    senders: HashMap<ProcessId, Share>,
    /// At most one for each connection.
    waiting: VecDeque<(ProcessId, Waker)>,
}

#[derive(Clone, Copy, Default)]
struct Share {
    held: u32,
    /// Those of them that are set aside for a waiter which has yet to come back.
    promised: u32,
}

impl Shares {
    /// Returns whether `sender` now holds one more. If not, `waker` is woken once it may.
    pub(super) fn take(
        &mut self,
        sender: ProcessId,
        limits: Limits,
        waker: Option<&Waker>,
    ) -> bool {
        (self.limits, self.demand) = (limits, true);
        let place = self.place(sender, waker);
        let taken = match self.senders.get_mut(&sender).filter(|share| share.promised > 0) {
            Some(share) => {
                share.promised -= 1;
                true
            }
            None => self.grant(sender).is_some(),
        };
        match (taken, place, waker) {
            (true, Some(place), _) => drop(self.waiting.remove(place)),
            (false, None, Some(waker)) => self.waiting.push_back((sender, waker.clone())),
            _ => {}
        }
        taken
    }

    /// Returns those whose turn has come.
    #[must_use]
    pub(super) fn give_back(&mut self, sender: ProcessId) -> Vec<Waker> {
        self.release(sender, 1);
        self.serve_waiting()
    }

    /// The sender's connections have closed, so it will not come for what it was promised. Its
    /// waiters are woken too, in case one belongs to a new connection.
    #[must_use]
    pub(super) fn handle_loss(&mut self, sender: ProcessId) -> Vec<Waker> {
        let (own, others) = self.waiting.drain(..).partition(|(id, _)| *id == sender);
        self.waiting = others;
        let promised =
            self.senders.get_mut(&sender).map(|share| std::mem::take(&mut share.promised));
        self.release(sender, promised.unwrap_or(0));
        let mut wakers = self.serve_waiting();
        wakers.extend(VecDeque::into_iter(own).map(|(_, waker)| waker));
        wakers
    }

    pub(super) fn take_demand(&mut self) -> bool {
        std::mem::take(&mut self.demand)
    }

    pub(super) fn used(&self) -> u32 {
        self.used
    }

    pub(super) fn awaits(&self, sender: ProcessId, waker: Option<&Waker>) -> bool {
        self.senders.get(&sender).is_some_and(|share| share.promised > 0)
            || self.place(sender, waker).is_some()
    }

    fn place(&self, sender: ProcessId, waker: Option<&Waker>) -> Option<usize> {
        let waker = waker?;
        self.waiting.iter().position(|(id, other)| *id == sender && waker.will_wake(other))
    }

    fn grant(&mut self, sender: ProcessId) -> Option<&mut Share> {
        let held = self.senders.get(&sender).map_or(0, |share| share.held);
        let free = self.limits.total.max(1).saturating_sub(self.used);
        (held < free.min(self.limits.each.max(1))).then(|| {
            self.used += 1;
            let share = self.senders.entry(sender).or_default();
            share.held += 1;
            share
        })
    }

    fn release(&mut self, sender: ProcessId, count: u32) {
        let Some(share) = self.senders.get_mut(&sender) else { return };
        share.held -= count;
        self.used -= count;
        if share.held == 0 {
            self.senders.remove(&sender);
        }
    }

    fn serve_waiting(&mut self) -> Vec<Waker> {
        let (mut served, mut index) = (Vec::new(), 0);
        while let Some(&(sender, _)) = self.waiting.get(index) {
            if self.used >= self.limits.total.max(1) {
                break;
            }
            match self.grant(sender) {
                Some(share) => {
                    share.promised += 1;
                    served.extend(self.waiting.remove(index).map(|(_, waker)| waker));
                }
                None => index += 1,
            }
        }
        served
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Pid;

    fn sender(number: u32) -> ProcessId {
        ProcessId::new("10.0.0.1@tcp".parse().unwrap(), Pid::new(number))
    }

    fn take_all(shares: &mut Shares, number: u32, limits: Limits) -> usize {
        (0..).take_while(|_| shares.take(sender(number), limits, None)).count()
    }

    #[test]
    fn a_greedy_sender_leaves_room_for_others() {
        let (mut shares, limits) = (Shares::default(), Limits { total: 64, each: 100 });
        assert_eq!([1, 2, 3].map(|number| take_all(&mut shares, number, limits)), [32, 16, 8]);
        assert_eq!(take_all(&mut Shares::default(), 1, Limits { each: 5, ..limits }), 5);
    }

    #[test]
    fn waiters_are_served_in_turn_and_a_lost_one_takes_nothing_with_it() {
        let (mut shares, limits) = (Shares::default(), Limits { total: 1, each: 1 });
        let take =
            |shares: &mut Shares, number| shares.take(sender(number), limits, Some(Waker::noop()));
        assert_eq!([1, 2, 3].map(|number| take(&mut shares, number)), [true, false, false]);
        assert_eq!(shares.give_back(sender(1)).len(), 1);
        assert!(!take(&mut shares, 1), "the buffer is promised to the second");
        assert!(!shares.handle_loss(sender(2)).is_empty());
        assert!(take(&mut shares, 3));
        assert_eq!(shares.give_back(sender(3)).len(), 1);
        assert!(take(&mut shares, 1));
        assert!(shares.give_back(sender(1)).is_empty());
        assert_eq!((shares.used(), shares.senders.len()), (0, 0));
    }
}
