//! What a survey reads from Slurm and from other ranks.

use std::collections::HashSet;

use lnet_survey::Report;

use crate::{
    fabric,
    message::{Hello, Order},
    step::Step,
};

/// The values of Slurm's variables, one on each line.
pub fn step(text: &str) {
    let names = "SLURM_STEP_NODELIST SLURMD_NODENAME SLURM_JOB_ID SLURM_STEP_ID SLURM_LOCALID";
    let variable = |name: &str| {
        let (_, value) = names.split(' ').zip(text.lines()).find(|(key, _)| *key == name)?;
        Some(value.to_owned())
    };
    let Ok(Some(step)) = Step::read(variable) else { return };
    assert_eq!(Some(&*step.nodes[step.index]), text.lines().nth(1));
    assert_eq!(step.nodes.iter().collect::<HashSet<_>>().len(), step.nodes.len());
    assert!(step.ports().all(|port| port >= 1024));
}

/// A line from a follower or from the leader.
pub fn line(line: &[u8]) {
    if let Ok(Hello { offers: Ok(offers), .. }) = serde_json::from_slice(line) {
        let ranks: Vec<_> = offers.chunks(2).map(<[_]>::to_vec).collect();
        let chosen = fabric::choose(&ranks, &[[10, 0, 0, 1].into()]);
        assert!(chosen.iter().all(|chosen| offers.iter().any(|offer| offer.fabric == *chosen)));
    }
    if let Ok(order) = serde_json::from_slice::<Order>(line) {
        serde_json::from_slice::<Order>(&serde_json::to_vec(&order).unwrap()).unwrap();
    }
    if let Ok(report) = serde_json::from_slice::<Report>(line) {
        assert!(!report.to_string().contains('\u{1b}'));
    }
}
