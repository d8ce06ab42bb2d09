//! Batches, and the tests in them.

use std::{collections::BTreeSet, time::Duration};

use lnet::{
    Error, ErrorKind, ProcessId,
    selftest::{
        Check, Test,
        console::{BatchAction, Console, TestSpec, Work, check_kernels},
    },
};
use tokio::time::{Instant, sleep};

use super::{arguments::AddTest, session::Session};
use crate::{control::Printer, units};

/// A little more than a test node gives one operation.
const STOP_LIMIT: Duration = Duration::from_secs(80);

pub(super) struct Batch {
    id: u64,
    pub(super) clients: BTreeSet<ProcessId>,
    pub(super) servers: BTreeSet<ProcessId>,
}

impl Batch {
    pub(super) fn new(id: u64) -> Self {
        Self { id, clients: BTreeSet::new(), servers: BTreeSet::new() }
    }
}

impl Session {
    pub(super) fn add_batch(&mut self, name: String) -> Result<String, Error> {
        if self.batches.contains_key(&name) {
            return Err(invalid(
                format!("the batch `{name}` already exists"),
                "choose another name",
            ));
        }
        self.batches.insert(name, Batch::new(self.batches.len() as u64 + 1));
        Ok(String::new())
    }

    pub(super) async fn add_test(
        &mut self,
        test: AddTest,
        printer: &Printer,
    ) -> Result<String, Error> {
        let (clients, servers) = (self.group(&test.from)?.to_vec(), self.group(&test.to)?.to_vec());
        let (work, offset) = parse_work(&test.test)?;
        if offset {
            printer
                .err("warning: off= has no effect, because an offset can halt a Lustre 2.17 client")
                .await;
        }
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
        if let Some(batch) = self.batches.get_mut(&test.batch) {
            // A client that took the test runs it with the batch, whatever the others did.
            batch.clients.extend(
                clients
                    .iter()
                    .zip(&results)
                    .filter(|(_, added)| added.is_ok())
                    .map(|(&peer, _)| peer),
            );
            batch.servers.extend(servers);
        }
        results.into_iter().collect::<Result<(), _>>()?;
        Ok("Test was added successfully\n".into())
    }

    /// The batch's clients, apart from the session, which other commands may need meanwhile.
    pub(super) fn clients(&self, name: String) -> Result<Clients, Error> {
        let Batch { id, ref clients, .. } = *self.batch(&name)?;
        Ok(Clients { console: self.console.clone(), name, id, nodes: clients.clone() })
    }

    pub(super) fn batch(&self, name: &str) -> Result<&Batch, Error> {
        let missing =
            || invalid(format!("there is no batch `{name}`"), "add it with `lst add_batch`");
        self.batches.get(name).ok_or_else(missing)
    }
}

pub(super) struct Clients {
    console: Console,
    name: String,
    id: u64,
    nodes: BTreeSet<ProcessId>,
}

impl Clients {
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

    pub(super) async fn query(&self) -> Result<String, Error> {
        let state = if self.is_running().await? { "running" } else { "stopped" };
        Ok(format!("{} [0] is {state}\n", self.name))
    }

    async fn is_running(&self) -> Result<bool, Error> {
        Ok(self.tell(BatchAction::Query { test: 0 }).await?.iter().any(|&active| active > 0))
    }

    async fn tell(&self, action: BatchAction) -> Result<Vec<u32>, Error> {
        let id = self.id;
        let ask = |console: Console, peer| async move { console.batch(peer, id, action).await };
        self.console.all(self.nodes.clone(), ask).await
    }
}

/// The work, and whether an offset was asked for.
fn parse_work(words: &[String]) -> Result<(Work, bool), Error> {
    let words: Vec<_> = words.iter().map(|word| word.to_ascii_lowercase()).collect();
    let wrong = |word: &str| {
        invalid(
            format!("`{word}` is not part of a test"),
            "write `ping`, or `brw write size=1M check=full`",
        )
    };
    let (mut work, mut offset) = (Work { test: Test::Read, size: 4096, check: Check::None }, false);
    match &words[..] {
        // A ping's size means nothing to Lustre either.
        [kind, ..] if kind == "ping" => return Ok((Work::PING, false)),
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
            ("off", bytes) => offset = bytes != "0",
            _ => return Err(wrong(word)),
        }
    }
    Ok((work, offset))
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
    if let Ok((work, _)) = parse_work(&text.split(' ').map(Into::into).collect::<Vec<_>>()) {
        assert!(work.size <= lnet::MAX_PAYLOAD);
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
        assert_eq!(work("brw WRITE check=full size=1M").unwrap(), (write, false));
        assert_eq!(work("brw w c=full s=1024k off=8").unwrap(), (write, true));
        assert_eq!(
            work("brw").unwrap().0,
            Work { test: Test::Read, size: 4096, check: Check::None }
        );
        assert!(["bulk", "brw size=2M", "brw wirte"].iter().all(|text| work(text).is_err()));
    }
}
