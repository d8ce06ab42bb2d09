//! Whether what a server sent back is right.

use lnet_core::{Error, ErrorKind, Event, EventKind, NetType, ProcessId};

use crate::{
    console::unreadable,
    pattern,
    wire::{Reply, ReplyBody, Service, Status, Test, Work},
};

/// A ping's reply must repeat `sequence`, where that is still known.
#[inline]
pub(super) fn reply(
    peer: ProcessId,
    bytes: &[u8],
    work: Work,
    sequence: Option<u32>,
) -> Result<(), Error> {
    let reply = match work.test {
        // With the service as a constant, decoding is a few comparisons.
        Test::Ping => Reply::decode(Service::Ping, bytes),
        Test::Read | Test::Write => Reply::decode(Service::Bulk, bytes),
    };
    let Reply { status, body, .. } = reply.ok_or_else(|| unreadable(peer))?;
    let failed = |kind| Error::new(kind, format!("a {} failed at {peer}: {status}", work.test));
    match status {
        Status::OK => match body {
            ReplyBody::Ping { sequence: found } if sequence.is_none_or(|sent| sent == found) => Ok(()),
            _ if work.test != Test::Ping => Ok(()),
            _ => Err(unreadable(peer)),
        },
        // The server's transfer of the data died.
        Status::IO => Err(failed(ErrorKind::Rejected).with_unknown_outcome()),
        Status::BAD_DATA => Err(failed(ErrorKind::Protocol)),
        Status::NO_MEMORY if peer.nid.net().net_type() == NetType::O2IB => Err(failed(ErrorKind::Exhausted)
            .with_fix("that process has reached its locked-memory limit, or is short of memory: raise `ulimit -l` there, or lower the concurrency or the size")),
        Status::NO_MEMORY => Err(failed(ErrorKind::Exhausted)
            .with_fix("lower the concurrency or the size, or give that process more memory")),
        _ => Err(failed(ErrorKind::Rejected)),
    }
}

pub(super) fn bulk(event: &Event, Work { size, check, .. }: Work) -> Result<(), Error> {
    let intact = received(event)?.is_none_or(|data| pattern::is_intact(data, check));
    let cause = match event.accepted {
        moved if moved != size => format!("{} moved {moved} bytes of {size}", event.peer),
        _ if !intact => format!("the data from {} is damaged", event.peer),
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Protocol, cause))
}

/// The bytes that an entry's event brought, if it was a sink.
fn received(event: &Event) -> Result<Option<&[u8]>, Error> {
    event.result.clone()?;
    if event.kind == EventKind::Unlink {
        return Err(Error::shut_down());
    }
    Ok(event.buffer.as_ref().map(|buffer| &buffer[..event.accepted]))
}
