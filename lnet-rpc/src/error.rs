use std::{fmt, io, sync::Arc};

/// Linux's `EHWPOISON`.
const LAST_ERRNO: i32 = 133;

/// Why a call or a transfer failed, or what a handler answers in place of a reply.
///
/// Whatever error a handler returns reaches its caller with the same kind, message and code. So one
/// that it passes on with `?` keeps its kind. For errors of your own type, make the reply a `Result`.
///
/// It converts to and from [`io::Error`]. One whose code is an `errno` becomes that OS error, without
/// its message. Any other is wrapped whole, and converts back whole.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    code: Option<i32>,
    may_have_run: bool,
    /// A handler has returned it, so it is no fault of the request.
    is_returned: bool,
    network: Option<lnet_core::Error>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The handler returned an error of its own.
    Handler,
    /// The handler panicked.
    Panicked,
    /// The peer has no handler for the request.
    UnknownRequest,
    /// A message did not encode or decode, or the peer speaks another version of the protocol.
    Encoding,
    /// A request or a reply is larger than [an endpoint allows](crate::Builder::max_message).
    TooLarge,
    /// The deadline passed.
    TimedOut,
    /// The deadline passed while the peer's queue, or this endpoint's window, was full.
    Busy,
    /// The caller has dropped the call, or is down.
    Cancelled,
    /// The peer has restarted, or no longer has its reply.
    Forgotten,
    /// This endpoint, or the peer's, has shut down.
    ShutDown,
    /// The network failed: see [`Error::network`].
    Network,
    /// An argument is wrong.
    InvalidInput,
    /// An [interceptor](crate::Builder::intercept_requests) has refused the request.
    Refused,
    /// Bulk did not match its [checksum](crate::Call::checksums).
    Corrupted,
}

impl Error {
    /// An error for a handler to return.
    pub fn new(message: impl fmt::Display) -> Self {
        Self::of(ErrorKind::Handler, message.to_string())
    }

    /// Adds a number for the caller to match on, such as an `errno`.
    #[must_use]
    pub fn with_code(mut self, code: i32) -> Self {
        Arc::make_mut(&mut self.0).code = Some(code);
        self
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The handler's code. An [`io::Error`] gives its `errno`.
    pub fn code(&self) -> Option<i32> {
        self.0.code
    }

    /// Whether the call's handler has run, or may have, or may yet.
    ///
    /// If not, it never will, and making the call again cannot repeat its effect.
    pub fn may_have_run(&self) -> bool {
        self.0.may_have_run
    }

    /// The node's own error, where there was one.
    pub fn network(&self) -> Option<&lnet_core::Error> {
        self.0.network.as_ref()
    }

    pub(crate) fn of(kind: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Arc::new(Details {
            kind,
            message,
            code: None,
            may_have_run: false,
            is_returned: false,
            network: None,
        }))
    }

    pub(crate) fn shut_down() -> Self {
        Self::of(ErrorKind::ShutDown, "the RPC endpoint has shut down")
    }

    pub(crate) fn ran(mut self, may_have_run: bool) -> Self {
        Arc::make_mut(&mut self.0).may_have_run = may_have_run;
        self
    }

    pub(crate) fn returned(mut self) -> Self {
        Arc::make_mut(&mut self.0).is_returned = true;
        self
    }

    pub(crate) fn is_returned(&self) -> bool {
        self.0.is_returned
    }

    pub(crate) fn caused_by(mut self, error: lnet_core::Error) -> Self {
        Arc::make_mut(&mut self.0).network = Some(error);
        self
    }

    /// The same words under another kind.
    pub(crate) fn into_kind(mut self, kind: ErrorKind) -> Self {
        Arc::make_mut(&mut self.0).kind = kind;
        self
    }

    /// Says in the message too that nobody knows whether the handler ran.
    pub(crate) fn unknown_outcome(mut self) -> Self {
        Arc::make_mut(&mut self.0).message.push_str(" (the request may have run)");
        self.ran(true)
    }
}

impl From<lnet_core::Error> for Error {
    fn from(error: lnet_core::Error) -> Self {
        let kind = match error.kind() {
            lnet_core::ErrorKind::ShutDown => ErrorKind::ShutDown,
            _ => ErrorKind::Network,
        };
        Self::of(kind, error.to_string()).caused_by(error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| {
            error.raw_os_error().into_iter().fold(Self::new(&error), Self::with_code)
        })
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match (error.kind(), error.code()) {
            (_, Some(errno @ 1..=LAST_ERRNO)) => return Self::from_raw_os_error(errno),
            (ErrorKind::TimedOut | ErrorKind::Busy, _) => io::ErrorKind::TimedOut,
            (ErrorKind::InvalidInput | ErrorKind::TooLarge, _) => io::ErrorKind::InvalidInput,
            (ErrorKind::Encoding | ErrorKind::Corrupted, _) => io::ErrorKind::InvalidData,
            (ErrorKind::Refused, _) => io::ErrorKind::PermissionDenied,
            (ErrorKind::UnknownRequest, _) => io::ErrorKind::Unsupported,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}
