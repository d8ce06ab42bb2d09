use lnet_core::Pid;
use lnet_core::driver::Stamp;

use super::frames::{self, bytes};
use crate::proto::handshake::*;
use crate::proto::known_peers::KnownPeers;
use crate::proto::wire::{
    Checksum, Detail, Endpoint, Malformed, Message, Reason, Reject, Terms, VERSION,
};

const ONE: u64 = 0x0005_0000_0a0a_0001;
const TWO: u64 = 0x0005_0000_0a0a_0002;
/// The stamps in the captured frames.
const KERNEL_ONE: u64 = 0x0006_6371_0cea_d7fe;
const KERNEL_TWO: u64 = 0x0006_6371_0ce8_6af5;

#[test]
fn with_a_kernels_stamps_we_send_a_kernels_bytes() {
    let kernel = |nid, stamp| Identity {
        endpoint: Endpoint { nid, stamp },
        depth: 8,
        deepest: 8,
        checksum: false,
    };
    let initiator = Initiator::new(kernel(ONE, KERNEL_ONE), TWO, Pid::LUSTRE);
    assert_eq!(initiator.request()[..], bytes(frames::CONNREQ));

    let mut padded = bytes(frames::CONNREQ);
    padded.resize(196, 0);
    let (_, ack) = kernel(TWO, KERNEL_TWO).answer(&Request::decode(&padded).unwrap()).unwrap();
    assert_eq!(ack[..], bytes(frames::CONNACK));
}

#[test]
fn two_processes_agree_on_the_lower_depth_at_the_first_attempt() {
    for (offered, limit) in [(8, 128), (128, 8)] {
        let (client, server) =
            (process(ONE, Pid::user(70_000), offered), process(TWO, Pid::LUSTRE, limit));
        let initiator = Initiator::new(client, TWO, Pid::LUSTRE);
        let (accepted, ack) = server.answer(&request(&initiator)).unwrap();
        assert_eq!(accepted, Agreement { peer: client.endpoint, depth: 8, checksum: None });
        assert_eq!(pid_of(accepted.peer.stamp), Pid::user(70_000));
        assert_eq!(
            initiator.handle_accept(&ack),
            Ok(Agreement { peer: server.endpoint, depth: 8, checksum: None })
        );
    }
}

#[test]
fn our_nodes_go_deeper_than_they_offer_and_a_kernel_gets_what_it_asks_for() {
    let deep = |nid, deepest| Identity { deepest, ..process(nid, Pid::LUSTRE, 8) };
    for (near, far, agreed) in [(32, 32, 32), (64, 32, 32), (16, 32, 16), (8, 32, 8)] {
        let initiator = Initiator::new(deep(ONE, near), TWO, Pid::LUSTRE);
        assert_eq!(initiator.request()[48..50], [8, 0], "a kernel would reject more");
        let (accepted, ack) = deep(TWO, far).answer(&request(&initiator)).unwrap();
        assert_eq!([accepted.depth, initiator.handle_accept(&ack).unwrap().depth], [agreed; 2]);
    }
    for (offered, agreed) in [(8, 8), (32, 32), (128, 32)] {
        let mut bytes = bytes(frames::CONNREQ);
        (bytes[7], bytes[48]) = (200, offered);
        assert_eq!(
            deep(TWO, 32).answer(&Request::decode(&bytes).unwrap()).unwrap().0.depth,
            agreed
        );
    }
}

#[test]
fn a_kernels_terms_are_offered_at_once_until_it_restarts_or_a_dial_fails() {
    let (mut known, own) = (KnownPeers::default(), process(ONE, Pid::LUSTRE, 32));
    let peer = lnet_core::ProcessId::new(lnet_core::Nid::from_short(TWO).unwrap(), Pid::LUSTRE);
    let offer = |known: &KnownPeers| known.initiator(own, peer, TWO).request()[48..52].to_vec();
    let dial = |known: &mut KnownPeers, stamp, rejects: &[Reason]| {
        let mut initiator = known.initiator(own, peer, TWO);
        for &reason in rejects {
            initiator.handle_reject(&kernel_reject(reason, 8, 256)).unwrap();
        }
        let agreed = Agreement { peer: Endpoint { nid: TWO, stamp }, depth: 8, checksum: None };
        known.handle_dialled(peer, &initiator, &agreed);
    };
    let (afresh, learnt, both) = ([32, 0, 1, 1], [8, 0, 0, 1], [Reason::DEPTH, Reason::FRAGMENTS]);
    dial(&mut known, KERNEL_TWO, &both);
    assert_eq!(offer(&known), learnt);
    dial(&mut known, KERNEL_TWO, &[]);
    assert_eq!(offer(&known), learnt);
    dial(&mut known, KERNEL_TWO + 1, &[]);
    assert_eq!(offer(&known), afresh);
    dial(&mut known, KERNEL_TWO + 1, &both);
    known.handle_failed_dial(peer);
    assert!(offer(&known) == afresh && known.contains(peer));
}

