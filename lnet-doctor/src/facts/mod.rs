//! Gathering facts. Nothing here judges them.

mod arp;
mod counters;
pub(crate) mod cpu;
pub(crate) mod flow_control;
pub(crate) mod link;
mod netlink;
pub(crate) mod pci;
pub(crate) mod process;
pub(crate) mod rdma;
mod route;
mod settings;

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

pub use arp::{ArpAnswers, Mac, Neighbour};
pub use link::roce_mtu;
pub use route::Route;

/// The table of TCP sockets is the only file that can be longer.
const LONGEST_FILE: u64 = 16 << 20;

/// Where facts are read from: the running kernel, or a tree of files like its own.
#[derive(Clone, Debug)]
pub struct System {
    root: Node,
    live: bool,
}

impl System {
    /// This host, as this process sees it.
    pub fn current() -> Self {
        Self { root: Node("/".into()), live: true }
    }

    /// A host whose `sys`, `proc`, `dev` and `etc` are under `root`.
    ///
    /// The attributes of its netlink replies are the files `netlink/dcb/INTERFACE` and
    /// `netlink/pause/INTERFACE`.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: Node(root.into()), live: false }
    }

    pub(crate) fn node(&self, path: impl AsRef<Path>) -> Node {
        self.root.join(path)
    }

    /// The value of a name such as `net.core.rmem_max`, with single spaces.
    pub(crate) fn sysctl(&self, name: &str) -> Option<String> {
        let text = self.node("proc/sys").text(&name.replace('.', "/"))?;
        Some(text.split_whitespace().collect::<Vec<_>>().join(" "))
    }
}

/// A directory of sysfs or procfs, which need not exist.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node(PathBuf);

impl Node {
    pub(crate) fn join(&self, path: impl AsRef<Path>) -> Self {
        Self(self.0.join(path))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(crate) fn exists(&self) -> bool {
        self.0.exists()
    }

    pub(crate) fn bytes(&self, file: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(self.0.join(file)).ok()?.take(LONGEST_FILE).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    /// A file's contents, trimmed, unless it is empty.
    pub(crate) fn text(&self, file: &str) -> Option<String> {
        let text = String::from_utf8_lossy(&self.bytes(file)?).trim().to_owned();
        (!text.is_empty()).then_some(text)
    }

    pub(crate) fn parse<T: FromStr>(&self, file: &str) -> Option<T> {
        self.text(file)?.parse().ok()
    }

    /// The rest of the first line that starts with `key`.
    pub(crate) fn field(&self, file: &str, key: &str) -> Option<String> {
        self.text(file)?.lines().find_map(|line| Some(line.strip_prefix(key)?.trim().to_owned()))
    }

    /// Its entries, with `cpu9` before `cpu10`.
    pub(crate) fn children(&self) -> Vec<Self> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut children: Vec<_> = entries.map(|entry| Self(entry.path())).collect();
        children.sort_by_cached_key(|child| (child.name().len(), child.name()));
        children
    }

    /// Where its symbolic links lead, if anywhere.
    pub(crate) fn resolved(&self) -> Option<Self> {
        self.0.canonicalize().ok().map(Self)
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        self.0.parent().map(|path| Self(path.into()))
    }
}
