//! RDMA WRITEs on one queue pair with no LNet on it, for `lnet selftest --raw`.
//!
//! Each end registers one buffer, and tells the other its address and key in the handshake. As in
//! `ib_write_bw`, every write has the same source and the same sink.

use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV4};
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut};
use lnet_core::driver::Interface;
use lnet_core::{Buffer, Error, ErrorKind};

use crate::O2ibOptions;
use crate::background::{Blocking, Job};
use crate::device::{Port, local_failure};
use crate::memory::{self, Reservation};
use crate::queues;
use crate::route::{NoRoute, Route};
use crate::verbs::{
    Access, CmEvent, CmId, Completion, Completions, MemoryRegion, QueuePair, Retries, Shape,
    SharedShape, page_size,
};

/// Deeper queues gain nothing, and take locked memory.
const DEEPEST: usize = 128;

/// A port that waits for one bare connection.
pub struct Listener {
    id: CmId,
    port: Port,
    options: O2ibOptions,
}

/// One end of a bare connection.
pub struct Connection(Blocking<Parts>);

/// The fields are dropped in order: the device lets go of the memory before it is freed.
struct Parts {
    queue_pair: QueuePair,
    completions: Completions,
    region: MemoryRegion,
    /// The peer may write it at any time, so only the device ever reads it.
    buffer: Buffer,
    far: Greeting,
    deepest: usize,
    _locked: Reservation,
}

#[derive(Clone, Copy, Default)]
struct Greeting {
    token: u64,
    address: u64,
    key: u32,
}

impl Listener {
    /// Takes any free port on the interface.
    pub fn open(interface: &Interface, options: &O2ibOptions) -> Result<Self, Error> {
        let port = Port::open(interface.name(), interface.nid().ip(), options)?;
        let mut id = CmId::new(port.rdma).map_err(local)?;
        id.bind(SocketAddrV4::new(port.address, 0)).map_err(local)?;
        // The type of service is LNet's, so that both use the same priority.
        options.tos.map_or(Ok(()), |tos| id.set_tos(tos)).map_err(local)?;
        id.listen(1).map_err(local)?;
        Ok(Self { id, port, options: options.clone() })
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.id.local_port()
    }

    /// Waits for a request from `peer` that shows `token`, and rejects any other.
    pub async fn accept(
        mut self,
        peer: IpAddr,
        token: u64,
        size: usize,
    ) -> Result<Connection, Error> {
        let (id, far) = loop {
            let event = self.id.next_event().await;
            let CmEvent::ConnectRequest(mut id, private_data) = event else {
                return Err(unexpected(event));
            };
            let is_peer = id.peer_address().is_some_and(|from| IpAddr::V4(*from.ip()) == peer);
            match Greeting::decode(&private_data).filter(|far| is_peer && far.token == token) {
                Some(far) => break (id, far),
                None => id.reject(&[]),
            }
        };
        let mut parts = Parts::new(&self.port, Blocking::new(id), size).await?;
        parts.far = far;
        let (greeting, retries) = (parts.greeting(token), retries(&self.options));
        parts.run(move |parts| parts.queue_pair.accept(&greeting, retries)).await.map_err(local)?;
        parts.established().await?;
        Ok(Connection(parts))
    }
}

impl Connection {
    /// Connects from `ni` to a [`Listener`], and shows it `token`.
    pub async fn open(
        interface: &Interface,
        options: &O2ibOptions,
        peer: SocketAddr,
        token: u64,
        size: usize,
    ) -> Result<Self, Error> {
        let port = Port::open(interface.name(), interface.nid().ip(), options)?;
        let SocketAddr::V4(peer) = peer else { return Err(broken("the peer has no IPv4 address")) };
        let (highest_mtu, retries) = (options.ib_mtu, retries(options));
        let route =
            Route { port, options: options.clone(), to: peer, is_privileged: false, highest_mtu };
        let id = route.resolve().await.map_err(|failure| match failure {
            NoRoute::Local(error) | NoRoute::Mtu(error) => local(error),
            NoRoute::Unreachable(event) => unexpected(event),
        })?;
        let mut parts = Parts::new(&route.port, id, size).await?;
        let greeting = parts.greeting(token);
        let connect = move || parts.queue_pair.connect(&greeting, retries).map(|()| parts);
        let mut parts = Job::start_dial(connect).await.map_err(broken)?;
        let far = Greeting::decode(&parts.established().await?);
        parts.far = far.ok_or_else(|| broken("the peer offered no memory"))?;
        Ok(Self(parts))
    }

