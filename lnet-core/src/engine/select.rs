//! Finds a message's destination, and has a rail picked there.

use std::{fmt, sync::Arc};

use super::path::{Core, Path};
use crate::{
    Error, Nid, ProcessId, Rails,
    rails::{
        Candidate, Destination, Needs, PathView, Pick, Purpose, Ranking, Reservation, Selector,
        ViaGateway,
    },
};

/// One way to a peer, held for an exchange of several messages: see [`Node::rail`](crate::Node::rail).
pub struct Rail {
    reservation: Reservation<Path>,
    losses: u32,
}

impl Rail {
    #[inline]
    pub(crate) fn new(
        core: &Arc<Core>,
        target: ProcessId,
        rails: Rails,
        bytes: usize,
    ) -> Result<Self, Error> {
        let pick = pick(core, &Needs::new(target, rails, Purpose::Traffic))?;
        Ok(Self { losses: pick.losses(), reservation: Reservation::new(pick, bytes) })
    }

    /// This node's NID.
    #[inline]
    pub fn local(&self) -> Nid {
        self.pick().source
    }

    /// The peer, by its NID on this rail.
    #[inline]
    pub fn peer(&self) -> ProcessId {
        self.pick().destination
    }

    /// The first gateway, if the rail is routed.
    #[inline]
    pub fn gateway(&self) -> Option<Nid> {
        self.pick().route.as_ref().map(|_| self.pick().path.peer.nid)
    }

    /// Why messages may have been lost on the rail since it was picked. `None` if nothing says so.
    ///
    /// A [`PeerEvent::Lost`](crate::PeerEvent::Lost) tells when to look.
    pub fn failure(&self) -> Option<Error> {
        (self.pick().losses() != self.losses).then(|| self.pick().last_failure()).flatten()
    }

    #[inline]
    pub(crate) fn pick(&self) -> &Pick<Path> {
        &self.reservation.pick
    }
}

impl fmt::Debug for Rail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rail({} to {})", self.local(), self.peer())
    }
}

pub(crate) fn pick(core: &Arc<Core>, needs: &Needs<'_, Path>) -> Result<Pick<Path>, Error> {
    match core.destinations.find(&needs.target, |destination| core.pick_among(destination, needs)) {
        Some(picked) => picked,
        None => pick_for_new_destination(core, needs),
    }
}

/// Another rail for a message that has failed on `failed`, if there is one worth the try.
pub(crate) fn pick_again(
    needs: Needs<'_, Path>,
    failed: &Arc<Path>,
    resends: u32,
) -> Option<Pick<Path>> {
    let core = &failed.core;
    if resends >= core.health_options().retry_count || core.is_closing() {
        return None;
    }
    let avoid = |rail: &Candidate<Path>| {
        Arc::ptr_eq(&rail.path, failed)
            || rail.path.is_blocked()
            || (rail.spare && !failed.is_blocked())
            || (resends > 0 && rail.path.gauges.standing().has_failed())
            || needs.avoid.is_some_and(|avoid| avoid(rail))
    };
    let pick = pick(core, &Needs { avoid: Some(&avoid), ..needs }).ok()?;
    pick.path.ni.counters.local().count_resend();
    Some(pick)
}

pub(crate) fn destination(core: &Arc<Core>, target: ProcessId) -> Arc<Destination<Path>> {
    core.destinations.find(&target, Arc::clone).unwrap_or_else(|| rank(core, target))
}

/// The table never holds this process itself, so only here is there a need to check for it.
#[inline(never)]
fn pick_for_new_destination(
    core: &Arc<Core>,
    needs: &Needs<'_, Path>,
) -> Result<Pick<Path>, Error> {
    let target = needs.target;
    if !core.is_self(target) {
        return core.pick_among(&rank(core, target), needs);
    }
    let own = ProcessId::new(target.nid, core.pid);
    let path = Path::find(core, &core.loopback, own).ok_or_else(Error::shut_down)?;
    Ok(Pick { path, source: target.nid, destination: target, route: None })
}

fn rank(core: &Arc<Core>, target: ProcessId) -> Arc<Destination<Path>> {
    core.destinations.insert_with(|policies| {
        let (nis, own, routes) = (core.nis(), core.nids(), core.routes.load());
        let record = core.peers.find(target);
        let rails = record.as_ref().filter(|record| record.takes_all_rails());
        let mut names = rails.map_or_else(|| vec![target], |record| record.ids().collect());
        // Hosts can have an address in common, such as that of a container bridge.
        names.retain(|&name| name == target || !core.is_self(name));

        let mut ranking = Ranking::new(&own, policies, rails.is_some());
        let is_gateway = names.iter().any(|name| routes.is_gateway(name.nid));
        for &name in &names {
            let on_net = || nis.iter().filter(|ni| ni.nid().net() == name.nid.net());
            ranking.add_direct(
                name.nid,
                on_net().filter_map(|ni| Path::find(core, ni, name)).collect(),
            );
            if is_gateway || on_net().next().is_some() {
                continue;
            }
            for route in routes.leading_to(name.nid.net()) {
                for (index, gateway) in route.gateway.ids().enumerate() {
                    let via =
                        ViaGateway { route: route.clone(), gateway: destination(core, gateway) };
                    ranking.add_routed(name.nid, &via, index > 0);
                }
            }
        }
        let primary = names[0];
        names.retain(|&name| !core.is_self(name));
        if let Some(record) = &record {
            record.mark_used();
            let is_near = own.iter().any(|own| own.net() == target.nid.net());
            if record.start_verifying(target.nid) && is_near {
                let _ = core.unverified.send((record.clone(), target));
            }
            // The first use of any other name comes here too.
            names.retain(|name| !record.is_unverified(name.nid));
        }
        (ranking.finish(primary, record.is_none_or(|record| record.awaits_push())), names)
    })
}
