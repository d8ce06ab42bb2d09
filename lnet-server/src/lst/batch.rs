//! Batches, and the tests in them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use lnet_core::{Error, ErrorKind, ProcessId};
use lnet_selftest::{
    Check, Test,
    console::{BatchAction, Console, TestSpec, Work, check_kernels},
};
use lnet_setup::units;
use tokio::time::{Instant, sleep};

use super::{
    arguments::{AddTest, ListBatch, Part, Query, State},
    group::{COUNTS_HEADING, numbered},
    session::Session,
};

/// A little more than a test node gives one operation.
const STOP_LIMIT: Duration = Duration::from_secs(80);

/// The numbers by which Lustre shows a batch that is idle, and one that was started.
const BATCH_STATES: [u32; 2] = [176, 177];

pub(super) struct Batch {
    name: String,
    id: u64,
    tests: Vec<Added>,
    pub(super) is_started: bool,
}

struct Added {
    work: Work,
    loops: i32,
    concurrency: u32,
    /// These two are the clients' and the servers'.
    groups: [String; 2],
    nodes: [Vec<ProcessId>; 2],
}

impl Batch {
    pub(super) fn new(name: String, id: u64) -> Self {
        Self { name, id, tests: Vec::new(), is_started: false }
    }

    pub(super) fn uses(&self, group: &str) -> bool {
        self.tests.iter().flat_map(|test| &test.groups).any(|name| name == group)
    }

    /// The nodes of one side of the batch, or of one of its tests.
    pub(super) fn nodes(&self, &Part { test, server }: &Part) -> Result<Vec<ProcessId>, Error> {
        let tests = match (test as usize).checked_sub(1) {
            None => &self.tests[..],
            Some(index) => self.tests.get(index..=index).ok_or_else(|| {
                invalid(
                    format!("the batch `{}` has no test {test}", self.name),
                    "`lst list_batch` lists its tests",
                )
            })?,
        };
        let nodes: BTreeSet<_> =
            tests.iter().flat_map(|test| &test.nodes[usize::from(server)]).collect();
        Ok(nodes.into_iter().copied().collect())
    }
}

impl Session {
    pub(super) fn add_batch(&mut self, name: String) -> Result<String, Error> {
        if self.batch(&name).is_ok() {
            return Err(invalid(
                format!("the batch `{name}` already exists"),
                "choose another name",
            ));
        }
        self.batches.push(Batch::new(name, self.batches.len() as u64 + 1));
        Ok(String::new())
    }

    pub(super) fn list_batches(&self, options: &ListBatch) -> Result<String, Error> {
        let &ListBatch { ref part, active, invalid, all, ref name } = options;
        let Some(name) = name else {
            return Ok(numbered(self.batches.iter().map(|batch| &batch.name), "batches"));
        };
        let batch = self.batch(name)?;
        if active || invalid || all {
            let is_wanted = |state| all || if state == State::Active { active } else { invalid };
            return Ok(self.list_nodes(&batch.nodes(part)?, is_wanted) + "\n");
        }
        let describe = |test: u32| {
            let [clients, servers] =
                [false, true].map(|server| batch.nodes(&Part { test, server }));
            let (clients, servers) = (self.count_nodes(&clients?), self.count_nodes(&servers?));
            let heading = match (test as usize).checked_sub(1).map(|index| &batch.tests[index]) {
                Some(Added { work, loops, concurrency, .. }) => {
                    let kind = if work.test == Test::Ping { "ping" } else { "brw" };
                    format!("\tTest {test}({kind}) (loop: {loops}, concurrency: {concurrency})")
                }
                None => format!(
                    "Batch: {name} Tests: {} State: {}",
                    batch.tests.len(),
                    BATCH_STATES[usize::from(batch.is_started)]
                ),
            };
            Ok(format!("{heading}\n{COUNTS_HEADING}client{clients}\nserver{servers}\n"))
        };
        (part.test..=if part.test == 0 { batch.tests.len() as u32 } else { part.test })
            .map(describe)
            .collect()
    }

