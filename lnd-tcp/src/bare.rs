//! One socket with no LNet on it, for `lnet selftest --raw`. It has the driver's socket options.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use lnet_core::{Error, ErrorKind, driver::Interface};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
    time::timeout,
};

use crate::{TcpOptions, socket};

const PATIENCE: Duration = Duration::from_secs(5);

/// A port that waits for one bare connection.
pub struct Listener(TcpListener, u16);

/// One end of a bare connection.
pub struct Connection {
    stream: TcpStream,
    buffer: Vec<u8>,
}

impl Listener {
    /// Takes any free port on the interface.
    pub fn open(interface: &Interface, options: &TcpOptions) -> Result<Self, Error> {
        let listener = bound(interface, options)?.listen(1).map_err(broken)?;
        let port = listener.local_addr().map_err(broken)?.port();
        Ok(Self(listener, port))
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.1
    }

    /// Waits for a connection from `peer` that shows `token`, and closes any other.
    pub async fn accept(self, peer: IpAddr, token: u64, size: usize) -> Result<Connection, Error> {
        loop {
            let (mut stream, from) = self.0.accept().await.map_err(broken)?;
            if from.ip() == peer
                && matches!(timeout(PATIENCE, stream.read_u64()).await, Ok(Ok(shown)) if shown == token)
            {
                return Ok(Connection::new(stream, size));
            }
        }
    }
}

impl Connection {
    /// Connects from `ni` to a [`Listener`], and shows it `token`.
    pub async fn open(
        interface: &Interface,
        options: &TcpOptions,
        peer: SocketAddr,
        token: u64,
        size: usize,
    ) -> Result<Self, Error> {
        let connected = timeout(PATIENCE, bound(interface, options)?.connect(peer)).await;
        let mut stream = connected.unwrap_or_else(|late| Err(late.into())).map_err(|error| {
            Error::new(ErrorKind::Unreachable, format!("cannot connect to {peer}: {error}"))
                .with_fix("let this host reach that one's ephemeral ports")
        })?;
        stream.write_u64(token).await.map_err(broken)?;
        Ok(Self::new(stream, size))
    }

    /// Writes for `duration`, and waits until the peer has read it all. Only that end can confirm.
    pub async fn send(
        mut self,
        duration: Duration,
        _depth: usize,
        _confirm: impl Fn(u64),
    ) -> Result<(), Error> {
        let started = Instant::now();
        while started.elapsed() < duration {
            self.stream.write_all(&self.buffer).await.map_err(broken)?;
        }
        self.stream.shutdown().await.map_err(broken)?;
        self.stream.read(&mut [0]).await.map(drop).map_err(broken)
    }

    /// Reads until the sender stops, and tells `confirm` of the bytes as they arrive.
    pub async fn receive(mut self, confirm: impl Fn(u64)) -> Result<(), Error> {
        confirm(0);
        loop {
            match self.stream.read(&mut self.buffer).await.map_err(broken)? {
                0 => return Ok(()),
                count => confirm(count as u64),
            }
        }
    }

    fn new(stream: TcpStream, size: usize) -> Self {
        // Untouched pages would all be the kernel's one page of zeros, and always in the cache.
        Self { stream, buffer: vec![0x5a; size] }
    }
}

fn bound(interface: &Interface, options: &TcpOptions) -> Result<TcpSocket, Error> {
    let socket = TcpSocket::from_std_stream(socket::open(interface, options)?.into());
    // LNet gathers small messages into one write. Here the kernel has to.
    socket.set_nodelay(false).map_err(broken)?;
    socket.bind(SocketAddr::new(interface.nid().ip(), 0)).map_err(broken)?;
    Ok(socket)
}

fn broken(error: io::Error) -> Error {
    Error::new(ErrorKind::ConnectionLost, format!("the bare socket failed: {error}"))
}
