//! Rail selection: which local NI, peer NID and gateway each message takes.
//!
//! It sees paths only through [`PathView`], so it knows nothing of what they carry.

mod destination;
mod explain;
mod journal;
mod needs;
mod policy;
mod select;
mod table;
mod usage;
mod view;

use std::sync::atomic;

pub(crate) use destination::{Candidate, Destination, Ranking, ViaGateway};
pub use explain::Choice;
pub(crate) use explain::explain;
pub(crate) use journal::Changes;
pub use needs::Rails;
pub(crate) use needs::{Needs, Purpose};
pub use policy::Policy;
pub(crate) use select::Selector;
pub(crate) use table::Destinations;
pub(crate) use usage::Usage;
pub(crate) use view::{PathView, Pick, Reservation, load_of};
