//! What the command reads from people, files, the kernel, Slurm and other ranks.

#![no_main]

use lnet_cli::fuzzing::read;
use lnet_fuzz::{Input, heap, scramble};

const SELFTEST: &str = include_str!("../../tests/results/version-1.json");
const SURVEY: &str = include_str!("../../tests/results/survey-version-1.json");

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| heap::audit(1 << 30, || check(bytes)));

/// A byte that no text holds ends a JSON document, and is followed by changes to its values.
fn check(bytes: &[u8]) {
    let Some(end) = bytes.iter().position(|&byte| byte == 0xff) else { return read(bytes) };
    let document = match end {
        0 => SELFTEST.as_bytes(),
        1 => SURVEY.as_bytes(),
        _ => &bytes[..end],
    };
    if let Ok(mut document) = serde_json::from_slice(document) {
        scramble(&mut document, &mut Input(&bytes[end + 1..]));
        read(document.to_string().as_bytes());
    }
}
