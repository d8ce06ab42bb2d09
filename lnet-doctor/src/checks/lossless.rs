//! `lossless`: whether RoCE's packets travel in a priority that pauses and does not drop.

use lnet_facts::text::list;

use super::{Case, Rail, or_unknown};
use crate::{
    Finding,
    facts::{
        flow_control::{Dcb, priorities},
        link::Netdev,
        rdma::RdmaPort,
    },
};

/// Where vendors' guides put RoCE: DSCP 26, with ECN, in priority 3.
const USUAL_PRIORITY: u8 = 3;
const USUAL_TOS: u8 = 106;

pub(super) fn check(case: &Case<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for rail in case.o2ib_rails() {
        let (Some(netdev), Some(rdma)) = (&rail.netdev, rail.rdma.first()) else { continue };
        if rdma.is_infiniband() {
            findings.push(Finding::ok(format!(
                "{} is InfiniBand, which is lossless by design",
                rail.device()
            )));
        } else if rdma.is_iwarp() {
            findings.push(Finding::ok(format!(
                "{} is iWARP, which recovers from loss as TCP does",
                rail.device()
            )));
        } else {
            let tos = tos(case, rail, rdma);
            let forced =
                rdma.forced_tos().filter(|_| rail.o2ib.tos.is_some_and(|own| Some(own) != tos));
            findings.extend(forced.map(|forced| {
                let (name, port) = (rdma.name(), rdma.port.name());
                Finding::warn(
                    format!("{name} sends all RoCE traffic with tos {forced}, whatever the config says"),
                    format!("use that tos, or: echo -1 | sudo tee /sys/class/infiniband/{name}/tc/{port}/traffic_class"),
                )
            }));
            findings.extend(
                netdev.ports().iter().flat_map(|port| roce(case, netdev, &port.name(), tos)),
            );
        }
    }
    or_unknown(
        findings,
        "no RoCE device is in use, so PFC and ECN were not read; tcp needs neither",
    )
}

fn tos(case: &Case<'_>, rail: &Rail<'_>, rdma: &RdmaPort) -> Option<u8> {
    let default = || case.system.cm_default(rdma, "default_roce_tos")?.parse().ok();
    rdma.forced_tos().or(rail.o2ib.tos).or_else(default)
}

fn roce(case: &Case<'_>, netdev: &Netdev, port: &str, tos: Option<u8>) -> Vec<Finding> {
    let pauses = case.system.pause(port).is_some_and(|pause| pause.rx && pause.tx);
    let Some(dcb) = case.system.dcb(port) else {
        let pause = if pauses { ", though pause frames are on for the whole port" } else { "" };
        return vec![Finding::unknown(format!(
            "the driver of {port} reports no PFC settings{pause}"
        ))];
    };
    let priority = priority(case, netdev, &dcb, tos);
    let mut findings = vec![pfc(port, &dcb, tos, priority, pauses)];
    if let Some(peer) = dcb.peer_pfc.filter(|&peer| peer != dcb.pfc) {
        findings.push(Finding::warn(
            format!("{port} has PFC on {}, but its switch port on {}", named(dcb.pfc), named(peer)),
            "give both ends the same priorities",
        ));
    }
    findings.extend(dcb.host_dcbx.map(|is_host| match is_host {
        true => Finding::ok(format!("the host is in charge of DCBX on {port}")),
        false => Finding::ok(format!(
            "firmware is in charge of DCBX on {port}, so the switch can change its settings"
        )),
    }));
    let Some(priority) = priority else { return findings };
    findings.push(match dcb.shares.map(|shares| shares[usize::from(priority)]) {
        None => Finding::unknown(format!("the ETS settings of {port} cannot be read")),
        Some(Some(0)) => Finding::warn(
            format!("ETS on {port} guarantees priority {priority} no bandwidth"),
            format!(
                "give its class a share, with sudo dcb ets set dev {port} tc-bw CLASS:PERCENT ..."
            ),
        ),
        Some(Some(share)) => {
            Finding::ok(format!("ETS on {port} guarantees priority {priority} {share}%"))
        }
        Some(None) => Finding::ok(format!("ETS on {port} does not ration priority {priority}")),
    });
    findings.push(match case.system.ecn(port, priority) {
        None => Finding::unknown(format!("the driver of {port} does not say whether ECN is on")),
        Some(true) => Finding::ok(format!("ECN is on for priority {priority} of {port}")),
        Some(false) => Finding::warn(
            format!(
                "ECN is off for priority {priority} of {port}, so congestion ends in pauses or loss"
            ),
            format!("echo 1 | sudo tee /sys/class/net/{port}/ecn/roce_[nr]p/enable/{priority}"),
        ),
    });
    findings
}

