//! Memory that every driver can send from and receive into without a copy.
//!
//! A [`Buffer`] is the only handle to its range of a [`Region`], and a [`SharedBuffer`]'s range is
//! written by nobody. Everything `unsafe` in this crate rests on those two rules.

#![allow(unsafe_code)]

mod arena;
mod convert;
mod pool;
mod region;
mod shelf;
mod slabs;
mod view;

pub use pool::Pool;
pub(crate) use region::PAGE;
pub use region::{Attachment, Region};
pub use view::{Buffer, SharedBuffer};
pub(crate) use view::{Landing, Lender};
