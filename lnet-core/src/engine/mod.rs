//! The shell that feeds the components: locks, clocks, tasks and calls to drivers.
//!
//! Each module uses only those that stand before it here.

// What a node consists of.
pub(crate) mod ni;

pub(crate) mod core;

pub(crate) mod path;

// Sending.
pub(crate) mod select;

mod next_hop;

pub(crate) mod send;

pub(crate) mod request;

pub(crate) mod copy;

pub(crate) mod loss;

pub(crate) mod ping;

// Receiving.
pub(crate) mod trust;

pub(crate) mod receive;

mod forward;

pub(crate) mod admit;

pub(crate) mod batch;

// What runs in the background.
pub(crate) mod entries;

pub(crate) mod discovery;

pub(crate) mod gateways;

pub(crate) mod hand_over;

pub(crate) mod monitor;

pub(crate) mod carrier;

pub(crate) mod interfaces;

pub(crate) mod predecessors;

pub(crate) mod lifecycle;
