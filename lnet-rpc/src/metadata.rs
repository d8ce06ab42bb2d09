//! What travels beside a request, and the interceptors that see it first.

use std::{collections::BTreeMap, fmt, pin::Pin, sync::Arc};

use lnet_core::ProcessId;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind};

/// Named values that travel beside a request, such as a token. Nested calls do not inherit them, and
/// `Debug` shows only the names.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Metadata(BTreeMap<String, Vec<u8>>);

impl Metadata {
    pub(crate) const EMPTY: &Self = &Self(BTreeMap::new());

    /// Sets a value, in place of any of that name.
    pub fn insert(&mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) {
        self.0.insert(name.into(), value.into());
    }

    /// Takes a value out.
    pub fn remove(&mut self, name: &str) -> Option<Vec<u8>> {
        self.0.remove(name)
    }

    /// The value of that name.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(Vec::as_slice)
    }

    /// The same, if it is UTF-8.
    pub fn text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.get(name)?).ok()
    }

    /// The names and values, in the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_slice()))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// What an [interceptor](crate::Builder::intercept_requests) sees of a request.
#[derive(Debug)]
pub struct Head {
    name: &'static str,
    peer: ProcessId,
    /// The interceptor may change it.
    pub metadata: Metadata,
}

impl Head {
    /// The request's [name](crate::Request::NAME).
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The other end: the caller on a server, and the server on a caller.
    pub fn peer(&self) -> ProcessId {
        self.peer
    }
}

type Verdict = Pin<Box<dyn Future<Output = Result<Head, Error>> + Send>>;

/// They run in the order in which they were added.
#[derive(Clone, Default)]
pub(crate) struct Interceptors(Vec<Arc<dyn Fn(Head) -> Verdict + Send + Sync>>);

impl Interceptors {
    pub(crate) fn add<F>(&mut self, interceptor: impl Fn(Head) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<Head, Error>> + Send + 'static,
    {
        self.0.push(Arc::new(move |head| Box::pin(interceptor(head))));
    }

    pub(crate) fn followed_by(&self, others: &Self) -> Self {
        Self([&self.0[..], &others.0].concat())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) async fn run(
        &self,
        name: &'static str,
        peer: ProcessId,
        metadata: Metadata,
    ) -> Result<Metadata, Error> {
        let mut head = Head { name, peer, metadata };
        for interceptor in &self.0 {
            let refusal = |error: Error| error.into_kind(ErrorKind::Refused).ran(false);
            head = interceptor(head).await.map_err(refusal)?;
        }
        Ok(head.metadata)
    }
}
