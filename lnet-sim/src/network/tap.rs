//! Looks at each message on the wire, which is also where most sabotage happens.

use std::time::Duration;

use lnet_core::{
    ProcessId,
    driver::{Header, MessageType, Outgoing},
};
use tokio::time::sleep;

use super::fabric::Port;
use crate::{Check, Sabotage, topology::NOWHERE};

/// Records a message that `port` sends to `peer`. Returns how many copies of it are to arrive.
pub(super) fn see(port: &Port, peer: ProcessId, header: &Header, payload: &mut [u8]) -> usize {
    let (journal, from) = (port.journal(), port.id());
    port.network.record(from, peer.nid, header);
    assert!(!journal.sabotages_once(Sabotage::Panic), "the driver was sabotaged");
    if header.destination().nid.net() == NOWHERE && journal.sabotages_once(Sabotage::Circulate) {
        let (network, header) = (port.network.clone(), *header);
        tokio::spawn(async move {
            loop {
                sleep(Duration::from_millis(10)).await;
                network.record(from, peer.nid, &header);
            }
        });
    }
    let (is_put, is_large) = (header.message_type() == MessageType::Put, payload.len() > 4096);
    if is_large
        && journal.sabotages(if is_put { Sabotage::CorruptPuts } else { Sabotage::CorruptReplies })
    {
        payload[payload.len() / 2] ^= 1;
    }
    match is_put {
        true if is_large && journal.sabotages(Sabotage::DropPut) => 0,
        true if journal.sabotages(Sabotage::Duplicate) => 2,
        _ => 1,
    }
}

/// Counts a message that a driver has taken, and checks that the core had the credits for it.
pub(super) fn count_taken(port: &Port, message: &Outgoing) {
    let (peer, fabric, mut unfinished) =
        (message.next_hop(), port.link.fabric, port.unfinished.lock());
    *unfinished.entry(peer).or_default() += u32::from(!is_ping(message));
    let (held, all) = (unfinished[&peer], unfinished.values().sum::<u32>());
    if held > fabric.peer_credits || fabric.credits.is_some_and(|credits| all > credits) {
        let detail =
            format!("{} holds {held} messages for {peer}, {all} in all: {fabric:?}", port.id());
        port.journal().violate(Check::Credits, detail);
    }
}

pub(super) fn count_finished(port: &Port, message: Option<&Outgoing>) {
    if let Some(message) = message.filter(|message| !is_ping(message)) {
        let (peer, mut unfinished) = (message.next_hop(), port.unfinished.lock());
        if let Some(left @ 1..) = unfinished.remove(&peer).map(|held| held - 1) {
            unfinished.insert(peer, left);
        }
    }
}

/// A probe takes no credit, and looks like any other ping.
fn is_ping(message: &Outgoing) -> bool {
    /// Where a GET's portal lies in the large form of its header.
    const PORTAL: std::ops::Range<usize> = 80..84;
    let header = message.header();
    header.message_type() == MessageType::Get && header.encode_large()[PORTAL] == [0; 4]
}
