//! Which networks and interfaces to examine.

use lnet_config::{ConfigError, Interface, LocalNi, O2ibSettings, TcpSettings};
use lnet_core::{Net, NetType, Nid, driver};

use super::Doctor;
use crate::Status;
use crate::facts::link::Netdev;
use crate::facts::rdma::RdmaPort;

/// One network on one interface that exists.
pub(super) struct Rail<'a> {
    pub(super) net: Net,
    pub(super) interface: &'a Interface,
    /// With an address.
    pub(super) ni: Option<driver::Interface>,
    pub(super) netdev: Option<Netdev>,
    pub(super) rdma: Vec<RdmaPort>,
    pub(super) tcp: TcpSettings,
    pub(super) o2ib: O2ibSettings,
    /// Those that its CPT list names.
    pub(super) numa_nodes: Vec<usize>,
    /// Whether a config or a target asks for it. Otherwise it is only there to be used.
    pub(super) required: bool,
}

impl<'a> Rail<'a> {
    fn new(doctor: &Doctor<'_>, net: Net, interface: &'a Interface, required: bool) -> Self {
        let netdev = doctor.system.netdev(interface.name());
        let ni = |(ip, prefix)| driver::Interface::new(Nid::new(ip, net), interface.name(), prefix);
        Self {
            ni: interface.preferred_address().map(ni),
            rdma: netdev.iter().flat_map(|netdev| doctor.system.rdma_ports(netdev)).collect(),
            tcp: doctor.config.tcp().clone(),
            o2ib: doctor.config.o2ib().clone(),
            numa_nodes: Vec::new(),
            net,
            interface,
            netdev,
            required,
        }
    }

    pub(super) fn name(&self) -> &'a str {
        self.interface.name()
    }

    /// Its name without an address's label.
    pub(super) fn device(&self) -> &'a str {
        self.name().split(':').next().unwrap_or_default()
    }

    pub(super) fn is_o2ib(&self) -> bool {
        self.net.net_type() == NetType::O2IB
    }

    /// How bad it is if it does not work.
    pub(super) fn gravity(&self) -> Status {
        if self.required { Status::Fail } else { Status::Warn }
    }
}

/// The rails, and the reason if the config cannot start.
pub(super) fn choose<'a>(doctor: &Doctor<'a>) -> (Vec<Rail<'a>>, Option<ConfigError>) {
    let Doctor { host, config, .. } = *doctor;
    if !config.names_networks() {
        return (unconfigured(doctor), None);
    }
    let named = |net, name: &str| {
        let interface = host.interfaces().iter().find(|interface| interface.name() == name)?;
        Some(Rail::new(doctor, net, interface, true))
    };
    let resolved = |ni: &LocalNi| {
        Some(Rail {
            ni: Some(driver::Interface::new(ni.nid, &*ni.interface, ni.prefix_len)),
            tcp: ni.tcp().clone(),
            o2ib: ni.o2ib().clone(),
            numa_nodes: ni.numa_nodes.clone(),
            ..named(ni.nid.net(), &ni.interface)?
        })
    };
    match config.resolve(host) {
        Ok(nis) => (nis.iter().filter_map(resolved).collect(), None),
        Err(error) => {
            let rails: Vec<_> =
                config.named_interfaces().filter_map(|(net, name)| named(net, name)).collect();
            (if rails.is_empty() { unconfigured(doctor) } else { rails }, Some(error))
        }
    }
}

fn unconfigured<'a>(doctor: &Doctor<'a>) -> Vec<Rail<'a>> {
    let mut rails = Vec::new();
    for &hop in &doctor.next_hops {
        for link in leading_to(doctor, hop) {
            let rail = Rail::new(doctor, hop.net(), link, true);
            rails.push(Rail { ni: near(link, hop).or(rail.ni), ..rail });
        }
    }
    if rails.is_empty() {
        let tcp = |link| Rail::new(doctor, Net::new(NetType::TCP, 0), link, false);
        let links = doctor.host.interfaces().iter().filter(|link| !link.is_loopback());
        rails.extend(links.filter(|link| link.preferred_address().is_some()).map(tcp));
        if !rails.iter().any(|rail| rail.interface.is_usable()) {
            rails.iter_mut().for_each(|rail| rail.required = true);
        }
    }
    let mut offered = Vec::new();
    for rail in rails.iter().filter(|rail| !rail.rdma.is_empty()) {
        if !rails.iter().any(|other| other.is_o2ib() && other.name() == rail.name()) {
            offered.push(Rail::new(doctor, Net::new(NetType::O2IB, 0), rail.interface, false));
        }
    }
    rails.extend(offered);
    rails
}

/// Those in its subnet, even if they are down and a default route has taken over.
fn leading_to<'a>(doctor: &Doctor<'a>, hop: Nid) -> impl Iterator<Item = &'a Interface> + use<'a> {
    let is_near = move |link: &Interface| near(link, hop).is_some();
    let links = doctor.host.interfaces();
    let route = doctor.system.route(hop.ip(), None, None).filter(|_| !links.iter().any(is_near));
    let is_routed =
        move |link: &Interface| route.as_ref().is_some_and(|it| it.interface == link.name());
    links.iter().filter(move |link| is_near(link) || is_routed(link))
}

/// The NI on `link` that is in the subnet of `hop`.
fn near(link: &Interface, hop: Nid) -> Option<driver::Interface> {
    let ni = |&(ip, prefix)| driver::Interface::new(Nid::new(ip, hop.net()), link.name(), prefix);
    link.addresses().iter().map(ni).find(|ni| ni.shares_subnet(hop))
}
