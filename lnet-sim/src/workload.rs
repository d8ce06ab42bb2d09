//! The operations of one run, and the entries that they aim at.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use lnet_core::{
    Buffer, Descriptor, EntryHandle, Error, Event, EventKind, Handler, MAX_PAYLOAD, MatchBits,
    MatchEntry, Nid, Pid, Pool, Portal, ProcessId, Rails, WeakNode,
};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::sleep};

use crate::{
    Check, Sabotage,
    cluster::Cluster,
    journal::pick,
    ledger::{Kind, Operation, Request},
    topology::NOWHERE,
};

const PORTAL: Portal = Portal::new(9).unwrap();

pub(crate) struct Workload {
    pub(crate) cluster: Arc<Cluster>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    operations: Vec<Operation>,
    /// Each buffer has a pool of its own, so that a leak names its operation.
    pools: Vec<(u64, Pool)>,
    /// The entries that hold an operation's memory at its target.
    entries: Vec<(u64, WeakNode, EntryHandle)>,
}

impl Workload {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self { cluster, state: Mutex::default() })
    }

    /// A request of any kind and size. `to` has to listen; `None` aims at the routing loop.
    pub(crate) fn request(
        &self,
        rng: &mut Rng,
        from: usize,
        to: Option<usize>,
        timeout: Duration,
    ) -> Request {
        let topology = &self.cluster.topology;
        let target = match to {
            Some(to) => ProcessId::new(
                pick(rng, &topology.names(from, to)),
                topology.hosts[to].pid.expect("a target listens"),
            ),
            None => ProcessId::new(Nid::numbered(11 << 24 | 1, NOWHERE), Pid::LUSTRE),
        };
        // The largest are rarer in a large cluster, where they would only fill memory.
        let len = match rng.usize(..20) {
            0 => pick(rng, &[0, 1, 4096, 4097]),
            1 | 2 if rng.usize(..topology.hosts.len()) < 100 => MAX_PAYLOAD >> rng.u8(..3),
            1..8 => rng.usize(..64 << 10),
            8..12 => rng.usize(..4096),
            _ => rng.usize(..256),
        };
        let rails = [Rails::Best, Rails::Best, Rails::All, Rails::Network, Rails::Named];
        let (kind, rails) = (pick(rng, &[Kind::Put, Kind::AckedPut, Kind::Get]), pick(rng, &rails));
        Request { kind, from, to, target, rails, len, content: rng.usize(..MAX_PAYLOAD), timeout }
    }

    /// Starts an operation, unless its node is down. The receiver gets its outcome.
    pub(crate) fn start(
        self: &Arc<Self>,
        request: Request,
    ) -> oneshot::Receiver<Result<(), Error>> {
        let (ended, outcome) = oneshot::channel();
        let Request { kind, from, target, rails, len, timeout, .. } = request;
        let Some(node) = self.cluster.node(from) else { return outcome };
        let mut state = self.state.lock();
        let id = state.operations.len() as u64;
        state.operations.push(Operation::new(id, request, node.pid()));
        drop(state);
        self.cluster.journal.tally().operations += 1;
        self.cluster.journal.record("start", (id, kind, from, target, len));
        self.offer(id, &request);

        let (this, ended) = (self.clone(), Mutex::new(Some(ended)));
        let handler = Arc::new(move |event: Event| {
            if let Some(ended) = ended.lock().take_if(|_| event.unlinked) {
                let _ = ended.send(event.result.clone());
            }
            this.initiator_saw(event, timeout);
        });
        let (bits, buffer) = (MatchBits(id), self.buffer(id, &request, kind != Kind::Get));
        if kind == Kind::Get {
            node.get(target, PORTAL, bits, buffer)
                .rails(rails)
                .timeout(timeout)
                .submit(handler, id);
        } else {
            let put = node.put(target, PORTAL, bits, buffer).rails(rails).timeout(timeout);
            if kind == Kind::AckedPut { put.ack() } else { put }.submit(handler, id);
        }
        outcome
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.state.lock().operations.iter().any(|operation| operation.outcome.is_none())
    }

    /// Gives a restarted host its entries again, so that a late or second arrival is seen.
    pub(crate) fn offer_again(self: &Arc<Self>, host: usize) {
        let state = self.state.lock();
        let requests = (0..).zip(state.operations.iter().map(|operation| operation.request));
        let requests: Vec<_> = requests.filter(|(_, request)| request.to == Some(host)).collect();
        drop(state);
        requests.iter().for_each(|(id, request)| self.offer(*id, request));
    }

    /// Frees the memory of operations that have ended, except where a PUT may still land.
    pub(crate) fn sweep(&self) {
        let State { operations, entries, pools } = &mut *self.state.lock();
        entries.retain(|(id, node, handle)| {
            let Operation { request, outcome, .. } = &operations[*id as usize];
            let is_spent = request.kind == Kind::Get && outcome.is_some();
            if let Some(node) = node.upgrade().filter(|_| is_spent) {
                node.unlink(*handle);
            }
            !is_spent
        });
        pools.retain(|(_, pool)| pool.try_take().is_none());
    }

    /// Judges every operation and buffer, once nothing more can arrive.
    pub(crate) async fn audit(&self, may_fail: bool) {
        let entries = std::mem::take(&mut self.state.lock().entries);
        for (_, node, handle) in entries {
            node.upgrade().inspect(|node| node.unlink(handle));
        }
        sleep(Duration::from_millis(1)).await;
        self.sweep();
        let (state, journal) = (self.state.lock(), &self.cluster.journal);
        state.operations.iter().for_each(|operation| operation.audit(may_fail, journal));
        for &(id, _) in &state.pools {
            let detail = format!("a buffer of {} is still out", state.operations[id as usize]);
            journal.violate(Check::Buffers, detail);
        }
    }

    /// Attaches an operation's memory at its target. An empty entry behind it, which stays, catches
    /// whatever comes a second time or late.
    fn offer(self: &Arc<Self>, id: u64, request: &Request) {
        let Some(node) = request.to.and_then(|to| self.cluster.node(to)) else { return };
        let this = self.clone();
        let handler: Arc<dyn Handler> = Arc::new(move |event| this.target_saw(&event));
        let attach = |descriptor| {
            let entry = MatchEntry::new(PORTAL, MatchBits(id));
            node.attach(entry, descriptor, handler.clone(), id).expect("the entry is valid")
        };
        let is_get = request.kind == Kind::Get;
        let describe = if is_get { Descriptor::source } else { Descriptor::sink };
        let handle = attach(describe(self.buffer(id, request, is_get)));
        attach(describe(Buffer::zeroed(0)).unlimited().truncate());
        self.state.lock().entries.push((id, node.downgrade(), handle));
    }

    fn buffer(&self, id: u64, request: &Request, filled: bool) -> Buffer {
        let pool = Pool::new(request.len, 1);
        let mut buffer = pool.try_take().expect("the pool is new");
        if filled {
            buffer.copy_from_slice(request.content());
        }
        self.state.lock().pools.push((id, pool));
        buffer
    }

    fn initiator_saw(self: &Arc<Self>, event: Event, timeout: Duration) {
        let journal = &self.cluster.journal;
        let sabotages = |sabotage| event.unlinked && journal.sabotages_once(sabotage);
        if sabotages(Sabotage::LoseEvent) {
            return;
        }
        if sabotages(Sabotage::DelayEvent) {
            let this = self.clone();
            tokio::spawn(async move {
                sleep(timeout + Duration::from_millis(270)).await;
                this.initiator_saw(event, timeout);
            });
            return;
        }
        for _ in 0..=u8::from(sabotages(Sabotage::DoubleEvent)) {
            self.state.lock().operations[event.token as usize].initiator_saw(&event, journal);
        }
        if sabotages(Sabotage::KeepBuffer) {
            std::mem::forget(event);
        }
    }

    fn target_saw(&self, event: &Event) {
        let Cluster { journal, topology, .. } = &*self.cluster;
        if event.kind != EventKind::Unlink && !journal.sabotages(Sabotage::DiscardPuts) {
            self.state.lock().operations[event.token as usize].target_saw(event, topology, journal);
        }
    }
}
