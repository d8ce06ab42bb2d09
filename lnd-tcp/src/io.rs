//! What the driver needs of sockets. The kernel's provide it, and so do the simulator's.

use std::{
    io::{self, IoSlice, IoSliceMut},
    net::SocketAddr,
    task::Context,
    time::Duration,
};

use lnet_core::{Error, ProcessId, driver::Pulse};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    time::Instant,
};

use crate::loans::Loan;

/// Linux's `IOV_MAX`: the most slices that one read or write takes.
pub(crate) const MOST_SLICES: usize = 1024;

/// Opens connections for one NI.
pub trait Dialler: Send + Sync + 'static {
    /// What it opens.
    type Socket: Socket;

    /// Connects to `peer` at `address`.
    fn connect(
        &self,
        peer: ProcessId,
        address: SocketAddr,
        wants_low_port: bool,
    ) -> impl Future<Output = Result<(Self::Socket, Source), Error>> + Send;
}

/// A connection during its handshake.
pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    /// The same connection afterwards.
    type Stream: Stream;

    /// Makes it ready to move to another thread's runtime.
    fn into_stream(self) -> io::Result<Self::Stream>;
}

/// An established connection. No call blocks.
pub trait Stream: Send + 'static {
    /// Writes the first bytes, for which there is always room.
    fn write_hello(&mut self, hello: &[u8]) -> io::Result<()>;

    /// Goes back to the host's own congestion control, for a peer in another subnet.
    fn restore_congestion_control(&self) {}

    /// Gives the core's way to ask how the connection fares.
    fn pulse(&self) -> Box<dyn Fn(Duration) -> Pulse + Send>;

    /// Says whether the task will keep trying without being woken.
    fn set_spinning(&mut self, _spinning: bool) -> io::Result<()> {
        Ok(())
    }

    /// Fills the first buffer, and then the second.
    fn read(
        &mut self,
        context: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
    ) -> io::Result<Moved>;

    /// Whether the last write took less than it was offered.
    fn is_full(&self) -> bool;

    /// Whether a write is worth gathering. If not, the task will be woken.
    fn poll_room(&mut self, context: &mut Context<'_>) -> bool;

    /// Writes as much as there is room for.
    fn write(&mut self, context: &mut Context<'_>, slices: &[IoSlice<'_>]) -> io::Result<Moved>;

    /// An empty loan, if the next write is to be [zero-copy](Self::lend).
    fn begin_loan(&mut self, _now: Instant) -> Option<Loan> {
        None
    }

    /// Writes without a copy if it can, and says whether it did. The slices must lie in the loan.
    fn lend(
        &mut self,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> io::Result<(Moved, bool)> {
        Ok((self.write(context, slices)?, false))
    }

    /// Takes the loan back after that write, and keeps its memory for as long as it is read.
    fn end_loan(&mut self, _loan: Loan) {}

    /// Gives how many zero-copy writes have ended so far, and how many bytes were not copied since the
    /// last call. With a context, the task is woken when more have. Without, it asks the kernel now.
    fn returned_loans(&mut self, _context: Option<&mut Context<'_>>) -> (u64, usize) {
        (0, 0)
    }

    /// Tells the peer that nothing more will be written.
    fn end_writing(&mut self);

    /// Makes dropping it discard what has not been sent.
    fn reset_when_dropped(&mut self);
}

/// How a call went, unless it failed.
#[derive(Debug)]
pub enum Moved {
    /// This many bytes. From a read, 0 is the end of the stream.
    Bytes(usize),
    /// Try again, which arranges the wake-up.
    Nothing,
    /// The task will be woken, unless it is spinning.
    NotReady,
}

/// The kind of port that a connection comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// One below 1024.
    Low,
    /// The process may not bind a low one.
    Unprivileged,
    /// The low ones are all in use.
    Overflow,
    /// The peer has said that it needs no low one.
    High,
}
