//! How long each end of a handshake waits.
//!
//! When many peers connect at once, the kernel drops requests and answers that it has no room for,
//! and tells nobody. The connection manager sends each again after [`RESEND`], so every wait here
//! outlasts some resends.

use std::time::Duration;

/// The connection manager's 4.3 s, and twice the lifetime of a packet on the path.
pub const RESEND: Duration = Duration::from_millis(6400);
/// The handshakes that one listener has in progress. Further requests wait for their turn.
pub const MOST_HANDSHAKES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    /// For the answer of a peer that has never given one. It is short, since the address may be wrong.
    pub first_dial: Duration,
    /// For the answer of a peer that was connected before, and whose other peers may all be dialling.
    pub redial: Duration,
    /// For an initiator to finish its handshake.
    pub accept: Duration,
    /// The same while another request wants its place.
    pub grace: Duration,
}

impl Patience {
    /// A message that waits for a dial gets the dial's error before `timeout` has passed.
    pub fn new(timeout: Duration) -> Self {
        let resends = |count| RESEND * count + Duration::from_millis(600);
        let redial = (timeout * 4 / 5).clamp(resends(1), resends(6));
        Self {
            first_dial: redial.min(resends(2)),
            redial,
            accept: redial.min(resends(3)),
            grace: resends(1),
        }
    }
}
