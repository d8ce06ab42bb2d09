//! A reliable-connected queue pair with its message buffers and memory windows.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{io, ptr};

use parking_lot::Mutex;

use super::completion::QueuePosition;
use super::events::Alarm;
use super::memory::RawWindow;
use super::poller::Inbox;
use super::receives::{Chain, Receives};
use super::shape::Shape;
use super::shared::{Place, SharedQueues};
use super::{
    CmEvent, CmId, Completions, MemoryRegion, Retries, check_code, check_errno, may_block,
    mtu_in_bytes, note_destroyed,
};
use crate::sys;

/// Inline sizes to try; verbs has no query. The first holds most control messages.
const INLINE_SIZES: [u32; 3] = [220, 96, 0];
/// The count of resends that stands for no limit.
const FOR_EVER: u8 = 7;
/// The code for 1.28 ms. The connection manager's own choice is 655 ms.
const PAUSE_WITHOUT_BUFFER: u8 = 14;
/// An adapter reports the last receive at once, but another library may read that event.
const LAST_RECEIVE_PATIENCE: Duration = Duration::from_millis(50);

/// The sending half of a connection. Work is queued here and goes to the device, chained, in
/// [`flush`](Self::flush). Once this is dropped the device touches nothing that was given to it.
///
/// Making, connecting and dropping it wait for the device.
pub(crate) struct QueuePair {
    id: CmId,
    shape: Shape,
    max_inline: usize,
    backlog: VecDeque<Work>,
    chain: Chain,
    posted: u64,
    completed: u64,
    /// The slots of inline messages, which are free once those are posted. The oldest is first.
    copied_slots: VecDeque<(QueuePosition, usize)>,
    /// The other busy slots, which are free once their messages have completed.
    busy_slots: VecDeque<(QueuePosition, usize)>,
    windows: Vec<(RawWindow, u32)>,
    /// Windows that are not bound, and the mark at which that takes effect.
    spare_windows: VecDeque<(usize, QueuePosition)>,
    alarm: Alarm,
    receives: Arc<Receives>,
    place: Place,
}

// SAFETY: verbs objects are tied to no thread, and the pointers in queued work are to objects
// that are shared between threads anyway.
unsafe impl Send for QueuePair {}

/// A bound window: one range that the peer of this queue pair may write.
pub(crate) struct Window {
    index: usize,
    pub(crate) key: u32,
}

pub(crate) struct Settings {
    pub(crate) mtu: u32,
    /// Within an InfiniBand subnet, packets have no header that holds it.
    pub(crate) tos: Option<u8>,
    /// The exponent that [`CmId::set_ack_timeout`] takes.
    #[cfg(test)]
    pub(crate) ack_timeout: u8,
}

struct Work {
    request: sys::ibv_send_wr,
    element: sys::ibv_sge,
}

impl QueuePair {
    /// Gives `id` a queue pair. On failure the id and the place come back, so that a request can still
    /// be rejected.
    #[allow(clippy::result_large_err)]
    pub(crate) fn new(
        id: CmId,
        place: Place,
        shape: Shape,
    ) -> Result<(Self, Completions), (CmId, Place, io::Error)> {
        let queues = place.queues.clone();
        assert!(shape.requests() <= queues.shape.each.requests());
        let _joining = queues.membership.lock();
        let parts = || {
            let own = || Receives::own(&queues.domain, shape.receive_slots, shape.message_size);
            let receives = queues.receives.clone().map_or_else(|| own().map(Arc::new), Ok)?;
            Ok((create(&id, &queues, &receives, shape)?, receives))
        };
        let (max_inline, receives) = match parts() {
            Ok(parts) => parts,
            Err(error) => return Err((id, place, error)),
        };
        // SAFETY: the id is live.
        let alarm = Alarm::new(&queues.domain, unsafe { id.raw.as_ref().qp }.addr());
        let inbox = Arc::new(Inbox { contents: Mutex::default(), receives: receives.clone() });
        let queue_pair = Self {
            id,
            shape,
            max_inline,
            backlog: VecDeque::new(),
            chain: Chain::default(),
            posted: 0,
            completed: 0,
            copied_slots: VecDeque::new(),
            busy_slots: VecDeque::new(),
            windows: Vec::new(),
            spare_windows: VecDeque::new(),
            alarm: alarm.clone(),
            receives,
            place,
        };
        let number = queue_pair.number();
        queues.with_poller(|poller| {
            inbox.contents.lock().breakdown = poller.breakdown;
            poller.inboxes.insert(number, inbox.clone());
        });
        Ok((
            queue_pair,
            Completions::new(queues.clone(), inbox, number, alarm, shape.receive_slots),
        ))
    }

