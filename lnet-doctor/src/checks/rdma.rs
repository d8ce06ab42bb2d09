//! `rdma-library`, `rdma-device` and `gid`.

use std::net::IpAddr;

use lnet_core::{ErrorKind, NetType};
use lnet_facts::text::list;

use super::{Case, Rail, memlock, or_unknown};
use crate::{
    Finding, Layer, Status,
    facts::{Node, rdma::RdmaPort},
};

pub(super) fn library(case: &Case<'_>) -> Vec<Finding> {
    let Some(rdma) = case.doctor.rdma else {
        return vec![Finding::unknown("the RDMA libraries were not asked")];
    };
    let gravity = gravity(case);
    let served = match rdma.devices() {
        Ok(served) => served,
        Err(error) => {
            let found = format!("{}, so o2ib cannot run", error.cause());
            let fix = "sudo apt install librdmacm1 ibverbs-providers, or sudo dnf install librdmacm libibverbs";
            return vec![Finding::new(gravity, found).with_fix(fix)];
        }
    };
    let mut findings = vec![Finding::ok(match served.is_empty() {
        true => "libibverbs and librdmacm load".into(),
        false => format!("libibverbs and librdmacm load, with a provider for {}", list(&served)),
    })];
    for (rail, rdma) in o2ib_ports(case) {
        // The libraries also pass over a device whose file is missing.
        if !served.contains(&rdma.name()) && device_files(case, rail, rdma).is_none() {
            findings.push(
                Finding::new(
                    rail.gravity(),
                    format!("libibverbs has no provider for {}", rdma.name()),
                )
                .with_fix("sudo apt install ibverbs-providers, or install the vendor's own"),
            );
        }
    }
    findings.extend(ibacm(case));
    findings
}

/// librdmacm looks for these files, and then asks the daemon for every InfiniBand route.
fn ibacm(case: &Case<'_>) -> Option<Finding> {
    o2ib_ports(case).find(|(_, rdma)| rdma.is_infiniband())?;
    ["run/ibacm.sock", "run/ibacm.port"]
        .into_iter()
        .find(|file| case.system.node(file).exists())?;
    Some(Finding::warn(
        "ibacm runs here, so each new connection to a host that runs none can take about 9 s",
        "run ibacm on every host, or sudo systemctl disable --now ibacm.socket ibacm",
    ))
}

/// An o2ib network whose interface is missing has no rail.
fn gravity(case: &Case<'_>) -> Status {
    let mut named = case.doctor.config.named_interfaces();
    if named.any(|(net, _)| net.net_type() == NetType::O2IB) {
        Status::Fail
    } else {
        case.rdma_gravity()
    }
}

fn o2ib_ports<'a>(case: &'a Case<'a>) -> impl Iterator<Item = (&'a Rail<'a>, &'a RdmaPort)> {
    case.o2ib_rails().flat_map(|rail| rail.rdma.iter().map(move |rdma| (rail, rdma)))
}

pub(super) fn device(case: &Case<'_>) -> Vec<Finding> {
    if !case.system.node("sys/class/net").exists() {
        return vec![Finding::unknown("sysfs is not mounted")];
    }
    let mut findings = Vec::new();
    for rail in case.o2ib_rails() {
        let mut own = Vec::new();
        for rdma in &rail.rdma {
            own.push(port_state(rail, rdma));
            own.extend(device_files(case, rail, rdma));
        }
        if rail.rdma.is_empty() {
            own.push(no_device(case, rail.device(), rail.gravity()));
        }
        if own.iter().all(|finding| finding.status == Status::Ok) {
            own.extend(probe(case, rail));
        }
        findings.extend(own);
        findings.extend(rail.rdma.iter().filter(|rdma| rdma.is_software()).map(|rdma| {
            let kind = if rdma.is_iwarp() { "soft-iWARP" } else { "soft-RoCE" };
            Finding::warn(
                format!(
                    "{} is {kind}: the CPU does the adapter's work, so it saves no CPU",
                    rdma.name()
                ),
                format!(
                    "use it for tests only; for speed, use tcp({}) or an RDMA adapter",
                    rail.name()
                ),
            )
        }));
    }
    for rail in &case.rails {
        if case.o2ib_rails().all(|o2ib| o2ib.device() != rail.device()) {
            findings.extend(unused(rail));
        }
    }
    if findings.is_empty() {
        let name = case.rails.first().map_or("INTERFACE", Rail::device);
        let gravity = gravity(case);
        findings.push(
            match case.rails.iter().any(|rail| rail.required) && gravity != Status::Fail {
                true => Finding::ok("no RDMA device serves these interfaces, and tcp needs none"),
                false => no_device(case, name, gravity),
            },
        );
    }
    findings
}

