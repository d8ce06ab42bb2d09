//! A running node: the public calls, each a thin layer over the engine.

use std::{
    fmt,
    net::IpAddr,
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::sync::broadcast;

use crate::{
    Admission, Buffer, Choice, Descriptor, EntryHandle, Error, ErrorKind, FaultHandle, FaultRule,
    Get, Handler, HealthOptions, Limits, Listening, MatchBits, MatchEntry, Nid, PathInfo,
    PeerEvent, PeerInfo, Pid, PingReply, Policy, Pool, Portal, ProcessId, Put, PutCopy, Rail,
    Rails, Receiver, Refusal, Route, RouteInfo, RoutingOptions, SharedBuffer, Statistics, Target,
    driver::{Driver, Interface, Ni, TransportInfo},
    engine::{
        core::LONGEST_TIMEOUT,
        discovery, entries, gateways, hand_over, interfaces,
        lifecycle::{self, Running},
        path::{Core, LocalNi},
        ping::{self, PING_PORTAL},
        select, trust,
    },
    event::Listener,
    health::TICK,
    rails,
};

/// One LNet process. Clones share it, and it shuts down when the last is dropped.
///
/// The node holds the handlers of its entries, so a handler should hold a [`WeakNode`].
#[derive(Clone)]
pub struct Node(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) running: Running,
    pub(super) shortcut: Option<Arc<dyn Driver>>,
}

/// A handle that does not keep its [`Node`] running.
#[derive(Clone, Debug)]
pub struct WeakNode(Weak<Shared>);

impl WeakNode {
    /// The node, unless its last clone has been dropped.
    pub fn upgrade(&self) -> Option<Node> {
        self.0.upgrade().map(Node)
    }

    /// Whether it is a handle of `node`.
    pub fn is(&self, node: &Node) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&node.0)
    }
}

/// One of a node's local NIs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NiInfo {
    /// Its NID and host interface.
    pub interface: Interface,
    /// What its driver says about it.
    pub transport: TransportInfo,
    /// Its traffic.
    pub statistics: Statistics,
    /// Why it carries nothing, while its link or its device is down.
    pub down: Option<Error>,
}

impl Node {
    // The node and its NIs.

    /// A handle that does not keep the node running.
    pub fn downgrade(&self) -> WeakNode {
        WeakNode(Arc::downgrade(&self.0))
    }

    /// This process's PID.
    pub fn pid(&self) -> Pid {
        self.core().pid
    }

    /// The node's NIDs, the primary first, without `0@lo`.
    pub fn nids(&self) -> Vec<Nid> {
        self.core().nids()
    }

    /// Reads an address as people write it, such as `oss-01:7001` or `7001-oss-01@o2ib`, and looks its
    /// host up. [`Address`](crate::Address) has the forms. Cancel-safe.
    ///
    /// Where that leaves a choice of networks or of the host's addresses, it takes the address that is
    /// most like one of this node's own. Without a PID it is [`Pid::LUSTRE`].
    pub async fn resolve(&self, address: &str) -> Result<ProcessId, Error> {
        address.parse::<crate::Address>()?.resolve(&self.nids()).await
    }

    /// The node's NIs, in the order of [`Self::nids`].
    pub fn interfaces(&self) -> Vec<NiInfo> {
        let describe = |ni: &Arc<LocalNi>| NiInfo {
            interface: ni.interface.clone(),
            transport: ni.transport().map(|transport| transport.info()).unwrap_or_default(),
            statistics: ni.counters.read(),
            down: ni.fault(),
        };
        self.core().nis().iter().map(describe).collect()
    }

    /// Starts one more NI, and tells the peers that know this node's NIDs.
    ///
    /// It must be called inside a tokio runtime.
    pub fn add_interface(
        &self,
        interface: Interface,
        driver: Arc<dyn Driver>,
    ) -> Result<(), Error> {
        self.start_interface(interface, &*driver)?;
        discovery::advertise(self.core(), Some(self.nids()));
        Ok(())
    }

    /// Stops an NI, and tells the peers that know this node's NIDs. Messages that have not
    /// left move to other NIs where they can, and the rest of its operations fail.
    ///
    /// Cancel-safe: the NI stops without the caller.
    pub async fn remove_interface(&self, nid: Nid) -> Result<(), Error> {
        interfaces::remove(self.core(), nid).await
    }

