use std::{io, process::ExitCode, time::Duration};

use lnet_core::{Error, ErrorKind};
use lnet_kernel::Kernel;
use lnet_setup::kernel;
use nix::unistd::geteuid;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};

use super::{Address, Answer, Envelope, Request, VERSION};
use crate::{arguments::Common, output};

/// How long a node may be silent. One that is at work says so every second.
const PATIENCE: Duration = Duration::from_secs(10);

/// Has the running node carry out `request`, and prints what it says.
pub(crate) async fn call(common: &Common, request: Request) -> Result<ExitCode, Error> {
    call_into(common, request, |text| output::try_print(text)).await
}

/// Gives the node's output to `out`, which returns whether it wants more.
pub(crate) async fn call_into(
    common: &Common,
    request: Request,
    mut out: impl FnMut(&str) -> Result<bool, Error>,
) -> Result<ExitCode, Error> {
    let (address, mut stream) = connect(common)?;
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
    let _ =
        timeout(PATIENCE, stream.write_all(&line)).await.map_err(|_| silent(&address, false))?;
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

fn silent(address: &Address, has_started: bool) -> Error {
    let (outcome, then) = match has_started {
        true => ("it has the command, and a change may still apply", ", then look at its state"),
        false => ("the command was not carried out, and will not be", ""),
    };
    Error::new(ErrorKind::TimedOut, format!("the node at {address} does not answer: {outcome}"))
        .with_fix(format!("check with `ps` that `lnet serve` is not stopped or stuck{then}"))
}

/// Whether a node holds the socket, even one that would refuse this user.
pub(crate) fn is_running(common: &Common) -> bool {
    !connect(common).is_err_and(|error| error.kind() == ErrorKind::Refused)
}

fn connect(common: &Common) -> Result<(Address, UnixStream), Error> {
    let address = common.control.clone().unwrap_or_else(|| Address::default_for(common.pid));
    let open = || {
        let stream = UnixStream::from_std(address.connect()?)?;
        // Anyone can take an abstract name first.
        if common.control.is_none() && stream.peer_cred()?.uid() != geteuid().as_raw() {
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
        Err(error) => {
            Err(Error::new(ErrorKind::Refused, format!("no node is running at {address}: {error}"))
                .with_fix("start `lnet serve` as this user, or name its socket with --control"))
        }
    }
}

/// The kernel, if no server of ours is running and none was named.
pub(crate) async fn kernel_in_place_of_server(common: &Common) -> Result<Option<Kernel>, Error> {
    let is_named = common.control.is_some() || common.pid.is_some();
    if is_named || is_running(common) { Ok(None) } else { kernel::open().await }
}
