//! Transfers that wait for the peer, found again by the cookie that it echoes.

use slab::Slab;

use super::wire::Cookie;

/// Credits keep a connection far below this many transfers.
const INDEX_BITS: u32 = 16;

/// A cookie is a slot and a serial number, so a repeated one never finds the slot's next user.
pub(super) struct Cookies<T> {
    slots: Slab<(Cookie, T)>,
    serial: u64,
}

impl<T> Default for Cookies<T> {
    fn default() -> Self {
        Self { slots: Slab::new(), serial: 0 }
    }
}

impl<T> Cookies<T> {
    pub(super) fn insert(&mut self, value: T) -> Cookie {
        self.serial += 1;
        let slot = self.slots.vacant_entry();
        let cookie = Cookie(self.serial << INDEX_BITS | slot.key() as u64);
        slot.insert((cookie, value));
        cookie
    }

    pub(super) fn get(&self, cookie: Cookie) -> Option<&T> {
        let (current, value) = self.slots.get(index(cookie))?;
        (*current == cookie).then_some(value)
    }

    /// `cookie` must be one that [`get`](Self::get) finds.
    pub(super) fn remove(&mut self, cookie: Cookie) -> T {
        self.slots.remove(index(cookie)).1
    }

    pub(super) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().map(|(_, (_, value))| value)
    }

    pub(super) fn into_values(self) -> impl Iterator<Item = T> {
        self.slots.into_iter().map(|(_, (_, value))| value)
    }
}

fn index(cookie: Cookie) -> usize {
    (cookie.0 & ((1 << INDEX_BITS) - 1)) as usize
}
