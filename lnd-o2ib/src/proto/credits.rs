//! Flow control: a message is sent only when a receive buffer is known to wait for it.
//!
//! At depth Q a side posts Q buffers that the peer's *send credits* stand for, Q that its own
//! *reserved credits* set aside for responses, and two for NOOPs.

/// How many NOOPs may be on their way at once.
pub const MAX_NOOPS: usize = 2;

/// The receive buffers that a connection of this depth needs.
pub fn receive_buffers(depth: u8) -> usize {
    2 * usize::from(depth) + MAX_NOOPS
}

/// One side's account. None of the counts exceeds the depth.
#[derive(Debug, PartialEq, Eq)]
pub struct Credits {
    depth: u8,
    high_water: u8,
    /// Messages that we may still send.
    pub(super) send: u8,
    /// Requests whose response we still have room for.
    pub(super) reserved: u8,
    /// The peer's send credits, counting those on their way in either direction.
    pub(super) lent: u8,
    /// Credits to return with the next message.
    pub(super) owed: u8,
    /// The peer's requests that we have not answered. Each holds one of its reserved credits.
    pub(super) unanswered: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Overdrawn {
    #[error("more credits than it was given")]
    Returned,
    #[error("a message that it had no credit for")]
    Spent,
}

impl Credits {
    /// A NOOP becomes due at `high_water` credits owed.
    pub fn new(depth: u8, high_water: u8) -> Self {
        let high_water = high_water.min(depth.saturating_sub(1)).max(1);
        Self {
            depth,
            high_water,
            send: depth,
            reserved: depth,
            lent: depth,
            owed: 0,
            unanswered: 0,
        }
    }

    pub fn can_send(&self) -> bool {
        self.send > 0
    }

    pub fn can_request(&self) -> bool {
        self.send > 0 && self.reserved > 0
    }

    pub fn needs_noop(&self) -> bool {
        self.owed >= self.high_water
    }

    pub fn sent_immediate(&mut self) {
        self.send -= 1;
    }

    pub fn sent_request(&mut self) {
        self.send -= 1;
        self.reserved -= 1;
    }

    pub fn sent_response(&mut self) {
        self.unanswered -= 1;
    }

    /// The credits for an outgoing message to carry.
    pub fn take_owed(&mut self) -> u8 {
        self.lent += self.owed;
        std::mem::take(&mut self.owed)
    }

    pub fn handle_returned(&mut self, credits: u8) -> Result<(), Overdrawn> {
        self.send = self
            .send
            .checked_add(credits)
            .filter(|&sum| sum <= self.depth)
            .ok_or(Overdrawn::Returned)?;
        Ok(())
    }

    /// The peer spent a send credit. It is ours to hold until [`owe`](Self::owe).
    pub fn handle_message(&mut self) -> Result<(), Overdrawn> {
        self.lent = self.lent.checked_sub(1).ok_or(Overdrawn::Spent)?;
        Ok(())
    }

    pub fn handle_request(&mut self) -> Result<(), Overdrawn> {
        if self.unanswered == self.depth {
            return Err(Overdrawn::Spent);
        }
        self.unanswered += 1;
        self.handle_message()
    }

    /// A response to one of our requests arrived.
    pub fn handle_response(&mut self) {
        self.reserved += 1;
    }

    pub fn owe(&mut self) {
        self.owed += 1;
    }
}
