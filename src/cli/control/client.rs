use std::{io, process::ExitCode};

use lnet::{Error, ErrorKind};
use nix::unistd::geteuid;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

use super::{Address, Answer, Envelope, Request, VERSION};
use crate::{arguments::Common, output};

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
    let _ = stream.write_all(&line).await;
    let mut lines = BufReader::new(stream).lines();
    while let Some(line) = lines.next_line().await.map_err(|error| broken(&error))? {
        match serde_json::from_str(&line).map_err(|error| broken(&error))? {
            Answer::Out(text) if !out(&text)? => return Ok(ExitCode::SUCCESS),
            Answer::Out(_) => {}
            Answer::Err(text) => output::note(text),
            Answer::Exit(status) => return Ok(status.into()),
        }
    }
    Err(broken(&"it has stopped"))
}

/// Whether a node holds the socket, even one that would refuse this user.
pub(crate) fn is_running(common: &Common) -> bool {
    !connect(common).is_err_and(|error| error.kind() == ErrorKind::Refused)
}

fn connect(common: &Common) -> Result<(Address, UnixStream), Error> {
    let address = common.control.clone().unwrap_or_else(|| Address::default_for(common.pid));
    let open = || {
        let stream = std::os::unix::net::UnixStream::connect_addr(&address.socket()?)?;
        stream.set_nonblocking(true)?;
        let stream = UnixStream::from_std(stream)?;
        // Anyone can take an abstract name first.
        if common.control.is_none() && stream.peer_cred()?.uid() != geteuid().as_raw() {
            return Err(io::Error::other("another user holds that name"));
        }
        Ok(stream)
    };
    match open() {
        Ok(stream) => Ok((address, stream)),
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
