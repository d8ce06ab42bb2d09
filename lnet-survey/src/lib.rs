//! A survey of many test nodes: who is slow, and who is down.
//!
//! One console has the nodes load each other in rounds. Whatever a node fails to do is a finding
//! about that node, and the survey goes on without it.

#![forbid(unsafe_code)]

mod bottleneck;
mod causes;
mod findings;
mod matrix;
mod report;
mod round;
mod rounds;
mod schedule;
mod text;

use std::{future::Future, time::Duration};

use lnet_core::{Error, ErrorKind, Node, Target};
use lnet_selftest::{Check, KernelConsole, Test, console::Work};
use serde::{Deserialize, Serialize};

use self::rounds::Survey;

pub use causes::Cause;
pub use report::{Bottleneck, FlowReport, NodeReport, Report, Status};

/// A test node holds 8192 tests, and has four for each partner.
const MOST_PARTNERS: usize = 2000;
/// The nodes' 32-bit counters must not wrap twice within a round.
const LONGEST: Duration = Duration::from_secs(600);

/// A node to be surveyed.
#[derive(Clone, Debug)]
pub struct Member {
    /// What the report calls it.
    pub name: String,
    /// Where it is, or why it cannot take part.
    pub target: Result<Target, String>,
}

/// Who loads whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pattern {
    /// Each node with this many others. The pairs of a round run together, and each node is in one flow at a time.
    Pairs(usize),
    /// The same with all others.
    AllToAll,
    /// All at once as clients of the member with this index, or else into the first that is up.
    ManyToOne(Option<usize>),
}

/// What a survey measures, and how it judges.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// Which nodes send to which.
    pub pattern: Pattern,
    /// The kind of operation.
    pub test: Test,
    /// That of writes and reads.
    pub size: usize,
    /// The least that a flow must reach, in MiB/s. In a crowd it is their total.
    pub expected: Option<f64>,
    /// The operations in flight in each flow, or `None` to choose.
    pub concurrency: Option<usize>,
    /// How long each round is measured.
    pub duration: Duration,
    /// How long a node may be silent, or a flow stand still.
    pub timeout: Duration,
    /// The share of the typical rate below which a flow is slow.
    pub threshold: f64,
    /// Whether nodes are taken from other consoles' sessions.
    pub force: bool,
    /// With one, this host's kernel LNet is the console in place of the node.
    #[serde(skip)]
    pub kernel: Option<KernelConsole>,
}

impl Plan {
    /// Says what is wrong with surveying this many nodes so.
    pub fn check(&self, nodes: usize) -> Result<(), Error> {
        let partners = match self.pattern {
            Pattern::Pairs(partners) => partners.min(nodes),
            Pattern::AllToAll => nodes,
            Pattern::ManyToOne(_) => 1,
        };
        let (cause, fix) = if nodes < 2 {
            ("a survey needs two nodes or more", "name them, as in 10.0.0.[1-8]@o2ib")
        } else if !(1..=MOST_PARTNERS).contains(&partners) {
            ("a node can have from 1 to 2000 partners", "choose a number in that range")
        } else if self.expected.is_some() && self.test == Test::Ping {
            ("a ping moves no data, so it has no rate to expect", "test writes or reads")
        } else if self.duration.max(self.timeout) > LONGEST {
            ("a time is too long for one round", "use at most 10m")
        } else {
            let mut one = lnet_report::Plan::default();
            one.servers.push(Target { nid: lnet_core::Nid::LOOPBACK, pid: None });
            (one.tests, one.sizes) = (vec![self.test], vec![self.size]);
            (one.concurrency, one.duration) = (self.concurrency, self.duration);
            return one.check();
        };
        Err(Error::new(ErrorKind::InvalidInput, cause).with_fix(fix))
    }

    fn work(&self) -> Work {
        match self.test {
            Test::Ping => Work::PING,
            test => Work { test, size: self.size, check: Check::None },
        }
    }

    fn is_many_to_one(&self) -> bool {
        matches!(self.pattern, Pattern::ManyToOne(_))
    }

    fn concurrency(&self, nodes: usize) -> usize {
        self.concurrency.unwrap_or(match self.test {
            Test::Ping => 1,
            // Each sender has to come round several times within the window.
            _ if self.is_many_to_one() => (128 / nodes).clamp(2, 8),
            _ => 8,
        })
    }
}

/// Surveys `members`, with `node` as the console. `on_round` gets the rounds done, and their total.
///
/// It fails only if the plan is wrong. When `stop` ends, the report holds the rounds until then.
/// It is not cancel-safe: dropping it leaves its session on the nodes until that expires.
pub async fn run(
    node: &Node,
    plan: &Plan,
    members: &[Member],
    on_round: impl FnMut(usize, usize),
    stop: impl Future<Output = ()>,
) -> Result<Report, Error> {
    plan.check(members.len())?;
    let mut survey = Survey::new(node, plan, members);
    let reminders = survey.reminders();
    let outcome = tokio::select! {
        biased;
        () = stop => None,
        result = survey.conduct(on_round) => Some(result),
        never = reminders => never,
    };
    let interrupted = outcome.is_none();
    let report = survey.end(interrupted).await;
    outcome.unwrap_or(Ok(())).map(|()| report)
}
