//! What a failed send says about its path, and whether the message can take another.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Message, Origin, Path};
use crate::{Error, ErrorKind};

impl Path {
    /// Lowers the path's health, unless the failure is the message's own.
    pub(super) fn blame(&self, message: &Message, error: &Error) {
        let declined = error.kind() == ErrorKind::Rejected && error.may_have_arrived();
        if is_about_the_path(message, error) && !declined && error.kind() != ErrorKind::ShutDown {
            self.vitals.mark_failed(error, &self.ni.core.health_options());
        }
    }

    /// Readdresses a message that cannot have arrived, and returns its new path.
    ///
    /// An ACK or a REPLY has only one way: back through the hop that its request came from.
    pub(super) fn redirect(&self, message: &mut Message, error: &Error) -> Option<Arc<Path>> {
        if error.may_have_arrived() || !is_about_the_path(message, error) {
            return None;
        }
        let node = self.ni.core.node()?;
        match &mut message.origin {
            Origin::Operation { cookie, .. } => {
                let (path, source, destination) =
                    node.core().operations.redirect(*cookie, &node)?;
                (message.header.source.nid, message.header.destination) = (source, destination);
                Some(path)
            }
            Origin::Forward(forward) => {
                let path;
                (path, message.header) = forward.turn_aside(&node)?;
                Some(path)
            }
            Origin::Reply(_) | Origin::Ack => None,
        }
    }
}

fn is_about_the_path(message: &Message, error: &Error) -> bool {
    !matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NoMatch)
        && Instant::now() < message.deadline
}
