//! lnet-core
