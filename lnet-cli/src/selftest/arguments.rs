//! The options of `lnet selftest`, and the plan that they make.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use lnet_doctor::Inspector;
use lnet_report::Plan;
use lnet_selftest::{Check, Test};
use lnet_setup::{Setup, units};

use crate::arguments::Ssh;

#[derive(Args)]
pub(crate) struct Arguments {
    /// The servers: [PID-]NIDs, or host names to test every shared network. Without --to, the
    /// server is a second process on this host
    #[arg(long, value_name = "NIDS")]
    pub(super) to: Vec<String>,
    /// The clients: running nodes that generate the load instead of this process
    #[arg(long, value_name = "NIDS", requires = "to")]
    pub(super) from: Vec<String>,
    #[command(flatten)]
    pub(super) ssh: Ssh,
    /// Have this host's kernel LNet do the work, even if `lnet serve` runs on the servers
    #[arg(long, requires = "to", conflicts_with_all = ["ssh", "raw", "busy_poll"])]
    pub(super) kernel: bool,
    /// Use all the networks that reach the servers at once, instead of one after another
    #[arg(long)]
    pub(super) all_rails: bool,
    /// Use the best network that works, RDMA first, and fall back to the others
    #[arg(long, conflicts_with = "all_rails")]
    pub(super) fallback: bool,
    /// The tests to run: any of write, read and ping
    #[arg(long, value_name = "TESTS", value_delimiter = ',', default_value = "write,read,ping")]
    pub(super) test: Vec<Test>,
    /// The sizes of writes and reads, up to 1M [default: 4K,1M]
    #[arg(long, value_name = "SIZES", value_delimiter = ',', value_parser = units::size)]
    pub(super) size: Option<Vec<usize>>,
    /// Operations in flight from each client to each server. A list gives one run for each value
    /// [default: 8, and 1 for ping]
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = units::trimmed::<usize>)]
    pub(super) concurrency: Option<Vec<usize>>,
    /// Change the defaults to --size 4K,16K,64K,256K,1M --concurrency 1,4,16,64 --duration 500ms
    #[arg(long)]
    pub(super) sweep: bool,
    /// Also measure each network without LNet, with a bare socket or bare RDMA WRITEs
    #[arg(long, conflicts_with_all = ["from", "all_rails", "fallback"])]
    pub(super) raw: bool,
    /// How long to measure each run [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = units::positive_duration)]
    pub(super) duration: Option<Duration>,
    /// How long to run before measuring [default: a twentieth of the duration, up to 1s]
    #[arg(long, value_name = "TIME", value_parser = units::duration)]
    pub(super) warm_up: Option<Duration>,
    /// Print the rate of each interval of this length, as it ends
    #[arg(long, value_name = "TIME", value_parser = units::positive_duration)]
    pub(super) interval: Option<Duration>,
    /// Run the writes and the reads at once
    #[arg(long, conflicts_with = "raw")]
    pub(super) bidirectional: bool,
    /// Exit 1 if writes or reads of the largest size stay below this rate, as in 90Gb/s or 500MiB/s
    #[arg(long, value_name = "RATE", value_parser = units::rate)]
    pub(super) expect: Option<f64>,
    /// How much of the measured data to verify: none, simple or full. The warm-up verifies every byte
    #[arg(long, value_name = "MODE", default_value = "none")]
    pub(super) check: Check,
    /// How long one operation may take, with its retries
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = units::positive_duration)]
    pub(super) timeout: Duration,
    /// Spin instead of sleeping, for lower latency at the cost of a core
    #[arg(long)]
    pub(super) busy_poll: bool,
    /// Take over nodes that are in the session of another selftest, survey or lst
    #[arg(long)]
    pub(super) force: bool,
    /// Store the results and the hosts' settings, for `lnet compare` and `lnet report`
    #[arg(long, value_name = "FILE")]
    pub(super) save: Option<PathBuf>,
    /// Write the results as CSV. Without FILE, print the CSV instead of the table
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    pub(super) csv: Option<PathBuf>,
    /// Write a self-contained web page, with charts and the doctor's findings
    #[arg(long, value_name = "FILE")]
    pub(super) html: Option<PathBuf>,
    /// Whether one of those files has a place for the doctor's findings.
    #[arg(skip)]
    pub(super) findings: bool,
}

impl Arguments {
    /// It names no nodes yet.
    pub(crate) fn plan(&self, setup: &Setup) -> Plan {
        let mut plan = self.bare_plan();
        plan.inspector = Some(Inspector::new(setup));
        plan
    }

    /// Nor can it describe this host.
    pub(super) fn bare_plan(&self) -> Plan {
        let mut plan = Plan::default();
        if self.sweep {
            plan.sizes = [4, 16, 64, 256, 1024].map(|kib| kib << 10).into();
            plan.concurrencies = vec![1, 4, 16, 64];
            plan.duration = Duration::from_millis(500);
        }
        plan.tests.clone_from(&self.test);
        plan.sizes = self.size.clone().unwrap_or(plan.sizes);
        plan.concurrencies = self.concurrency.clone().unwrap_or(plan.concurrencies);
        plan.duration = self.duration.unwrap_or(plan.duration);
        plan.warm_up = self.warm_up;
        plan.interval = self.interval;
        plan.bidirectional = self.bidirectional;
        plan.check = self.check;
        plan.timeout = self.timeout;
        plan.force = self.force;
        plan.all_rails = self.all_rails || self.fallback;
        plan.fallback = self.fallback;
        plan.raw = self.raw;
        plan.findings = self.findings;
        plan
    }
}
