//! One running NI: its connections, and the count of its credits.

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::{Arc, Weak},
    time::Duration,
};

use lnet_core::{
    Error, ErrorKind, ProcessId,
    driver::{MessageType, Ni, Outgoing, Transport, TransportInfo},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Link, Network, socket::Socket};
use crate::{Check, Sabotage, journal::Journal};

pub(crate) struct Port {
    this: Weak<Self>,
    pub(super) network: Arc<Network>,
    pub(super) link: Arc<Link>,
    pub(super) ni: Ni,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    sockets: BTreeMap<ProcessId, Arc<Socket>>,
    held: BTreeMap<ProcessId, Unfinished>,
    /// The unfinished messages for all peers, without pings.
    all_held: u32,
    stopped: bool,
}

/// The messages for one peer. Pings count apart, since a path's one probe takes no credit.
#[derive(Default)]
struct Unfinished {
    messages: u32,
    /// Their deadlines. The core may start a new probe once the last has timed out.
    pings: Vec<Instant>,
}

/// A message that counts against its port's credits until it is finished.
pub(super) struct Held {
    port: Arc<Port>,
    pub(super) message: Outgoing,
}

impl Port {
    pub(super) fn new(network: Arc<Network>, link: Arc<Link>, ni: Ni) -> Arc<Self> {
        let state = Mutex::default();
        Arc::new_cyclic(|this| Self { this: this.clone(), network, link, ni, state })
    }

    /// Tells the core whether the link has a carrier.
    pub(crate) fn report_carrier(&self) {
        let down = self.link.condition.lock().down > 0;
        self.ni.set_fault(down.then(|| self.no_carrier()));
    }

    /// Breaks every connection.
    pub(crate) fn reset(&self, reason: &Error) {
        let sockets: Vec<_> = self.state.lock().sockets.values().cloned().collect();
        sockets.iter().for_each(|socket| socket.close(reason.clone()));
    }

    /// Stops for good, without sending what is queued.
    pub(crate) fn stop(&self) {
        self.state.lock().stopped = true;
        self.link.port.lock().take_if(|port| std::ptr::eq(&**port, self));
        self.reset(&Error::shut_down());
    }

    pub(super) fn id(&self) -> ProcessId {
        ProcessId::new(self.ni.nid(), self.ni.pid())
    }

    pub(super) fn journal(&self) -> &Journal {
        &self.network.journal
    }

    pub(super) fn no_carrier(&self) -> Error {
        Error::new(ErrorKind::Device, format!("{} has no carrier", self.ni.nid()))
    }

    pub(super) fn socket(&self, peer: ProcessId) -> Option<Arc<Socket>> {
        self.state.lock().sockets.get(&peer).cloned()
    }

    /// The socket for `peer`. A new one dials, unless it is joined to another first.
    pub(super) fn open(self: &Arc<Self>, peer: ProcessId) -> Arc<Socket> {
        let mut state = self.state.lock();
        state.sockets.entry(peer).or_insert_with(|| Socket::spawn(self.clone(), peer)).clone()
    }

    pub(super) fn forget(&self, peer: ProcessId) {
        self.state.lock().sockets.remove(&peer);
    }

    pub(super) fn hold(self: &Arc<Self>, message: Outgoing) -> Held {
        let (peer, fabric) = (message.next_hop(), self.link.fabric);
        let mut state = self.state.lock();
        let State { held, all_held: all, .. } = &mut *state;
        let Unfinished { messages: held, pings } = held.entry(peer).or_default();
        if is_ping(&message) {
            pings.push(message.deadline());
        } else {
            *held += 1;
            *all += 1;
        }
        let pings = pings.iter().filter(|&&deadline| deadline > Instant::now()).count() as u32;
        let held = *held + pings.saturating_sub(1);
        if held > fabric.peer_credits || fabric.credits.is_some_and(|credits| *all > credits) {
            let id = self.id();
            let detail = format!("{id} holds {held} messages for {peer}, {all} in all: {fabric:?}");
            self.journal().violate(Check::Credits, detail);
        }
        Held { port: self.clone(), message }
    }
}

impl Held {
    pub(super) fn finish(self, result: Result<(), Error>) {
        let Self { port, message } = self;
        let mut state = port.state.lock();
        let held = state.held.entry(message.next_hop()).or_default();
        if is_ping(&message) {
            let place = held.pings.iter().position(|&deadline| deadline == message.deadline());
            held.pings.swap_remove(place.expect("it was counted"));
        } else {
            held.messages -= 1;
            state.all_held -= 1;
        }
        drop(state);
        if port.journal().sabotages_once(Sabotage::LeakMessage) {
            return std::mem::forget(message);
        }
        message.finish(result);
    }
}

impl Transport for Port {
    fn connect(&self, peer: ProcessId) {
        let this = self.this.upgrade().expect("the caller holds it");
        tokio::spawn(async move {
            if this.state.lock().stopped {
                this.ni.dial_ended(peer, Err(Error::shut_down()));
            } else if peer.pid.is_user() && this.socket(peer).is_none() {
                let cause = format!("{peer} listens nowhere, and is not connected");
                this.ni.dial_ended(peer, Err(Error::new(ErrorKind::Unreachable, cause)));
            } else {
                this.open(peer).update(|state| state.is_awaited = true);
            }
        });
    }

    fn info(&self) -> TransportInfo {
        let fabric = self.link.fabric;
        let mut info = TransportInfo::default();
        info.rdma = fabric.is_rdma();
        info.credits = fabric.credits;
        info.peer_credits = fabric.peer_credits;
        if self.journal().sabotages(Sabotage::OverstateCredits) {
            info.credits = None;
        }
        if self.journal().sabotages(Sabotage::OverstatePeerCredits) {
            info.peer_credits += 1;
        }
        info
    }

    fn shutdown(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        self.stop();
        // Time moves only once every socket's task has finished what it held.
        Box::pin(tokio::time::sleep(Duration::from_millis(1)))
    }
}

fn is_ping(message: &Outgoing) -> bool {
    /// Where a GET's portal lies in the large form of its header.
    const PORTAL: std::ops::Range<usize> = 80..84;
    let header = message.header();
    header.message_type() == MessageType::Get && header.encode_large()[PORTAL] == [0; 4]
}
