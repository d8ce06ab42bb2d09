//! A short set of seeds passes, and a seed always gives the same run.

use std::process::Command;

use lnet_sim::{Simulation, Tally, Weather};

#[test]
fn the_first_seeds_pass_and_exercise_everything() {
    let (mut tally, mut weathers) = (Tally::default(), Vec::new());
    for seed in 0..16 {
        let report = Simulation::new(seed).run();
        assert!(report.violations.is_empty(), "{report}");
        tally += report.tally;
        weathers.push(report.weather);
    }
    for weather in [Weather::Calm, Weather::Slow, Weather::Storm] {
        assert!(weathers.contains(&weather), "no run was {weather:?}");
    }
    let Tally { failed, unknown, resent, forwarded, held_back, direct_gets, .. } = tally;
    let counts = [unknown, failed - unknown, resent, forwarded, held_back, direct_gets];
    assert!(!counts.contains(&0), "{tally}");
}

/// Its clients send from NIs that are not those on which they check some of their gateways.
#[test]
fn answers_reach_a_client_through_any_gateway() {
    let report = Simulation::new(1063).nodes(24).run();
    assert!(report.violations.is_empty(), "{report}");
}

/// A frozen node reads the loser of a tcp connection race seconds after the race.
#[test]
fn the_late_loser_of_a_race_breaks_nothing() {
    for seed in [102, 913] {
        let report = Simulation::new(seed).run();
        assert!(report.violations.is_empty(), "{report}");
    }
}

#[test]
fn a_seed_gives_the_same_run_in_another_process() {
    let mut digests = Vec::new();
    for seed in [1, 2, 3] {
        let here = Simulation::new(seed).nodes(8).run();
        let there = Command::new(env!("CARGO_BIN_EXE_lnet-sim"))
            .args(["--nodes", "8", "--seed", &seed.to_string()])
            .output()
            .unwrap();
        let there = String::from_utf8(there.stdout).unwrap();
        assert_eq!(there.lines().next(), Some(here.to_string().as_str()));
        assert!(!digests.contains(&here.digest), "the digest ignores the seed");
        digests.push(here.digest);
    }
}
