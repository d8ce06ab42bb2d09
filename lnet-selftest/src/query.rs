//! What a console asks one of our test nodes about its host, beyond Lustre's protocol.
//!
//! It travels as a sample does, with other match bits. A request is JSON of at most 160 bytes, and
//! the reply is `{"Ok": ...}` or `{"Err": "reason"}`. Both sides pass over keys that they do not know.

use std::{sync::Arc, time::Duration};

use lnet_core::{
    Error, ErrorKind, MatchBits, Net, NetType, NiInfo, Node, ProcessId, Rails, driver::Interface,
};
use lnet_facts::{Check, Counter, CounterKind};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    KernelConsole,
    console::{Console, unreadable},
    inspect::{Facts, Flow, Inspector, MOST_LINKS, NiFacts, Tidy},
    meter::{Reading, SLICES},
};

pub(crate) const QUERY_BITS: MatchBits = MatchBits(2);
pub(crate) const QUERY_VERSION: u32 = 2;
/// The longest that a node sends or takes bare traffic for one request.
pub const LONGEST_FLOW: Duration = Duration::from_secs(60);
/// The time that a bare transfer has beyond its own, to connect and to drain.
pub const FLOW_GRACE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Query {
    pub(crate) version: u32,
    /// Whether it is about all NIs, or those on the network that it came by.
    pub(crate) all: bool,
    pub(crate) ask: Ask,
}

/// What a query asks for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    /// Gives [`Facts`].
    Facts,
    /// Gives the counters of trouble.
    Counters,
    /// It is asked of all NIs, since the findings for one network deny those for another.
    Findings,
    /// Gives [`Opened`]. A repeated one gives the same.
    Listen(Flow),
    /// Gives the reading of the transfer with this token, once it has ended.
    Outcome(u64),
}

/// A port that waits for a bare transfer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    /// The port's number.
    pub port: u16,
    /// The NID that asked, from whose address the transfer must come.
    pub from: String,
}

/// The NIs on `net`: all of them with `None`, or if the node routes there.
pub fn interfaces_on(node: &Node, net: Option<Net>) -> Vec<NiInfo> {
    let mut nis = node.interfaces();
    let is_on = |ni: &NiInfo| Some(ni.interface.nid().net()) == net;
    if nis.iter().any(is_on) {
        nis.retain(is_on);
    }
    nis
}

/// A node's own answers.
#[derive(Clone)]
pub struct SelfReport {
    nis: Vec<Interface>,
    /// What LNet itself knows of each NI, and has counted on it.
    known: Vec<NiFacts>,
    counters: Vec<Counter>,
    inspector: Option<Arc<dyn Inspector>>,
}

impl SelfReport {
    /// This process's node, with its NIs on `net`.
    pub fn new(node: &Node, net: Option<Net>, inspector: Option<Arc<dyn Inspector>>) -> Self {
        let mut subject = Self::empty(inspector);
        for NiInfo { interface, statistics, transport, .. } in
            interfaces_on(node, net).into_iter().take(MOST_LINKS)
        {
            let counter = |(kind, value): (CounterKind, u64)| Counter {
                interface: Some(interface.name().into()),
                name: format!("{}.{kind}s", interface.nid()),
                kind,
                value,
            };
            let counts = [
                (CounterKind::Drop, statistics.dropped_messages),
                (CounterKind::Error, statistics.errors),
            ];
            subject.counters.extend(counts.map(counter));
            let (rdma, peer_credits, most_peer_credits) =
                (transport.rdma, transport.peer_credits, transport.most_peer_credits);
            subject.add(
                interface,
                NiFacts { rdma, peer_credits, most_peer_credits, ..NiFacts::default() },
            );
        }
        subject
    }

    /// This host's kernel, with its NIs on `net`.
    pub fn of_kernel(
        kernel: &KernelConsole,
        net: Option<Net>,
        inspector: Option<Arc<dyn Inspector>>,
    ) -> Self {
        let mut subject = Self::empty(inspector);
        for ni in kernel.nis_on(net).into_iter().take(MOST_LINKS) {
            let net = ni.nid.net();
            let settings =
                ni.tunables.iter().map(|(name, value)| (format!("{net}.{name}"), value.clone()));
            let (rdma, peer_credits) = (net.net_type() == NetType::O2IB, ni.peer_credits);
            let facts =
                NiFacts { rdma, peer_credits, settings: settings.collect(), ..NiFacts::default() };
            subject.add(Interface::new(ni.nid, &*ni.interface, 0), facts);
        }
        subject
    }

