//! Reading the CPU clocks of this process and of its host.

use std::{collections::BTreeMap, fs, sync::LazyLock, time::Instant};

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
pub struct Clocks {
    /// The time that has passed.
    pub wall_s: f64,
    /// The process's CPU time in user space.
    pub user_s: f64,
    /// Its CPU time in the kernel.
    pub system_s: f64,
    /// The busy time of all of the host's CPUs.
    pub host_s: Option<f64>,
}

impl Clocks {
    pub(crate) fn read() -> Option<Self> {
        let usage = getrusage(UsageWho::RUSAGE_SELF).ok()?;
        let seconds = |time: TimeVal| time.num_microseconds() as f64 / 1e6;
        let (user_s, system_s) = (seconds(usage.user_time()), seconds(usage.system_time()));
        Some(Self { user_s, system_s, ..Self::of_the_host().0 })
    }

    /// Kernel LNet works in shared threads and in interrupts, so it is charged with all of the
    /// host's busy time that is not spent in user mode.
    pub(crate) fn of_the_kernel() -> Option<Self> {
        let (clocks, stat) = Self::of_the_host();
        let user_and_nice =
            stat.split_whitespace().skip(1).take(2).map(|ticks| ticks.parse::<f64>().ok());
        let in_user_mode = user_and_nice.sum::<Option<f64>>()? / ticks_per_s() as f64;
        Some(Self { system_s: clocks.host_s? - in_user_mode, ..clocks })
    }

    /// Also gives the text of `/proc/stat`.
    fn of_the_host() -> (Self, String) {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let read = || fs::read_to_string("/proc/stat").unwrap_or_default();
        let (wall_s, stat) = timed_read(|| START.elapsed().as_secs_f64(), read);
        let host_s = busy_seconds(&stat, wall_s, ticks_per_s() as f64);
        (Self { wall_s, host_s, ..Self::default() }, stat)
    }

    /// How far each clock has moved since `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            wall_s: self.wall_s - earlier.wall_s,
            user_s: self.user_s - earlier.user_s,
            system_s: (self.system_s - earlier.system_s).max(0.0),
            host_s: self.host_s.zip(earlier.host_s).map(|(now, then)| (now - then).max(0.0)),
        }
    }
}

/// The text of `/proc/stat`, and the time at which it was true.
///
/// An error in that time counts once for each CPU. The kernel adds the idle times up first, and then
/// takes long over the rest. So the time is that of the start, of the least disturbed of three reads.
fn timed_read(clock: impl Fn() -> f64, read: impl Fn() -> String) -> (f64, String) {
    let reads = [(); 3].map(|()| {
        let (start, text) = (clock(), read());
        (clock() - start, start, text)
    });
    let quickest = reads.into_iter().min_by(|one, other| one.0.total_cmp(&other.0));
    quickest.map(|(_, start, text)| (start, text)).unwrap_or_default()
}

/// The most threads and cores that a sample describes.
const MOST_CLOCKS: usize = 1024;

/// Clocks that show one saturated core among many idle ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Utilisation {
    /// For each thread, the microseconds in which it ran or waited for a CPU.
    threads: BTreeMap<u32, u64>,
    /// For each core, the microseconds that it spent in interrupts.
    cores: BTreeMap<u32, u64>,
}

impl Utilisation {
    pub(crate) fn read() -> Self {
        let thread = |task: fs::DirEntry| {
            let text = fs::read_to_string(task.path().join("schedstat")).ok()?;
            let nanoseconds = text.split(' ').take(2).map(|field| field.parse::<u64>().ok());
            Some((
                task.file_name().to_str()?.parse().ok()?,
                nanoseconds.sum::<Option<u64>>()? / 1000,
            ))
        };
        let tasks = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
        Self {
            threads: tasks.filter_map(thread).take(MOST_CLOCKS).collect(),
            ..Self::of_the_cores()
        }
    }

    pub(crate) fn of_the_cores() -> Self {
        let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
        Self { threads: BTreeMap::new(), cores: interrupt_micros(&stat, ticks_per_s()) }
    }

    /// The greatest share of `wall_s` that one thread was in demand, and one core in interrupts.
    pub fn since(&self, earlier: &Self, wall_s: f64) -> [Option<f64>; 2] {
        [(&self.threads, &earlier.threads), (&self.cores, &earlier.cores)].map(|(now, then)| {
            let rise = now.iter().filter_map(|(id, now)| now.checked_sub(*then.get(id)?)).max()?;
            (wall_s > 0.0).then(|| (rise as f64 / 1e6 / wall_s).min(1.0))
        })
    }
}

fn interrupt_micros(stat: &str, ticks_per_s: u64) -> BTreeMap<u32, u64> {
    let core = |line: &str| {
        let (id, columns) = line.strip_prefix("cpu")?.split_once(' ')?;
        let hard_and_soft =
            columns.split(' ').skip(5).take(2).map(|ticks| ticks.parse::<u64>().ok());
        Some((id.parse().ok()?, hard_and_soft.sum::<Option<u64>>()? * (1_000_000 / ticks_per_s)))
    };
    stat.lines().filter_map(core).take(MOST_CLOCKS).collect()
}

fn ticks_per_s() -> u64 {
    sysconf(SysconfVar::CLK_TCK).ok().flatten().unwrap_or(100) as u64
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
    fn one_core_in_interrupts_shows_among_idle_ones() {
        let read =
            |stat| Utilisation { cores: interrupt_micros(stat, 100), ..Utilisation::default() };
        let before = read("cpu  9 9 9 9 9 9 9 9\ncpu0 1 1 1 1 1 5 5 1\ncpu1 1 1 1 1 1 5 5 1\n");
        let after =
            read("cpu  9 9 9 9 9 900 9 9\ncpu0 900 1 1 1 1 5 6 1\ncpu1 1 1 1 1 1 15 175 1\n");
        assert_eq!(after.since(&before, 2.0), [None, Some(0.9)]);
    }

    #[test]
    fn an_idle_host_of_256_cpus_is_idle_however_long_its_reads_take() {
        use std::cell::{Cell, RefCell};
        let (now, delays) = (Cell::new(100.0), RefCell::new(Vec::<(f64, f64)>::new()));
        let read = || {
            let (before, after) = delays.borrow_mut().pop().unwrap();
            let idle = f64::round((now.get() + before) * 256.0 * 100.0);
            now.set(now.get() + before + after);
            let cpus: String = (0..256).map(|cpu| format!("cpu{cpu} 0\n")).collect();
            format!("cpu  0 0 0 {idle} 0 0 0 0 0 0\n{cpus}")
        };
        let [first, second] = [0.002, 0.03].map(|formatting| {
            *delays.borrow_mut() = vec![(0.05, formatting), (0.0, formatting), (0.0, 0.08)];
            let (wall_s, stat) = timed_read(|| now.get(), read);
            busy_seconds(&stat, wall_s, 100.0).unwrap()
        });
        assert!((second - first).abs() < 0.02, "{first}, then {second}");
    }

    #[test]
    fn busy_time_is_what_is_neither_idle_nor_stolen() {
        let stat = "cpu  9 9 9 100 20 9 9 30 0 0\ncpu0 1\ncpu1 1\nintr 5\n";
        assert_eq!(busy_seconds(stat, 2.0, 100.0), Some(2.5));
        assert_eq!(busy_seconds("cpu  0 0 0 0 0 0 0 0 0 0\ncpu0 0\n", 2.0, 100.0), None);
        assert_eq!(busy_seconds("", 2.0, 100.0), None);
    }
}
