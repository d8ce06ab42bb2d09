//! lnd-tcp
