//! Where a router sends a message on.

use std::sync::Arc;

use super::{path::Path, select};
use crate::{
    Error, ProcessId, Rails,
    header::Header,
    rails::{Candidate, Needs, Pick, Purpose},
};

pub(super) fn pick(from: &Path, header: &Header) -> Result<Pick<Path>, Error> {
    let backwards = |rail: &Candidate<Path>| leads_back(rail, from.peer);
    let needs = Needs::new(header.destination, Rails::Named, Purpose::Service);
    select::pick(&from.core, &Needs { avoid: Some(&backwards), ..needs })
}

/// A source that knows its destination's other NIDs will take an answer from any of them. A client
/// that does not listen can be reached only on the rails that it has connected.
pub(super) fn pick_again(
    from: &Path,
    header: &Header,
    failed: &Arc<Path>,
    resends: u32,
) -> Option<Pick<Path>> {
    let multi_rail = header.destination.pid.is_user()
        || from.core.peers.find(header.source).is_some_and(|peer| peer.is_multi_rail());
    let rails = if multi_rail { Rails::Network } else { Rails::Named };
    let backwards = |rail: &Candidate<Path>| leads_back(rail, from.peer);
    let needs = Needs::new(header.destination, rails, Purpose::Service);
    select::pick_again(Needs { avoid: Some(&backwards), ..needs }, failed, resends)
}

fn leads_back(rail: &Candidate<Path>, sender: ProcessId) -> bool {
    rail.via
        .as_ref()
        .is_some_and(|via| via.gateway.candidates.iter().any(|hop| hop.path.peer == sender))
}
