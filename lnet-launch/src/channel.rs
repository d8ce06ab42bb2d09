//! Lines of JSON between the leader and a follower, over TCP, ssh or memory.

use std::{io, sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::Mutex,
    time::{sleep, timeout},
};

/// The longest line from a follower that has been given no large job.
pub(crate) const SHORT: u64 = 64 << 10;
pub(crate) const LONG: u64 = 1 << 30;

/// A link is silent during a run, and a host that loses power closes nothing.
const HEARTBEAT: Duration = Duration::from_secs(5);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

pub(crate) struct Channel {
    input: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    output: Arc<Mutex<dyn AsyncWrite + Send + Unpin>>,
    line: Vec<u8>,
    longest_silence: Duration,
}

impl Channel {
    fn new(
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        let (input, output) = (BufReader::new(Box::new(input) as _), Arc::new(Mutex::new(output)));
        Self { input, output, line: Vec::new(), longest_silence: Duration::MAX }
    }

    pub(crate) fn pair() -> (Self, Self) {
        let ((near_in, far_out), (far_in, near_out)) =
            (tokio::io::duplex(1 << 16), tokio::io::duplex(1 << 16));
        (Self::new(near_in, near_out), Self::new(far_in, far_out))
    }

    pub(crate) fn over_tcp(stream: TcpStream) -> io::Result<Self> {
        let keepalive =
            TcpKeepalive::new().with_time(HEARTBEAT).with_interval(HEARTBEAT).with_retries(5);
        SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
        stream.set_nodelay(true)?;
        let (input, output) = stream.into_split();
        Ok(Self::new(input, output))
    }

    /// Pipes have no keepalive, so each end sends an empty line now and then.
    pub(crate) fn over_pipes(
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        let channel = Self { longest_silence: LONGEST_SILENCE, ..Self::new(input, output) };
        let output = Arc::downgrade(&channel.output);
        tokio::spawn(async move {
            loop {
                sleep(HEARTBEAT).await;
                let Some(output) = output.upgrade() else { return };
                let _ = write(&output, b"\n").await;
            }
        });
        channel
    }

    pub(crate) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        write(&self.output, &line).await
    }

    /// Cancel-safe.
    pub(crate) async fn receive<T: DeserializeOwned>(&mut self, longest: u64) -> io::Result<T> {
        loop {
            let mut input = (&mut self.input).take(longest.saturating_sub(self.line.len() as u64));
            let read = timeout(self.longest_silence, input.read_until(b'\n', &mut self.line)).await;
            read.map_err(|_| io::Error::other("it has been silent for a minute"))??;
            match &std::mem::take(&mut self.line)[..] {
                b"" => return Err(io::Error::other("it closed the connection")),
                b"\n" => {}
                line => return Ok(serde_json::from_slice(line)?),
            }
        }
    }
}

async fn write(output: &Mutex<dyn AsyncWrite + Send + Unpin>, bytes: &[u8]) -> io::Result<()> {
    let mut output = output.lock().await;
    output.write_all(bytes).await?;
    output.flush().await
}
