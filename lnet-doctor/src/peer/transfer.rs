//! The last two steps: one checked write and one checked read, small and then large.

use std::time::{Duration, Instant};

use lnet_core::{Error, ErrorKind, MAX_PAYLOAD, PingReply, ProcessId, Target};
use lnet_selftest::{
    Check, Test,
    console::{Console, Work},
};

use super::failed;
use crate::{Finding, Status};

/// With its headers it fits one packet on any link.
const SMALL: usize = 256;
/// How long to wait for a peer to end the session, on a path that has just failed.
const FAREWELL: Duration = Duration::from_secs(1);

/// `black_hole` is the fix, if large packets are known to vanish on the way.
pub(super) async fn check(
    console: &Console,
    reply: &PingReply,
    timeout: Duration,
    black_hole: Option<String>,
) -> Vec<Finding> {
    let peer = reply.peer;
    let join = async {
        let found = console.find(Target { nid: peer.nid, pid: Some(peer.pid) }).await?;
        console.make_session(&found, false).await
    };
    if let Err(error) = join.await {
        return vec![not_tried(&error)];
    }
    let mut steps = Vec::new();
    for (batch, step, size) in [(1, "small transfer", SMALL), (3, "large transfer", MAX_PAYLOAD)] {
        let started = Instant::now();
        let amount = if size == SMALL { format!("{SMALL} bytes") } else { "1 MiB".into() };
        let result = both_ways(console, peer, batch, size, timeout).await;
        let found = format!(
            "{step}: {amount} to {peer} and back arrived intact, in {:.1?}",
            started.elapsed()
        );
        steps.push(match &result {
            Ok(false) => Finding::ok(found),
            Ok(true) => Finding::warn(
                format!("{found}, but only when sent again"),
                "see the `counters` check on both hosts",
            ),
            Err((test, error)) => {
                let step = format!("{step}: a {test} of {amount} failed");
                if size == SMALL {
                    failed(&step, error)
                } else {
                    large(&step, error, black_hole.clone())
                }
            }
        });
        if result.is_err() {
            break;
        }
    }
    let is_broken = steps.iter().any(|step| step.status == Status::Fail);
    // A server also frees a session whose console has gone.
    let _ =
        console.with_timeout(if is_broken { FAREWELL } else { timeout }).remove_session(peer).await;
    steps
}

/// Whether either had to be reissued.
async fn both_ways(
    console: &Console,
    peer: ProcessId,
    first_batch: u64,
    size: usize,
    timeout: Duration,
) -> Result<bool, (Test, Error)> {
    let mut reissued = false;
    for (batch, test) in (first_batch..).zip([Test::Write, Test::Read]) {
        let work = Work { test, size, check: Check::Full };
        reissued |=
            console.try_once(peer, batch, work, timeout).await.map_err(|error| (test, error))?;
    }
    Ok(reissued)
}

/// A peer that is busy, or runs no selftest, says nothing about the path.
pub(super) fn not_tried(error: &Error) -> Finding {
    if !matches!(error.kind(), ErrorKind::Rejected | ErrorKind::TimedOut) {
        return failed("small transfer", error);
    }
    let fix = error
        .fix()
        .filter(|fix| !fix.contains("--force"))
        .unwrap_or("try again when that has ended");
    Finding::unknown(format!("small and large transfer: not tried, because {}", error.cause()))
        .with_fix(fix)
}

fn large(step: &str, error: &Error, black_hole: Option<String>) -> Finding {
    let found = format!("{step} ({})", error.cause());
    match black_hole {
        _ if matches!(error.kind(), ErrorKind::Protocol | ErrorKind::Exhausted) => {
            failed(step, error)
        }
        Some(fix) => Finding::fail(format!("{found}; the MTU mismatch is the likely cause"), fix),
        None => Finding::fail(
            format!(
                "{found}, though small ones work: that points to an MTU mismatch on the way back or beyond a gateway, to loss, or to a very slow link"
            ),
            "run `lnet doctor` toward this host from the peer and from each gateway; on a slow link, raise --timeout",
        ),
    }
}
