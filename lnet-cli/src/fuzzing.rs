//! What the `command` fuzz target calls.

use lnet_setup::targets;

use crate::{compare, control, launch, lst, metrics, units};

/// Gives `bytes` to each of the command's readers.
pub fn read(bytes: &[u8]) {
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
        assert!((1..=lnet_core::MAX_PAYLOAD).contains(&size));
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
