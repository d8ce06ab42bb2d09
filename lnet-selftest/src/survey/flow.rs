//! One node's load on another, measured by the sender's own counters and clock.

use std::{sync::Arc, time::Duration};

use lnet_core::{Error, ErrorKind, ProcessId};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::console::{BatchAction, Console, Counters, TestSpec};

const FIRST_POLL: Duration = Duration::from_millis(5);
const SLOWEST_POLL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Flow {
    pub(super) from: ProcessId,
    pub(super) spec: TestSpec,
    pub(super) duration: Duration,
    pub(super) timeout: Duration,
    /// A window with fewer operations is too coarse, and the whole run counts in its place.
    pub(super) fewest: u32,
    /// When a flow into this receiver last moved. One that waits its turn there is not stuck.
    pub(super) moved: Arc<Mutex<Instant>>,
}

pub(super) fn warm_up(duration: Duration) -> Duration {
    (duration / 5).min(Duration::from_secs(1))
}

impl Flow {
    /// Operations a second. The test must have been added at both ends.
    pub(super) async fn measure(&self, console: &Console) -> Result<f64, Error> {
        let start = console.stat(self.from).await?;
        self.tell(console, BatchAction::Run).await?;
        sleep(warm_up(self.duration)).await;
        let warm = console.stat(self.from).await?;
        sleep(self.duration).await;
        let end = console.stat(self.from).await?;
        let drained = self.drain(console, end).await?;
        if (drained.bulk_errors, drained.ping_errors) != (start.bulk_errors, start.ping_errors) {
            return Err(Error::new(ErrorKind::Unreachable, "the sender's operations failed"));
        }
        let is_fine = end.rpcs_sent.wrapping_sub(warm.rpcs_sent) >= self.fewest;
        let (first, last) = if is_fine { (warm, end) } else { (start, drained) };
        let milliseconds = last.session_ms.wrapping_sub(first.session_ms).max(1);
        Ok(f64::from(last.rpcs_sent.wrapping_sub(first.rpcs_sent)) * 1e3 / f64::from(milliseconds))
    }

    /// Waits for the operations in flight, which would otherwise slow the next round.
    async fn drain(&self, console: &Console, mut last: Counters) -> Result<Counters, Error> {
        self.tell(console, BatchAction::Stop { abort: false }).await?;
        *self.moved.lock() = Instant::now();
        let mut pause = FIRST_POLL;
        loop {
            sleep(pause).await;
            pause = SLOWEST_POLL.min(2 * pause);
            let active = self.tell(console, BatchAction::Query { test: 0 }).await?;
            let now = console.stat(self.from).await?;
            if active == 0 {
                return Ok(now);
            }
            if now.rpcs_sent != last.rpcs_sent {
                (last, *self.moved.lock()) = (now, Instant::now());
            } else if self.moved.lock().elapsed() >= self.timeout {
                let cause = format!("nothing got through for {:?}", self.timeout);
                return Err(Error::new(ErrorKind::TimedOut, cause));
            }
        }
    }

    async fn tell(&self, console: &Console, action: BatchAction) -> Result<u32, Error> {
        console.batch(self.from, self.spec.batch, action).await
    }
}
