//! The course of a survey: the roll call, the rounds, and a second look at what is in doubt.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use lnet_core::{Error, Node, PingReply, ProcessId};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{
    Member, Pattern, Plan, Report,
    findings::{Findings, Outcomes},
    flow::{self, Flow},
    schedule::{self, Pair},
};
use crate::{
    agent::TEST_TIMEOUT,
    console::{BatchAction, Console, KEEPALIVE, TestSpec, check_kernels},
};

/// The most rounds that are spent on measuring doubtful flows again.
const SECOND_LOOKS: usize = 4;
/// A node that has failed with this many partners, and worked with none, gets no more. Each would
/// hold its round up for the timeout.
const STRIKES: usize = 3;
/// The longest that ending the session waits for a node.
const FAREWELL: Duration = Duration::from_secs(1);

pub(super) struct Survey<'a> {
    console: Console,
    pub(super) plan: &'a Plan,
    pub(super) seats: Vec<Seat<'a>>,
    pub(super) outcomes: Outcomes,
    /// The nodes that may hold the session.
    joined: Arc<Mutex<BTreeSet<ProcessId>>>,
    batch: u64,
}

pub(super) struct Seat<'a> {
    pub(super) member: &'a Member,
    pub(super) found: Option<PingReply>,
    pub(super) down: Option<String>,
    /// It is another name for an earlier member.
    pub(super) is_alias: bool,
    has_worked: bool,
    failed_with: BTreeSet<usize>,
}

