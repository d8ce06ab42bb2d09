//! Saved results that open must compare and print, and must not steer a terminal.

use std::path::Path;

use crate::{Saved, compare::Comparison, page, saved::decode};

const SAMPLES: [&str; 2] = [
    include_str!("../../tests/results/version-1.json"),
    include_str!("../../tests/results/survey-version-1.json"),
];

/// Reads `text` as a saved result.
pub fn saved(text: &str) {
    let path = Path::new("saved");
    let Ok(saved) = decode(path, text) else { return };
    let (again, mut printed, sample) = match &saved {
        Saved::Selftest(it) => {
            (serde_json::to_string(it), it.to_string() + &page::selftest(it), SAMPLES[0])
        }
        Saved::Survey(it) => {
            (serde_json::to_string(it), it.to_string() + &page::survey(it), SAMPLES[1])
        }
    };
    let sample = decode(path, sample).unwrap();
    for [a, b] in [[&sample, &saved], [&saved, &sample], [&saved, &saved]] {
        if let Ok(comparison) = Comparison::new([(path, a), (path, b)], 0.05) {
            printed += &(comparison.text() + &comparison.csv());
            serde_json::to_string(&comparison).unwrap();
        }
    }
    assert!(decode(path, &again.unwrap()).is_ok());
    assert!(!printed.contains('\u{1b}'));
}
