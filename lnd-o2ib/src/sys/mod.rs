//! libibverbs and librdmacm, opened at run time so that one binary also runs where they are absent.

#![allow(unsafe_code)]

use std::sync::OnceLock;

pub(crate) use bindings::*;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings;

/// Opens the libraries, once. They stay loaded: providers register themselves with libibverbs
/// and cannot be unloaded.
pub(crate) fn load() -> Result<&'static Rdma, libloading::Error> {
    static LOADED: OnceLock<Rdma> = OnceLock::new();
    if let Some(rdma) = LOADED.get() {
        return Ok(rdma);
    }
    // SAFETY: these sonames fix the ABI that the bindings describe, and their initialisers ask
    // nothing of the caller. librdmacm depends on libibverbs, so its handle finds the symbols of
    // both; libibverbs is opened first only so that an error names the one that is missing.
    let rdma = unsafe {
        let _verbs = libloading::Library::new("libibverbs.so.1")?;
        Rdma::new("librdmacm.so.1")?
    };
    Ok(LOADED.get_or_init(|| rdma))
}
