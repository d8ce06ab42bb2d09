//! What TCP knows of a peer that has gone quiet.

use std::{mem::MaybeUninit, os::fd::AsRawFd, sync::Weak, time::Duration};

use lnet_core::driver::Pulse;
use socket2::Socket;

pub(crate) fn of(socket: &Weak<Socket>, within: Duration) -> Pulse {
    socket
        .upgrade()
        .and_then(|socket| info(&socket))
        .map_or(Pulse::Unknown, |info| judge(&info, within))
}

fn judge(info: &libc::tcp_info, within: Duration) -> Pulse {
    let recent = |millis: u32| Duration::from_millis(millis.into()) < within;
    let acknowledging = recent(info.tcpi_last_ack_recv);
    if recent(info.tcpi_last_data_recv) || (acknowledging && info.tcpi_unacked > 0) {
        Pulse::Moving
    } else if !acknowledging && (info.tcpi_retransmits > 0 || info.tcpi_probes > 1) {
        // A host whose window is closed answers each window probe, which resets their count.
        Pulse::Silent
    } else {
        Pulse::Waiting
    }
}

#[allow(unsafe_code)]
fn info(socket: &Socket) -> Option<libc::tcp_info> {
    let mut info = MaybeUninit::<libc::tcp_info>::zeroed();
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes, and any bytes are a valid `tcp_info`.
    unsafe {
        let (level, name) = (libc::IPPROTO_TCP, libc::TCP_INFO);
        let status =
            libc::getsockopt(socket.as_raw_fd(), level, name, info.as_mut_ptr().cast(), &mut len);
        (status == 0).then(|| info.assume_init())
    }
}
