use bytes::{Buf, BufMut};

use super::{Message, Name, PING_MAGIC, Service, SessionId, Status};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reply {
    pub(crate) features: u32,
    pub(crate) status: Status,
    /// The node's current session. Replies to tests do not carry it.
    pub(crate) session: SessionId,
    pub(crate) body: ReplyBody,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ReplyBody {
    Empty,
    Session { timeout_s: u32, name: Name },
    Batch { active: u32 },
    Stat(Counters),
    Ping { sequence: u32 },
}

/// What `lst stat` reads. The 32-bit counters wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    /// Milliseconds since the session began.
    pub session_ms: u32,
    /// The batches that are running.
    pub running_batches: u32,
    /// Ended sessions whose tests have not stopped yet.
    pub draining_sessions: u32,
    /// The reads and writes that failed.
    pub bulk_errors: u32,
    /// The pings that failed.
    pub ping_errors: u32,
    /// The selftest's requests that failed.
    pub rpc_errors: u32,
    /// Those that the node has sent.
    pub rpcs_sent: u32,
    /// Those that it has received.
    pub rpcs_received: u32,
    /// Those that it has dropped.
    pub rpcs_dropped: u32,
    /// Those that timed out.
    pub rpcs_expired: u32,
    /// The bytes of bulk that it has fetched.
    pub bulk_fetched: u64,
    /// The bytes of bulk that it has sent.
    pub bulk_sent: u64,
    /// LNet's messages that are on their way.
    pub messages_in_use: u32,
    /// The most that ever were.
    pub most_messages_in_use: u32,
    /// The messages that failed.
    pub message_errors: u32,
    /// The messages that LNet has sent.
    pub messages_sent: u32,
    /// Those that it has received.
    pub messages_received: u32,
    /// Those that it has forwarded.
    pub messages_routed: u32,
    /// Those that it has dropped.
    pub messages_dropped: u32,
    /// The bytes that LNet has sent.
    pub bytes_sent: u64,
    /// Those that it has received.
    pub bytes_received: u64,
    /// Those that it has forwarded.
    pub bytes_routed: u64,
    /// Those that it has dropped.
    pub bytes_dropped: u64,
}

enum Field<'a> {
    Narrow(&'a mut u32),
    Wide(&'a mut u64),
}

impl Counters {
    /// In wire order.
    fn fields(&mut self) -> [Field<'_>; 23] {
        use Field::{Narrow, Wide};
        [
            Narrow(&mut self.session_ms),
            Narrow(&mut self.running_batches),
            Narrow(&mut self.draining_sessions),
            Narrow(&mut self.bulk_errors),
            Narrow(&mut self.ping_errors),
            Narrow(&mut self.rpc_errors),
            Narrow(&mut self.rpcs_sent),
            Narrow(&mut self.rpcs_received),
            Narrow(&mut self.rpcs_dropped),
            Narrow(&mut self.rpcs_expired),
            Wide(&mut self.bulk_fetched),
            Wide(&mut self.bulk_sent),
            Narrow(&mut self.messages_in_use),
            Narrow(&mut self.most_messages_in_use),
            Narrow(&mut self.message_errors),
            Narrow(&mut self.messages_sent),
            Narrow(&mut self.messages_received),
            Narrow(&mut self.messages_routed),
            Narrow(&mut self.messages_dropped),
            Wide(&mut self.bytes_sent),
            Wide(&mut self.bytes_received),
            Wide(&mut self.bytes_routed),
            Wide(&mut self.bytes_dropped),
        ]
    }
}

impl Reply {
    #[inline(always)]
    pub(crate) fn encode(&self, service: Service) -> Message {
        super::encode(
            service.request_type() + 1,
            self.features,
            #[inline(always)]
            |out| {
                out.put_u32_le(self.status.0);
                if !matches!(service, Service::Bulk | Service::Ping) {
                    self.session.put(out);
                }
                match self.body {
                    ReplyBody::Empty => {}
                    ReplyBody::Session { timeout_s, name } => {
                        out.put_u32_le(timeout_s);
                        out.put_bytes(0, name_gap(service));
                        out.put_slice(&name.0);
                    }
                    ReplyBody::Batch { active } => out.put_u32_le(active),
                    ReplyBody::Stat(mut counters) => {
                        for field in counters.fields() {
                            match field {
                                Field::Narrow(value) => out.put_u32_le(*value),
                                Field::Wide(value) => out.put_u64_le(*value),
                            }
                        }
                    }
                    ReplyBody::Ping { sequence } => {
                        out.put_u32_le(PING_MAGIC);
                        out.put_u32_le(sequence);
                    }
                }
            },
        )
    }

    /// `None` if `bytes` is no reply of this service.
    #[inline(always)]
    pub(crate) fn decode(service: Service, bytes: &[u8]) -> Option<Self> {
        let head =
            super::decode(service.request_type() + 1, bytes).filter(|head| head.known_version)?;
        let input = &mut { head.body };
        let status = Status(input.get_u32_le());
        let session = match service {
            Service::Bulk | Service::Ping => SessionId::NONE,
            _ => SessionId::get(input),
        };
        let body = match service {
            Service::MakeSession | Service::Debug => {
                let timeout_s = input.get_u32_le();
                input.advance(name_gap(service));
                ReplyBody::Session { timeout_s, name: Name::get(input) }
            }
            Service::Batch => ReplyBody::Batch { active: input.get_u32_le() },
            Service::Stat => {
                let mut counters = Counters::default();
                for field in counters.fields() {
                    match field {
                        Field::Narrow(value) => *value = input.get_u32_le(),
                        Field::Wide(value) => *value = input.get_u64_le(),
                    }
                }
                ReplyBody::Stat(counters)
            }
            Service::Ping if input.get_u32_le() == PING_MAGIC => {
                ReplyBody::Ping { sequence: input.get_u32_le() }
            }
            _ => ReplyBody::Empty,
        };
        Some(Self { features: head.features, status, session, body })
    }
}

/// A debug reply has an unused count before the name.
fn name_gap(service: Service) -> usize {
    if service == Service::Debug { 4 } else { 0 }
}
