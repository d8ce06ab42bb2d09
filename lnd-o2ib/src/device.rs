//! From an interface to the RDMA device that serves it, or to the reason why none does.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::{Arc, Once, Weak};

use lnet_core::{Error, ErrorKind, MAX_PAYLOAD, Pid};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::O2ibOptions;
use crate::memory::{self, Registry};
use crate::proto::wire::Detail;
use crate::sizing::Sizing;
use crate::sys::{self, Rdma};
use crate::threads::KeepThreads;
use crate::verbs::{CmId, Domain, device_names, locked_memory_limit, make_fork_safe};

/// An iWARP port is one of TCP's, where the tcp driver has the number of the PID. So it lies this far
/// from there.
const IWARP_PORT_DISTANCE: u16 = 16_384;

/// Every NI on a device shares it, so that a buffer is registered there only once.
static DEVICES: Mutex<Vec<Weak<Device>>> = Mutex::new(Vec::new());

pub(crate) struct Device {
    pub(crate) registry: Arc<Registry>,
    pub(crate) domain: Arc<Domain>,
    /// Whether it has failed. It is also sent, unchanged, whenever a port may have changed.
    pub(crate) failed: watch::Sender<bool>,
    _threads: KeepThreads,
}

/// The port of a device that serves one interface's address.
#[derive(Clone)]
pub(crate) struct Port {
    pub(crate) rdma: &'static Rdma,
    pub(crate) device: Arc<Device>,
    pub(crate) address: Ipv4Addr,
    number: u8,
    is_roce: bool,
}

/// Why the host has no room for a connection.
pub(crate) struct Shortage {
    /// The limit that has been reached, if that is known.
    pub(crate) limit: Detail,
    pub(crate) error: Error,
}

impl Shortage {
    pub(crate) fn of_budget(error: Error) -> Self {
        Self { limit: Detail::LockedMemory, error }
    }

    pub(crate) fn of_call(action: &str, error: &io::Error) -> Self {
        let limit = match error.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE) => Detail::Descriptors,
            Some(libc::ENOMEM) if locked_memory_limit().is_some() => Detail::LockedMemory,
            _ => Detail::None,
        };
        Self { limit, error: local_failure(action, error) }
    }
}

pub(crate) fn load() -> Result<&'static Rdma, Error> {
    sys::load().map_err(|error| {
        let reason = std::error::Error::source(&error)
            .map_or_else(|| error.to_string(), ToString::to_string);
        Error::new(ErrorKind::Device, format!("the RDMA libraries cannot be loaded ({reason})"))
            .with_fix("install rdma-core (on Debian: librdmacm1 and ibverbs-providers)")
    })
}

/// The RDMA libraries, provided that they find a device.
pub(crate) fn libraries() -> Result<&'static Rdma, Error> {
    static FORK_SAFE: Once = Once::new();
    let rdma = load()?;
    if !device_names(rdma).is_empty() {
        FORK_SAFE.call_once(|| {
            if let Err(error) = make_fork_safe(rdma) {
                tracing::warn!(
                    "a fork would make RDMA transfers use stale memory ({error}); set RDMAV_FORK_SAFE=1 \
                     in the environment, since another library has registered memory first"
                );
            }
        });
        return Ok(rdma);
    }
    let kernel_has_one = match std::fs::read_dir("/sys/class/infiniband") {
        Err(error) if is_shortage(&error) => {
            return Err(local_failure("list RDMA devices", &error));
        }
        devices => devices.is_ok_and(|mut devices| devices.next().is_some()),
    };
    Err(if kernel_has_one {
        Error::new(ErrorKind::Device, "this host's RDMA devices are not usable from this process")
            .with_fix("install ibverbs-providers, run `modprobe ib_uverbs`, and give a container /dev/infiniband")
    } else {
        Error::new(ErrorKind::Device, "this host has no RDMA device")
            .with_fix("load the adapter's driver, or add soft-RoCE with `rdma link add rxe0 type rxe netdev INTERFACE`")
    })
}

/// The failure of a call that fails only when the host is short of something, or its device is.
pub(crate) fn local_failure(action: &str, error: &io::Error) -> Error {
    let cause = format!("cannot {action}: {error}");
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE) => {
            Error::new(ErrorKind::Exhausted, cause).with_fix("raise `ulimit -n`")
        }
        Some(libc::ENOMEM) => Error::new(ErrorKind::Exhausted, cause)
            .with_fix(format!("if `ulimit -l` shows a limit, {}", memory::RAISE_THE_LIMIT)),
        _ => Error::new(ErrorKind::Device, cause)
            .with_fix("check the device with `rdma link` and `dmesg`"),
    }
}

fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

