//! A console's session, and the nodes in it.

use std::{collections::BTreeMap, time::Duration};

use lnet_core::{Error, ErrorKind, Nid, Node, Pid, PingReply, ProcessId, Target};
use lnet_selftest::console::{Console, Presence};
use lnet_setup::{
    host::TCP,
    targets::{self, Named},
};
use tokio::time::Instant;

use super::{
    arguments::{DEFAULT_BATCH, State},
    batch::Batch,
};

const TIMEOUT: Duration = Duration::from_secs(30);
const FAREWELL: Duration = Duration::from_secs(5);

pub(super) struct Session {
    pub(super) console: Console,
    pub(super) batches: Vec<Batch>,
    key: String,
    name: String,
    force: bool,
    idle_limit: Duration,
    last_used: Instant,
    /// Every node of a group, once.
    members: BTreeMap<ProcessId, Member>,
    pub(super) groups: Vec<(String, Vec<ProcessId>)>,
}

#[derive(Clone)]
struct Member {
    state: State,
    /// `None` if it has never answered.
    found: Option<PingReply>,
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
            batches: vec![Batch::new(DEFAULT_BATCH.into(), 1)],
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
            .with_fix("export the LST_SESSION that it was started with, which `lst show_session` gives as KEY"));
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

    /// Invites the nodes that are not active yet. Each becomes a member, even one that cannot join.
    pub(super) async fn invite(
        &mut self,
        targets: Vec<Target>,
    ) -> Vec<(ProcessId, Result<(), Error>)> {
        let force = self.force;
        let join = |console: Console, target: Target| {
            let known = self.members.iter().find(|(id, _)| is_named(**id, target));
            let known = known.map(|(&id, member)| (id, member.clone()));
            async move {
                match known {
                    Some((id, member)) if member.state == State::Active => (id, member, Ok(())),
                    _ => join(&console, target, force).await,
                }
            }
        };
        let results = self.console.each(targets, join).await;
        let record = |(id, member, result)| {
            self.members.insert(id, member);
            (id, result)
        };
        results.into_iter().map(record).collect()
    }

    /// Ends the session on the nodes that are no longer in any group.
    pub(super) async fn dismiss_ungrouped(&mut self) {
        let is_ungrouped = |id: &ProcessId, _: &mut Member| {
            self.groups.iter().all(|(_, nodes)| !nodes.contains(id))
        };
        let leavers = self
            .members
            .extract_if(.., is_ungrouped)
            .filter(|(_, member)| member.state == State::Active);
        let leavers: Vec<_> = leavers.map(|(id, _)| id).collect();
        self.leave(leavers).await;
    }

    pub(super) fn state(&self, node: ProcessId) -> State {
        self.members.get(&node).map_or(State::Unknown, |member| member.state)
    }

    pub(super) fn set_state(&mut self, node: ProcessId, state: State) {
        self.members.entry(node).and_modify(|member| member.state = state);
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
        nodes.iter().filter_map(|node| self.members.get(node)?.found.as_ref())
    }

    /// A node that does not answer forgets the session by itself.
    pub(super) async fn end(self) {
        self.leave(self.nodes()).await;
    }

    async fn leave(&self, nodes: Vec<ProcessId>) {
        let leave = async |console: Console, peer| console.remove_session(peer).await;
        self.console.with_timeout(FAREWELL).each(nodes, leave).await;
    }
}

async fn join(
    console: &Console,
    target: Target,
    force: bool,
) -> (ProcessId, Member, Result<(), Error>) {
    let found = match console.find(target).await {
        Ok(found) => found,
        Err(error) => {
            let id = ProcessId::new(target.nid, target.pid.unwrap_or(Pid::LUSTRE));
            return (id, Member { state: State::Down, found: None }, Err(error));
        }
    };
    let result = console.make_session(&found, force).await;
    let state = match &result {
        Ok(()) => State::Active,
        Err(error) if error.kind() == ErrorKind::Rejected => {
            State::of(&console.debug(found.peer).await)
        }
        Err(_) => State::Down,
    };
    (found.peer, Member { state, found: Some(found) }, result)
}

impl State {
    pub(super) fn of(presence: &Result<Option<Presence>, Error>) -> Self {
        match presence {
            Ok(Some(Presence { ours: true, .. })) => Self::Active,
            Ok(Some(_)) => Self::Busy,
            Ok(None) => Self::Unknown,
            Err(_) => Self::Down,
        }
    }
}

/// As in Lustre, an address with no network is on `tcp`.
pub(super) async fn parse(list: &str) -> Result<Vec<Target>, Error> {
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
