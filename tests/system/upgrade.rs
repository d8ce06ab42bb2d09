//! An upgrade of a stripefs store, one process at a time and under load, to a build with a field
//! added to a request and to a reply.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use crate::{
    Test,
    fixture::{store::Store, *},
};

pub(crate) fn tests() -> Vec<Test> {
    vec![test!(no_call_fails_during_an_upgrade).alone().needs(&["rustc"])]
}

/// How the next build's source differs: a file, some text in it, and what takes that text's place.
/// The next build prints the new fields as they arrive.
const EDITS: [(&str, &str, &str); 6] = [
    ("protocol.rs", "struct Write {", "struct Write { #[serde(default)] pub(crate) build: u8,"),
    ("protocol.rs", "struct Stored {", "struct Stored { #[serde(default)] pub(crate) build: u8,"),
    ("client.rs", "Write { id:", "Write { build: 2, id:"),
    ("client.rs", "ensure!(stored.", r#"println!("reply {}", stored.build); ensure!(stored."#),
    ("objects.rs", "Stored { copies:", "Stored { build: 2, copies:"),
    ("objects.rs", "let mut relay", r#"println!("request {}", request.build); let mut relay"#),
];

const LIBRARIES: &str = "anyhow clap crc32fast futures_util lnet serde serde_json tempfile tokio \
    tracing tracing_subscriber uuid";

fn no_call_fails_during_an_upgrade(lab: &Lab) {
    let next = compile_the_next_build(lab);
    let mut store = Store::new(lab);
    let hosts = [store.host.clone(), store.host.preferring(&next)];
    let round_trips = [AtomicUsize::new(0), AtomicUsize::new(0)];
    let (printed, errors) = (Mutex::new(String::new()), Mutex::new(String::new()));

    let round_trip = |&(name, build): &(&str, usize), _| {
        for command in ["stripefs put sample NAME", "stripefs get NAME NAME", "cmp sample NAME"] {
            let process = hosts[build].finish(command.replace("NAME", name));
            printed.lock().unwrap().push_str(&process.output());
            if process.wait() != 0 || !process.errors().is_empty() {
                errors.lock().unwrap().push_str(&process.to_string());
            }
        }
        round_trips[build].fetch_add(1, Relaxed);
    };
    let both_builds_go_on = || {
        for count in &round_trips {
            let goal = count.load(Relaxed) + 3;
            within(240, || count.load(Relaxed) >= goal);
        }
    };
    repeat_during(&[("old1", 0), ("new1", 1), ("old2", 0), ("new2", 1)], round_trip, || {
        for index in [1, 0, 2, 3] {
            both_builds_go_on();
            store.servers[index].stop();
            store.servers[index] = store::serve(lab, &hosts[1], index, "");
        }
        both_builds_go_on();
    });
    assert_eq!(errors.into_inner().unwrap(), "");

    // Each field has arrived from both builds: as its default from the old one.
    let mut printed = printed.into_inner().unwrap();
    printed.extend(store.servers.iter().map(Process::output));
    let is_field = |line: &&str| line.starts_with("request ") || line.starts_with("reply ");
    let fields: BTreeSet<_> = printed.lines().filter(is_field).collect();
    assert_eq!(fields, ["reply 0", "reply 2", "request 0", "request 2"].into());
    store.stop();
}

/// Returns its folder. It is linked to the libraries that `cargo test --workspace` builds.
fn compile_the_next_build(lab: &Lab) -> PathBuf {
    let folder = lab.make_folder("next");
    for file in entries(project("examples/stripefs")) {
        fs::copy(&file, folder.join(file.file_name().unwrap())).unwrap();
    }
    for (file, old, new) in EDITS {
        let source = fs::read_to_string(folder.join(file)).unwrap();
        assert!(source.contains(old), "{file} lacks `{old}`");
        fs::write(folder.join(file), source.replace(old, new)).unwrap();
    }

    let messages = cargo(&["test", "--workspace", "--no-run"]);
    let mut libraries = BTreeMap::new();
    for message in &messages {
        if message["target"]["kind"] == json!(["lib"]) && message["profile"]["test"] == false {
            let file = Path::new(message["filenames"][0].text());
            libraries.entry(message["target"]["name"].text()).or_insert(file);
        }
    }
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition", "2024", "--crate-name", "stripefs", "main.rs"]).current_dir(&folder);
    for name in LIBRARIES.split(' ') {
        rustc.arg(format!("--extern={name}={}", libraries[name].display()));
        rustc.arg(format!("-Ldependency={}", libraries[name].parent().unwrap().display()));
    }
    let output = rustc.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    folder
}
