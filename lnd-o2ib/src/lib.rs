//! lnd-o2ib
