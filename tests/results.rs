//! Saving the results of a selftest or a survey, showing them again, and comparing them.
#![cfg(feature = "cli")]

use std::{
    fs,
    os::unix::fs::symlink,
    process::{Command, Output},
};

use serde_json::{Value, json};
use tempfile::TempDir;

/// Saved by the first release, between two emulated hosts. It must always be readable: never edit it.
const VERSION_1: &str = include_str!("results/version-1.json");
/// Printed by the first release, for four hosts of which one is slow and one is down. Never edit it.
const SURVEY_VERSION_1: &str = include_str!("results/survey-version-1.json");

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// Standard output and standard error.
    fn lnet(&self, arguments: &str, status: i32) -> (String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lnet"));
        command.args(arguments.split(' ')).env_remove("LNET_CONFIG").current_dir(self.0.path());
        let Output { status: actual, stdout, stderr } = command.output().unwrap();
        let texts = (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap());
        assert_eq!(actual.code(), Some(status), "{arguments}: {texts:?}");
        texts
    }

    fn json(&self, arguments: &str, status: i32) -> Value {
        serde_json::from_str(&self.lnet(&format!("{arguments} --json"), status).0).unwrap()
    }
}

/// The sample's first run alone, at this rate, with slices that alternate by `swing` around it.
fn saved(ops_per_s: f64, swing: f64) -> Value {
    let mut report: Value = serde_json::from_str(VERSION_1).unwrap();
    let mut run = report["runs"][0].take();
    let slices = [1.0 - swing, 1.0 + swing].repeat(5).into_iter().map(|share| share * ops_per_s);
    (run["ops_per_s"], run["slices_ops_per_s"]) = (ops_per_s.into(), slices.collect());
    (report["runs"], report["raw"]) = (json!([run]), json!([]));
    report
}

fn with(mut report: Value, pointer: &str, value: Value) -> Value {
    *report.pointer_mut(pointer).unwrap() = value;
    report
}

fn pair(a: &Value, b: &Value) -> Folder {
    let folder = Folder::new();
    folder.write("a", a.to_string());
    folder.write("b", b.to_string());
    folder
}

fn column(document: &Value, list: &str, keys: &[&str]) -> Value {
    let pick = |item: &Value| keys.iter().map(|&key| item[key].clone()).collect::<Value>();
    document[list].as_array().unwrap().iter().map(pick).collect()
}

