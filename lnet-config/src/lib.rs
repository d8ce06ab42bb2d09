//! lnet-config
