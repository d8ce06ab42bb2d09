//! NIDs and their ranges as text, and NIDs, headers and ping buffers as bytes.

#![no_main]

use std::{fmt::Debug, fmt::Display, str::FromStr};

use lnet::{
    MAX_PAYLOAD, Net, Nid, Pid, ProcessId, Target,
    config::{NidSet, expand_nids},
    driver::Header,
};
use lnet_fuzz::heap;

// A list may expand to a million entries of 300 bytes.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| heap::audit(400 << 20, || {
    binary(bytes);
    str::from_utf8(bytes).map(text).unwrap_or_default();
}));

fn binary(bytes: &[u8]) {
    lnet::fuzzing::ping_buffer(bytes);
    if let Some(short) = bytes.first_chunk().copied().map(u64::from_le_bytes)
        && let Some(nid) = Nid::from_short(short)
    {
        assert_eq!(nid.to_short(), Some(short));
        assert_eq!(Nid::from_large(nid.to_large()), Some(nid));
    }
    if let Some(nid) = bytes.first_chunk().copied().and_then(Nid::from_large) {
        assert_eq!(Nid::from_large(nid.to_large()), Some(nid));
        assert!(nid.to_short().is_none_or(|short| Nid::from_short(short) == Some(nid)));
        assert!(nid.to_string().contains('@'));
    }
    let short = bytes.first_chunk().map(Header::decode_short);
    for header in short.into_iter().chain(bytes.first_chunk().map(Header::decode_large)).flatten() {
        assert!(header.payload_len() <= MAX_PAYLOAD);
        assert_eq!(Header::decode_large(&header.encode_large()).unwrap(), header);
        if let Ok(short) = header.encode_short() {
            assert_eq!(Header::decode_short(&short).unwrap(), header);
        }
    }
}

fn text(text: &str) {
    round_trip::<Net>(text);
    round_trip::<Pid>(text);
    round_trip::<ProcessId>(text);
    round_trip::<Target>(text);
    if let Some(nid) = round_trip::<Nid>(text) {
        assert_eq!(Nid::from_large(nid.to_large()), Some(nid));
    }
    let set = round_trip::<NidSet>(text);
    match expand_nids(text) {
        Err(error) => assert!(!error.fix().is_empty()),
        // A range means the same whether it is expanded or matched against.
        Ok(items) => {
            let set = set.filter(|set| !set.is_network());
            for nid in items.iter().take(64).filter_map(|item| item.parse().ok()) {
                assert!(set.as_ref().is_none_or(|set| set.contains(nid)), "it lacks {nid}");
            }
        }
    }
}

fn round_trip<T: FromStr<Err: Display> + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let value = text.parse::<T>().map_err(|error| assert_ne!(error.to_string(), "")).ok()?;
    assert_eq!(value.to_string().parse().ok().as_ref(), Some(&value));
    Some(value)
}
