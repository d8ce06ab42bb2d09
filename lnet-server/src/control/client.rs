use std::{io, process::ExitCode, time::Duration};

use lnet_core::{Error, ErrorKind, Pid};
use lnet_kernel::Kernel;
use lnet_setup::{kernel, output};
use nix::unistd::geteuid;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};

use super::{Address, Answer, Envelope, Request, VERSION};

/// How long a node may be silent. One that is at work says so every second.
const PATIENCE: Duration = Duration::from_secs(10);

/// Takes a command's output, and returns whether it wants more.
type Out<'a> = &'a mut dyn FnMut(&str) -> Result<bool, Error>;

/// Reaches a running server. With neither field, that is this user's first server.
pub struct Client {
    /// The server's control socket.
    pub address: Option<Address>,
    /// The PID of the server's node.
    pub pid: Option<Pid>,
}

impl Client {
    /// Has the node carry out `request`, and gives its output to `out`.
    pub(crate) async fn call(&self, request: Request, out: Out<'_>) -> Result<ExitCode, Error> {
        let (address, mut stream) = self.connect()?;
        let broken = |reason: &dyn std::fmt::Display| {
            Error::new(
                ErrorKind::ConnectionLost,
                format!("the node at {address} did not finish: {reason}"),
            )
            .with_fix("read its log")
        };
        let mut line =
            serde_json::to_vec(&Envelope { version: VERSION, request }).map_err(|e| broken(&e))?;
        line.push(b'\n');
        // A node that refuses us says why, and closes without reading.
        let _ = timeout(PATIENCE, stream.write_all(&line))
            .await
            .map_err(|_| silent(&address, false))?;
        let (mut lines, mut has_started) = (BufReader::new(stream).lines(), false);
        loop {
            let line = timeout(PATIENCE, lines.next_line()).await;
            let line = line.map_err(|_| silent(&address, has_started))?.map_err(|e| broken(&e))?;
            let line = line.ok_or_else(|| broken(&"it has stopped"))?;
            match serde_json::from_str(&line).map_err(|error| broken(&error))? {
                Answer::Ready => {
                    lines.get_mut().write_all(b"\n").await.map_err(|error| broken(&error))?;
                    has_started = true;
                }
                Answer::Working => {}
                Answer::Out(text) if !out(&text)? => return Ok(ExitCode::SUCCESS),
                Answer::Out(_) => {}
                Answer::Err(text) => output::note(text),
                Answer::Exit(status) => return Ok(status.into()),
            }
        }
    }

    /// Whether a node holds the socket, even one that would refuse this user.
    pub fn is_running(&self) -> bool {
        !self.connect().is_err_and(|error| error.kind() == ErrorKind::Refused)
    }

    fn connect(&self) -> Result<(Address, UnixStream), Error> {
        let address = self.address.clone().unwrap_or_else(|| Address::default_for(self.pid));
        let open = || {
            let stream = UnixStream::from_std(address.connect()?)?;
            // Anyone can take an abstract name first.
            if self.address.is_none() && stream.peer_cred()?.uid() != geteuid().as_raw() {
                return Err(io::Error::other("another user holds that name"));
            }
            Ok(stream)
        };
        match open() {
            Ok(stream) => Ok((address, stream)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(silent(&address, false)),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Err(Error::new(ErrorKind::Rejected, format!("this user may not use {address}"))
                    .with_fix("run as the node's owner, or as root"))
            }
            Err(error) => Err(Error::new(
                ErrorKind::Refused,
                format!("no node is running at {address}: {error}"),
            )
            .with_fix("start `lnet serve` as this user, or name its socket with --control")),
        }
    }

    /// The kernel, if no server of ours is running and none was named.
    pub async fn kernel_in_place_of_server(&self) -> Result<Option<Kernel>, Error> {
        let is_named = self.address.is_some() || self.pid.is_some();
        if is_named || self.is_running() { Ok(None) } else { kernel::open().await }
    }
}

fn silent(address: &Address, has_started: bool) -> Error {
    let (outcome, then) = match has_started {
        true => ("it has the command, and a change may still apply", ", then look at its state"),
        false => ("the command was not carried out, and will not be", ""),
    };
    Error::new(ErrorKind::TimedOut, format!("the node at {address} does not answer: {outcome}"))
        .with_fix(format!("check with `ps` that `lnet serve` is not stopped or stuck{then}"))
}
