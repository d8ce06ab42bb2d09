//! Groups of nodes.

use lnet_core::{Error, ErrorKind, ProcessId, Target};

use super::{
    arguments::{ListGroup, State, UpdateGroup},
    session::{Session, parse},
};
use crate::control::Printer;

pub(super) const COUNTS_HEADING: &str = "\tACTIVE\tBUSY\tDOWN\tUNKNOWN\tTOTAL\n";
const STATES: [State; 4] = [State::Active, State::Busy, State::Down, State::Unknown];

impl Session {
    /// As in Lustre, a node that cannot join fails the command and stays in the group, unless none joined.
    pub(super) async fn add_group(
        &mut self,
        name: String,
        lists: &[String],
        printer: &Printer,
    ) -> Result<String, Error> {
        self.refuse_if_used(&name)?;
        let mut parsed = Vec::new();
        for list in lists {
            parsed.push((list, parse(list).await?));
        }
        let (mut group, mut failures) =
            (self.group(&name).map(<[_]>::to_vec).unwrap_or_default(), Vec::new());
        for (list, targets) in parsed {
            let earlier = failures.len();
            for (node, result) in self.invite(targets).await {
                group.extend((!group.contains(&node)).then_some(node));
                failures.extend(result.err());
            }
            if failures.len() == earlier {
                printer.out(format!("{list} are added to session\n")).await;
            }
        }
        let is_kept = group.iter().any(|&node| self.state(node) == State::Active);
        match self.groups.iter_mut().find(|(other, _)| *other == name) {
            Some((_, nodes)) => *nodes = group,
            None => self.groups.extend(is_kept.then(|| (name.clone(), group))),
        }
        self.dismiss_ungrouped().await;
        report(&name, failures, printer).await
    }

    pub(super) async fn delete_group(&mut self, name: &str) -> Result<String, Error> {
        self.group(name)?;
        self.refuse_if_used(name)?;
        self.groups.retain(|(other, _)| other != name);
        self.dismiss_ungrouped().await;
        Ok("Group is deleted\n".into())
    }

    pub(super) async fn update_group(
        &mut self,
        update: UpdateGroup,
        printer: &Printer,
    ) -> Result<String, Error> {
        let UpdateGroup { refresh, clean, remove, name } = update;
        let (mut nodes, mut failures) = (self.group(&name)?.to_vec(), Vec::new());
        self.refuse_if_used(&name)?;
        if refresh {
            // One that has never answered may turn out to have the other well-known PID.
            let target = |&node: &ProcessId| Target {
                nid: node.nid,
                pid: Some(node.pid).filter(|&pid| pid != lnet_core::Pid::LUSTRE),
            };
            let results = self.invite(nodes.iter().map(target).collect()).await;
            nodes = results.iter().map(|&(node, _)| node).collect();
            failures.extend(results.into_iter().filter_map(|(_, result)| result.err()));
        }
        if let Some(list) = remove {
            let unwanted = self.resolve(&list).await?;
            nodes.retain(|node| !unwanted.contains(node));
        }
        if let Some(unwanted) = clean {
            let is_meant =
                |state| state == unwanted || (unwanted == State::Invalid && state != State::Active);
            nodes.retain(|&node| !is_meant(self.state(node)));
        }
        self.groups.retain_mut(|(other, members)| {
            if *other == name {
                members.clone_from(&nodes);
            }
            !members.is_empty()
        });
        self.dismiss_ungrouped().await;
        report(&name, failures, printer).await
    }

    /// As in Lustre, a group that does not exist does not fail the command.
    pub(super) async fn list_groups(&self, options: ListGroup, printer: &Printer) -> String {
        let ListGroup { active, busy, down, unknown, all, names } = options;
        if names.is_empty() {
            return numbered(self.groups.iter().map(|(name, _)| name), "groups");
        }
        let wanted = [active, busy, down, unknown].map(|wanted| wanted || all);
        let lists_nodes = wanted.contains(&true);
        let is_wanted =
            |state| STATES.iter().zip(wanted).any(|(&known, wanted)| wanted && known == state);
        let mut text = String::from(if lists_nodes { "" } else { COUNTS_HEADING });
        for name in names {
            match self.group(&name) {
                Ok(nodes) if lists_nodes => {
                    text += &format!(
                        "Group [ {name} ]\n{} [ {name} ]\n",
                        self.list_nodes(nodes, is_wanted)
                    );
                }
                Ok(nodes) => text += &format!("{}\t{name}\n", self.count_nodes(nodes)),
                Err(error) => printer.err(format!("warning: {}", error.cause())).await,
            }
        }
        text
    }

    /// The columns under [`COUNTS_HEADING`].
    pub(super) fn count_nodes(&self, nodes: &[ProcessId]) -> String {
        let count = |state| nodes.iter().filter(|&&node| self.state(node) == state).count();
        STATES
            .map(count)
            .into_iter()
            .chain([nodes.len()])
            .map(|count| format!("\t{count}"))
            .collect()
    }

    /// A line for each node in a wanted state, and then their total with no end of line.
    pub(super) fn list_nodes(
        &self,
        nodes: &[ProcessId],
        is_wanted: impl Fn(State) -> bool,
    ) -> String {
        let listed = nodes
            .iter()
            .map(|&node| (node, self.state(node)))
            .filter(|&(_, state)| is_wanted(state));
        let lines: Vec<_> = listed.map(|(node, state)| format!("\t{node}: {state:?}\n")).collect();
        format!("{}Total {} nodes", lines.concat(), lines.len())
    }

    fn refuse_if_used(&self, name: &str) -> Result<(), Error> {
        if self.batches.iter().any(|batch| batch.uses(name)) {
            return Err(Error::new(ErrorKind::Rejected, format!("a test uses the group `{name}`"))
                .with_fix("change a group before `lst add_test`, or make another"));
        }
        Ok(())
    }
}

pub(super) fn numbered<'a>(names: impl ExactSizeIterator<Item = &'a String>, noun: &str) -> String {
    let total = format!("Total {} {noun}\n", names.len());
    (1..).zip(names).map(|(number, name)| format!("{number}) {name}\n")).chain([total]).collect()
}

async fn report(name: &str, failures: Vec<Error>, printer: &Printer) -> Result<String, Error> {
    for failure in &failures {
        printer.err(failure.to_string()).await;
    }
    if failures.is_empty() {
        return Ok(String::new());
    }
    Err(Error::new(
        ErrorKind::Rejected,
        format!("{} of the nodes of `{name}` could not join the session", failures.len()),
    )
    .with_fix(format!(
        "fix them, or go on without them after `lst update_group {name} --clean invalid`"
    )))
}
