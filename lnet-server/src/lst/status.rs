//! `stat`, `show_error` and `ping`, in the layouts that scripts parse.

use std::time::Duration;

use lnet_core::{Error, ProcessId};
use lnet_selftest::console::{Console, Counters};

use super::{
    Lst,
    arguments::{Part, Ping, Stat, State},
    session::Session,
};
use crate::control::Printer;

type Reading = Vec<Result<Counters, Error>>;

/// One node's messages and bytes a second, each as received and sent.
type Rates = [[f64; 2]; 2];

pub(super) async fn stat(
    lst: &Lst,
    key: &str,
    options: &Stat,
    printer: &Printer,
) -> Result<(), Error> {
    let session = lst.current(key).await?;
    let console = session.console.with_timeout(Duration::from_secs(options.timeout.into()));
    let mut groups = Vec::new();
    for name in &options.names {
        groups.push((name, session.resolve(name).await?, Reading::new()));
    }
    drop(session);
    let mut ticks = tokio::time::interval(Duration::from_secs(options.delay.into()));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    // The first reading prints nothing.
    for _ in 0..=u64::try_from(options.count).unwrap_or(u64::MAX) {
        ticks.tick().await;
        drop(lst.current(key).await?);
        for (name, nodes, previous) in &mut groups {
            let reading = read(&console, nodes).await;
            let pairs = previous.iter().zip(&reading);
            let rates: Vec<_> = pairs
                .filter_map(|(then, now)| rates(then.as_ref().ok()?, now.as_ref().ok()?))
                .collect();
            let mut text = String::new();
            if let failed @ 1.. = reading.iter().filter(|counters| counters.is_err()).count() {
                text += &format!("Failed to stat on {failed} nodes\n");
            }
            if !printer.out(text + &table(name, &rates, options)).await {
                return Ok(());
            }
            *previous = reading;
        }
    }
    Ok(())
}

pub(super) async fn errors(
    session: &Session,
    names: &[String],
    only_tests: bool,
) -> Result<String, Error> {
    let mut text = String::new();
    for name in names {
        let nodes = session.resolve(name).await?;
        let describe = |(node, counters): (&ProcessId, Result<Counters, Error>)| {
            let Ok(counters) = counters else {
                return Some(format!("RPC failure, can't show error on {node}\n"));
            };
            let Counters {
                bulk_errors, ping_errors, rpc_errors, rpcs_dropped, rpcs_expired, ..
            } = counters;
            let tests =
                format!("{node}: [Session {bulk_errors} brw errors, {ping_errors} ping errors]");
            let rpcs = format!(
                "[RPC: {rpc_errors} errors, {rpcs_dropped} dropped, {rpcs_expired} expired]"
            );
            match (bulk_errors | ping_errors, rpc_errors | rpcs_dropped | rpcs_expired) {
                (1.., _) if only_tests => Some(format!("{tests}\n")),
                (1.., _) | (_, 1..) if !only_tests => Some(format!("{tests} {rpcs}\n")),
                _ => None,
            }
        };
        let lines: Vec<_> =
            nodes.iter().zip(read(&session.console, &nodes).await).filter_map(describe).collect();
        text +=
            &format!("{name}:\n{}Total {} error nodes in {name}\n", lines.concat(), lines.len());
    }
    Ok(text)
}

pub(super) async fn ping(session: &mut Session, options: &Ping) -> Result<String, Error> {
    let nodes = match (options.group.as_ref().or(options.nodes.as_ref()), &options.batch) {
        (Some(name), _) => session.resolve(name).await?,
        (None, Some(batch)) => {
            session.batch(batch)?.nodes(&Part { test: 0, server: options.server })?
        }
        (None, None) => session.nodes(),
    };
    let console = session.console.with_timeout(Duration::from_secs(options.timeout.into()));
    let answers =
        console.each(nodes.clone(), async |console, peer| console.debug(peer).await).await;
    let line = |(node, answer): (&ProcessId, _)| {
        let state = State::of(&answer);
        session.set_state(*node, state);
        let (name, owner) = match answer {
            Ok(Some(presence)) => (presence.name, presence.console.to_string()),
            _ => ("<NULL>".into(), "<?>".into()),
        };
        format!("\t{node}: {state:?} [session: {name} id: {owner}]\n")
    };
    Ok(nodes.iter().zip(answers).map(line).collect())
}

