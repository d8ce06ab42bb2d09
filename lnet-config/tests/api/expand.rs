use lnet_config::expand_nids;

use crate::assert_mentions;

#[test]
fn ranges_expand_in_order() {
    for (list, expected) in [
        ("10.0.0.1@tcp", "10.0.0.1@tcp"),
        (
            "10.0.0.[1-8/3]@o2ib,node[09-10]@tcp",
            "10.0.0.1@o2ib 10.0.0.4@o2ib 10.0.0.7@o2ib node09@tcp node10@tcp",
        ),
        ("7001-10.0.0.[1, 2]@tcp", "7001-10.0.0.1@tcp 7001-10.0.0.2@tcp"),
        ("r[1-2]n[0,10]", "r1n0 r1n10 r2n0 r2n10"),
        (" a,  b\tfd00::1@tcp\n", "a b fd00::1@tcp"),
        ("n[4294967294-4294967295]", "n4294967294 n4294967295"),
    ] {
        assert_eq!(expand_nids(list).unwrap().join(" "), expected);
    }
}

#[test]
fn mistakes_are_named() {
    for (list, words) in [
        (" , ", "empty"),
        ("10.0.0.[1-8@tcp", "not closed"),
        ("10.0.0.[8-1]@tcp", "backwards"),
        ("10.0.0.[1-8/0]@tcp", "step of 0"),
        ("10.0.0.[]@tcp", "a number is missing"),
        ("10.0.0.*@tcp", "write a range"),
        ("[fd00::1]@tcp", "without brackets"),
        ("n[1-1000000],one-more", "`one-more` takes the list past a million"),
        (&"[4000000000]".repeat(31), "too long for a NID"),
        ("[0-4294967295][0-4294967295][0-4294967295]", "million"),
    ] {
        assert_mentions(&expand_nids(list).unwrap_err().to_string(), words);
    }
}
