//! The health of one path, as a state machine without I/O.
//!
//! Time is counted in ticks and not read from a clock, so a pause of this process is not taken for
//! the peer's silence.

use std::time::Duration;

use super::{HealthOptions, PathInfo};
use crate::transport::Pulse;

pub(crate) const FULL_HEALTH: u16 = PathInfo::FULL_HEALTH;
pub(crate) const TICK: Duration = Duration::from_millis(100);
/// How long a path that has failed is probed after the last message that would have taken it.
const REMEMBERED: Duration = Duration::from_secs(30);
/// How long another path must answer alone. A peer that wakes up answers on one of them first.
const OUTVOTED: Duration = Duration::from_millis(300);

/// A path's health as selection sees it. Lower is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HealthRank(pub(crate) u16);

impl HealthRank {
    pub(crate) const GOOD: Self = Self(0);
    pub(crate) const UNTRIED: Self = Self(1);
    pub(crate) const SUSPECT: Self = Self(2);

    pub(crate) fn has_failed(self) -> bool {
        self > Self::SUSPECT
    }
}

pub(crate) struct Health {
    score: u16,
    proven: bool,
    suspect: bool,
    probing: bool,
    /// The driver holds data that the peer's host does not acknowledge. The operations that sent it
    /// may have timed out, but the next would follow it into a connection that is probably dead.
    silent: bool,
    /// How long an answer has been due.
    quiet: Duration,
    outvoted: Duration,
    since_heard: Duration,
    since_wanted: Duration,
    next_probe: Duration,
    back_off: Duration,
}

/// What has happened around a path since the last tick.
#[derive(Clone, Copy, Default)]
pub(crate) struct Seen {
    pub(crate) heard: bool,
    /// An operation is in flight on it.
    pub(crate) loaded: bool,
    /// It has sent since it last heard.
    pub(crate) unanswered: bool,
    pub(crate) wanted: bool,
    /// Its NI is down, or its peer cannot be dialled.
    pub(crate) blocked: bool,
    pub(crate) link_down: bool,
    pub(crate) others: Others,
    /// Another path to the peer is in trouble, and this one's answer would show whose fault it is.
    pub(crate) witness: bool,
    /// The peer is a gateway, and another could stand in.
    pub(crate) replaceable: bool,
}

/// The best of the peer's other paths.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Others {
    #[default]
    None,
    Failed,
    Usable,
    Answering,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Probe,
    /// Nothing has come for this long.
    GiveUp(Duration),
    /// Its link is down.
    Abandon,
}

impl Health {
    pub(crate) fn new() -> Self {
        Self {
            score: FULL_HEALTH,
            proven: false,
            suspect: false,
            probing: false,
            silent: false,
            quiet: Duration::ZERO,
            outvoted: Duration::ZERO,
            since_heard: REMEMBERED,
            since_wanted: REMEMBERED,
            next_probe: Duration::ZERO,
            back_off: Duration::ZERO,
        }
    }

    pub(crate) fn score(&self) -> u16 {
        self.score
    }

    pub(crate) fn set_score(&mut self, score: u16) {
        self.score = score.min(FULL_HEALTH);
    }

    pub(crate) fn standing(&self) -> HealthRank {
        match FULL_HEALTH - self.score {
            0 if self.suspect => HealthRank::SUSPECT,
            0 if self.proven => HealthRank::GOOD,
            0 => HealthRank::UNTRIED,
            lost => HealthRank(HealthRank::SUSPECT.0 + lost),
        }
    }

    pub(crate) fn is_answering(&self, options: &HealthOptions) -> bool {
        self.since_heard <= options.silence / 2
    }

    pub(crate) fn since_heard(&self) -> Duration {
        self.since_heard
    }

    /// Whether further ticks would change nothing.
    pub(crate) fn is_at_rest(&self, seen: &Seen) -> bool {
        let mending = self.needs_proof(seen) && self.since_wanted < REMEMBERED;
        !(self.probing || mending || self.suspect || self.silent || seen.expects_answer())
    }

