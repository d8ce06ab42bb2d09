use std::time::Duration;

use super::pair::{Job, KEEPALIVE, Pair, Side, TARGET, TIMEOUT, pattern};
use crate::proto::credits::Overdrawn;
use crate::proto::send_queue::Outcome;
use crate::proto::session::{ENODATA, GRACE, Method, TimedOut, Violation};
use crate::proto::wire::{Body, Cookie, Descriptor, Endpoint, Message, Terms};

const PUT: Option<Method> = Some(Method::Put);
const GET: Option<Method> = Some(Method::Get);
/// The cookie of a session's first transfer.
const FIRST: Cookie = Cookie(1 << 16);

#[test]
fn a_put_is_a_request_an_ack_a_write_and_a_done() {
    let mut pair = Pair::new(8, [4, 4]);
    pair.sides[1].send_queue.fragment = 4096;
    pair.start(0, PUT, Job::new(1, 1 << 20, Some(1 << 20)));
    pair.settle();
    assert_eq!(
        [&pair.sides[0].send_queue.sent[..], &pair.sides[1].send_queue.sent],
        [&[0xd2, 0xd5][..], &[0xd4]]
    );
    assert!(
        pair.sides[1].send_queue.finished[&(1 | TARGET)]
            == (Outcome::Filled(1 << 20), pattern(1, 1 << 20))
    );
}

#[test]
fn the_credit_of_a_put_is_held_until_it_is_done() {
    let mut pair = Pair::new(8, [1, 1]);
    pair.sides[0].send_queue.sources = 0;
    pair.start(0, PUT, Job::new(1, 5000, Some(5000)));
    pair.settle();
    assert_eq!(
        (pair.sides[0].session.credits.send, pair.sides[0].session.credits.reserved),
        (7, 8)
    );
    pair.sides[0].send_queue.sources = 1;
    pair.forge(0, 0, Body::Noop).unwrap();
    pair.settle();
    assert_eq!(pair.sides[0].session.credits.send, 8);
}

#[test]
fn credits_return_in_a_noop_at_the_high_water_mark() {
    let mut pair = Pair::new(8, [4, 4]);
    for id in 1..=4 {
        assert!(pair.sides[1].send_queue.sent.is_empty());
        pair.start(0, None, Job::new(id, 10, None));
        pair.settle();
    }
    assert_eq!(
        (&pair.sides[1].send_queue.sent[..], pair.sides[0].session.credits.send),
        (&[0xd0][..], 8)
    );
}

#[test]
fn a_get_that_waits_for_memory_holds_up_no_small_message() {
    let mut pair = Pair::new(8, [4, 4]);
    pair.sides[0].send_queue.sinks = 0;
    pair.start(0, GET, Job::new(1, 5000, Some(5000)));
    pair.start(0, None, Job::new(2, 10, Some(10)));
    pair.settle();
    assert_eq!([1, 2].map(|id| pair.outcome(0, id)), [None, Some(&Outcome::Queued)]);
}

#[test]
fn a_failed_registration_fails_one_transfer_at_both_ends() {
    for (method, broken, other) in [(PUT, 0, 1), (PUT, 1, 0), (GET, 1, 0)] {
        let mut pair = Pair::new(8, [1, 1]);
        pair.sides[broken].send_queue.registration_fails = true;
        pair.start(0, method, Job::new(1, 5000, Some(5000)));
        pair.settle();
        let ids = [1, 1 | TARGET];
        assert_eq!(pair.outcome(broken, ids[broken]), Some(&Outcome::Local(())));
        assert_eq!(pair.outcome(other, ids[other]), Some(&Outcome::Refused(12)));
        assert_eq!(
            (pair.sides[0].session.credits.send, pair.sides[0].session.credits.reserved),
            (8, 8)
        );
    }
}

