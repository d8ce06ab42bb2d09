use std::{future::poll_fn, pin::Pin, sync::Arc, task::Poll};

use super::{Answer, Channel, Entry};
use crate::{Error, ErrorKind, client::start, encoding, endpoint::Shared, server::Incoming};

/// A call in flight, which goes on whether or not it is polled. Dropping this cancels it.
pub(crate) struct PendingCall {
    pub(super) channel: Arc<Channel>,
    pub(super) slot: usize,
    pub(in crate::client) number: u64,
    /// The request that it is cancelled with, which it notices while it is polled.
    pub(super) parent: Option<Arc<Incoming>>,
}

/// Only one of these futures may be waiting at a time. They are cancel-safe.
impl PendingCall {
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

    /// What the reply holds, if it has come and is a `Result::Err`.
    pub(in crate::client) fn describe_err(&self) -> Option<String> {
        match &self.channel.state.lock().calls[self.slot].outcome {
            Some(Ok(Answer { is_large: false, body: Some(body) })) => encoding::describe_err(body),
            _ => None,
        }
    }

    pub(in crate::client) fn shared(&self) -> &Arc<Shared> {
        &self.channel.shared
    }

    fn wait<T>(&self, look: impl Fn(&mut Entry) -> Option<T>) -> impl Future<Output = T> {
        let mut abandoned = self.parent.as_ref().map(|parent| Box::pin(parent.abandoned()));
        poll_fn(move |context| {
            let is_abandoned = abandoned
                .take_if(|abandoned| Pin::new(abandoned).poll(context).is_ready())
                .is_some();
            let state = &mut *self.channel.state.lock();
            if is_abandoned && state.calls[self.slot].outcome.is_none() {
                self.channel.fail(state, self.slot, start::abandoned());
            }
            let entry = &mut state.calls[self.slot];
            look(entry).map(Poll::Ready).unwrap_or_else(|| {
                entry.waker = Some(context.waker().clone());
                Poll::Pending
            })
        })
    }
}

impl Drop for PendingCall {
    fn drop(&mut self) {
        let Self { channel, slot, .. } = self;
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
