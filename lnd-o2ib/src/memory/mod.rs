//! Registering callers' buffers with a device, within the process's locked-memory limit.

mod budget;
mod cache;
mod holder;
mod limit;
mod registry;
#[cfg(test)]
mod tests;

pub(crate) use self::budget::{Reservation, Role};
pub(crate) use self::holder::Holder;
pub(crate) use self::limit::{
    RAISE_THE_LIMIT, capacity, check_limit, follow_limit, has_room_for_rings, is_crowded, is_tight,
    makes_room, reserve_rings, with_eviction,
};
pub(crate) use self::registry::{Lease, Range, Registry};
