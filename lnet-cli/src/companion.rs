//! The second process that a selftest with no target measures against.

use std::{io, process::Stdio, time::Duration};

use lnet_core::{Error, ErrorKind, Pid, driver::Interface};
use lnet_setup::{Setup, networks_value};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::timeout,
};

const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct Companion {
    child: Child,
    pub(crate) pid: Pid,
}

impl Companion {
    pub(crate) async fn start(setup: &Setup, nis: &[Interface]) -> Result<Self, Error> {
        let mut command = Command::new(std::env::current_exe().map_err(cannot_start)?);
        command.args(["serve", "--companion", "--json"]);
        // Networks that the files name come with their tunables, which this option would drop.
        if setup.configured.is_none() || setup.options.networks.is_some() {
            command.args(["--networks", &networks_value(nis)]);
        }
        command.args(setup.tests_shm.then_some("--with-shm"));
        command.args(setup.busy_poll.then_some("--busy-poll"));
        command.args(setup.options.parameters.iter().flat_map(|option| ["--option", option]));
        for file in &setup.options.files {
            if !file.is_file() && !file.is_dir() {
                let cause =
                    format!("{} can be read only once, and two processes need it", file.display());
                return Err(
                    Error::new(ErrorKind::InvalidInput, cause).with_fix("save it to a file")
                );
            }
            command.arg("--config").arg(file);
        }
        // In a group of its own it outlives a Ctrl-C, and can still report its CPU time.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().map_err(cannot_start)?;

        let mut line = String::new();
        if let Some(stdout) = child.stdout.take() {
            let _ = timeout(PATIENCE, BufReader::new(stdout).read_line(&mut line)).await;
        }
        let ready: Option<serde_json::Value> = serde_json::from_str(&line).ok();
        let pid = ready.and_then(|ready| ready["pid"].as_u64()?.try_into().ok());
        let pid = pid.ok_or_else(|| cannot_start(io::Error::other("it never became ready")))?;
        Ok(Self { child, pid: Pid::new(pid) })
    }

    pub(crate) async fn stop(mut self) {
        // Waiting closes its standard input first.
        let _ = timeout(Duration::from_secs(3), self.child.wait()).await;
    }
}

/// In the companion: ends when the selftest has, however that came about.
pub(crate) async fn orphaned() {
    let _ = tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await;
}

fn cannot_start(error: io::Error) -> Error {
    Error::new(ErrorKind::Exhausted, format!("cannot start the second process: {error}"))
        .with_fix("start `lnet serve` yourself, and name it with --to")
}
