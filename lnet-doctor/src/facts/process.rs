//! This process's limits and surroundings.

use super::System;
use super::cpu::CpuSet;

/// Stands for no limit.
pub(crate) const UNLIMITED: u64 = u64::MAX;

impl System {
    /// The soft and hard limits on locked memory, in bytes.
    pub(crate) fn memlock(&self) -> Option<(u64, u64)> {
        let line = self.node("proc/self").field("limits", "Max locked memory")?;
        let mut limits = line.split_whitespace().map(|limit| match limit {
            "unlimited" => Some(UNLIMITED),
            _ => limit.parse().ok(),
        });
        Some((limits.next()??, limits.next()??))
    }

    pub(crate) fn allowed_cpus(&self) -> Option<CpuSet> {
        self.node("proc/self").field("status", "Cpus_allowed_list:")?.parse().ok()
    }
}
