use lnet_config::NidSet;

#[test]
fn a_set_holds_what_it_names_and_no_more() {
    for (pattern, inside, outside) in [
        ("tcp", "10.0.0.1@tcp0", "10.0.0.1@tcp1"),
        ("O2IB*", "10.0.0.1@o2ib7", "10.0.0.1@tcp"),
        ("o2ib[0-4294967295]", "10.0.0.1@o2ib7", "10.0.0.1@tcp7"),
        ("tcp[1-5/2]", "10.0.0.1@tcp3", "10.0.0.1@tcp2"),
        ("tcp1[0-2]", "10.0.0.1@tcp12", "10.0.0.1@tcp2"),
        ("tcp1[05]", "10.0.0.1@tcp105", "10.0.0.1@tcp15"),
        ("tcp1*", "10.0.0.1@tcp17", "10.0.0.1@tcp7"),
        ("*@tcp1", "fd00::1@tcp1", "10.0.0.1@tcp"),
        ("10.0.0.1@tcp", "10.0.0.1@tcp", "10.0.0.2@tcp"),
        ("10.*.0.[2-8/2]@tcp", "10.9.0.4@tcp", "10.9.0.5@tcp"),
        ("*.*.*.*@tcp", "10.9.0.4@tcp", "fd00::1@tcp"),
        ("10.1.4.0/22@o2ib", "10.1.7.255@o2ib", "10.1.8.0@o2ib"),
        ("0.0.0.0/0@tcp", "200.0.0.1@tcp", "fd00::1@tcp"),
        ("fd00::1@tcp", "fd00::1@tcp", "fd00::2@tcp"),
        ("fd00::/64@tcp", "fd00::2@tcp", "fd00:0:0:1::2@tcp"),
        ("[10-20]@gni", "15@gni", "21@gni"),
    ] {
        let set: NidSet = pattern.parse().unwrap();
        assert!(set.contains(inside.parse().unwrap()), "{pattern}");
        assert!(!set.contains(outside.parse().unwrap()), "{pattern}");
        assert_eq!(set.is_network(), !pattern.contains('@'));
    }
    for wrong in ["", "tcp o2ib", "10.0.0@tcp", "10.0.0.0/33@tcp", "tcp[2-1]", "10.0.0.1"] {
        assert!(wrong.parse::<NidSet>().is_err(), "{wrong}");
    }
}
