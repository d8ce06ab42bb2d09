use std::{fmt, sync::Arc};

use super::{Region, outgoing::abandoned};
use crate::{Error, SharedBuffer, node::Path, portals::Claim};

/// The matched memory that answers one direct GET.
pub struct Source(Option<(Arc<Path>, SharedBuffer, Claim)>);

impl Source {
    pub(crate) fn new(path: Arc<Path>, payload: SharedBuffer, claim: Claim) -> Self {
        Self(Some((path, payload, claim)))
    }

    /// The bytes to write, which may be fewer than the GET asked for, or none. They do not move
    /// when the source does.
    pub fn payload(&self) -> &[u8] {
        self.buffer()
    }

    /// The allocation that holds them.
    pub fn region(&self) -> &Region {
        self.buffer().region()
    }

    /// Reports that the device has finished reading them.
    pub fn finish(mut self, result: Result<(), Error>) {
        if let Some((path, payload, claim)) = self.0.take() {
            path.finish_direct_get(payload, claim, result);
        }
    }

    fn buffer(&self) -> &SharedBuffer {
        &self.0.as_ref().expect("only finishing empties a source").1
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        if let Some((path, payload, claim)) = self.0.take() {
            let error = abandoned(path.peer);
            path.finish_direct_get(payload, claim, Err(error));
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Source({} bytes)", self.payload().len())
    }
}
