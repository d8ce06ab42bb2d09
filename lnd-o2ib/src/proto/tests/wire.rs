use super::frames::{self, bytes};
use crate::proto::wire::*;

#[test]
fn a_kernels_frames_encode_again_to_the_same_bytes() {
    for frame in frames::ALL.map(bytes) {
        assert_eq!(encode(&Message::decode(&frame).unwrap(), None), frame);
    }
}

#[test]
fn a_kernels_fields_are_where_we_expect_them() {
    let frame = bytes(frames::CONNREQ);
    let request = Message::decode(&frame).unwrap();
    assert_eq!(request.to, Endpoint { nid: 0x0005_0000_0a0a_0002, stamp: 0 });
    assert_eq!(request.body, Body::ConnReq(Terms { depth: 8, fragments: 257, message_size: 4096 }));

    let frame = bytes(frames::PUT_ACK);
    let ack = Message::decode(&frame).unwrap();
    let sink = Descriptor::contiguous(0x2cc6, 0xff47_c60d_9c01_c000, 20 << 10);
    assert_eq!(
        (ack.credits, ack.body),
        (1, Body::PutAck { cookie: Cookie(0x13), sink_cookie: Cookie(0x33), sink })
    );
}

#[test]
fn a_big_endian_peer_is_understood_and_its_cookie_is_echoed() {
    let little = bytes(frames::PUT_DONE);
    let mut big = little.clone();
    for field in [0..4, 4..6, 8..12, 16..24, 24..32, 32..40, 40..48, 56..60] {
        big[field].reverse();
    }
    assert_eq!(encode(&Message::decode(&big).unwrap(), None), little);
}

#[test]
fn a_checksum_catches_damage_and_may_be_of_either_kind() {
    let plain = bytes(frames::PUT_REQ);
    let mut frame = encode(&Message::decode(&plain).unwrap(), Some(Checksum::Unsigned));
    assert!(Message::decode(&frame).is_ok());

    let signed = plain
        .iter()
        .fold(0u32, |sum, &byte| sum.rotate_left(1).wrapping_add_signed((byte as i8).into()));
    assert_ne!(frame[12..16], signed.to_le_bytes());
    frame[12..16].copy_from_slice(&signed.to_le_bytes());
    assert!(Message::decode(&frame).is_ok());

    frame[100] ^= 1;
    assert_eq!(Message::decode(&frame), Err(Malformed::Checksum));
}

#[test]
fn bad_frames_are_named() {
    let with = |at: usize, value: &[u8]| {
        let mut frame = bytes(frames::PUT_ACK);
        frame[at..at + value.len()].copy_from_slice(value);
        Message::decode(&frame).unwrap_err()
    };
    assert_eq!(with(0, &[0; 4]), Malformed::Magic(0));
    assert_eq!(with(4, &[0x11]), Malformed::Version(0x11));
    assert_eq!(with(6, &[0xee]), Malformed::Type(0xee));
    for length in [0, 15, 83, 85] {
        assert_eq!(with(8, &[length]), Malformed::Short);
    }
    assert_eq!(with(68, &[0]), Malformed::Fragments(0));
    assert_eq!(with(68, &[2, 1]), Malformed::Fragments(258));
    assert_eq!(with(68, &[2]), Malformed::Short);
}

#[test]
fn whatever_decodes_after_damage_survives_a_round_trip() {
    let mut random = fastrand::Rng::with_seed(1);
    for frame in frames::ALL.map(bytes) {
        for length in 0..frame.len() {
            assert_eq!(Message::decode(&frame[..length]), Err(Malformed::Short));
        }
        for _ in 0..5000 {
            let mut damaged = frame.clone();
            (0..3).for_each(|_| damaged[random.usize(..frame.len())] = random.u8(..));
            if let Ok(message) = Message::decode(&damaged) {
                assert_eq!(Message::decode(&encode(&message, Some(Checksum::Signed))), Ok(message));
            }
        }
    }
}

#[test]
fn data_fills_fragments_in_order() {
    let fragment = |address, length| Fragment { address, length };
    let sink = Descriptor {
        key: 1,
        first: fragment(0, 2),
        rest: vec![fragment(50, 0), fragment(u64::MAX, u32::MAX), fragment(9, 9)],
    };
    assert!(sink.scatter(b"hello").eq([(0, &b"he"[..]), (u64::MAX, b"llo")]));
}

#[test]
fn a_reject_is_24_bytes() {
    let frame = bytes("911be90b120007000807060504030201100001010010000000000000");
    let limits = Terms { depth: 16, fragments: 257, message_size: 4096 };
    let reject = Reject {
        version: VERSION,
        reason: Reason::DEPTH,
        detail: Detail::None,
        stamp: 0x0102_0304_0506_0708,
        limits,
    };
    assert_eq!(Reject::decode(&frame), Ok(reject));
    assert_eq!(reject.encode(), frame[..24]);
}

fn encode(message: &Message<'_>, checksum: Option<Checksum>) -> Vec<u8> {
    let mut buffer = vec![0; MESSAGE_SIZE];
    let length = message.encode(&mut buffer, checksum);
    buffer[..length].to_vec()
}
