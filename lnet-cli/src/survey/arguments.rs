//! The survey's command line.

use std::{path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};
use lnet_core::{Error, ErrorKind};
use lnet_selftest::Test;
use lnet_setup::units;
use lnet_survey::Plan;

use crate::arguments::Ssh;

#[derive(Args)]
pub(crate) struct Survey {
    /// The nodes, as in 10.0.0.[1-8]@o2ib. ^FILE reads them from a file. Under srun, leave them out
    #[arg(value_name = "NIDS")]
    pub(super) nodes: Vec<String>,
    #[command(flatten)]
    pub(super) ssh: Ssh,
    /// Have this host's kernel LNet direct the survey, even if `lnet serve` runs on the nodes
    #[arg(long, requires = "nodes", conflicts_with = "ssh")]
    pub(super) kernel: bool,
    /// Which nodes send to which [default: pairs]
    #[arg(long, value_enum, ignore_case = true)]
    pattern: Option<Pattern>,
    /// With --pattern pairs: how many partners each node is tested with [default: 7]
    #[arg(long, value_name = "N")]
    partners: Option<usize>,
    /// With --pattern many-to-one: the node that receives [default: the first that is up]
    #[arg(long, value_name = "NODE")]
    into: Option<String>,
    /// What to measure: write or read for throughput, or ping for the round trip
    #[arg(long, default_value = "write")]
    test: Test,
    /// The size of the writes or reads, up to 1M
    #[arg(long, default_value = "1M", value_parser = units::size)]
    size: usize,
    /// Operations in flight between two nodes [default: 8, fewer for many senders at once, 1 for ping]
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,
    /// How long to measure each round, which is a set of flows that run at the same time
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = units::positive_duration)]
    duration: Duration,
    /// Report a flow (one node's traffic to another) as slow below this percentage of the typical rate
    #[arg(long, value_name = "PERCENT", default_value = "70", value_parser = units::percentage)]
    threshold: f64,
    /// How long a node may be silent, or a flow may make no progress
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = units::positive_duration)]
    pub(super) timeout: Duration,
    /// Under srun or with --ssh: how long a node may take to start
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = units::positive_duration)]
    pub(super) arrival: Duration,
    /// Take over nodes that are in the session of another selftest, survey or lst
    #[arg(long)]
    pub(super) force: bool,
    /// Exit 1 if any flow is below this rate, as in 90Gb/s or 500MiB/s. With many-to-one, judge the total
    #[arg(long, value_name = "RATE", value_parser = units::rate)]
    expect: Option<f64>,
    /// Store the results, for `lnet compare` and `lnet report`
    #[arg(long, value_name = "FILE")]
    pub(super) save: Option<PathBuf>,
    /// Write a self-contained web page, with a heat map of the flows
    #[arg(long, value_name = "FILE")]
    pub(super) html: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Pattern {
    /// Test each node with a few partners. Many pairs run at once, so a larger cluster takes no more rounds
    Pairs,
    /// Test each node with every other. Many pairs run at once, and each node has one partner in a round
    AllToAll,
    /// Have all the other nodes send to one node at the same time
    ManyToOne,
}

impl Survey {
    /// The plan for the nodes with these names.
    pub(crate) fn plan<'a>(
        &self,
        mut names: impl ExactSizeIterator<Item = &'a String>,
    ) -> Result<Plan, Error> {
        let invalid = |cause: String, fix| Error::new(ErrorKind::InvalidInput, cause).with_fix(fix);
        let count = names.len();
        let pattern = match (self.pattern, self.partners, &self.into) {
            (None | Some(Pattern::Pairs), partners, None) => {
                lnet_survey::Pattern::Pairs(partners.unwrap_or(7))
            }
            (Some(Pattern::AllToAll), None, None) => lnet_survey::Pattern::AllToAll,
            (Some(Pattern::ManyToOne), None, None) => lnet_survey::Pattern::ManyToOne(None),
            (None | Some(Pattern::ManyToOne), None, Some(into)) => {
                let index =
                    names.position(|name| name.eq_ignore_ascii_case(into)).ok_or_else(|| {
                        let cause = format!("`{into}` is not among the nodes");
                        invalid(cause, "write --into as the node is written in the list")
                    })?;
                lnet_survey::Pattern::ManyToOne(Some(index))
            }
            _ => {
                let cause = "--partners is only for pairs, and --into only for many-to-one";
                return Err(invalid(cause.into(), "leave out the one that does not fit"));
            }
        };
        let plan = Plan {
            pattern,
            test: self.test,
            size: self.size,
            expected: self.expect,
            concurrency: self.concurrency,
            duration: self.duration,
            timeout: self.timeout,
            threshold: self.threshold,
            force: self.force,
            kernel: None,
        };
        plan.check(count).map(|()| plan)
    }
}
