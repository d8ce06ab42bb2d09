//! What a [`Session`](super::session::Session) needs from below: a queue pair, or a test's
//! imitation of one.

use std::task::Poll;
use std::time::Instant;

use super::wire::{Descriptor, LnetHeader, Message};

/// A send queue that does its work in order.
pub trait SendQueue {
    type Transfer: Transfer;
    /// Why memory could not be made ready. It fails one transfer, not the connection.
    type Error;

    /// Whether [`send`](Self::send) may be called.
    fn can_send(&self) -> bool;

    /// NOOPs that were sent and have not completed.
    fn noops_in_flight(&self) -> usize;

    fn send(&mut self, message: &Message<'_>);

    /// Lets the peer write the transfer's sink until it is finished. Pending while registered
    /// memory is short.
    fn expose(&mut self, transfer: &mut Self::Transfer) -> Poll<Result<Descriptor, Self::Error>>;

    /// Whether [`expose`](Self::expose) is pending only for work that will end by itself.
    fn is_preparing_sink(&self) -> bool {
        false
    }

    /// Writes the first `length` bytes of the transfer's payload, which both it and `sink` have.
    /// Pending while registered memory is short.
    fn write(
        &mut self,
        transfer: &mut Self::Transfer,
        length: usize,
        sink: &Descriptor,
    ) -> Poll<Result<(), Self::Error>>;

    /// Hands a transfer back, once the device is done with it and the peer cannot reach it.
    fn finish(&mut self, transfer: Self::Transfer, outcome: Outcome<Self::Error>);
}

/// One of our messages, or a buffer that one of the peer's has matched.
pub trait Transfer {
    /// The header of one of our messages.
    fn header(&self) -> LnetHeader;

    /// The bytes that go to the peer.
    fn payload(&self) -> &[u8];

    /// When the owner stops waiting: it must not start later, and its sink must come back soon.
    fn deadline(&self) -> Option<Instant>;
}

/// How a transfer ended. Each ends exactly once.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome<E> {
    /// Everything is queued on the link. It has arrived once that work completes.
    Queued,
    /// The peer wanted none of the payload.
    Declined,
    /// The peer wrote this many bytes into the sink.
    Filled(usize),
    /// The peer ended it with this `errno`.
    Refused(i32),
    /// The peer's descriptor does not suit the payload.
    Mismatched,
    /// The transfer's own deadline passed before it could start.
    Expired,
    /// The connection closed before the peer could hear of it.
    Unsent,
    /// The connection closed midway.
    Interrupted,
    Local(E),
}
