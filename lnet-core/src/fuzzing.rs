//! What the fuzz targets cannot reach through the public API.

use crate::peers::Advert;

/// A ping buffer that decodes must mean the same after it has been passed on.
pub fn ping_buffer(bytes: &[u8]) {
    let Ok(advert) = Advert::decode(bytes) else { return };
    assert!(advert.nids.len() <= bytes.len() / 12);
    let again = Advert::decode(&advert.encode()).expect("we read what we write");
    let meaning = |mut advert: Advert| {
        let primary = advert.nids.first().copied();
        advert.nids.sort();
        advert.down.sort();
        advert.down.dedup();
        (primary, advert)
    };
    assert_eq!(meaning(again), meaning(advert));
}
