//! Lets a test stand in for a slow or small device.

use parking_lot::{Condvar, Mutex};

/// Makes the next completion queue too small, since no peer can fill a real one.
pub(crate) static NEXT_QUEUE_SIZE: Mutex<Option<usize>> = Mutex::new(None);

static CALLS: Mutex<Calls> = Mutex::new(Calls { stopped: None, waiting: 0, made: Vec::new() });
static RELEASED: Condvar = Condvar::new();

struct Calls {
    stopped: Option<&'static str>,
    waiting: usize,
    made: Vec<&'static str>,
}

/// While it lasts, one call does not return.
pub(crate) struct Stopped;

impl Stopped {
    pub(crate) fn new(call: &'static str) -> Self {
        CALLS.lock().stopped = Some(call);
        Self
    }

    pub(crate) fn is_waited_for(&self) -> bool {
        CALLS.lock().waiting > 0
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        CALLS.lock().stopped = None;
        RELEASED.notify_all();
    }
}

/// Every call that could have blocked so far.
pub(crate) fn calls() -> Vec<&'static str> {
    CALLS.lock().made.clone()
}

pub(super) fn enter(call: &'static str) {
    let mut calls = CALLS.lock();
    calls.made.push(call);
    if calls.stopped == Some(call) {
        calls.waiting += 1;
        RELEASED.wait_while(&mut calls, |calls| calls.stopped == Some(call));
        calls.waiting -= 1;
    }
}
