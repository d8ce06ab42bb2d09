//! When a request is sent again, and what its caller can know of it. There is no I/O here.

use std::time::Duration;

use lnet_core::{ErrorKind as Network, ProcessId};
use tokio::time::Instant;

use crate::{Error, ErrorKind, wire};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// A server takes a much longer silence as a reason to ping its caller.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

pub(super) struct Attempts {
    pub(super) deadline: Instant,
    timeout: Duration,
    next: Instant,
    pause: Duration,
    setbacks: u32,
    /// Copies that a server could run, and that are not known to have been lost or declined.
    exposed: u32,
    /// A copy is with the node, so another would only queue behind it.
    sending: bool,
    has_sent: bool,
    news: News,
    /// Until when a new server may yet decline the copies that are unaccounted for.
    in_doubt_until: Option<Instant>,
    /// A session under which the request will never run, or 0.
    refused_session: u64,
    /// Since when the server has not been up.
    absent_since: Option<Instant>,
}

/// The latest that is known of the request.
enum News {
    Nothing,
    /// With what it waits for, if the server knows.
    Accepted(Option<Box<str>>),
    Busy,
    ShuttingDown,
    Failed(lnet_core::Error),
}

impl Attempts {
    pub(super) fn new(now: Instant, deadline: Instant) -> Self {
        let timeout = deadline - now;
        let pause = (timeout / 8).clamp(SHORTEST_PAUSE, FIRST_PAUSE);
        let news = News::Nothing;
        Self {
            deadline,
            timeout,
            next: now,
            pause,
            setbacks: 0,
            exposed: 0,
            sending: false,
            has_sent: false,
            news,
            in_doubt_until: None,
            refused_session: 0,
            absent_since: None,
        }
    }

    pub(super) fn due(&self) -> Instant {
        self.in_doubt_until.unwrap_or(self.next).min(self.deadline)
    }

    pub(super) fn is_first(&self) -> bool {
        !self.has_sent
    }

    pub(super) fn may_have_run(&self) -> bool {
        self.exposed > 0
    }

    pub(super) fn is_unanswered(&self) -> bool {
        matches!(self.news, News::Nothing | News::Failed(_))
    }

    /// No server runs a copy that names no session.
    pub(super) fn handle_send(&mut self, now: Instant, session: u64) {
        self.exposed += u32::from(session != 0 && session != self.refused_session);
        (self.sending, self.has_sent, self.next) = (true, true, now + self.pause);
    }

    /// The pause has ended. Returns whether to send a copy.
    pub(super) fn handle_silence(&mut self, now: Instant) -> bool {
        if self.sending {
            self.next = now + SHORTEST_PAUSE.max(self.pause / 4);
        } else if matches!(self.news, News::Nothing | News::Accepted(_)) {
            self.pause = (2 * self.pause).min(LONGEST_PAUSE).min(self.timeout / 4).max(self.pause);
        }
        !self.sending
    }

    pub(super) fn handle_sent(&mut self) {
        self.sending = false;
        if matches!(self.news, News::Failed(_)) {
            self.news = News::Nothing;
        }
    }

    /// Returns whether to give up. `awaited` is for a peer that cannot be dialled, and may yet
    /// connect again.
    pub(super) fn handle_failure(
        &mut self,
        now: Instant,
        error: &lnet_core::Error,
        awaited: bool,
        patience: Duration,
    ) -> bool {
        self.sending = false;
        if !error.may_have_arrived() {
            self.handle_declined();
        }
        self.news = News::Failed(error.clone());
        self.back_off(now);
        match error.kind() {
            Network::ConnectionLost | Network::Exhausted => false,
            Network::Refused | Network::Unreachable if awaited => false,
            // A server that is stopping or starting may take a connection and then reject it.
            Network::Refused | Network::Rejected | Network::Unreachable | Network::TimedOut
                if self.handle_absence(now, patience) =>
            {
                false
            }
            // A caller whose request may have run gains an answer if the network heals.
            Network::Unreachable | Network::TimedOut | Network::Device => self.exposed == 0,
            _ => true,
        }
    }

    /// The server has said that it will run no copy under this session, and has run none.
    pub(super) fn handle_refusal(&mut self, session: u64) {
        (self.refused_session, self.exposed, self.in_doubt_until) = (session, 0, None);
    }

    /// The server is not up. Returns whether to wait for it.
    pub(super) fn handle_absence(&mut self, now: Instant, patience: Duration) -> bool {
        !self.may_have_run() && now - *self.absent_since.get_or_insert(now) < patience
    }

    /// The same, for a server that has said so.
    pub(super) fn handle_shutdown(&mut self, now: Instant, patience: Duration) -> bool {
        self.news = News::ShuttingDown;
        self.back_off(now);
        self.handle_absence(now, patience)
    }

    pub(super) fn handle_declined(&mut self) {
        self.exposed = self.exposed.saturating_sub(1);
    }

    /// A server has declined a copy, since it does not know its session. Other copies may have waited
    /// for the same dial, and if it declines those too then no earlier server has had any.
    pub(super) fn handle_unknown_session(&mut self, now: Instant) {
        self.handle_declined();
        let wait =
            if matches!(self.news, News::Accepted(_)) { Duration::ZERO } else { FIRST_PAUSE };
        let until = self.in_doubt_until.unwrap_or(now + wait);
        self.in_doubt_until = self.may_have_run().then_some(until);
    }

    /// Ends the wait for those answers. Returns whether an earlier server may have run the request.
    pub(super) fn take_doubt(&mut self) -> bool {
        self.in_doubt_until.take().is_some() && self.may_have_run()
    }

    pub(super) fn handle_busy(&mut self, now: Instant) {
        self.handle_declined();
        self.news = News::Busy;
        self.back_off(now);
    }

    pub(super) fn handle_accepted(&mut self, wait: &[u8]) {
        let wait = String::from_utf8_lossy(wait).replace(char::is_control, " ");
        (self.news, self.setbacks) = (News::Accepted((!wait.is_empty()).then(|| wait.into())), 0);
    }

    /// From 1 ms to half a second, at random so that callers do not return together.
    pub(super) fn back_off(&mut self, now: Instant) {
        let least = 1000 << self.setbacks.min(8);
        self.setbacks = self.setbacks.saturating_add(1);
        self.next = now + Duration::from_micros(fastrand::u64(least..2 * least));
    }

    /// Why there is no answer yet, and what to do about it.
    pub(super) fn explain(&self) -> String {
        match &self.news {
            News::Nothing => "check that it serves RPC, or allow more time".into(),
            News::Accepted(None) => "it has the request, so allow more time".into(),
            News::Accepted(Some(wait)) => wait.to_string(),
            News::Busy => "its queue is full, so call less or raise its limits".into(),
            News::ShuttingDown => "it is shutting down, and has not come back".into(),
            News::Failed(error) => error.to_string(),
        }
    }

    pub(super) fn time_out(&self, name: &str, peer: ProcessId) -> Error {
        let (timeout, detail) = (wire::rounded(self.timeout), self.explain());
        let message = format!("{peer} did not answer `{name}` within {timeout:?}: {detail}");
        match &self.news {
            News::Busy => Error::of(ErrorKind::Busy, message),
            News::Failed(error) => Error::of(ErrorKind::TimedOut, message).caused_by(error.clone()),
            _ => Error::of(ErrorKind::TimedOut, message),
        }
    }
}
