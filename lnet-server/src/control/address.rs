use std::{
    ffi::OsString,
    fmt, io,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            ffi::{OsStrExt, OsStringExt},
            net::{SocketAddr, UnixStream},
        },
    },
    path::{Path, PathBuf},
};

use lnet_core::Pid;
use nix::unistd::geteuid;
use socket2::{Domain, SockAddr, Socket, Type};

/// Where a control socket is: a path, or `@name` for an abstract socket.
///
/// The defaults are abstract because those belong to a network namespace, as NIDs do, and leave no
/// file behind.
#[derive(Clone)]
pub struct Address(PathBuf);

impl Address {
    /// That of this user's first server, or of a further one with this PID.
    pub(crate) fn default_for(pid: Option<Pid>) -> Self {
        let suffix = pid.map_or(String::new(), |pid| format!("-{pid}"));
        Self(format!("@lnet-{}{suffix}", geteuid()).into())
    }

    /// That of the server in this very process, by which a service manager finds it.
    pub(super) fn of_this_process() -> Self {
        Self(format!("@lnet-process-{}", std::process::id()).into())
    }

    /// Connects, but does not wait for a server whose queue is full.
    pub(super) fn connect(&self) -> io::Result<UnixStream> {
        let path = self
            .name()
            .map_or(self.0.clone().into(), |name| OsString::from_vec([b"\0", name].concat()));
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        socket.connect(&SockAddr::unix(path)?)?;
        Ok(socket.into())
    }

    pub(super) fn file(&self) -> Option<&Path> {
        self.name().is_none().then_some(&self.0)
    }

    pub(super) fn socket(&self) -> io::Result<SocketAddr> {
        self.name()
            .map_or_else(|| SocketAddr::from_pathname(&self.0), SocketAddr::from_abstract_name)
    }

    fn name(&self) -> Option<&[u8]> {
        self.0.as_os_str().as_bytes().strip_prefix(b"@")
    }
}

impl From<OsString> for Address {
    fn from(text: OsString) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
