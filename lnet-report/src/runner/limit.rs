//! The likely limit of a run: the first of the explanations that its figures bear out.

use lnet_facts::text::{Figure, Rate};
use lnet_selftest::Test;

use super::ceiling::{End, packet_payload};
use crate::{
    CounterRise, CpuTime, Limit, LimitKind, Role, Run,
    thresholds::{FEWEST_LOSSES, FULL, RDMA_LOSS, RELAXED, TCP_LOSS},
};

/// The share of what the round trip allows, above which it is the limit. It was timed at rest, on
/// the quickest of several messages.
const NEAR: f64 = 0.5;
/// The bytes of LNet's and the selftest's own messages that go along with each operation's data.
const OVERHEAD: f64 = 352.0;
/// Several TCP senders that fill one link lose this much by themselves.
const CROWD_LOSS: f64 = 0.03;
/// The share of a run that stalls must take, to be its limit.
const STALLED: f64 = 0.1;
/// The least that a TCP timeout costs, in seconds.
const TCP_TIMEOUT: f64 = 0.2;

/// What the hosts add to a run's own figures.
pub(super) struct HostLimits {
    rdma: bool,
    /// To one peer on one rail. TCP returns a credit at the socket, so they bind only RDMA.
    credits: Option<usize>,
    packet: f64,
    spinning: Vec<Role>,
    /// The state of PFC on the first link that tells.
    pfc: Option<String>,
}

