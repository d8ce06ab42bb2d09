use std::{fmt, sync::Arc};

/// What went wrong, why, and what to do about it.
///
/// It prints as the cause, followed by the fix where there is one. It is cheap to clone.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    cause: String,
    fix: Option<String>,
    may_have_arrived: bool,
}

impl Error {
    /// An error for something that cannot have reached the peer.
    pub fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, cause: cause.into(), fix: None, may_have_arrived: false }))
    }

    /// Says what to do about it.
    #[must_use]
    pub fn with_fix(mut self, fix: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.0).fix = Some(fix.into());
        self
    }

    /// Marks the outcome as unknown: see [`Error::may_have_arrived`].
    #[must_use]
    pub fn with_unknown_outcome(mut self) -> Self {
        if !self.0.may_have_arrived {
            Arc::make_mut(&mut self.0).may_have_arrived = true;
        }
        self
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What happened.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// What to do about it.
    pub fn fix(&self) -> Option<&str> {
        self.0.fix.as_deref()
    }

    /// Whether the peer may have received the message all the same, so that sending it again
    /// could deliver it twice.
    pub fn may_have_arrived(&self) -> bool {
        self.0.may_have_arrived
    }

    /// The failure of whatever is still under way, or is started, once a node has shut down.
    pub fn shut_down() -> Self {
        Self::new(ErrorKind::ShutDown, "the node has shut down")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.cause())?;
        self.fix().map_or(Ok(()), |fix| write!(f, "; {fix}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is wrong.
    InvalidInput,
    /// The node has shut down.
    ShutDown,
    /// A setting is wrong, or cannot take effect.
    Config,
    /// This node is not on the peer's network.
    NoRoute,
    /// Another process holds the port.
    PortInUse,
    /// This process may not bind the port.
    PortNotPermitted,
    /// Nobody listens at the peer's address.
    Refused,
    /// The peer answered, and declined.
    Rejected,
    /// The peer had no matching entry. Only some drivers can tell.
    NoMatch,
    /// The peer sent something that the protocol forbids.
    Protocol,
    /// The peer's host cannot be reached.
    Unreachable,
    /// No answer came in time.
    TimedOut,
    /// The connection broke.
    ConnectionLost,
    /// An interface, device or library is missing or has failed.
    Device,
    /// A queue is full, or memory or descriptors have run out.
    Exhausted,
}

impl ErrorKind {
    /// Where to look for the cause.
    pub fn fault(self) -> Fault {
        match self {
            Self::InvalidInput | Self::ShutDown => Fault::Caller,
            Self::Config | Self::NoRoute => Fault::Config,
            Self::Refused | Self::Rejected | Self::NoMatch | Self::Protocol => Fault::Peer,
            Self::Unreachable | Self::TimedOut | Self::ConnectionLost => Fault::Network,
            Self::PortInUse | Self::PortNotPermitted | Self::Device | Self::Exhausted => {
                Fault::Host
            }
        }
    }
}

/// Whose fault an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The calling program.
    Caller,
    /// This node's settings.
    Config,
    /// The other process.
    Peer,
    /// What lies between the two.
    Network,
    /// This host, its devices or its limits.
    Host,
}
