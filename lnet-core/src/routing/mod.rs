//! Routing: the routes and their gateways, and a router's buffers.

mod buffers;
mod options;
mod shares;
mod table;

pub(crate) use buffers::{RouterBuffers, Share};
pub use options::{Route, RouteInfo, RoutingOptions};
pub(crate) use table::{Condition, Gateway, RouteState, RouteTable};