    /// Once it is established, call [`shorten_peer_pause`](Self::shorten_peer_pause).
    pub(crate) fn connect(&mut self, private_data: &[u8], retries: Retries) -> io::Result<()> {
        self.id.connect(private_data, self.adjust(retries))
    }

    pub(crate) fn accept(&mut self, private_data: &[u8], retries: Retries) -> io::Result<()> {
        self.id.accept(private_data, self.adjust(retries))?;
        self.shorten_peer_pause();
        Ok(())
    }

    /// Has the peer's adapter try again soon when it finds the shared receive queue empty.
    pub(crate) fn shorten_peer_pause(&mut self) {
        if !self.shares_receives() {
            return;
        }
        may_block("ibv_modify_qp");
        let mut attributes =
            sys::ibv_qp_attr { min_rnr_timer: PAUSE_WITHOUT_BUFFER, ..Default::default() };
        let mask = sys::IBV_QP_MIN_RNR_TIMER as i32;
        // SAFETY: the queue pair is live, and the structure is whole.
        let code = unsafe { self.id.rdma.ibv_modify_qp(self.raw(), &mut attributes, mask) };
        if let Err(error) = check_code(code) {
            tracing::debug!(%error, "cannot shorten a connection's RNR timer");
        }
    }

    /// Tells the CM that data arrived before the handshake's last packet, which may be lost.
    pub(crate) fn notify_established(&mut self) {
        // SAFETY: the id is live. The call fails, harmlessly, if that packet has come meanwhile.
        unsafe { self.id.rdma.rdma_notify(self.id.raw.as_ptr(), sys::IBV_EVENT_COMM_EST) };
    }

    pub(crate) fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<CmEvent> {
        self.id.poll_event(cx)
    }

    /// What a connected queue pair uses.
    pub(crate) fn settings(&self) -> io::Result<Settings> {
        may_block("ibv_query_qp");
        let (mut attributes, mut initial) =
            (sys::ibv_qp_attr::default(), sys::ibv_qp_init_attr::default());
        let mask = sys::IBV_QP_PATH_MTU | sys::IBV_QP_AV | sys::IBV_QP_TIMEOUT;
        // SAFETY: the queue pair is live, and both structures are whole.
        check_code(unsafe {
            self.id.rdma.ibv_query_qp(self.raw(), &mut attributes, mask as i32, &mut initial)
        })?;
        Ok(Settings {
            mtu: mtu_in_bytes(attributes.path_mtu),
            tos: (attributes.ah_attr.is_global != 0)
                .then_some(attributes.ah_attr.grh.traffic_class),
            #[cfg(test)]
            ack_timeout: attributes.timeout,
        })
    }

    /// Posts every receive buffer that this queue pair has and the device does not hold.
    pub(crate) fn post_receives(&mut self, completions: &mut Completions) -> io::Result<()> {
        assert!(Arc::ptr_eq(&self.receives, &completions.inbox.receives));
        let (slots, raw) = (completions.spent.iter().copied(), self.raw());
        // SAFETY: the device has handed the slots back, a borrow of one is a borrow of `completions`,
        // and the queue pair is destroyed before its fields are dropped.
        let result = unsafe { self.receives.post(slots, &mut self.chain, raw) };
        completions.forget_batch();
        result
    }

    pub(crate) fn can_send(&self) -> bool {
        self.place.slots.has_idle()
    }

