//! The messages of one read. Those for receivers, and their answers, touch nothing that is shared
//! until the read is over.

use std::{cell::Cell, sync::Arc};

use tokio::time::Instant;

use super::{admit, path::Path, receive, select, send};
use crate::{
    Incoming, MAX_SMALL_PAYLOAD, MatchBits, Portal, ProcessId, Rails,
    header::{Body, Handle, Header},
    path::{Copied, Origin},
    portals::Snapshot,
    rails::{Needs, Purpose},
};

thread_local! {
    /// Empty between reads, so all of a thread's connections share its memory.
    static SPARE: Cell<Answers> = Cell::default();
}

/// Dropping it counts what was received, and queues the answers.
pub(crate) struct Read<'a> {
    pub(crate) path: &'a Arc<Path>,
    pub(crate) is_heard: bool,
    now: Instant,
    /// Set by the first PUT that may be for a receiver.
    receiving: Option<Receiving>,
}

struct Receiving {
    receivers: Snapshot,
    answers: Answers,
    messages: usize,
    bytes: usize,
}

#[derive(Default)]
struct Answers {
    /// Each with the length of its payload.
    heads: Vec<(Portal, MatchBits, usize)>,
    payloads: Vec<u8>,
}

impl<'a> Read<'a> {
    #[inline]
    pub(crate) fn new(path: &'a Arc<Path>, now: Instant) -> Self {
        Self { path, is_heard: false, now, receiving: None }
    }

    /// Returns whether a receiver has taken the message. Whatever is out of the ordinary is left to
    /// [`admit::receive`], which knows receivers too.
    #[inline]
    pub(crate) fn show_to_receiver(&mut self, header: &Header, payload: &[u8]) -> bool {
        let (path, core) = (self.path, &self.path.core);
        let Body::Put { handle: Handle::NONE, portal, .. } = header.body else { return false };
        let is_ordinary = payload.len() <= MAX_SMALL_PAYLOAD
            && payload.len() == header.payload_len()
            && Portal::new(portal).is_some_and(|portal| core.receivers.serves(portal))
            && header.destination.nid == path.ni.nid()
            && path.is_author(header)
            && path.is_allowed()
            && core.faults.is_empty();
        if !is_ordinary {
            return false;
        }
        let Some(request) = &receive::request(path, header) else { return false };
        let Receiving { receivers, answers, messages, bytes } =
            self.receiving.get_or_insert_with(|| Receiving {
                receivers: core.receivers.snapshot(),
                answers: SPARE.take(),
                messages: 0,
                bytes: 0,
            });
        let Some(receiver) = receivers.find(request, &core.peers) else { return false };
        admit::mark_heard(path, &mut self.is_heard);
        (*messages, *bytes) = (*messages + 1, *bytes + payload.len());
        let answer = &mut |portal, bits, answer: &[u8]| {
            if answer.len() > MAX_SMALL_PAYLOAD {
                let put = super::copy::PutCopy::new(core, path.peer, portal, bits, answer);
                return put.source(path.ni.nid()).rails(path.rails_back()).send();
            }
            answers.heads.push((portal, bits, answer.len()));
            answers.payloads.extend_from_slice(answer);
        };
        Incoming { request, payload, peers: &core.peers, answer }.show_to(receiver);
        true
    }

    fn post(&self, answers: &Answers) {
        let (path, core) = (self.path, &self.path.core);
        if core.is_closing() {
            return;
        }
        let (destination, source) = (path.peer, ProcessId::new(path.ni.nid(), core.pid));
        // The rail is settled. Picking it has the peer discovered and its path watched, as for any PUT.
        let needs = Needs::new(destination, Rails::Named, Purpose::Traffic);
        let _ = select::pick(core, &Needs { source: Some(source.nid), ..needs });

        let (deadline, mut payloads, mut refused) =
            (self.now + core.timeout(), &answers.payloads[..], Vec::new());
        path.change(|state| {
            for &(portal, MatchBits(match_bits), len) in &answers.heads {
                let (handle, portal) = (Handle::NONE, portal.get());
                let body = Body::Put { handle, match_bits, header_data: 0, portal, offset: 0 };
                let mut message = state.envelope(
                    Header { destination, source, payload_len: len as u32, body },
                    deadline,
                );
                let payload;
                (payload, payloads) = payloads.split_at(len);
                message.copy.extend_from_slice(payload);
                message.set_origin(Origin::Copy(Copied {
                    target: destination,
                    source: None,
                    rails: None,
                    resends: 0,
                    listener: None,
                }));
                if let Err(refusal) = state.post(message) {
                    refused.push(refusal);
                }
            }
        });
        for (message, why) in refused {
            send::refuse(path, message, why);
        }
    }
}

impl Drop for Read<'_> {
    fn drop(&mut self) {
        let Some(Receiving { mut answers, messages, bytes, .. }) = self.receiving.take() else {
            return;
        };
        self.path.count_received(messages, bytes);
        if !answers.heads.is_empty() {
            self.post(&answers);
            answers.heads.clear();
            answers.payloads.clear();
        }
        SPARE.set(answers);
    }
}
