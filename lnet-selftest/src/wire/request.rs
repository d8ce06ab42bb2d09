use bytes::{Buf, BufMut};
use lnet_core::MAX_PAYLOAD;

use super::{
    BYTE_LENGTHS, Check, Message, Name, PAGE, PING_MAGIC, Service, SessionId, Status, Test,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Request {
    pub(crate) features: u32,
    pub(crate) reply_id: u64,
    pub(crate) body: RequestBody,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RequestBody {
    Debug {
        session: SessionId,
    },
    MakeSession {
        session: SessionId,
        force: bool,
        name: Name,
    },
    RemoveSession {
        session: SessionId,
    },
    Batch {
        session: SessionId,
        batch: u64,
        action: BatchAction,
    },
    AddTest(AddTest),
    Stat {
        session: SessionId,
    },
    Bulk {
        bulk_id: u64,
        work: Work,
    },
    Ping {
        sequence: u32,
        sent_at: [u64; 2],
    },
    /// Only decoding gives this: a request that is answered with this status and nothing more.
    Refused(Service, Status),
}

/// An order about a batch of tests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BatchAction {
    /// Starts its tests.
    Run,
    /// Stops them.
    Stop {
        /// Whether operations in flight are given up.
        abort: bool,
    },
    /// 0 asks about the whole batch, and n about its nth test.
    Query {
        /// The test's number from 1, or 0 for all of them.
        test: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AddTest {
    /// Where a client fetches its list of servers.
    pub(crate) list_id: u64,
    pub(crate) session: SessionId,
    pub(crate) batch: u64,
    /// For a client, `u32::MAX` runs until stopped. For a server, how many requests to expect.
    pub(crate) loops: u32,
    pub(crate) concurrency: u32,
    pub(crate) is_client: bool,
    pub(crate) stop_on_error: bool,
    pub(crate) destinations: u32,
    pub(crate) work: Work,
}

/// One operation of a test.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work {
    /// The kind of operation.
    pub test: Test,
    /// 0 for a ping.
    pub size: usize,
    /// How its data is verified.
    pub check: Check,
}

impl Work {
    /// The same with every byte verified.
    pub fn verified(self) -> Self {
        if self.test == Test::Ping { self } else { Self { check: Check::Full, ..self } }
    }

    /// A ping has no size and no check.
    pub const PING: Self = Self { test: Test::Ping, size: 0, check: Check::None };

    pub(crate) fn service(self) -> Service {
        if self.test == Test::Ping { Service::Ping } else { Service::Bulk }
    }

    /// A kernel asserts this, and halts if it does not hold.
    pub(crate) fn suits_a_kernel(self) -> bool {
        self.size.is_multiple_of(8)
    }

    fn direction(self) -> u16 {
        if self.test == Test::Read { 1 } else { 2 }
    }

    fn mode(self) -> u16 {
        self.check as u16 + 1
    }

    fn bulk(direction: u32, size: usize, mode: u32) -> Option<Self> {
        let test = match direction {
            1 => Test::Read,
            2 => Test::Write,
            _ => return None,
        };
        let check = match mode {
            // 4 lets the receiver discard the data.
            1 | 4 => Check::None,
            2 => Check::Simple,
            3 => Check::Full,
            _ => return None,
        };
        (1..=MAX_PAYLOAD).contains(&size).then_some(Self { test, size, check })
    }
}

impl RequestBody {
    pub(crate) fn service(&self) -> Service {
        match self {
            Self::Debug { .. } => Service::Debug,
            Self::MakeSession { .. } => Service::MakeSession,
            Self::RemoveSession { .. } => Service::RemoveSession,
            Self::Batch { .. } => Service::Batch,
            Self::AddTest(_) => Service::AddTest,
            Self::Stat { .. } => Service::Stat,
            Self::Bulk { .. } => Service::Bulk,
            Self::Ping { .. } => Service::Ping,
            Self::Refused(service, _) => *service,
        }
    }
}

impl Request {
    #[inline(always)]
    pub(crate) fn encode(&self) -> Message {
        super::encode(
            self.body.service().request_type(),
            self.features,
            #[inline(always)]
            |out| {
                out.put_u64_le(self.reply_id);
                match self.body {
                    RequestBody::Debug { session }
                    | RequestBody::RemoveSession { session }
                    | RequestBody::Stat { session } => session.put(out),
                    RequestBody::MakeSession { session, force, name } => {
                        session.put(out);
                        out.put_u32_le(force.into());
                        out.put_slice(&name.0);
                    }
                    RequestBody::Batch { session, batch, action } => {
                        session.put(out);
                        out.put_u64_le(batch);
                        let words = match action {
                            BatchAction::Run => [1, 0, 0],
                            BatchAction::Stop { abort } => [2, 0, abort.into()],
                            BatchAction::Query { test } => [3, test, 0],
                        };
                        words.into_iter().for_each(|word| out.put_u32_le(word));
                    }
                    RequestBody::AddTest(test) => test.put(out),
                    RequestBody::Bulk { bulk_id, work } => {
                        out.put_u64_le(bulk_id);
                        out.put_u32_le(work.direction().into());
                        out.put_u32_le(work.size as u32);
                        out.put_u32_le(work.mode().into());
                    }
                    RequestBody::Ping { sequence, sent_at } => {
                        out.put_u32_le(PING_MAGIC);
                        out.put_u32_le(sequence);
                        sent_at.into_iter().for_each(|part| out.put_u64_le(part));
                    }
                    RequestBody::Refused(..) => {}
                }
            },
        )
    }

    /// `None` for a request that gets no answer.
    pub(crate) fn decode(service: Service, bytes: &[u8]) -> Option<Self> {
        let super::Head { known_version, features, mut body } =
            super::decode(service.request_type(), bytes)?;
        let input = &mut body;
        let reply_id = input.get_u64_le();
        if !known_version || features & !BYTE_LENGTHS != 0 {
            let body = RequestBody::Refused(service, Status::PROTOCOL);
            return Some(Self { features, reply_id, body });
        }
        let valid = match service {
            Service::Debug => Some(RequestBody::Debug { session: SessionId::get(input) }),
            Service::Stat => Some(RequestBody::Stat { session: SessionId::get(input) }),
            Service::RemoveSession => {
                Some(RequestBody::RemoveSession { session: SessionId::get(input) })
            }
            Service::MakeSession => Some(RequestBody::MakeSession {
                session: SessionId::get(input),
                force: input.get_u32_le() != 0,
                name: Name::get(input),
            }),
            Service::Batch => get_batch(input),
            Service::AddTest => AddTest::get(input, features).map(RequestBody::AddTest),
            Service::Bulk => get_bulk(input, features),
            Service::Ping if input.get_u32_le() != PING_MAGIC => return None,
            Service::Ping => Some(RequestBody::Ping {
                sequence: input.get_u32_le(),
                sent_at: [(); 2].map(|()| input.get_u64_le()),
            }),
        };
        let body = valid.unwrap_or(RequestBody::Refused(service, Status::INVALID));
        Some(Self { features, reply_id, body })
    }
}

fn get_batch(input: &mut &[u8]) -> Option<RequestBody> {
    let (session, batch) = (SessionId::get(input), input.get_u64_le());
    let action = match [(); 3].map(|()| input.get_u32_le()) {
        [1, ..] => BatchAction::Run,
        [2, _, abort] => BatchAction::Stop { abort: abort != 0 },
        [3, test, _] => BatchAction::Query { test },
        _ => return None,
    };
    Some(RequestBody::Batch { session, batch, action })
}

fn get_bulk(input: &mut &[u8], features: u32) -> Option<RequestBody> {
    let bulk_id = input.get_u64_le();
    let [direction, size, mode] = [(); 3].map(|()| input.get_u32_le());
    let work = Work::bulk(direction, size as usize, mode)?;
    let whole_pages = work.size.is_multiple_of(PAGE);
    (features & BYTE_LENGTHS != 0 || whole_pages).then_some(RequestBody::Bulk { bulk_id, work })
}

impl AddTest {
    /// Our console always offers byte lengths.
    fn put(&self, out: &mut &mut [u8]) {
        out.put_u64_le(self.list_id);
        self.session.put(out);
        out.put_u64_le(self.batch);
        for word in [self.work.service() as u32, self.loops, self.concurrency] {
            out.put_u32_le(word);
        }
        out.put_slice(&[self.is_client.into(), self.stop_on_error.into()]);
        out.put_u32_le(self.destinations);
        if self.work.test != Test::Ping {
            out.put_u16_le(self.work.direction());
            out.put_u16_le(self.work.mode());
            out.put_u32_le(self.work.size as u32);
        }
    }

    fn get(input: &mut &[u8], features: u32) -> Option<Self> {
        let (list_id, session) = (input.get_u64_le(), SessionId::get(input));
        let batch = input.get_u64_le();
        let [service, loops, concurrency] = [(); 3].map(|()| input.get_u32_le());
        let [is_client, stop_on_error] = [(); 2].map(|()| input.get_u8() != 0);
        let destinations = input.get_u32_le();
        let work = if service == Service::Ping as u32 {
            Work::PING
        } else if service != Service::Bulk as u32 {
            return None;
        } else if features & BYTE_LENGTHS != 0 {
            let [direction, mode] = [(); 2].map(|()| input.get_u16_le().into());
            Work::bulk(direction, input.get_u32_le() as usize, mode)?
        } else {
            let [direction, pages, mode] = [(); 3].map(|()| input.get_u32_le());
            Work::bulk(direction, (pages as usize).checked_mul(PAGE)?, mode)?
        };
        Some(Self {
            list_id,
            session,
            batch,
            loops,
            concurrency,
            is_client,
            stop_on_error,
            destinations,
            work,
        })
    }
}
