//! What the `command` fuzz target calls.

use crate::{control, lst, metrics};

/// Gives `bytes` to the readers of control requests, of scrapes and of lst's values.
pub fn read(bytes: &[u8]) {
    control::fuzzing::request(bytes);
    if let Some(("200 OK", _)) = metrics::http::judge(bytes) {
        assert!(bytes.windows(8).any(|path| path == b"/metrics"));
    }
    if let Ok(text) = str::from_utf8(bytes) {
        lst::fuzz(text);
    }
}
