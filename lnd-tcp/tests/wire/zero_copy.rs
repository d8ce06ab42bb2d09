//! A payload that the kernel reads in place. On loopback it does so until the peer has room for it.

use std::time::Duration;

use lnet_core::*;
use tokio::{net::TcpStream, time::sleep};

use crate::raw::*;

const PORTAL: Portal = Portal::new(9).unwrap();
/// More than the peer's window, and less than the sender's buffer.
const LEN: usize = 150_000;

/// A node that has started a PUT from a pool of one buffer, to a peer that reads nothing.
async fn sending(zc_min_payload: usize, timeout: Duration) -> (Node, TcpStream, Pool, EventQueue) {
    let (node, port) = server(|options| {
        options.sock_timeout = Duration::from_secs(3);
        (options.zc_min_payload, options.tx_buffer_size) = (zc_min_payload, Some(200_000));
    })
    .await;
    node.set_discovery(false);
    let stream = connect_as_kernel(port).await;
    let (pool, events) = (Pool::new(LEN, 1), EventQueue::new());
    let mut buffer = pool.take().await;
    buffer.fill(7);
    let put = node.put("127.0.0.1@tcp".parse().unwrap(), PORTAL, MatchBits(1), buffer);
    put.timeout(timeout).submit(events.handler(), 0);
    stream.readable().await.unwrap();
    sleep(Duration::from_millis(200)).await;
    (node, stream, pool, events)
}

async fn read_payload(stream: &mut TcpStream) {
    assert!(read(stream, 96 + LEN).await[96..] == [7; LEN]);
}

#[tokio::test]
async fn a_send_ends_when_the_kernel_has_finished_with_it() {
    let (node, mut stream, _pool, mut events) = sending(LEN, PATIENCE).await;
    assert!(events.try_next().is_none());
    read_payload(&mut stream).await;
    let event = events.next().await;
    assert!(event.result.is_ok() && event.payload.unwrap().try_into_mut().is_ok());
    assert_eq!(node.statistics().zero_copy_bytes, 0, "loopback copies in the end");
}

#[tokio::test]
async fn a_smaller_payload_is_copied_and_ends_at_once() {
    let (_node, mut stream, pool, mut events) = sending(LEN + 1, PATIENCE).await;
    events.try_next().expect("the SEND event").result.unwrap();
    pool.take().await.fill(0xdd);
    read_payload(&mut stream).await;
}

#[tokio::test]
async fn a_buffer_stays_out_after_a_timeout_and_a_shutdown_while_it_can_still_be_sent() {
    let (node, mut stream, pool, mut events) = sending(LEN, Duration::from_millis(100)).await;
    assert_eq!(events.next().await.result.unwrap_err().kind(), ErrorKind::TimedOut);
    assert!(pool.try_take().is_none());
    node.shutdown().await;
    assert!(pool.try_take().is_none());
    read_payload(&mut stream).await;
    until("the buffer is back", || pool.try_take().is_some()).await;
}

#[tokio::test]
async fn a_peer_that_resets_the_connection_frees_the_buffer() {
    let (_node, stream, pool, mut events) = sending(LEN, PATIENCE).await;
    drop(stream);
    assert!(events.next().await.payload.unwrap().try_into_mut().is_ok());
    assert!(pool.try_take().is_some());
}

#[tokio::test]
async fn a_peer_that_stops_reading_is_reset_and_never_gets_the_rest() {
    let (node, mut stream, pool, mut events) = sending(LEN, PATIENCE).await;
    let error = events.next().await.result.unwrap_err();
    assert!(error.cause().contains("has read nothing") && error.may_have_arrived(), "{error}");
    refused(&node, Refusal::Stalled, 1).await;
    tokio::time::timeout(PATIENCE, pool.take()).await.unwrap().fill(0xdd);
    let bytes = rest(&mut stream).await;
    assert!(bytes.len() < LEN && bytes.iter().skip(96).all(|&byte| byte == 7));
}
