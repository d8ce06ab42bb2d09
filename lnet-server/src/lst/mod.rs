//! `lnet lst`: Lustre's `lst` commands, with a running `lnet serve` as the console.

mod arguments;
mod batch;
mod group;
mod session;
mod status;

use std::{process::ExitCode, sync::Arc, time::Duration};

use lnet_core::{Error, ErrorKind, Node};
use lnet_selftest::console::KEEPALIVE;
use lnet_setup::output;
use serde::{Deserialize, Serialize};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

use self::{arguments::Part, session::Session};
use crate::{
    Client,
    control::{self, Printer},
};

pub use arguments::Command;
#[cfg(fuzzing)]
pub(crate) use batch::fuzz;

/// Has the server carry out `command`, and prints what it says.
pub async fn run(client: &Client, command: Command) -> Result<ExitCode, Error> {
    let request = Request { key: std::env::var("LST_SESSION").unwrap_or_default(), command };
    client.call(control::Request::Lst(request), &mut |text| output::try_print(text)).await
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    /// Keeps one script's commands out of another's session.
    key: String,
    command: Command,
}

/// A node's console, which has at most one session.
#[derive(Clone)]
pub(crate) struct Lst {
    node: Node,
    session: Arc<Mutex<Option<Session>>>,
}

impl Lst {
    pub(crate) fn new(node: &Node) -> Self {
        Self { node: node.clone(), session: Arc::default() }
    }

    pub(crate) async fn handle(
        &self,
        Request { key, command }: Request,
        printer: &Printer,
    ) -> Result<(), Error> {
        let text = match command {
            Command::NewSession { timeout, force, name } => {
                self.begin(key, name, timeout, force).await?
            }
            Command::EndSession => {
                let mut slot = self.session.lock().await;
                slot.as_mut().map_or(Ok(()), |session| session.claim(&key))?;
                if let Some(session) = slot.take() {
                    session.end().await;
                }
                String::new()
            }
            // As in Lustre, it needs no key and shows it, so that a dead script's session can be ended.
            Command::ShowSession => self.any().await?.describe(),
            Command::AddGroup { name, nids } => {
                self.current(&key).await?.add_group(name, &nids, printer).await?
            }
            Command::DelGroup { name } => self.current(&key).await?.delete_group(&name).await?,
            Command::UpdateGroup(update) => {
                self.current(&key).await?.update_group(update, printer).await?
            }
            Command::ListGroup(options) => {
                self.current(&key).await?.list_groups(options, printer).await
            }
            Command::AddBatch { name } => self.current(&key).await?.add_batch(name)?,
            Command::AddTest(test) => self.current(&key).await?.add_test(test).await?,
            Command::Run { name, .. } => self.clients(&key, name, true).await?.run().await?,
            Command::Stop { force, name } => {
                self.clients(&key, name, false).await?.stop(force).await?
            }
            Command::ListBatch(options) => self.current(&key).await?.list_batches(&options)?,
            Command::Query(query) => {
                for round in 0..query.loops {
                    tokio::time::sleep(Duration::from_secs(query.delay.into()) * round.min(1))
                        .await;
                    let side = self.current(&key).await?.side(query.name.clone(), &query.part)?;
                    if !printer.out(side.query(&query).await).await {
                        break;
                    }
                }
                String::new()
            }
            Command::Stat(stat) => return status::stat(self, &key, &stat, printer).await,
            Command::ShowError { session, names } => {
                status::errors(&*self.current(&key).await?, &names, session).await?
            }
            Command::Ping(ping) => status::ping(&mut *self.current(&key).await?, &ping).await?,
        };
        printer.out(text).await;
        Ok(())
    }

    /// Keeps the session alive on its nodes, and ends it once no command has used it for too long.
    pub(crate) async fn maintain(&self) -> ! {
        loop {
            tokio::time::sleep(KEEPALIVE).await;
            let mut slot = self.session.lock().await;
            if let Some(session) = slot.take_if(|session| session.has_expired()) {
                session.end().await;
            } else if let Some((console, nodes)) =
                slot.as_ref().map(|s| (s.console.clone(), s.nodes()))
            {
                drop(slot);
                console.each(nodes, async |console, peer| console.debug(peer).await).await;
            }
        }
    }

    pub(crate) async fn end(&self) {
        if let Some(session) = self.session.lock().await.take() {
            session.end().await;
        }
    }

    async fn begin(
        &self,
        key: String,
        name: String,
        timeout: u32,
        force: bool,
    ) -> Result<String, Error> {
        let mut slot = self.session.lock().await;
        if slot.is_some() && !force {
            return Err(Error::new(
                ErrorKind::Rejected,
                "this node is already the console of a session",
            )
            .with_fix("run `lst end_session` first, or add --force"));
        }
        if let Some(previous) = slot.take() {
            previous.end().await;
        }
        let forced = if force { "Yes" } else { "No" };
        let text = format!("SESSION: {name} FEATURES: 1 TIMEOUT: {timeout} FORCE: {forced}\n");
        *slot =
            Some(Session::new(&self.node, key, name, Duration::from_secs(timeout.into()), force));
        Ok(text)
    }

    /// The clients of a batch that is about to be started or stopped.
    async fn clients(&self, key: &str, batch: String, starts: bool) -> Result<batch::Side, Error> {
        let mut session = self.current(key).await?;
        session.batch_mut(&batch)?.is_started = starts;
        session.side(batch, &Part { test: 0, server: false })
    }

    async fn current(&self, key: &str) -> Result<MappedMutexGuard<'_, Session>, Error> {
        let mut session = self.any().await?;
        session.claim(key)?;
        Ok(session)
    }

    async fn any(&self) -> Result<MappedMutexGuard<'_, Session>, Error> {
        MutexGuard::try_map(self.session.lock().await, Option::as_mut).map_err(|_| {
            Error::new(ErrorKind::Rejected, "no session exists")
                .with_fix("run `lst new_session` first")
        })
    }
}
