//! What the command reads from people, files, the kernel, Slurm and other ranks.

#![no_main]

use lnet_fuzz::{Input, heap, scramble};
use lnet_setup::{targets, units};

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

/// Gives `bytes` to each of the command's readers.
fn read(bytes: &[u8]) {
    lnet_server::fuzzing::read(bytes);
    lnet_launch::fuzzing::line(bytes);
    lnet_doctor::fuzzing::facts(bytes);
    if let Ok(text) = str::from_utf8(bytes) {
        quantities(text);
        targets::fuzz(text);
        lnet_launch::fuzzing::step(text);
        lnet_results::fuzzing::saved(text);
    }
}

fn quantities(text: &str) {
    if let Ok(size) = units::size(text) {
        assert!((1..=lnet::MAX_PAYLOAD).contains(&size));
        assert_eq!(units::size(&size.to_string()), Ok(size));
    }
    if let Ok(rate) = units::rate(text) {
        assert!(rate > 0.0 && rate.is_finite());
    }
    if let Ok(time) = units::positive_duration(text) {
        assert!(!time.is_zero());
        // Every duration becomes a deadline.
        let _ = std::time::Instant::now() + time;
    }
    if let Ok((address, bits)) = units::subnet(text) {
        assert!(ipnet::IpNet::new(address, bits).is_ok());
        assert_eq!(units::subnet(&format!("{address}/{bits}")), Ok((address, bits)));
    }
}
