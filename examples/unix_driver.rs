//! A driver from outside the project: LNet over Unix sockets, as the network type `unix`.
//!
//! ```sh
//! cargo run --example unix_driver     # one node pings another
//! cargo test --example unix_driver    # the conformance suite
//! ```
//!
//! Every process listens on an abstract socket that is named after it. A connection carries
//! messages one way: a hello that names the sender, and then each header with its payload.

use std::{convert::Infallible, io, pin::Pin, sync::Arc, time::Duration};

use lnet::{
    Error, ErrorKind, Net, NetType, Nid, Node, NodeBuilder, Pid, ProcessId,
    driver::{
        Closing, Connection, Driver, Header, Interface, Ni, Stamp, Terms, Transport, TransportInfo,
        Verdict,
    },
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    time::{Instant, sleep, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

const VERSION: u8 = 1;
/// How long a payload may take to arrive, if its sink sets no deadline.
const PATIENCE: Duration = Duration::from_secs(50);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let server = builder()?.pid(Pid::LUSTRE).start().await?;
    let client = builder()?.start().await?;
    let peer = ProcessId::new(server.nids()[0], server.pid());
    println!("{peer} has the NIDs {:?}", client.ping(peer, PATIENCE).await?.nids);
    tokio::join!(client.shutdown(), server.shutdown());
    Ok(())
}

/// A node with one NI, whose address is this process's id.
fn builder() -> Result<NodeBuilder, Error> {
    let unix = NetType::register("unix", 128)?;
    let nid = Nid::numbered(std::process::id(), Net::new(unix, 0));
    Ok(Node::builder().driver(UnixDriver(unix)).interface(Interface::new(nid, "", 0)))
}

struct UnixDriver(NetType);

impl Driver for UnixDriver {
    fn net_type(&self) -> NetType {
        self.0
    }

    fn start(&self, ni: Ni) -> Result<Arc<dyn Transport>, Error> {
        let id = ProcessId::new(ni.nid(), ni.pid());
        let listener = UnixListener::bind(address(id)).map_err(|error| {
            let taken = error.kind() == io::ErrorKind::AddrInUse;
            let kind = if taken { ErrorKind::PortInUse } else { ErrorKind::Exhausted };
            Error::new(kind, format!("cannot listen as {id}: {error}"))
        })?;
        let (tasks, stop) = Default::default();
        let port = Port { ni, tasks, stop };
        port.spawn(port.clone().accept(listener));
        Ok(Arc::new(port))
    }
}

/// One running NI.
#[derive(Clone)]
struct Port {
    ni: Ni,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Transport for Port {
    fn connect(&self, peer: ProcessId) {
        self.spawn(self.clone().send_to(peer));
    }

    fn info(&self) -> TransportInfo {
        TransportInfo::default()
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        // A cancelled task drops its socket, and its messages and sinks, which then count as failed.
        self.stop.cancel();
        self.tasks.close();
        Box::pin(self.tasks.wait())
    }
}

impl Port {
    fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        let task = self.stop.clone().run_until_cancelled_owned(task);
        self.ni.shard(0).spawn(self.tasks.track_future(async { drop(task.await) }));
    }

    /// Dials, and sends the peer's messages until the connection breaks.
    async fn send_to(self, peer: ProcessId) {
        let stream = match self.dial(peer).await {
            Ok(stream) => stream,
            Err(error) => {
                let cause = format!("cannot connect to {peer}: {error}");
                return self.ni.dial_ended(peer, Err(Error::new(ErrorKind::Refused, cause)));
            }
        };
        // Only this end dials, so there is no race to settle and no earlier run to tell apart.
        let connection =
            self.ni.open_connection(peer, Terms::new(Stamp::new(0)), |_| Verdict::Join);
        self.ni.dial_ended(peer, Ok(()));
        let Some(mut connection) = connection else { return };
        let closing = write_messages(stream, &mut connection).await.unwrap_or_else(|error| {
            let cause = format!("the connection to {peer} broke: {error}");
            Closing::Abort(Error::new(ErrorKind::ConnectionLost, cause))
        });
        connection.close(closing);
    }

    async fn dial(&self, peer: ProcessId) -> io::Result<UnixStream> {
        let mut stream = UnixStream::connect(address(peer)).await?;
        stream.write_u8(VERSION).await?;
        stream.write_all(&self.ni.nid().to_large()).await?;
        stream.write_u32(self.ni.pid().get()).await?;
        Ok(stream)
    }

    async fn accept(self, listener: UnixListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => self.spawn(read_messages(self.ni.clone(), stream)),
                // Descriptors have run out, and some may come back.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

/// Ends when the core says so.
async fn write_messages(
    mut stream: UnixStream,
    connection: &mut Connection,
) -> io::Result<Closing> {
    let mut messages = Vec::new();
    loop {
        if let Some(closing) = connection.take_outgoing(|message| messages.push(message)) {
            return Ok(closing);
        }
        for message in messages.drain(..) {
            let deadline = message.deadline();
            if deadline <= Instant::now() {
                message.finish(Err(Error::new(ErrorKind::TimedOut, "the message waited too long")));
                continue;
            }
            // A failure drops the message, which tells its sender that the outcome is unknown.
            timeout_at(deadline, stream.write_all(&message.header().encode_large())).await??;
            timeout_at(deadline, stream.write_all(message.payload())).await??;
            message.finish(Ok(()));
        }
        tokio::select! {
            () = connection.ready() => {}
            // The peer never writes, so a read ends only when it has gone.
            _ = stream.read_u8() => return Err(io::ErrorKind::ConnectionReset.into()),
        }
    }
}

/// An error closes the connection, which the sender reports.
async fn read_messages(ni: Ni, mut stream: UnixStream) -> io::Result<Infallible> {
    let (mut nid, mut header) = ([0; 20], [0; Header::LARGE_LEN]);
    if stream.read_u8().await? != VERSION {
        return Err(io::ErrorKind::Unsupported.into());
    }
    stream.read_exact(&mut nid).await?;
    let nid = Nid::from_large(nid).ok_or(io::ErrorKind::InvalidData)?;
    let from = ProcessId::new(nid, Pid::new(stream.read_u32().await?));
    loop {
        stream.read_exact(&mut header).await?;
        let header = Header::decode_large(&header).map_err(io::Error::other)?;
        let mut unwanted = header.payload_len();
        // The core matches the header, and the payload goes straight into the memory that it names.
        if let Some(mut sink) = ni.receive(from, &header).map_err(io::Error::other)? {
            let deadline = sink.deadline().unwrap_or(Instant::now() + PATIENCE);
            let stored = timeout_at(deadline, stream.read_exact(sink.as_mut_slice())).await??;
            sink.finish(Ok(stored));
            unwanted -= stored;
        }
        tokio::io::copy(&mut (&mut stream).take(unwanted as u64), &mut tokio::io::sink()).await?;
    }
}

fn address(id: ProcessId) -> String {
    format!("\0lnet-unix-{id}")
}

#[tokio::test]
async fn passes_the_conformance_suite() {
    lnet::testing::conformance::run(|| builder().unwrap(), [Pid::new(1), Pid::new(2)]).await;
}
