//! A reliable-connected queue pair with its message buffers and memory windows.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{io, ptr};

use super::completion::{CompletionQueue, Mark, RECEIVE};
use super::memory::{RawWindow, Ring};
use super::shape::{Shape, create};
use super::{
    CmEvent, CmId, Completions, Domain, MemoryRegion, Retries, Watch, check_code, check_errno,
    mtu_in_bytes, note_destroyed,
};
use crate::sys;

/// The sending half of a connection. Work is queued here and goes to the device, chained, in
/// [`flush`](Self::flush). Once this is dropped the device touches nothing that was given to it.
pub(crate) struct QueuePair {
    id: CmId,
    shape: Shape,
    max_inline: usize,
    backlog: VecDeque<Work>,
    /// Scratch space for one chain.
    receives: Vec<(sys::ibv_recv_wr, sys::ibv_sge)>,
    posted: u64,
    completed: u64,
    send_ring: Ring,
    next_slot: usize,
    /// When each busy send slot becomes free, oldest first.
    busy_slots: VecDeque<Mark>,
    windows: Vec<(RawWindow, u32)>,
    /// Windows that are not bound, and the mark at which that takes effect.
    spare_windows: VecDeque<(usize, Mark)>,
    receive_ring: Arc<Ring>,
    _completion_queue: Arc<CompletionQueue>,
    domain: Arc<Domain>,
}

// SAFETY: verbs objects are tied to no thread, and the pointers in queued work are to objects
// that are shared between threads anyway.
unsafe impl Send for QueuePair {}

/// A bound window: one range that the peer of this queue pair may write.
pub(crate) struct Window {
    index: usize,
    pub(crate) key: u32,
}

struct Work {
    request: sys::ibv_send_wr,
    element: sys::ibv_sge,
}

impl QueuePair {
    /// Gives `id` a queue pair. On failure the id comes back, so that a request can still be
    /// rejected.
    pub(crate) fn new(
        id: CmId,
        domain: &Arc<Domain>,
        shape: Shape,
        vector: usize,
    ) -> Result<(Self, Completions), (CmId, io::Error)> {
        let parts = || {
            // Room for every request: in the error state, unsignalled ones complete too.
            let queue = Arc::new(CompletionQueue::new(
                domain,
                shape.send_queue + shape.receive_slots,
                vector,
            )?);
            let receive_ring =
                Arc::new(Ring::new(domain, shape.receive_slots, shape.message_size)?);
            let send_ring = Ring::new(domain, shape.send_slots, shape.message_size)?;
            let completions =
                Completions::new(queue.clone(), receive_ring.clone(), shape.receive_slots)?;
            let max_inline = create(&id, domain, &queue, shape)?;
            Ok((queue, receive_ring, send_ring, completions, max_inline))
        };
        let (queue, receive_ring, send_ring, completions, max_inline) = match parts() {
            Ok(parts) => parts,
            Err(error) => return Err((id, error)),
        };
        let queue_pair = Self {
            id,
            shape,
            max_inline,
            backlog: VecDeque::new(),
            receives: Vec::new(),
            posted: 0,
            completed: 0,
            send_ring,
            next_slot: 0,
            busy_slots: VecDeque::with_capacity(shape.send_slots),
            windows: Vec::new(),
            spare_windows: VecDeque::new(),
            receive_ring,
            _completion_queue: queue,
            domain: domain.clone(),
        };
        Ok((queue_pair, completions))
    }

    pub(crate) fn connect(&mut self, private_data: &[u8], retries: Retries) -> io::Result<()> {
        let mut parameters = parameters(private_data, retries)?;
        // SAFETY: the id is live, and the private data outlives the call.
        check_errno(unsafe { self.id.rdma.rdma_connect(self.id.raw.as_ptr(), &mut parameters) })
    }

    pub(crate) fn accept(&mut self, private_data: &[u8], retries: Retries) -> io::Result<()> {
        let mut parameters = parameters(private_data, retries)?;
        // SAFETY: the id is live, and the private data outlives the call.
        check_errno(unsafe { self.id.rdma.rdma_accept(self.id.raw.as_ptr(), &mut parameters) })
    }

    /// Tells the CM that data arrived before the handshake's last packet, which may be lost.
    pub(crate) fn notify_established(&mut self) {
        // SAFETY: the id is live. The call fails, harmlessly, if that packet has come meanwhile.
        unsafe { self.id.rdma.rdma_notify(self.id.raw.as_ptr(), sys::IBV_EVENT_COMM_EST) };
    }

    pub(crate) fn poll_event(
        &mut self,
        cx: &mut Context<'_>,
        watch: &Watch,
    ) -> Poll<io::Result<CmEvent>> {
        self.id.poll_event(cx, watch)
    }

