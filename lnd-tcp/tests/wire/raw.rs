//! A bare socket that plays a kernel.

use std::time::Duration;

use lnd_tcp::TcpOptions;
use lnet_core::*;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::common::*;

pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

// Sent by Lustre 2.17.0 at 10.10.0.1 to 10.10.0.2. `frame` moves both to loopback.
pub(crate) const REQUEST: &str = "0071ceac0100000002000a0a00000200";
pub(crate) const HELLO: &str = "636972450300000001000a0a0000020002000a0a000002003930000000000000\
    dad9f4829571f41800000000000000000100000000000000";
pub(crate) const PING: &str = "c1000000000000000000000000000000000000000000000002000a0a0000020001000a0a00000200\
    393000003930000002000000000000002c9875829571f418091c000000000000000000000000008000000000\
    000000001001000000000000";
// The start of its peer's answer, up to the payload.
pub(crate) const PING_REPLY: &str = "c1000000000000000000000000000000000000000000000001000a0a0000020002000a0a\
    00000200393000003930000003000000300000002c9875829571f418091c00000000000000000000000000000000\
    0000000000000000000000000000";

pub(crate) fn frame(hex: &str) -> Vec<u8> {
    let hex = hex.replace("000a0a", "00007f");
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

/// A node that is PID 12345 at 127.0.0.2, on a port of its own.
pub(crate) async fn server(change: impl FnOnce(&mut TcpOptions)) -> (Node, u16) {
    server_with(change, |builder| builder).await
}

pub(crate) async fn server_with(
    change: impl FnOnce(&mut TcpOptions),
    more: impl FnOnce(NodeBuilder) -> NodeBuilder,
) -> (Node, u16) {
    let mut options = TcpOptions::default();
    options.accept_port = free_pid().get() as u16;
    change(&mut options);
    let port = options.accept_port;
    (more(builder("127.0.0.2@tcp", options)).pid(Pid::LUSTRE).start().await.unwrap(), port)
}

pub(crate) async fn send(port: u16, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.2", port)).await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream.write_all(bytes).await.unwrap();
    stream
}

pub(crate) async fn connect_as_kernel(port: u16) -> TcpStream {
    let mut stream = send(port, &[frame(REQUEST), frame(HELLO)].concat()).await;
    let answer = read(&mut stream, 56).await;
    assert_eq!(
        answer[..32],
        frame("636972450300000002000a0a0000020001000a0a000002003930000000000000")
    );
    assert_eq!(answer[48..], [1, 0, 0, 0, 0, 0, 0, 0]);
    stream
}

pub(crate) async fn read(stream: &mut TcpStream, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    timeout(PATIENCE, stream.read_exact(&mut bytes)).await.unwrap().unwrap();
    bytes
}

/// What arrives before the node closes the connection.
pub(crate) async fn rest(stream: &mut TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = timeout(PATIENCE, stream.read_to_end(&mut bytes)).await.expect("it stays open");
    bytes
}

pub(crate) fn noop(cookie: u8) -> Vec<u8> {
    let mut bytes = vec![0; 24];
    (bytes[0], bytes[16]) = (0xc0, cookie);
    bytes
}

/// The kernel's ping, turned into a PUT to portal 9 of `len` bytes.
pub(crate) fn put_head(len: u32, cookie: u8) -> Vec<u8> {
    let mut head = frame(PING);
    (head[8], head[48]) = (cookie, 1);
    head[52..56].copy_from_slice(&len.to_le_bytes());
    head[88..92].copy_from_slice(&9_u32.to_le_bytes());
    head
}

/// The builder of a node that finds such a server.
pub(crate) fn client(nid: &str, port: u16) -> NodeBuilder {
    let mut options = TcpOptions::default();
    options.accept_port = port;
    builder(nid, options)
}

pub(crate) fn server_id() -> ProcessId {
    "127.0.0.2@tcp".parse().unwrap()
}

pub(crate) async fn until(what: &str, holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            sleep(Duration::from_millis(2)).await;
        }
    };
    timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("never true: {what}"));
}

pub(crate) async fn refused(node: &Node, cause: Refusal, count: u64) {
    let so_far = || node.statistics().refusals.get(cause);
    until(&format!("{count} of {cause}"), || so_far() >= count).await;
    assert_eq!(so_far(), count, "{cause}");
}