impl Port {
    /// It can block, as can all that asks the device.
    pub(crate) fn open(
        interface: &str,
        address: IpAddr,
        options: &O2ibOptions,
    ) -> Result<Self, Error> {
        let IpAddr::V4(address) = address else {
            return Err(Error::new(
                ErrorKind::Config,
                format!("o2ib cannot use the IPv6 address {address}"),
            )
            .with_fix(format!("give {interface} an IPv4 address")));
        };
        let rdma = libraries()?;
        let mut id = CmId::new(rdma).map_err(|error| match is_shortage(&error) {
            true => local_failure("open the RDMA connection manager", &error),
            false => Error::new(
                ErrorKind::Device,
                format!("cannot open the RDMA connection manager: {error}"),
            )
            .with_fix(
                "run `modprobe rdma_ucm`, and check the permissions of /dev/infiniband/rdma_cm",
            ),
        })?;
        let number = match id.bind(SocketAddrV4::new(address, 0)) {
            Err(error) if is_shortage(&error) => {
                return Err(local_failure(&format!("open the RDMA device of {interface}"), &error));
            }
            bound => bound.ok().and_then(|()| id.device_port()),
        };
        let Some(number) = number else {
            let cause = format!(
                "no RDMA device serves {interface} ({address}); this host has {}",
                device_names(rdma).join(", ")
            );
            return Err(Error::new(ErrorKind::Device, cause).with_fix(format!(
                "name an interface that is up and that `rdma link` lists, or add soft-RoCE with `rdma link add NAME type rxe netdev {interface}`"
            )));
        };
        let device = Device::shared(id).map_err(|error| {
            local_failure(&format!("open the RDMA device of {interface}"), &error)
        })?;
        let port = Self { rdma, is_roce: device.domain.is_roce(number), device, address, number };
        port.check_active()?;
        if let Some(most) =
            port.device.domain.max_message(number).filter(|&most| most < MAX_PAYLOAD)
        {
            let name = port.device.domain.name();
            let cause =
                format!("{name} carries at most {most} bytes at once, and o2ib needs 1 MiB");
            return Err(Error::new(ErrorKind::Device, cause).with_fix("use tcp on this interface"));
        }
        if options.ib_mtu.is_some() && port.device.domain.is_iwarp() {
            let cause = format!(
                "ib_mtu cannot take effect on {}, an iWARP device",
                port.device.domain.name()
            );
            return Err(Error::new(ErrorKind::Config, cause)
                .with_fix(format!("remove it, and set the MTU of {interface} instead")));
        }
        let sizing = port.sizing();
        // Without a shared receive queue, a low limit keeps connections from going deeper.
        let depth = if sizing.shared_receives > 0 { options.deepest() } else { options.depth() };
        memory::check_limit(sizing.first_connection_bytes(sizing.depth(depth)))?;
        Ok(port)
    }

    pub(crate) fn mtu(&self) -> Option<u32> {
        self.device.domain.mtu(self.number)
    }

    /// On InfiniBand the subnet manager chooses.
    pub(crate) fn set_ack_timeout(&self, id: &mut CmId, options: &O2ibOptions) {
        if self.is_roce {
            // A kernel too old for the option keeps its own value.
            let _ = id.set_ack_timeout(options.ack_timeout_exponent());
        }
    }

    /// Where a process listens on this kind of device, if it does.
    pub(crate) fn service_of(&self, pid: Pid, options: &O2ibOptions) -> Option<u16> {
        let port = pid.port(options.service)?;
        if pid == Pid::LUSTRE || !self.device.domain.is_iwarp() {
            return Some(port);
        }
        Some(port.checked_add(IWARP_PORT_DISTANCE).unwrap_or_else(|| port - IWARP_PORT_DISTANCE))
    }

    pub(crate) fn check_active(&self) -> Result<(), Error> {
        let (domain, number) = (&self.device.domain, self.number);
        match domain.is_port_active(number) {
            Ok(true) => Ok(()),
            Ok(false) => Err(Error::new(
                ErrorKind::Device,
                format!("port {number} of {} is down", domain.name()),
            )
            .with_fix(
                "check its cable and switch port, and on InfiniBand that a subnet manager runs",
            )),
            Err(error) => Err(local_failure(&format!("query {}", domain.name()), &error)),
        }
    }

    /// The depth to offer, and the highest to agree on.
    pub(crate) fn depths(&self, options: &O2ibOptions) -> (u8, u8) {
        let sizing = self.sizing();
        // Without a shared receive queue, every credit locks 8 KiB for each peer.
        let is_cheap = sizing.shared_receives > 0 || !memory::is_tight();
        let deepest = if is_cheap { options.deepest() } else { options.depth() };
        (sizing.depth(options.depth()), sizing.depth(deepest))
    }

    pub(crate) fn sizing(&self) -> Sizing {
        let domain = &self.device.domain;
        Sizing {
            queue_length: domain.max_queue_length(),
            completions: domain.max_completions(),
            shared_receives: domain.max_shared_receives(),
        }
    }
}

impl Device {
    fn shared(id: CmId) -> io::Result<Arc<Self>> {
        let mut devices = DEVICES.lock();
        devices.retain(|device| device.strong_count() > 0);
        let serves = |device: &Arc<Self>| device.domain.serves(&id) && !*device.failed.borrow();
        if let Some(device) = devices.iter().filter_map(Weak::upgrade).find(serves) {
            return Ok(device);
        }
        let domain = Arc::new(Domain::new(id)?);
        let (registry, failed) =
            (Arc::new(Registry::new(domain.clone())), watch::Sender::new(false));
        let device = Arc::new(Self { registry, domain, failed, _threads: KeepThreads::new() });
        devices.push(Arc::downgrade(&device));
        Ok(device)
    }
}
