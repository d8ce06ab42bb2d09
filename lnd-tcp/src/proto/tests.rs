//! The codecs against traffic between kernels.

use lnet_core::Nid;

use super::{
    frame::{self, Announced, HeadDecoder},
    hello::{Hello, PREFIX_LEN, Request, Version},
};

fn captured(len: usize) -> Vec<Vec<u8>> {
    let lines = include_str!("captured.txt").lines().filter(|line| !line.starts_with('#'));
    let byte = |hex: &str, index: usize| u8::from_str_radix(&hex[2 * index..][..2], 16).unwrap();
    let wanted = lines.filter(|hex| hex.len() == 2 * len);
    let items: Vec<_> =
        wanted.map(|hex| (0..len).map(|index| byte(hex, index)).collect()).collect();
    assert!(!items.is_empty());
    items
}

#[test]
fn requests_and_hellos_encode_again_to_the_same_bytes() {
    for bytes in captured(16) {
        let (version, _) = Request::decode_prefix(*bytes.first_chunk().unwrap()).unwrap();
        assert_eq!(
            Request::encode(Request::decode_rest(version, &bytes[PREFIX_LEN..]).unwrap()),
            bytes
        );
    }
    for bytes in captured(56) {
        let (version, _) = Hello::decode_prefix(*bytes.first_chunk().unwrap()).unwrap();
        let (hello, _) = Hello::decode_rest(version, &bytes[PREFIX_LEN..]).unwrap();
        let receiver = Nid::from_short(u64::from_le_bytes(bytes[16..24].try_into().unwrap()));
        assert_eq!(hello.encode(receiver.unwrap()), bytes);
    }
}

#[test]
fn heads_encode_again_to_the_same_bytes() {
    let mut decoder = HeadDecoder::new(Version::Short);
    for bytes in captured(96) {
        let Announced { header, cookie } = decoder.decode(&mut &bytes[..]).unwrap().unwrap();
        // We never ask for an acknowledgement, so the cookie is put back by hand.
        let mut again = Vec::new();
        frame::put_message(&mut again, &header, Version::Short).unwrap();
        again[8..16].copy_from_slice(&cookie.to_le_bytes());
        assert_eq!(again, bytes);
    }
    for bytes in captured(24) {
        assert_eq!(decoder.decode(&mut &bytes[..]).unwrap(), None);
        let mut again = Vec::new();
        frame::put_noop(&mut again, bytes[16].into());
        assert_eq!(again, bytes);
    }
}

#[test]
fn the_other_byte_order_is_refused_by_name() {
    let swapped = |len| {
        let mut prefix: [u8; PREFIX_LEN] = *captured(len)[0].first_chunk().unwrap();
        prefix.chunks_mut(4).for_each(<[u8]>::reverse);
        prefix
    };
    for result in [Request::decode_prefix(swapped(16)), Hello::decode_prefix(swapped(56))] {
        assert!(result.unwrap_err().to_string().contains("other byte order"));
    }
}