    pub(super) async fn add_test(&mut self, test: AddTest) -> Result<String, Error> {
        let (clients, servers) = (self.group(&test.from)?.to_vec(), self.group(&test.to)?.to_vec());
        if let Some(node) =
            clients.iter().chain(&servers).find(|&&node| self.state(node) != State::Active)
        {
            return Err(Error::new(ErrorKind::Rejected, format!("{node} is not in the session"))
                .with_fix(
                    "run `lst update_group` on its group, with --refresh or --clean invalid",
                ));
        }
        let work = parse_work(&test.test)?;
        let loops = match test.loops {
            -1 => None,
            1.. => Some(test.loops as u32),
            _ => {
                return Err(invalid(
                    format!("--loop {} is not a count", test.loops),
                    "use -1, or 1 or more",
                ));
            }
        };
        let lists = distribute(&test.distribute, clients.len(), &servers)?;
        check_kernels(self.members(&clients).chain(self.members(&servers)), [work])?;
        let spec = TestSpec {
            batch: self.batch(&test.batch)?.id,
            work,
            concurrency: test.concurrency,
            loops,
        };

        let count = clients.len();
        let serve = |console: Console, peer| async move {
            console.add_server_test(peer, spec, count).await
        };
        self.console.all(servers.clone(), serve).await?;
        let load = |console: Console, (peer, list): (_, Vec<_>)| async move {
            console.add_client_test(peer, spec, &list).await
        };
        let results = self.console.each(clients.iter().copied().zip(lists), load).await;
        // A client that took the test runs it with the batch, whatever the others did.
        let clients =
            clients.iter().zip(&results).filter(|(_, added)| added.is_ok()).map(|(&peer, _)| peer);
        let (groups, nodes) = ([test.from, test.to], [clients.collect(), servers]);
        self.batch_mut(&test.batch)?.tests.push(Added {
            work,
            loops: test.loops,
            concurrency: test.concurrency,
            groups,
            nodes,
        });
        results.into_iter().collect::<Result<(), _>>()?;
        Ok("Test was added successfully\n".into())
    }

    /// Some nodes of a batch, apart from the session, which other commands may need meanwhile.
    pub(super) fn side(&self, name: String, part: &Part) -> Result<Side, Error> {
        let batch = self.batch(&name)?;
        let nodes = batch.nodes(part)?.into_iter().map(|node| (node, self.state(node))).collect();
        Ok(Side { console: self.console.clone(), name, id: batch.id, nodes })
    }

    pub(super) fn batch(&self, name: &str) -> Result<&Batch, Error> {
        self.batches.iter().find(|batch| batch.name == name).ok_or_else(|| no_batch(name))
    }

    pub(super) fn batch_mut(&mut self, name: &str) -> Result<&mut Batch, Error> {
        self.batches.iter_mut().find(|batch| batch.name == name).ok_or_else(|| no_batch(name))
    }
}

fn no_batch(name: &str) -> Error {
    invalid(format!("there is no batch `{name}`"), "add it with `lst add_batch`")
}

pub(super) struct Side {
    console: Console,
    name: String,
    id: u64,
    nodes: BTreeMap<ProcessId, State>,
}

impl Side {
    pub(super) async fn run(&self) -> Result<String, Error> {
        let name = &self.name;
        if self.tell(BatchAction::Run).await?.is_empty() {
            return Err(invalid(
                format!("the batch `{name}` has no tests"),
                "add one with `lst add_test`",
            ));
        }
        Ok(format!("{name} is running now\n"))
    }