    /// The path MTU and the traffic class that a connected queue pair uses.
    pub(crate) fn mtu_and_tos(&self) -> io::Result<(u32, Option<u8>)> {
        let (mut attributes, mut initial) =
            (sys::ibv_qp_attr::default(), sys::ibv_qp_init_attr::default());
        let mask = (sys::IBV_QP_PATH_MTU | sys::IBV_QP_AV) as i32;
        // SAFETY: the queue pair is live, and both structures are whole.
        check_code(unsafe {
            self.id.rdma.ibv_query_qp(self.raw(), &mut attributes, mask, &mut initial)
        })?;
        Ok((
            mtu_in_bytes(attributes.path_mtu),
            // Within an InfiniBand subnet, packets have no header that holds it.
            (attributes.ah_attr.is_global != 0).then_some(attributes.ah_attr.grh.traffic_class),
        ))
    }

    /// Posts every receive buffer that the device does not hold.
    pub(crate) fn post_receives(&mut self, completions: &mut Completions) -> io::Result<()> {
        assert!(Arc::ptr_eq(&self.receive_ring, &completions.ring));
        self.receives.clear();
        self.receives.extend(completions.spent.iter().map(|&slot| {
            let request =
                sys::ibv_recv_wr { wr_id: RECEIVE | slot as u64, num_sge: 1, ..Default::default() };
            (request, self.receive_ring.element(slot))
        }));
        completions.forget_batch();
        let mut first = ptr::null_mut();
        for (request, element) in self.receives.iter_mut().rev() {
            (request.sg_list, request.next) = (element, first);
            first = request;
        }
        if first.is_null() {
            return Ok(());
        }
        let post = self.domain.ops().post_recv.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the chain outlives the call, nothing borrows these slots, and the ring outlives
        // the queue pair.
        check_code(unsafe { post(self.raw(), first, &mut ptr::null_mut()) })
    }

    pub(crate) fn can_send(&self) -> bool {
        self.busy_slots.len() < self.shape.send_slots
    }

    /// Queues a message that `fill` writes and returns the length of. Needs [`can_send`](Self::can_send).
    pub(crate) fn send(&mut self, fill: impl FnOnce(&mut [u8]) -> usize) {
        assert!(self.can_send());
        // SAFETY: slots are used and completed in turn, so the next one is not the device's.
        let length = fill(unsafe { &mut *self.send_ring.slot(self.next_slot) });
        assert!(length <= self.shape.message_size);
        let element =
            sys::ibv_sge { length: length as u32, ..self.send_ring.element(self.next_slot) };
        let send_flags = if length <= self.max_inline { sys::IBV_SEND_INLINE } else { 0 };
        self.push(
            sys::ibv_send_wr {
                opcode: sys::IBV_WR_SEND,
                num_sge: 1,
                send_flags,
                ..Default::default()
            },
            element,
        );
        self.next_slot = (self.next_slot + 1) % self.shape.send_slots;
        self.busy_slots.push_back(self.mark());
    }

    /// Queues an RDMA WRITE of `data`, which lies in `region`.
    ///
    /// # Safety
    ///
    /// The device reads `data` after this borrow has ended. It and `region` must stay live until the
    /// current [`mark`](Self::mark) has completed or the queue pair is dropped.
    pub(crate) unsafe fn write(
        &mut self,
        region: &MemoryRegion,
        data: &[u8],
        remote_addr: u64,
        rkey: u32,
    ) {
        let mut request =
            sys::ibv_send_wr { opcode: sys::IBV_WR_RDMA_WRITE, num_sge: 1, ..Default::default() };
        request.wr.rdma = sys::ibv_send_wr__bindgen_ty_2__bindgen_ty_1 { remote_addr, rkey };
        let element = sys::ibv_sge {
            addr: data.as_ptr() as u64,
            length: data.len() as u32,
            lkey: region.local_key(),
        };
        self.push(request, element);
    }

    /// Queues the binding of a window over `sink`, which lies in `region`. A message queued
    /// afterwards may carry its key.
    ///
    /// # Safety
    ///
    /// `region` and `sink` must stay live, and `sink` untouched, until the window's
    /// [`invalidate`](Self::invalidate) has completed or the queue pair is dropped.
    pub(crate) unsafe fn bind(
        &mut self,
        region: &MemoryRegion,
        sink: &mut [u8],
    ) -> io::Result<Window> {
        let index = self.take_window()?;
        let (window, key) = &mut self.windows[index];
        // SAFETY: the window is live and no queued work names it. Providers look for its current
        // key here, but leave it to us to record.
        unsafe { window.raw.as_mut().rkey = *key };
        // The low byte is ours. Changing it makes a late write for an earlier transfer fail.
        *key = *key & !0xff | key.wrapping_add(1) & 0xff;
        let mut request = sys::ibv_send_wr { opcode: sys::IBV_WR_BIND_MW, ..Default::default() };
        request.__bindgen_anon_2.bind_mw = sys::ibv_send_wr__bindgen_ty_4__bindgen_ty_1 {
            mw: window.raw.as_ptr(),
            rkey: *key,
            bind_info: sys::ibv_mw_bind_info {
                mr: region.raw.as_ptr(),
                addr: sink.as_mut_ptr() as u64,
                length: sink.len() as u64,
                mw_access_flags: sys::IBV_ACCESS_REMOTE_WRITE,
            },
        };
        let window = Window { index, key: *key };
        self.push(request, sys::ibv_sge::default());
        Ok(window)
    }

