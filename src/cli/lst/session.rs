//! A console's session and its groups of nodes.

use std::{collections::BTreeMap, time::Duration};

use lnet::{
    Error, ErrorKind, Nid, Node, Pid, PingReply, ProcessId, Target, selftest::console::Console,
};
use tokio::time::Instant;

use super::{arguments::DEFAULT_BATCH, batch::Batch};
use crate::{
    control::Printer,
    host::TCP,
    targets::{self, Named},
};

const TIMEOUT: Duration = Duration::from_secs(30);
const FAREWELL: Duration = Duration::from_secs(5);

pub(super) struct Session {
    pub(super) console: Console,
    pub(super) batches: BTreeMap<String, Batch>,
    key: String,
    name: String,
    force: bool,
    idle_limit: Duration,
    last_used: Instant,
    /// Every node that has joined, once.
    members: BTreeMap<ProcessId, PingReply>,
    groups: Vec<(String, Vec<ProcessId>)>,
}

impl Session {
    pub(super) fn new(
        node: &Node,
        key: String,
        name: String,
        idle_limit: Duration,
        force: bool,
    ) -> Self {
        Self {
            console: Console::new(node, &name, TIMEOUT),
            batches: BTreeMap::from([(DEFAULT_BATCH.into(), Batch::new(1))]),
            key,
            name,
            force,
            idle_limit,
            last_used: Instant::now(),
            members: BTreeMap::new(),
            groups: Vec::new(),
        }
    }

    pub(super) fn claim(&mut self, key: &str) -> Result<(), Error> {
        if key != self.key {
            return Err(Error::new(
                ErrorKind::Rejected,
                format!("the session `{}` belongs to another script", self.name),
            )
            .with_fix("export the LST_SESSION that it was started with"));
        }
        self.last_used = Instant::now();
        Ok(())
    }

    pub(super) fn has_expired(&self) -> bool {
        self.last_used.elapsed() >= self.idle_limit
    }

    pub(super) fn describe(&self) -> String {
        let (stamp, nid) = self.console.session_id();
        let Self { name, key, members, .. } = self;
        format!("{name} ID: {stamp}@{nid}, KEY: {key} FEATURES: 1 NODES: {}\n", members.len())
    }

    /// A node that cannot join is reported and left out.
    pub(super) async fn add_group(
        &mut self,
        name: String,
        lists: &[String],
        printer: &Printer,
    ) -> Result<String, Error> {
        let mut group = self.group(&name).map(<[_]>::to_vec).unwrap_or_default();
        let mut text = String::new();
        for list in lists {
            let force = self.force;
            let known: Vec<_> = self.members.values().cloned().collect();
            let join = |console: Console, target: Target| {
                let known = known.iter().find(|member| is_named(member.peer, target)).cloned();
                async move {
                    if let Some(member) = known {
                        return Ok(member);
                    }
                    let found = console.find(target).await?;
                    console.make_session(&found, force).await.map(|()| found)
                }
            };
            let mut added = false;
            for result in self.console.each(parse(list).await?, join).await {
                match result {
                    Ok(member) => {
                        added = true;
                        if !group.contains(&member.peer) {
                            group.push(member.peer);
                        }
                        self.members.insert(member.peer, member);
                    }
                    Err(error) => printer.err(format!("warning: {error}")).await,
                }
            }
            if added {
                text += &format!("{list} are added to session\n");
            }
        }
        if text.is_empty() {
            return Err(Error::new(
                ErrorKind::Rejected,
                format!("no node could be added to the group `{name}`"),
            ));
        }
        match self.groups.iter_mut().find(|(other, _)| *other == name) {
            Some((_, nodes)) => *nodes = group,
            None => self.groups.push((name, group)),
        }
        Ok(text)
    }

    pub(super) fn list_groups(&self, names: &[String]) -> Result<String, Error> {
        let mut lines = Vec::new();
        if names.is_empty() {
            lines.extend(
                (1..).zip(&self.groups).map(|(number, (name, _))| format!("{number}) {name}\n")),
            );
            lines.push(format!("Total {} groups\n", self.groups.len()));
        }
        for name in names {
            let nodes = self.group(name)?;
            lines.push(format!("Group [ {name} ]\n"));
            lines.extend(nodes.iter().map(|node| format!("\t{node}: Active\n")));
            lines.push(format!("Total {} nodes [ {name} ]\n", nodes.len()));
        }
        Ok(lines.concat())
    }

    pub(super) fn group(&self, name: &str) -> Result<&[ProcessId], Error> {
        let group = self.groups.iter().find(|(other, _)| other == name);
        group.map(|(_, nodes)| &nodes[..]).ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, format!("there is no group `{name}`"))
                .with_fix("add it with `lst add_group`")
        })
    }

    /// The nodes of a group, or those in a list of NIDs.
    pub(super) async fn resolve(&self, name: &str) -> Result<Vec<ProcessId>, Error> {
        match self.group(name) {
            Err(_) if name.contains(['@', '.']) => {}
            group => return group.map(<[_]>::to_vec),
        }
        let resolve = |target: Target| {
            let member = self.members.keys().find(|&&member| is_named(member, target)).copied();
            member.unwrap_or(ProcessId::new(target.nid, target.pid.unwrap_or(Pid::LUSTRE)))
        };
        Ok(parse(name).await?.into_iter().map(resolve).collect())
    }

    pub(super) fn nodes(&self) -> Vec<ProcessId> {
        self.members.keys().copied().collect()
    }

    pub(super) fn members<'a>(
        &'a self,
        nodes: &'a [ProcessId],
    ) -> impl Iterator<Item = &'a PingReply> + Clone {
        nodes.iter().filter_map(|node| self.members.get(node))
    }

    /// A node that does not answer forgets the session by itself.
    pub(super) async fn end(self) {
        let leave = async |console: Console, peer| console.remove_session(peer).await;
        self.console.with_timeout(FAREWELL).each(self.nodes(), leave).await;
    }
}

/// As in Lustre, an address with no network is on `tcp`.
async fn parse(list: &str) -> Result<Vec<Target>, Error> {
    let target = |named| match named {
        Named::Nid(target) => target,
        Named::Host { ip, pid } => Target { nid: Nid::new(ip, TCP), pid },
    };
    Ok(targets::parse(&[list.into()]).await?.into_iter().map(target).collect())
}

fn is_named(member: ProcessId, target: Target) -> bool {
    let by_default = [Pid::LUSTRE, Pid::FALLBACK].contains(&member.pid);
    member.nid == target.nid && target.pid.map_or(by_default, |pid| pid == member.pid)
}
