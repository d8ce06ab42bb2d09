//! Reading the CPU clocks of this process and of its host.

use std::{fs, sync::LazyLock, time::Instant};

use nix::{
    sys::{
        resource::{UsageWho, getrusage},
        time::{TimeVal, TimeValLike},
    },
    unistd::{SysconfVar, sysconf},
};
use serde::{Deserialize, Serialize};

/// Seconds since an arbitrary start. Only differences mean anything.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Clocks {
    pub(crate) wall_s: f64,
    pub(crate) user_s: f64,
    pub(crate) system_s: f64,
    /// The busy time of all of the host's CPUs.
    pub(crate) host_s: Option<f64>,
}

impl Clocks {
    pub(crate) fn read() -> Option<Self> {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let usage = getrusage(UsageWho::RUSAGE_SELF).ok()?;
        let seconds = |time: TimeVal| time.num_microseconds() as f64 / 1e6;
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        let wall_s = START.elapsed().as_secs_f64();
        let ticks_per_s = sysconf(SysconfVar::CLK_TCK).ok().flatten().unwrap_or(100);
        Some(Self {
            wall_s,
            user_s: seconds(usage.user_time()),
            system_s: seconds(usage.system_time()),
            host_s: busy_seconds(&stat, wall_s, ticks_per_s as f64),
        })
    }

    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            wall_s: self.wall_s - earlier.wall_s,
            user_s: self.user_s - earlier.user_s,
            system_s: self.system_s - earlier.system_s,
            host_s: self.host_s.zip(earlier.host_s).map(|(now, then)| (now - then).max(0.0)),
        }
    }
}

/// The same for all processes and containers under one running kernel.
pub(crate) fn host_id() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned())
}

/// All time, less the time that the CPUs were idle or taken by a hypervisor.
///
/// The busy columns are sampled at the timer tick, and miss short bursts of interrupt work. Idle
/// time is measured.
fn busy_seconds(stat: &str, wall_s: f64, ticks_per_s: f64) -> Option<f64> {
    let mut lines = stat.lines();
    let columns = lines.next()?.strip_prefix("cpu ")?.split_whitespace();
    let ticks: Vec<u64> = columns.map(|column| column.parse().ok()).collect::<Option<_>>()?;
    let [_, _, _, idle, iowait, _, _, steal, ..] = ticks[..] else { return None };
    let cpus = lines.take_while(|line| line.starts_with("cpu")).count();
    // Some sandboxes show only zeros.
    (idle > 0).then(|| cpus as f64 * wall_s - (idle + iowait + steal) as f64 / ticks_per_s)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_time_is_what_is_neither_idle_nor_stolen() {
        let stat = "cpu  9 9 9 100 20 9 9 30 0 0\ncpu0 1\ncpu1 1\nintr 5\n";
        assert_eq!(busy_seconds(stat, 2.0, 100.0), Some(2.5));
        assert_eq!(busy_seconds("cpu  0 0 0 0 0 0 0 0 0 0\ncpu0 0\n", 2.0, 100.0), None);
        assert_eq!(busy_seconds("", 2.0, 100.0), None);
    }
}