    /// Queues the end of a window. The peer can write until the current mark completes.
    pub(crate) fn invalidate(&mut self, window: Window) {
        let mut request = sys::ibv_send_wr { opcode: sys::IBV_WR_LOCAL_INV, ..Default::default() };
        request.__bindgen_anon_1.invalidate_rkey = window.key;
        self.push(request, sys::ibv_sge::default());
        self.spare_windows.push_back((window.index, self.mark()));
    }

    /// The end of the work queued so far.
    pub(crate) fn mark(&self) -> Mark {
        Mark(self.posted + self.backlog.len() as u64)
    }

    /// The end of the work that is known to be done.
    pub(crate) fn completed(&self) -> Mark {
        Mark(self.completed)
    }

    /// Asks for a completion at the current mark. Otherwise only the end of a chain has one.
    pub(crate) fn signal(&mut self) {
        if let Some(work) = self.backlog.back_mut() {
            work.request.send_flags |= sys::IBV_SEND_SIGNALED;
        }
    }

    /// Posts as much of the backlog as the send queue holds, with one doorbell.
    pub(crate) fn flush(&mut self) -> io::Result<()> {
        let room = self.shape.send_queue - (self.posted - self.completed) as usize;
        let count = self.backlog.len().min(room);
        if count == 0 {
            return Ok(());
        }
        self.backlog[count - 1].request.send_flags |= sys::IBV_SEND_SIGNALED;
        let mut first = ptr::null_mut();
        for Work { request, element } in self.backlog.range_mut(..count).rev() {
            (request.sg_list, request.next) = (element, first);
            first = request;
        }
        let post = self.domain.ops().post_send.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the chain outlives the call. The send ring and the windows are ours, and the
        // callers of `bind` vouch for their regions.
        let result = unsafe { post(self.raw(), first, &mut ptr::null_mut()) };
        self.backlog.drain(..count);
        self.posted += count as u64;
        check_code(result)
    }

    /// Takes note of a [`Completion::Sent`](super::Completion::Sent).
    pub(crate) fn handle_sent(&mut self, mark: Mark) {
        self.completed = mark.0.clamp(self.completed, self.posted);
        while self.busy_slots.pop_front_if(|free_at| free_at.0 <= self.completed).is_some() {}
    }

    fn push(&mut self, request: sys::ibv_send_wr, element: sys::ibv_sge) {
        let request = sys::ibv_send_wr { wr_id: self.mark().0 + 1, ..request };
        self.backlog.push_back(Work { request, element });
    }

    fn take_window(&mut self) -> io::Result<usize> {
        if let Some((index, _)) =
            self.spare_windows.pop_front_if(|(_, free_at)| free_at.0 <= self.completed)
        {
            return Ok(index);
        }
        let window = RawWindow::new(&self.domain)?;
        // SAFETY: the window is live.
        let key = unsafe { window.raw.as_ref().rkey };
        self.windows.push((window, key));
        Ok(self.windows.len() - 1)
    }

    fn raw(&self) -> *mut sys::ibv_qp {
        // SAFETY: the id is live.
        unsafe { self.id.raw.as_ref().qp }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        let rdma = self.id.rdma;
        // SAFETY: the id is live. This stops the queue pair, and fails only if it never connected.
        let result = unsafe { rdma.rdma_disconnect(self.id.raw.as_ptr()) };
        note_destroyed("connection", result);
        // A bound window keeps its queue pair from being destroyed.
        self.windows.clear();
        // SAFETY: the id has a queue pair, and nothing uses it after this.
        unsafe { rdma.rdma_destroy_qp(self.id.raw.as_ptr()) };
    }
}

/// Neither side reads remotely, so neither needs responder resources.
fn parameters(private_data: &[u8], retries: Retries) -> io::Result<sys::rdma_conn_param> {
    Ok(sys::rdma_conn_param {
        private_data: private_data.as_ptr().cast(),
        private_data_len: private_data.len().try_into().map_err(io::Error::other)?,
        flow_control: 1,
        retry_count: retries.timeout,
        rnr_retry_count: retries.receiver_not_ready,
        ..Default::default()
    })
}
