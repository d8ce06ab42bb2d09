//! Requests on the control socket.

use super::{Envelope, Request, VERSION, server::decode};
use crate::manage;

pub(crate) fn request(line: &[u8]) {
    let Ok(request) = decode(line) else { return };
    let encode = |request| serde_json::to_vec(&Envelope { version: VERSION, request }).unwrap();
    let line = encode(&request);
    assert_eq!(encode(&decode(&line).unwrap()), line);
    if let Request::Manage(request) = request {
        manage::fuzzing::evaluate(request);
    }
}
