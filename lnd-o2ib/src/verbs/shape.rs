//! The sizes that a queue pair asks of its device.

use std::io;

use super::completion::CompletionQueue;
use super::{CmId, Domain, check_errno, page_size};
use crate::sys;

/// Inline sizes to try; verbs has no query. The first holds most control messages.
const INLINE_SIZES: [u32; 3] = [220, 96, 0];

/// The sizes of a queue pair.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) message_size: usize,
    pub(crate) receive_slots: usize,
    pub(crate) send_slots: usize,
    /// More work than this waits in the backlog.
    pub(crate) send_queue: usize,
}

impl Shape {
    /// The locked memory that this takes. Adapters pin their queues too, at sizes that they do
    /// not tell; these are mlx5's, whose send entries hold a window bind and the inline data.
    pub(crate) fn locked_bytes(self) -> usize {
        let queue = |entries: usize, size: usize| entries.next_power_of_two() * size;
        [
            self.receive_slots * self.message_size,
            self.send_slots * self.message_size,
            queue(self.send_queue, 512) + queue(self.receive_slots, 16),
            queue(self.send_queue + self.receive_slots + 1, 64),
        ]
        .iter()
        .map(|bytes| bytes.next_multiple_of(page_size()))
        .sum()
    }
}

/// Creates the id's queue pair, and returns how many bytes it can send inline.
pub(super) fn create(
    id: &CmId,
    domain: &Domain,
    queue: &CompletionQueue,
    shape: Shape,
) -> io::Result<usize> {
    let mut result = Ok(0);
    for max_inline_data in INLINE_SIZES {
        let mut attributes = sys::ibv_qp_init_attr {
            send_cq: queue.raw.as_ptr(),
            recv_cq: queue.raw.as_ptr(),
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
        // SAFETY: all three are live, and the library checks that they are on one device.
        let code = unsafe {
            id.rdma.rdma_create_qp(id.raw.as_ptr(), domain.raw.as_ptr(), &mut attributes)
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