    /// Puts the NIs in the order of `nids`, whose first becomes the primary, and tells the peers if
    /// that is a change. NIs that are not listed go last.
    pub fn order_interfaces(&self, nids: &[Nid]) -> Result<(), Error> {
        interfaces::order(self.core(), nids)
    }

    /// Allocates the idle buffers of `pool` and registers them with this node's RDMA devices now,
    /// so that no transfer waits for it.
    ///
    /// It blocks while the pages are pinned, and takers wait meanwhile, so call it at start-up.
    ///
    /// # Errors
    ///
    /// If the pool exceeds the locked-memory limit, cannot be allocated, or a device refuses its
    /// memory. After the first the pool still works, and registers its buffers in turns.
    pub fn register(&self, pool: &Pool) -> Result<(), Error> {
        interfaces::register(self.core(), pool)
    }

    /// The traffic of all NIs, with loopback, shortcuts and removed ones.
    pub fn statistics(&self) -> Statistics {
        self.core().statistics()
    }

    /// How long an operation waits, unless it has a timeout of its own.
    pub fn timeout(&self) -> Duration {
        self.core().timeout()
    }

    /// Changes that timeout, for operations that start from now on.
    pub fn set_timeout(&self, timeout: Duration) {
        self.core().set_timeout(timeout);
    }

    /// Refuses new operations, gives those in flight a second to end, then closes every
    /// connection and unlinks every entry. It affects all clones.
    ///
    /// A router first tells its peers to use their other routes, and forwards until they have, for
    /// 5 s at most. One that is just dropped does not.
    ///
    /// Cancel-safe: the shutdown goes on without the caller.
    pub async fn shutdown(&self) {
        if self.routing().forwarding {
            let node = self.clone();
            let stop = self.core().runtime.spawn(async move {
                hand_over::hand_over_traffic(node.core()).await;
                node.0.running.shutdown().await;
            });
            // It fails only if the node's runtime has ended.
            let _ = stop.await;
        }
        self.0.running.shutdown().await;
    }

    // Sending.

