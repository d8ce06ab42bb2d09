//! Choosing this process's PID, without disturbing a kernel LNet on the same host.

use std::{fs, path::Path};

use lnet_config::Accept;
use lnet_core::{Error, ErrorKind, NetType, Node, NodeBuilder, Pid, Target, driver::Interface};

use crate::setup::Setup;

/// Starts a server: as 12345 where that is safe, and otherwise as 9880.
pub async fn start_server(setup: &Setup, nis: &[Interface]) -> Result<Node, Error> {
    check_listens(setup, nis)?;
    let builder = setup.builder(nis);
    if let Some(pid) = setup.pid {
        return builder.pid(pid).start().await;
    }
    let reason = match as_lustre(setup, &builder).await? {
        Ok(node) => return Ok(node),
        Err(reason) => reason,
    };
    let node = builder.pid(Pid::FALLBACK).start().await.map_err(|error| match error.kind() {
        ErrorKind::PortInUse => {
            Error::new(error.kind(), format!("{reason}, and {}", error.cause()))
                .with_fix("stop the server that is running, or take another port with --pid 7001")
        }
        _ => error,
    })?;
    crate::output::note(format_args!(
        "note: serving as PID {} and not {}, because {reason}",
        node.pid(),
        Pid::LUSTRE
    ));
    Ok(node)
}

/// Starts a process that talks to `targets`: as 12345 if one may be a kernel that needs it, and
/// that is safe. Otherwise it does not listen.
pub async fn start_client(
    setup: &Setup,
    nis: &[Interface],
    targets: &[Target],
    kernel_needs_12345: impl Fn(&Target) -> bool,
) -> Result<Node, Error> {
    let node = start_as_client(setup, nis, targets, kernel_needs_12345).await?;
    setup.configure_client(&node, nis).await?;
    Ok(node)
}

async fn start_as_client(
    setup: &Setup,
    nis: &[Interface],
    targets: &[Target],
    kernel_needs_12345: impl Fn(&Target) -> bool,
) -> Result<Node, Error> {
    let builder = setup.builder(nis);
    let well_known =
        || targets.iter().filter(|target| target.pid.is_none_or(|pid| pid == Pid::LUSTRE));
    // As 12345 it would find itself in place of a server on this host.
    let here = well_known().any(|target| setup.host.has(target.nid.ip()));
    if let Some(pid) = setup.pid {
        let is_self = |target: &Target| {
            let fits =
                target.pid.map_or([Pid::LUSTRE, Pid::FALLBACK].contains(&pid), |own| own == pid);
            fits && nis.iter().any(|ni| ni.nid() == target.nid)
        };
        let started = match targets.iter().find(|target| is_self(target)) {
            Some(target) => Err(Error::new(
                ErrorKind::InvalidInput,
                format!("as PID {pid}, this process would itself be {target}"),
            )
            .with_fix("leave out --pid")),
            None => builder.clone().pid(pid).start().await,
        };
        // A config's PID is meant for the host's server, which may share the file.
        let is_servers = |error: &Error| {
            setup.config.pid() == Some(pid)
                && matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::PortInUse)
        };
        return match started {
            Err(error) if is_servers(&error) => builder.anonymous().start().await,
            started => started,
        };
    }
    if !here
        && well_known().any(kernel_needs_12345)
        && let Ok(node) = as_lustre(setup, &builder).await?
    {
        return Ok(node);
    }
    builder.start().await
}

/// Starts a node on no network, for a run in which this host's kernel does the work.
pub async fn start_idle(setup: &Setup) -> Result<Node, Error> {
    setup.builder(&[]).workers(0).anonymous().start().await
}

/// Starts a server on any free PID.
pub async fn start_anywhere(setup: &Setup, nis: &[Interface]) -> Result<Node, Error> {
    let mut tries_left = 20;
    loop {
        // Above LNet's own numbers, and below the ports that the kernel hands out.
        match setup.builder(nis).pid(Pid::new(fastrand::u32(13_000..32_000))).start().await {
            Err(error) if error.kind() == ErrorKind::PortInUse && tries_left > 0 => tries_left -= 1,
            Err(error) => return Err(error),
            Ok(node) => return setup.configure_client(&node, nis).await.map(|()| node),
        }
    }
}

/// A server that nobody can connect to is a mistake.
pub fn check_listens(setup: &Setup, nis: &[Interface]) -> Result<(), Error> {
    let only_tcp =
        !nis.is_empty() && nis.iter().all(|ni| ni.nid().net().net_type() == NetType::TCP);
    let (cause, fix) = match setup.pid.filter(|pid| pid.is_user()) {
        Some(pid) => (
            format!("PID {pid} does not listen on any port"),
            "give a server a PID from 1 to 65535",
        ),
        None if only_tcp && setup.config.lnet().accept == Some(Accept::None) => (
            "with accept=none, nothing could connect to the server".into(),
            "set accept=all or accept=secure",
        ),
        None => return Ok(()),
    };
    Err(Error::new(ErrorKind::Config, cause).with_fix(fix))
}

/// The inner error says why this process should not, or cannot, be 12345.
async fn as_lustre(setup: &Setup, builder: &NodeBuilder) -> Result<Result<Node, String>, Error> {
    if lustre_is_installed() {
        return Ok(Err("Lustre is installed here and a mount would need its ports (--pid 12345 overrides this)".into()));
    }
    if setup.config.lnet().accept == Some(Accept::None) {
        return Ok(Err("accept=none would leave its TCP port to another process".into()));
    }
    match builder.clone().pid(Pid::LUSTRE).start().await {
        Err(error)
            if matches!(error.kind(), ErrorKind::PortInUse | ErrorKind::PortNotPermitted) =>
        {
            Ok(Err(error.cause().into()))
        }
        result => result.map(Ok),
    }
}

fn lustre_is_installed() -> bool {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let modules = fs::read_to_string(format!("/lib/modules/{}/modules.dep", release.trim()));
    Path::new("/sys/module/lnet").exists() || modules.is_ok_and(|list| list.contains("/lnet.ko"))
}
