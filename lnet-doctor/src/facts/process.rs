//! This process's limits and surroundings.

use super::cpu::CpuSet;
use super::{Node, System};

/// Stands for no limit.
pub(crate) const UNLIMITED: u64 = u64::MAX;

/// The capabilities that matter here, by their numbers in `linux/capability.h`.
#[derive(Clone, Copy)]
pub(crate) enum Capability {
    NetBindService = 10,
    IpcLock = 14,
}

/// What gave this process its limits.
pub(crate) enum Launcher {
    Slurm,
    Container,
    Service(String),
    Login,
}

/// A listening TCP socket.
pub(crate) struct Listener {
    pub(crate) uid: u32,
    /// The process's id and name. A user sees only its own, and nobody sees the kernel's.
    pub(crate) process: Option<(String, String)>,
}

impl System {
    pub(crate) fn has_capability(&self, capability: Capability) -> Option<bool> {
        let process = self.node("proc/self");
        let set = u64::from_str_radix(&process.field("status", "CapEff:")?, 16).ok()?;
        // CAP_IPC_LOCK counts only in the first user namespace, which maps every id.
        let is_void = matches!(capability, Capability::IpcLock)
            && process.text("uid_map").is_some_and(|map| !map.ends_with(" 4294967295"));
        Some(set >> capability as u32 & 1 == 1 && !is_void)
    }

    pub(crate) fn launcher(&self) -> Launcher {
        let process = self.node("proc/self");
        let environment = process.text("environ").unwrap_or_default();
        let has = |name| environment.split('\0').any(|entry| entry.split('=').next() == Some(name));
        let groups = process.text("cgroup").unwrap_or_default();
        let unit = groups.lines().filter_map(|line| line.rsplit_once("/system.slice/"));
        let unit = unit.map(|(_, unit)| unit).find(|unit| unit.ends_with(".service"));
        if has("SLURM_JOB_ID") {
            Launcher::Slurm
        } else if has("KUBERNETES_SERVICE_HOST")
            || [".dockerenv", "run/.containerenv"].iter().any(|mark| self.node(mark).exists())
        {
            Launcher::Container
        } else {
            unit.map_or(Launcher::Login, |unit| Launcher::Service(unit.into()))
        }
    }

    pub(crate) fn has_kernel_lnet(&self) -> bool {
        self.node("sys/module/lnet").exists()
    }

    /// Whether that user's `lnet serve` holds its usual control socket.
    pub(crate) fn runs_server(&self, uid: u32) -> bool {
        let name = format!(" @lnet-{uid}");
        self.node("proc/net")
            .text("unix")
            .is_some_and(|all| all.lines().any(|line| line.ends_with(&name)))
    }

    /// Who listens on a TCP port. To try to bind it could keep a server from starting.
    pub(crate) fn listeners(&self, port: u16) -> Option<Vec<Listener>> {
        const LISTEN: &str = "0A";
        let net = self.node("proc/net");
        let table = net.text("tcp")? + "\n" + &net.text("tcp6").unwrap_or_default();
        let port = format!(":{port:04X}");
        let listener = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, local, _, LISTEN, _, _, _, uid, _, inode, ..] if local.ends_with(&port) => {
                Some(Listener { uid: uid.parse().ok()?, process: self.holder(inode) })
            }
            _ => None,
        };
        Some(table.lines().filter_map(listener).collect())
    }

    fn holder(&self, inode: &str) -> Option<(String, String)> {
        let socket = format!("socket:[{inode}]");
        let holds = |process: &Node| {
            let descriptors = process.join("fd").children();
            descriptors
                .iter()
                .any(|fd| fd.path().read_link().is_ok_and(|to| to.as_os_str() == &*socket))
        };
        let all = self.node("proc").children().into_iter();
        let process = all.filter(|process| process.name().parse::<u32>().is_ok()).find(holds)?;
        Some((process.name(), process.text("comm")?))
    }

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
