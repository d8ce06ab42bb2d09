//! How two processes find each other, and come to share a segment.
//!
//! A process listens on an abstract Unix socket that is named after its PID and NID. Such a name belongs
//! to the network namespace, as the NID does, and goes with its process. The dialler sends a hello. The
//! acceptor answers with its own and the segment's file, or hangs up.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    net::{IpAddr, UdpSocket},
    os::fd::{AsFd, OwnedFd},
};

use lnet_core::{Nid, Pid, ProcessId, driver::Stamp};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use tokio::{io::Interest, net::UnixStream};

/// It is part of the socket's name, so releases with different layouts use the network.
const VERSION: u32 = 1;
const HELLO_LEN: usize = 32;

/// One run of one process.
#[derive(Clone, Copy)]
pub(crate) struct Hello {
    pub(crate) id: ProcessId,
    pub(crate) stamp: Stamp,
}

/// The NID is in hex, since a process need not know the name of another's network type.
pub(crate) fn address(id: ProcessId) -> String {
    let nid: String = id.nid.to_large().map(|byte| format!("{byte:02x}")).concat();
    format!("\0lnet-shm{VERSION}-{}-{nid}", id.pid)
}

/// Tries a name that the kernel picks.
pub(crate) fn can_listen() -> io::Result<()> {
    let socket = rustix::net::socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC,
        None,
    )?;
    rustix::net::bind(&socket, &SocketAddrUnix::new_unnamed())?;
    Ok(rustix::net::listen(&socket, 1)?)
}

/// Whether this host has the address. Connecting a datagram socket sends nothing.
pub(crate) fn is_on_this_host(ip: IpAddr) -> bool {
    let source = || {
        let any: IpAddr = if ip.is_ipv4() { [0; 4].into() } else { [0u16; 8].into() };
        let socket = UdpSocket::bind((any, 0))?;
        socket.connect((ip, 9))?;
        socket.local_addr()
    };
    ip.is_loopback() || source().is_ok_and(|source| source.ip() == ip)
}

pub(crate) fn is_same_user(socket: &UnixStream) -> bool {
    socket.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
}

/// A new socket always has room for it.
pub(crate) fn send(socket: &impl AsFd, hello: Hello, file: Option<&OwnedFd>) -> io::Result<()> {
    let Hello { id, stamp } = hello;
    let bytes =
        [&id.nid.to_large()[..], &id.pid.get().to_le_bytes(), &stamp.get().to_le_bytes()].concat();
    let (files, mut space) = (
        file.map(|file| [file.as_fd()]),
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
    );
    let mut control = SendAncillaryBuffer::new(&mut space);
    if let Some(files) = &files {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    rustix::net::sendmsg(socket, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// `None` if the peer hangs up without a word. A hello is sent with one call, so it arrives whole.
pub(crate) async fn receive(socket: &UnixStream) -> io::Result<Option<(Hello, Option<OwnedFd>)>> {
    let mut bytes = [0; HELLO_LEN];
    let read = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut bytes)];
        let len =
            rustix::net::recvmsg(socket, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        Ok((len, file))
    };
    let (len, file) = socket.async_io(Interest::READABLE, read).await?;
    if len == 0 {
        return Ok(None);
    }
    let hello = decode(&bytes[..len]).ok_or_else(|| io::Error::other("its hello is malformed"))?;
    Ok(Some((hello, file)))
}

fn decode(bytes: &[u8]) -> Option<Hello> {
    let (nid, rest) = bytes.split_first_chunk()?;
    let (pid, stamp) = rest.split_first_chunk()?;
    let id = ProcessId::new(Nid::from_large(*nid)?, Pid::new(u32::from_le_bytes(*pid)));
    Some(Hello { id, stamp: Stamp::new(u64::from_le_bytes(stamp.try_into().ok()?)) })
}
