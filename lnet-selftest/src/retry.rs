//! Which failures are worth another attempt, and how many.

use std::time::Duration;

use lnet_core::{Error, ErrorKind, Fault, Node, PathInfo, ProcessId, Rails};

/// How often the rails of waiting operations are looked at, and the pause between attempts.
pub(crate) const TICK: Duration = Duration::from_millis(100);
/// Attempts beyond one for each path, while a path still looks sound.
const SPARE_ATTEMPTS: usize = 4;

/// The failed attempts at one operation.
#[derive(Default)]
pub(crate) struct Failures {
    count: usize,
    first: Option<Error>,
}

impl Failures {
    /// Returns the pause before the next attempt, or the error that ends the operation.
    ///
    /// Each path gets one chance, so a peer that has gone is reported without waiting for a timeout.
    /// The first error is the one that says what happened to it.
    pub(crate) fn add(
        &mut self,
        error: Error,
        node: &Node,
        peer: ProcessId,
        rails: Rails,
    ) -> Result<Duration, Error> {
        if !may_pass(&error) {
            return Err(error);
        }
        self.count += 1;
        let is_refused = error.kind() == ErrorKind::Refused;
        let first = self.first.get_or_insert(error);
        if self.count == 1 {
            return Ok(Duration::ZERO);
        }
        let paths = node.explain(peer, rails).unwrap_or_default();
        let sound = paths.iter().any(|path| path.health == PathInfo::FULL_HEALTH);
        let allowed = paths.len() + if sound { SPARE_ATTEMPTS } else { 0 };
        // The peer's own host has said that nobody listens, and no pause will change that.
        let has_gone = is_refused && paths.iter().all(|path| path.gateway.is_none());
        let pause = if has_gone { Duration::ZERO } else { TICK };
        if self.count <= allowed { Ok(pause) } else { Err(first.clone()) }
    }
}

/// Whether another rail, or a new connection, could do better. Wrong data is a `Protocol` error.
fn may_pass(error: &Error) -> bool {
    match error.kind() {
        ErrorKind::Protocol | ErrorKind::ShutDown => false,
        ErrorKind::Refused | ErrorKind::NoRoute | ErrorKind::Device => true,
        kind => kind.fault() == Fault::Network || error.may_have_arrived(),
    }
}
