//! How a test node's memory is shared out among its roles.

use lnet_core::{Error, ErrorKind, MAX_PAYLOAD};

use crate::{headroom::OPERATION, load::LoadSpec};

/// Above all that the other limits allow together, on up to 8 NIs.
const DEFAULT: usize = 8 << 30;
/// Each role can then move one message of any size.
const LEAST: usize = 8 << 20;

/// What a test holds for each of its servers, even while it does not run.
const SERVER: usize = 32;

const MOST_OPERATIONS: usize = 1 << 18;
/// The most memory that a test node gives to tests.
pub const MOST_BYTES: usize = 4 << 30;
const MOST_TRANSFERS: usize = 1 << 16;
const MOST_SINKS: usize = 128 << 20;

/// In sixteenths: 10 for running client tests, 4 for a server's sinks, 1 for the requests that it
/// is serving, and 1 for the lists of the tests that have been added.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    sixteenth: usize,
}

impl Memory {
    pub(super) fn new(bytes: Option<usize>) -> Result<Self, Error> {
        match bytes.unwrap_or(DEFAULT) {
            bytes @ LEAST.. => Ok(Self { sixteenth: bytes / 16 }),
            bytes => {
                let cause = format!("{bytes} bytes of selftest memory are too few for a test");
                Err(Error::new(ErrorKind::InvalidInput, cause).with_fix("allow at least 8 MiB"))
            }
        }
    }

    /// Whether these tests may run at once.
    pub(super) fn fits<'a>(self, specs: impl Iterator<Item = &'a LoadSpec>) -> bool {
        let (mut operations, mut bytes) = (0, 0);
        for spec in specs {
            operations += spec.operations();
            bytes += spec.data_bytes();
        }
        operations <= MOST_OPERATIONS
            && bytes <= MOST_BYTES
            && bytes + operations * OPERATION <= 10 * self.sixteenth
    }

    /// Whether a session may have this many tests, with this many servers in all.
    pub(super) fn holds(self, tests: usize, servers: usize) -> bool {
        (8 * tests + servers) * SERVER <= self.sixteenth
    }

    /// The most bulk requests in progress or waiting.
    pub(super) fn transfers(self) -> usize {
        (self.sixteenth / OPERATION).min(MOST_TRANSFERS)
    }

    /// The bytes of sinks on all NIs together.
    pub(super) fn sinks(self) -> usize {
        4 * self.sixteenth
    }

    /// The bytes of sinks in use on each of this many NIs. As many again may have stalled.
    pub(super) fn sinks_on_each(self, nis: usize) -> usize {
        (self.sinks() / 2 / nis.max(1)).clamp(MAX_PAYLOAD, MOST_SINKS)
    }
}
