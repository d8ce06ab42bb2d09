//! What a process holds, and the lines that say so.

use std::{
    fs,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use lnet::{Node, testing::Counting};
use serde_json::{Value, json};

const PERIOD: Duration = Duration::from_millis(500);

/// Prints a sample of this process twice a second, with the keys that `more` gives.
pub(crate) async fn report(node: &Node, mut more: impl FnMut() -> Value) -> Result<()> {
    loop {
        let own = json!({
            "heap": ALLOCATOR.heap(),
            // Pools grow by whole buffers. Counted apart, they hide no slow leak.
            "buffers": ALLOCATOR.buffers(),
            "held": node.leftovers(),
        });
        say([of_process(std::process::id())?, own, more()]);
        tokio::time::sleep(PERIOD).await;
    }
}

pub(crate) async fn watch(process: u32) -> Result<()> {
    loop {
        say([of_process(process)?]);
        tokio::time::sleep(PERIOD).await;
    }
}

/// Prints the time and the keys of these objects, as one line.
pub(crate) fn say(objects: impl IntoIterator<Item = Value>) {
    let mut line = json!({ "time": now() });
    for (key, value) in objects.into_iter().filter_map(|all| all.as_object().cloned()).flatten() {
        line[key] = value;
    }
    println!("{line}");
}

/// On the clock of the shell's `EPOCHREALTIME`.
pub(crate) fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

fn of_process(process: u32) -> Result<Value> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let bytes = |name: &str| -> Result<u64> {
        let line =
            status.lines().find_map(|line| line.strip_prefix(name)).context("it has ended")?;
        Ok(line.trim_end_matches("kB").trim().parse::<u64>()? << 10)
    };
    Ok(json!({
        "process": process,
        "resident": bytes("RssAnon:")?,
        "pinned": bytes("VmPin:")?,
        "descriptors": fs::read_dir(format!("/proc/{process}/fd"))?.count(),
    }))
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;