    /// Keeps `depth` writes in flight for `duration`. A completion confirms that one has arrived.
    pub async fn send(
        mut self,
        duration: Duration,
        depth: usize,
        confirm: impl Fn(u64),
    ) -> Result<(), Error> {
        let parts = &mut *self.0;
        let (depth, started) = (depth.clamp(1, parts.deepest), Instant::now());
        let (mut posted, mut done) = (0, 0);
        confirm(0);
        loop {
            while posted - done < depth && started.elapsed() < duration {
                let Greeting { address, key, .. } = parts.far;
                // SAFETY: the queue pair is dropped before the region and the buffer.
                #[allow(unsafe_code)]
                unsafe {
                    parts.queue_pair.write(&parts.region, &parts.buffer, address, key)
                };
                parts.queue_pair.signal();
                posted += 1;
            }
            if posted == done {
                return Ok(());
            }
            parts.queue_pair.flush().map_err(local)?;
            poll_fn(|cx| match parts.completions.poll_fill(cx) {
                Poll::Ready(()) => Poll::Ready(Ok(())),
                Poll::Pending => {
                    parts.queue_pair.poll_event(cx).map(|event| Err(unexpected(event)))
                }
            })
            .await?;
            let before = done;
            for completion in parts.completions.batch() {
                match completion {
                    Completion::Sent(mark) => parts.queue_pair.handle_sent(mark),
                    Completion::Failed(error) => return Err(broken(error)),
                    Completion::Received(_) => continue,
                }
                done += 1;
            }
            confirm(((done - before) * parts.buffer.len()) as u64);
            // Completions that are always ready would keep the thread from its other tasks.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Waits for the sender to finish. This end sees nothing of the writes.
    pub async fn receive(mut self, _confirm: impl Fn(u64)) -> Result<(), Error> {
        match self.0.next_event().await {
            CmEvent::Disconnected => Ok(()),
            event => Err(unexpected(event)),
        }
    }
}

impl Parts {
    async fn new(port: &Port, id: Blocking<CmId>, size: usize) -> Result<Blocking<Self>, Error> {
        let domain = port.device.domain.clone();
        let deepest = DEEPEST.min(domain.max_queue_length()).max(1);
        let shape = Shape { message_size: 64, receive_slots: 1, send_queue: deepest };
        let pinned = size.next_multiple_of(page_size()) + page_size();
        let _locked = memory::reserve_rings(shape.locked_bytes() + pinned).await?;
        let queues = queues::create(port, SharedShape::alone(shape, 1), queues::own_cpus()).await;
        let queues = queues.map_err(|shortage| shortage.error)?;
        tokio::spawn(queues.task(false));
        let create = move || {
            let mut buffer = Buffer::zeroed(size);
            let address = buffer.as_mut_ptr() as usize;
            // SAFETY: the region is dropped before the buffer, which only the device reads.
            #[allow(unsafe_code)]
            let region =
                unsafe { MemoryRegion::register(&domain, address, size, Access::RemoteWrite) }?;
            let place = queues.take_place(&domain).ok_or(io::ErrorKind::BrokenPipe)?;
            let (queue_pair, completions) =
                QueuePair::new(id.into_inner(), place, shape).map_err(|(.., error)| error)?;
            let far = Greeting::default();
            Ok(Blocking::new(Self {
                queue_pair,
                completions,
                region,
                buffer,
                far,
                deepest,
                _locked,
            }))
        };
        Job::start(create).await.map_err(local)
    }

    fn greeting(&self, token: u64) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_u64(token);
        bytes.put_u64(self.buffer.as_ptr() as u64);
        bytes.put_u32(self.region.remote_key());
        bytes
    }

    async fn established(&mut self) -> Result<Vec<u8>, Error> {
        match self.next_event().await {
            CmEvent::Established(private_data) => Ok(private_data),
            event => Err(unexpected(event)),
        }
    }

    async fn next_event(&mut self) -> CmEvent {
        poll_fn(|cx| self.queue_pair.poll_event(cx)).await
    }
}

impl Greeting {
    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let (token, address) = (bytes.try_get_u64().ok()?, bytes.try_get_u64().ok()?);
        Some(Self { token, address, key: bytes.try_get_u32().ok()? })
    }
}

fn retries(options: &O2ibOptions) -> Retries {
    Retries { timeout: options.retry_count, receiver_not_ready: options.rnr_retry_count }
}

fn unexpected(event: CmEvent) -> Error {
    match event {
        CmEvent::Failed(error) => broken(error),
        CmEvent::Rejected { .. } => broken("the peer rejected it"),
        CmEvent::Disconnected => broken("the peer closed it"),
        _ => broken("the device or its address has changed"),
    }
}

fn local(error: io::Error) -> Error {
    local_failure("run a bare RDMA connection", &error)
}

fn broken(reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::ConnectionLost, format!("the bare RDMA connection failed: {reason}"))
}

#[cfg(all(fuzzing, not(test)))]
pub(crate) fn fuzz(bytes: &[u8]) {
    assert_eq!(Greeting::decode(bytes).is_some(), bytes.len() >= 20);
}
