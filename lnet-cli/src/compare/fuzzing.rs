//! Saved results that open must compare and print, and must not steer a terminal.

use std::path::Path;

use super::{Comparison, surveys};
use crate::saved::{Saved, decode};

const SAMPLE: &str = include_str!("../../../tests/results/version-1.json");
const SURVEY: &str = include_str!("../../../tests/results/survey-version-1.json");

pub(crate) fn saved(text: &str) {
    let path = Path::new("saved");
    let (again, printed) = match decode(path, text) {
        Err(_) => return,
        Ok(Saved::Selftest(report)) => {
            let sample = serde_json::from_str(SAMPLE).unwrap();
            let mut printed = report.to_string() + &crate::selftest::page(&report);
            for [a, b] in [[&sample, &report], [&report, &sample], [&report, &report]] {
                let comparison = Comparison::new([(path, a), (path, b)], 0.05);
                printed += &(comparison.text() + &comparison.csv());
                serde_json::to_string(&comparison).unwrap();
            }
            (serde_json::to_string(&report), printed)
        }
        Ok(Saved::Survey(report)) => {
            let sample = serde_json::from_str(SURVEY).unwrap();
            let mut printed = report.to_string() + &crate::survey::page(&report);
            for [a, b] in [[&sample, &report], [&report, &sample], [&report, &report]] {
                if let Ok(comparison) = surveys::Comparison::new([(path, a), (path, b)], 0.05) {
                    printed += &(comparison.text() + &comparison.csv());
                }
            }
            (serde_json::to_string(&report), printed)
        }
    };
    assert!(decode(path, &again.unwrap()).is_ok());
    assert!(!printed.contains('\u{1b}'));
}