#[test]
fn another_pid_probes_and_leaves_a_kernel_alone() {
    let mut initiator = Initiator::new(process(ONE, Pid::FALLBACK, 8), TWO, Pid::LUSTRE);
    assert_eq!(request(&initiator).to.stamp, PROBE);
    assert_eq!(
        initiator.handle_reject(&kernel_reject(Reason::STALE, 8, 257)),
        Err(Failure::Kernel)
    );

    // Even a reject from one of us does not end the probing: a kernel may answer next.
    let reject = process(TWO, Pid::LUSTRE, 8).reject(Reason::STALE);
    initiator.handle_reject(&reject.encode()).unwrap();
    assert_eq!(request(&initiator).to.stamp, PROBE);
}

#[test]
fn an_old_kernels_limits_are_met_by_retrying() {
    let mut initiator = Initiator::new(process(ONE, Pid::LUSTRE, 128), TWO, Pid::LUSTRE);
    initiator.handle_reject(&kernel_reject(Reason::DEPTH, 8, 256)).unwrap();
    initiator.handle_reject(&kernel_reject(Reason::FRAGMENTS, 8, 256)).unwrap();
    assert_eq!(initiator.request()[48..52], [8, 0, 0, 1]);
    assert_eq!(request(&initiator).to.stamp, KERNEL_TWO);

    for (reason, depth, fragments) in
        [(Reason::DEPTH, 8, 1), (Reason::DEPTH, 0, 1), (Reason::FRAGMENTS, 1, 256)]
    {
        assert_eq!(
            initiator.handle_reject(&kernel_reject(reason, depth, fragments)),
            Err(Failure::Rejected(reason))
        );
    }
}

#[test]
fn retries_outlast_a_kernels_race_and_then_end() {
    for reason in [Reason::RACE, Reason::STALE, Reason::EARLY] {
        let mut initiator = Initiator::new(process(ONE, Pid::LUSTRE, 8), TWO, Pid::LUSTRE);
        let pauses: Vec<_> = (0..100)
            .map_while(|_| initiator.handle_reject(&kernel_reject(reason, 8, 257)).ok())
            .collect();
        assert!((21..30).contains(&pauses.len()));
        assert!(pauses.iter().sum::<std::time::Duration>().as_secs() < 2);
    }
}

#[test]
fn our_acceptor_names_the_limit_that_it_reached() {
    for limit in [Detail::LockedMemory, Detail::Descriptors, Detail::Connections, Detail::Peers] {
        let mut initiator = Initiator::new(process(ONE, Pid::LUSTRE, 8), TWO, Pid::LUSTRE);
        let reject = process(TWO, Pid::LUSTRE, 8).reject_at(limit);
        assert_eq!(initiator.handle_reject(&reject.encode()), Err(Failure::AtLimit(limit)));
    }
}

#[test]
fn our_initiators_follow_a_lower_mtu_and_kernels_are_not_asked_to() {
    let server = process(TWO, Pid::LUSTRE, 8);
    let mut initiator = Initiator::new(process(ONE, Pid::LUSTRE, 8), TWO, Pid::LUSTRE);
    let reject = server.reject_mtu(&request(&initiator), 1024).unwrap().encode();
    initiator.handle_reject(&reject).unwrap();
    assert_eq!(initiator.mtu(), Some(1024));
    assert_eq!(initiator.handle_reject(&reject), Err(Failure::Rejected(Reason::PATH_MTU)));
    assert_eq!(server.reject_mtu(&Request::decode(&bytes(frames::CONNREQ)).unwrap(), 1024), None);
}

