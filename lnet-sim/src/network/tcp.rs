//! The whole tcp driver, on sockets that are pipes.

use std::{
    io::{self, IoSlice, IoSliceMut},
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use lnd_tcp::{
    TcpOptions,
    simulated::{self, Moved, Source},
};
use lnet_core::{
    Error, ProcessId,
    driver::{Header, MessageType, Pulse, Transport},
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, timeout},
};

use super::{
    fabric::Port,
    pipe::{End, Packet, Pipe, WINDOW},
    tap,
};
use crate::Sabotage;

/// The most bytes that travel together.
const SEGMENT: usize = 64 << 10;
/// A frame is this prefix, and then a header and its payload unless it is a NOOP.
const PREFIX: usize = 24;
const HEAD: usize = PREFIX + Header::SHORT_LEN;
const MESSAGE: u8 = 0xc1;

/// Also gives what takes each new connection.
pub(super) fn start(
    port: &Arc<Port>,
) -> (Arc<dyn Transport>, impl Fn(Pipe<Segment>) + Send + use<>) {
    let (mut options, fabric) = (TcpOptions::default(), port.link.fabric);
    (options.credits, options.peer_credits) = (fabric.credits, fabric.peer_credits);
    options.conns_per_peer = Some(fabric.connections);
    let patience = options.accept_timeout;
    let (transport, acceptor) = simulated::start(port.ni.clone(), options, Dialler(port.clone()));
    let accept = move |pipe: Pipe<Segment>| {
        let (acceptor, from) = (acceptor.clone(), SocketAddr::new(pipe.end.peer.nid.ip(), 40_000));
        tokio::spawn(
            async move { timeout(patience, acceptor.accept(Socket::new(pipe), from)).await },
        );
    };
    (transport, accept)
}

/// An empty one ends the stream.
pub(super) struct Segment(Vec<u8>);

impl Packet for Segment {
    fn len(&self) -> usize {
        self.0.len()
    }
}

struct Dialler(Arc<Port>);

impl simulated::Dialler for Dialler {
    type Socket = Socket;

    async fn connect(
        &self,
        peer: ProcessId,
        _: SocketAddr,
        _: bool,
    ) -> Result<(Socket, Source), Error> {
        Ok((Socket::new(Pipe::connect(&self.0, peer).await?), Source::Unprivileged))
    }
}

struct Socket {
    pipe: Pipe<Segment>,
    /// What has been written of the next frame. The tap needs whole ones.
    frame: Vec<u8>,
    is_full: bool,
    has_ended: bool,
}

impl Socket {
    fn new(pipe: Pipe<Segment>) -> Self {
        pipe.end.state().lingers = true;
        Self { pipe, frame: Vec::new(), is_full: false, has_ended: false }
    }

    fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
    ) -> Poll<io::Result<usize>> {
        let (mut state, mut count) = (ready!(self.pipe.poll_state(context)), 0);
        for mut buffer in buffers.iter_mut().map(|buffer| &mut **buffer) {
            while let Some(Segment(bytes)) =
                state.inbox.front_mut().filter(|front| front.len() > 0 && !buffer.is_empty())
            {
                let len = bytes.len().min(buffer.len());
                buffer[..len].copy_from_slice(bytes.drain(..len).as_slice());
                (buffer, count) = (&mut buffer[len..], count + len);
                state.inbox.pop_front_if(|front| front.len() == 0);
            }
        }
        match state.broken {
            _ if count > 0 || !state.inbox.is_empty() => Poll::Ready(Ok(count)),
            Some(kind) => Poll::Ready(Err(kind.into())),
            None => Poll::Pending,
        }
    }

    fn send(&self, bytes: &[u8]) -> io::Result<()> {
        if let Some(kind) = self.pipe.end.state().broken {
            return Err(kind.into());
        }
        for segment in bytes.chunks(SEGMENT) {
            self.pipe.send(Segment(segment.to_vec()));
        }
        Ok(())
    }

    /// Sends the frames that are now whole.
    fn send_frames(&mut self) -> io::Result<()> {
        let (end, mut whole, mut start, mut has_put) = (&self.pipe.end, Vec::new(), 0, false);
        while let rest @ [kind, ..] = &self.frame[start..] {
            let header = rest.get(PREFIX..HEAD).filter(|_| *kind == MESSAGE);
            let header = header
                .map(|bytes| Header::decode_short(bytes.try_into().expect("it is that long")));
            let header = header.transpose().map_err(io::Error::other)?;
            let len = if *kind == MESSAGE {
                HEAD + header.map_or(0, |header| header.payload_len())
            } else {
                PREFIX
            };
            let Some(frame) = self.frame.get_mut(start..start + len) else { break };
            let copies = header
                .map_or(1, |header| tap::see(&end.port, end.peer, &header, &mut frame[HEAD..]));
            has_put |= header.is_some_and(|header| {
                header.message_type() == MessageType::Put && header.payload_len() > 256
            });
            whole.extend(frame.repeat(copies));
            start += len;
        }
        self.frame.drain(..start);
        self.send(&whole)?;
        if has_put && end.port.journal().sabotages(Sabotage::DenySending) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(())
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        simulated::Stream::end_writing(self);
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let unfilled = &mut [IoSliceMut::new(buffer.initialize_unfilled())];
        let count = ready!(self.get_mut().poll_read(context, unfilled))?;
        buffer.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(self.send(bytes).map(|()| bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        simulated::Stream::end_writing(self.get_mut());
        Poll::Ready(Ok(()))
    }
}

impl simulated::Socket for Socket {
    type Stream = Self;

    fn into_stream(mut self) -> io::Result<Self> {
        self.pipe.is_dialling = false;
        Ok(self)
    }
}

impl simulated::Stream for Socket {
    fn write_hello(&mut self, hello: &[u8]) -> io::Result<()> {
        self.send(hello)
    }

    fn pulse(&self) -> Box<dyn Fn(Duration) -> Pulse + Send> {
        let end = self.pipe.end.clone();
        Box::new(move |within| pulse(&end, within))
    }

    fn read(
        &mut self,
        context: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
    ) -> io::Result<Moved> {
        match self.poll_read(context, buffers) {
            Poll::Ready(count) => count.map(Moved::Bytes),
            Poll::Pending => Ok(Moved::NotReady),
        }
    }

    fn is_full(&self) -> bool {
        self.is_full
    }

    fn poll_room(&mut self, context: &mut Context<'_>) -> bool {
        let has_room = self
            .pipe
            .poll_state(context)
            .map(|state| state.unsent_bytes < WINDOW || state.broken.is_some());
        self.is_full |= has_room != Poll::Ready(true);
        has_room == Poll::Ready(true)
    }

    fn write(&mut self, _: &mut Context<'_>, slices: &[IoSlice<'_>]) -> io::Result<Moved> {
        let offered: usize = slices.iter().map(|slice| slice.len()).sum();
        let count = WINDOW.saturating_sub(self.pipe.end.state().unsent_bytes).min(offered);
        let end = self.frame.len() + count;
        for slice in slices {
            self.frame.extend_from_slice(&slice[..slice.len().min(end - self.frame.len())]);
        }
        self.is_full = count < offered;
        self.send_frames().map(|()| Moved::Bytes(count))
    }

    fn end_writing(&mut self) {
        if !std::mem::replace(&mut self.has_ended, true) && self.send(&self.frame).is_ok() {
            self.pipe.send(Segment(Vec::new()));
        }
    }

    fn reset_when_dropped(&mut self) {
        let end = &self.pipe.end;
        end.state().lingers = end.port.journal().sabotages(Sabotage::DenySending);
    }
}

/// What the driver makes of `TCP_INFO`.
fn pulse(end: &End<Segment>, within: Duration) -> Pulse {
    let (state, is_recent) =
        (end.state(), |time: Option<Instant>| time.is_some_and(|time| time.elapsed() < within));
    let is_acknowledging = is_recent(state.acknowledged.1);
    if end.port.was_frozen(within)
        || is_recent(state.received_at)
        || (is_acknowledging && state.unsent_bytes > 0)
    {
        Pulse::Moving
    } else if !is_acknowledging
        && state.stalled.is_some_and(|since| since.elapsed() >= Duration::from_millis(200))
    {
        Pulse::Silent
    } else {
        Pulse::Waiting
    }
}
