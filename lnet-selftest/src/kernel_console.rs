//! A console's requests, when this host's kernel LNet sends them in place of this process.

use std::{collections::BTreeMap, fs, sync::Arc, time::Duration};

use lnet_core::{Error, ErrorKind, Net, NetType, Nid, Pid, PingReply, ProcessId, Target};
use lnet_kernel::{Bulk, Kernel, Ni, Session};

use crate::{
    Check, Test,
    console::{BatchAction, Counters, Presence, TestSpec},
    cpu::Clocks,
    sample::Sample,
    wire::Work,
};

/// A session of this host's kernel selftest, through which a plan can run. Clones share it.
///
/// A kernel's selftest answers only PID 12345, which on a Lustre host is the kernel itself.
#[derive(Clone, Debug)]
pub struct KernelConsole {
    session: Arc<Session>,
    nis: Arc<[Ni]>,
    force: bool,
}

impl KernelConsole {
    /// Starts the session. With `force` it takes nodes from other hosts' consoles.
    pub async fn start(kernel: &Kernel, force: bool) -> Result<Self, Error> {
        let kernel = kernel.clone();
        blocking(move || {
            let nis = kernel.nis()?.into();
            Ok(Self { session: Arc::new(Session::start(&kernel, force)?), nis, force })
        })
        .await
    }

    /// Whether starting it loaded the module `lnet_selftest`, which stays loaded.
    pub fn has_loaded_module(&self) -> bool {
        self.session.has_loaded_module()
    }

    /// Ends the session on every node.
    pub async fn end(&self) {
        let end = |session: &Session| {
            session.end();
            Ok(())
        };
        let _ = self.call(end).await;
    }

    /// The kernel's NIDs.
    pub fn nids(&self) -> &[Nid] {
        self.session.kernel().nids()
    }

    /// The kernel's NIs on `net`: all of them with `None`, or if it routes there.
    pub(crate) fn nis_on(&self, net: Option<Net>) -> Vec<&Ni> {
        let is_on = |ni: &Ni| Some(ni.nid.net()) == net;
        let is_routed = !self.nis.iter().any(is_on);
        self.nis.iter().filter(|ni| is_routed || is_on(ni)).collect()
    }

    /// The kernel itself, as a test node on `net`.
    pub fn own_node(&self, net: Net) -> PingReply {
        let nid = self.nids().iter().find(|nid| nid.net() == net).unwrap_or(&self.nids()[0]);
        let peer = ProcessId::new(*nid, Pid::LUSTRE);
        PingReply::of_kernel(peer, self.nids().into(), true, Duration::ZERO)
    }

    pub(crate) async fn find(&self, target: Target, timeout: Duration) -> Result<PingReply, Error> {
        if target.pid.is_some_and(|pid| pid != Pid::LUSTRE) {
            let cause = format!("this host's kernel tests only PID 12345, and not {target}");
            return Err(Error::new(ErrorKind::Rejected, cause)
                .with_fix("test that node in a run of its own"));
        }
        self.call(move |session| session.find(target.nid, timeout)).await
    }

    pub(crate) async fn presence(
        &self,
        nid: Nid,
        timeout: Duration,
    ) -> Result<Option<Presence>, Error> {
        let membership = self.call(move |session| session.membership(nid, timeout)).await?;
        Ok(membership.map(|it| Presence { ours: it.is_ours, name: it.name, console: it.console }))
    }

    /// Gives the other console's session that keeps the node from joining, if there is one.
    pub(crate) async fn join(
        &self,
        nid: Nid,
        timeout: Duration,
    ) -> Result<Option<Presence>, Error> {
        match self.presence(nid, timeout).await? {
            Some(other) if !other.ours && !self.force => Ok(Some(other)),
            _ => self.call(move |session| session.join(nid).map(|()| None)).await,
        }
    }

    pub(crate) async fn add_test(
        &self,
        client: Nid,
        spec: TestSpec,
        servers: &[ProcessId],
    ) -> Result<(), Error> {
        let TestSpec { batch, work: Work { test, size, check, .. }, concurrency, loops } = spec;
        let check = match check {
            Check::None => lnet_kernel::Check::None,
            Check::Simple => lnet_kernel::Check::Simple,
            Check::Full => lnet_kernel::Check::Full,
        };
        let bulk =
            (test != Test::Ping).then_some(Bulk { is_write: test == Test::Write, size, check });
        let test = lnet_kernel::Test { bulk, concurrency, loops };
        let servers: Vec<_> = servers.iter().map(|server| server.nid).collect();
        self.call(move |session| session.add_test(client, batch, test, &servers)).await
    }

    pub(crate) async fn batch(
        &self,
        client: Nid,
        batch: u64,
        action: BatchAction,
        timeout: Duration,
    ) -> Result<u32, Error> {
        self.call(move |session| match action {
            BatchAction::Run => session.run(client, batch).map(|()| 0),
            BatchAction::Stop { abort } => session.stop(client, batch, abort).map(|()| 0),
            BatchAction::Query { .. } => session.active_tests(client, batch, timeout),
        })
        .await
    }

    pub(crate) async fn stat(&self, nid: Nid, timeout: Duration) -> Result<Counters, Error> {
        let counters = self.call(move |session| session.counters(nid, timeout)).await?;
        let lnet_kernel::Counters { session_ms, operations, bulk_errors, ping_errors } = counters;
        Ok(Counters {
            session_ms,
            rpcs_sent: operations,
            bulk_errors,
            ping_errors,
            ..Counters::default()
        })
    }

    /// The messages that the kernel has sent to each of a peer's NIDs.
    pub async fn sent_to(&self, peer: Nid) -> Result<BTreeMap<Nid, u32>, Error> {
        let nis = self.call(move |session| session.kernel().peer_nis(peer)).await?;
        Ok(nis.iter().map(|ni| (ni.nid, ni.sent)).collect())
    }

    /// Describes the kernel, and its NIs on `net`.
    pub fn sample(&self, net: Option<Net>) -> Sample {
        let rdma =
            self.nis_on(net).into_iter().filter(|ni| ni.nid.net().net_type() == NetType::O2IB);
        let software: Vec<_> = rdma.filter_map(|ni| software_device(&ni.interface)).collect();
        Sample {
            clocks: Clocks::of_the_kernel(),
            utilisation: crate::cpu::Utilisation::of_the_cores(),
            host: crate::cpu::host_id(),
            is_kernel: true,
            software_device: !software.is_empty(),
            iwarp: software.iter().any(|node_type| node_type.contains("RNIC")),
            ..Sample::default()
        }
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Session) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let session = self.session.clone();
        blocking(move || work(&session)).await
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::shut_down())?
}

/// The node type of the interface's RDMA device, if that is a software one. Only those have a `parent`.
fn software_device(interface: &str) -> Option<String> {
    fs::read_dir("/sys/class/infiniband").ok()?.flatten().find_map(|device| {
        let read = |name| fs::read_to_string(device.path().join(name)).ok();
        read("node_type")
            .filter(|_| read("parent").is_some_and(|parent| parent.trim() == interface))
    })
}
