use std::time::Duration;

/// The settings of the shared-memory driver.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ShmOptions {
    /// Whether to share memory with processes of other users. They must allow it too.
    pub other_users: bool,
    /// Whether a process with a PID takes connections.
    pub listens: bool,
    /// The time for which a connection may stall in the middle of a message.
    pub timeout: Duration,
}

impl Default for ShmOptions {
    fn default() -> Self {
        Self { other_users: false, listens: true, timeout: Duration::from_secs(50) }
    }
}
