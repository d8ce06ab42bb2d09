//! Who gets in.

use std::{fmt, net::IpAddr, sync::Arc};

use super::Refusal;
use crate::{
    Error, ErrorKind, Nid, Node, ProcessId, driver::Interface, node::NiState, rails::NidSet,
};

/// Which peers a node lets in: see [`NodeBuilder::admission`](crate::NodeBuilder::admission).
///
/// By default that is every peer whose address agrees with its NID.
#[derive(Clone, Default)]
#[must_use]
pub struct Admission {
    allow: Option<NidSet>,
    nat: Option<NidSet>,
}

impl Admission {
    /// Takes connections, PUTs and GETs only from these NIDs.
    pub fn allow(self, nids: impl Fn(Nid) -> bool + Send + Sync + 'static) -> Self {
        Self { allow: Some(Arc::new(nids)), ..self }
    }

    /// Lets peers claim these NIDs from any address.
    pub fn nat(self, nids: impl Fn(Nid) -> bool + Send + Sync + 'static) -> Self {
        Self { nat: Some(Arc::new(nids)), ..self }
    }

    pub(crate) fn allows(&self, nid: Nid) -> bool {
        self.allow.as_ref().is_none_or(|allow| allow(nid))
    }

    /// `is_rail` says whether a NID is known to be another of the peer's.
    fn vouches_for(&self, peer: ProcessId, address: IpAddr, is_rail: impl Fn(Nid) -> bool) -> bool {
        let seen = Nid::new(address.to_canonical(), peer.nid.net());
        seen == peer.nid || self.nat.as_ref().is_some_and(|nat| nat(peer.nid)) || is_rail(seen)
    }

    fn judge(
        &self,
        own: &Interface,
        peer: ProcessId,
        address: IpAddr,
        is_rail: impl Fn(Nid) -> bool,
    ) -> Result<(), Refusal> {
        let seen = Nid::new(address.to_canonical(), peer.nid.net());
        if !self.allows(peer.nid) {
            Err(Refusal::NotAllowed)
        } else if self.vouches_for(peer, address, is_rail) {
            Ok(())
        } else if !peer.pid.is_user() || own.shares_subnet(peer.nid) {
            // A host on our own subnet has no NAT to cross, and its NID carries the most trust.
            Err(Refusal::WrongAddress)
        } else if self.allows(seen) {
            Ok(())
        } else {
            Err(Refusal::NotAllowed)
        }
    }
}

impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Admission"))
            .field("allow", &self.allow.is_some())
            .field("nat", &self.nat.is_some())
            .finish()
    }
}

impl Node {
    /// Changes which peers get in, and resets the connections of those that no longer would.
    pub fn set_admission(&self, admission: Admission) {
        let (new, old) = (admission.clone(), self.core().admission.swap(Arc::new(admission)));
        for ni in self.nis().iter().filter(|ni| !ni.is_loopback()) {
            // A peer that has only shaken hands has no path yet.
            let peers = ni.occupancy.lock().peers();
            peers.into_iter().for_each(|peer| drop(ni.path(peer)));
            for path in ni.paths() {
                path.judge_again();
                let (peer, address) = (path.peer, ni.occupancy.lock().address_of(path.peer));
                let is_expelled = match address {
                    Some(address) => ni.judge(&new, peer, address).is_err(),
                    None => {
                        path.vitals.is_connected() && old.allows(peer.nid) && !new.allows(peer.nid)
                    }
                };
                if is_expelled {
                    let reason =
                        Error::new(ErrorKind::Rejected, format!("{peer} is no longer allowed"));
                    ni.refuse(Refusal::NotAllowed, &peer, &"`allow` or `nat` no longer admits it");
                    self.core().defer(move || path.give_up(&reason));
                }
            }
        }
    }

    /// The address that `peer` has connected from, if it was taken to be behind NAT on its own
    /// word. Its NID then proves nothing, so a service that trusts NIDs should judge this too.
    pub fn translated_address(&self, peer: ProcessId) -> Option<IpAddr> {
        let admission = self.core().admission.load();
        self.nis().iter().find_map(|ni| {
            let address = ni.occupancy.lock().address_of(peer)?;
            let is_rail = |seen: Nid| self.core().peers.is_configured_with(peer, seen.ip());
            (!admission.vouches_for(peer, address, is_rail)).then_some(address)
        })
    }

