use std::{future::poll_fn, sync::Arc, task::Poll};

use super::{Answer, Channel, Entry};
use crate::{Error, ErrorKind};

/// A call in flight, which goes on whether or not it is polled. Dropping this cancels it.
pub(crate) struct Ticket {
    pub(super) channel: Arc<Channel>,
    pub(super) slot: usize,
}

/// Only one of these futures may be waiting at a time. They are cancel-safe.
impl Ticket {
    /// Waits until the handler takes its stream, or the call ends.
    pub(in crate::client) async fn started(&self) {
        self.wait(|entry| (entry.started || entry.outcome.is_some()).then_some(())).await;
    }

    pub(crate) async fn ended(&self) -> Result<(), Error> {
        self.wait(|entry| Some(entry.outcome.as_ref()?.as_ref().map(drop).map_err(Error::clone)))
            .await
    }

    pub(in crate::client) async fn answer(&self) -> Result<Answer, Error> {
        let take = |answer: &mut Answer| Answer { body: answer.body.take(), ..*answer };
        self.wait(|entry| Some(entry.outcome.as_mut()?.as_mut().map(take).map_err(|e| e.clone())))
            .await
    }

    fn wait<T>(&self, look: impl Fn(&mut Entry) -> Option<T>) -> impl Future<Output = T> {
        poll_fn(move |context| {
            let entry = &mut self.channel.state.lock().calls[self.slot];
            look(entry).map(Poll::Ready).unwrap_or_else(|| {
                entry.waker = Some(context.waker().clone());
                Poll::Pending
            })
        })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let Self { channel, slot } = self;
        let state = &mut *channel.state.lock();
        let entry = &mut state.calls[*slot];
        match &entry.outcome {
            None => {
                entry.waker = None;
                channel.fail(state, *slot, Error::of(ErrorKind::Cancelled, ""));
            }
            Some(Ok(Answer { is_large: true, .. })) => channel.cancel(entry),
            Some(_) => {}
        }
        state.calls.remove(*slot);
    }
}
