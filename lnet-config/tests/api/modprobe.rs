use std::time::Duration;

use lnet_config::Accept;

use crate::{assert_mentions, nids, parse, refusal, warnings};

const BOTH: &str = "10.2.0.5@o2ib 192.168.0.5@tcp";

#[test]
fn spellings_that_the_kernel_reads_give_no_warning() {
    for text in [
        "options lnet networks=o2ib(ens2),tcp(eth0)",
        "options lnet \"networks=o2ib0(ens2),tcp0(eth0)\"\n",
        "options lnet networks=\\\"o2ib(ens2),tcp(eth0)\\\"",
        "options\tlnet\tnetworks=\"o2ib(ens2), tcp(eth0)\"\r\n",
        "options lnet \\\n  networks=o2ib(ens2),\\\ntcp(eth0) accept-port=0x3dc",
        "\u{feff}# it’s “fine”\noptions lnet networks=o2ib(ens2),tcp(eth0),lo",
        "options lnet ip2nets=\"o2ib(ens2) 10.2.*.* # Bob's rack; tcp(eth0) 1.1.1.1 192.168.0.[1-9/2]\"",
        "options other a='b \\ \noptions lnet networks=o2ib(ens2),tcp(eth0)",
        "options lnet networks=o2ib(ens2),tcp(eth0)\noptions lnet networks=\"o2ib(ens2),tcp(eth0)\"",
    ] {
        let config = parse(text);
        assert_eq!(nids(&config), BOTH, "{text}");
        assert_eq!(warnings(&config), "", "{text}");
    }
}

#[test]
fn spellings_that_the_kernel_misreads_are_understood_with_a_warning() {
    for (text, words) in [
        ("options lnet networks='o2ib(ens2),tcp(eth0)'", "single quotes"),
        ("options lnet \"networks='o2ib(ens2),tcp(eth0)'\"", "single quotes"),
        ("options lnet networks=“o2ib(ens2),tcp(eth0)”", "curly quotes"),
        ("options\u{a0}lnet networks=o2ib(ens2),tcp(eth0)", "non-breaking"),
        ("options lnet net\u{200b}works=o2ib(ens2),tcp(eth0)", "invisible"),
        ("\u{feff}options lnet networks=o2ib(ens2),tcp(eth0)", "byte-order mark"),
        ("Options LNet networks=o2ib(ens2),tcp(eth0)", "capitals"),
        ("options lnet NETWORKS=o2ib(ens2),tcp(eth0)", "capitals"),
        ("options lnet networks=O2IB(ens2),TCP(eth0)", "capitals"),
        ("options lnet networks = o2ib(ens2), tcp (eth0)", "remove the space"),
        ("options lnet \\\r\n networks=o2ib(ens2),tcp(eth0)", "CRLF"),
        ("options lnet \\ \n networks=o2ib(ens2),tcp(eth0)", "spaces after"),
        ("# old Mac\roptions lnet networks=o2ib(ens2),tcp(eth0)\r", "bare CR"),
        ("options lnet networks=o2ib(ens2),tcp(eth0) # was networks=tcp", "comment"),
        ("options lnet \\\n# networks=tcp \\\n networks=o2ib(ens2),tcp(eth0)", "comment"),
        ("options lnet ip2nets=\"o2ib(ens2),tcp(eth0) 10.2.0.[1–9]\"", "dash"),
    ] {
        let config = parse(text);
        assert_eq!(nids(&config), BOTH, "{text}");
        assert_mentions(&warnings(&config), words);
    }
}

#[test]
fn what_has_no_effect_is_reported() {
    for (text, words) in [
        ("options ko2iblnd ntx=2048", "test:1: `ntx` has no meaning outside the kernel"),
        ("\noptions lnet auto_down=0", "test:2: `auto_down` has no effect"),
        ("options lnet networks=tcp(eth0[0])[0-1]", "CPT lists"),
        ("options lnet networks=\"\"", "is empty"),
        ("options ko2iblnd-opa peer_credits=128", "alias"),
        ("# see C:\\\noptions lnet networks=o2ib", "test:2: this line has no effect"),
        ("install lnet modprobe -i lnet networks=o2ib", "commands are not run"),
        ("include /etc/more.conf", "not followed"),
        (
            "options lnet ip2nets=\"tcp 10.*.*.* # old \\\n o2ib 10.*.*.*\"",
            "runs on to the next `;`",
        ),
    ] {
        assert_mentions(&warnings(&parse(text)), words);
    }
}

#[test]
fn values_reach_their_settings() {
    let config = parse(
        "options lnet accept=all lnet_transaction_timeout=120 lnet_peer_discovery_disabled=1\n\
         options ksocklnd keepalive=0 nagle=0 tos=0 sock_timeout=0 conns_per_peer=0 tx_buffer_size=4194304",
    );
    assert_eq!(config.lnet().accept, Some(Accept::All));
    assert_eq!(config.lnet().transaction_timeout, Some(Duration::from_secs(120)));
    assert_eq!(config.lnet().discovery_disabled, Some(true));
    let tcp = config.tcp();
    assert_eq!((tcp.keepalive, tcp.nagle, tcp.tos), (Some(Duration::ZERO), Some(false), Some(0)));
    assert_eq!((tcp.sock_timeout, tcp.conns_per_peer), (None, None));
    assert_eq!(tcp.tx_buffer_size, Some(4 << 20));
    assert_eq!(config.o2ib(), &Default::default());
    assert_eq!(warnings(&config), "");
}

