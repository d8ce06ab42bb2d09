//! The course of a survey: the roll call, the rounds, and a second look at what is in doubt.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use lnet_core::{Error, Node, PingReply, ProcessId};
use lnet_selftest::{
    TEST_TIMEOUT, Test,
    console::{BatchAction, Console, KEEPALIVE, check_kernels},
    inspect::Facts,
    meter::common_window,
};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    Member, Pattern, Plan, Report,
    bottleneck::{self, Split},
    findings::{Findings, Outcomes},
    round::{BATCHES, Measurement, Round},
    schedule::{self, Pair},
};

/// Slow flows are measured again, each at most this often, until this many rounds have cleared none.
const SECOND_LOOKS: usize = 2;
const VAIN_ROUNDS: usize = 4;
const MOST_FURTHER_ROUNDS: usize = 24;
/// With fewer operations for a typical sender, one more or less changes its share too much.
const FEWEST_OPERATIONS: f64 = 16.0;
/// A node that has failed with this many partners, and worked with none, gets no more. Each would
/// hold its round up for the timeout.
const STRIKES: usize = 3;
/// The longest that ending the session waits for a node.
const FAREWELL: Duration = Duration::from_secs(1);

pub(crate) struct Survey<'a> {
    console: Console,
    pub(crate) plan: &'a Plan,
    pub(crate) participants: Vec<Participant<'a>>,
    /// These two are by the sender and the receiver of the data.
    pub(crate) outcomes: Outcomes,
    pub(crate) measurements: BTreeMap<Pair, Measurement>,
    pub(crate) verified_bytes: u64,
    pub(crate) split: Option<Split>,
    /// How many flows were slow at first, and sound when they were measured again.
    pub(crate) cleared: usize,
    /// The flows that got a small share in a crowd, through no fault of their own.
    pub(crate) crowded_out: BTreeSet<Pair>,
    /// The nodes that may hold the session.
    joined: Arc<Mutex<BTreeSet<ProcessId>>>,
    batch: u64,
}

pub(crate) struct Participant<'a> {
    pub(crate) member: &'a Member,
    pub(crate) found: Option<PingReply>,
    pub(crate) facts: Option<Facts>,
    pub(crate) down: Option<String>,
    /// It is another name for an earlier member.
    pub(crate) is_alias: bool,
    has_worked: bool,
    failed_with: BTreeSet<usize>,
}

