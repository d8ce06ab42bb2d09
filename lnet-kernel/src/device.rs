//! The requests that `/dev/lnet` takes. Their layouts are the same from Lustre 2.12 to 2.17.
//!
//! `lst` prints only rates, at most once a second, and `lnetctl` does not time a ping. So exact
//! counts and round trips have to come from here.

#![allow(unsafe_code)]

use std::{
    fs::File,
    io,
    os::fd::AsRawFd,
    ptr::{self, null, null_mut},
    time::Duration,
};

use lnet_core::{Nid, Pid};

const PING: u32 = 62;
const SELFTEST: u32 = 63;
const DISCOVER: u32 = 77;
/// The first word of a request with the general layout, and that of one with its own.
const GENERAL_LAYOUT: u32 = 0x0001_000a;
const OWN_LAYOUT: u32 = 0x0001_000b;
/// The kernel's default for the most NIDs of one node.
const MOST_NIDS: usize = 200;

#[derive(Debug)]
pub(crate) struct Device(pub(crate) File);

/// A process, as the kernel names one that has an IPv4 address.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id {
    pub(crate) nid: u64,
    pid: u32,
}

/// What a peer has said to a ping, and how the kernel files it.
pub(crate) struct Pong {
    pub(crate) nids: Vec<Nid>,
    pub(crate) primary: Id,
    pub(crate) multi_rail: bool,
}

