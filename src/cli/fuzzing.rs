//! The `command` fuzz target: what the command reads from people, files, the kernel, Slurm and other ranks.

use lnet_fuzz::{Input, heap, scramble};

use crate::{compare, control, launch, lst, metrics, targets, units};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| heap::audit(1 << 30, || check(bytes)));

/// A byte that no text holds ends a JSON document, and is followed by changes to its values.
fn check(bytes: &[u8]) {
    let Some(end) = bytes.iter().position(|&byte| byte == 0xff) else { return read(bytes) };
    let document = match end {
        0 => compare::fuzzing::SAMPLE.as_bytes(),
        1 => compare::fuzzing::SURVEY.as_bytes(),
        _ => &bytes[..end],
    };
    if let Ok(mut document) = serde_json::from_slice(document) {
        scramble(&mut document, &mut Input(&bytes[end + 1..]));
        read(document.to_string().as_bytes());
    }
}

fn read(bytes: &[u8]) {
    control::fuzzing::request(bytes);
    launch::fuzzing::line(bytes);
    lnet_doctor::fuzzing::facts(bytes);
    if let Some(("200 OK", _)) = metrics::http::judge(bytes) {
        assert!(bytes.windows(8).any(|path| path == b"/metrics"));
    }
    if let Ok(text) = str::from_utf8(bytes) {
        quantities(text);
        targets::fuzz(text);
        lst::fuzz(text);
        launch::fuzzing::step(text);
        compare::fuzzing::saved(text);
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
