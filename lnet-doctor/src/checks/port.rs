//! `port`: whether a server could listen.

use lnd_tcp::TcpOptions;
use lnet_core::Pid;

use super::Case;
use crate::{
    Finding, Status,
    facts::process::{Capability, Listener},
};

pub(super) fn check(case: &Case<'_>) -> Vec<Finding> {
    let (asked, settings) = (case.doctor.pid, case.doctor.config.lnet());
    let pid = asked.unwrap_or(Pid::LUSTRE);
    let Some(port) = pid.port(settings.accept_port.unwrap_or(TcpOptions::default().accept_port))
    else {
        return vec![Finding::ok(format!("PID {pid} does not listen, so it needs no port"))];
    };
    // With no PID asked for, a server has another port to fall back on.
    let (gravity, effect) = match asked {
        Some(_) => (Status::Fail, format!("a server cannot be PID {pid}")),
        None => (
            Status::Warn,
            format!("a server would be PID {}, which kernel peers do not dial", Pid::FALLBACK),
        ),
    };
    let holder = |Listener { uid, process }: &Listener| match process {
        Some((id, name)) if name.starts_with("lnet") => {
            Finding::ok(format!("TCP port {port} is held by {name}, process {id}"))
        }
        Some((id, name)) => Finding::new(
            gravity,
            format!("TCP port {port} is held by {name}, process {id}, so {effect}"),
        )
        .with_fix("unless that is an LNet node, stop it, or take another port with --pid 7001"),
        None if case.system.has_kernel_lnet() && pid == Pid::LUSTRE => {
            Finding::ok(format!("TCP port {port} is held by kernel LNet, so {effect}"))
        }
        None if case.system.runs_server(*uid) => {
            Finding::ok(format!("TCP port {port} is held by user {uid}, who runs `lnet serve`"))
        }
        None => Finding::unknown(format!(
            "TCP port {port} is held by a process of user {uid} that cannot be seen"
        ))
        .with_fix(format!("sudo ss -ltnp sport = {port}")),
    };
    let Some(listeners) = case.system.listeners(port) else {
        return vec![Finding::unknown("the table of TCP sockets cannot be read")];
    };
    if !listeners.is_empty() {
        return listeners.iter().map(holder).collect();
    }
    // Linux before 4.11 lacks the setting.
    let lowest = case.system.sysctl("net.ipv4.ip_unprivileged_port_start");
    let is_open = u32::from(port) >= lowest.and_then(|port| port.parse().ok()).unwrap_or(1024);
    let free = format!("TCP port {port} is free");
    vec![match is_open.then_some(true).or(case.system.has_capability(Capability::NetBindService)) {
        Some(true) => Finding::ok(format!("{free}, and this process may bind it")),
        Some(false) => {
            Finding::new(gravity, format!("{free}, but this user may not bind it, so {effect}"))
                .with_fix(r#"sudo setcap cap_net_bind_service=+ep "$(command -v lnet)""#)
        }
        None => Finding::unknown(format!("{free}, but this process's capabilities cannot be read")),
    }]
}
