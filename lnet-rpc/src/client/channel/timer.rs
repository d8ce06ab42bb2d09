//! A channel's one timer: deadlines, resends, and the channel's own end.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Channel, Entry, IDLE};
use crate::{Error, ErrorKind};

/// So that calls with staggered deadlines are not scanned once for each.
const LEAST_TICK: Duration = Duration::from_millis(1);

impl Channel {
    /// Runs until the channel has long been idle. Dropping it fails the channel's calls.
    pub(in crate::client) fn keep_time(self: Arc<Self>) -> impl Future<Output = ()> {
        let closer = Closer(self);
        async move {
            let (channel, mut used) = (&closer.0, 0);
            loop {
                let armed = channel.state.lock().armed;
                if tokio::time::timeout_at(armed, channel.rearm.notified()).await.is_ok() {
                    continue;
                }
                let sequence = channel.handle_timeout(Instant::now());
                let unused =
                    sequence.is_some_and(|last| std::mem::replace(&mut used, last) == last);
                if unused && channel.shared.channels.retire(channel) {
                    return;
                }
            }
        }
    }

    /// Returns the latest sequence number, if nothing is left to wait for.
    fn handle_timeout(self: &Arc<Self>, now: Instant) -> Option<u64> {
        let state = &mut *self.state.lock();
        let is_due = |entry: &Entry| entry.outcome.is_none() && entry.attempts.due() <= now;
        let due = state.calls.iter().filter(|(_, entry)| is_due(entry)).map(|(slot, _)| slot);
        for slot in due.collect::<Vec<_>>() {
            let Entry { attempts, order, .. } = &mut state.calls[slot];
            if attempts.take_doubt() {
                let message =
                    format!("{} has restarted or lost track of `{}`", self.target, order.name);
                self.fail(state, slot, Error::of(ErrorKind::Forgotten, message));
            } else if attempts.deadline <= now {
                let error = attempts.time_out(order.name, self.target);
                if attempts.is_unanswered() {
                    state.contact.presence.iter().for_each(|peer| self.shared.suspect(peer));
                }
                self.fail(state, slot, error);
            } else if attempts.handle_silence(now) {
                state.calls[slot].tell_parent(self.target);
                self.send(state, slot, now);
            }
        }
        state.lingering.retain(|(until, ..)| now < *until);
        let waiting = state.calls.iter().filter(|(_, entry)| entry.outcome.is_none());
        let times = waiting.map(|(_, entry)| entry.attempts.due());
        let next = times.chain(state.lingering.iter().map(|(until, ..)| *until)).min();
        state.armed = next.map_or(now + IDLE, |next| next.max(now + LEAST_TICK));
        next.is_none().then_some(state.sequence)
    }
}

struct Closer(Arc<Channel>);

impl Drop for Closer {
    fn drop(&mut self) {
        let channel = &self.0;
        channel.shared.channels.remove(channel);
        for window in &channel.windows {
            window.close();
        }
        let state = &mut *channel.state.lock();
        state.closed = true;
        state.lingering.clear();
        for slot in state.calls.iter().map(|(slot, _)| slot).collect::<Vec<_>>() {
            state.calls[slot].work = None;
            if state.calls[slot].outcome.is_none() {
                channel.fail(state, slot, Error::shut_down());
            }
        }
    }
}
