//! Keeps a runtime's other threads serving while a handler blocks one.
//!
//! One of tokio's idle threads waits for sockets and timers, and the others sleep. When that thread
//! wakes for a request and then blocks in its handler, it wakes none of the others. So a moment after
//! any handler has run, a thread of ours gives the runtime an empty task, which does.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::runtime;

const DELAY: Duration = Duration::from_millis(5);

pub(crate) struct Watchdog {
    signals: Arc<Signals>,
    /// It is started when it is first needed.
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct Signals {
    runtime: runtime::Handle,
    is_armed: AtomicBool,
    is_stopped: AtomicBool,
}

impl Watchdog {
    pub(crate) fn new(runtime: runtime::Handle) -> Self {
        // With one thread there is none to wake, so it stays armed and is never started.
        let is_armed = AtomicBool::new(runtime.metrics().num_workers() == 1);
        let signals = Arc::new(Signals { runtime, is_armed, is_stopped: AtomicBool::new(false) });
        Self { signals, thread: Mutex::default() }
    }

    /// A handler is about to be polled.
    #[inline]
    pub(crate) fn arm(&self) {
        if !self.signals.is_armed.load(SeqCst) && !self.signals.is_armed.swap(true, SeqCst) {
            self.wake();
        }
    }

    pub(crate) fn stop(&self) {
        self.signals.is_stopped.store(true, SeqCst);
        if let Some(thread) = self.thread.lock().take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }

    #[cold]
    fn wake(&self) {
        let (mut thread, signals) = (self.thread.lock(), self.signals.clone());
        match &*thread {
            Some(thread) => thread.thread().unpark(),
            None if signals.is_stopped.load(SeqCst) => {}
            None => {
                match thread::Builder::new().name("lnet-rpc".into()).spawn(move || signals.run()) {
                    Ok(started) => *thread = Some(started),
                    Err(error) => tracing::warn!(
                        "a handler that blocks may stall all others, since no thread can be started: {error}"
                    ),
                }
            }
        }
    }
}

impl Signals {
    fn run(&self) {
        while !self.is_stopped.load(SeqCst) {
            if self.is_armed.load(SeqCst) {
                thread::park_timeout(DELAY);
                self.is_armed.store(false, SeqCst);
                self.runtime.spawn(async {});
            } else {
                thread::park();
            }
        }
    }
}