/// An adapter that trusts PCP reads the VLAN tag, and an untagged frame has priority 0.
fn priority(case: &Case<'_>, netdev: &Netdev, dcb: &Dcb, tos: Option<u8>) -> Option<u8> {
    if !dcb.dscp.is_empty() {
        let tos = tos?;
        let mapped = dcb.dscp.iter().filter(|&&(dscp, _)| dscp == tos >> 2);
        return Some(mapped.map(|&(_, priority)| priority).max().unwrap_or(0));
    }
    let is_vlan =
        |netdev: &Netdev| netdev.node.field("uevent", "DEVTYPE=").as_deref() == Some("vlan");
    let vlan = netdev.stack().into_iter().find(is_vlan);
    vlan.map_or(Some(0), |vlan| case.system.vlan_priority(&vlan.name(), tos?))
}

fn pfc(port: &str, dcb: &Dcb, tos: Option<u8>, priority: Option<u8>, pauses: bool) -> Finding {
    let lossless = priorities(dcb.pfc).next();
    let steer = |priority: u8| {
        // The two low bits say that the sender takes ECN.
        let mapped =
            dcb.dscp.iter().filter(|&&(_, to)| to == priority).map(|&(dscp, _)| dscp << 2 | 2);
        match mapped.min_by_key(|&tos| tos != USUAL_TOS) {
            Some(tos) => format!("set `options ko2iblnd tos={tos}` on every host"),
            None => format!(
                "sudo dcb app replace dev {port} dscp-prio {}:{priority}, and set `options ko2iblnd \
                 tos={USUAL_TOS}` on every host",
                USUAL_TOS >> 2
            ),
        }
    };
    let Some(lossless) = lossless else {
        let effect = match pauses {
            true => "pause frames stop the whole port, and not RoCE alone",
            false => {
                "a full switch buffer drops RoCE packets, which ends in `retry count exceeded`"
            }
        };
        return Finding::warn(
            format!("PFC is off on {port}: {effect}"),
            format!(
                "sudo dcb pfc set dev {port} prio-pfc {USUAL_PRIORITY}:on, and the same on the switch; {}",
                steer(USUAL_PRIORITY)
            ),
        );
    };
    let setting =
        format!("{port} has PFC on {} and trusts {}", named(dcb.pfc), dcb.trust().to_uppercase());
    if priority.is_none() && tos.is_none() {
        let found = format!(
            "{setting}, but the config sets no tos, and the connection manager's default cannot be \
             read without its folder in /sys/kernel/config/rdma_cm"
        );
        return Finding::unknown(found).with_fix(steer(lossless));
    }
    let tos = tos.map_or("its traffic".into(), |tos| format!("tos {tos}"));
    match priority {
        None => Finding::unknown(format!(
            "{setting}, and only root can read which priority its VLAN gives {tos}"
        )),
        Some(priority) if priorities(dcb.pfc).any(|other| other == priority) => {
            Finding::ok(format!("{setting}, and {tos} lands in priority {priority}"))
        }
        Some(priority) => Finding::warn(
            format!("{setting}, but {tos} lands in priority {priority}, which drops"),
            steer(lossless),
        ),
    }
}

fn named(mask: u8) -> String {
    if mask == 0 { "no priority".into() } else { format!("priority {}", list(priorities(mask))) }
}
