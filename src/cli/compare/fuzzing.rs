//! Saved results that open must compare and print, and must not steer a terminal.

use std::path::Path;

use super::{Comparison, saved};

pub(crate) const SAMPLE: &str = include_str!("../../../tests/results/version-1.json");

pub(crate) fn saved(text: &str) {
    let path = Path::new("saved");
    let Ok(report) = saved::decode(path, text) else { return };
    saved::decode(path, &serde_json::to_string(&report).unwrap()).expect("it opens again");
    assert!(!report.to_string().contains('\u{1b}'));
    let sample = saved::decode(path, SAMPLE).unwrap();
    for [a, b] in [[&sample, &report], [&report, &sample], [&report, &report]] {
        let comparison = Comparison::new([(path, a), (path, b)], 0.05);
        assert!(!(comparison.text() + &comparison.csv()).contains('\u{1b}'));
        serde_json::to_string(&comparison).unwrap();
    }
}