#[test]
fn other_rejects_are_final() {
    let mut initiator = Initiator::new(process(ONE, Pid::LUSTRE, 8), TWO, Pid::LUSTRE);
    for reason in [2, 3, 4, 8, 200].map(Reason) {
        assert_eq!(
            initiator.handle_reject(&kernel_reject(reason, 8, 257)),
            Err(Failure::Rejected(reason))
        );
    }
    let obsolete = bytes("911be90b110003");
    assert_eq!(
        initiator.handle_reject(&obsolete),
        Err(Failure::Malformed(Malformed::Version(0x11)))
    );
}

#[test]
fn an_acceptor_rejects_what_is_stale_or_unusable() {
    let server = process(TWO, Pid::LUSTRE, 8);
    let with = |at: usize, value: &[u8]| {
        let mut frame = bytes(frames::CONNREQ);
        frame[at..at + value.len()].copy_from_slice(value);
        server.answer(&Request::decode(&frame).unwrap()).unwrap_err()
    };
    let stale = with(40, &[9]);
    assert_eq!((stale.reason, stale.stamp), (Reason::STALE, server.endpoint.stamp));
    let (other_network, no_stamp, other_nid) = (with(20, &[1]), with(24, &[0; 8]), with(32, &[9]));
    let (no_depth, no_fragments, too_large) = (with(48, &[0]), with(50, &[0, 0]), with(52, &[1]));
    for reject in [other_network, no_stamp, other_nid, no_depth, no_fragments, too_large] {
        assert_eq!(reject.reason, Reason::FATAL);
    }
    assert!(Request::decode(&bytes(frames::CONNACK)).is_none());
}

#[test]
fn an_initiator_checks_the_acceptance() {
    let initiator = Initiator::new(process(ONE, Pid::LUSTRE, 8), TWO, Pid::new(7001));
    let ack = |pid| process(TWO, pid, 8).answer(&request(&initiator)).unwrap().1;
    assert_eq!(initiator.handle_accept(&ack(Pid::LUSTRE)), Err(Failure::OtherPid(Pid::LUSTRE)));
    // The two NIDs, our stamp, the depth, the fragments and the size.
    for at in [16, 32, 40, 48, 50, 52] {
        let mut ack = ack(Pid::new(7001));
        ack[at] = ack[at].wrapping_add(1);
        assert_eq!(initiator.handle_accept(&ack), Err(Failure::Mismatch));
    }
}

#[test]
fn the_kind_of_checksum_is_the_one_that_a_kernel_accepts() {
    let summing = |nid| Identity { checksum: true, ..process(nid, Pid::LUSTRE, 8) };
    let kind = |bytes: &[u8]| Message::decode_with_checksum(bytes).unwrap().1;
    let mut initiator = Initiator::new(summing(ONE), TWO, Pid::LUSTRE);
    assert_eq!(kind(&initiator.request()), Some(Checksum::Signed));
    initiator.handle_reject(&NO_SUCH_NI.encode()).unwrap();
    let (agreement, ack) = summing(TWO).answer(&request(&initiator)).unwrap();
    assert_eq!([agreement.checksum, kind(&ack)], [Some(Checksum::Unsigned); 2]);
    assert_eq!(
        initiator.handle_reject(&NO_SUCH_NI.encode()),
        Err(Failure::Rejected(Reason::FATAL))
    );

    let from_kernel = Request::decode(&bytes(frames::CONNREQ)).unwrap();
    assert_eq!(summing(TWO).answer(&from_kernel).unwrap().0.checksum, None);
}

fn process(nid: u64, pid: Pid, depth: u8) -> Identity {
    Identity {
        deepest: depth,
        endpoint: Endpoint { nid, stamp: Stamp::generate(pid).get() },
        depth,
        checksum: false,
    }
}

fn request(initiator: &Initiator) -> Request {
    Request::decode(&initiator.request()).unwrap()
}

fn kernel_reject(reason: Reason, depth: u16, fragments: u16) -> [u8; 24] {
    Reject {
        version: VERSION,
        reason,
        // Whatever a kernel leaves in its padding means nothing.
        detail: Detail::Descriptors,
        stamp: KERNEL_TWO,
        limits: Terms { depth, fragments, message_size: 4096 },
    }
    .encode()
}