fn no_device(case: &Case<'_>, interface: &str, gravity: Status) -> Finding {
    let devices = list(case.system.rdma_devices().iter().map(Node::name));
    let soft = format!("for tests, sudo rdma link add NAME type rxe netdev {interface}");
    if devices.is_empty() {
        Finding::new(gravity, "this host has no RDMA device, so o2ib cannot run").with_fix(format!(
            "load the adapter's driver, as with sudo modprobe mlx5_ib; or, {soft}"
        ))
    } else {
        Finding::new(gravity, format!("no RDMA device serves {interface}; this host has {devices}"))
            .with_fix(format!(
                "use an interface that `rdma link` lists (InfiniBand needs ib_ipoib and an address); or, {soft}"
            ))
    }
}

fn port_state(rail: &Rail<'_>, rdma: &RdmaPort) -> Finding {
    let port =
        format!("port {} of {}, which serves {},", rdma.port.name(), rdma.name(), rail.device());
    let Some(state) = rdma.state("state") else {
        return Finding::unknown(format!("the state of {port} cannot be read"));
    };
    let physical = rdma.state("phys_state").map(|state| format!(" ({state})")).unwrap_or_default();
    let broken = |found: String, fix| Finding::new(rail.gravity(), found).with_fix(fix);
    match &*state {
        "ACTIVE" | "ACTIVE_DEFER" => {
            let firmware = rdma.firmware().map(|version| format!(", with firmware {version}"));
            Finding::ok(format!("{port} is active{}", firmware.unwrap_or_default()))
        }
        "INIT" | "ARMED" => broken(
            format!(
                "{port} is in state {state}: it has a link, but no subnet manager has set it up"
            ),
            "sudo systemctl start opensm, on one host of the fabric",
        ),
        _ => broken(
            format!("{port} is {state}{physical}"),
            "check its cable and switch port, with `rdma link`",
        ),
    }
}

fn device_files(case: &Case<'_>, rail: &Rail<'_>, rdma: &RdmaPort) -> Option<Finding> {
    let name = rdma.name();
    let broken = |found: String, fix| Some(Finding::new(rail.gravity(), found).with_fix(fix));
    let Some(verbs) = case.system.verbs_file(&name) else {
        return broken(
            format!("{name} is not offered to user space"),
            "sudo modprobe -a ib_uverbs rdma_ucm",
        );
    };
    let files = [&*verbs, "dev/infiniband/rdma_cm"];
    let missing = files.into_iter().find(|file| !case.system.node(file).exists())?;
    if missing != verbs && !case.system.node("sys/class/misc/rdma_cm").exists() {
        return broken(
            "the RDMA connection manager is not loaded".into(),
            "sudo modprobe rdma_ucm",
        );
    }
    broken(
        format!(
            "{name} is in sysfs, but /{missing} is missing, as in a container that was not given it"
        ),
        "start the container with --device /dev/infiniband",
    )
}

