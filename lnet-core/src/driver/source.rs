use std::{fmt, sync::Arc};

use super::sink::abandoned;
use crate::{
    Error, SharedBuffer,
    buffer::Region,
    engine::{admit, path::Path, receive},
    header::Header,
    portals::Claim,
};

/// The matched memory that answers one direct GET.
pub struct Source(Option<(Arc<Path>, SharedBuffer, Claim)>);

impl Source {
    pub(super) fn find(
        path: &Arc<Path>,
        header: &Header,
        is_heard: &mut bool,
    ) -> Result<Option<Self>, Error> {
        let matched = admit::receive_direct_get(path, header, is_heard)?;
        Ok(matched.map(|(claim, payload)| Self(Some((path.clone(), payload, claim)))))
    }

    /// The bytes to write, which may be fewer than the GET asked for, or none. They do not move
    /// when the source does.
    pub fn payload(&self) -> &[u8] {
        self.buffer()
    }

    /// The allocation that holds them.
    pub fn region(&self) -> &Arc<Region> {
        self.buffer().region()
    }

    /// Reports that the device has finished reading them.
    pub fn finish(mut self, result: Result<(), Error>) {
        if let Some((path, payload, claim)) = self.0.take() {
            receive::finish_direct_get(&path, payload, &claim, result);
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
            receive::finish_direct_get(&path, payload, &claim, Err(error));
        }
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Source({} bytes)", self.payload().len())
    }
}
