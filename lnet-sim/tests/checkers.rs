//! Each checker catches a bug that is put in on purpose.

use lnet_sim::{Check, Sabotage, Simulation};

/// A small run with no faults, which is routed, has a routing loop, and uses up a peer's credits.
fn calm() -> Simulation {
    Simulation::new(462).nodes(5)
}

#[test]
fn the_run_passes_unless_it_is_sabotaged() {
    let report = calm().run();
    assert!(report.violations.is_empty(), "{report}");
    assert_eq!(report.tally.faults, 0);
}

#[test]
fn a_failure_prints_the_command_that_replays_it() {
    let report = Simulation::new(41).nodes(3).sabotage(Sabotage::LoseEvent).run().to_string();
    assert!(report.starts_with("seed 41 FAILED"), "{report}");
    assert!(report.ends_with("cargo run -p lnet-sim -- --trace --seed 41 --nodes 3"), "{report}");
}

/// This run uses up the credits of an o2ib NI.
#[test]
fn too_many_messages_for_an_ni() {
    let run = Simulation::new(57).nodes(5);
    assert!(run.run().violations.is_empty());
    let report = run.sabotage(Sabotage::OverstateCredits).run();
    assert!(report.violations.iter().any(|found| found.check == Check::Credits), "{report}");
}

macro_rules! catches {
    ($($name:ident: $sabotage:ident => $check:ident,)*) => {$(
        #[test]
        fn $name() {
            let report = calm().sabotage(Sabotage::$sabotage).run();
            let caught = report.violations.iter().any(|found| found.check == Check::$check);
            assert!(caught, "{report}");
        }
    )*};
}

catches! {
    a_lost_event: LoseEvent => EndsOnce,
    a_doubled_event: DoubleEvent => EndsOnce,
    a_late_event: DelayEvent => Deadline,
    a_second_delivery: Duplicate => AtMostOnce,
    a_false_not_arrived: DenySending => NotArrived,
    a_false_acknowledgement: DiscardPuts => Acknowledged,
    a_corrupt_put: CorruptPuts => Intact,
    a_corrupt_reply: CorruptReplies => Intact,
    a_leaked_message: LeakMessage => Conserved,
    a_leaked_buffer: KeepBuffer => Buffers,
    too_many_messages_for_a_peer: OverstatePeerCredits => Credits,
    a_host_that_stays_dead: NeverHeal => Recovers,
    a_loss_with_no_fault: DropPut => NoFailure,
    an_endless_loop: Circulate => Loops,
    endless_chatter: Circulate => Idle,
    a_panic_in_a_task: Panic => NoPanic,
}