impl<'a> Survey<'a> {
    pub(super) fn new(node: &Node, plan: &'a Plan, members: &'a [Member]) -> Self {
        let seat = |member: &'a Member| Seat {
            member,
            found: None,
            down: member.target.clone().err(),
            is_alias: false,
            has_worked: false,
            failed_with: BTreeSet::new(),
        };
        let mut console = Console::new(node, "lnet-survey", plan.timeout);
        console.run_time = Some(flow::warm_up(plan.duration) + plan.duration);
        Self {
            console,
            plan,
            seats: members.iter().map(seat).collect(),
            outcomes: BTreeMap::new(),
            joined: Arc::default(),
            batch: 0,
        }
    }

    /// Keeps the session alive on nodes that sit rounds out.
    pub(super) fn reminders<T>(&self) -> impl Future<Output = T> + use<T> {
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

    pub(super) async fn conduct(
        &mut self,
        mut on_round: impl FnMut(usize, usize),
    ) -> Result<(), Error> {
        self.call_roll().await?;
        let live: Vec<_> = (0..self.seats.len()).filter(|&index| self.plays(index)).collect();
        let rounds = match self.plan.pattern {
            Pattern::Pairs(partners) => schedule::pairs(&live, partners),
            Pattern::AllToAll => schedule::pairs(&live, usize::MAX),
            Pattern::ManyToOne(chosen) => {
                let Some(to) = chosen.or(live.first().copied()) else { return Ok(()) };
                vec![live.iter().filter(|&&from| from != to).map(|&from| (from, to)).collect()]
            }
        };
        let total = rounds.len();
        for (done, round) in rounds.into_iter().enumerate() {
            on_round(done, total);
            self.play(round).await;
        }
        // A sender's share among many cannot be measured again alone.
        if !self.plan.is_many_to_one() {
            let mut doubtful = self.findings().doubtful(&self.outcomes);
            for _ in 0..SECOND_LOOKS {
                self.play(schedule::take_round(&mut doubtful)).await;
            }
        }
        Ok(())
    }

    pub(super) async fn end(self, interrupted: bool) -> Report {
        let peers = self.joined.lock().clone();
        let console = self.console.with_timeout(FAREWELL);
        console.each(peers, async |console, peer| console.remove_session(peer).await).await;
        Report::new(&self, interrupted)
    }

    pub(super) fn findings(&self) -> Findings {
        Findings::new(&self.outcomes, self.plan.threshold, self.plan.is_many_to_one())
    }

    /// Finds all nodes at once, so that any number of dead ones cost one timeout.
    async fn call_roll(&mut self) -> Result<(), Error> {
        let targets = self.seats.iter().map(|seat| seat.member.target.clone());
        let find = async |console: Console, target: Result<_, _>| {
            console.find(target?).await.map_err(|error| error.to_string())
        };
        let answers = self.console.each(targets.collect::<Vec<_>>(), find).await;
        let mut known = BTreeSet::new();
        for (seat, answer) in self.seats.iter_mut().zip(answers) {
            match answer {
                Ok(found) => {
                    seat.is_alias = !known.insert((found.peer.pid, found.nids.clone()));
                    seat.found = Some(found);
                }
                Err(reason) => seat.down = Some(reason),
            }
        }
        let found = self.seats.iter().filter_map(|seat| seat.found.as_ref());
        check_kernels(found, [self.plan.work()])?;

        let present: Vec<_> = (0..self.seats.len()).filter(|&index| self.plays(index)).collect();
        self.joined.lock().extend(present.iter().map(|&index| self.id(index)));
        let (force, found) = (self.plan.force, |&index: &usize| self.seats[index].found.clone());
        let join = |console: Console, node: PingReply| async move {
            console.make_session(&node, force).await?;
            if !node.kernel {
                console.sample(node.peer, TEST_TIMEOUT).await?;
            }
            Ok::<_, Error>(())
        };
        let answers = self.console.each(present.iter().filter_map(found), join).await;
        for (index, answer) in present.into_iter().zip(answers) {
            if let Err(error) = answer {
                self.dismiss(index, error.to_string());
            }
        }
        Ok(())
    }

    async fn play(&mut self, mut round: Vec<Pair>) {
        round.retain(|&(from, to)| self.plays(from) && self.plays(to));
        self.batch += 1;
        let results = self.measure(&round).await;
        let mut failed = Vec::new();
        for (&(from, to), result) in round.iter().zip(&results) {
            failed.extend(result.is_err().then_some((from, to)));
        }
        self.examine(&failed).await;
        for ((from, to), result) in round.into_iter().zip(results) {
            // A flow that a node's death cut short says nothing about the other end.
            if self.seats[from].down.is_some() || self.seats[to].down.is_some() {
                continue;
            }
            for (one, other) in [(from, to), (to, from)] {
                self.seats[one].has_worked |= result.is_ok();
                self.seats[one].failed_with.extend(result.is_err().then_some(other));
            }
            let result = result.map_err(|error| error.cause().to_owned());
            let rate = |outcome: &Result<f64, _>| outcome.as_ref().ok().copied();
            if self.outcomes.get(&(from, to)).is_none_or(|first| rate(first) < rate(&result)) {
                self.outcomes.insert((from, to), result);
            }
        }
    }

    /// Sets every flow up before any starts, so that they run together.
    async fn measure(&self, round: &[Pair]) -> Vec<Result<f64, Error>> {
        let Plan { duration, timeout, .. } = *self.plan;
        let concurrency = self.plan.concurrency(self.seats.len()) as u32;
        let spec = TestSpec { batch: self.batch, work: self.plan.work(), concurrency, loops: None };
        let mut receivers = BTreeMap::new();
        for &(_, to) in round {
            *receivers.entry(self.id(to)).or_insert(0) += 1;
        }
        let expect = |console: Console, (to, senders)| async move {
            let added = console.add_server_test(to, spec, senders).await;
            (to, added.map(|()| Arc::new(Mutex::new(Instant::now()))))
        };
        let ready: HashMap<_, _> = self.console.each(receivers, expect).await.into_iter().collect();

        let fewest = if self.plan.is_many_to_one() { 1 } else { 16 };
        let prepare = |console: Console, &(from, to): &Pair| {
            let (from, to) = (self.id(from), self.id(to));
            let moved = ready[&to].clone();
            async move {
                let flow = Flow { from, spec, duration, timeout, fewest, moved: moved? };
                console.add_client_test(from, spec, &[to]).await.map(|()| flow)
            }
        };
        let flows = self.console.each(round, prepare).await;
        let run = async |console: Console, flow: Result<Flow, Error>| flow?.measure(&console).await;
        self.console.each(flows, run).await
    }

    /// Stops what is left of failed flows, and finds out whether an end of each has gone.
    async fn examine(&mut self, failed: &[Pair]) {
        let ends: BTreeSet<_> = failed.iter().flat_map(|&(from, to)| [from, to]).collect();
        let batch = self.batch;
        let ask = |console: Console, &index: &usize| {
            let peer = self.id(index);
            async move {
                let presence = console.debug(peer).await?;
                // One that never got the test declines.
                let _ = console.batch(peer, batch, BatchAction::Stop { abort: true }).await;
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
        self.seats[index].down = Some(reason);
    }

    fn plays(&self, index: usize) -> bool {
        let seat = &self.seats[index];
        let is_out = !seat.has_worked && seat.failed_with.len() >= STRIKES;
        seat.found.is_some() && seat.down.is_none() && !seat.is_alias && !is_out
    }

    fn id(&self, index: usize) -> ProcessId {
        self.seats[index].found.as_ref().expect("only nodes that were found play").peer
    }
}
