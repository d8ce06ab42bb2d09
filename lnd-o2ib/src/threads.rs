//! The driver's own threads, for the calls that can block.
//!
//! An embedder's blocking pool will not do, since it may be full of work that waits for the network.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use parking_lot::{Condvar, Mutex, MutexGuard};

pub(crate) static DEVICE_THREADS: Threads = Threads::new("lnet-verbs", 8);
/// For calls that wait for another host or a daemon. They can take seconds, and must not hold up
/// registrations meanwhile.
pub(crate) static DIAL_THREADS: Threads = Threads::new("lnet-dial", 16);

static KEEPERS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// They start as work comes, and take it in its order.
pub(crate) struct Threads {
    name: &'static str,
    most: usize,
    state: Mutex<State>,
    has_work: Condvar,
}

struct State {
    queue: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    idle: usize,
}

/// Idle threads stay while there is one of these. The kernel files an RDMA object under the thread
/// that made it, and `rdma resource show` names no owner once that has ended.
pub(crate) struct KeepThreads(());

impl Threads {
    const fn new(name: &'static str, most: usize) -> Self {
        let state = Mutex::new(State { queue: VecDeque::new(), threads: 0, idle: 0 });
        Self { name, most, state, has_work: Condvar::new() }
    }

    /// If the system allows no thread at all, the caller does the work.
    pub(crate) fn run(&'static self, work: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock();
        if state.queue.len() >= state.idle && state.threads < self.most {
            let started = thread::Builder::new().name(self.name.into()).spawn(|| self.serve());
            state.threads += usize::from(started.is_ok());
        }
        if state.threads == 0 {
            drop(state);
            return work();
        }
        state.queue.push_back(Box::new(work));
        self.has_work.notify_one();
    }

    fn serve(&self) {
        MAY_BLOCK.set(true);
        use_all_cpus();
        let mut state = self.state.lock();
        loop {
            if let Some(work) = state.queue.pop_front() {
                MutexGuard::unlocked(&mut state, work);
            } else if KEEPERS.load(SeqCst) == 0 {
                state.threads -= 1;
                return;
            } else {
                state.idle += 1;
                self.has_work.wait(&mut state);
                state.idle -= 1;
            }
        }
    }
}

impl KeepThreads {
    pub(crate) fn new() -> Self {
        KEEPERS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for KeepThreads {
    fn drop(&mut self) {
        if KEEPERS.fetch_sub(1, SeqCst) == 1 {
            for threads in [&DEVICE_THREADS, &DIAL_THREADS] {
                // With the lock, no thread is between its look at the count and its wait.
                let _state = threads.state.lock();
                threads.has_work.notify_all();
            }
        }
    }
}

/// Whether this is one of the threads.
pub(crate) fn may_block() -> bool {
    MAY_BLOCK.get()
}

/// A new thread has the CPUs of the one that started it, which may be a pinned worker.
pub(crate) fn use_all_cpus() {
    let _ =
        sched_getaffinity(Pid::this()).and_then(|all| sched_setaffinity(Pid::from_raw(0), &all));
}
