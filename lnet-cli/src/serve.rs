//! `lnet serve`.

use std::{path::PathBuf, process::ExitCode};

use lnet_config::Config;
use lnet_core::{Error, ErrorKind, NetType, Nid, Node, Pid, Target, driver::Interface};
use lnet_doctor::{Inspector, System};
use lnet_selftest::Agent;
use lnet_server::{Hangups, Server};
use lnet_setup::{Setup, identity, targets};

use crate::{
    arguments::{Common, Serve},
    companion, output, signals,
};

pub(crate) async fn run(common: Common, arguments: Serve) -> Result<ExitCode, Error> {
    // A reload during the wait for interfaces must not end the process.
    let hangups = Hangups::catch()?;
    let mut setup = Setup::new(common.node(), arguments.companion).await?;
    let stop = signals::stop_requested()?;
    refuse_emptied(&setup.options.files)?;
    (setup.busy_poll, setup.serving, setup.tests_shm) =
        (arguments.busy_poll, true, arguments.with_shm);
    let nis = setup.configured.clone().map_or_else(|| every_interface(&setup), Ok)?;
    let node = if arguments.companion {
        identity::start_anywhere(&setup, &nis).await?
    } else {
        identity::start_server(&setup, &nis).await?
    };
    let mut options = lnet_node::agent_options(&setup.config);
    options.consoles = arguments.allow_console;
    let inspector = Inspector::new(&setup);
    options.inspector = Some(inspector.clone());
    let agent = Agent::start(&node, options)?;

    if arguments.companion {
        output::print(announcement(&node, &setup, common.json))?;
        tokio::select! {
            () = stop => {}
            () = companion::orphaned() => {}
        }
    } else {
        let server =
            Server::start(&node, &setup, &nis, common.control.clone(), arguments.metrics).await?;
        inspector.follow(server.latest_plan());
        output::print(announcement(&node, &setup, common.json))?;
        server.run(&agent, &setup.config, hangups, stop).await;
    }
    drop(agent);
    node.shutdown().await;
    Ok(ExitCode::SUCCESS)
}

/// A full disk leaves such a file, and a server would come up without its allow list.
fn refuse_emptied(files: &[PathBuf]) -> Result<(), Error> {
    let is_emptied =
        |path: &&PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.len() == 0);
    let Some(path) = files.iter().find(is_emptied) else { return Ok(()) };
    Err(Error::new(ErrorKind::Config, format!("{} is empty", path.display()))
        .with_fix("restore it, or put a comment in it to serve with the defaults"))
}

fn every_interface(setup: &Setup) -> Result<Vec<Interface>, Error> {
    let rdma = setup
        .host
        .o2ib()
        .inspect_err(|reason| output::note(format_args!("skipped o2ib: {reason}")));
    let all = [rdma.unwrap_or_default(), setup.host.tcp()].concat();
    let (nis, public): (Vec<_>, Vec<_>) = all.into_iter().partition(|ni| setup.host.is_private(ni));
    for ni in &public {
        let networks = lnet_setup::networks_value(&[&nis[..], std::slice::from_ref(ni)].concat());
        output::note(format_args!(
            "note: left out {}, because its address {} is public; to serve there too, add --networks '{networks}'",
            ni.name(),
            ni.nid().ip()
        ));
    }
    if nis.is_empty() {
        return Err(Error::new(ErrorKind::Device, "no interface is up and has a private address")
            .with_fix("see `ip address`, and bring one up or name one with --networks"));
    }
    Ok(nis)
}

/// The options that a peer needs too, because they move this server's ports.
fn port_options(node: &Node, config: &Config) -> String {
    let (lnet, o2ib) = (config.lnet(), config.o2ib());
    let (port, service) =
        (lnd_tcp::TcpOptions::default().accept_port, lnd_o2ib::O2ibOptions::default().service);
    let ports = [
        (NetType::TCP, "lnet.accept_port", lnet.accept_port, port),
        (
            NetType::TCP,
            "lnet.accept_port_bulk",
            lnet.accept_port_bulk,
            lnet.accept_port.unwrap_or(port),
        ),
        (NetType::O2IB, "ko2iblnd.service", o2ib.service, service),
    ];
    let mut options = String::new();
    for (driver, name, port, usual) in ports {
        let is_used = node.pid() == Pid::LUSTRE
            && node.nids().iter().any(|nid| nid.net().net_type() == driver);
        if let Some(port) = port.filter(|&port| is_used && port != usual) {
            options += &format!(" --option {name}={port}");
        }
    }
    options
}

fn announcement(node: &Node, setup: &Setup, json: bool) -> String {
    let pid = node.pid();
    let nids: Vec<_> = node.nids().iter().map(Nid::to_string).collect();
    // Other hosts reach neither loopback nor a bridge such as `docker0`.
    let mut nis: Vec<_> = node.interfaces().into_iter().map(|ni| ni.interface).collect();
    nis.sort_by_cached_key(|ni| {
        (ni.nid().ip().is_loopback(), System::current().is_local_bridge(ni.name()))
    });
    let named = Some(pid).filter(|&pid| pid != Pid::LUSTRE);
    let targets = targets::one_per_network(nis.iter().map(Interface::nid), named);
    let targets: Vec<_> = targets.iter().map(Target::to_string).collect();
    let options = port_options(node, &setup.config);
    let command = format!("lnet selftest --to {}{options}", targets.join(","));
    if json {
        let document = serde_json::json!({ "ready": true, "pid": pid.get(), "nids": nids, "command": command });
        return format!("{document}\n");
    }
    let is_local = node.nids().iter().all(|nid| nid.ip().is_loopback());
    let place = if is_local { "In another shell" } else { "On the other host" };
    format!("ready as PID {pid} on {}\n{place}, run: {command}\n", nids.join(" "))
}
