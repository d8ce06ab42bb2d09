//! Runs seeds of the simulator.

use std::{fmt, process::ExitCode, sync::OnceLock, time::Instant};

use clap::Parser;
use lnet_sim::{FEWEST_NODES, Restart, Simulation, Tally};
use tracing_subscriber::{EnvFilter, fmt::format::Writer};

/// Runs LNet's core in virtual time, over a seeded network with faults.
#[derive(Parser)]
struct Arguments {
    /// The first seed
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// How many seeds to run, counting up
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// How many nodes each run has [default: 2 to 16, by the seed]
    #[arg(long, value_parser = clap::value_parser!(u32).range(FEWEST_NODES as i64..=1 << 16))]
    nodes: Option<u32>,
    /// Print every message, fault and outcome of one seed, and the nodes' logs
    #[arg(long, conflicts_with = "seeds")]
    trace: bool,
    /// Instead, restart an o2ib server under this many clients, which then all dial it at once
    #[arg(long, value_name = "CLIENTS", conflicts_with_all = ["seeds", "nodes"])]
    restart: Option<u16>,
}

fn main() -> ExitCode {
    let Arguments { seed: first, seeds, nodes, trace, restart } = Arguments::parse();
    if trace {
        tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| "debug".into()))
            .with_timer(virtual_time as fn(&mut Writer<'_>) -> fmt::Result)
            .with_ansi(false)
            .init();
    }
    if let Some(clients) = restart {
        let recovery = Restart { seed: first, clients: clients.into(), sabotage: None }.run();
        println!("{recovery}");
        return if recovery.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    let (started, mut tally, mut failed) = (Instant::now(), Tally::default(), 0);
    for seed in (0..seeds).map(|index| first.wrapping_add(index)) {
        let simulation = Simulation::new(seed);
        let report = nodes.map_or(simulation, |nodes| simulation.nodes(nodes as usize)).run();
        tally += report.tally;
        failed += u64::from(!report.violations.is_empty());
        if seeds == 1 || !report.violations.is_empty() {
            println!("{report}");
        }
    }
    println!("{tally}");
    let memory = peak_memory().map(|mib| format!(", using {mib} MiB")).unwrap_or_default();
    println!("{} of {seeds} seeds passed in {:.1?}{memory}", seeds - failed, started.elapsed());
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn virtual_time(writer: &mut Writer<'_>) -> fmt::Result {
    static START: OnceLock<tokio::time::Instant> = OnceLock::new();
    write!(writer, "{:8.3}", START.get_or_init(tokio::time::Instant::now).elapsed().as_secs_f64())
}

/// The most memory that has been resident, in MiB.
fn peak_memory() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.split_whitespace().next()?.parse::<u64>().ok()? / 1024)
}
