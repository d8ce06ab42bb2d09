//! The node as its callers see it.

mod builder;
mod handle;

pub use builder::NodeBuilder;
pub use handle::{NiInfo, Node, WeakNode};
