//! Logging refusals at a rate that no peer can raise.

use std::fmt::Display;

use parking_lot::Mutex;

use super::{Refusal, refusal::CAUSES};

/// The lines for one cause between two summaries.
const BURST: u64 = 3;

/// Each cause has its own allowance, so that a flood of one cannot hide another.
#[derive(Default)]
pub(crate) struct RefusalLog([Mutex<Period>; CAUSES.len()]);

#[derive(Default)]
struct Period {
    count: u64,
    /// The first that had no line of its own.
    example: String,
}

impl RefusalLog {
    pub(crate) fn record(&self, cause: Refusal, peer: &dyn Display, detail: &dyn Display) {
        let mut period = self.0[cause as usize].lock();
        period.count += 1;
        let count = period.count;
        if count == BURST + 1 {
            period.example = format!("{peer}: {detail}");
        }
        drop(period);
        match count {
            ..=BURST => write(cause, &format_args!("refused {peer} ({cause}): {detail}")),
            _ => tracing::debug!("refused {peer} ({cause}): {detail}"),
        }
    }

    /// Says what was held back, and starts a new period.
    pub(crate) fn summarise(&self) {
        for (&(cause, _), period) in CAUSES.iter().zip(&self.0) {
            let Period { count, example } = std::mem::take(&mut *period.lock());
            if count > BURST {
                let more = count - BURST;
                write(cause, &format_args!("refused {more} more ({cause}), such as {example}"));
            }
        }
    }
}

fn write(cause: Refusal, line: &dyn Display) {
    match cause {
        // Every timeout and every failover can leave a late answer behind.
        Refusal::StaleHandle => tracing::info!("{line}"),
        _ => tracing::warn!("{line}"),
    }
}