    pub(super) async fn stop(&self, abort: bool) -> Result<String, Error> {
        self.tell(BatchAction::Stop { abort }).await?;
        let give_up = Instant::now() + STOP_LIMIT;
        while self.is_running().await? {
            if Instant::now() >= give_up {
                let cause = format!("the batch `{}` is still running", self.name);
                return Err(Error::new(ErrorKind::TimedOut, cause).with_fix("stop it with --force"));
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok("Batch is stopped\n".into())
    }

    pub(super) async fn query(&self, options: &Query) -> String {
        let &Query { part: Part { test, .. }, timeout, active, idle, error, all, .. } = options;
        let (id, console) =
            (self.id, self.console.with_timeout(Duration::from_secs(timeout.into())));
        let ask = |console: Console, &peer| async move {
            console.batch(peer, id, BatchAction::Query { test }).await
        };
        let answers = console.each(self.nodes.keys(), ask).await;
        if active || idle || error || all {
            let line = |((node, state), answer): (_, Result<u32, Error>)| {
                let (is_wanted, words) = match answer {
                    Ok(0) => (idle, "Idle".into()),
                    Ok(_) => (active, "Running".into()),
                    Err(failure) => (error, failure.cause().to_owned()),
                };
                (is_wanted || all).then(|| format!("{node} [{state:?}]: {words}\n"))
            };
            let lines = self.nodes.iter().zip(answers).filter_map(line).collect();
            return if self.nodes.is_empty() { "Batch or test is empty\n".into() } else { lines };
        }
        let count = |is_it: fn(&Result<u32, Error>) -> bool| {
            answers.iter().filter(|answer| is_it(answer)).count()
        };
        let (stopped, running) =
            (count(|it| matches!(it, Ok(0))), count(|it| matches!(it, Ok(1..))));
        let failed =
            count(|it| it.as_ref().is_err_and(|error| error.kind() == ErrorKind::Rejected));
        let counts = format!("stopped: {stopped} , running: {running}, failed: {failed}");
        let summary = match (answers.len() - stopped - running - failed, stopped, running, failed) {
            (0, _, 0, 0) => "is stopped".into(),
            (0, 0, _, 0) => "is running".into(),
            (0, ..) => counts,
            (silent, ..) => format!("{silent} of {} nodes are unknown, {counts}", answers.len()),
        };
        format!("{} [{test}] {summary}\n", self.name)
    }

    async fn is_running(&self) -> Result<bool, Error> {
        Ok(self.tell(BatchAction::Query { test: 0 }).await?.iter().any(|&active| active > 0))
    }

    async fn tell(&self, action: BatchAction) -> Result<Vec<u32>, Error> {
        let id = self.id;
        let ask = |console: Console, peer| async move { console.batch(peer, id, action).await };
        self.console.all(self.nodes.keys().copied(), ask).await
    }
}

fn parse_work(words: &[String]) -> Result<Work, Error> {
    let words: Vec<_> = words.iter().map(|word| word.to_ascii_lowercase()).collect();
    let wrong = |word: &str| {
        invalid(
            format!("`{word}` is not part of a test"),
            "write `ping`, or `brw write size=1M check=full`",
        )
    };
    let mut work = Work { test: Test::Read, size: 4096, check: Check::None };
    match &words[..] {
        // A ping's size means nothing to Lustre either.
        [kind, ..] if kind == "ping" => return Ok(Work::PING),
        [kind, ..] if kind == "brw" => {}
        _ => return Err(wrong(&words.join(" "))),
    }
    for word in &words[1..] {
        match word.split_once('=').unwrap_or((word, "")) {
            ("read" | "r", "") => work.test = Test::Read,
            ("write" | "w", "") => work.test = Test::Write,
            ("check" | "c", mode) => work.check = mode.parse()?,
            ("size" | "s", size) => {
                work.size = units::size(size)
                    .map_err(|fix| invalid(format!("`{size}` is not a size"), &fix))?;
            }
            ("off", "0") => {}
            ("off", _) => {
                let cause = format!(
                    "`{word}` is not supported, because an offset can halt a Lustre 2.17 client"
                );
                return Err(invalid(cause, "leave it out"));
            }
            _ => return Err(wrong(word)),
        }
    }
    Ok(work)
}

/// Each client's servers.
fn distribute<T: Copy>(ratio: &str, clients: usize, servers: &[T]) -> Result<Vec<Vec<T>>, Error> {
    let numbers =
        ratio.split_once(':').and_then(|(left, right)| left.parse().ok().zip(right.parse().ok()));
    let (share, span): (usize, usize) = numbers
        .filter(|&(share, span)| share > 0 && (1..=servers.len()).contains(&span))
        .ok_or_else(|| {
            let cause = format!("--distribute {ratio} does not fit {} servers", servers.len());
            invalid(cause, "write CLIENTS:SERVERS, with no more servers than the group has")
        })?;
    let list = |client: usize| {
        (0..span).map(|step| servers[(client / share * span + step) % servers.len()]).collect()
    };
    Ok((0..clients).map(list).collect())
}

fn invalid(cause: String, fix: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, cause).with_fix(fix)
}

#[cfg(fuzzing)]
pub(crate) fn fuzz(text: &str) {
    if let Ok(work) = parse_work(&text.split(' ').map(Into::into).collect::<Vec<_>>()) {
        assert!(work.size <= lnet_core::MAX_PAYLOAD);
    }
    if let Ok(lists) = distribute(text, 5, &[1, 2, 3]) {
        assert!(lists.len() == 5 && lists.iter().all(|servers| (1..=3).contains(&servers.len())));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_share_servers_as_in_lustre() {
        let lists = |ratio| distribute(ratio, 5, &[1, 2, 3]);
        assert_eq!(lists("1:1").unwrap(), [[1], [2], [3], [1], [2]]);
        assert_eq!(lists("2:2").unwrap(), [[1, 2], [1, 2], [3, 1], [3, 1], [2, 3]]);
        assert!(["1:4", "0:1", "1", "a:b"].iter().all(|ratio| lists(ratio).is_err()));
    }

    #[test]
    fn a_test_is_read_in_long_and_short_forms() {
        let work = |text: &str| parse_work(&text.split(' ').map(String::from).collect::<Vec<_>>());
        let write = Work { test: Test::Write, size: 1 << 20, check: Check::Full };
        assert_eq!(work("brw WRITE check=full size=1M").unwrap(), write);
        assert_eq!(work("brw w c=full s=1024k off=0").unwrap(), write);
        assert_eq!(work("brw").unwrap(), Work { test: Test::Read, size: 4096, check: Check::None });
        assert!(
            ["bulk", "brw size=2M", "brw wirte", "brw off=8"]
                .iter()
                .all(|text| work(text).is_err())
        );
    }
}
