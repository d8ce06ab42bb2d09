//! Saved results, their comparison and their explanations, on a link that is held to a known rate.
//! The rates are so low that a busy CPU does not move them.

use crate::{Test, fixture::*};

pub(crate) fn tests() -> Vec<Test> {
    vec![
        test!(a_halved_link_is_flagged_and_the_same_one_is_not).alone(),
        test!(a_bare_socket_meets_the_same_limit).alone(),
        test!(a_peers_name_stays_text),
        test!(a_filtered_raw_port_costs_only_the_raw_figure),
        test!(loss_is_named_with_its_counter).alone(),
    ]
}

const SELFTEST: &str = "lnet selftest --to 10.77.0.2@tcp --test write --size 256K --timeout 60s";
const MEASURED: &str = "--duration 3s --warm-up 300ms";

fn shape(host: &Host, rate: &str) {
    host.shape("ens2", rate, "burst 256k limit 16m");
}

fn a_halved_link_is_flagged_and_the_same_one_is_not(lab: &Lab) {
    let (a, b) = lab.pair();
    let measure = |name| a.run(format!("{SELFTEST} {MEASURED} --save {name}"));
    b.serve("lnet serve");
    shape(&a, "200mbit");
    measure("first");
    measure("again");
    let same = a.json("lnet compare first again");
    assert_eq!(same["regression"], false);
    assert_eq!(same["runs"].each("outcome"), json!(["same"]));
    assert_eq!(same["settings"], json!([]));

    shape(&a, "100mbit");
    b.sysctl("ipv4.tcp_mtu_probing", 1);
    measure("halved");
    let worse = a.json_with_status(1, "lnet compare first halved");
    assert_eq!(worse["regression"], true);
    assert_eq!(worse["runs"][0]["outcome"], "worse");
    assert!((worse["runs"][0]["change"].number() + 0.5).abs() < 0.15);
    assert_eq!(worse["settings"].each("name"), json!(["net.ipv4.tcp_mtu_probing"]));
    assert_eq!(worse["settings"][0]["b"], "1");
    worse["settings"][0]["of"].text().must_have("^server( |$)");
    assert_eq!(a.json("lnet compare halved first")["runs"][0]["outcome"], "better");
}

fn a_bare_socket_meets_the_same_limit(lab: &Lab) {
    let (a, b) = lab.pair();
    b.user().serve("lnet serve");
    shape(&a, "100mbit");
    let report = a.json(format!("{SELFTEST} {MEASURED} --save raw --raw"));
    let run = &report["runs"][0];
    for flow in [run, &report["raw"][0]] {
        let rate = flow["bytes"].number() * 8.0 / flow["seconds"].number();
        assert!(70e6 < rate && rate < 105e6, "{rate} b/s");
    }
    assert!(run["ceiling"].is_null());
    run["no_ceiling"].text().must_have("ens2 is virtual");
    assert_eq!(run["limit"]["kind"], "link");

    let hosts = &report["hosts"];
    assert_eq!(hosts.each("role"), json!(["client", "server"]));
    assert_eq!(hosts.each("nids"), json!([["10.77.0.1@tcp"], ["10.77.0.2@tcp"]]));
    assert_eq!(hosts.each("settings").each("ens2.mtu"), json!(["9000", "9000"]));
    assert_eq!(b.run("ss -Htln 'sport != 9880'"), "");
}

fn a_peers_name_stays_text(lab: &Lab) {
    let (a, b) = lab.pair();
    b.feed("<b>\x1b[2J", "tee /proc/sys/kernel/hostname");
    b.serve("lnet serve");
    a.run(format!("{SELFTEST} --duration 200ms --html page"));
    let page = lab.read("page");
    assert!(page.contains(r"&#60;b&#62;\u{1b}[2J"));
    assert!(!page.contains('\x1b'));
}

fn a_filtered_raw_port_costs_only_the_raw_figure(lab: &Lab) {
    let (a, b) = lab.pair();
    b.serve("lnet serve");
    b.filter("tcp dport != 988 tcp flags syn reject with tcp reset");
    let report = a.json(format!("{SELFTEST} --duration 200ms --raw"));
    all_clean(&report);
    assert_eq!(report["raw"], json!([]));
    let warnings = report["warnings"].list();
    assert!(warnings.iter().any(|warning| warning.text().has("no raw figure.*ephemeral ports")));
}

fn loss_is_named_with_its_counter(lab: &Lab) {
    let (a, b) = lab.pair();
    b.serve("lnet serve");
    shape(&a, "100mbit");
    b.filter("ip length > 2000 numgen inc mod 12 == 0 drop");
    let run = &a.json(format!("{SELFTEST} --duration 1s"))["runs"][0];
    assert_eq!(run["limit"]["kind"], "loss");
    let counters = run["counters"].list();
    assert!(counters.iter().any(|it| it["role"] == "client" && it["name"] == "tcp.RetransSegs"));
}