#[test]
fn an_idle_connection_wakes_only_for_keepalives() {
    let mut pair = Pair::new(8, [4, 4]);
    let start = pair.now;
    while pair.sides[0].send_queue.sent.len() < 3 {
        pair.ring(0).unwrap();
        pair.settle();
    }
    assert_eq!(
        (pair.now - start, &pair.sides[0].send_queue.sent[..]),
        (3 * KEEPALIVE, &[0xd0; 3][..])
    );
}

#[test]
fn a_silent_peer_times_out_and_every_transfer_comes_back() {
    let mut pair = Pair::new(2, [1, 1]);
    let start = pair.now;
    for (id, method) in [(1, PUT), (2, GET), (3, None), (4, PUT)] {
        pair.start(0, method, Job::new(id, 100, None));
    }
    assert_eq!(pair.ring(0), Err(TimedOut));
    assert_eq!((pair.now - start).as_secs(), TIMEOUT.as_secs());
    let [Side { session, mut send_queue, .. }, _] = pair.sides;
    session.close(&mut send_queue);
    send_queue.flush();
    let outcomes = [1, 2, 3, 4].map(|id| &send_queue.finished[&id].0);
    assert_eq!(
        outcomes,
        [&Outcome::Interrupted, &Outcome::Interrupted, &Outcome::Unsent, &Outcome::Unsent]
    );
}

#[test]
fn a_deadline_costs_the_connection_only_when_a_sink_is_exposed() {
    for (method, sinks) in [(GET, 0), (GET, 1), (PUT, 1)] {
        let mut pair = Pair::new(8, [4, 4]);
        let (mut job, deadline) = (Job::new(1, 5000, None), pair.now + Duration::from_secs(1));
        job.deadline = Some(deadline);
        pair.sides[0].send_queue.sinks = sinks;
        pair.start(0, method, job);
        assert_eq!(pair.ring(0), Ok(()));
        assert_eq!(pair.now, deadline);
        match (method, sinks) {
            (GET, 0) => {
                pair.settle();
                assert_eq!(pair.outcome(0, 1), Some(&Outcome::Expired));
            }
            (GET, _) => assert_eq!((pair.ring(0), pair.now), (Err(TimedOut), deadline + GRACE)),
            _ => assert!(pair.sides[0].session.alarm() > deadline + TIMEOUT / 2),
        }
    }
}

#[test]
fn what_no_honest_peer_sends_is_a_violation() {
    let sink = Descriptor::contiguous(1, 0, 1);
    let cases = [
        (None, 1, Body::Noop, Overdrawn::Returned.into()),
        (PUT, 255, Body::Noop, Overdrawn::Returned.into()),
        (None, 0, Body::ConnAck(Terms::default()), Violation::Handshake),
        (None, 0, Body::PutNak { cookie: FIRST, status: 0 }, Violation::Cookie),
        (PUT, 0, Body::PutNak { cookie: Cookie(2 << 16), status: 0 }, Violation::Cookie),
        (PUT, 0, Body::PutDone { cookie: FIRST, status: 0 }, Violation::Cookie),
        (GET, 0, Body::PutDone { cookie: FIRST, status: 0 }, Violation::Cookie),
        (GET, 0, Body::PutAck { cookie: FIRST, sink_cookie: FIRST, sink }, Violation::Cookie),
        (GET, 0, Body::GetDone { cookie: FIRST, status: 5001 }, Violation::Overrun),
    ];
    for (under_way, credits, body, violation) in cases {
        let mut pair = Pair::new(8, [4, 4]);
        if under_way.is_some() {
            pair.start(0, under_way, Job::new(1, 5000, None));
        }
        assert_eq!(pair.forge(0, credits, body), Err(violation));
    }
    let mut pair = Pair::new(8, [4, 4]);
    let (from, to) = (Endpoint { nid: 1, stamp: 7 }, Endpoint { nid: 0, stamp: 100 });
    assert_eq!(
        pair.sides[0].handle(Message { credits: 0, from, to, body: Body::Noop }, pair.now),
        Err(Violation::Identity)
    );
}

