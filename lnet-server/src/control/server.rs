use std::{
    ffi::OsString,
    fmt::Display,
    fs,
    future::Future,
    io,
    os::unix::{
        fs::{FileTypeExt, PermissionsExt},
        net,
    },
    sync::Arc,
    time::Duration,
};

use lnet_core::{Error, ErrorKind, Pid};
use lnet_setup::output;
use nix::unistd::geteuid;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream, unix::OwnedWriteHalf},
    task::JoinSet,
};

use super::{Address, Answer, Envelope, Request, VERSION};

/// Room for the largest config, however JSON escapes it.
const LONGEST_REQUEST: u64 = 128 << 20;
/// Further clients wait in the listen queue.
const MOST_CLIENTS: usize = 256;

/// A node's control sockets. Dropping it removes their files.
pub(crate) struct Listener {
    first: (Address, UnixListener),
    second: Option<UnixListener>,
    by_process: Option<UnixListener>,
    is_chosen: bool,
}

impl Listener {
    /// Listens at `chosen`. Without one, it takes this PID's default, and the plain one if free.
    pub(crate) fn bind(chosen: Option<Address>, pid: Pid) -> Result<Self, Error> {
        let plain = chosen.is_none().then(|| bind(&Address::default_for(None)).ok()).flatten();
        let at = |address: Address| bind(&address).map(|listener| (address, listener));
        let address = chosen.clone().unwrap_or_else(|| Address::default_for(Some(pid)));
        let first = at(address.clone()).or_else(|error| match chosen {
            Some(_) => Err(error),
            // Servers on different interfaces can have one PID.
            None => at(OsString::from(format!("{address}.{}", std::process::id())).into()),
        });
        let first = first.map_err(|error| {
            let kind = if error.kind() == io::ErrorKind::AddrInUse {
                ErrorKind::PortInUse
            } else {
                ErrorKind::Config
            };
            Error::new(kind, format!("cannot make the control socket {address}: {error}")).with_fix(
                "give --control a free, short path in a directory that this user can write",
            )
        })?;
        let by_process = bind(&Address::of_this_process()).ok();
        Ok(Self { first, second: plain, by_process, is_chosen: chosen.is_some() })
    }

    /// The address that clients must name, if none was chosen and the default one leads elsewhere.
    pub(crate) fn needs_naming(&self) -> Option<&Address> {
        (!self.is_chosen && self.second.is_none()).then_some(&self.first.0)
    }

    /// Serves requests for as long as it is polled, each on a task of its own.
    ///
    /// A request that has started runs to its end even if its client leaves.
    pub(crate) async fn serve<F>(
        &self,
        handle: impl Fn(Request, Printer) -> F + Clone + Send + 'static,
    ) -> !
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let mut clients = JoinSet::new();
        loop {
            let [second, third] =
                [&self.second, &self.by_process].map(|it| it.as_ref().unwrap_or(&self.first.1));
            let room = clients.len() < MOST_CLIENTS;
            let accepted = tokio::select! {
                Some(_) = clients.join_next() => continue,
                accepted = self.first.1.accept(), if room => accepted,
                accepted = second.accept(), if room => accepted,
                accepted = third.accept(), if room => accepted,
            };
            match accepted {
                Ok((stream, _)) => drop(clients.spawn(serve_one(stream, handle.clone()))),
                Err(error) => {
                    tracing::warn!("cannot accept a control connection: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = self.first.0.file().map(fs::remove_file);
    }
}

/// The client's standard output and standard error.
#[derive(Clone)]
pub(crate) struct Printer(Arc<tokio::sync::Mutex<OwnedWriteHalf>>);

impl Printer {
    /// Prints `text` as it is. Returns whether the client is still there.
    pub(crate) async fn out(&self, text: impl Display) -> bool {
        self.send(Answer::Out(text.to_string())).await
    }

    /// Prints one line.
    pub(crate) async fn err(&self, text: impl Display) {
        self.send(Answer::Err(text.to_string())).await;
    }

    async fn show_life(&self) -> ! {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.send(Answer::Working).await;
        }
    }

    async fn send(&self, answer: Answer) -> bool {
        let mut line = serde_json::to_vec(&answer).unwrap_or_default();
        line.push(b'\n');
        self.0.lock().await.write_all(&line).await.is_ok()
    }
}

async fn serve_one<F>(stream: UnixStream, handle: impl Fn(Request, Printer) -> F)
where
    F: Future<Output = Result<(), Error>>,
{
    let trusted =
        stream.peer_cred().is_ok_and(|peer| [0, geteuid().as_raw()].contains(&peer.uid()));
    let (reader, writer) = stream.into_split();
    let printer = Printer(Arc::new(writer.into()));
    let (mut reader, mut line) = (BufReader::new(reader.take(LONGEST_REQUEST)), Vec::new());
    let request = if trusted {
        let _ = reader.read_until(b'\n', &mut line).await;
        decode(&line)
    } else {
        Err(Error::new(ErrorKind::Rejected, "this node belongs to another user")
            .with_fix("run as its owner, or as root"))
    };
    let result = match request {
        Ok(request) => {
            if !printer.send(Answer::Ready).await || reader.read_u8().await.is_err() {
                return;
            }
            tokio::select! {
                result = handle(request, printer.clone()) => result,
                never = printer.show_life() => never,
            }
        }
        Err(error) => Err(error),
    };
    if let Err(error) = &result {
        printer.err(format!("error: {error}")).await;
    }
    printer.send(Answer::Exit(result.err().as_ref().map_or(0, output::exit_status))).await;
}

pub(super) fn decode(line: &[u8]) -> Result<Request, Error> {
    let envelope = serde_json::from_slice::<Envelope<Request>>(line).ok();
    envelope
        .filter(|envelope| envelope.version == VERSION)
        .map(|envelope| envelope.request)
        .ok_or_else(|| {
            Error::new(ErrorKind::Rejected, "the running node does not know this request")
                .with_fix("use the same release of lnet for both")
        })
}

fn bind(address: &Address) -> io::Result<UnixListener> {
    let socket = address.socket()?;
    if let Some(file) = address.file() {
        let is_socket = fs::symlink_metadata(file).is_ok_and(|found| found.file_type().is_socket());
        let abandoned = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
        if is_socket && net::UnixStream::connect(file).is_err_and(abandoned) {
            fs::remove_file(file)?;
        }
    }
    let listener = net::UnixListener::bind_addr(&socket)?;
    // Each client's user is checked too, which covers the moment before this.
    address
        .file()
        .map_or(Ok(()), |file| fs::set_permissions(file, fs::Permissions::from_mode(0o600)))?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}