    /// The real address of a peer whose message came [`Via::Nat`](crate::Via::Nat), also if `nat`
    /// lists it. It is `None` once the peer's connections have closed.
    pub fn connected_from(&self, peer: ProcessId) -> Option<IpAddr> {
        let nis = self.nis();
        let foreign = nis.iter().find_map(|ni| ni.foreign_address(peer));
        foreign.or_else(|| nis.iter().find_map(|ni| ni.occupancy.lock().address_of(peer)))
    }
}

impl NiState {
    /// Where `peer` is connected from, if that is neither its NID nor a declared rail of it.
    pub(super) fn foreign_address(&self, peer: ProcessId) -> Option<IpAddr> {
        let address = self.occupancy.lock().address_of(peer)?;
        let is_own = address == peer.nid.ip() || self.core.peers.is_configured_with(peer, address);
        (!is_own).then_some(address)
    }

    fn judge(
        &self,
        admission: &Admission,
        peer: ProcessId,
        address: IpAddr,
    ) -> Result<(), Refusal> {
        let is_rail = |seen: Nid| self.core.peers.is_configured_with(peer, seen.ip());
        admission.judge(&self.interface, peer, address, is_rail)
    }

    pub(crate) fn admit(&self, peer: ProcessId, address: IpAddr) -> Result<(), Refusal> {
        let verdict = self.judge(&self.core.admission.load(), peer, address);
        verdict.inspect_err(|&cause| {
            let detail = match cause {
                Refusal::NotAllowed => "it is not in `allow`",
                _ => "that is not its NID's address; if it is behind NAT, add the NID to `nat`",
            };
            self.refuse(cause, &format_args!("{peer} from {address}"), &detail);
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(admission: &Admission, peer: &str, address: &str) -> Result<(), Refusal> {
        let own = Interface::new("10.0.0.1@tcp".parse().unwrap(), "eth0", 24);
        let is_rail = |seen: Nid| seen.to_string() == "10.9.9.9@tcp";
        admission.judge(&own, peer.parse().unwrap(), address.parse().unwrap(), is_rail)
    }

    fn starting_with(prefix: &'static str) -> impl Fn(Nid) -> bool {
        move |nid| nid.to_string().starts_with(prefix)
    }

    #[test]
    fn a_nid_must_agree_with_the_address() {
        let (plain, wrong) = (Admission::default(), Err(Refusal::WrongAddress));
        assert_eq!(judge(&plain, "10.0.0.2@tcp", "10.0.0.2"), Ok(()));
        assert_eq!(judge(&plain, "10.0.0.2@tcp", "::ffff:10.0.0.2"), Ok(()));
        assert_eq!(judge(&plain, "10.0.0.2@tcp", "10.9.9.9"), Ok(()));
        assert_eq!(judge(&plain, "10.0.0.2@tcp", "10.0.0.3"), wrong);
        assert_eq!(judge(&plain, "7001-172.17.0.2@tcp", "10.0.0.3"), wrong);
        assert_eq!(judge(&plain, "U1-172.17.0.2@tcp", "10.0.0.3"), Ok(()));
        assert_eq!(judge(&plain, "U1-10.0.0.2@tcp", "10.0.0.3"), wrong);
        let nat = plain.nat(starting_with("172."));
        assert_eq!(judge(&nat, "7001-172.17.0.2@tcp", "10.0.0.3"), Ok(()));
        assert_eq!(judge(&nat, "10.0.0.2@tcp", "10.0.0.3"), wrong);
    }

    #[test]
    fn the_allow_list_is_not_passed_by_a_claim() {
        let (list, no) =
            (Admission::default().allow(starting_with("10.")), Err(Refusal::NotAllowed));
        assert_eq!(judge(&list, "10.1.0.2@tcp", "10.1.0.2"), Ok(()));
        assert_eq!(judge(&list, "192.168.0.2@tcp", "192.168.0.2"), no);
        assert_eq!(judge(&list, "U1-10.1.0.2@tcp", "192.168.0.2"), no);
        assert_eq!(judge(&list, "U1-10.1.0.2@tcp", "10.0.0.3"), Ok(()));
        assert_eq!(judge(&list.nat(|_| true), "192.168.0.2@tcp", "10.0.0.3"), no);
    }
}
