//! Keeps the table of parameters true, in the code and in the docs.

use super::kind::Kind;
use super::param::Reason;
use super::table::{DOCS, PARAMS};
use super::{Effect, Param, lnetctl};
use crate::model::Model as Config;

#[test]
fn the_docs_list_every_parameter_as_it_behaves() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md");
    let docs = std::fs::read_to_string(path).unwrap();
    let section = docs.split("\n## ").find(|section| section.starts_with("Parameters")).unwrap();
    // The last column, the meaning, is free prose.
    let documented: Vec<_> = (section.lines().filter(|line| line.starts_with("| `")))
        .map(|line| line.split_inclusive('|').take(6).collect::<String>())
        .collect();
    for (param, documented) in PARAMS.iter().zip(&documented) {
        assert_eq!(*documented, row(param));
    }
    assert_eq!(documented.len(), PARAMS.len());
}

#[test]
fn every_parameter_changes_a_setting_of_its_own_or_warns() {
    let mut outcomes = vec![format!("{:?}", Config::default().settings)];
    for param in PARAMS {
        let text =
            format!("[{}]\n{} = {}", param.module.table_name(), param.name, largest_value(param));
        let config = Config::parse("test.toml", &text).unwrap_or_else(|error| panic!("{error}"));
        match param.effect {
            Effect::Sets(_) => {
                let outcome = format!("{:?}", config.settings);
                let field = format!(
                    " {}: Some(",
                    param.name.trim_start_matches("lnet_peer_").trim_start_matches("lnet_")
                );
                assert!(outcome.contains(&field) && !outcomes.contains(&outcome), "{text}");
                outcomes.push(outcome);
            }
            Effect::Networks | Effect::Ip2nets => assert!(config.names_networks()),
            Effect::DefaultInterface => assert!(config.ipif_name.is_some()),
            Effect::Routes => assert_eq!(config.routes().len(), 1),
            Effect::Forwarding => assert_eq!(config.forwarding, Some(true)),
            Effect::Ignored(_) => {
                assert!(config.warnings()[0].to_string().contains(param.name), "{text}");
            }
        }
    }
}

#[test]
fn no_parameter_is_missing_from_the_docs() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md");
    let docs = std::fs::read_to_string(path).unwrap();
    for (param, meaning) in PARAMS.iter().zip(DOCS) {
        let row = row(param);
        let meaning = meaning.trim_end_matches('.');
        assert!(docs.contains(&row), "docs/configuration.md needs this row:\n{row}{meaning} |");
    }
}

#[test]
fn each_yaml_key_has_one_position_of_its_own() {
    let names = || PARAMS.iter().filter_map(|param| param.yaml);
    for a in names() {
        for b in names().filter(|b| b.section == a.section) {
            assert_eq!(a.key == b.key, a.position == b.position, "{} and {}", a.key, b.key);
        }
    }
}

#[test]
fn each_field_can_hold_its_largest_value() {
    for param in PARAMS.iter().filter(|param| param.field().is_some()) {
        let Kind::Number(range) = param.kind else { continue };
        let (mut settings, largest) = (super::Settings::default(), super::Value::Number(range.max));
        settings.set(param, largest.clone());
        assert_eq!(settings.get(param), Some(largest), "{param:?}");
    }
}

fn row(param: &Param) -> String {
    let effect = match param.effect {
        Effect::Ignored(Reason::KernelOnly) => "kernel only",
        Effect::Ignored(Reason::Unsupported(_)) => "not supported",
        Effect::Ignored(Reason::Obsolete(_)) => "obsolete",
        _ if param.toml_only => "applies, TOML only",
        _ => "applies",
    };
    let yaml = lnetctl::NAMES.iter().find(|name| name.param(param.module) == Some(param));
    let yaml = yaml.map(|name| format!(" `{}: {}`", name.section.key(), name.key));
    let (module, yaml) = (param.module.kernel_name(), yaml.unwrap_or_default());
    format!("| `{module}` | `{}` |{yaml} | {} | {effect} |", param.name, param.kind)
}

fn largest_value(param: &Param) -> String {
    match (param.effect, param.kind) {
        (Effect::Ip2nets, _) => "'tcp 10.*.*.*'".into(),
        (Effect::Routes, _) => "'tcp1 10.0.0.1@tcp'".into(),
        (_, Kind::Text | Kind::Algorithm) => "'tcp'".into(),
        (_, Kind::Switch) => "true".into(),
        (_, Kind::Number(range)) => range.max.to_string(),
        (_, Kind::Time) => "3600".into(),
        (_, Kind::Mtu) => "4096".into(),
        (_, Kind::Word(words)) => format!("'{}'", words[0]),
        (_, Kind::Nids) => "['10.0.0.[1-8]@tcp']".into(),
        (_, Kind::Cpus) => "[8191]".into(),
    }
}