    /// Prepares to send `payload` to an entry of `target`. Await the result, or
    /// [submit](Put::submit) it.
    #[inline]
    pub fn put(
        &self,
        target: ProcessId,
        portal: Portal,
        bits: MatchBits,
        payload: impl Into<SharedBuffer>,
    ) -> Put<'_> {
        Put::new(self.core(), target, portal, bits, payload.into())
    }

    /// Prepares to send several buffers, end to end, as one payload. They are dropped before the last
    /// event, and are copied only where [sinks](Descriptor::sinks) would be.
    pub fn put_parts(
        &self,
        target: ProcessId,
        portal: Portal,
        bits: MatchBits,
        parts: impl IntoIterator<Item = SharedBuffer>,
    ) -> Put<'_> {
        Put::of_parts(self.core(), target, portal, bits, crate::buffer::Gather::new(parts))
    }

    /// Prepares to send a copy of `payload` to an entry or a receiver of `target`, with no ACK.
    ///
    /// It is the cheapest way to send up to [`MAX_SMALL_PAYLOAD`](crate::MAX_SMALL_PAYLOAD) bytes: it
    /// needs no buffer, and raises an event only if it fails. A longer payload is copied into a new
    /// buffer.
    #[inline]
    pub fn put_copy<'a>(
        &'a self,
        target: ProcessId,
        portal: Portal,
        bits: MatchBits,
        payload: &'a [u8],
    ) -> PutCopy<'a> {
        PutCopy::new(self.core(), target, portal, bits, payload)
    }

    /// Prepares to fill `buffer` from an entry of `target`. Await the result, or
    /// [submit](Get::submit) it.
    #[inline]
    pub fn get(
        &self,
        target: ProcessId,
        portal: Portal,
        bits: MatchBits,
        buffer: Buffer,
    ) -> Get<'_> {
        Get::new(self.core(), target, portal, bits, buffer)
    }

    /// Picks a rail as a message would, for operations to be sent [on](crate::Put::on).
    ///
    /// Until it is dropped it counts as `bytes` of load, and its path is watched for silence. That
    /// suits a small request which makes the peer move a lot of data.
    #[inline]
    pub fn rail(&self, target: ProcessId, rails: Rails, bytes: usize) -> Result<Rail, Error> {
        Rail::new(self.core(), target, rails, bytes)
    }

    // Receiving.

    /// Offers memory to peers. Its events go to `handler`, with `token`.
    ///
    /// The handler always gets a last event with the memory that is left, even when this fails.
    pub fn attach(
        &self,
        entry: MatchEntry,
        descriptor: Descriptor,
        handler: Arc<dyn Handler>,
        token: u64,
    ) -> Result<EntryHandle, Error> {
        entries::attach(
            self.core(),
            entry,
            descriptor,
            Listener { handler, token },
            refuse_portal_0(&entry),
        )
    }

    /// Withdraws an entry. Its last event follows once no transfer uses its memory.
    ///
    /// It does nothing if the entry has already gone.
    pub fn unlink(&self, handle: EntryHandle) {
        entries::unlink(self.core(), handle);
    }

    /// Shows `receiver` every PUT of up to [`MAX_SMALL_PAYLOAD`](crate::MAX_SMALL_PAYLOAD) bytes that
    /// fits `entry`, until the result is dropped. That needs no memory to be attached, and the
    /// receiver reads the payload where the driver has put it.
    ///
    /// Receivers are tried one after another, so a node should have few. They come before
    /// [attached](Self::attach) entries, which get the longer PUTs and those that were already
    /// waiting on a lazy portal.
    ///
    /// ```
    /// # use std::sync::Arc;
    /// # use lnet_core::{Incoming, MatchBits, MatchEntry, Node, Portal, ProcessId, Nid};
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), lnet_core::Error> {
    /// # let node = Node::builder().start().await?;
    /// # let peer = ProcessId::new(Nid::LOOPBACK, node.pid());
    /// const REQUESTS: Portal = Portal::new(10).unwrap();
    /// const ANSWERS: Portal = Portal::new(11).unwrap();
    /// let echo = |put: &mut Incoming<'_>| put.answer(ANSWERS, MatchBits(0), put.payload());
    /// let _serving = node.listen(MatchEntry::new(REQUESTS, MatchBits(0)), Arc::new(echo))?;
    ///
    /// let (sender, mut answers) = tokio::sync::mpsc::unbounded_channel();
    /// let keep = move |put: &mut Incoming<'_>| drop(sender.send(put.payload().to_vec()));
    /// let _waiting = node.listen(MatchEntry::new(ANSWERS, MatchBits(0)), Arc::new(keep))?;
    /// node.put_copy(peer, REQUESTS, MatchBits(0), b"hello").send();
    /// assert_eq!(answers.recv().await.unwrap(), b"hello");
    /// # Ok(()) }
    /// ```
    pub fn listen(
        &self,
        entry: MatchEntry,
        receiver: Arc<dyn Receiver>,
    ) -> Result<Listening, Error> {
        refuse_portal_0(&entry).map_or(Ok(()), Err)?;
        let listening = self.core().receivers.add(entry, receiver);
        if self.core().is_closing() { Err(Error::shut_down()) } else { Ok(listening) }
    }

    /// Makes PUTs that match nothing on `portal` wait for an entry, or be dropped again.
    ///
    /// They wait for the node's timeout at most, within its [`Limits`].
    pub fn set_lazy(&self, portal: Portal, lazy: bool) {
        self.core().portals.set_lazy(portal, lazy);
        if !lazy {
            entries::drop_waiting(self.core(), portal, None);
        }
    }

    /// Drops or delays messages that arrive at this node, those that it would forward included.
    /// The first rule that acts on a message decides its fate.
    pub fn add_fault(&self, rule: FaultRule) -> FaultHandle {
        self.core().faults.add(rule)
    }

    // Peers.

    /// Asks a process for its NIDs, a second time if the connection breaks. Cancel-safe.
    pub async fn ping(&self, peer: ProcessId, timeout: Duration) -> Result<PingReply, Error> {
        Ok(ping::fetch_advert(self.core(), None, peer, timeout).await?.1)
    }

    /// Pings a target whose PID may be unknown: [`Pid::LUSTRE`] first, then [`Pid::FALLBACK`].
    /// Cancel-safe.
    pub async fn locate(&self, target: Target, timeout: Duration) -> Result<PingReply, Error> {
        ping::locate(self.core(), None, target, timeout).await
    }

    /// Like [`Self::locate`], from the NI that has the NID `source`.
    pub async fn locate_from(
        &self,
        source: Nid,
        target: Target,
        timeout: Duration,
    ) -> Result<PingReply, Error> {
        ping::locate(self.core(), Some(source), target, timeout).await
    }

    /// Pings a peer, and exchanges NID lists with it if both have discovery on. Cancel-safe.
    ///
    /// The first message to a peer starts this by itself, and does not wait for it. Only PID
    /// 12345 tells a kernel its NIDs, since a kernel files them under the NID alone.
    pub async fn discover(&self, peer: ProcessId, timeout: Duration) -> Result<PingReply, Error> {
        discovery::discover(self.core(), peer, timeout).await
    }

    /// Turns discovery on or off. Without it the node is single-rail: peers keep to the NID that
    /// they were given, and it learns none of theirs.
    pub fn set_discovery(&self, enabled: bool) {
        discovery::set_enabled(self.core(), enabled);
    }

    /// Whether discovery is on.
    pub fn has_discovery(&self) -> bool {
        self.core().has_discovery()
    }

    /// The peers that were added or discovered, in the order of their primary NIDs.
    pub fn peers(&self) -> Vec<PeerInfo> {
        self.core().peers.list()
    }

    /// Declares a peer's NIDs, in place of what is known about `primary`.
    ///
    /// Messages to a multi-rail peer leave from any of this node's NIDs, so it must know them too.
    pub fn add_peer(
        &self,
        primary: ProcessId,
        others: impl IntoIterator<Item = Nid>,
        multi_rail: bool,
    ) -> Result<(), Error> {
        self.core().handle_peers_changed(&self.core().peers.add(primary, others, multi_rail)?);
        Ok(())
    }

    /// Forgets the peer that has this NID. Returns whether there was one.
    pub fn remove_peer(&self, peer: ProcessId) -> bool {
        let touched = self.core().peers.remove(peer);
        self.core().handle_peers_changed(&touched);
        !touched.is_empty()
    }

    /// Subscribes to changes in peers' state.
    pub fn peer_events(&self) -> broadcast::Receiver<PeerEvent> {
        self.core().peer_events.subscribe()
    }

    // Who gets in.

    /// Changes which peers get in, and resets the connections of those that no longer would.
    pub fn set_admission(&self, admission: Admission) {
        trust::set_admission(self.core(), admission);
    }

    /// The address that `peer` has connected from, if it was taken to be behind NAT on its own
    /// word. Its NID then proves nothing, so a service that trusts NIDs should judge this too.
    pub fn translated_address(&self, peer: ProcessId) -> Option<IpAddr> {
        trust::translated_address(self.core(), peer)
    }

    /// The real address of a peer whose message came [`Via::Nat`](crate::Via::Nat), also if `nat`
    /// lists it. It is `None` once the peer's connections have closed.
    pub fn connected_from(&self, peer: ProcessId) -> Option<IpAddr> {
        trust::connected_from(self.core(), peer)
    }

    /// The most that peers can make the node hold.
    pub fn limits(&self) -> &Limits {
        &self.core().limits
    }

    /// Counts something that a service on this node has refused, and logs it at a bounded rate as
    /// "refused `peer` (`cause`): `detail`".
    pub fn refuse(&self, cause: Refusal, peer: impl fmt::Display, detail: impl fmt::Display) {
        self.core().loopback.refuse(cause, &peer, &detail);
    }

    // Rails and their health.

    /// Replaces the selection policies. Of those that set the same thing, the first that matches
    /// wins.
    pub fn set_policies(&self, policies: Vec<Policy>) {
        self.core().destinations.set_policies(policies);
    }

    /// Makes NUMA distances up to `range` count as equal: `lnet_numa_range`.
    pub fn set_numa_range(&self, range: u32) {
        self.core().destinations.set_numa_range(range);
    }

    /// Every way that a message to `target` could take, the best first. It sends nothing, so it
    /// knows a peer's other NIDs only once they are [discovered](Self::discover).
    pub fn explain(&self, target: ProcessId, rails: Rails) -> Result<Vec<Choice>, Error> {
        let core = self.core();
        if core.is_self(target) {
            return Ok(vec![Choice::own(target.nid)]);
        }
        rails::explain(&**core, &select::destination(core, target), target, rails)
    }

    /// Changes how paths are judged from now on.
    pub fn set_health(&self, mut options: HealthOptions) {
        options.silence = options.silence.clamp(3 * TICK, Duration::from_secs(86_400));
        options.max_recovery_interval = options.max_recovery_interval.min(LONGEST_TIMEOUT);
        self.core().health.store(Arc::new(options));
    }

    /// How paths are judged.
    pub fn health(&self) -> HealthOptions {
        self.core().health_options()
    }

    /// The paths that are connected or were lately in use, by peer.
    pub fn paths(&self) -> Vec<PathInfo> {
        let nis = self.core().nis();
        let mut paths: Vec<_> =
            nis.iter().flat_map(|ni| ni.all_paths()).map(|path| path.info()).collect();
        paths.sort_unstable_by_key(|path| (path.peer, path.local));
        paths
    }

    /// Sets the health of the paths that `is_meant` picks by their local NID and their peer, and
    /// returns their number. Later failures and probes change it as usual.
    pub fn set_path_health(&self, health: u16, is_meant: impl Fn(Nid, ProcessId) -> bool) -> usize {
        let mut paths: Vec<_> = self.core().nis().iter().flat_map(|ni| ni.all_paths()).collect();
        paths.retain(|path| is_meant(path.ni.nid(), path.peer));
        for path in &paths {
            path.change_with_health(|state| state.health.health.set_score(health));
        }
        paths.len()
    }

    /// The [shortcuts](crate::NodeBuilder::shortcut) that are connected, by peer.
    pub fn shortcuts(&self) -> Vec<PathInfo> {
        let nis = self.core().nis();
        let paths = nis.iter().filter_map(|ni| ni.shortcut.get()).flat_map(|ni| ni.all_paths());
        let mut paths: Vec<_> =
            paths.map(|path| path.info()).filter(|path| path.connected).collect();
        paths.sort_unstable_by_key(|path| (path.peer, path.local));
        paths
    }

    // Routing.

    /// Replaces the routes. Those that stay keep their state, and new ones count as up until their
    /// gateway has been checked, which starts at once.
    pub fn set_routes(&self, routes: Vec<Route>) {
        gateways::set_routes(self.core(), routes);
    }

    /// The routes, in the order in which they were set.
    pub fn routes(&self) -> Vec<RouteInfo> {
        let table = self.core().routes.load();
        table.all().map(|state| RouteInfo { route: state.route, down: state.failure() }).collect()
    }

    /// Waits until every gateway has been checked once, or for `timeout`. Cancel-safe.
    ///
    /// A node that does not listen should wait for this before it sends. An answer that comes
    /// through a gateway to which it has yet to connect is lost.
    pub async fn check_gateways(&self, timeout: Duration) {
        let _ = tokio::time::timeout(timeout, gateways::wait_for_checks(self.core())).await;
    }

    /// Changes how the node routes, and tells its peers if it starts or stops forwarding.
    pub fn set_routing(&self, options: RoutingOptions) {
        hand_over::set_routing(self.core(), options);
    }

    /// How the node routes.
    pub fn routing(&self) -> RoutingOptions {
        self.core().routing_options()
    }

    /// What is still held of credits, load, operations and router buffers. A simulator checks that
    /// a quiet node holds none.
    pub fn leftovers(&self) -> Vec<String> {
        lifecycle::leftovers(self.core())
    }

    #[inline]
    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.0.running.core
    }

    pub(super) fn start_interface(
        &self,
        interface: Interface,
        driver: &dyn Driver,
    ) -> Result<(), Error> {
        let (nid, core) = (interface.nid(), self.core());
        if driver.net_type() != nid.net().net_type() {
            let cause = format!("a {} driver cannot serve {nid}", driver.net_type());
            return Err(Error::new(ErrorKind::InvalidInput, cause));
        }
        let handle = |ni: &Arc<LocalNi>| Ni { core: core.clone(), local: ni.clone() };
        let shortcut = self
            .0
            .shortcut
            .as_ref()
            .map(|driver| move |ni: &Arc<LocalNi>| driver.start(handle(ni)));
        interfaces::add(core, interface, |ni: &Arc<LocalNi>| driver.start(handle(ni)), shortcut)
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("pid", &self.pid()).field("nids", &self.nids()).finish()
    }
}

fn refuse_portal_0(entry: &MatchEntry) -> Option<Error> {
    (entry.portal() == PING_PORTAL).then(|| {
        Error::new(ErrorKind::InvalidInput, "portal 0 is reserved for pings")
            .with_fix("use a portal from 1 to 63")
    })
}
