//! What an id asks of the RDMA connection manager.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use super::{CmId, check_errno, may_block};
use crate::sys;

/// How often a queue pair resends before it gives up.
#[derive(Clone, Copy)]
pub(crate) struct Retries {
    pub(crate) timeout: u8,
    /// This one is for the peer's queue pair.
    pub(crate) receiver_not_ready: u8,
}

impl CmId {
    /// Takes a port, and with it the device that serves the address. Port 0 takes any.
    pub(crate) fn bind(&mut self, address: SocketAddrV4) -> io::Result<()> {
        let mut address = to_sockaddr(address);
        // SAFETY: the id is live, and the address is as long as its family says.
        check_errno(unsafe {
            self.rdma.rdma_bind_addr(self.raw.as_ptr(), (&raw mut address).cast())
        })
    }

    pub(crate) fn listen(&mut self, backlog: i32) -> io::Result<()> {
        // SAFETY: the id is live.
        check_errno(unsafe { self.rdma.rdma_listen(self.raw.as_ptr(), backlog) })
    }

    /// Must come before the route is resolved.
    pub(crate) fn set_tos(&mut self, tos: u8) -> io::Result<()> {
        self.set_option(sys::RDMA_OPTION_ID, sys::RDMA_OPTION_ID_TOS, tos)
    }

    /// Lets other ids have the same port, unless one listens. Must come before binding.
    pub(crate) fn share_port(&mut self) -> io::Result<()> {
        self.set_option(sys::RDMA_OPTION_ID, sys::RDMA_OPTION_ID_REUSEADDR, 1_i32)
    }

    /// A packet is sent again after 4.096 µs times 2 to the `exponent`. On RoCE an initiator's value
    /// goes into the route, and so reaches the peer, if it is set before that is resolved.
    pub(crate) fn set_ack_timeout(&mut self, exponent: u8) -> io::Result<()> {
        self.set_option(sys::RDMA_OPTION_ID, sys::RDMA_OPTION_ID_ACK_TIMEOUT, exponent)
    }

    /// Starts from the address that the id is bound to.
    pub(crate) fn resolve_address(
        &mut self,
        to: SocketAddrV4,
        timeout: Duration,
    ) -> io::Result<()> {
        let mut to = to_sockaddr(to);
        // SAFETY: the id is live and so is the source address in it; both addresses are as long
        // as their family says.
        check_errno(unsafe {
            let mut from = (*self.raw.as_ptr()).route.addr.__bindgen_anon_1.src_sin;
            let (from, to) = ((&raw mut from).cast(), (&raw mut to).cast());
            self.rdma.rdma_resolve_addr(self.raw.as_ptr(), from, to, millis(timeout))
        })
    }

    /// On InfiniBand librdmacm first asks `ibacm`, if that runs, and waits seconds for its answer.
    pub(crate) fn resolve_route(&mut self, timeout: Duration) -> io::Result<()> {
        may_block("rdma_resolve_route");
        // SAFETY: the id is live.
        check_errno(unsafe { self.rdma.rdma_resolve_route(self.raw.as_ptr(), millis(timeout)) })
    }

    pub(super) fn connect(&mut self, private_data: &[u8], retries: Retries) -> io::Result<()> {
        may_block("rdma_connect");
        let mut parameters = parameters(private_data, retries)?;
        // SAFETY: the id is live, and the private data outlives the call.
        check_errno(unsafe { self.rdma.rdma_connect(self.raw.as_ptr(), &mut parameters) })
    }

    /// Starts a handshake that never ends, since librdmacm answers only for an id with a queue pair.
    #[cfg(test)]
    pub(crate) fn connect_and_say_no_more(&mut self, private_data: &[u8]) -> io::Result<()> {
        let mut parameters =
            parameters(private_data, Retries { timeout: 0, receiver_not_ready: 0 })?;
        parameters.qp_num = self.local_port().into();
        // SAFETY: the id is live, and the private data outlives the call.
        check_errno(unsafe { self.rdma.rdma_connect(self.raw.as_ptr(), &mut parameters) })
    }

    pub(super) fn accept(&mut self, private_data: &[u8], retries: Retries) -> io::Result<()> {
        may_block("rdma_accept");
        let mut parameters = parameters(private_data, retries)?;
        // SAFETY: the id is live, and the private data outlives the call.
        check_errno(unsafe { self.rdma.rdma_accept(self.raw.as_ptr(), &mut parameters) })
    }

    /// Refuses a connection request. If that fails the initiator has gone, or will time out.
    pub(crate) fn reject(&mut self, private_data: &[u8]) {
        let length = u8::try_from(private_data.len()).unwrap_or(0);
        // SAFETY: the id is live, and `length` bytes are readable.
        unsafe { self.rdma.rdma_reject(self.raw.as_ptr(), private_data.as_ptr().cast(), length) };
    }

    /// The port that the id is bound to.
    pub(crate) fn local_port(&self) -> u16 {
        // SAFETY: the id is live, and any bytes are a valid `sockaddr_in`.
        u16::from_be(unsafe { self.raw.as_ref().route.addr.__bindgen_anon_1.src_sin.sin_port })
    }

    /// The other end of a connection request, unless it is not IPv4.
    pub(crate) fn peer_address(&self) -> Option<SocketAddrV4> {
        // SAFETY: the id is live, and any bytes are a valid `sockaddr_in`.
        let address = unsafe { self.raw.as_ref().route.addr.__bindgen_anon_2.dst_sin };
        (i32::from(address.sin_family) == libc::AF_INET).then(|| {
            let ip = Ipv4Addr::from(u32::from_be(address.sin_addr.s_addr));
            SocketAddrV4::new(ip, u16::from_be(address.sin_port))
        })
    }

    pub(super) fn set_option<T: Copy>(
        &mut self,
        level: u32,
        name: u32,
        mut value: T,
    ) -> io::Result<()> {
        let (level, name, value) = (level as i32, name as i32, (&raw mut value).cast());
        // SAFETY: the id is live, and the library reads only the stated size.
        check_errno(unsafe {
            self.rdma.rdma_set_option(self.raw.as_ptr(), level, name, value, size_of::<T>())
        })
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

fn to_sockaddr(address: SocketAddrV4) -> sys::sockaddr_in {
    sys::sockaddr_in {
        sin_family: libc::AF_INET as _,
        sin_port: address.port().to_be(),
        sin_addr: sys::in_addr { s_addr: address.ip().to_bits().to_be() },
        sin_zero: [0; 8],
    }
}

fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}
