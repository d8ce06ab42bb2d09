//! What rank 0 and another rank say to each other: lines of JSON, over the management network.

use std::{io, net::IpAddr, time::Duration};

use lnet::selftest::survey::Report;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::{
    fabric::{Fabric, Offer},
    slurm::Step,
};

/// Rank 0 speaks first, so that nothing is sent to a stranger who holds the port.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Greeting {
    lnet_survey: u32,
    job: u64,
    step: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    /// The node's place in the step.
    pub(super) index: usize,
    pub(super) offers: Result<Vec<Offer>, String>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// Start a node, which obeys nobody yet. The answer is an [`Entry`].
    Start(Fabric),
    /// Let it obey these processes, each an address and a PID. The answer is an [`Entry`] again.
    Obey(Vec<(IpAddr, u32)>),
    /// Be the console for these nodes. The answer is an [`Outcome`].
    Conduct(Vec<Entry>),
    /// End the survey that is under way.
    Interrupt,
    Finish,
}

/// A test node as `PID-NID`, or why there is none.
pub(super) type Entry = Result<String, String>;
pub(super) type Outcome = Result<Report, String>;

/// The longest line from a rank that has been given no large job.
pub(super) const SHORT: u64 = 64 << 10;
pub(super) const LONG: u64 = 1 << 30;

pub(super) struct Link {
    stream: BufReader<TcpStream>,
    line: Vec<u8>,
}

impl Greeting {
    pub(super) fn new(step: &Step) -> Self {
        Self { lnet_survey: 2, job: step.job, step: step.step }
    }
}

impl Link {
    pub(super) fn new(stream: TcpStream) -> io::Result<Self> {
        // The line is silent during the survey, and a host that loses power closes nothing.
        let pause = Duration::from_secs(5);
        let keepalive = TcpKeepalive::new().with_time(pause).with_interval(pause).with_retries(5);
        SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
        stream.set_nodelay(true)?;
        Ok(Self { stream: BufReader::new(stream), line: Vec::new() })
    }

    pub(super) fn peer(&self) -> Option<IpAddr> {
        Some(self.stream.get_ref().peer_addr().ok()?.ip().to_canonical())
    }

    pub(super) async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.stream.write_all(&line).await
    }

    /// Cancel-safe.
    pub(super) async fn receive<T: DeserializeOwned>(&mut self, longest: u64) -> io::Result<T> {
        let room = longest.saturating_sub(self.line.len() as u64);
        (&mut self.stream).take(room).read_until(b'\n', &mut self.line).await?;
        match std::mem::take(&mut self.line) {
            line if line.is_empty() => Err(io::Error::other("it closed the connection")),
            line => Ok(serde_json::from_slice(&line)?),
        }
    }
}
