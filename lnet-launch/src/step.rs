//! What `srun` tells a task about its step.

use std::{collections::HashSet, net::IpAddr, time::Duration};

use lnet_config::expand_nids;
use lnet_core::{Error, ErrorKind};
use tokio::{net::lookup_host, process::Command, time::timeout};

/// Below the ports that Linux hands out by itself.
const PORTS: std::ops::Range<u64> = 20_000..32_000;
/// Rank 0 takes the first of this many ports that is free.
const CHOICES: u64 = 4;
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// The Slurm step of which this process is a task.
pub struct Step {
    pub(crate) job: u64,
    pub(crate) step: u64,
    /// The names of its nodes.
    pub nodes: Vec<String>,
    /// This node's place among them.
    pub(crate) index: usize,
    /// An earlier task stands for this node.
    pub is_spare: bool,
}

impl Step {
    /// `None` outside a step. A batch script is in a job, but in no step.
    pub fn current() -> Result<Option<Self>, Error> {
        Self::read(|name| std::env::var(name).ok())
    }

    pub(crate) fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, Error> {
        let Some(list) = variable("SLURM_STEP_NODELIST") else { return Ok(None) };
        let wrong = |name: &str| {
            let cause = format!("{name} is missing or makes no sense, in what seems a Slurm step");
            Error::new(ErrorKind::InvalidInput, cause)
                .with_fix("start the survey with srun, or unset SLURM_STEP_NODELIST")
        };
        let number = |name: &str| -> Result<u64, Error> {
            variable(name).and_then(|text| text.parse().ok()).ok_or_else(|| wrong(name))
        };
        let mut nodes = expand_nids(&list).map_err(|_| wrong("SLURM_STEP_NODELIST"))?;
        let mut seen = HashSet::new();
        nodes.retain(|node| seen.insert(node.clone()));
        let own = variable("SLURMD_NODENAME");
        let index = nodes.iter().position(|node| Some(node) == own.as_ref());
        Ok(Some(Self {
            job: number("SLURM_JOB_ID")?,
            step: number("SLURM_STEP_ID")?,
            index: index.ok_or_else(|| wrong("SLURMD_NODENAME"))?,
            is_spare: number("SLURM_LOCALID")? > 0,
            nodes,
        }))
    }

    /// Whether this task is rank 0: the first on the first node.
    pub fn leads(&self) -> bool {
        self.index == 0 && !self.is_spare
    }

    /// Where rank 0 may listen. Neighbouring jobs, and a job's steps, get different ports.
    pub(crate) fn ports(&self) -> impl Iterator<Item = u16> + use<> {
        let span = PORTS.end - PORTS.start;
        let first = self.job % span * 7919 + self.step % span * 101;
        (0..CHOICES).map(move |choice| (PORTS.start + (first + choice * 2999) % span) as u16)
    }

    /// The addresses of the node at `index`. A node's name need not be a host name.
    pub(crate) async fn addresses(&self, index: usize) -> Vec<IpAddr> {
        let name = &self.nodes[index];
        let mut addresses = resolve(name).await;
        if addresses.is_empty() {
            let mut scontrol = Command::new("scontrol");
            let output = scontrol.args(["show", "node", name]).kill_on_drop(true).output();
            let output = timeout(LOOKUP_TIMEOUT, output).await.ok().and_then(Result::ok);
            let text = output.and_then(|output| String::from_utf8(output.stdout).ok());
            let mut words = text.as_deref().unwrap_or_default().split_whitespace();
            if let Some(address) = words.find_map(|word| word.strip_prefix("NodeAddr=")) {
                addresses = resolve(address).await;
            }
        }
        addresses
    }
}

async fn resolve(name: &str) -> Vec<IpAddr> {
    let found = timeout(LOOKUP_TIMEOUT, lookup_host((name, 0))).await;
    found.ok().and_then(Result::ok).into_iter().flatten().map(|address| address.ip()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(changes: &[(&str, &str)]) -> Result<Option<Step>, Error> {
        let usual = [
            ("SLURM_STEP_NODELIST", "gpu-a[09-10,12],r[1-2]n[1-2],login"),
            ("SLURMD_NODENAME", "gpu-a12"),
            ("SLURM_JOB_ID", "67043328"),
            ("SLURM_STEP_ID", "4294967290"),
            ("SLURM_LOCALID", "0"),
        ];
        let find = |name: &str| changes.iter().chain(&usual).find(|(key, _)| *key == name);
        Step::read(|name| find(name).map(|(_, value)| value.to_string()).filter(|v| !v.is_empty()))
    }

    #[test]
    fn a_step_is_read_from_its_variables() {
        let step = read(&[]).unwrap().unwrap();
        assert_eq!(step.nodes.join(" "), "gpu-a09 gpu-a10 gpu-a12 r1n1 r1n2 r2n1 r2n2 login");
        assert_eq!((step.index, step.leads()), (2, false));
        let first = ("SLURMD_NODENAME", "gpu-a09");
        assert!(read(&[first]).unwrap().unwrap().leads());
        assert!(!read(&[first, ("SLURM_LOCALID", "1")]).unwrap().unwrap().leads());
        assert!(read(&[("SLURM_STEP_NODELIST", "")]).unwrap().is_none());
        for name in ["SLURM_STEP_NODELIST", "SLURMD_NODENAME", "SLURM_JOB_ID"] {
            assert!(read(&[(name, "n[2-")]).err().unwrap().cause().starts_with(name));
        }
    }

    #[test]
    fn neighbouring_jobs_and_steps_start_at_different_ports() {
        let mut step = read(&[]).unwrap().unwrap();
        let mut ports = HashSet::new();
        for (job, number) in (0..20).flat_map(|job| (0..20).map(move |step| (job, step))) {
            (step.job, step.step) = (job, number);
            assert!(step.ports().all(|port| PORTS.contains(&port.into())));
            assert!(ports.insert(step.ports().next()));
        }
    }
}
