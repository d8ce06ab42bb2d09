//! The small grammars that every format shares: ranges, networks' names and patterns.

pub(crate) mod brackets;
pub(crate) mod expand;
pub(crate) mod fold;
pub(crate) mod net_name;
pub(crate) mod nid_set;
pub(crate) mod pattern;
