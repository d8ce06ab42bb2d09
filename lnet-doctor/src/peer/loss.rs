//! Whether the path loses packets.
//!
//! Pings go one at a time, so that the doctor's own load fills no queue. A counter alone proves
//! nothing, since it counts other traffic too, and neither does a late answer from a busy host.

use std::time::{Duration, Instant};

use lnet_core::{NiInfo, PingReply};
use lnet_selftest::console::Console;

use super::Hop;
use crate::{CounterKind, Finding, System};

/// Enough to meet a loss of 1% in one direction several times.
const MOST_PINGS: u32 = 1500;
/// It goes on for the longer time once a ping has been late.
const USUAL_TIME: Duration = Duration::from_secs(3);
const LONGEST: Duration = Duration::from_secs(8);
/// Linux waits 200 ms before it sends a lone TCP segment again, and soft-RoCE longer. An adapter
/// may wait much less.
const SOFTWARE_DELAY: Duration = Duration::from_millis(150);
const ADAPTER_DELAY: Duration = Duration::from_millis(4);
/// Fewer may be chance, and with more the rest would only take time.
const FEWEST_LOSSES: u64 = 3;
const ENOUGH_LOSSES: u64 = 6;

pub(super) async fn check(hop: &Hop<'_>, reply: &PingReply) -> Finding {
    let (peer, name, system) = (reply.peer, hop.ni.name(), System::current());
    let before = retries(hop, reply).await;
    let (started, mut quickest, mut pings, mut late) = (Instant::now(), Duration::MAX, 0, 0);
    let is_adapter = |ni: &NiInfo| ni.transport.rdma && !ni.transport.software_device;
    let has_adapter = hop.node.interfaces().iter().any(is_adapter);
    let delay = if has_adapter { ADAPTER_DELAY } else { SOFTWARE_DELAY };
    while pings < MOST_PINGS
        && started.elapsed() < if late == 0 { USUAL_TIME } else { LONGEST }
        && (late < ENOUGH_LOSSES || hop.is_o2ib())
    {
        let Ok(answer) = hop.node.ping(peer, hop.timeout).await else {
            late += 1;
            break;
        };
        quickest = quickest.min(answer.round_trip);
        late += u64::from(answer.round_trip > quickest + delay);
        pings += 1;
    }
    let mut risen = retries(hop, reply).await;
    risen.retain_mut(|(name, value)| {
        let earlier = before.iter().find(|(earlier, _)| earlier == name);
        *value = earlier.map_or(0, |(_, earlier)| value.saturating_sub(*earlier));
        *value > 0
    });
    // A packet that arrives twice was only late, and has been counted at both ends.
    let signed = |(name, rise): &(String, u64)| {
        if name.contains(".dup") { -i128::from(*rise) } else { i128::from(*rise) }
    };
    let lost = risen.iter().map(signed).sum::<i128>().clamp(0, late.into()) as u64;
    if lost >= FEWEST_LOSSES {
        let risen: Vec<_> = risen.iter().map(|(name, rise)| format!("{name} +{rise}")).collect();
        let percent = 100.0 * lost as f64 / f64::from(pings.max(1));
        let fix = if hop.is_o2ib() { "see the `lossless` check on both hosts, and " } else { "" };
        return Finding::fail(
            format!(
                "loss: {lost} of {pings} pings to {peer} ({percent:.1}%) lost a packet, which had to be sent again ({}); {}",
                risen.join(", "),
                system.pfc_in_words(name)
            ),
            format!(
                "{fix}read the drop and error counters of the switch ports on the way; reseat or replace the cable"
            ),
        );
    }
    if late >= FEWEST_LOSSES && hop.is_o2ib() && !system.devices_that_hide_loss(name).is_empty() {
        return Finding::unknown(format!(
            "loss: {late} of {pings} pings to {peer} were late, and no counter says why"
        ));
    }
    if lost > 0 {
        return Finding::unknown(format!(
            "loss: {lost} of {pings} pings to {peer} lost a packet, which is too few to tell from chance"
        ));
    }
    Finding::ok(format!("loss: {pings} pings to {peer} showed no sign of it"))
}

/// The counters of what this network's transport has sent again, at both ends.
async fn retries(hop: &Hop<'_>, reply: &PingReply) -> Vec<(String, u64)> {
    let counts = |name: &str| {
        if hop.is_o2ib() { !name.starts_with("tcp.") } else { name == "tcp.RetransSegs" }
    };
    let own = System::current().counters(hop.ni.name());
    let own = own.iter().filter(|it| it.kind == CounterKind::Retry && counts(&it.name));
    let mut all: Vec<_> = own.map(|it| (format!("{} here", it.name), it.value)).collect();
    if !reply.kernel {
        let console = Console::new(hop.node, "", hop.timeout.min(USUAL_TIME / 2));
        let far = console.counters(reply.peer).await.unwrap_or_default().into_iter();
        let far = far.filter(|it| it.kind == CounterKind::Retry && counts(&it.name));
        all.extend(far.map(|it| (format!("{} there", it.name), it.value)));
    }
    all
}
