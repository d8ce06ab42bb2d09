//! From an interface to the RDMA device that serves it, or to the reason why none does.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::{Arc, Weak};

use lnet_core::{Error, ErrorKind, MAX_PAYLOAD};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::O2ibOptions;
use crate::memory::{self, Registry};
use crate::proto::credits::receive_buffers;
use crate::proto::wire::{Detail, MESSAGE_SIZE};
use crate::sys::{self, Rdma};
use crate::verbs::{CmId, Domain, Shape, device_names, locked_memory_limit};

/// Every NI on a device shares it, so that a buffer is registered there only once.
static DEVICES: Mutex<Vec<Weak<Device>>> = Mutex::new(Vec::new());

pub(crate) struct Device {
    pub(crate) registry: Registry,
    pub(crate) domain: Arc<Domain>,
    /// Whether it has failed. It is also sent, unchanged, whenever a port may have changed.
    pub(crate) failed: watch::Sender<bool>,
}

/// The port of a device that serves one interface's address.
#[derive(Clone)]
pub(crate) struct Port {
    pub(crate) rdma: &'static Rdma,
    pub(crate) device: Arc<Device>,
    pub(crate) address: Ipv4Addr,
    number: u8,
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
    let rdma = load()?;
    if !device_names(rdma).is_empty() {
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
        Some(libc::EMFILE | libc::ENFILE) => Error::new(ErrorKind::Exhausted, cause)
            .with_fix("raise `ulimit -n`: an o2ib connection takes two descriptors"),
        Some(libc::ENOMEM) => Error::new(ErrorKind::Exhausted, cause)
            .with_fix(format!("if `ulimit -l` shows a limit, {}", memory::RAISE_THE_LIMIT)),
        _ => Error::new(ErrorKind::Device, cause)
            .with_fix("check the device with `rdma link` and `dmesg`"),
    }
}

/// The limit that such a failure shows to have been reached.
pub(crate) fn limit_behind(error: &io::Error) -> Detail {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE) => Detail::Descriptors,
        Some(libc::ENOMEM) if locked_memory_limit().is_some() => Detail::LockedMemory,
        _ => Detail::None,
    }
}

fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

impl Port {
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
        let port = Self { rdma, device, address, number };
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
        memory::check_limit(port.shape(port.max_depth(options)).locked_bytes())?;
        Ok(port)
    }

    pub(crate) fn mtu(&self) -> Option<u32> {
        self.device.domain.mtu(self.number)
    }

    pub(crate) fn is_roce(&self) -> bool {
        self.device.domain.is_roce(self.number)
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

    /// The configured queue depth, or as much of it as the device's queues hold.
    pub(crate) fn max_depth(&self, options: &O2ibOptions) -> u8 {
        let fits = |&depth: &u8| receive_buffers(depth) <= self.device.domain.max_queue_length();
        (1..=options.depth()).rev().find(fits).unwrap_or(1)
    }

    /// Sending waits for a slot and for the queue, so their sizes affect only speed: they hold a
    /// transfer for every credit in each direction.
    pub(crate) fn shape(&self, depth: u8) -> Shape {
        let transfers = 2 * usize::from(depth);
        Shape {
            message_size: MESSAGE_SIZE,
            receive_slots: receive_buffers(depth),
            send_slots: transfers,
            send_queue: (4 * transfers).min(self.device.domain.max_queue_length()),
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
        let (registry, failed) = (Registry::new(domain.clone()), watch::Sender::new(false));
        let device = Arc::new(Self { registry, domain, failed });
        devices.push(Arc::downgrade(&device));
        Ok(device)
    }
}
