//! Which processes on one host share memory, seen on stripefs's client and one of its servers.

use std::os::unix::fs::chown;

use crate::{
    Test,
    fixture::{store::PORT, *},
};

pub(crate) fn tests() -> Vec<Test> {
    const OFF: &str = "shm = false";
    const OTHERS: &str = "shm_other_users = true";
    const SECURE: &str = "shm_other_users = true\naccept = \"secure\"";
    let tests = [
        test!(is_used::by_one_user("", "", Host::user)),
        test!(is_used::by_a_contained_client("", "", contained)),
        test!(is_used::by_two_users_who_both_allow_it(OTHERS, OTHERS, Host::clone)),
        test!(is_not_used::if_the_server_turns_it_off(OFF, "", Host::user)),
        test!(is_not_used::if_the_client_turns_it_off("", OFF, Host::user)),
        test!(is_not_used::by_two_users("", "", Host::clone)),
        test!(is_not_used::if_only_the_server_allows_others(OTHERS, "", Host::clone)),
        test!(is_not_used::if_only_the_client_allows_others("", OTHERS, Host::clone)),
        test!(is_not_used::if_the_server_wants_a_low_port(SECURE, OTHERS, Host::clone)),
    ];
    tests.map(Test::alone).into()
}

/// A client that is killed costs the server its mapping, and leaves no name behind.
fn is_used(lab: &Lab, server_settings: &str, client_settings: &str, client: fn(&Host) -> Host) {
    let host = store::host(lab);
    let [metadata, objects] = serve(lab, &host, server_settings);
    let client = start_a_put(lab, &client(&host), client_settings);
    within(60, || shares(&client));
    await_more_stripes(lab);
    assert!(shares(&objects));
    client.end_with(SIGKILL);
    within(60, || !shares(&objects));
    metadata.kill();
    objects.kill();
    assert!(entries(host.path("/dev/shm")).is_empty());
    within(60, || !host.unix_sockets().has(&format!("lnet-shm.*-{}-", PORT + 1)));
}

fn is_not_used(lab: &Lab, server_settings: &str, client_settings: &str, client: fn(&Host) -> Host) {
    let host = store::host(lab);
    let [_, objects] = serve(lab, &host, server_settings);
    let client = start_a_put(lab, &client(&host), client_settings);
    sleep(0.7);
    await_more_stripes(lab);
    assert!(client.is_running());
    assert!(!shares(&client));
    assert!(!shares(&objects));
}

/// No capabilities, no /dev/shm and no locked memory.
fn contained(host: &Host) -> Host {
    let ids = format!("--reuid {NOBODY} --regid {NOBODY} --clear-groups");
    host.under(r#"unshare --mount --ipc sh -c 'mount -t tmpfs -o ro none /dev/shm && exec "$@"' -"#)
        .under("prlimit --memlock=0")
        .under(format!("setpriv {ids} --no-new-privs --bounding-set -all"))
}

/// An ordinary user's metadata server and object server.
fn serve(lab: &Lab, host: &Host, settings: &str) -> [Process; 2] {
    configure(lab, "server.toml", settings);
    let metadata = format!("--objects 127.0.0.1:{} --port {PORT}", PORT + 1);
    [("metadata", metadata), ("objects", format!("--port {}", PORT + 1))].map(|(role, options)| {
        chown(lab.make_folder(role), Some(NOBODY), None).unwrap();
        let command = format!("serve-{role} {options} --directory {role}");
        host.user().serve(format!("stripefs --config server.toml {command}"))
    })
}

fn start_a_put(lab: &Lab, host: &Host, settings: &str) -> Process {
    configure(lab, "client.toml", settings);
    store::write_endless(lab);
    let client = host.start("stripefs --config client.toml put endless file");
    within(60, || !store::stripes(lab, "objects").is_empty());
    client
}

fn configure(lab: &Lab, file: &str, settings: &str) {
    lab.write(file, format!("version = 1\n[lnet]\nnetworks = \"tcp(lo)\"\n{settings}\n"));
}

#[track_caller]
fn await_more_stripes(lab: &Lab) {
    let goal = store::stripes(lab, "objects").len() + 8;
    within(60, || store::stripes(lab, "objects").len() >= goal);
}

fn shares(process: &Process) -> bool {
    process.proc("maps").contains("memfd:lnet-shm")
}
