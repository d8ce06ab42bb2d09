//! The side of a connection that other threads see: its queue.

use std::{
    sync::{
        OnceLock, Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::Waker,
};

use lnet_core::{Error, driver::Outgoing};
use parking_lot::Mutex;
use socket2::Socket;

use crate::proto::hello::{Kind, Version};

pub(crate) struct Link {
    pub(crate) kind: Kind,
    pub(crate) version: Version,
    /// For looking at its state.
    pub(crate) socket: OnceLock<Weak<Socket>>,
    /// Payload bytes that are not yet written.
    backlog: AtomicUsize,
    inbox: Mutex<Inbox>,
}

/// How a connection is to end.
#[derive(Clone)]
pub(crate) enum Closing {
    /// Writes what is queued and reads what is coming, for a moment at most.
    Drain(Error),
    /// Resets the socket, so that nothing in its buffer can arrive later.
    Abort(Error),
}

#[derive(Default)]
struct Inbox {
    /// Bounded by the peer's send credits.
    messages: Vec<Outgoing>,
    closing: Option<Closing>,
    /// Set only while the task sleeps, so that a handler which runs inside it wakes nothing.
    waker: Option<Waker>,
}

impl Link {
    pub(crate) fn new(kind: Kind, version: Version) -> Self {
        Self {
            kind,
            version,
            socket: OnceLock::new(),
            backlog: AtomicUsize::new(0),
            inbox: Mutex::default(),
        }
    }

    pub(crate) fn backlog(&self) -> usize {
        self.backlog.load(Relaxed)
    }

    pub(crate) fn push(&self, message: Outgoing) {
        self.backlog.fetch_add(message.payload().len(), Relaxed);
        self.post(|inbox| inbox.messages.push(message));
    }

    pub(crate) fn close(&self, closing: Closing) {
        self.post(|inbox| inbox.closing = Some(closing));
    }

    /// Swaps the queued messages into `empty`, and takes any order to close.
    pub(crate) fn collect(&self, empty: &mut Vec<Outgoing>) -> Option<Closing> {
        let mut inbox = self.inbox.lock();
        inbox.waker = None;
        std::mem::swap(&mut inbox.messages, empty);
        inbox.closing.take()
    }

    /// Asks to be woken, unless there is something to collect already.
    pub(crate) fn try_sleep(&self, waker: &Waker) -> bool {
        let mut inbox = self.inbox.lock();
        let idle = inbox.messages.is_empty() && inbox.closing.is_none();
        inbox.waker = idle.then(|| waker.clone());
        idle
    }

    pub(crate) fn finish(&self, message: Outgoing, result: Result<(), Error>) {
        self.backlog.fetch_sub(message.payload().len(), Relaxed);
        message.finish(result);
    }

    fn post(&self, change: impl FnOnce(&mut Inbox)) {
        let mut inbox = self.inbox.lock();
        change(&mut inbox);
        let waker = inbox.waker.take();
        drop(inbox);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Closing {
    pub(crate) fn reason(&self) -> &Error {
        let (Self::Drain(reason) | Self::Abort(reason)) = self;
        reason
    }
}
