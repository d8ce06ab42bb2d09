//! The handshakes in progress on one listener, and which of them makes way for a newcomer.

use std::{
    collections::{BTreeMap, HashMap},
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use tokio::time::Instant;

pub(crate) struct Lobby<T> {
    /// By ticket, and so the oldest first.
    guests: BTreeMap<u64, Guest<T>>,
    by_address: HashMap<IpAddr, usize>,
    tickets: u64,
}

struct Guest<T> {
    from: SocketAddr,
    since: Instant,
    value: T,
}

impl<T> Lobby<T> {
    pub(crate) fn new() -> Self {
        Self { guests: BTreeMap::new(), by_address: HashMap::new(), tickets: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.guests.len()
    }

    /// `make` is given the guest's ticket.
    pub(crate) fn enter(&mut self, from: SocketAddr, now: Instant, make: impl FnOnce(u64) -> T) {
        self.tickets += 1;
        self.guests.insert(self.tickets, Guest { from, since: now, value: make(self.tickets) });
        *self.by_address.entry(from.ip()).or_default() += 1;
    }

    pub(crate) fn leave(&mut self, ticket: u64) -> Option<(SocketAddr, T)> {
        let Guest { from, value, .. } = self.guests.remove(&ticket)?;
        if let Some(count) = self.by_address.remove(&from.ip()).filter(|&count| count > 1) {
            self.by_address.insert(from.ip(), count - 1);
        }
        Some((from, value))
    }

    /// Takes out the oldest from the address that has most, if it has been here for `grace`. A
    /// host that floods the port thus displaces only itself.
    pub(crate) fn evict(&mut self, now: Instant, grace: Duration) -> Option<(SocketAddr, T)> {
        let most = self.by_address.values().max()?;
        let (&ticket, guest) =
            self.guests.iter().find(|(_, guest)| self.by_address[&guest.from.ip()] == *most)?;
        (now - guest.since >= grace).then(|| self.leave(ticket))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_displaces_only_itself_and_only_after_its_grace() {
        let (mut lobby, now, grace) = (Lobby::new(), Instant::now(), Duration::from_secs(1));
        for host in [1, 2, 2, 2] {
            lobby.enter(([127, 0, 0, host], 1).into(), now, |ticket| ticket);
        }
        assert!(lobby.evict(now, grace).is_none());
        let order: Vec<_> =
            std::iter::from_fn(|| Some(lobby.evict(now + grace, grace)?.1)).collect();
        assert_eq!(order, [2, 3, 1, 4]);
        assert!(lobby.by_address.is_empty());
    }
}
