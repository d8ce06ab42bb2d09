//! The listings that are about the node as a whole: its counters, and the settings in effect.

use lnet::{Node, Refusal, Statistics, config::Plan};
use serde_json::{Map, Value, json};

use super::layout::{Layout, Listing};
use crate::units::seconds;

pub(super) fn statistics(now: Statistics, baseline: Statistics) -> Listing {
    let since = |count: fn(&Statistics) -> u64| count(&now).saturating_sub(count(&baseline));
    let refused = |(cause, count): (Refusal, u64)| {
        let count = count.saturating_sub(baseline.refusals.get(cause));
        (count > 0).then(|| (cause.to_string(), count.into()))
    };
    let refusals: Map<_, _> = now.refusals.iter().filter_map(refused).collect();
    let counts = json!({
        "errors": since(|counts| counts.errors),
        "send_count": since(|counts| counts.sent_messages),
        "resend_count": since(|counts| counts.resent_messages),
        "response_timeout_count": since(|counts| counts.timeouts),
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
    let idle: Vec<_> = plan.globals().filter(|(key, _)| settings.get(key).is_none()).collect();
    idle.iter().for_each(|&(key, value)| settings[key] = value.into());
    let idle: Vec<_> = idle.iter().map(|&(key, _)| key).collect();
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
