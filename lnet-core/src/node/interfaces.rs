//! Adding and removing NIs while the node runs.

use std::sync::Arc;

use super::{NiState, Node};
use crate::{
    Error, ErrorKind, Nid,
    driver::{Driver, Interface},
};

impl Node {
    /// Starts one more NI, and tells the peers that know this node's NIDs.
    ///
    /// It must be called inside a tokio runtime.
    pub fn add_interface(
        &self,
        interface: Interface,
        driver: Arc<dyn Driver>,
    ) -> Result<(), Error> {
        self.start_interface(interface, &*driver)?;
        self.advertise(self.nids());
        Ok(())
    }

    /// Stops an NI, and tells the peers that know this node's NIDs. Messages that have not
    /// left move to other NIs where they can, and the rest of its operations fail.
    ///
    /// Cancel-safe: the NI stops without the caller.
    pub async fn remove_interface(&self, nid: Nid) -> Result<(), Error> {
        let removed = self.change(|list| {
            let index = list.iter().position(|ni| ni.interface.nid() == nid).ok_or_else(|| {
                Error::new(ErrorKind::InvalidInput, format!("{nid} is not one of this node's NIDs"))
            })?;
            let ni = list.remove(index);
            let mut retired = self.0.retired.lock();
            *retired = *retired + ni.counters.read();
            Ok(ni)
        })?;
        self.advertise(self.nids());
        let _ = tokio::spawn(async move { removed.stop().await }).await;
        Ok(())
    }

    /// Puts the NIs in the order of `nids`, whose first becomes the primary, and tells the peers if
    /// that is a change. NIs that are not listed go last.
    pub fn order_interfaces(&self, nids: &[Nid]) -> Result<(), Error> {
        let before = self.nids();
        self.change(|list| {
            let place = |nid| nids.iter().position(|&listed| listed == nid).unwrap_or(usize::MAX);
            list.sort_by_key(|ni| place(ni.interface.nid()));
            Ok(())
        })?;
        if self.nids() != before {
            self.advertise(self.nids());
        }
        Ok(())
    }

    pub(super) fn start_interface(
        &self,
        interface: Interface,
        driver: &dyn Driver,
    ) -> Result<(), Error> {
        let nid = interface.nid();
        if driver.net_type() != nid.net().net_type() {
            let cause = format!("a {} driver cannot serve {nid}", driver.net_type());
            return Err(Error::new(ErrorKind::InvalidInput, cause));
        }
        self.change(|list| {
            if list.iter().any(|ni| ni.interface.nid() == nid) {
                return Err(Error::new(ErrorKind::Config, format!("{nid} is configured twice"))
                    .with_fix("name each interface once on each network"));
            }
            list.push(NiState::start(self.core(), interface, driver)?);
            Ok(())
        })
    }

    fn change<T>(
        &self,
        change: impl FnOnce(&mut Vec<Arc<NiState>>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _changing = self.changing();
        if self.core().is_closing() {
            return Err(Error::shut_down());
        }
        let mut list = self.0.nis().to_vec();
        let result = change(&mut list)?;
        self.0.nis.list.store(Arc::new(list));
        self.way_table().forget_all();
        self.route_table().gateways().for_each(|gateway| gateway.prompt());
        Ok(result)
    }
}