impl HostLimits {
    pub(super) fn of(ends: &[End<'_>]) -> Self {
        let links = || ends.iter().flat_map(|end| &end.links);
        let rdma = links().next().is_some() && links().all(|link| link.rdma);
        // A kernel describes no link.
        let all_are_ours = ends.len() > 1 && ends.iter().all(|end| !end.links.is_empty());
        Self {
            rdma,
            credits: links()
                .map(|link| {
                    link.peer_credits.max(link.most_peer_credits * u32::from(all_are_ours)) as usize
                })
                .min()
                .filter(|&n| rdma && n > 0),
            packet: links()
                .map(|link| packet_payload(link, ends))
                .reduce(f64::min)
                .unwrap_or(1448.0),
            pfc: links().flat_map(|link| &link.settings).find_map(|(name, value)| {
                let port = name.strip_suffix(".pfc")?;
                Some(if value == "off" {
                    format!("off on {port}")
                } else {
                    format!("on for priority {value} of {port}")
                })
            }),
            spinning: ends.iter().filter(|end| end.busy_poll).map(|end| end.role).collect(),
        }
    }
}

pub(super) fn of(run: &Run, with: &HostLimits) -> Limit {
    let explanations =
        [ceiling, stall, loss, core, no_buffers, turns, window, software_device, path];
    let (kind, reason) = (explanations.iter().find_map(|explain| explain(run, with)))
        .unwrap_or_else(|| (LimitKind::Unknown, "nothing stands out".into()));
    Limit { kind, reason }
}

type Found = Option<(LimitKind, String)>;

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

fn ceiling(run: &Run, _: &HostLimits) -> Found {
    let ceiling = run.ceiling.as_ref()?;
    let used = ceiling.share * if run.raw { 1.0 } else { 1.0 + OVERHEAD / run.size as f64 };
    let what = if ceiling.bound == LimitKind::Pcie { "PCIe slot" } else { "link" };
    let headers = if ceiling.share < FULL { ", and LNet's own headers take the rest" } else { "" };
    let share = percent(ceiling.share);
    (used >= FULL)
        .then(|| (ceiling.bound, format!("the {what} is full, at {share} of the ceiling{headers}")))
}

fn stall(run: &Run, with: &HostLimits) -> Found {
    let stalled: f64 = run.stalls.iter().map(|stall| stall.seconds).sum();
    if stalled < STALLED * run.seconds {
        return None;
    }
    let paused =
        busiest(run, |_, time| time.paused_s).filter(|&(_, paused)| paused >= stalled / 2.0);
    let cause = match paused {
        Some((Role::Client, _)) if run.from.is_empty() => {
            "this process was stopped or frozen, so the server is not to blame".into()
        }
        Some((role, seconds)) => {
            format!("the {role}'s process was stopped or frozen for {seconds:.1} s")
        }
        None if stalls_come_from_loss(run, with) => return None,
        None if run.cpu.server.is_some() && run.cpu.client.is_some() => {
            "neither process was paused, so look for an outage on the way".into()
        }
        None => "a host was paused, or there was an outage on the way".to_owned(),
    };
    let share = percent(stalled / run.seconds);
    Some((
        LimitKind::Stall,
        format!("nothing completed for {stalled:.1} s, {share} of the run: {cause}"),
    ))
}

/// Whether the counters show more trouble than one outage would leave behind.
fn stalls_come_from_loss(run: &Run, with: &HostLimits) -> bool {
    let retries = || run.counters.iter().flatten().filter(|counter| counter.kind == "retry");
    // An outage leaves one gap in a connection's sequence, and a lossy path leaves many.
    let gaps = retries().filter(|it| it.name.contains("_seq") || it.name == "tcp.TCPSackRecovery");
    let has_gaps = gaps.map(|it| it.rise).max().unwrap_or(0) as f64 >= FEWEST_LOSSES;
    let timeouts = retries().filter(|counter| counter.name == "tcp.TCPTimeouts");
    let timeouts: f64 = timeouts.map(|counter| without_dials(run, counter)).sum();
    // In an outage, both ends of each operation in flight can time out, with waits that double.
    let from_an_outage = match &run.stalls[..] {
        [only] => 2.0 * run.concurrency as f64 * (only.seconds / TCP_TIMEOUT + 1.0).log2(),
        _ => 0.0,
    };
    (timeouts - from_an_outage) * TCP_TIMEOUT >= run.seconds / 4.0
        || run.retries > 0
        || has_gaps && loss(run, with).is_some()
        || wait_for_resends(run).is_some()
}

/// The count of TCP's resent packets, if the run spent most of its time waiting for them.
///
/// With few packets in flight, each loss costs a timeout's wait, which the kernel counts as a
/// probe and not as a timeout. A tiny share of the packets then makes a few operations very slow.
fn wait_for_resends(run: &Run) -> Option<&CounterRise> {
    let latency = run.latency_us.as_ref()?;
    // A slow node or rail among several would make a few operations slow too.
    let has_one_path = !is_crowd(run) && run.rails.as_ref().is_none_or(|rails| rails.len() <= 1);
    let in_flight = run.concurrency as f64 * run.direction_count();
    let at_usual_pace = run.ops as f64 * latency.p50 / 1e6 / in_flight;
    // The longest stall may be an outage.
    let longest_stall = run.stalls.iter().map(|stall| stall.seconds).fold(0.0, f64::max);
    let waited = run.seconds - longest_stall - at_usual_pace;
    let has_waited =
        latency.max / 1e6 >= TCP_TIMEOUT && waited >= (2.0 * at_usual_pace).max(run.seconds / 4.0);
    let resent = || run.counters.iter().flatten().filter(|it| it.name == "tcp.RetransSegs");
    let packets: f64 = resent().map(|counter| without_dials(run, counter)).sum();
    let explains_it = packets >= FEWEST_LOSSES && packets * TCP_TIMEOUT >= waited / 2.0;
    resent()
        .max_by_key(|counter| counter.rise)
        .filter(|_| has_one_path && has_waited && explains_it)
}

fn is_crowd(run: &Run) -> bool {
    run.to.len() > 1 || run.from.len() > 1
}

/// TCP's counters also count each new try at a connection, as to a rail that is dead.
fn without_dials(run: &Run, counter: &CounterRise) -> f64 {
    let is_dials = |other: &&CounterRise| {
        (other.role, &other.host, &*other.name)
            == (counter.role, &counter.host, "tcp.TCPSynRetrans")
    };
    let dials =
        run.counters.iter().flatten().find(is_dials).filter(|_| counter.name.starts_with("tcp."));
    counter.rise.saturating_sub(dials.map_or(0, |dials| dials.rise)) as f64
}

fn loss(run: &Run, with: &HostLimits) -> Found {
    let packets = run.ops as f64 * (run.size as f64 / with.packet).max(1.0);
    let tcp_loss = if is_crowd(run) { CROWD_LOSS } else { TCP_LOSS };
    let allowed = packets * if with.rdma { RDMA_LOSS } else { tcp_loss };
    let telling = run.counters.iter().flatten().find(|counter| {
        let rise = without_dials(run, counter) - not_ready(run).map_or(0.0, |it| it.rise as f64);
        let stalls = counter.name == "tcp.TCPTimeouts" && rise * TCP_TIMEOUT >= run.seconds / 4.0;
        counter.kind == "retry"
            && (rise >= allowed.max(FEWEST_LOSSES) || (stalls && !is_crowd(run)))
    });
    let evidence = match telling.or_else(|| wait_for_resends(run)) {
        Some(counter) => format!(
            "the {}'s {} rose by {} in about {packets:.0} packets",
            counter.role, counter.name, counter.rise
        ),
        None if run.retries > 0 && run.longest_stall_s? >= run.seconds / 10.0 => {
            "operations stalled and were reissued".into()
        }
        None => return None,
    };
    Some((
        LimitKind::Loss,
        format!(
            "packets are being lost: {evidence}, and PFC is {}; run `lnet doctor` on both hosts",
            with.pfc.as_deref().unwrap_or("not reported by the adapters")
        ),
    ))
}

/// How often an adapter had no receive buffer. Each time looks like a lost packet in other counters.
fn not_ready(run: &Run) -> Option<&CounterRise> {
    let names = ["rnr", ".out_of_buffer"];
    let counters = run.counters.iter().flatten();
    counters.filter(|it| names.iter().any(|name| it.name.contains(name))).max_by_key(|it| it.rise)
}

fn no_buffers(run: &Run, _: &HostLimits) -> Found {
    let counter =
        not_ready(run).filter(|it| it.rise as f64 >= FEWEST_LOSSES.max(run.ops as f64 / 100.0))?;
    let reason = format!(
        "a receiver fell behind and ran out of buffers: the {}'s {} rose by {}; give it more \
         workers, and no limit on locked memory",
        counter.role, counter.name, counter.rise
    );
    Some((LimitKind::Cpu, reason))
}

/// The side with the greatest of some share of a CPU.
fn busiest(run: &Run, share: impl Fn(Role, CpuTime) -> Option<f64>) -> Option<(Role, f64)> {
    let sides = [(Role::Client, run.cpu.client), (Role::Server, run.cpu.server)];
    let shares = sides.into_iter().filter_map(|(role, time)| Some((role, share(role, time?)?)));
    shares.max_by(|a, b| a.1.total_cmp(&b.1))
}

fn thread(run: &Run, with: &HostLimits) -> Option<(Role, f64)> {
    busiest(run, |role, time| time.busiest_thread.filter(|_| !with.spinning.contains(&role)))
}

fn core(run: &Run, with: &HostLimits) -> Found {
    let full = |&(_, share): &(Role, f64)| share >= FULL;
    let reason = match thread(run, with).filter(full) {
        Some((role, share)) => format!(
            "one core is saturated: a thread of the {role} ran or waited for a CPU {} of the time",
            percent(share)
        ),
        None => {
            let (role, share) = busiest(run, |_, time| time.busiest_interrupts).filter(full)?;
            let share = percent(share);
            format!(
                "one core of the {role} spent {share} of its time in interrupts; spread them over more"
            )
        }
    };
    Some((LimitKind::Cpu, reason))
}

/// Little's law: what is in flight, over the least time that one operation takes.
fn window(run: &Run, with: &HostLimits) -> Found {
    let round_trip_us = run.round_trip_us.filter(|_| with.rdma || !run.raw)?;
    let trips = match run.test {
        _ if run.raw => 1.0,
        Test::Write => 2.0,
        // The server must ask for the sink, and wait for its write to complete.
        Test::Read if with.rdma && run.size >= 4096 => 3.0,
        _ => 1.0,
    };
    let on_the_wire = run.ceiling.as_ref().map(|ceiling| ceiling.mib_per_s * f64::from(1 << 20));
    let least_s =
        trips * round_trip_us / 1e6 + on_the_wire.map_or(0.0, |rate| run.size as f64 / rate);
    let servers = run.to.len().max(1);
    let rails = run.rails.as_ref().map_or(1, |rails| (rails.len() / servers).max(1));
    let credits = with.credits.filter(|credits| !run.raw && credits * rails < run.concurrency);
    let in_flight = credits.map_or(run.concurrency, |credits| credits * rails);
    if run.ops_per_s * least_s < NEAR * (in_flight * servers) as f64 * run.direction_count() {
        return None;
    }
    let trip = format!("a round trip of {} µs", Figure(round_trip_us));
    Some(match credits {
        Some(credits) => (
            LimitKind::Credits,
            format!("{credits} credits are too few for {trip}; raise peer_credits on both hosts"),
        ),
        None => (
            LimitKind::Concurrency,
            format!("{in_flight} in flight is too few for {trip}; raise --concurrency"),
        ),
    })
}

/// The share of the time that one end's busiest thread is at work, and the other's.
fn both_threads(run: &Run, with: &HostLimits) -> Option<f64> {
    let both = run.cpu.client?.busiest_thread? + run.cpu.server?.busiest_thread?;
    with.spinning.is_empty().then_some(both)
}

/// Neither end is saturated, but between them they are always at work.
fn turns(run: &Run, with: &HostLimits) -> Found {
    both_threads(run, with).filter(|&both| both >= FULL)?;
    if run.concurrency == 1 && !run.raw {
        let reason = "with 1 in flight the two ends take turns; raise --concurrency";
        return Some((LimitKind::Concurrency, reason.into()));
    }
    let one_host = run.has_label(Run::LOOPBACK) || run.has_label(Run::SAME_HOST);
    one_host.then(|| (LimitKind::Cpu, "both ends keep the same host's CPUs busy".into()))
}

/// Its work is in no thread of ours.
fn software_device(run: &Run, _: &HostLimits) -> Found {
    let device =
        [Run::SOFT_ROCE, Run::SOFT_IWARP].into_iter().find(|label| run.has_label(label))?;
    Some((LimitKind::Cpu, format!("{device} does the adapter's work on the CPU")))
}

/// All that is left is the network, if the hosts are known to be at ease.
fn path(run: &Run, with: &HostLimits) -> Found {
    let at_ease = both_threads(run, with)? < FULL && thread(run, with)?.1 < RELAXED;
    if run.size == 0 || !at_ease || run.has_label(Run::LOOPBACK) {
        return None;
    }
    let held = |kind: &str| matches!(kind, "pause" | "congestion");
    let held = run.counters.iter().flatten().find(|counter| held(&counter.kind));
    let held = held.map_or(String::new(), |counter| format!(", and {} rose", counter.name));
    let rate = Rate::of_mib(run.mib_per_s);
    let (kind, suspects) = match run.ceiling {
        Some(_) => (LimitKind::Path, "a slower hop, a rate limit or other traffic"),
        None => (LimitKind::Link, "the link or a rate limit"),
    };
    let or_buffers = if with.rdma { "" } else { ", unless socket buffers do" };
    Some((
        kind,
        format!("both hosts are waiting{held}, so {suspects} holds it to {rate}{or_buffers}"),
    ))
}
