//! Where the selftest and the survey both draw the line, so that their verdicts agree.

/// The share of a ceiling, or of a core's time, that counts as all of it.
pub const FULL: f64 = 0.85;
/// A thread that is in demand for less than this is waiting for something else.
pub const RELAXED: f64 = 0.6;
/// The share of packets sent again that slows TCP, and RDMA, which resends all that followed too.
pub const TCP_LOSS: f64 = 0.005;
/// The same for RDMA, which suffers far more from a lost packet.
pub const RDMA_LOSS: f64 = 0.0001;
/// Fewer are chance, however short the run.
pub const FEWEST_LOSSES: f64 = 5.0;
