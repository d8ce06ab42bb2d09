use std::{
    fmt,
    future::poll_fn,
    sync::Arc,
    task::{Poll, Waker},
};

use tokio::time::Instant;

use super::{Batch, Outgoing};
use crate::{
    Error, ErrorKind, ProcessId,
    engine::{
        loss,
        path::Path,
        send::{self, Sent},
    },
    path::{Closing, ConnectionId, Envelope, Existing, Terms, Verdict},
};

/// The core's side of one connection, for the task that serves it.
///
/// Drop it after the messages and sinks that came from it have been finished. Messages that it was
/// given and that were never taken then fail, or take another rail.
pub struct Connection {
    path: Arc<Path>,
    id: ConnectionId,
    /// Swapped with the connection's queue, so that neither is allocated again.
    taken: Vec<Envelope<Path>>,
    sent: Sent,
    closing: Option<Closing>,
}

impl Connection {
    pub(super) fn open(
        path: Arc<Path>,
        terms: Terms,
        judge: impl FnOnce(&Existing) -> Verdict,
    ) -> Option<Self> {
        let (id, loss) = path.change_with_health(|state| {
            let verdict = judge(&state.connections.existing());
            if verdict == Verdict::Refuse || state.is_closed() {
                state.connections.handle_refusal();
                return None;
            }
            let credits = terms.peer_credits;
            let (id, loss) = state.connections.open(terms, verdict == Verdict::Replace);
            state.raise_credits(credits);
            let loss =
                loss.map(|error| (state.handle_loss(&error, &path.core.health_options()), error));
            // Nothing is sent through a shortcut before it counts as connected.
            if path.ni.is_shortcut {
                state.health.handle_heard();
            }
            Some((id, loss))
        })?;
        if let Some((ended, error)) = loss {
            loss::report(&path.core, &path.ni, path.peer, ended, error);
        }
        Some(Self { path, id, taken: Vec::new(), sent: Sent::default(), closing: None })
    }

    /// The process at the other end.
    pub fn peer(&self) -> ProcessId {
        self.path.peer
    }

    /// Gives `each` the messages that are ready, in their order. The peer's credits bound them.
    ///
    /// Returns the core's order to close, once. No further messages come after that.
    #[inline]
    pub fn take_outgoing(&mut self, mut each: impl FnMut(Outgoing)) -> Option<Closing> {
        let order = self.path.change(|state| state.connections.take(self.id, &mut self.taken));
        if !self.taken.is_empty() {
            for message in self.taken.drain(..) {
                each(Outgoing::new(self.path.clone(), self.id, message));
            }
        }
        if order.is_some() {
            self.closing.clone_from(&order);
        }
        order
    }

    /// Asks to be woken when there is something to [take](Self::take_outgoing). Returns `false` if
    /// there is already.
    ///
    /// Taking ends the request, so what handlers send while the task runs wakes nothing.
    pub fn try_sleep(&self, waker: &Waker) -> bool {
        self.path.change(|state| state.connections.try_sleep(self.id, waker))
    }

    /// Waits until there is something to [take](Self::take_outgoing). Cancel-safe.
    pub async fn ready(&self) {
        poll_fn(
            |context| if self.try_sleep(context.waker()) { Poll::Pending } else { Poll::Ready(()) },
        )
        .await;
    }

    /// Does [`Outgoing::finish`] with success for each of `messages`, and takes less time.
    #[inline]
    pub fn finish_sent(&mut self, messages: impl IntoIterator<Item = Outgoing>) {
        for message in messages {
            if let Some(envelope) = message.finish_unless_from(&self.path, self.id) {
                self.sent.push(envelope);
            }
        }
        self.sent.finish(&self.path, self.id);
    }

    /// Begins to report messages that were read together, at about `now`.
    #[inline]
    pub fn batch(&self, now: Instant) -> Batch<'_> {
        Batch::new(&self.path, now)
    }

    /// Takes the connection out of use, and says why. It is given no further messages.
    pub fn close(&mut self, closing: Closing) {
        self.path.change(|state| state.connections.close(self.id, &closing));
        self.closing = Some(closing);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let path = &self.path;
        let closing = self.closing.take().unwrap_or_else(|| {
            Closing::Abort(Error::new(
                ErrorKind::ConnectionLost,
                format!("the connection to {} closed", path.peer),
            ))
        });
        let untaken = path.change(|state| {
            state.connections.close(self.id, &closing);
            state.connections.take(self.id, &mut self.taken);
            std::mem::take(&mut self.taken)
        });
        for message in untaken {
            send::finish(path, self.id, message, Err(closing.reason().clone()));
        }
        let loss = path.change_with_health(|state| {
            let error = state.connections.remove(self.id)?;
            Some((state.handle_loss(&error, &path.core.health_options()), error))
        });
        if let Some((ended, error)) = loss {
            loss::report(&path.core, &path.ni, path.peer, ended, error);
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Connection({} to {})", self.path.ni.nid(), self.peer())
    }
}
