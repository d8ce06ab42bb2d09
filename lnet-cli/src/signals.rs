//! Ctrl-C, SIGTERM, SIGHUP, and the signal of a file that is too large.

use std::{
    future::{Future, poll_fn},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use lnet_core::{Error, ErrorKind};
use tokio::signal::unix::{Signal, SignalKind, signal};

static TERMINATED: AtomicBool = AtomicBool::new(false);

/// For a server, to which SIGHUP means a reload. It catches Ctrl-C and SIGTERM from now on. The
/// future ends at the first, and a second ends the process.
pub(crate) fn stop_requested() -> Result<impl Future<Output = ()>, Error> {
    catch(vec![SignalKind::interrupt(), SignalKind::terminate()])
}

/// The same with SIGHUP, for a command that must tidy up when its terminal goes. Under `nohup` that
/// signal stays ignored.
pub(crate) fn stop_or_hangup() -> Result<impl Future<Output = ()>, Error> {
    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    kinds.extend(Some(SignalKind::hangup()).filter(|&kind| !is_ignored(kind)));
    catch(kinds)
}

/// Whether SIGTERM or SIGHUP has come. Unlike with Ctrl-C, nobody has then chosen to accept a part
/// of the work for the whole.
pub(crate) fn was_terminated() -> bool {
    TERMINATED.load(Relaxed)
}

fn catch(kinds: Vec<SignalKind>) -> Result<impl Future<Output = ()>, Error> {
    let signals = kinds.into_iter().map(|kind| Ok((kind, signal(kind)?)));
    let mut signals: Vec<_> = signals.collect::<std::io::Result<_>>().map_err(|error| {
        Error::new(ErrorKind::Exhausted, format!("cannot catch signals: {error}"))
    })?;
    let (first, caught) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        TERMINATED.store(next(&mut signals).await != SignalKind::interrupt(), Relaxed);
        let _ = first.send(());
        // `timeout` and service managers signal the process and its group, which is one request.
        let echo = tokio::time::Instant::now() + Duration::from_millis(200);
        while tokio::time::timeout_at(echo, next(&mut signals)).await.is_ok() {}
        // Both the shell and the kernel report a terminal that has gone.
        while next(&mut signals).await == SignalKind::hangup() {}
        std::process::exit(1)
    });
    Ok(async move { drop(caught.await) })
}

/// Makes a write past `ulimit -f` fail as on a full disk, where it would end the process.
pub(crate) fn survive_file_size_limit() {
    // The handler stays once its stream is dropped.
    let _ = signal(SignalKind::from_raw(nix::libc::SIGXFSZ));
}

async fn next(signals: &mut [(SignalKind, Signal)]) -> SignalKind {
    poll_fn(|context| {
        let caught = |(kind, signal): &mut (SignalKind, Signal)| {
            signal.poll_recv(context).is_ready().then_some(*kind)
        };
        signals.iter_mut().find_map(caught).map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

fn is_ignored(kind: SignalKind) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (kind.as_raw_value() - 1) & 1 == 1)
}