async fn read(console: &Console, nodes: &[ProcessId]) -> Reading {
    console.each(nodes.to_vec(), async |console, peer| console.stat(peer).await).await
}

/// By the node's own clock.
fn rates(then: &Counters, now: &Counters) -> Option<Rates> {
    let seconds = f64::from(now.session_ms.wrapping_sub(then.session_ms)) / 1000.0;
    let messages = [
        now.messages_received.wrapping_sub(then.messages_received),
        now.messages_sent.wrapping_sub(then.messages_sent),
    ];
    let bytes = [
        now.bytes_received.saturating_sub(then.bytes_received),
        now.bytes_sent.saturating_sub(then.bytes_sent),
    ];
    (seconds > 0.0)
        .then(|| [messages.map(|n| f64::from(n) / seconds), bytes.map(|n| n as f64 / seconds)])
}

fn table(name: &str, nodes: &[Rates], options: &Stat) -> String {
    let (unit, scale) = if options.mbs { ("MB/s ", 1e6) } else { ("MiB/s", 1_048_576.0) };
    let mut text = String::new();
    for kind in chosen([options.rate, options.bw]).filter(|_| !nodes.is_empty()) {
        text += &format!("[LNet {} of {name}]\n", ["Rates", "Bandwidth"][kind]);
        for direction in chosen([options.read, options.write]) {
            let values = || nodes.iter().map(|rates| rates[kind][direction]);
            let average = values().sum::<f64>() / nodes.len() as f64;
            let figures =
                [average, values().fold(f64::MAX, f64::min), values().fold(0.0, f64::max)];
            let cell = |column: usize| {
                let (label, value) = (["Avg", "Min", "Max"][column], figures[column]);
                match kind {
                    0 => format!("{label}: {value:<8.0} RPC/s"),
                    _ => format!("{label}: {:<8.2} {unit}", value / scale),
                }
            };
            let cells: Vec<_> = chosen([options.avg, options.min, options.max]).map(cell).collect();
            text +=
                &format!("[{}] {}{}\n", ["R", "W"][direction], cells.join(" "), ["", " "][kind]);
        }
    }
    text
}

/// The positions of the flags that are set, or all of them if none is.
fn chosen<const N: usize>(flags: [bool; N]) -> impl Iterator<Item = usize> {
    (0..N).filter(move |&index| flags[index] || !flags.contains(&true))
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    fn printed(flags: &str) -> String {
        let matches =
            Stat::augment_args(clap::Command::new("stat")).get_matches_from(flags.split(' '));
        let mib = 1_048_576.0;
        let nodes = [[[1122.0, 10.0], [0.12 * mib, 0.0]], [[1126.0, 30.0], [5.92 * mib, 0.0]]];
        table("both", &nodes, &Stat::from_arg_matches(&matches).unwrap())
    }

    #[test]
    fn the_layout_is_that_of_lustre() {
        // As Lustre 2.17.0 printed these figures.
        assert_eq!(
            printed("stat --read both"),
            "[LNet Rates of both]\n\
             [R] Avg: 1124     RPC/s Min: 1122     RPC/s Max: 1126     RPC/s\n\
             [LNet Bandwidth of both]\n\
             [R] Avg: 3.02     MiB/s Min: 0.12     MiB/s Max: 5.92     MiB/s \n"
        );
        assert_eq!(
            printed("stat --rate --write --max both"),
            "[LNet Rates of both]\n[W] Max: 30       RPC/s\n"
        );
    }
}
