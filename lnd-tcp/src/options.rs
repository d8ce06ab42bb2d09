use std::time::Duration;

use lnet_core::{Error, ErrorKind, Pid};

const KERNEL_PORT: u16 = 988;
/// Longer times are refused, so that no deadline overflows. A config can hold no longer one.
const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);

/// The settings of the TCP driver. They have the names of the kernel's module parameters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TcpOptions {
    /// Which source ports may connect.
    pub accept: Accept,
    /// The port of PID 12345, on every node.
    pub accept_port: u16,
    /// Its port for bulk connections, if that differs.
    pub accept_port_bulk: Option<u16>,
    /// The length of the listen queue.
    pub accept_backlog: u32,
    /// The time allowed to connect, and again for the handshake.
    pub accept_timeout: Duration,
    /// The time for which a connection may stall in the middle of a message.
    pub sock_timeout: Duration,
    /// Messages in progress on one NI. `None` leaves only the limit for each peer.
    pub credits: Option<u32>,
    /// Messages in progress to one peer.
    pub peer_credits: u32,
    /// Bulk connections each way. `None` follows the link speed, up to one for each worker.
    pub conns_per_peer: Option<u32>,
    /// Whether to open bulk connections at all.
    pub typed_conns: bool,
    /// The frame length from which a message takes a bulk connection.
    pub min_bulk: usize,
    /// The least payload that is sent without a copy, where the kernel can do that. More than 1 MiB
    /// turns zero-copy sending off.
    pub zc_min_payload: usize,
    /// `SO_SNDBUF`. `None` lets the kernel size it.
    pub tx_buffer_size: Option<usize>,
    /// `SO_RCVBUF`. `None` lets the kernel size it.
    pub rx_buffer_size: Option<usize>,
    /// Whether to use Nagle's algorithm.
    pub nagle: bool,
    /// The quiet time before a keepalive frame. Zero sends none.
    pub keepalive: Duration,
    /// The quiet time before TCP's own probes. Zero in any of the three turns them off.
    pub keepalive_idle: Duration,
    /// The time between those probes.
    pub keepalive_intvl: Duration,
    /// How many of them may go unanswered.
    pub keepalive_count: u32,
    /// The IP type of service.
    pub tos: Option<u8>,
    /// The congestion control algorithm. `None` is the host's, except that BBR is not used within
    /// the interface's subnet.
    pub congestion_control: Option<String>,
}

impl Default for TcpOptions {
    fn default() -> Self {
        Self {
            accept: Accept::All,
            accept_port: KERNEL_PORT,
            accept_port_bulk: None,
            accept_backlog: 1024,
            accept_timeout: Duration::from_secs(5),
            sock_timeout: Duration::from_secs(50),
            credits: None,
            peer_credits: 128,
            conns_per_peer: None,
            typed_conns: true,
            min_bulk: 1024,
            zc_min_payload: 16 << 10,
            tx_buffer_size: None,
            rx_buffer_size: None,
            nagle: false,
            keepalive: Duration::from_secs(30),
            keepalive_idle: Duration::from_secs(30),
            keepalive_intvl: Duration::from_secs(5),
            keepalive_count: 5,
            tos: None,
            congestion_control: None,
        }
    }
}

impl TcpOptions {
    /// The bulk connections each way to one peer, on a link of this speed. Unless they are set, that
    /// is the kernel's rule, but no more than there are `threads` to serve them.
    pub fn bulk_connections(&self, megabits: usize, threads: usize) -> usize {
        match self.conns_per_peer {
            _ if !self.typed_conns => 0,
            Some(count) => count.clamp(1, 127) as usize,
            None => threads.min(1 + (megabits / 1000).max(1).ilog2() as usize / 2),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let times = [
            ("accept_timeout", self.accept_timeout),
            ("sock_timeout", self.sock_timeout),
            ("keepalive", self.keepalive),
            ("keepalive_idle", self.keepalive_idle),
            ("keepalive_intvl", self.keepalive_intvl),
        ];
        let Some((name, _)) = times.iter().find(|(_, time)| *time > LONGEST) else { return Ok(()) };
        Err(Error::new(ErrorKind::Config, format!("the tcp option {name} is too long"))
            .with_fix(format!("set it to at most {LONGEST:?}")))
    }

    /// The ports on which `pid` takes control and bulk connections, unless it does not listen.
    pub(crate) fn ports(&self, pid: Pid) -> Option<[u16; 2]> {
        // A kernel may be on its default port, whatever ours is.
        pid.port(KERNEL_PORT)?;
        Some([
            pid.port(self.accept_port)?,
            pid.port(self.accept_port_bulk.unwrap_or(self.accept_port))?,
        ])
    }
}

/// Which source ports may connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Accept {
    /// Any.
    All,
    /// Those below 1024.
    Secure,
    /// None: the node does not listen.
    None,
}
