//! The interleavings of a ring's two ends: no byte is touched by both at once, and no wake-up is lost.

use loom::{
    cell::UnsafeCell,
    sync::{
        Arc, Notify,
        atomic::{self, AtomicU32, AtomicU64},
    },
    thread,
};

#[path = "../src/ring.rs"]
#[allow(dead_code)]
mod ring;

use ring::{Consumer, DATA, Producer, ROOM, Ring, ask_to_be_woken, must_wake, stay_awake};

/// It goes round the ring, so the writer has to wait for room too.
const STREAM: [u8; 3] = [1, 2, 3];

#[derive(Default)]
struct Shared {
    bytes: [UnsafeCell<u8>; 2],
    written: AtomicU64,
    read: AtomicU64,
    /// The writer's, and the reader's.
    flags: [AtomicU32; 2],
    sockets: [Notify; 2],
}

#[allow(unsafe_code)]
impl Ring for Arc<Shared> {
    fn capacity(&self) -> usize {
        self.bytes.len()
    }

    fn written(&self) -> &AtomicU64 {
        &self.written
    }

    fn read(&self) -> &AtomicU64 {
        &self.read
    }

    fn copy_in(&self, offset: usize, bytes: &[u8]) {
        for (cell, &byte) in self.bytes[offset..].iter().zip(bytes) {
            // SAFETY: loom fails the test if this races.
            cell.with_mut(|place| unsafe { *place = byte });
        }
    }

    fn copy_out(&self, offset: usize, bytes: &mut [u8]) {
        for (cell, byte) in self.bytes[offset..].iter().zip(bytes) {
            // SAFETY: as above.
            *byte = cell.with(|place| unsafe { *place });
        }
    }
}

impl Shared {
    fn wake(&self, who: usize, given: u32) {
        if must_wake(&self.flags[who], given) {
            self.sockets[who].notify();
        }
    }

    /// loom reports a sleep that never ends as a deadlock.
    fn sleep(&self, who: usize, wanted: u32, has_news: impl Fn() -> bool) {
        ask_to_be_woken(&self.flags[who], wanted);
        if !has_news() {
            self.sockets[who].wait();
        }
        stay_awake(&self.flags[who]);
    }
}

#[test]
fn every_byte_arrives_and_both_ends_wake() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let shared = Arc::new(Shared::default());
        let (mut consumer, theirs) = (Consumer::new(shared.clone()), shared.clone());
        let writer = thread::spawn(move || {
            let (mut producer, mut rest) = (Producer::new(theirs.clone()), &STREAM[..]);
            while !rest.is_empty() {
                match producer.room(1).unwrap().min(rest.len()) {
                    0 => theirs.sleep(0, ROOM, || producer.has_news()),
                    room => {
                        producer.write(rest.split_off(..room).unwrap());
                        producer.publish();
                        theirs.wake(1, DATA);
                    }
                }
            }
        });
        let mut seen = Vec::new();
        while seen.len() < STREAM.len() {
            consumer.refresh().unwrap();
            if consumer.len() == 0 {
                shared.sleep(1, DATA, || consumer.has_news());
                continue;
            }
            let mut bytes = vec![0; consumer.len()];
            consumer.read(&mut bytes);
            seen.extend(bytes);
            consumer.release();
            shared.wake(0, ROOM);
        }
        writer.join().unwrap();
        assert_eq!(seen, STREAM);
    });
}