    /// Nobody is counting, so what was last seen must not pass for news later.
    pub(crate) fn handle_rest(&mut self) {
        (self.since_heard, self.since_wanted) = (REMEMBERED, REMEMBERED);
    }

    /// The first message on a new connection.
    pub(crate) fn handle_contact(&mut self) {
        self.proven = true;
        self.next_probe = Duration::ZERO;
    }

    pub(crate) fn handle_failure(&mut self, options: &HealthOptions) {
        self.score = self.score.saturating_sub(options.sensitivity);
        (self.quiet, self.outvoted, self.suspect) = (Duration::ZERO, Duration::ZERO, false);
        (self.silent, self.since_heard) = (false, REMEMBERED);
    }

    pub(crate) fn handle_probe(&mut self, answered: bool, options: &HealthOptions) {
        self.probing = false;
        if answered {
            let gain = if options.sensitivity == 0 { FULL_HEALTH } else { options.sensitivity };
            self.score = self.score.saturating_add(gain).min(FULL_HEALTH);
            self.back_off = Duration::ZERO;
        } else {
            self.back_off = (2 * self.back_off).max(2 * TICK).min(options.max_recovery_interval);
        }
        self.next_probe = self.back_off;
    }

    /// `pulse` asks the driver about the last stretch of time.
    pub(crate) fn handle_tick(
        &mut self,
        seen: &Seen,
        options: &HealthOptions,
        pulse: impl FnOnce(Duration) -> Pulse,
    ) -> Option<Action> {
        self.count(seen);
        let judging = options.sensitivity > 0;
        if judging && seen.link_down && seen.has_way_out() {
            let carries = self.score == FULL_HEALTH && self.since_wanted < REMEMBERED;
            return (carries || seen.loaded).then_some(Action::Abandon);
        }
        if judging && self.is_dead(seen, options, pulse) {
            return Some(Action::GiveUp(self.quiet));
        }
        let grace = if seen.has_rivals() { options.silence / 3 } else { 2 * options.silence };
        let due = (judging && self.quiet >= grace)
            || (seen.witness && self.since_heard >= grace)
            || (self.needs_proof(seen) && self.since_wanted < REMEMBERED);
        let probe = due && !self.probing && !seen.blocked && self.next_probe.is_zero();
        self.probing |= probe;
        probe.then_some(Action::Probe)
    }

    fn count(&mut self, seen: &Seen) {
        let since = |reset, time: Duration| if reset { Duration::ZERO } else { time + TICK };
        self.quiet = since(seen.heard || !(seen.expects_answer() || self.silent), self.quiet);
        self.since_heard = since(seen.heard, self.since_heard);
        self.since_wanted = since(seen.wanted, self.since_wanted);
        self.next_probe = self.next_probe.saturating_sub(TICK);
        // With nothing to flap between, one message is proof enough.
        if seen.heard && !seen.has_rivals() {
            self.score = FULL_HEALTH;
        }
    }

    fn needs_proof(&self, seen: &Seen) -> bool {
        seen.has_rivals() && (self.score < FULL_HEALTH || !self.proven)
    }

    /// A slow answer does not mark a path as failed. That needs other evidence.
    fn is_dead(
        &mut self,
        seen: &Seen,
        options: &HealthOptions,
        pulse: impl FnOnce(Duration) -> Pulse,
    ) -> bool {
        let silence = options.silence;
        let overdue = self.quiet >= 2 * silence / 3;
        let pulse = if overdue { pulse((self.quiet - TICK).min(silence)) } else { Pulse::Moving };
        self.silent = pulse == Pulse::Silent;
        self.suspect = pulse != Pulse::Moving && seen.has_rivals();
        let answered_elsewhere = self.suspect && seen.others == Others::Answering;
        self.outvoted = if answered_elsewhere { self.outvoted + TICK } else { Duration::ZERO };
        let limit = match pulse {
            Pulse::Moving => return false,
            // The host is there and its process is not answering. Only a gateway is worth leaving.
            Pulse::Waiting if seen.replaceable => 4 * silence,
            Pulse::Waiting => return false,
            _ if self.outvoted >= OUTVOTED || seen.replaceable => silence + silence / 3,
            Pulse::Silent => 8 * silence,
            Pulse::Unknown => return false,
        };
        self.quiet >= limit
    }
}

