//! Peers whose NIDs are given, so that they need not be discovered.

use std::collections::HashMap;

use lnet_core::Nid;

use crate::diagnostic::{ConfigError, quoted};
use crate::source::{Span, Text};
use crate::syntax::expand;

/// A node that is known by all of its NIDs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    nids: Vec<Nid>,
    multi_rail: bool,
}

impl Peer {
    /// The NID that stands for the whole node.
    pub fn primary(&self) -> Nid {
        self.nids[0]
    }

    /// All of its NIDs, the primary first.
    pub fn nids(&self) -> &[Nid] {
        &self.nids
    }

    /// Whether it can use several NIDs at once.
    pub fn is_multi_rail(&self) -> bool {
        self.multi_rail
    }
}

#[derive(Clone, Debug)]
pub(crate) struct PeerSpec {
    pub(crate) peer: Peer,
    pub(crate) span: Span,
    /// As a removal, it means the whole peer: it lists the primary NID, or none at all.
    is_whole: bool,
    /// Otherwise a peer that is already known stays as it is.
    states_multi_rail: bool,
}

/// Peers in the order given. No NID belongs to two.
#[derive(Clone, Debug, Default)]
pub(crate) struct Peers {
    list: Vec<PeerSpec>,
    owners: HashMap<Nid, usize>,
}

impl Peers {
    /// Adds the peer of one YAML or TOML record, written at `span`.
    pub(crate) fn add_record(
        &mut self,
        span: Span,
        primary: Option<Text>,
        lists: &[Text],
        multi_rail: Option<Text>,
    ) -> Result<(), ConfigError> {
        let mut nids = Vec::new();
        if let Some(text) = &primary {
            nids.push(expand::nid(text.as_str().trim(), || text.span())?);
        }
        for list in lists {
            nids.extend(expand::nids(list, list.as_str().trim(), self.owners.len() + nids.len())?);
        }
        let Some((first, others)) = nids.split_first() else {
            let fix = "give it a primary NID, and list any others";
            return Err(ConfigError::new(span, "this peer has no NID", fix));
        };
        // Exports list the node itself under this name.
        if *first == Nid::LOOPBACK {
            return Ok(());
        }
        let is_whole = primary.is_none() || others.is_empty() || others.contains(first);
        let states_multi_rail = multi_rail.is_some();
        let multi_rail = multi_rail.map_or(Ok(true), |text| switch(&text))?;
        self.add(&PeerSpec { peer: Peer { nids, multi_rail }, span, is_whole, states_multi_rail })
    }

    /// Adds a peer, or gives the one with that primary NID more NIDs.
    pub(crate) fn add(&mut self, spec: &PeerSpec) -> Result<(), ConfigError> {
        let known = self.index_of(spec.peer.primary());
        let index = known.unwrap_or(self.list.len());
        if known.is_none() {
            let peer = Peer { nids: Vec::new(), multi_rail: true };
            self.list.push(PeerSpec { peer, span: spec.span.clone(), ..*spec });
        }
        if spec.states_multi_rail {
            self.list[index].peer.multi_rail = spec.peer.multi_rail;
            self.list[index].states_multi_rail = true;
        }
        for &nid in &spec.peer.nids {
            match self.owners.insert(nid, index) {
                None => self.list[index].peer.nids.push(nid),
                Some(owner) if owner == index => {}
                Some(owner) => {
                    let owner = self.list[owner].peer.primary();
                    let cause = format!("{nid} already belongs to the peer {owner}");
                    let fix = "list each NID under one peer only";
                    return Err(ConfigError::new(spec.span.clone(), cause, fix));
                }
            }
        }
        Ok(())
    }

    /// Removes whole peers, or some of their NIDs.
    pub(crate) fn remove(&mut self, less: &Self) -> Result<(), ConfigError> {
        for spec in less.iter() {
            let primary = spec.peer.primary();
            let absent = |cause| {
                ConfigError::new(spec.span.clone(), cause, "`lnet peer show` lists the peers")
            };
            let index = (self.index_of(primary)).ok_or_else(|| {
                absent(format!("no peer is configured with the primary NID {primary}"))
            })?;
            if spec.is_whole {
                self.owners.remove(&primary);
                continue;
            }
            for nid in &spec.peer.nids[1..] {
                if self.owners.remove(nid) != Some(index) {
                    return Err(absent(format!("{nid} does not belong to the peer {primary}")));
                }
            }
        }
        let mut owners = std::mem::take(&mut self.owners);
        self.list.retain(|spec| owners.contains_key(&spec.peer.primary()));
        for spec in &mut self.list {
            spec.peer.nids.retain(|nid| owners.remove(nid).is_some());
        }
        self.reindex();
        Ok(())
    }

    /// Takes out the peers that have one of `nids`.
    pub(crate) fn remove_with_nids(&mut self, nids: &[Nid]) -> Vec<PeerSpec> {
        let has_one = |spec: &mut PeerSpec| spec.peer.nids.iter().any(|nid| nids.contains(nid));
        let taken: Vec<_> = self.list.extract_if(.., has_one).collect();
        if !taken.is_empty() {
            self.reindex();
        }
        taken
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &PeerSpec> {
        self.list.iter()
    }

    fn index_of(&self, primary: Nid) -> Option<usize> {
        self.owners.get(&primary).copied().filter(|&at| self.list[at].peer.primary() == primary)
    }

    fn reindex(&mut self) {
        let peers = self.list.iter().map(|spec| &spec.peer).enumerate();
        self.owners = peers
            .flat_map(|(index, peer)| peer.nids.iter().map(move |&nid| (nid, index)))
            .collect();
    }
}

pub(crate) fn switch(text: &Text) -> Result<bool, ConfigError> {
    match text.as_str().trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "y" | "on" => Ok(true),
        "0" | "false" | "no" | "n" | "off" => Ok(false),
        _ => {
            let cause = format!("{} is neither on nor off", quoted(text.as_str()));
            Err(ConfigError::new(text.span(), cause, "write 1 or 0, or `true` or `false`"))
        }
    }
}