    /// Queues a message that `fill` writes and returns the length of. Needs [`can_send`](Self::can_send).
    pub(crate) fn send(&mut self, fill: impl FnOnce(&mut [u8]) -> usize) {
        let (slot, ring) =
            (self.place.slots.take().expect("it can send"), &self.place.queues.send_ring);
        // SAFETY: an idle slot has one holder, and is not the device's.
        let length = fill(unsafe { &mut *ring.slot(slot) });
        assert!(length <= self.shape.message_size);
        let element = sys::ibv_sge { length: length as u32, ..ring.element(slot) };
        let (is_inline, end) = (length <= self.max_inline, QueuePosition(self.mark().0 + 1));
        let send_flags = if is_inline { sys::IBV_SEND_INLINE } else { 0 };
        self.push(
            sys::ibv_send_wr {
                opcode: sys::IBV_WR_SEND,
                num_sge: 1,
                send_flags,
                ..Default::default()
            },
            element,
        );
        if is_inline { &mut self.copied_slots } else { &mut self.busy_slots }
            .push_back((end, slot));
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

    pub(crate) fn has_spare_window(&self) -> bool {
        self.spare_windows.front().is_some_and(|(_, free_at)| free_at.0 <= self.completed)
    }

    pub(crate) fn window_count(&self) -> usize {
        self.windows.len()
    }

    pub(crate) fn add_window(&mut self, window: RawWindow) {
        // SAFETY: the window is live.
        let key = unsafe { window.raw.as_ref().rkey };
        self.spare_windows.push_front((self.windows.len(), QueuePosition::default()));
        self.windows.push((window, key));
    }

    /// Queues the binding of a window over `sink`, which lies in `region`. A message queued
    /// afterwards may carry its key. Needs [`has_spare_window`](Self::has_spare_window).
    ///
    /// # Safety
    ///
    /// `region` and `sink` must stay live, and `sink` untouched, until the window's
    /// [`invalidate`](Self::invalidate) has completed or the queue pair is dropped.
    pub(crate) unsafe fn bind(&mut self, region: &MemoryRegion, sink: &mut [u8]) -> Window {
        assert!(self.has_spare_window());
        let (index, _) = self.spare_windows.pop_front().expect("it has one");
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
        window
    }

    /// Queues the end of a window. The peer can write until the current mark completes.
    pub(crate) fn invalidate(&mut self, window: Window) {
        let mut request = sys::ibv_send_wr { opcode: sys::IBV_WR_LOCAL_INV, ..Default::default() };
        request.__bindgen_anon_1.invalidate_rkey = window.key;
        self.push(request, sys::ibv_sge::default());
        self.spare_windows.push_back((window.index, self.mark()));
    }

    /// The end of the work queued so far.
    pub(crate) fn mark(&self) -> QueuePosition {
        QueuePosition(self.posted + self.backlog.len() as u64)
    }

    /// The end of the work that is known to be done.
    pub(crate) fn completed(&self) -> QueuePosition {
        QueuePosition(self.completed)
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
        let count = self.postable().min(room);
        if count == 0 {
            self.place.slots.trim();
            return Ok(());
        }
        self.backlog[count - 1].request.send_flags |= sys::IBV_SEND_SIGNALED;
        let mut first = ptr::null_mut();
        for Work { request, element } in self.backlog.range_mut(..count).rev() {
            (request.sg_list, request.next) = (element, first);
            first = request;
        }
        let post = self.place.queues.domain.ops().post_send.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the chain outlives the call. The send ring and the windows are ours, and the
        // callers of `bind` vouch for their regions.
        let result = unsafe { post(self.raw(), first, &mut ptr::null_mut()) };
        self.backlog.drain(..count);
        self.posted += count as u64;
        while let Some((_, slot)) = self.copied_slots.pop_front_if(|(end, _)| end.0 <= self.posted)
        {
            self.place.slots.put_back(slot);
        }
        self.place.slots.trim();
        check_code(result)
    }

    /// Takes note of a [`Completion::Sent`](super::Completion::Sent).
    pub(crate) fn handle_sent(&mut self, mark: QueuePosition) {
        self.completed = mark.0.clamp(self.completed, self.posted);
        while let Some((_, slot)) = self.busy_slots.pop_front_if(|(end, _)| end.0 <= self.completed)
        {
            self.place.slots.put_back(slot);
        }
    }

    /// How much of the backlog the device can be given now.
    ///
    /// When soft-RoCE resends, it repeats each binding that stands behind unacknowledged work. That
    /// fails, and stops the queue pair without a word. So there a binding waits for all earlier work.
    fn postable(&self) -> usize {
        if !self.place.queues.domain.is_software() {
            return self.backlog.len();
        }
        let mut is_clear = self.posted == self.completed;
        for (index, work) in self.backlog.iter().enumerate() {
            match work.request.opcode {
                sys::IBV_WR_BIND_MW if !is_clear => return index,
                sys::IBV_WR_BIND_MW => {}
                // Soft-RoCE itself holds an invalidation until all earlier work has completed.
                opcode => is_clear = opcode == sys::IBV_WR_LOCAL_INV,
            }
        }
        self.backlog.len()
    }

    fn push(&mut self, request: sys::ibv_send_wr, element: sys::ibv_sge) {
        let request = sys::ibv_send_wr { wr_id: self.mark().0 + 1, ..request };
        self.backlog.push_back(Work { request, element });
    }

    fn shares_receives(&self) -> bool {
        self.place.queues.receives.is_some()
    }

    /// Other peers can empty a shared receive queue for a moment, and that must not cost this one its
    /// connection.
    fn adjust(&self, retries: Retries) -> Retries {
        if self.shares_receives() {
            Retries { receiver_not_ready: FOR_EVER, ..retries }
        } else {
            retries
        }
    }

    fn number(&self) -> u32 {
        // SAFETY: the queue pair is live.
        unsafe { (*self.raw()).qp_num }
    }

    fn raw(&self) -> *mut sys::ibv_qp {
        // SAFETY: the id is live.
        unsafe { self.id.raw.as_ref().qp }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        may_block("rdma_destroy_qp");
        let (rdma, number, queues) = (self.id.rdma, self.number(), &self.place.queues);
        // SAFETY: the id is live. This stops the queue pair, and fails only if it never connected.
        let result = unsafe { rdma.rdma_disconnect(self.id.raw.as_ptr()) };
        note_destroyed("connection", result);
        // An adapter's provider discards the completions of a queue pair that it destroys, and the
        // shared receive queue would lose their buffers. A software device keeps them.
        if self.shares_receives() && !queues.is_retired() && !queues.domain.is_software() {
            self.alarm.wait_for_last_receive(LAST_RECEIVE_PATIENCE);
            queues.with_poller(|poller| poller.drain());
        }
        // A bound window keeps its queue pair from being destroyed.
        self.windows.clear();
        let leaving = (queues.membership.lock(), self.id.pause_events());
        // SAFETY: the id has a queue pair, and nothing uses it after this.
        unsafe { rdma.rdma_destroy_qp(self.id.raw.as_ptr()) };
        queues.with_poller(|poller| {
            poller.inboxes.remove(&number);
            poller.drain();
        });
        drop(leaving);
        for (_, slot) in self.copied_slots.drain(..).chain(self.busy_slots.drain(..)) {
            self.place.slots.put_back(slot);
        }
    }
}

/// Creates the id's queue pair, and returns how many bytes it can send inline.
fn create(
    id: &CmId,
    queues: &SharedQueues,
    receives: &Receives,
    shape: Shape,
) -> io::Result<usize> {
    may_block("rdma_create_qp");
    let (_paused, mut result) = (id.pause_events(), Ok(0));
    for max_inline_data in INLINE_SIZES {
        let mut attributes = sys::ibv_qp_init_attr {
            send_cq: queues.completion_queue.as_ptr(),
            recv_cq: queues.completion_queue.as_ptr(),
            srq: receives.shared_queue(),
            cap: sys::ibv_qp_cap {
                max_send_wr: shape.send_queue as u32,
                max_recv_wr: shape.receive_slots as u32,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data,
            },
            qp_type: sys::IBV_QPT_RC,
            ..Default::default()
        };
        // SAFETY: all of them are live, and the library checks that they are on one device.
        let code = unsafe {
            id.rdma.rdma_create_qp(id.raw.as_ptr(), queues.domain.raw.as_ptr(), &mut attributes)
        };
        // Some adapters grant less than was asked for.
        result = check_errno(code)
            .map(|()| max_inline_data.min(attributes.cap.max_inline_data) as usize);
        if result.is_ok() {
            break;
        }
    }
    result
}
