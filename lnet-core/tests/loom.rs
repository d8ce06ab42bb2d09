//! The interleavings of the hand-over from senders to the monitor, which takes no lock.

use loom::{
    sync::{Arc, Mutex, atomic},
    thread,
};

#[path = "../src/rails/usage.rs"]
#[allow(dead_code)]
mod usage;

#[derive(Default)]
struct Destination {
    usage: usage::Usage,
    /// How many times it is on the monitor's list.
    listed: Mutex<u32>,
}

impl Destination {
    fn send(&self) {
        if self.usage.mark_used(false) {
            *self.listed.lock().unwrap() += 1;
        }
    }

    /// One look by the monitor, which takes the list and puts back what is still in use.
    fn look(&self) -> bool {
        let taken = std::mem::take(&mut *self.listed.lock().unwrap());
        assert!(taken <= 1, "it is on the list {taken} times");
        let was_used = taken == 1 && self.usage.take_used();
        if taken == 1 && (was_used || !self.usage.try_unwatch()) {
            *self.listed.lock().unwrap() += 1;
        }
        was_used
    }
}

#[test]
fn a_use_is_never_missed_and_never_listed_twice() {
    for earlier_looks in 0..3 {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(move || {
            let destination = Arc::new(Destination::default());
            destination.send();
            for _ in 0..earlier_looks {
                destination.look();
            }
            let senders = [(); 2].map(|()| {
                let destination = destination.clone();
                thread::spawn(move || destination.send())
            });
            let mut was_seen = destination.look();
            for sender in senders {
                sender.join().unwrap();
            }
            was_seen |= destination.look();
            assert!(was_seen, "the monitor has missed a use");
            assert!(!destination.usage.take_used(), "it is in use, and not on the list");
        });
    }
}
