//! A queue pair that is a pipe, for an o2ib session to send on.

use std::{
    collections::{BTreeMap, VecDeque},
    task::Poll,
};

use lnd_o2ib::proto::{
    send_queue::{Outcome, SendQueue, Transfer as _},
    transfer,
    wire::{Body, Descriptor, MESSAGE_SIZE, Message},
};
use lnet_core::{Error, driver::Header};

use super::{
    pipe::{self, Pipe},
    tap,
};
use crate::Sabotage;

/// The most work requests that have not completed.
const SEND_QUEUE: u64 = 64;

/// With the key under which its sink is exposed.
pub(super) type Transfer = transfer::Transfer<Option<u32>>;

pub(super) enum Packet {
    /// The private data of the connection manager.
    Handshake(Vec<u8>),
    Reject(Vec<u8>),
    Send(Vec<u8>),
    Write {
        key: u32,
        data: Vec<u8>,
    },
}

impl pipe::Packet for Packet {
    fn len(&self) -> usize {
        let (Self::Handshake(bytes)
        | Self::Reject(bytes)
        | Self::Send(bytes)
        | Self::Write { data: bytes, .. }) = self;
        bytes.len()
    }
}

pub(super) struct QueuePair {
    pub(super) pipe: Pipe<Packet>,
    /// Packets that have been posted, and those of them that have completed.
    posted: u64,
    completed: u64,
    noops: VecDeque<u64>,
    /// What the peer has written into each exposed sink.
    windows: BTreeMap<u32, Vec<u8>>,
    keys: u32,
    /// Transfers that end when so many packets have completed.
    draining: VecDeque<(u64, Transfer)>,
    pub(super) finished: Vec<(Transfer, Outcome<Error>)>,
}

impl QueuePair {
    /// The pipe has sent one packet, for the handshake.
    pub(super) fn new(mut pipe: Pipe<Packet>) -> Self {
        pipe.is_dialling = false;
        let (noops, windows, keys, draining, finished) = Default::default();
        Self { pipe, posted: 1, completed: 0, noops, windows, keys, draining, finished }
    }

    /// Returns whether any more have completed.
    pub(super) fn handle_completed(&mut self, count: u64) -> bool {
        while self.noops.pop_front_if(|noop| *noop <= count).is_some() {}
        while let Some((_, transfer)) = self.draining.pop_front_if(|(done_at, _)| *done_at <= count)
        {
            self.finished.push((transfer, Outcome::Queued));
        }
        std::mem::replace(&mut self.completed, count) < count
    }

    /// Returns `false` if no sink is exposed under `key`, which would break a real connection.
    pub(super) fn handle_write(&mut self, key: u32, data: Vec<u8>) -> bool {
        self.windows.get_mut(&key).map(|window| *window = data).is_some()
    }

    pub(super) fn is_sending(&self) -> bool {
        self.completed < self.posted
    }

    /// Gives every transfer back.
    pub(super) fn close(mut self) -> Vec<(Transfer, Outcome<Error>)> {
        self.finished.extend(
            self.draining.into_iter().map(|(_, transfer)| (transfer, Outcome::Interrupted)),
        );
        self.finished
    }

    fn post(&mut self, packet: Packet) {
        self.posted += 1;
        self.pipe.send(packet);
    }
}

impl SendQueue for QueuePair {
    type Transfer = Transfer;
    type Error = Error;

    fn can_send(&self) -> bool {
        self.posted - self.completed < SEND_QUEUE && !self.pipe.end.port.link.is_frozen()
    }

    fn noops_in_flight(&self) -> usize {
        self.noops.len()
    }

    fn send(&mut self, message: &Message<'_>) {
        let end = &self.pipe.end;
        if let Body::Immediate { header, .. }
        | Body::PutReq { header, .. }
        | Body::GetReq { header, .. } = message.body
        {
            tap::see(
                &end.port,
                end.peer,
                &Header::decode_short(header).expect("the core made it"),
                &mut [],
            );
        }
        end.port.journal().tally().direct_gets +=
            u64::from(matches!(message.body, Body::GetReq { .. }));
        let mut bytes = [0; MESSAGE_SIZE];
        let len = message.encode(&mut bytes, None);
        self.post(Packet::Send(bytes[..len].to_vec()));
        if matches!(message.body, Body::Noop) {
            self.noops.push_back(self.posted);
        }
    }

    fn expose(&mut self, transfer: &mut Transfer) -> Poll<Result<Descriptor, Error>> {
        self.keys += 1;
        self.windows.insert(self.keys, Vec::new());
        *transfer.held() = Some(self.keys);
        let len = transfer.sink().expect("only a sink is exposed").len();
        Poll::Ready(Ok(Descriptor::contiguous(self.keys, 0, len as u32)))
    }

    fn write(
        &mut self,
        transfer: &mut Transfer,
        length: usize,
        sink: &Descriptor,
    ) -> Poll<Result<(), Error>> {
        self.post(Packet::Write { key: sink.key, data: transfer.payload()[..length].to_vec() });
        Poll::Ready(Ok(()))
    }

    fn finish(&mut self, mut transfer: Transfer, outcome: Outcome<Error>) {
        let written = transfer.held().and_then(|key| self.windows.remove(&key));
        if let Some((sink, data)) = transfer.sink().zip(written) {
            sink.as_mut_slice()[..data.len()].copy_from_slice(&data);
        }
        if self.pipe.end.port.journal().sabotages_once(Sabotage::LeakMessage) {
            std::mem::forget(transfer);
        } else if matches!(outcome, Outcome::Queued) {
            self.draining.push_back((self.posted, transfer));
        } else {
            self.finished.push((transfer, outcome));
        }
    }
}
