//! What the metrics and the log are told of a call.

use tokio::time::Instant;
use tracing::Span;

use crate::{Endpoint, Error, ErrorKind, metrics::Counters};

/// It counts its call when it is dropped.
pub(super) struct Record {
    pub(super) endpoint: Endpoint,
    pub(super) span: Span,
    pub(super) name: &'static str,
    pub(super) method: u64,
    pub(super) began: Instant,
    /// `None` for a call that is dropped before its end.
    pub(super) outcome: Option<Result<(), Error>>,
}

impl Record {
    /// The call has ended with `result`.
    #[inline]
    pub(super) fn end<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        self.outcome = Some(result.as_ref().map(drop).map_err(Error::clone));
        result
    }
}

impl Drop for Record {
    #[inline]
    fn drop(&mut self) {
        let (span, time) = (&self.span, Instant::now() - self.began);
        let failure = match &self.outcome {
            Some(Ok(())) => {
                tracing::debug!(parent: span, ?time, "the call was answered");
                None
            }
            Some(Err(error)) => {
                tracing::debug!(parent: span, ?time, ?error, "the call failed");
                Some(error.kind())
            }
            None => {
                tracing::debug!(parent: span, ?time, "the call was dropped");
                Some(ErrorKind::Cancelled)
            }
        };
        let calls = &self.endpoint.shared.calls;
        calls.get_or_insert_with(self.method, || Counters::new(self.name)).count(time, failure);
    }
}
