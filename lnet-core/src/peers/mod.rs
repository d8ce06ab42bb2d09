//! Which NIDs belong to one peer.

mod advert;
mod record;
mod table;

pub(crate) use advert::Advert;
pub use record::PeerInfo;
pub(crate) use record::{PeerRecord, PushState};
pub(crate) use table::{Peers, SWEEP_INTERVAL};
