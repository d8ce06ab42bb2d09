//! Running the `lnet` command from a test.

#![allow(dead_code)]

use std::{
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    process::{Child, Command, Output, Stdio},
};

use nix::{
    sys::signal::{SigHandler, Signal, kill, signal},
    unistd::Pid,
};
use serde_json::Value;

pub(crate) fn lnet(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lnet"));
    command.args(arguments.split(' ')).env_remove("LNET_CONFIG").env_remove("RUST_LOG");
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub(crate) fn document(output: &Output, status: i32) -> Value {
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

pub(crate) fn free_port() -> u16 {
    lnet::testing::free_pid().get() as u16
}

/// A process that does not outlive its test.
pub(crate) struct Running(pub(crate) Option<Child>);

impl Running {
    /// Starts a server, and returns it with its two lines.
    pub(crate) fn server(arguments: &str) -> (Self, Vec<String>) {
        let mut child = lnet(&format!("serve {arguments}")).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        (Self(Some(child)), lines.take(2).map(Result::unwrap).collect())
    }

    /// Starts a selftest, and waits for its first line of progress.
    pub(crate) fn selftest(arguments: &str) -> Self {
        let mut command = lnet(&format!("selftest --json --duration 10m {arguments}"));
        // The tests may run under `nohup`, which the command would honour.
        // SAFETY: `signal` may be called between `fork` and `exec`, and this installs no handler.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(|| Ok(signal(Signal::SIGHUP, SigHandler::SigDfl).map(drop)?));
        }
        let mut child = command.spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.starts_with("run 1 of "), "{line}");
        Self(Some(child))
    }

    pub(crate) fn signal(self, signal: Signal) -> Output {
        kill(Pid::from_raw(self.0.as_ref().unwrap().id() as i32), signal).unwrap();
        self.wait()
    }

    pub(crate) fn wait(mut self) -> Output {
        self.0.take().unwrap().wait_with_output().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
