use lnet_config::Plan;

use crate::{assert_mentions, host, lines, parse, warnings};

fn plan(text: &str) -> Plan {
    parse(text).plan(&host()).unwrap()
}

fn routes(plan: &Plan) -> Vec<String> {
    plan.routes().map(|r| format!("{} {}:{}", r.net(), r.gateway(), r.priority())).collect()
}

#[test]
fn routes_that_do_not_apply_are_skipped_and_reported() {
    let plan = plan(
        "options lnet networks=tcp(eth0) \
         routes=\"tcp1 192.168.0.1; tcp1 192.168.0.1:4; tcp 192.168.0.2; tcp2 10.0.0.[1-3]@o2ib\"",
    );
    assert_eq!(routes(&plan), ["tcp1 192.168.0.1@tcp:0"]);
    assert!(!plan.forwarding());
    for words in ["an earlier one", "is on that network", "and 2 more are skipped"] {
        assert_mentions(&lines(plan.warnings()), words);
    }
}

#[test]
fn a_gateway_forwards_unless_told_not_to() {
    let site = "options lnet networks=tcp(eth0),o2ib routes=\"o2ib 192.168.0.[4-5]@tcp\"";
    assert!(plan(site).forwarding());
    assert!(!plan(&format!("{site} forwarding=disabled")).forwarding());
}

#[test]
fn the_last_priority_of_an_entry_applies_to_all_of_it() {
    let text = "options lnet routes=\"o2ib 192.168.0.1@tcp:1 192.168.0.2@tcp:2\"";
    assert_eq!(routes(&plan(text)), ["o2ib 192.168.0.1@tcp:2", "o2ib 192.168.0.2@tcp:2"]);
    assert_mentions(&warnings(&parse(text)), "the last gateway's priority");
}

#[test]
fn removing_what_was_added_gives_the_first_plan() {
    let first = plan("networks = 'tcp(eth0)'\n[[udsp]]\nsrc = 'tcp'\npriority = 1");
    let more = parse(
        "net: [{net type: o2ib, interfaces: {0: ib0, 1: ens2}}]\n\
         route: [{net: tcp1, gateway: 192.168.0.1}]\n\
         peer: [{primary nid: 10.1.0.9@o2ib}, {primary nid: 192.168.0.5}]\n\
         udsp: [{idx: 0, dst: o2ib, priority: 2}]",
    );
    let both = first.with(&more, &host()).unwrap();
    assert_eq!((both.nis().len(), both.routes().len(), both.peers().len()), (3, 1, 1));
    assert_eq!(both.rules().map(|rule| rule.priority()).collect::<Vec<_>>(), [Some(2), Some(1)]);
    let text = |plan: &Plan| plan.export(true).text().to_owned();
    assert_eq!(text(&both.with(&more, &host()).unwrap()), text(&both));
    assert_eq!(text(&both.without(&more).unwrap()), text(&first));
    assert_mentions(&first.without(&more).unwrap_err().to_string(), "no such NI");
}

#[test]
fn a_peer_loses_only_the_nids_that_are_listed() {
    let plan = plan("[[peer]]\nnids = '10.0.0.[1-3]@tcp'");
    let less = plan.without(&parse("[[peer]]\nprimary_nid = '10.0.0.1'\nnids = '10.0.0.[2-3]'"));
    assert_eq!(less.unwrap().peers().next().unwrap().nids().len(), 1);
    let none = plan.without(&parse("[[peer]]\nprimary_nid = '10.0.0.1'"));
    assert_eq!(none.unwrap().peers().len(), 0);
}

#[test]
fn routes_go_with_the_network_of_their_gateway() {
    let plan = plan("options lnet networks=tcp(eth0),o2ib routes=\"tcp1 10.1.0.1@o2ib\"");
    let less = plan.without(&parse("networks = 'o2ib'")).unwrap();
    assert_eq!((less.nis().len(), less.routes().len()), (1, 0));
    assert_mentions(&lines(less.warnings()), "no local network");
}
