//! `memlock`, `port` and `socket-buffers`.

use lnet_core::{MAX_PAYLOAD, Pid};

use super::Case;
use crate::facts::process::{Capability, Launcher, Listener, UNLIMITED};
use crate::text::{rate, size};
use crate::{Finding, Status};

const MESSAGE: u64 = MAX_PAYLOAD as u64;
/// One message each way, and a connection's rings.
const LEAST_LOCKED: u64 = 2 * MESSAGE + (256 << 10);
const DEFAULT_PEER_CREDITS: u32 = 8;
const DEFAULT_PORT: u16 = 988;
/// The round trip of a busy link inside one cluster.
const BUSY_ROUND_TRIP_US: u64 = 200;

/// Whether the limit keeps o2ib from starting.
pub(super) fn starves_o2ib(case: &Case<'_>) -> bool {
    case.system.memlock().is_some_and(|(soft, _)| soft < LEAST_LOCKED) && !is_exempt(case)
}

fn is_exempt(case: &Case<'_>) -> bool {
    case.system.has_capability(Capability::IpcLock) == Some(true)
}

pub(super) fn memlock(case: &Case<'_>) -> Vec<Finding> {
    let Some((limit, _)) = case.system.memlock() else {
        return vec![Finding::unknown("the locked-memory limit cannot be read")];
    };
    let found = format!("the locked-memory limit is {}", size(limit));
    let credits =
        case.o2ib_rails().map(|rail| rail.o2ib.peer_credits.unwrap_or(DEFAULT_PEER_CREDITS));
    let wanted =
        credits.map(|credits| 2 * u64::from(credits) * MESSAGE).reduce(|all, one| all + one);
    let too_low = format!("{found}, and o2ib needs {}", size(LEAST_LOCKED));
    let fix = raise_memlock(case);
    vec![match wanted {
        _ if limit == UNLIMITED => Finding::ok("locked memory is unlimited"),
        _ if starves_o2ib(case) => Finding::new(case.rdma_gravity(), too_low).with_fix(fix),
        _ if limit < LEAST_LOCKED => {
            Finding::warn(format!("{too_low}; only CAP_IPC_LOCK exempts this process"), fix)
        }
        _ if is_exempt(case) => {
            Finding::ok(format!("{found}, but CAP_IPC_LOCK exempts this process"))
        }
        None => Finding::ok(format!("{found}, and tcp locks nothing")),
        Some(wanted) if limit < wanted => Finding::warn(
            format!(
                "{found}, which holds o2ib back: one peer's messages can take {}",
                size(wanted)
            ),
            fix,
        ),
        Some(wanted) => {
            Finding::ok(format!("{found}, and one peer's messages can take {}", size(wanted)))
        }
    }]
}

fn raise_memlock(case: &Case<'_>) -> String {
    match case.system.launcher() {
        Launcher::Slurm => "set LimitMEMLOCK=infinity in slurmd.service, and \
                            PropagateResourceLimitsExcept=MEMLOCK in slurm.conf"
            .into(),
        Launcher::Container => {
            "start the container with --ulimit memlock=-1, or give it CAP_IPC_LOCK".into()
        }
        Launcher::Service(unit) => {
            format!("sudo systemctl edit {unit}, and set LimitMEMLOCK=infinity under [Service]")
        }
        Launcher::Login => "ulimit -l unlimited, after adding `* - memlock unlimited` to \
                            /etc/security/limits.conf and logging in again; for a service, LimitMEMLOCK=infinity"
            .into(),
    }
}

pub(super) fn port(case: &Case<'_>) -> Vec<Finding> {
    let (asked, settings) = (case.doctor.pid, case.doctor.config.lnet());
    let pid = asked.unwrap_or(Pid::LUSTRE);
    let Some(port) = pid.port(settings.accept_port.unwrap_or(DEFAULT_PORT)) else {
        return vec![Finding::ok(format!("PID {pid} listens nowhere"))];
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

pub(super) fn socket_buffers(case: &Case<'_>) -> Vec<Finding> {
    let number = |name: &str| case.system.sysctl(name)?.rsplit(' ').next()?.parse::<u64>().ok();
    let rails = || case.rails.iter().filter(|rail| !rail.is_o2ib());
    let fastest = rails().filter_map(|rail| case.system.link(rail.name()).port_rate_bps).max();
    // Linux keeps up to half of a buffer for its own records.
    let in_flight = fastest.map_or(0, |bps| bps / 8_000_000 * BUSY_ROUND_TRIP_US);
    let wanted = (2 * in_flight).max(MESSAGE);
    let mut findings = Vec::new();
    for (way, setting, letter, fixed) in [
        (
            "receive",
            "rx_buffer_size",
            'r',
            rails().filter_map(|rail| rail.tcp.rx_buffer_size).min(),
        ),
        ("send", "tx_buffer_size", 'w', rails().filter_map(|rail| rail.tcp.tx_buffer_size).min()),
    ] {
        let name = match fixed {
            Some(_) => format!("net.core.{letter}mem_max"),
            None => format!("net.ipv4.tcp_{letter}mem"),
        };
        let short = format!(
            "less than the {} that {} needs",
            size(wanted),
            fastest.filter(|_| wanted > MESSAGE).map_or("one message".into(), rate)
        );
        findings.push(match (number(&name), fixed.map(|bytes| bytes as u64)) {
            (None, _) => Finding::unknown(format!("{name} cannot be read")),
            (Some(most), Some(fixed)) if most < fixed => Finding::warn(
                format!("{name} cuts {setting} from {} to {}", size(fixed), size(most)),
                format!("sudo sysctl -w {name}={fixed}"),
            ),
            // Linux doubles a size that a program sets.
            (_, Some(fixed)) if 2 * fixed < wanted => Finding::warn(
                format!("{setting} holds a {way} buffer at {}, {short}", size(2 * fixed)),
                format!("remove {setting}, and Linux sizes the buffer"),
            ),
            (_, Some(fixed)) => Finding::ok(format!("{setting} is {}", size(fixed))),
            (Some(most), None) if most < wanted => Finding::warn(
                format!("a {way} buffer grows to {}, {short}", size(most)),
                format!(
                    "sudo sysctl -w {name}='4096 131072 {}'",
                    (4 * wanted).next_power_of_two().min(1 << 30)
                ),
            ),
            (Some(most), None) => Finding::ok(format!("a {way} buffer grows to {}", size(most))),
        });
    }
    for (name, effect) in [
        ("net.ipv4.tcp_window_scaling", "holds a connection to 64 KiB in flight"),
        ("net.ipv4.tcp_moderate_rcvbuf", "keeps receive buffers from growing"),
    ] {
        if number(name) == Some(0) {
            findings.push(Finding::warn(
                format!("{name} is off, which {effect}"),
                format!("sudo sysctl -w {name}=1"),
            ));
        }
    }
    findings
}
