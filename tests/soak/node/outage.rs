//! Operations on a peer that the script stops, kills or cuts off, and then restarts.

use anyhow::Result;
use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    operations::{Caller, Failure, Kind},
    vitals,
};

const SIZE: usize = 64 << 10;

/// Each line of input names a step, and the line `{"step": NAME}` ends its output.
pub(crate) async fn run(caller: Caller) -> Result<()> {
    let operate = |kind| timed(caller.clone(), kind);
    while let Some(line) = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await? {
        let line = line?;
        let (step, count) = line.split_once(' ').unwrap_or((&line, ""));
        let outcomes = match step {
            "put" => vec![operate(Kind::Put).await],
            "get" => vec![operate(Kind::Get).await],
            "rpc" => vec![operate(Kind::Rpc).await],
            "crowd" => {
                let kinds = [Kind::Put, Kind::Get, Kind::Rpc].into_iter().cycle();

                // Each is under way after its first poll.
                let mut tasks = JoinSet::new();
                for mut operation in kinds.take(count.parse()?).map(|kind| Box::pin(operate(kind)))
                {
                    let early = (&mut operation).now_or_never();
                    tasks.spawn(async move {
                        if let Some(outcome) = early { outcome } else { operation.await }
                    });
                }
                vitals::say([
                    json!({ "step": "started", "held": caller.endpoint.node().leftovers() }),
                ]);
                tasks.join_all().await
            }
            _ => anyhow::bail!("no such step: {step}"),
        };
        outcomes.into_iter().for_each(|outcome| vitals::say([outcome]));
        vitals::say([json!({ "step": step })]);
    }
    Ok(())
}

async fn timed(caller: Caller, kind: Kind) -> Value {
    let began = vitals::now();
    let error = match caller.operate(kind, SIZE, 1).await {
        Ok(_) => None,
        Err(Failure::Error(error) | Failure::WrongData(error)) => Some(error),
    };
    json!({ "kind": kind, "began": began, "ended": vitals::now(), "error": error })
}