#[test]
fn a_version_1_file_still_opens() {
    let folder = Folder::new();
    folder.write("a", VERSION_1);
    let later = VERSION_1.replacen(r#""ens2.mtu": "9000""#, r#""ens2.mtu": "1500""#, 1);
    folder.write("b", format!("\u{feff}{}", later.replacen('{', r#"{"added_later": 1,"#, 1)));
    let comparison = folder.json("compare a b", 0);
    assert_eq!(
        column(&comparison, "runs", &["net", "raw", "test", "outcome"]),
        json!([
            ["o2ib", false, "write", "same"],
            ["tcp", false, "write", "same"],
            ["o2ib", true, "write", "same"],
            ["tcp", true, "write", "same"],
            ["o2ib", false, "ping", "same"],
            ["tcp", false, "ping", "same"],
        ])
    );
    let stored: Value = serde_json::from_str(VERSION_1).unwrap();
    assert_eq!(comparison["runs"][0]["a"]["concurrency"], stored["runs"][0]["concurrency"]);
    assert!(comparison["runs"][0]["a"]["spread"].as_f64().unwrap() > 0.0);
    let change = json!([{"of": "client node1", "name": "ens2.mtu", "a": "9000", "b": "1500"}]);
    assert_eq!(comparison["settings"], change);
}

/// Every value of `old` is in `new`, in the same place.
fn holds(new: &Value, old: &Value) -> bool {
    match old {
        Value::Object(fields) => fields.iter().all(|(key, old)| holds(&new[key], old)),
        Value::Array(items) => items.iter().enumerate().all(|(index, old)| holds(&new[index], old)),
        _ => new == old,
    }
}

#[test]
fn report_shows_the_whole_of_a_version_1_file() {
    for (text, words) in [(VERSION_1, "soft-RoCE"), (SURVEY_VERSION_1, "slow: 10.77.1.3@tcp")] {
        let folder = Folder::new();
        folder.write("a", text);
        assert!(holds(&folder.json("report a", 0), &serde_json::from_str(text).unwrap()));
        let (shown, _) = folder.lnet("report a --html page", 0);
        assert!(shown.contains(words), "{shown}");
        assert!(!shown.contains("verified"), "that release verified nothing: {shown}");
        assert!(folder.read("page").contains("<svg"));
        assert!(folder.lnet("report a --html a", 2).1.contains("/a twice"));
        assert_eq!(folder.read("a"), text);
    }
}

#[test]
fn two_surveys_are_compared_node_by_node() {
    let survey: Value = serde_json::from_str(SURVEY_VERSION_1).unwrap();
    assert!(pair(&survey, &survey).lnet("compare a b", 0).0.ends_with("0 of 4 nodes changed.\n"));
    let half = json!(survey["nodes"][1]["send"].as_f64().unwrap() / 2.0);
    let mut suspect = survey.clone();
    suspect["nodes"][1]["causes"] = json!(["mtu"]);
    for (later, outcome) in [
        (with(survey.clone(), "/nodes/1/send", half), "worse"),
        (with(survey.clone(), "/nodes/1/status", json!("down")), "failed"),
        (suspect, "worse"),
    ] {
        let outcomes = column(&pair(&survey, &later).json("compare a b", 1), "nodes", &["outcome"]);
        assert_eq!(outcomes, json!([["same"], [outcome], ["same"], ["same"]]));
        let back = pair(&later, &survey).json("compare a b", 0);
        assert_eq!(back["nodes"][1]["outcome"], "better");
    }
    let reads = with(survey.clone(), "/test", json!("read"));
    assert!(pair(&survey, &reads).lnet("compare a b", 2).1.contains("measured different things"));
    assert!(pair(&survey, &saved(1.0, 0.0)).lnet("compare a b", 2).1.contains("survey"));
}

#[test]
fn a_change_counts_only_beyond_the_noise_and_the_tolerance() {
    for (later, swing, options, outcome, status) in [
        (80.0, 0.01, "", "worse", 1),
        (80.0, 0.10, "", "same", 0),
        (50.0, 0.10, "", "worse", 1),
        (96.0, 0.00, "", "same", 0),
        (96.0, 0.00, " --tolerance 2%", "worse", 1),
        (125.0, 0.01, "", "better", 0),
    ] {
        let folder = pair(&saved(100.0, swing), &saved(later, swing));
        let comparison = folder.json(&format!("compare a b{options}"), status);
        assert_eq!(comparison["runs"][0]["outcome"], outcome, "{later} {swing}");
        assert_eq!(comparison["regression"], status == 1);
    }
    let ping = |rate| with(saved(rate, 0.01), "/runs/0/test", json!("ping"));
    pair(&ping(100.0), &ping(70.0)).lnet("compare a b", 0);
    pair(&ping(100.0), &ping(50.0)).lnet("compare a b", 1);
    let (_, warnings) = pair(&saved(100.0, 0.4), &saved(60.0, 0.4)).lnet("compare a b", 0);
    assert!(warnings.contains("varied too much"), "{warnings}");
}

#[test]
fn a_network_that_has_stopped_working_is_a_regression() {
    let sound = saved(100.0, 0.0);
    let empty = with(sound.clone(), "/runs", json!([]));
    for broken in [
        with(sound.clone(), "/runs/0/errors", json!(1)),
        with(empty.clone(), "/failures", json!([{"net": "o2ib", "reason": "no answer"}])),
        with(empty.clone(), "/skipped", json!([{"driver": "o2ib", "reason": "no device"}])),
    ] {
        assert_eq!(pair(&sound, &broken).json("compare a b", 1)["runs"][0]["outcome"], "failed");
    }
    assert!(pair(&sound, &empty).lnet("compare a b", 2).1.contains("no run in common"));
}

#[test]
fn a_result_that_lacks_runs_of_the_baseline_does_not_pass() {
    let whole: Value = serde_json::from_str(VERSION_1).unwrap();
    let part = with(whole.clone(), "/runs", json!([whole["runs"][0]]));
    let (text, _) = pair(&whole, &part).lnet("compare a b", 1);
    assert!(text.ends_with("Regression: 3 within noise, 3 missing from B.\n"), "{text}");
    pair(&part, &whole).lnet("compare a b", 0);
    pair(&whole, &with(whole.clone(), "/raw", json!([]))).lnet("compare a b", 0);
}

#[test]
fn another_concurrency_is_a_setting_unless_it_is_part_of_a_sweep() {
    let one = with(saved(100.0, 0.0), "/runs/0/concurrency", json!(8));
    let other = with(one.clone(), "/runs/0/concurrency", json!(6));
    let comparison = pair(&one, &other).json("compare a b", 0);
    assert_eq!(
        column(&comparison, "settings", &["name", "a", "b"]),
        json!([["concurrency", "8", "6"]])
    );
    let sweep = with(one.clone(), "/runs", json!([other["runs"][0], one["runs"][0]]));
    let comparison = pair(&one, &sweep).json("compare a b", 0);
    assert_eq!(column(&comparison, "runs", &["outcome"]), json!([["same"], ["only_b"]]));
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    let folder = Folder::new();
    folder.write("a", VERSION_1);
    for (text, fault) in [
        (String::new(), "b is empty or cut short"),
        (VERSION_1[..900].into(), "b is empty or cut short"),
        ("driver,net\n".into(), "b is not a saved selftest"),
        (r#"{"version": 1}"#.into(), "missing field `runs`"),
        (r#"{"version": 2, "runs": 5}"#.into(), "b has version 2 of the format"),
        (saved(-1.0, 0.0).to_string(), "holds the impossible rate -1e0"),
    ] {
        folder.write("b", text);
        let (_, error) = folder.lnet("compare a b", 2);
        assert!(error.contains(fault), "{error}");
    }
    assert!(folder.lnet("compare absent a", 2).1.contains("absent cannot be read"));
    assert!(folder.lnet("compare a a --csv a", 2).1.contains("/a twice"));
    assert_eq!(folder.read("a"), VERSION_1);
}

#[test]
fn names_stay_text_in_a_comparison() {
    let name = json!("=cmd()\u{1b}[2J");
    let a = with(saved(100.0, 0.0), "/runs/0/net", name.clone());
    let mut b = a.clone();
    for pointer in ["/hosts/1/name", "/hosts/1/settings/kernel", "/started"] {
        b = with(b, pointer, name.clone());
    }
    let folder = pair(&a, &with(b, "/warnings", json!([name])));
    let (text, warnings) = folder.lnet("compare a b --csv c", 0);
    let csv = folder.read("c");
    for output in [&text, &warnings, &csv] {
        assert!(output.contains(r"=cmd()\u{1b}[2J") && !output.contains('\u{1b}'), "{output}");
    }
    assert!(csv.matches(",'=cmd()").count() == 3 && !csv.contains(",="), "{csv}");
}

#[test]
fn a_sweep_is_saved_in_every_layout() {
    let folder = Folder::new();
    folder.write("old", "earlier results");
    symlink("old", folder.0.path().join("link")).unwrap();
    let selftest = "selftest --networks tcp(lo) --sweep --test read --duration 20ms --timeout 60s";
    let printed = folder.json(&format!("{selftest} --raw --save link --csv c --html h"), 0);
    assert_eq!(serde_json::from_str::<Value>(&folder.read("old")).unwrap(), printed);
    assert_eq!(fs::read_dir(folder.0.path()).unwrap().count(), 4);

    let sizes = [4, 16, 64, 256, 1024].map(|kib| kib << 10);
    let grid = sizes.iter().flat_map(|size| [1, 4, 16, 64].map(|count| json!([size, count])));
    assert_eq!(column(&printed, "runs", &["size", "concurrency"]), grid.collect::<Value>());
    assert_eq!(column(&printed, "raw", &["size"]), json!(sizes.map(|size| [size])));
    assert_eq!(printed["runs"][0]["no_ceiling"], "loopback traffic crosses no link");
    assert_eq!(column(&printed, "hosts", &["role"]), json!([["client"], ["server"]]));
    assert_eq!(printed["hosts"][1]["settings"]["tcp.nagle"], "false");
    assert!(printed["hosts"][1]["findings"][0]["id"].is_string());

    let csv = folder.read("c");
    assert!(
        csv.starts_with("driver,net,layer,test,size,concurrency,") && csv.lines().count() == 26
    );
    assert!(
        csv.contains("\ntcp,tcp,lnet,read,65536,16,") && csv.contains("\ntcp,tcp,raw,read,4096,1,")
    );
    assert!(folder.read("h").contains("Reads of 1 MiB"));
    assert!(folder.lnet("compare old link", 0).0.ends_with("No regression: 25 within noise.\n"));
}

#[test]
fn csv_on_standard_output_still_says_what_was_skipped() {
    let command = "selftest --networks tcp(lo) --test ping --duration 20ms --csv";
    let (csv, notes) = Folder::new().lnet(command, 0);
    assert!(csv.lines().count() == 2 && notes.contains("skipped o2ib: "), "{csv}{notes}");
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_the_runs() {
    for (options, fault) in [
        ("--save absent/file", "cannot write absent/file"),
        ("--html .", "cannot write ."),
        ("--save x --csv ./x", "/x twice"),
        ("--json --csv", "would use standard output twice"),
    ] {
        let command = format!("selftest --networks tcp(lo) --duration 1h {options}");
        let (_, error) = Folder::new().lnet(&command, 2);
        assert!(error.contains(fault), "{error}");
    }
}
