//! Whole files: the cases beside these tests, and the examples in `conf/`.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use lnet_config::{Config, Host};
use serde_json::{Value, json};

use crate::{assert_mentions, interface, lines, nids, nids_on, warnings};

fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn strings(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item.as_str().unwrap()).collect()
}

#[test]
fn each_case_gives_what_its_author_meant() {
    let cases = fs::read_to_string(in_crate("tests/cases/cases.json")).unwrap();
    for case in serde_json::from_str::<Vec<Value>>(&cases).unwrap() {
        let file = case["file"].as_str().unwrap();
        let host = Host::new(strings(&case["interfaces"]).into_iter().map(interface));
        let config = Config::load([in_crate("tests/cases").join(file)]);
        if let Some(words) = case.get("error_mentions") {
            let error = config.and_then(|config| config.resolve(&host)).expect_err(file);
            assert!(!error.is_host_fault(), "{error}");
            for word in strings(words).into_iter().chain([file]) {
                assert_mentions(&error.to_string(), word);
            }
            continue;
        }
        let config = config.unwrap_or_else(|error| panic!("{error}"));
        assert_eq!(nids_on(&config, &host), strings(&case["nids"]).join(" "), "{file}");
        let plan = config.plan(&host).unwrap();
        let routes = plan.routes().map(|route| {
            json!({
                "net": route.net().to_string(),
                "gateway": route.gateway().to_string(),
                "hops": route.hops().map_or(-1, i32::from),
                "priority": route.priority(),
            })
        });
        let expected = case["routes"].as_array().unwrap().iter().cloned();
        assert_eq!(routes.collect::<HashSet<_>>(), expected.collect(), "{file}");
        assert_eq!(plan.forwarding(), case["forwarding"], "{file}");
        if let Some(words) = case["warning_mentions"].as_str() {
            assert_mentions(&(warnings(&config) + &lines(plan.warnings())), words);
        }
    }
}

#[test]
fn each_example_resolves_without_a_warning() {
    for (file, expected) in [
        ("infiniband.conf", "10.1.0.5@o2ib"),
        ("laptop.toml", "127.0.0.1@tcp"),
        ("roce.conf", "10.2.0.5@o2ib 10.2.0.5@tcp"),
        ("roce.yaml", "10.2.0.5@o2ib 10.2.0.5@tcp"),
        ("roce.toml", "10.2.0.5@o2ib 10.2.0.5@tcp"),
        ("routed-client.toml", "192.168.0.5@tcp"),
        ("routed-server.conf", "10.1.0.5@o2ib"),
        ("router.toml", "10.1.0.5@o2ib 192.168.0.5@tcp"),
        ("site.conf", "10.1.0.5@o2ib 192.168.0.5@tcp"),
    ] {
        let config = Config::load([in_crate("../conf").join(file)]).unwrap();
        assert_eq!(nids(&config), expected, "{file}");
        assert_eq!(warnings(&config), "");
    }
}

#[test]
fn the_two_roce_examples_say_the_same() {
    let [modprobe, toml] = ["../conf/roce.conf", "../conf/roce.toml"]
        .map(|path| Config::load([in_crate(path)]).unwrap());
    assert_eq!((toml.o2ib().tos, toml.o2ib().ib_mtu), (Some(106), Some(1024)));
    assert_eq!(modprobe.o2ib(), toml.o2ib());
}

#[test]
fn each_config_in_the_docs_resolves_and_has_no_mistake() {
    let docs = fs::read_to_string(in_crate("../docs/configuration.md")).unwrap();
    let blocks = docs.split("```").filter_map(|block| {
        block
            .strip_prefix("conf\n")
            .or(block.strip_prefix("toml\n"))
            .or(block.strip_prefix("yaml\n"))
    });
    let configs: Vec<_> = blocks.map(crate::parse).collect();
    assert!(configs.len() >= 4);
    for config in configs {
        assert_mentions(&nids(&config), "@");
        assert_eq!(warnings(&config), "");
    }
}
