//! Who gets in.

use std::{fmt, net::IpAddr, sync::Arc};

use super::Refusal;
use crate::{
    Nid, ProcessId,
    address::{Interface, NidSet},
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
    pub(crate) fn vouches_for(
        &self,
        peer: ProcessId,
        address: IpAddr,
        is_rail: impl Fn(Nid) -> bool,
    ) -> bool {
        let seen = Nid::new(address.to_canonical(), peer.nid.net());
        seen == peer.nid || self.nat.as_ref().is_some_and(|nat| nat(peer.nid)) || is_rail(seen)
    }

    pub(crate) fn judge(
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
