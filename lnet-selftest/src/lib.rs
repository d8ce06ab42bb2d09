//! lnet-selftest