#[test]
fn values_that_the_kernel_refuses_come_with_its_spelling() {
    let config = parse("options ksocklnd nagle=on rx_buffer_size=4M\noptions lnet accept=All");
    assert_eq!((config.tcp().nagle, config.tcp().rx_buffer_size), (Some(true), Some(4 << 20)));
    for spelling in ["`nagle=1`", "`rx_buffer_size=4194304`", "`accept=all`"] {
        assert_mentions(&warnings(&config), spelling);
    }
}

#[test]
fn credits_are_adjusted_as_the_kernel_does() {
    for (options, depth, high_water, words) in [
        ("peer_credits=256", 255, None, "is 255 and not 256"),
        ("peer_credits=4", 8, None, "is 8 and not 4"),
        ("peer_credits=64 credits=32", 32, None, "cannot exceed `credits`"),
        ("peer_credits=32 peer_credits_hiw=32", 32, Some(31), "is 31 and not 32"),
        ("peer_credits=32 peer_credits_hiw=4", 32, Some(16), "is 16 and not 4"),
    ] {
        let config = parse(&format!("options ko2iblnd {options}"));
        assert_eq!(
            (config.o2ib().peer_credits, config.o2ib().peer_credits_hiw),
            (Some(depth), high_water)
        );
        assert_mentions(&warnings(&config), words);
    }
}

#[test]
fn mistakes_come_with_a_fix() {
    for (text, words) in [
        ("option lnet networks=tcp", "did you mean `options`?"),
        ("options lent networks=tcp", "did you mean `options lnet`?"),
        ("options lustre networks=tcp", "did you mean `options lnet`?"),
        ("options o2iblnd tos=106", "did you mean `options ko2iblnd`?"),
        ("options networks=tcp", "name the module first"),
        ("options lnet accept=all\n  networks=tcp", "end the line before it with `\\`"),
        ("options lnet accept=all \\\noptions lnet networks=tcp", "remove any `\\`"),
        ("options lnet networks=\"tcp", "quote is not closed"),
        ("options lnet networks", "give it a value"),
        ("options lnet ip2nets=tcp 10.*.*.*", "put double quotes"),
        ("options lnet ib_mtu=1024", "move it to `options ko2iblnd`"),
        ("options lnet retry_count=3", "did you mean `lnet_retry_count`?"),
        ("options ko2iblnd peercredits_hiw=4", "did you mean `peer_credits_hiw`?"),
        ("options lnet workers=4", "in a TOML file"),
        ("options lnet accept=secur", "did you mean `secure`?"),
        ("options lnet accept_port=65536", "from 1 to 65535"),
        ("options lnet accept_port=", "has no value"),
        ("options ko2iblnd tos=0106", "octal"),
        ("options ko2iblnd ib_mtu=1500", "256, 512, 1024"),
        ("options ko2iblnd ntx=many", "whole number"),
        ("options lnet networks=tcp(eth0", "add the missing `)`"),
        ("options lnet networks=tcp(eth0)o2ib(ib0)", "expected a comma"),
        ("options lnet networks=tcp(eth0) o2ib(ib0)", "put commas"),
        ("options lnet networks=\"tcp(eth0 eth1)\"", "commas between names"),
        ("options lnet networks=tcp()", "remove the parentheses"),
        ("options lnet networks=tcp(eth0),tcp0(eth0)", "listed twice"),
        ("options lnet networks=10.0.0.1@tcp", "the NID follows"),
        ("options lnet networks=lo", "`tcp(lo)`"),
        ("options lnet ip2nets=tcp", "no address pattern"),
        ("options lnet ip2nets=\"tcp 10.1.4.0/22\"", "`10.1.[4-7].*`"),
        ("options lnet ip2nets=\"tcp 10.1.256.*\"", "up to 255"),
        ("options lnet ip2nets=\"tcp 10.*.*.* o2ib 10.*.*.*\"", "put `;` between"),
        ("options lnet routes=\"o2ib 0 10.0.0.1@tcp\"", "1 to 255"),
        ("options lnet routes=o2ib", "no gateway"),
    ] {
        assert_mentions(&refusal(text), words);
    }
}

#[test]
fn the_caret_finds_its_place_through_quotes_and_continuations() {
    let expected = "\
`02ib1` is not a network
 --> test:3:13
  |
3 |   tcp(eth0),02ib1(ib0)”
  |             ^^^^^
  |
  = fix: did you mean `o2ib1`?";
    let message = refusal("# é\r\noptions lnet networks=“tcp1,\\\r\n  tcp(eth0),02ib1(ib0)”\r\n");
    assert_eq!(message, expected);
}
