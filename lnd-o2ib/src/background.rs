//! Handing work to [the driver's threads](crate::threads), so that no shard waits for a device.

use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use parking_lot::{Condvar, Mutex};

use crate::threads::{DEVICE_THREADS, DIAL_THREADS, Threads, may_block, use_all_cpus};

/// Work on one of the threads. If this is dropped first, the work is left out unless it has begun, and
/// whatever it holds or returns is dropped there.
pub(crate) struct Job<T: Send + 'static>(Arc<(Mutex<Progress<T>>, Condvar)>);

struct Progress<T> {
    output: Option<thread::Result<T>>,
    waker: Option<Waker>,
    is_abandoned: bool,
}

/// A value whose drop can block, and so happens on one of the threads.
pub(crate) struct Blocking<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Job<T> {
    pub(crate) fn start(work: impl FnOnce() -> T + Send + 'static) -> Self {
        Self::start_on(&DEVICE_THREADS, work)
    }

    /// For work that waits for another host or a daemon.
    pub(crate) fn start_dial(work: impl FnOnce() -> T + Send + 'static) -> Self {
        Self::start_on(&DIAL_THREADS, work)
    }

    /// Runs on `cpus`, so that the memory which it touches first is near them.
    pub(crate) fn start_near(cpus: CpuSet, work: impl FnOnce() -> T + Send + 'static) -> Self {
        Self::start(move || {
            let _ = sched_setaffinity(Pid::from_raw(0), &cpus);
            let output = work();
            use_all_cpus();
            output
        })
    }

    pub(crate) fn poll_output(&mut self, waker: &Waker) -> Poll<T> {
        let mut progress = self.0.0.lock();
        let Some(output) = progress.output.take() else {
            progress.waker = Some(waker.clone());
            return Poll::Pending;
        };
        Poll::Ready(output.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    /// Blocks the thread.
    pub(crate) fn wait(self) -> T {
        let mut progress = self.0.0.lock();
        self.0.1.wait_while(&mut progress, |progress| progress.output.is_none());
        let output = progress.output.take().expect("the wait has ended");
        output.unwrap_or_else(|panic| resume_unwind(panic))
    }

    fn start_on(threads: &'static Threads, work: impl FnOnce() -> T + Send + 'static) -> Self {
        let progress = Progress { output: None, waker: None, is_abandoned: false };
        let shared = Arc::new((Mutex::new(progress), Condvar::new()));
        let job = Self(shared.clone());
        threads.run(move || {
            if shared.0.lock().is_abandoned {
                return;
            }
            let output = catch_unwind(AssertUnwindSafe(work));
            let mut progress = shared.0.lock();
            if progress.is_abandoned {
                return;
            }
            progress.output = Some(output);
            shared.1.notify_one();
            let waker = progress.waker.take();
            drop(progress);
            if let Some(waker) = waker {
                waker.wake();
            }
        });
        job
    }
}

impl<T: Send + 'static> Future for Job<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        self.get_mut().poll_output(cx.waker())
    }
}

impl<T: Send + 'static> Drop for Job<T> {
    fn drop(&mut self) {
        let mut progress = self.0.0.lock();
        progress.is_abandoned = true;
        let unclaimed = Blocking(progress.output.take());
        drop(progress);
        drop(unclaimed);
    }
}

impl<T: Send + 'static> Blocking<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Some(value))
    }

    /// Lends the value to one of the threads. If the future is dropped, the value is lost.
    pub(crate) async fn run<R: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> R {
        let mut lent = Self(self.0.take());
        let output;
        (*self, output) = Job::start(move || {
            let output = work(&mut lent);
            (lent, output)
        })
        .await;
        output
    }

    pub(crate) fn into_inner(mut self) -> T {
        self.0.take().expect("it is not lent")
    }
}

impl<T: Send + 'static> Deref for Blocking<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is not lent")
    }
}

impl<T: Send + 'static> DerefMut for Blocking<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("it is not lent")
    }
}

impl<T: Send + 'static> Drop for Blocking<T> {
    fn drop(&mut self) {
        if let Some(value) = self.0.take_if(|_| !may_block()) {
            DEVICE_THREADS.run(move || drop(value));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    struct TellsItsThread(mpsc::Sender<Option<String>>);

    impl Drop for TellsItsThread {
        fn drop(&mut self) {
            self.0.send(thread::current().name().map(str::to_owned)).unwrap();
        }
    }

    #[test]
    fn what_nobody_wants_is_dropped_in_the_background() {
        let (sender, threads) = mpsc::channel();
        let [held, early, late] = [(); 3].map(|()| TellsItsThread(sender.clone()));
        drop(Blocking::new(held));

        let (go_on, may_go_on) = mpsc::channel();
        drop(Job::start(move || may_go_on.recv().map(|()| early)));
        let _ = go_on.send(());

        let job = Job::start(move || late);
        while job.0.0.lock().output.is_none() {
            thread::yield_now();
        }
        drop(job);
        assert!(threads.iter().take(3).all(|name| name.as_deref() == Some("lnet-verbs")));
    }
}