    fn empty(inspector: Option<Arc<dyn Inspector>>) -> Self {
        Self { nis: Vec::new(), known: Vec::new(), counters: Vec::new(), inspector }
    }

    fn add(&mut self, ni: Interface, facts: NiFacts) {
        self.known.push(NiFacts {
            nid: ni.nid().to_string(),
            interface: ni.name().into(),
            ..facts
        });
        self.nis.push(ni);
    }

    /// What it knows of its host and its NIs.
    pub async fn facts(self) -> Facts {
        let facts = Facts { nis: self.known.clone(), ..Facts::default() };
        self.aside(facts, |host, nis, facts| host.describe(nis, facts)).await
    }

    /// Its counters of trouble.
    pub async fn counters(self) -> Vec<Counter> {
        let counters = self.counters.clone();
        self.aside(counters, |host, nis, all| drop(all.splice(..0, host.counters(nis)))).await
    }

    /// The doctor's checks of its host.
    pub async fn findings(self) -> Vec<Check> {
        self.aside(Vec::new(), |host, nis, all| *all = host.findings(nis)).await
    }

    /// Has the inspector add to `answer`. Reading an adapter's counters can take a call to its firmware.
    async fn aside<T: Default + Tidy + Send + 'static>(
        self,
        mut answer: T,
        add: fn(&dyn Inspector, &[Interface], &mut T),
    ) -> T {
        let complete = move || {
            if let Some(inspector) = &self.inspector {
                add(&**inspector, &self.nis, &mut answer);
            }
            answer.tidy();
            answer
        };
        tokio::task::spawn_blocking(complete).await.unwrap_or_default()
    }
}

impl Console {
    /// What `peer` knows of its host, and of its NIs on the network of `peer`. It needs no session.
    ///
    /// A kernel, or a node with no agent, does not answer.
    pub async fn facts(&self, peer: ProcessId) -> Result<Facts, Error> {
        self.query(peer, Ask::Facts).await
    }

    /// Its counters of trouble, on the same terms.
    pub async fn counters(&self, peer: ProcessId) -> Result<Vec<Counter>, Error> {
        self.query(peer, Ask::Counters).await
    }

    /// Asks `peer`, and makes its answer safe to print.
    pub async fn query<T: DeserializeOwned + Tidy>(
        &self,
        peer: ProcessId,
        ask: Ask,
    ) -> Result<T, Error> {
        let all = self.rails != Rails::Network || matches!(ask, Ask::Findings);
        let query = Query { version: QUERY_VERSION, all, ask };
        let reply = self.extension(peer, QUERY_BITS, &query).await?.reply;
        match serde_json::from_slice::<Result<T, String>>(&reply).map_err(|_| unreadable(peer))? {
            Ok(mut answer) => {
                answer.tidy();
                Ok(answer)
            }
            Err(mut reason) => {
                reason.tidy();
                Err(Error::new(ErrorKind::Rejected, format!("{peer} says: {reason}")))
            }
        }
    }
}

impl Tidy for Opened {
    fn tidy(&mut self) {
        self.from.tidy();
    }
}

impl Tidy for Reading {
    fn tidy(&mut self) {
        self.rates.truncate(SLICES as usize);
        if self.seconds < 1e-6 {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::MESSAGE_LEN;

    #[test]
    fn the_longest_query_fits_a_request() {
        let flow = Flow { token: u64::MAX, sends: false, size: 1 << 20, depth: 1024, ms: u32::MAX };
        let query = Query { version: QUERY_VERSION, all: false, ask: Ask::Listen(flow) };
        assert!(serde_json::to_vec(&query).unwrap().len() <= MESSAGE_LEN);
    }

    #[test]
    fn a_query_keeps_its_spelling_and_allows_for_more() {
        let query = r#"{"version":2,"all":true,"ask":"facts","more":1}"#;
        assert!(matches!(serde_json::from_str(query), Ok(Query { ask: Ask::Facts, .. })));
        let reply = r#"{"Ok":[{"name":"a\u001b[2J","kind":"drop","value":3,"more":1}]}"#;
        let reply: Result<Vec<Counter>, String> = serde_json::from_str(reply).unwrap();
        let mut counters = reply.unwrap();
        counters.tidy();
        let Counter { name, kind, value, .. } = &counters[0];
        assert_eq!((&**name, *kind, *value), (r"a\u{1b}[2J", CounterKind::Drop, 3));
    }
}
