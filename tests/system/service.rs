//! `lnet serve` as a service: its metrics, its unit, and what it tells the service manager.

use std::{
    fs,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    time::Duration,
};

use crate::{Test, fixture::*};

pub(crate) fn tests() -> Vec<Test> {
    vec![
        test!(the_units_reload_fails_when_it_is_refused),
        test!(metrics_follow_the_node_and_satisfy_promtool).needs(&["curl", "promtool"]),
        test!(the_unit_is_valid).needs(&["systemd-analyze"]),
        test!(notifies::at_a_path(|lab| lab.path("notify").display().to_string())),
        test!(notifies::at_an_abstract_name(|_| "@notify".to_owned())),
    ]
}

fn unit() -> String {
    fs::read_to_string(project("conf/lnet-serve.service")).unwrap()
}

fn the_units_reload_fails_when_it_is_refused(lab: &Lab) {
    let (_, b) = lab.pair();
    lab.write("lnet.conf", "options lnet networks=tcp(ens2)\n");
    b.serve("lnet serve --networks tcp(lo) --pid 7001");
    let server = b.serve("lnet serve --config lnet.conf");
    let reload = unit().capture("^ExecReload=/usr/local/bin/(.*MAINPID.*)");
    let reload = reload.replace("${MAINPID}", &server.id().to_string());
    b.run(&reload);
    lab.write("lnet.conf", "");
    b.fails(2, 10, "no longer holds", &reload);
}

fn metrics_follow_the_node_and_satisfy_promtool(lab: &Lab) {
    let (a, b) = lab.pair();
    let scrape = || a.run("curl -sSf --noproxy * --max-time 20 http://10.77.0.2:9988/metrics");
    let shows = |line| scrape().lines().any(|it| it == line);
    lab.write("node.conf", "options lnet networks=tcp(ens2) routes=\"tcp1 10.77.0.1@tcp\"\n");
    lab.write("router.conf", "options lnet networks=tcp(ens2),tcp1(lo) forwarding=enabled\n");

    b.user().serve("lnet serve --config node.conf --metrics 10.77.0.2:9988");
    within(60, || shows(r#"lnet_route_up{net="tcp1",gateway="10.77.0.1@tcp"} 0.0"#));
    within(60, || shows("lnet_paths_unhealthy 1.0"));
    a.serve("lnet serve --config router.conf");
    within(60, || shows(r#"lnet_route_up{net="tcp1",gateway="10.77.0.1@tcp"} 1.0"#));
    within(60, || shows(r#"lnet_peer_health_ratio{peer="10.77.0.1@tcp",nid="10.77.0.2@tcp"} 1.0"#));

    let writes = "--test write --size 1M --duration 200ms --warm-up 0";
    let report = a.json(format!("lnet selftest --to 10.77.0.2@tcp {writes}"));
    let page = scrape();
    a.feed(&page, "promtool check metrics");
    page.must_have(r#"^lnet_ni_up\{nid="10.77.0.2@tcp",net="tcp",interface="ens2"\} 1.0$"#);
    let received: f64 = page.capture(r"^lnet_ni_received_bytes_total\S* (\S+)").parse().unwrap();
    assert!(report["runs"][0]["bytes"].number() <= received);
    // The client's PID, which is new with every run, made no series.
    assert_eq!(page.count("^lnet_peer_health_ratio"), 1);
    let refusal = "cannot serve metrics at 10.77.0.2:9988";
    b.fails(1, 10, refusal, "lnet serve --metrics 10.77.0.2:9988");
}

fn the_unit_is_valid(lab: &Lab) {
    let unit = unit().replace("/usr/local/bin/lnet", lab.program("lnet").to_str().unwrap());
    lab.write("lnet-serve.service", unit);
    // It only warns of a setting that it does not know.
    let verdict =
        lab.host("a").merged().run("systemd-analyze verify --man=no ./lnet-serve.service");
    verdict.must_lack("lnet-serve");
}

/// The server has only the unit's capabilities.
fn notifies(lab: &Lab, socket_name: fn(&Lab) -> String) {
    let (a, b) = lab.pair();
    let name = socket_name(lab);
    let address = match name.strip_prefix('@') {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&name),
    };
    let manager = b.enter(|| UnixDatagram::bind_addr(&address?)).unwrap();
    manager.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    let hears = |word: &str| {
        let mut buffer = [0; 4096];
        within(20, || {
            let length = manager.recv(&mut buffer).expect(word);
            String::from_utf8_lossy(&buffer[..length]).contains(word)
        });
    };

    let capability = unit().capture("^CapabilityBoundingSet=CAP_(.*)").to_lowercase();
    let server = b
        .env("NOTIFY_SOCKET", &name)
        .under(format!("setpriv --no-new-privs --bounding-set -all,+{capability}"))
        .serve("lnet serve --pid 12345");
    hears("READY=1");
    a.run("lnet ping 12345-10.77.0.2@tcp");
    b.run("lnet net show");
    server.stop();
    hears("STOPPING=1");
}