impl<'a> Survey<'a> {
    pub(crate) fn new(node: &Node, plan: &'a Plan, members: &'a [Member]) -> Self {
        let participant = |member: &'a Member| Participant {
            member,
            found: None,
            facts: None,
            down: member.target.clone().err(),
            is_alias: false,
            has_worked: false,
            failed_with: BTreeSet::new(),
        };
        let mut console =
            Console::new(node, "lnet-survey", plan.timeout).through(plan.kernel.clone());
        console.run_time = Some(plan.duration);
        Self {
            console,
            plan,
            participants: members.iter().map(participant).collect(),
            outcomes: BTreeMap::new(),
            measurements: BTreeMap::new(),
            verified_bytes: 0,
            split: None,
            cleared: 0,
            crowded_out: BTreeSet::new(),
            joined: Arc::default(),
            batch: 0,
        }
    }

    /// Keeps the session alive on nodes that sit rounds out.
    pub(crate) fn reminders<T>(&self) -> impl Future<Output = T> + use<T> {
        let (console, joined) = (self.console.clone(), self.joined.clone());
        async move {
            loop {
                sleep(KEEPALIVE).await;
                let peers = joined.lock().clone();
                let console = console.with_timeout(KEEPALIVE);
                console.each(peers, async |console, peer| console.debug(peer).await).await;
            }
        }
    }

    pub(crate) async fn conduct(
        &mut self,
        mut on_round: impl FnMut(usize, usize),
    ) -> Result<(), Error> {
        self.call_roll().await?;
        let live: Vec<_> =
            (0..self.participants.len()).filter(|&index| self.plays(index)).collect();
        let rounds = match self.plan.pattern {
            Pattern::Pairs(partners) => schedule::pairs(&live, partners),
            Pattern::AllToAll => schedule::pairs(&live, usize::MAX),
            Pattern::ManyToOne(chosen) => {
                let Some(to) = chosen.or(live.first().copied()) else { return Ok(()) };
                let clients = live.iter().filter(|&&from| from != to);
                vec![clients.map(|&from| self.turned((from, to))).collect()]
            }
        };
        let total = rounds.len();
        let mut rates = Vec::new();
        for (done, round) in rounds.into_iter().enumerate() {
            on_round(done, total);
            rates.push(self.play(round).await);
        }
        if self.plan.is_many_to_one() {
            self.try_alone().await;
        } else {
            if self.plan.test != Test::Ping {
                self.split = bottleneck::find(&rates, self.typical(), self.plan.threshold);
            }
            self.look_again().await;
        }
        Ok(())
    }

    /// A slow flow may be noise, such as other work on a host. Those that blame no node go first.
    async fn look_again(&mut self) {
        let (mut looks, mut vain) = (BTreeMap::new(), 0);
        for _ in 0..MOST_FURTHER_ROUNDS {
            let findings = self.findings();
            let mut slow = findings.slow(&self.outcomes);
            let count = |pair: &Pair| looks.get(pair).copied().unwrap_or(0);
            slow.retain(|pair| count(pair) < SECOND_LOOKS && !findings.crosses_bottleneck(*pair));
            slow.sort_by_key(count);
            let round = schedule::take_round(&mut slow);
            if round.is_empty() || vain == VAIN_ROUNDS {
                return;
            }
            for &pair in &round {
                *looks.entry(pair).or_insert(0) += 1;
            }
            let rates = self.play(round).await;
            let cleared = rates.iter().filter(|&&(_, rate)| !findings.is_bad(&Ok(rate))).count();
            self.cleared += cleared;
            vain = if cleared == 0 { vain + 1 } else { 0 };
        }
    }

    /// Senders that fill one link do not share it evenly. So a slow one is named only if it is also
    /// slower than a typical one when each has the link to itself.
    async fn try_alone(&mut self) {
        let (slow, typical) = (self.findings().slow(&self.outcomes), self.typical());
        let usual = self.outcomes.iter().find(|(_, outcome)| **outcome == Ok(typical));
        let Some((&usual, _)) = usual.filter(|_| !slow.is_empty()) else { return };
        let (floor, mut cleared) = (self.rate_alone(usual).await * self.plan.threshold, 0);
        for (count, pair) in slow.into_iter().enumerate() {
            // They come slowest first, so when several in a row are sound, the rest are too.
            let mut is_sound = cleared >= VAIN_ROUNDS;
            for _ in 0..SECOND_LOOKS {
                is_sound =
                    is_sound || count < MOST_FURTHER_ROUNDS && self.rate_alone(pair).await >= floor;
            }
            cleared = if is_sound { cleared + 1 } else { 0 };
            self.crowded_out.extend(is_sound.then_some(pair));
        }
    }

    async fn rate_alone(&mut self, pair: Pair) -> f64 {
        let results = self.measure(vec![pair]).await;
        let moved = results.into_iter().find_map(|(_, result)| Some(result.ok()?.moved));
        moved.map_or(0.0, |moved| moved.ops as f64 / moved.time.as_secs_f64())
    }

    pub(crate) async fn end(self, interrupted: bool) -> Report {
        let peers = self.joined.lock().clone();
        let console = self.console.with_timeout(FAREWELL);
        console.each(peers, async |console, peer| console.remove_session(peer).await).await;
        Report::new(&self, interrupted)
    }

    pub(crate) fn findings(&self) -> Findings {
        let (threshold, is_crowd) = (self.plan.threshold, self.plan.is_many_to_one());
        let judge =
            |outcomes: &Outcomes| Findings::new(outcomes, threshold, is_crowd, self.split.clone());
        let findings = judge(&self.outcomes);
        let Some(typical) = findings.typical.filter(|_| !self.crowded_out.is_empty()) else {
            return findings;
        };
        let mut outcomes = self.outcomes.clone();
        outcomes.extend(self.crowded_out.iter().map(|&pair| (pair, Ok(typical))));
        judge(&outcomes)
    }

    /// Whether a crowd has moved too few operations to judge each one's share.
    pub(crate) fn is_too_short(&self) -> bool {
        let ops = super::findings::quantile(
            self.measurements.values().map(|it| it.moved.ops as f64),
            0.5,
        );
        self.plan.is_many_to_one() && ops.is_some_and(|ops| ops < FEWEST_OPERATIONS)
    }

    /// From the sender and the receiver of the data to the client and the server, and back.
    pub(crate) fn turned(&self, (one, other): Pair) -> Pair {
        if self.plan.test == Test::Read { (other, one) } else { (one, other) }
    }

    fn typical(&self) -> f64 {
        self.findings().typical.unwrap_or(0.0)
    }

    /// Finds all nodes at once, so that any number of dead ones cost one timeout.
    async fn call_roll(&mut self) -> Result<(), Error> {
        let targets = self.participants.iter().map(|participant| participant.member.target.clone());
        let find = async |console: Console, target: Result<_, _>| {
            console.find(target?).await.map_err(|error| error.to_string())
        };
        let answers = self.console.each(targets.collect::<Vec<_>>(), find).await;
        let mut known = BTreeSet::new();
        for (participant, answer) in self.participants.iter_mut().zip(answers) {
            match answer {
                Ok(found) => {
                    participant.is_alias = !known.insert((found.peer.pid, found.nids.clone()));
                    participant.found = Some(found);
                }
                Err(reason) => participant.down = Some(reason),
            }
        }
        let found = self.participants.iter().filter_map(|participant| participant.found.as_ref());
        check_kernels(found, [self.plan.work()])?;

        let present: Vec<_> =
            (0..self.participants.len()).filter(|&index| self.plays(index)).collect();
        self.joined.lock().extend(present.iter().map(|&index| self.id(index)));
        let (force, found) =
            (self.plan.force, |&index: &usize| self.participants[index].found.clone());
        let join = |console: Console, node: PingReply| async move {
            console.make_session(&node, force).await?;
            if node.kernel {
                return Ok(None);
            }
            // This also tells the node how the session's tests are run.
            console.sample(node.peer, TEST_TIMEOUT).await?;
            Ok::<_, Error>(console.facts(node.peer).await.ok())
        };
        let answers = self.console.each(present.iter().filter_map(found), join).await;
        for (index, answer) in present.into_iter().zip(answers) {
            match answer {
                Ok(facts) => self.participants[index].facts = facts,
                Err(error) => self.dismiss(index, error.to_string()),
            }
        }
        Ok(())
    }

    /// Runs those of `pairs` whose nodes still take part, all at once.
    async fn measure(&mut self, mut pairs: Vec<Pair>) -> Vec<(Pair, Result<Measurement, Error>)> {
        pairs.retain(|&(from, to)| self.plays(from) && self.plays(to));
        self.batch += BATCHES;
        let ends = |&pair: &Pair| <[_; 2]>::from(self.turned(pair)).map(|index| self.found(index));
        let round = Round {
            console: &self.console,
            plan: self.plan,
            concurrency: self.plan.concurrency(self.participants.len()) as u32,
            batch: self.batch,
            flows: pairs.iter().map(ends).collect(),
        };
        let results = round.measure().await;
        let failed = pairs.iter().zip(&results).filter(|(_, result)| result.is_err());
        self.examine(&failed.map(|(&pair, _)| pair).collect::<Vec<_>>()).await;
        pairs.into_iter().zip(results).collect()
    }

    /// Measures a round and records it. Gives the rates of the flows that worked.
    async fn play(&mut self, pairs: Vec<Pair>) -> Vec<(Pair, f64)> {
        let results = self.measure(pairs).await;
        let times =
            results.iter().flat_map(|(_, result)| result).map(|it| it.moved.time.as_secs_f64());
        let (window, mut rates) = (common_window(times), Vec::new());
        for (pair @ (from, to), result) in results {
            // A flow that a node's death cut short says nothing about the other end.
            if self.participants[from].down.is_some() || self.participants[to].down.is_some() {
                continue;
            }
            for (one, other) in [(from, to), (to, from)] {
                self.participants[one].has_worked |= result.is_ok();
                self.participants[one].failed_with.extend(result.is_err().then_some(other));
            }
            match result {
                Ok(measurement) => rates.push((pair, self.record(pair, measurement, window))),
                Err(error) => _ = self.outcomes.entry(pair).or_insert(Err(error.cause().into())),
            }
        }
        rates
    }

    /// Of a pair's rates the best stands. A crowd's flows share one `window`, so that they add up.
    fn record(&mut self, pair: Pair, measurement: Measurement, window: f64) -> f64 {
        let seconds = measurement.moved.time.as_secs_f64();
        let seconds = if self.plan.is_many_to_one() { seconds.max(window) } else { seconds };
        let rate = measurement.moved.ops as f64 / seconds;
        let best = self.outcomes.get(&pair).and_then(|outcome| outcome.as_ref().ok());
        if best.is_none_or(|&best| best < rate) {
            self.outcomes.insert(pair, Ok(rate));
            self.measurements.insert(pair, measurement);
        }
        self.verified_bytes += measurement.verified_bytes;
        rate
    }

    /// Stops what is left of failed flows, and finds out whether an end of each has gone.
    async fn examine(&mut self, failed: &[Pair]) {
        let ends: BTreeSet<_> = failed.iter().flat_map(|&(from, to)| [from, to]).collect();
        let batches = self.batch..self.batch + BATCHES;
        let ask = |console: Console, &index: &usize| {
            let (peer, batches) = (self.id(index), batches.clone());
            async move {
                let presence = console.debug(peer).await?;
                // One that never got the test declines.
                for batch in batches {
                    let _ = console.batch(peer, batch, BatchAction::Stop { abort: true }).await;
                }
                Ok::<_, Error>(presence.is_some_and(|presence| presence.ours))
            }
        };
        let answers = self.console.each(&ends, ask).await;
        for (index, answer) in ends.into_iter().zip(answers) {
            let reason = match answer {
                Ok(true) => continue,
                Ok(false) => "it restarted, or another console took it over".into(),
                Err(error) => error.to_string(),
            };
            self.dismiss(index, format!("lost during the survey: {reason}"));
        }
    }

    fn dismiss(&mut self, index: usize, reason: String) {
        self.joined.lock().remove(&self.id(index));
        self.participants[index].down = Some(reason);
    }

    fn plays(&self, index: usize) -> bool {
        let participant = &self.participants[index];
        let is_out = !participant.has_worked && participant.failed_with.len() >= STRIKES;
        participant.found.is_some()
            && participant.down.is_none()
            && !participant.is_alias
            && !is_out
    }

    fn id(&self, index: usize) -> ProcessId {
        self.found(index).peer
    }

    fn found(&self, index: usize) -> &PingReply {
        self.participants[index].found.as_ref().expect("only nodes that were found play")
    }
}
