//! Ctrl-C, SIGTERM, and the signal of a file that is too large.

use std::future::Future;

use lnet::{Error, ErrorKind};
use tokio::signal::unix::{SignalKind, signal};

/// Catches the signals from now on. The future ends at the first, and a second ends the process.
pub(crate) fn stop_requested() -> Result<impl Future<Output = ()>, Error> {
    let catch = |kind| {
        signal(kind).map_err(|error| {
            Error::new(ErrorKind::Exhausted, format!("cannot catch signals: {error}"))
        })
    };
    let (mut interrupt, mut terminate) =
        (catch(SignalKind::interrupt())?, catch(SignalKind::terminate())?);
    let (first, caught) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let mut first = Some(first);
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            match first.take() {
                Some(first) => drop(first.send(())),
                None => std::process::exit(1),
            }
            // `timeout` and service managers signal the process and its group, which is one request.
            let echo = tokio::time::Instant::now() + std::time::Duration::from_millis(200);
            tokio::time::sleep_until(echo).await;
            for signal in [&mut interrupt, &mut terminate] {
                let _ = tokio::time::timeout_at(echo, signal.recv()).await;
            }
        }
    });
    Ok(async move { drop(caught.await) })
}

/// Makes a write past `ulimit -f` fail as on a full disk, where it would end the process.
pub(crate) fn survive_file_size_limit() {
    // The handler stays once its stream is dropped.
    let _ = signal(SignalKind::from_raw(nix::libc::SIGXFSZ));
}