/// What sysfs cannot show, such as a device's file that this user may not open.
fn probe(case: &Case<'_>, rail: &Rail<'_>) -> Option<Finding> {
    let rdma = case.doctor.rdma?;
    let served = rdma.devices().ok()?;
    let is_served = rail.rdma.iter().any(|port| served.contains(&port.name()));
    let error =
        rdma.probe(rail.ni.as_ref().filter(|_| is_served && rail.interface.is_usable())?).err()?;
    let is_told = error.kind() == ErrorKind::Exhausted && memlock::starves_o2ib(case);
    let fix = error.fix().unwrap_or_default();
    (!is_told).then(|| Finding::new(rail.gravity(), error.cause()).with_fix(fix))
}

/// An adapter that only tcp uses.
fn unused(rail: &Rail<'_>) -> Option<Finding> {
    let (name, rdma) = (rail.name(), rail.rdma.first()?);
    let fix = format!("add o2ib({name}) to networks, on both hosts");
    Some(if rail.netdev.as_ref()?.layer() == Some(Layer::InfiniBand) {
        let found = format!(
            "{} runs over IPoIB on {name}, where o2ib would be faster and cost less CPU",
            rail.net
        );
        Finding::warn(found, fix)
    } else if rdma.is_software() {
        Finding::ok(format!(
            "{name} has the software RDMA device {}, which no network uses",
            rdma.name()
        ))
    } else {
        Finding::ok(format!("{name} has the RDMA device {}, which no network uses", rdma.name()))
    })
}

pub(super) fn gid(case: &Case<'_>) -> Vec<Finding> {
    let findings = o2ib_ports(case).map(|(rail, rdma)| {
        let (name, gids) = (rdma.name(), rdma.gids());
        match gids.first() {
            None if !rdma.port.join("gids").exists() => {
                Finding::unknown(format!("the GID table of {name} cannot be read"))
            }
            _ if rdma.is_iwarp() => {
                Finding::ok(format!("{name} is iWARP, which uses IP addresses"))
            }
            Some(gid) if rdma.is_infiniband() => {
                Finding::ok(format!("{name} is InfiniBand, with the GID {}", gid.value))
            }
            _ => roce_gid(case, rail, rdma),
        }
    });
    or_unknown(findings, "no RDMA device is in use, so there is no GID to read")
}

fn roce_gid(case: &Case<'_>, rail: &Rail<'_>, rdma: &RdmaPort) -> Finding {
    let (name, interface, port) = (rdma.name(), rail.device(), rdma.port.name());
    let broken = |found: String, fix: String| Finding::new(rail.gravity(), found).with_fix(fix);
    let Some(IpAddr::V4(ip)) = rail.ni.as_ref().map(|ni| ni.nid().ip()) else {
        let fix = format!("sudo ip address add ADDRESS/PREFIX dev {interface}");
        return broken(format!("{interface} has no IPv4 address to make a GID from"), fix);
    };
    let own = rdma.gids().into_iter().filter(|gid| gid.value == ip.to_ipv6_mapped());
    let forced =
        case.system.cm_default(rdma, "default_roce_mode").is_some_and(|mode| mode.ends_with("v1"));
    let v1 = "which crosses no router, and does not meet a peer that uses RoCE v2";
    match own.max_by_key(|gid| gid.is_roce_v2) {
        None => broken(
            format!("{name} has no GID for {ip} of {interface}"),
            format!("bring {interface} up; if the table is full, remove addresses from it"),
        ),
        Some(gid) if gid.is_roce_v2.is_none() => Finding::unknown(format!(
            "the RoCE version of GID {} of {name} cannot be read",
            gid.index
        )),
        Some(gid) if gid.is_roce_v2 == Some(false) => Finding::warn(
            format!("{name} offers {ip} only as RoCE v1, {v1}"),
            "turn RoCE v2 on in the adapter's driver or firmware, or use v1 on every host",
        ),
        Some(_) if forced => Finding::warn(
            format!("connections on {name} are set to RoCE v1, {v1}"),
            format!(
                "echo 'RoCE v2' | sudo tee /sys/kernel/config/rdma_cm/{name}/ports/{port}/default_roce_mode"
            ),
        ),
        Some(gid) => Finding::ok(format!("{name} has {ip} as RoCE v2, at GID index {}", gid.index)),
    }
}