/// A request to the kernel's selftest console. Names have at most 31 bytes.
pub(crate) enum Request<'a> {
    /// Fails with `ESRCH` exactly if the console has no session.
    Probe,
    Ask {
        node: Id,
        seconds: i32,
    },
    AddGroup {
        name: &'a str,
    },
    AddNodes {
        group: &'a str,
        nodes: &'a [Id],
    },
    AddBatch {
        name: &'a str,
    },
    AddTest {
        batch: &'a str,
        from: &'a str,
        to: &'a str,
        servers: usize,
        test: TestFields,
    },
    Run {
        batch: &'a str,
    },
    Stop {
        batch: &'a str,
        abort: bool,
    },
    Query {
        batch: &'a str,
        seconds: i32,
    },
    Stat {
        node: Id,
        seconds: i32,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct TestFields {
    pub(crate) kind: i32,
    pub(crate) loops: i32,
    pub(crate) concurrency: i32,
    pub(crate) parameters: [i32; 6],
}

/// One node's answer. The kernel follows `link` from one to the next.
#[repr(C)]
#[derive(Clone)]
pub(crate) struct Answer {
    link: ListHead,
    pub(crate) node: Id,
    _time: [i64; 2],
    pub(crate) state: i32,
    /// Why no answer came.
    pub(crate) network_error: i32,
    pub(crate) console: u64,
    _stamp: i64,
    /// Why the node refused.
    pub(crate) refusal: i32,
    pub(crate) values: [i32; 4],
    pub(crate) payload: [u8; 256],
}

#[repr(C)]
#[derive(Clone)]
struct ListHead([*mut ListHead; 2]);

#[repr(C)]
struct PingFields {
    length: u32,
    layout: u32,
    /// A ping's timeout in milliseconds. For a discovery, whether to repeat one that is done.
    parameter: u32,
    count: u32,
    _flags: u32,
    multi_rail: u32,
    peer: Id,
    nids: *mut Id,
    source: u64,
}

#[repr(C)]
struct GeneralFields {
    length: u32,
    layout: u32,
    _unused: [u32; 7],
    operation: u32,
    _more: [u32; 6],
    _inline: [Bytes; 2],
    arguments: Bytes,
    totals: Bytes,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Bytes(u32, *const u8);

/// Lays its values out as the fields of a C struct, and sends that.
macro_rules! send {
    ($device:expr, $operation:literal; $($value:expr => $kind:ty),+) => {{
        #[repr(C)]
        struct Fields($($kind),+);
        $device.selftest($operation, &Fields($($value),+))
    }};
}

impl Id {
    pub(crate) fn new(nid: Nid) -> Option<Self> {
        Some(Self { nid: nid.to_short()?, pid: Pid::LUSTRE.get() })
    }
}

impl Device {
    pub(crate) fn ping(
        &self,
        peer: Id,
        source: Option<u64>,
        timeout: Duration,
    ) -> io::Result<Pong> {
        self.ask_for_nids(PING, peer, source, timeout.as_millis().clamp(1, 180_000) as u32)
    }

    /// It has no timeout, so it is for a peer that has just answered a ping.
    pub(crate) fn discover(&self, peer: Id) -> io::Result<Pong> {
        self.ask_for_nids(DISCOVER, peer, None, 0)
    }

    fn ask_for_nids(
        &self,
        number: u32,
        peer: Id,
        source: Option<u64>,
        parameter: u32,
    ) -> io::Result<Pong> {
        // Lustre 2.17 can write one more than it is told to.
        let mut ids = [Id::default(); MOST_NIDS + 1];
        let mut fields = PingFields {
            length: size_of::<PingFields>() as u32,
            layout: OWN_LAYOUT,
            parameter,
            count: MOST_NIDS as u32,
            _flags: 0,
            multi_rail: 0,
            peer,
            nids: ids.as_mut_ptr(),
            source: source.unwrap_or(u64::MAX),
        };
        // SAFETY: both requests take these fields, and `ids` has room for their answer.
        unsafe { self.ioctl(number, &mut fields) }?;
        let nids = ids.iter().take(fields.count as usize).filter_map(|id| Nid::from_short(id.nid));
        Ok(Pong {
            nids: nids.filter(|&nid| nid != Nid::LOOPBACK).collect(),
            primary: Id { nid: fields.peer.nid, ..peer },
            multi_rail: fields.multi_rail != 0,
        })
    }

    /// Gives the answers of the nodes that were asked. `key` is the session's.
    pub(crate) fn request(&self, key: i32, request: &Request<'_>) -> io::Result<Vec<Answer>> {
        type Text = *const u8;
        type List = *mut ListHead;
        let count = match *request {
            Request::AddNodes { nodes, .. } => nodes.len(),
            Request::AddTest { servers, .. } => servers,
            _ => 1,
        };
        // SAFETY: an answer holds only numbers and raw pointers, for which zero is valid.
        let mut answers = vec![unsafe { std::mem::zeroed::<Answer>() }; count + 1];
        // The first is the head of a ring.
        let first = answers.as_mut_ptr();
        for index in 0..=count {
            let next = first.wrapping_add((index + 1) % (count + 1)).cast();
            // SAFETY: the index is within the vector.
            unsafe { (*first.add(index)).link = ListHead([next, null_mut()]) };
        }
        let (list, mut returned): (List, _) = (first.cast(), 0);
        let (out, length) = (&raw mut returned, |name: &str| name.len() as i32);
        match *request {
            Request::Probe => send!(self, 0xC24; key => i32, -1 => i32, 0 => i32, null() => Text),
            Request::Ask { ref node, seconds } => send!(self, 0xC00;
                key => i32, 3 => i32, 0 => i32, seconds => i32, 0 => i32, null() => Text,
                1 => i32, node => *const Id, list => List),
            Request::AddGroup { name } => send!(self, 0xC10;
                key => i32, length(name) => i32, name.as_ptr() => Text),
            Request::AddNodes { group, nodes } => send!(self, 0xC14;
                key => i32, length(group) => i32, group.as_ptr() => Text, nodes.len() as i32 => i32,
                out => *mut i32, nodes.as_ptr() => *const Id, list => List),
            Request::AddBatch { name } => send!(self, 0xC20;
                key => i32, length(name) => i32, name.as_ptr() => Text),
            Request::AddTest { batch, from, to, servers, ref test } => send!(self, 0xC26;
                key => i32, length(batch) => i32, batch.as_ptr() => Text,
                [test.kind, 0, test.loops, test.concurrency, 1, servers as i32] => [i32; 6],
                length(from) => i32, from.as_ptr() => Text, length(to) => i32, to.as_ptr() => Text,
                size_of_val(&test.parameters) as i32 => i32, test.parameters.as_ptr() => *const i32,
                out => *mut i32, list => List),
            Request::Run { batch } => send!(self, 0xC21;
                key => i32, 0 => i32, length(batch) => i32, batch.as_ptr() => Text, list => List),
            Request::Stop { batch, abort } => send!(self, 0xC22;
                key => i32, abort.into() => i32, length(batch) => i32, batch.as_ptr() => Text, list => List),
            Request::Query { batch, seconds } => send!(self, 0xC27;
                key => i32, 0 => i32, 1 => i32, seconds => i32,
                length(batch) => i32, batch.as_ptr() => Text, list => List),
            Request::Stat { ref node, seconds } => send!(self, 0xC30;
                key => i32, seconds => i32, 0 => i32, null() => Text,
                1 => i32, node => *const Id, list => List),
        }?;
        answers.retain(|answer| answer.node != Id::default());
        Ok(answers)
    }

    fn selftest<T>(&self, operation: u32, arguments: &T) -> io::Result<()> {
        let mut totals = [0_u64; 16];
        let mut fields = GeneralFields {
            length: size_of::<GeneralFields>() as u32,
            layout: GENERAL_LAYOUT,
            _unused: [0; 7],
            operation,
            _more: [0; 6],
            _inline: [Bytes(0, null()); 2],
            arguments: Bytes(size_of::<T>() as u32, ptr::from_ref(arguments).cast()),
            totals: Bytes(size_of_val(&totals) as u32, totals.as_mut_ptr().cast_const().cast()),
        };
        // SAFETY: `request` pairs each operation with its own fields, whose pointers outlive the
        // call. The kernel writes only to `totals`, the ring of answers and one integer.
        unsafe { self.ioctl(SELFTEST, &mut fields) }
    }

    /// # Safety
    ///
    /// `fields` must be what this request takes, and its pointers valid for what it does with them.
    unsafe fn ioctl<T>(&self, number: u32, fields: &mut T) -> io::Result<()> {
        let code = libc::_IOWR::<libc::c_long>(b'e'.into(), number);
        // SAFETY: the caller vouches for the fields.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), code, ptr::from_mut(fields)) } {
            0.. => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[cfg(target_pointer_width = "64")]
const _: () = assert!(
    size_of::<GeneralFields>() == 128
        && size_of::<PingFields>() == 56
        && std::mem::offset_of!(Answer, payload) == 92
);
