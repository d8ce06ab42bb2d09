//! Describing and starting a node.

use std::{
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    sync::Arc,
    time::Duration,
};

use super::{Node, handle::Shared};
use crate::{
    Admission, Error, ErrorKind, Limits, Pid,
    driver::{Driver, Interface, Ni, loopback::Loopback},
    engine::{
        discovery, interfaces,
        lifecycle::Running,
        monitor,
        path::{Core, LocalNi},
        predecessors::Predecessors,
    },
    shards::{Shards, Workers},
};

/// Below the ports that Linux gives to outgoing connections.
const FREE_PORTS: std::ops::Range<u32> = 20_000..32_768;
const MOST_PORT_ATTEMPTS: u32 = 64;

/// Describes a [`Node`].
#[derive(Clone)]
#[must_use]
pub struct NodeBuilder {
    pid: Option<Pid>,
    timeout: Duration,
    workers: Workers,
    drivers: Vec<Arc<dyn Driver>>,
    shortcut: Option<Arc<dyn Driver>>,
    discovery: bool,
    limits: Limits,
    admission: Admission,
    interfaces: Vec<(Interface, Option<Arc<dyn Driver>>)>,
}

impl Default for NodeBuilder {
    fn default() -> Self {
        Self {
            pid: None,
            timeout: Self::DEFAULT_TIMEOUT,
            workers: Workers::default(),
            drivers: Vec::new(),
            shortcut: None,
            discovery: true,
            limits: Limits::default(),
            admission: Admission::default(),
            interfaces: Vec::new(),
        }
    }
}

impl Node {
    /// Begins to describe a node.
    pub fn builder() -> NodeBuilder {
        NodeBuilder::default()
    }
}

impl NodeBuilder {
    /// How long an operation waits, unless [`Self::timeout`] says otherwise.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(50);

    /// Sets the PID, and with it [the port](Pid::port). Without one the node does not listen, and
    /// takes a user-flag PID that no other process on the host has.
    pub fn pid(mut self, pid: Pid) -> Self {
        self.pid = Some(pid);
        self
    }

    /// Takes back [`Self::pid`], so that the node does not listen.
    pub fn anonymous(mut self) -> Self {
        self.pid = None;
        self
    }

    /// Adds the driver for one type of network. It replaces an earlier one of that type.
    pub fn driver(mut self, driver: impl Driver) -> Self {
        self.drivers.insert(0, Arc::new(driver));
        self
    }

    /// Sets a driver that stands in for the network between processes on one host, or none.
    ///
    /// It is started beside each NI, with that NI's NID, so no peer hears of it and every rule about NIDs
    /// holds for it. Once the network has reached a peer that the driver
    /// [may reach](crate::driver::Transport::may_reach) too, the node dials the shortcut. Messages with
    /// [`Rails::Best`](crate::Rails::Best) take it for as long as it is connected.
    pub fn shortcut(mut self, driver: Option<Arc<dyn Driver>>) -> Self {
        self.shortcut = driver;
        self
    }

    /// Adds a local NI. The first has the primary NID.
    pub fn interface(mut self, interface: Interface) -> Self {
        self.interfaces.push((interface, None));
        self
    }

    /// Adds a local NI with a driver of its own, and so with its own settings.
    pub fn interface_with_driver(mut self, interface: Interface, driver: Arc<dyn Driver>) -> Self {
        self.interfaces.push((interface, Some(driver)));
        self
    }

    /// Sets whether the node and its peers learn each other's NIDs: see [`Node::set_discovery`].
    /// It is on unless set.
    pub fn discovery(mut self, enabled: bool) -> Self {
        self.discovery = enabled;
        self
    }

    /// Sets how long an operation waits by default: [`Self::DEFAULT_TIMEOUT`] unless set.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sets the most that peers can make the node hold.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Sets which peers get in.
    pub fn admission(mut self, admission: Admission) -> Self {
        self.admission = admission;
        self
    }

    /// Runs connections on this many threads of the node's own. With 0, the default, they run on
    /// the caller's runtime. They are spread over the NUMA nodes of the NIs' devices, and each NI is
    /// served by those on its own.
    pub fn workers(mut self, count: usize) -> Self {
        self.workers.count = count;
        self
    }

    /// Pins the workers to these CPUs in turn. Unless their number is set, each CPU gets one.
    pub fn worker_cpus(mut self, cpus: impl IntoIterator<Item = usize>) -> Self {
        self.workers.cpus = cpus.into_iter().collect();
        self
    }

