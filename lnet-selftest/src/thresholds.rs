//! Where the selftest and the survey both draw the line, so that their verdicts agree.

/// The share of a ceiling, or of a core's time, that counts as all of it.
pub(crate) const FULL: f64 = 0.85;
/// A thread that is in demand for less than this is waiting for something else.
pub(crate) const RELAXED: f64 = 0.6;
/// The share of packets sent again that slows TCP, and RDMA, which resends all that followed too.
pub(crate) const TCP_LOSS: f64 = 0.005;
pub(crate) const RDMA_LOSS: f64 = 0.0001;
/// Fewer are chance, however short the run.
pub(crate) const FEWEST_LOSSES: f64 = 5.0;