#[test]
fn a_peer_that_never_reads_cannot_queue_more_than_its_credits() {
    let mut pair = Pair::new(8, [4, 4]);
    pair.sides[0].send_queue.sources = 0;
    let request =
        Body::GetReq { header: &[0; 72], cookie: FIRST, sink: Descriptor::contiguous(1, 0, 1) };
    let taken = (0..100).take_while(|_| pair.forge(0, 0, request.clone()).is_ok()).count();
    assert_eq!(taken, 8);
}

#[test]
fn a_sink_larger_than_the_payload_gets_nothing() {
    let mut pair = Pair::new(8, [4, 4]);
    pair.start(0, PUT, Job::new(1, 5000, None));
    let sink = Descriptor::contiguous(1, 0, 5001);
    pair.forge(0, 0, Body::PutAck { cookie: FIRST, sink_cookie: FIRST, sink }).unwrap();
    // A write would panic here, since the other side has no window.
    while pair.step_device(0) {}
    assert_eq!(pair.outcome(0, 1), Some(&Outcome::Mismatched));
}

#[test]
fn any_interleaving_conserves_credits_and_finishes_everything() {
    (0..300).for_each(|seed| {
        if std::panic::catch_unwind(|| random_run(seed)).is_err() {
            panic!("seed {seed} fails");
        }
    });
}

fn random_run(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let depth = [1, 2, 3, 8, 255][random.usize(..5)];
    let mut pair = Pair::new(depth, [random.u8(..=depth), random.u8(..=depth)]);
    for Side { send_queue, .. } in &mut pair.sides {
        (send_queue.send_slots, send_queue.sinks, send_queue.sources) =
            (random.usize(1..20), random.usize(1..4), random.usize(1..4));
        send_queue.fragment = random.u32(1..300);
    }
    // Uneven speeds let queues build up in different places.
    let weights = [(); 5].map(|()| random.u8(10..));
    let mut jobs = Vec::new();
    while jobs.len() < 200 {
        let (side, action) = (random.usize(..2), random.usize(..5));
        match action {
            _ if random.u8(..) > weights[action] => {}
            0 | 1 => _ = pair.step_device(action),
            2 | 3 => _ = pair.step_host(action - 2),
            _ => {
                let (method, length) = ([None, PUT, GET][random.usize(..3)], random.u32(1..200));
                let matched = [None, Some(0), Some(length / 2), Some(length), Some(length)]
                    [random.usize(..5)];
                pair.start(side, method, Job::new(jobs.len() as u32, length, matched));
                jobs.push((side, method, length, matched));
            }
        }
        pair.check_credits(side);
    }
    pair.settle();

    for (id, &(side, method, length, matched)) in (0..).zip(&jobs) {
        let near = pair.sides[side].send_queue.finished.get(&id).expect("deadlock");
        let far = pair.sides[1 - side].send_queue.finished.get(&(id | TARGET));
        let filled = |length: u32| (Outcome::Filled(length as usize), pattern(id, length));
        match (method, matched) {
            (None, _) => assert_eq!(
                (&near.0, far),
                (&Outcome::Queued, matched.map(|_| filled(length)).as_ref())
            ),
            (PUT, None | Some(0)) => assert_eq!((&near.0, far), (&Outcome::Declined, None)),
            (PUT, Some(room)) => {
                assert_eq!((&near.0, far), (&Outcome::Queued, Some(&filled(room))))
            }
            (_, None) => assert_eq!(near.0, Outcome::Refused(ENODATA)),
            (_, Some(count)) => assert_eq!(
                (&near.0, &near.1[..count as usize]),
                (&filled(count).0, &filled(count).1[..])
            ),
        }
    }
    for side in 0..2 {
        let (ours, theirs) = (&pair.sides[side].session, &pair.sides[1 - side].session);
        assert!(ours.is_idle());
        assert_eq!(
            (ours.credits.send + theirs.credits.owed, ours.credits.reserved),
            (depth, depth)
        );
    }
}