impl Seen {
    fn has_rivals(&self) -> bool {
        self.others > Others::None || self.replaceable
    }

    fn has_way_out(&self) -> bool {
        self.others >= Others::Usable || self.replaceable
    }

    /// A PUT without an ACK is worth a probe only where the next could go elsewhere.
    fn expects_answer(&self) -> bool {
        self.loaded || (self.unanswered && self.has_rivals())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proven() -> Health {
        let mut health = Health::new();
        health.handle_contact();
        health
    }

    fn busy(others: Others) -> Seen {
        Seen { loaded: true, wanted: true, others, ..Seen::default() }
    }

    /// How long it takes to give the path up, within a minute.
    fn lifetime(seen: Seen, pulse: Pulse) -> Option<Duration> {
        let mut health = proven();
        (0..600).find_map(|_| {
            match health.handle_tick(&seen, &HealthOptions::default(), |_| pulse) {
                Some(Action::GiveUp(quiet)) => Some(quiet),
                _ => None,
            }
        })
    }

    #[test]
    fn a_path_is_given_up_only_on_evidence() {
        let ms = |ms| Some(Duration::from_millis(ms));
        let gateway = Seen { replaceable: true, ..busy(Others::None) };
        for (seen, pulse, expected) in [
            (busy(Others::Answering), Pulse::Silent, ms(1600)),
            (busy(Others::Answering), Pulse::Unknown, ms(1600)),
            (busy(Others::Answering), Pulse::Waiting, None),
            (busy(Others::Answering), Pulse::Moving, None),
            (busy(Others::Usable), Pulse::Unknown, None),
            (busy(Others::Usable), Pulse::Silent, ms(9600)),
            (busy(Others::None), Pulse::Silent, ms(9600)),
            (busy(Others::None), Pulse::Waiting, None),
            (gateway, Pulse::Silent, ms(1600)),
            (gateway, Pulse::Waiting, ms(4800)),
            (gateway, Pulse::Moving, None),
        ] {
            assert_eq!(lifetime(seen, pulse), expected, "{pulse:?}");
        }
    }

    #[test]
    fn silence_is_counted_on_after_the_operations_have_timed_out() {
        let options = HealthOptions::default();
        for (pulse, expected) in [(Pulse::Silent, Some(96)), (Pulse::Waiting, None)] {
            let mut health = proven();
            let given_up = (1..600).find(|&tick| {
                let seen = if tick < 20 { busy(Others::None) } else { Seen::default() };
                !health.is_at_rest(&seen)
                    && matches!(
                        health.handle_tick(&seen, &options, |_| pulse),
                        Some(Action::GiveUp(_))
                    )
            });
            assert_eq!(given_up, expected, "{pulse:?}");
        }
    }

    #[test]
    fn a_failed_path_is_probed_ever_more_slowly_and_earns_its_way_back() {
        let (mut health, options) = (proven(), HealthOptions::default());
        let seen = Seen { wanted: true, others: Others::Answering, ..Seen::default() };
        let ticks_to_probe = |health: &mut Health| {
            (1..).find(|_| health.handle_tick(&seen, &options, |_| Pulse::Unknown).is_some())
        };
        (0..3).for_each(|_| health.handle_failure(&options));
        for expected in [1, 2, 4, 8, 16, 20, 20] {
            assert_eq!(ticks_to_probe(&mut health), Some(expected));
            health.handle_probe(false, &options);
        }
        for _ in 0..3 {
            assert!(health.standing().has_failed());
            ticks_to_probe(&mut health);
            health.handle_probe(true, &options);
        }
        assert_eq!(health.standing(), HealthRank::GOOD);
        assert!(health.is_at_rest(&seen));
    }
}
