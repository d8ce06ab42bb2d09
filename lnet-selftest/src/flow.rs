//! One node's load on another. It starts with nothing in flight and waits for its last operation, so
//! its count is exact.

use std::{sync::Arc, time::Duration};

use lnet_core::{Error, ErrorKind, ProcessId};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    console::{BatchAction, Console, Counters, TestSpec},
    pauses,
};

const FIRST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_millis(50);

/// A test between one client and one server.
#[derive(Clone)]
pub struct Flow {
    /// The node that issues the operations.
    pub client: ProcessId,
    /// The node that answers them.
    pub server: ProcessId,
    /// How long it may stand still.
    pub patience: Duration,
    /// When a flow of this server last moved. One that waits its turn there is not stuck.
    pub moved: Arc<Mutex<Instant>>,
}

/// What a flow has done.
#[derive(Clone, Copy, Default)]
pub struct Moved {
    /// The operations that succeeded.
    pub ops: u64,
    /// The time that they took together.
    pub time: Duration,
}

impl Moved {
    /// The time for each operation.
    pub fn each(self) -> Duration {
        self.time.div_f64(self.ops.max(1) as f64)
    }
}

impl Flow {
    /// Adds the test to both nodes.
    pub async fn add(&self, console: &Console, spec: TestSpec) -> Result<(), Error> {
        console.add_client_test(self.client, spec, &[self.server]).await
    }

    /// Runs a test that has been added: for `time`, or else until its loops are done.
    pub async fn run(
        &self,
        console: &Console,
        batch: u64,
        time: Option<Duration>,
    ) -> Result<Moved, Error> {
        let tell = |action| console.batch(self.client, batch, action);
        let start = console.stat(self.client).await?;
        tell(BatchAction::Run).await?;
        if let Some(time) = time {
            sleep(time).await;
            tell(BatchAction::Stop { abort: false }).await?;
        }
        let end = self.drain(console, batch, start).await?;
        if (end.bulk_errors, end.ping_errors) != (start.bulk_errors, start.ping_errors) {
            let cause = "the client's operations failed, or their data was damaged";
            return Err(Error::new(ErrorKind::Unreachable, cause));
        }
        let milliseconds = end.session_ms.wrapping_sub(start.session_ms).max(1);
        let ops = end.rpcs_sent.wrapping_sub(start.rpcs_sent).into();
        Ok(Moved { ops, time: Duration::from_millis(milliseconds.into()) })
    }

    async fn drain(
        &self,
        console: &Console,
        batch: u64,
        mut last: Counters,
    ) -> Result<Counters, Error> {
        *self.moved.lock() = Instant::now();
        let mut pause = FIRST_POLL;
        loop {
            let looked = Instant::now();
            sleep(pause).await;
            pause = SLOWEST_POLL.min(2 * pause);
            let has_paused = !pauses::since(looked).is_zero();
            let active = console.batch(self.client, batch, BatchAction::Query { test: 0 }).await?;
            let now = console.stat(self.client).await?;
            if active == 0 {
                return Ok(now);
            }
            if now.rpcs_sent != last.rpcs_sent || has_paused {
                (last, *self.moved.lock()) = (now, Instant::now());
            } else if self.moved.lock().elapsed() >= self.patience {
                let cause = format!("nothing got through for {:.1?}", self.patience);
                return Err(Error::new(ErrorKind::TimedOut, cause));
            }
        }
    }
}