    /// Makes workers spin while traffic is recent, which trades a core each for latency. It starts
    /// one worker if there would be none.
    pub fn busy_poll(mut self, busy_poll: bool) -> Self {
        self.workers.busy_poll = busy_poll;
        self
    }

    /// Starts every NI, or none. The runtime must have I/O and time enabled.
    ///
    /// If a node of this process has just been dropped and still holds a port, it waits for that.
    ///
    /// Cancel-safe: whatever had started is shut down.
    pub async fn start(self) -> Result<Node, Error> {
        if self.pid != Some(Pid::ANY) {
            self.check()?;
            return self.start_as(self.pid).await;
        }
        // Every driver needs the same port, so the system cannot choose it.
        let mut attempts = 1..MOST_PORT_ATTEMPTS;
        loop {
            match self.start_as(Some(Pid::new(fastrand::u32(FREE_PORTS)))).await {
                Err(error) if error.kind() == ErrorKind::PortInUse && attempts.next().is_some() => {
                }
                started => return started,
            }
        }
    }

    async fn start_as(&self, pid: Option<Pid>) -> Result<Node, Error> {
        let (pid, claim) = pid.map_or_else(unique_user_pid, |pid| (pid, None));
        let nis: Vec<_> = self.interfaces.iter().map(|(interface, _)| interface).collect();
        let shards = Shards::start(&self.workers, &nis).await?;
        let (core, queues) = Core::new(pid, self.limits, shards);
        core.set_timeout(self.timeout);
        core.admission.store(Arc::new(self.admission.clone()));
        let node = Node(Arc::new(Shared {
            running: Running::start(core.clone(), claim),
            shortcut: self.shortcut.clone(),
        }));
        discovery::start(&core, self.discovery, queues.unverified)?;
        let loopback =
            |ni: &Arc<LocalNi>| Loopback.start(Ni { core: core.clone(), local: ni.clone() });
        interfaces::start(&core, &core.loopback, loopback)?;
        core.spawn(monitor::run(core.clone(), queues.to_watch));
        // A peer that pings the first NI while the others start must not learn half of the list.
        discovery::advertise(&core, Some(nis.iter().map(|interface| interface.nid()).collect()));
        let started = self.start_interfaces(&node).await;
        if started.is_err() {
            node.shutdown().await;
        }
        started.map(|()| node)
    }

    async fn start_interfaces(&self, node: &Node) -> Result<(), Error> {
        let mut predecessors = Predecessors::of(node.core());
        for (interface, driver) in &self.interfaces {
            let driver = driver.as_deref().map_or_else(|| self.driver_for(interface), Ok)?;
            while let Err(error) = node.start_interface(interface.clone(), driver) {
                if error.kind() != ErrorKind::PortInUse || !predecessors.wait_for_one().await {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<(), Error> {
        if let Some(pid) =
            self.pid.filter(|pid| !pid.is_user() && pid.port(u16::MAX).or(pid.port(1)).is_none())
        {
            return Err(Error::new(ErrorKind::Config, format!("PID {pid} names no port"))
                .with_fix("use 12345, or a port from 1 to 65535"));
        }
        Ok(())
    }

    fn driver_for(&self, interface: &Interface) -> Result<&dyn Driver, Error> {
        let net = interface.nid().net();
        let driver = self.drivers.iter().find(|driver| driver.net_type() == net.net_type());
        driver.map(Arc::as_ref).ok_or_else(|| {
            Error::new(ErrorKind::Config, format!("there is no driver for network {net}"))
                .with_fix("remove it from the config, or add a driver of that type")
        })
    }
}

/// A random user-flag PID, and the socket that keeps it ours.
///
/// Abstract socket names have the same scope as NIDs, the network namespace, so containers that
/// share an address cannot collide. Numbers below 65536 are left to kernels, which derive them
/// from source ports.
fn unique_user_pid() -> (Pid, Option<UnixDatagram>) {
    loop {
        let pid = Pid::user(fastrand::u32(1 << 16..1 << 28));
        let claim = SocketAddr::from_abstract_name(format!("lnet-pid-{pid}"))
            .and_then(|name| UnixDatagram::bind_addr(&name));
        match claim {
            Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => {}
            claim => return (pid, claim.ok()),
        }
    }
}
