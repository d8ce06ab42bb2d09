//! The rates between two readings, as a table.

use std::collections::HashMap;

use lnet_core::PathInfo;
use lnet_facts::text::{Figure, columns};
use serde::Serialize;

use super::reading::{Entry, Reading};

/// The rates between two readings. It serialises as `lnet top --json` prints it.
#[derive(Serialize)]
pub struct View {
    pid: u32,
    seconds: f64,
    nis: Vec<Row>,
    /// Those in trouble first, and then the busiest.
    peers: Vec<Row>,
    /// For the kernel's LNet, the rates at which it sends and receives in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel_mib_per_s: Option<[f64; 2]>,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    now: Entry,
    send_mib_per_s: Option<f64>,
    receive_mib_per_s: Option<f64>,
    /// Sent and received.
    #[serde(skip_serializing_if = "Option::is_none")]
    messages_per_s: Option<[f64; 2]>,
    new_errors: u64,
}

/// How a line is shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// A row with nothing wrong.
    Plain,
    /// The headings of a table.
    Heading,
    /// A row with new errors, or with a fault.
    Trouble,
}

impl View {
    /// What has happened from one reading to the next.
    pub fn between(before: &Reading, after: &Reading) -> Self {
        let seconds = (after.time_s - before.time_s).max(f64::EPSILON);
        let mut peers = rows(&before.peers, &after.peers, seconds);
        let rate = |row: &Row| row.rates().iter().sum::<f64>();
        peers.sort_by(|one, other| rate(other).total_cmp(&rate(one)));
        peers.sort_by_key(|row| row.style() != Style::Trouble);
        let kernel_mib_per_s = before.kernel_bytes.zip(after.kernel_bytes).map(|(then, now)| {
            [0, 1]
                .map(|way| now[way].saturating_sub(then[way]) as f64 / f64::from(1 << 20) / seconds)
        });
        Self {
            kernel_mib_per_s,
            pid: after.pid,
            seconds,
            nis: rows(&before.nis, &after.nis, seconds),
            peers,
        }
    }

    /// The lines that stay at the top of the screen, and then one for each peer.
    pub fn lines(&self) -> [Vec<(String, Style)>; 2] {
        let (who, [from, sent, received]) = match self
            .kernel_mib_per_s
            .map(|rates| rates.map(Figure))
        {
            Some([sent, received]) => (
                format!("This host's kernel LNet sends {sent} MiB/s and receives {received} MiB/s"),
                ["primary NID", "out msg/s", "in msg/s"],
            ),
            None => (format!("PID {}", self.pid), ["from", "out MiB/s", "in MiB/s"]),
        };
        let headings = |name, through| {
            [name, through, sent, received, "RTT µs", "credits", "waiting", "health", "errors", ""]
                .map(String::from)
        };
        let mut table = vec![(headings("NI", "interface"), Style::Heading)];
        table.extend(self.nis.iter().map(|row| (row.cells(), row.style())));
        table
            .extend([(Default::default(), Style::Plain), (headings("peer", from), Style::Heading)]);
        let fixed = table.len();
        table.extend(self.peers.iter().map(|row| (row.cells(), row.style())));
        let (cells, styles): (Vec<_>, Vec<_>) = table.into_iter().unzip();
        let mut lines: Vec<_> = columns(&cells, &[0, 1, 9]).into_iter().zip(styles).collect();
        let peers = lines.split_off(fixed);
        let title = format!("{who}, over the last {:.1} s", self.seconds);
        lines.splice(..0, [title, String::new()].map(|line| (line, Style::Plain)));
        [lines, peers]
    }
}

impl Row {
    fn rates(&self) -> [f64; 2] {
        self.messages_per_s
            .unwrap_or([self.send_mib_per_s, self.receive_mib_per_s].map(Option::unwrap_or_default))
    }

    fn style(&self) -> Style {
        if self.now.health < PathInfo::FULL_HEALTH || self.new_errors > 0 {
            Style::Trouble
        } else {
            Style::Plain
        }
    }

    fn cells(&self) -> [String; 10] {
        let Entry { credits_in_use, errors, .. } = self.now;
        [
            self.now.name.clone(),
            self.now.through.clone(),
            Figure(self.rates()[0]).to_string(),
            Figure(self.rates()[1]).to_string(),
            self.now.round_trip_us.map_or("-".into(), |time| Figure(time).to_string()),
            self.now
                .credits
                .map_or(credits_in_use.to_string(), |all| format!("{credits_in_use}/{all}")),
            self.now.waiting.to_string(),
            self.now.health.to_string(),
            if self.new_errors > 0 {
                format!("{errors} (+{})", self.new_errors)
            } else {
                errors.to_string()
            },
            self.now.trouble.clone().unwrap_or_default(),
        ]
    }
}

fn rows(before: &[Entry], after: &[Entry], seconds: f64) -> Vec<Row> {
    let before: HashMap<_, _> = before.iter().map(|it| ((&it.name, &it.through), it)).collect();
    let row = |now: &Entry| {
        // A count that is new, or has started again, has risen from zero.
        let earlier = before.get(&(&now.name, &now.through));
        let rise = |count: &dyn Fn(&Entry) -> Option<u64>| {
            let (then, now) = (earlier.and_then(|it| count(it)).unwrap_or(0), count(now)?);
            Some(now.checked_sub(then).unwrap_or(now) as f64)
        };
        let mib_per_s = |bytes: f64| bytes / f64::from(1 << 20) / seconds;
        let messages = |way: usize| Some(rise(&|it| Some(it.messages?[way].into()))? / seconds);
        Row {
            send_mib_per_s: rise(&|it| it.sent_bytes).map(mib_per_s),
            receive_mib_per_s: rise(&|it| it.received_bytes).map(mib_per_s),
            messages_per_s: messages(0).zip(messages(1)).map(Into::into),
            new_errors: rise(&|it| Some(it.errors)).unwrap_or_default() as u64,
            now: now.clone(),
        }
    };
    after.iter().map(row).collect()
}
