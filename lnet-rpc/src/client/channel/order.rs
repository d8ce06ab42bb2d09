use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    Error, Request,
    bulk::Offer,
    encoding,
    server::Incoming,
    wire::{self, Kind, Trailer},
};

/// A request that is ready to go.
pub(crate) struct Order {
    pub(crate) name: &'static str,
    pub(crate) method: u64,
    pub(crate) kind: Kind,
    pub(crate) body: Vec<u8>,
    pub(crate) trailer_len: u32,
    pub(crate) offers: Vec<Offer>,
    pub(crate) deadline: Instant,
    /// How long it waits for a server that is not up.
    pub(crate) patience: Duration,
    pub(crate) depth: u8,
    /// The request that it is cancelled with.
    pub(crate) parent: Option<Arc<Incoming>>,
}

impl Order {
    #[inline]
    pub(crate) fn new<R: Request>(body: Vec<u8>, deadline: Instant) -> Self {
        let (name, method, kind) = (R::NAME, const { wire::method(R::NAME) }, Kind::Request);
        let (trailer_len, offers, patience, depth, parent) = Default::default();
        Self { name, method, kind, body, trailer_len, offers, deadline, patience, depth, parent }
    }

    pub(crate) fn append(&mut self, trailer: &Trailer) -> Result<(), Error> {
        let trailer = encoding::encode(trailer, self.name)?;
        wire::check_trailer(&trailer, self.name)?;
        self.trailer_len = trailer.len() as u32;
        self.body.extend(trailer);
        Ok(())
    }
}
