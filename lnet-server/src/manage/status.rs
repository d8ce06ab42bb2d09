//! The listings that are about the node as a whole: its counters, and the settings in effect.

use lnet_config::Plan;
use lnet_core::{ErrorKind, Node, Refusal, Statistics};
use serde_json::{Map, Value, json};

use super::layout::{Layout, Listing};

/// What has been remembered since the last `stats reset`.
#[derive(Default)]
pub(super) struct Baseline {
    counts: Statistics,
    /// The most messages in progress that any reading has seen.
    most_messages: usize,
}

impl Baseline {
    pub(super) fn now(node: &Node) -> Self {
        Self { counts: node.statistics(), most_messages: 0 }
    }
}

/// lnetctl's causes of a failed send, with the kinds of error that count as each.
const CAUSES: [(&str, &[ErrorKind]); 10] = [
    ("local_interrupt_count", &[]),
    ("local_dropped_count", &[ErrorKind::Exhausted]),
    ("local_aborted_count", &[ErrorKind::ShutDown]),
    ("local_no_route_count", &[ErrorKind::NoRoute]),
    ("local_timeout_count", &[]),
    (
        "local_error_count",
        &[
            ErrorKind::Device,
            ErrorKind::Config,
            ErrorKind::InvalidInput,
            ErrorKind::PortInUse,
            ErrorKind::PortNotPermitted,
        ],
    ),
    (
        "remote_dropped_count",
        &[
            ErrorKind::Refused,
            ErrorKind::Unreachable,
            ErrorKind::ConnectionLost,
            ErrorKind::NoMatch,
        ],
    ),
    ("remote_error_count", &[ErrorKind::Rejected, ErrorKind::Protocol]),
    ("remote_timeout_count", &[]),
    ("network_timeout_count", &[ErrorKind::TimedOut]),
];

/// The failed sends of an NI, under the keys of lnetctl's `health stats`.
pub(super) fn health_counts(counts: &Statistics) -> impl Iterator<Item = (&'static str, u64)> {
    let keys = ["interrupts", "dropped", "aborted", "no route", "timeouts", "error"];
    keys.into_iter().zip(CAUSES).map(|(key, (_, kinds))| (key, failed(counts, kinds)))
}

fn failed(counts: &Statistics, kinds: &[ErrorKind]) -> u64 {
    kinds.iter().map(|&kind| counts.failed_sends.get(kind)).sum()
}

pub(super) fn statistics(node: &Node, remembered: &mut Baseline) -> Listing {
    let (now, baseline) = (node.statistics(), remembered.counts);
    let messages: usize = node.paths().iter().map(|path| path.credits_in_use + path.waiting).sum();
    remembered.most_messages = messages.max(remembered.most_messages);
    let since = |count: fn(&Statistics) -> u64| count(&now).saturating_sub(count(&baseline));
    let refused = |(cause, count): (Refusal, u64)| {
        let count = count.saturating_sub(baseline.refusals.get(cause));
        (count > 0).then(|| (cause.to_string(), count.into()))
    };
    let refusals: Map<_, _> = now.refusals.iter().filter_map(refused).collect();
    let mut counts = json!({
        "msgs_alloc": messages,
        "msgs_max": remembered.most_messages,
        "rst_alloc": 0,
        "errors": since(|counts| counts.errors),
        "send_count": since(|counts| counts.sent_messages),
        "resend_count": since(|counts| counts.resent_messages),
        "response_timeout_count": since(|counts| counts.timeouts),
    });
    for (key, kinds) in CAUSES {
        counts[key] = failed(&now, kinds).saturating_sub(failed(&baseline, kinds)).into();
    }
    let traffic = json!({
        "recv_count": since(|counts| counts.received_messages),
        "route_count": since(|counts| counts.forwarded_messages),
        "drop_count": since(|counts| counts.dropped_messages),
        "send_length": since(|counts| counts.sent_bytes),
        "recv_length": since(|counts| counts.received_bytes),
        "route_length": since(|counts| counts.forwarded_bytes),
        "drop_length": since(|counts| counts.dropped_bytes),
        "zero_copy_length": since(|counts| counts.zero_copy_bytes),
        "refusals": refusals,
    });
    for (key, count) in traffic.as_object().into_iter().flatten() {
        counts[key] = count.clone();
    }
    Listing::new("statistics", counts, Layout::CLASSIC)
}

pub(super) fn global(node: &Node, plan: &Plan) -> Listing {
    let health = node.health();
    let mut settings = json!({
        "numa_range": plan.config().lnet().numa_range.unwrap_or(0),
        "discovery": u8::from(node.has_discovery()),
        "drop_asym_route": u8::from(node.routing().drop_asymmetric),
        "retry_count": health.retry_count,
        "transaction_timeout": node.timeout().as_secs(),
        "health_sensitivity": health.sensitivity,
        "max_recovery_ping_interval": seconds(health.max_recovery_interval),
        "silence": seconds(health.silence),
    });
    for (key, value) in plan.globals() {
        if settings.get(key).is_none() {
            settings[key] = value.into();
        }
    }
    let idle: Vec<_> = plan.ignored_globals().collect();
    let mut listing = Listing::new("global", settings, Layout::CLASSIC);
    listing.caveat =
        (!idle.is_empty()).then(|| format!("set, but with no effect: {}", idle.join(", ")));
    listing
}

pub(super) fn routing(node: &Node) -> Listing {
    let options = node.routing();
    let router = json!({
        "enable": 1,
        "limits for each NI": {
            "tiny_buffers": options.tiny_buffers,
            "small_buffers": options.small_buffers,
            "large_buffers": options.large_buffers,
            "large_buffers_per_sender": options.peer_buffers,
        },
    });
    let items: Value = options.forwarding.then_some(router).into_iter().collect();
    Listing::new("routing", items, Layout::CLASSIC)
}

/// A time in a listing: a whole number where it is one.
pub(super) fn seconds(time: std::time::Duration) -> serde_json::Value {
    if time.subsec_nanos() == 0 { time.as_secs().into() } else { time.as_secs_f64().into() }
}
