//! `lnet route explain`.

use clap::{Args, ValueEnum};
use lnet_core::{Choice, Error, ErrorKind, Node, Pid, ProcessId, Rails, Target};
use lnet_setup::{
    Options, Setup, output,
    targets::{self, Named},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Args, Serialize, Deserialize)]
pub struct Question {
    /// The peer: [PID-]NID
    #[arg(value_name = "NID")]
    target: String,
    /// Explain the choice for a message that may take only these rails
    #[arg(long, value_name = "WHICH", default_value = "best", ignore_case = true)]
    rails: Reach,
}

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
enum Reach {
    /// The best working network, and the others as fallback
    Best,
    /// Only the NID's network
    Network,
    /// Every network at once
    All,
    /// Only that NID
    Named,
}

/// Asks a node that is started for the purpose, and does not listen.
pub(super) async fn from_config(
    options: Options,
    question: &Question,
    json: bool,
) -> Result<String, Error> {
    let setup = Setup::new(options, false).await?;
    let target = question.target().await?;
    let nis = setup.interfaces_for(&[target])?;
    let node = setup.builder(&nis).anonymous().start().await?;
    let configured = setup.configure_client(&node, &nis).await;
    let text = configured.and_then(|()| question.answer(&node, target, false, json));
    node.shutdown().await;
    output::note(
        "note: no node is running, so this is from the config, and the peer has not been asked",
    );
    text
}

impl Question {
    pub(super) async fn target(&self) -> Result<Target, Error> {
        match targets::parse(std::slice::from_ref(&self.target)).await?[..] {
            [Named::Nid(target)] => Ok(target),
            _ => Err(Error::new(
                ErrorKind::InvalidInput,
                format!("`{}` is not one NID", self.target),
            )
            .with_fix("name one peer with its network, as in 10.0.0.2@o2ib or node02@tcp")),
        }
    }

    pub(super) fn answer(
        &self,
        node: &Node,
        target: Target,
        running: bool,
        json: bool,
    ) -> Result<String, Error> {
        let rails = match self.rails {
            Reach::Best => Rails::Best,
            Reach::Network => Rails::Network,
            Reach::All => Rails::All,
            Reach::Named => Rails::Named,
        };
        let peer =
            ProcessId::new(target.nid, target.pid.unwrap_or_else(|| known_pid(node, target)));
        let choices = node.explain(peer, rails)?;
        if !json {
            return Ok(table(peer, &choices));
        }
        let document = json!({
            "nid": peer.nid.to_string(),
            "pid": peer.pid.get(),
            "running": running,
            "paths": choices.iter().map(item).collect::<Value>(),
        });
        Ok(format!("{document}\n"))
    }
}

/// 12345, unless the node has found the peer only as 9880.
fn known_pid(node: &Node, target: Target) -> Pid {
    let (peers, paths) = (node.peers(), node.paths());
    let is_known = |pid| {
        let id = ProcessId::new(target.nid, pid);
        peers.iter().any(|peer| !peer.configured && peer.pid == pid && peer.nids.contains(&id.nid))
            || paths.iter().any(|path| path.peer == id && path.failure.is_none())
    };
    if !is_known(Pid::LUSTRE) && is_known(Pid::FALLBACK) { Pid::FALLBACK } else { Pid::LUSTRE }
}

fn item(choice: &Choice) -> Value {
    json!({
        "chosen": choice.chosen,
        "local": choice.local.to_string(),
        "gateway": choice.gateway.map(|gateway| gateway.to_string()),
        "peer": choice.peer.to_string(),
        "health": choice.health,
        "reason": choice.reason,
    })
}

fn table(peer: ProcessId, choices: &[Choice]) -> String {
    let row = |choice: &Choice| {
        [
            if choice.chosen { "*" } else { " " }.to_owned(),
            choice.local.to_string(),
            choice.gateway.map_or("-".to_owned(), |gateway| gateway.to_string()),
            choice.peer.to_string(),
            choice.health.to_string(),
            choice.reason.clone(),
        ]
    };
    let heading = [" ", "from", "through", "to", "health", "why"].map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(choices.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: [_; 5] = std::array::from_fn(width);
    let mut text = format!("Paths to {peer}, best first; those marked * take its traffic:\n");
    for row in &rows {
        row.iter().zip(widths).for_each(|(cell, width)| text += &format!("{cell:width$}  "));
        text += &format!("{}\n", row[5]);
    }
    text
}
