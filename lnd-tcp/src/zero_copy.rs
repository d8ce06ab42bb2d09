//! The system calls behind `MSG_ZEROCOPY`, and the memory that outlives its connection.

use std::{os::fd::AsRawFd, sync::Arc, thread, time::Duration};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use parking_lot::Mutex;
use socket2::Socket;
use tokio::time::Instant;

use crate::loans::{Loans, Notice};

const SO_ZEROCOPY: libc::c_int = 60;
const ORIGIN_ZEROCOPY: u8 = 5;
const CODE_COPIED: u8 = 1;
/// How often the sockets of closed connections are asked for their notices.
const PAUSE: Duration = Duration::from_millis(10);

/// Those sockets, and whether a thread attends to them.
static CLOSED: Mutex<(Vec<Closed>, bool)> = Mutex::new((Vec::new(), false));

type Closed = (Arc<Socket>, Loans);

/// Returns `false` before Linux 4.14, and in sandboxes that lack it.
#[allow(unsafe_code)]
pub(crate) fn enable(socket: &Socket) -> bool {
    let (on, len) = (&1 as *const libc::c_int, size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: the kernel reads `len` bytes, which are the integer.
    unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, SO_ZEROCOPY, on.cast(), len) == 0
    }
}

/// Gives `loans` the notices that the kernel has queued. Returns how many bytes went without a copy.
pub(crate) fn read_notices(socket: &Socket, loans: &mut Loans, now: Instant) -> usize {
    #[repr(align(8))]
    struct Control([u8; 128]);
    let (mut bytes, mut control) = (0, Control([0; _]));
    while !loans.is_empty() {
        let (fd, flags) = (socket.as_raw_fd(), MsgFlags::MSG_ERRQUEUE);
        let Ok(message) = recvmsg::<()>(fd, &mut [], Some(&mut control.0), flags) else { break };
        for part in message.cmsgs().into_iter().flatten() {
            if let ControlMessageOwned::Ipv4RecvErr(error, _)
            | ControlMessageOwned::Ipv6RecvErr(error, _) = part
                && error.ee_origin == ORIGIN_ZEROCOPY
            {
                let was_copied = error.ee_code & CODE_COPIED != 0;
                let notice = Notice { first: error.ee_info, last: error.ee_data, was_copied };
                bytes += loans.handle_notice(notice, now);
            }
        }
    }
    bytes
}

/// Resets the connection and empties its queues. Closing would too, but the notices would be lost.
#[allow(unsafe_code)]
pub(crate) fn disconnect(socket: &Socket) {
    let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; _] };
    // SAFETY: the kernel reads no more than the address.
    unsafe { libc::connect(socket.as_raw_fd(), &nowhere, size_of_val(&nowhere) as _) };
}

/// Keeps a closed connection's loans until the kernel returns them. Packets can still wait in a queue
/// of the network card, and the runtime may be gone by the time that they leave.
pub(crate) fn keep_until_returned(socket: Arc<Socket>, mut loans: Loans) {
    read_notices(&socket, &mut loans, Instant::now());
    if loans.is_empty() {
        return;
    }
    let (sockets, is_attended) = &mut *CLOSED.lock();
    sockets.push((socket, loans));
    // Without a thread they stay here, which is safe, and the next call tries again.
    *is_attended =
        *is_attended || thread::Builder::new().name("lnet-zc".into()).spawn(attend).is_ok();
}

fn attend() {
    loop {
        thread::sleep(PAUSE);
        // Dropping a buffer may run its owner's code, so no lock is held.
        let mut taken = std::mem::take(&mut CLOSED.lock().0);
        taken.retain_mut(|(socket, loans)| {
            read_notices(socket, loans, Instant::now());
            !loans.is_empty()
        });
        let (sockets, is_attended) = &mut *CLOSED.lock();
        sockets.append(&mut taken);
        if sockets.is_empty() {
            *is_attended = false;
            return;
        }
    }
}
