//! `examples/stripefs` as separate processes, on loopback.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Mutex,
    thread,
};

use crate::{
    Test,
    fixture::{
        store::{PORT, Store, stripes},
        *,
    },
};

pub(crate) fn tests() -> Vec<Test> {
    vec![
        test!(the_commands_work),
        test!(mistakes_are_named),
        test!(a_large_file_takes_little_memory).alone().needs(&["time"]),
        test!(damage_is_found),
        test!(only_durable_writes_are_acknowledged).needs(&["strace"]),
        test!(a_failed_disk_fails_the_put_wherever_it_is_in_the_chain).needs(&["strace"]),
        test!(a_server_killed_during_a_put_is_named_and_damages_nothing),
        test!(every_acknowledged_file_survives_kills).alone(),
        test!(losing_a_server_under_load_loses_no_file::of_two_replicas(2)).alone(),
        test!(losing_a_server_under_load_loses_no_file::of_three_replicas(3)).alone(),
        test!(a_released_store_opens_whole).needs(&["xz"]),
    ]
}

fn the_commands_work(lab: &Lab) {
    let store = Store::new(lab);
    let host = &store.host;
    for size in [0, 1, 1 << 20, (1 << 20) + 1] {
        store::write_random(lab, "part", size);
        host.run(format!("stripefs put part 'é {size}'"));
        store.returns(&format!("é {size}"), "part");
        host.run(format!("stripefs stat 'é {size}'")).must_have(&format!("^size: {size}$"));
    }
    assert_eq!(store.names(), ["é 0", "é 1", "é 1048576", "é 1048577"]);
    host.run("stripefs put sample 'é 1'");
    store.returns("é 1", "sample");

    for name in store.names() {
        host.run(format!("stripefs rm '{name}'"));
    }
    assert!(store.names().is_empty());
    for index in 0..4 {
        for folder in ["data", "partial"] {
            assert_eq!(entries(folder_of(lab, index, folder)), [] as [PathBuf; 0]);
        }
    }
    store.stop();
}

fn mistakes_are_named(lab: &Lab) {
    let mut store = Store::new(lab);
    let host = store.host.clone();
    let fails = |line: &str, reason: &str| host.fails(1, 60, reason, format!("stripefs {line}"));
    host.run("stripefs put sample file");
    fails("get absent copy", r#"cannot get "absent": No such file"#);
    fails("rm absent", r#"cannot remove "absent": No such file"#);
    fails("put absent name", r#"cannot put "absent": No such file"#);
    fails("put sample ../outside", "cannot be a name");
    host.run("mkfifo pipe");
    fails("put pipe name", "not a regular file");
    fails("get file pipe", "not a regular file");

    store.kill(0);
    fails("ls", &format!("nobody listens.*{PORT}"));
    let objects = format!("serve-objects --port {PORT}");
    fails(&format!("{objects} --directory disk1"), "another server is using it");
    fails(&format!("{objects} --directory absent"), "cannot serve absent: No such file");
    let metadata = format!("serve-metadata --port {PORT} --directory disk0");
    fails(&format!("{metadata} --replicas 3 --objects 127.0.0.1:1"), "3 replicas need as many");
    fails(&format!("{metadata} --objects 127.0.0.1:1,127.0.0.1:1"), "named twice");
    store.start(0, "");
    store.returns("file", "sample");
    store.stop();
}

/// `LARGE_FILE_MIB` sets the file's size. The test takes four times that in `TMPDIR`.
fn a_large_file_takes_little_memory(lab: &Lab) {
    let mib = env::var("LARGE_FILE_MIB").map_or(192, |mib| mib.parse().unwrap());
    let store = Store::new(lab);
    store::write_random(lab, "large", mib << 20);
    let timed = store.host.under("time --format '%M KiB in %e s' --output peak");
    for command in ["put large large", "get large copy"] {
        timed.run(format!("stripefs {command}"));
        let peak = lab.read("peak");
        print!("{} of {mib} MiB: the client's peak was {peak}", &command[..3]);
        assert!(peak.capture(r"^(\d+)").parse::<u64>().unwrap() < 128 * 1024);
    }
    store.host.run("cmp large copy");
    for disk in ["disk1", "disk2", "disk3"] {
        assert!(stripes(lab, disk).len() as u64 >= mib / 3 * 2);
    }
    store.stop();
}

fn damage_is_found(lab: &Lab) {
    let store = Store::new(lab);
    let host = &store.host;
    let overwrite = |file: &Path, offset, bytes: &[u8]| {
        File::options().write(true).open(file).unwrap().write_all_at(bytes, offset).unwrap();
    };
    host.run("stripefs put sample file");
    let all = ["disk1", "disk2", "disk3"].map(|disk| stripes(lab, disk)).concat();
    let copies_of = |stripe| all.iter().filter(|it| it.ends_with(stripe)).collect::<Vec<_>>();
    let copies = copies_of("1");
    assert_eq!(copies.len(), 2);
    let (intact, another) = (fs::read(copies[0]).unwrap(), fs::read(copies_of("2")[0]).unwrap());

    let mut warnings = String::new();
    for copy in &copies {
        fs::write(copy, &another).unwrap();
        warnings += &store.returns("file", "sample");
        fs::write(copy, &intact).unwrap();
    }
    warnings.must_have("another copy was read in place of stripe 1 from");

    fs::remove_file(copies[0]).unwrap();
    fs::write(copies[1], &another).unwrap();
    host.fails(1, 60, "stripe 1 from .* is not what was stored", "stripefs get file copy");
    overwrite(copies[1], 5000, b"sixteen new bytes");
    host.fails(1, 60, "stripe 1 on .* is damaged", "stripefs get file copy");
    overwrite(copies[1], 8, &[2]);
    host.fails(1, 60, "has format 2", "stripefs get file copy");
    for path in entries(lab.path("")) {
        path.file_name().unwrap().to_string_lossy().must_lack(r"^copy$|^\.tmp");
    }

    overwrite(&folder_of(lab, 0, "data").join("file"), 20, b"!");
    host.fails(1, 60, "is damaged", "stripefs stat file");
    host.run("stripefs rm file");
    store.stop();
}

/// A killed process loses nothing that it has written, so this watches the system calls instead.
fn only_durable_writes_are_acknowledged(lab: &Lab) {
    let mut store = Store::new(lab);
    store::write_random(lab, "three", 3 << 20);
    // With one copy each server gets one stripe, so its system calls are those of one write.
    store.set_replicas(1);
    let steps = [
        (r" rename[a-z2]*\(", "rename"),
        ("fsync.*/partial/", "partial"),
        ("fsync.*/data>", "data"),
        ("fsync.*/data/", "directory"),
    ];
    for (index, expected) in [(0, "partial rename data"), (1, "partial rename directory data")] {
        let tracer = trace(&store, index, "-e trace=fsync,/^rename");
        store.host.run("stripefs put three kept");
        tracer.end_with(SIGTERM);
        let calls = lab.read("trace");
        let step_of = |call: &str| steps.iter().find(|step| call.has(step.0)).map(|step| step.1);
        assert_eq!(calls.lines().filter_map(step_of).collect::<Vec<_>>().join(" "), expected);

        // The last of those calls fails.
        let tracer = fail_syncs(lab, &store, index);
        store.host.fails(1, 60, "Input/output error", "stripefs put three other");
        tracer.end_with(SIGTERM);
    }
    store.stop();
}

/// The file has one stripe, and its chain starts at any server.
fn a_failed_disk_fails_the_put_wherever_it_is_in_the_chain(lab: &Lab) {
    let mut store = Store::new(lab);
    store.set_replicas(3);
    store::write_random(lab, "small", 1000);
    let tracer = fail_syncs(lab, &store, 1);
    for name in 1..=12 {
        store.host.fails(1, 60, "Input/output error", format!("stripefs put small {name}"));
    }
    tracer.end_with(SIGTERM);
    assert!(store.names().is_empty());
    store.stop();
}

fn a_server_killed_during_a_put_is_named_and_damages_nothing(lab: &Lab) {
    let mut store = Store::new(lab);
    store.host.run("stripefs put sample file");
    store::write_endless(lab);
    let put = store.host.start("stripefs put endless file");
    within(240, || stripes(lab, "disk2").len() >= 5);
    store.kill(2);
    put.fails(1, 180, &format!("stripe [0-9]+ on [^ ]*( and [^ ]*)?: .*{}", PORT + 2));
    store.start(2, "");
    store.returns("file", "sample");
    assert!(entries(folder_of(lab, 2, "partial")).is_empty());
    store.stop();
}

fn every_acknowledged_file_survives_kills(lab: &Lab) {
    let mut store = Store::new(lab);
    let puts = Puts::new(&store);
    puts.during(&["a", "b"], || {
        for index in [1, 2, 3, 0, 1, 2, 3, 0] {
            let goal = puts.acknowledged().len() + 2;
            within(240, || puts.acknowledged().len() >= goal);
            store.kill(index);
            store.start(index, "");
        }
    });
    // A put that failed may have left its name, but only on a whole file.
    for name in BTreeSet::from_iter([store.names(), puts.acknowledged()].concat()) {
        store.returns(&name, "sample");
    }
    store.stop();
}

/// Every file has four stripes, so its chains cross. The server stays dead, and its disk is lost.
fn losing_a_server_under_load_loses_no_file(lab: &Lab, replicas: usize) {
    let mut store = Store::new(lab);
    store.set_replicas(replicas);
    let puts = Puts::new(&store);
    puts.during(&["a", "b", "c", "d", "e", "f"], || {
        within(240, || puts.acknowledged().len() >= 12);
        assert_eq!(puts.errors.lock().unwrap().clone(), "");
        store.kill(2);
        fs::remove_dir_all(lab.path("disk2")).unwrap();
    });
    store.servers.remove(2);
    let names = BTreeSet::from_iter([store.names(), puts.acknowledged()].concat());
    thread::scope(|scope| {
        for name in &names {
            scope.spawn(|| store.returns(name, "sample"));
        }
    });
    store.stop();
}

/// The archive holds the four folders of a store that the released stripefs wrote.
fn a_released_store_opens_whole(lab: &Lab) {
    let released = project("tests/stores/released");
    lab.host("store").run(format!("tar -xf '{}.tar.xz'", released.display()));
    let store = Store::new(lab);
    let host = &store.host;
    assert_eq!(store.names(), ["empty", "four stripes", "é"]);
    for name in store.names() {
        host.run(format!("stripefs get '{name}' '{name}'"));
        host.run(format!("stripefs stat '{name}'")).must_have("^replicas: 1$");
    }
    host.run(format!("sha256sum --check '{}.sha256'", released.display()));
    host.run("stripefs put 'four stripes' 'four stripes'");
    host.run("stripefs stat 'four stripes'").must_have("^replicas: 2$");
    store.returns("four stripes", "four stripes");
}

/// A server's folder `data` or `partial`.
fn folder_of(lab: &Lab, index: usize, name: &str) -> PathBuf {
    let role = if index == 0 { "metadata" } else { "objects" };
    lab.path(format!("disk{index}/stripefs-{role}/{name}"))
}

/// Attaches strace to a server. It writes the file `trace`.
fn trace(store: &Store, index: usize, options: &str) -> Process {
    let server = store.servers[index].id();
    let tracer = store.host.merged().start(format!("strace -f -y -o trace -p {server} {options}"));
    tracer.prints(240, "attached");
    tracer
}

/// While the tracer runs, the server cannot sync its folder `data`.
fn fail_syncs(lab: &Lab, store: &Store, index: usize) -> Process {
    let data = folder_of(lab, index, "data").canonicalize().unwrap();
    trace(store, index, &format!("-e inject=fsync:error=EIO -P '{}'", data.display()))
}

/// Clients that put `sample` under new names, and what they were told.
struct Puts {
    host: Host,
    acknowledged: Mutex<Vec<String>>,
    errors: Mutex<String>,
}

impl Puts {
    fn new(store: &Store) -> Self {
        Self { host: store.host.clone(), acknowledged: Mutex::default(), errors: Mutex::default() }
    }

    fn during(&self, writers: &[&str], story: impl FnOnce()) {
        let put = |writer: &&str, round| {
            let name = format!("{writer}-{round}");
            let put = self.host.finish(format!("stripefs put sample {name}"));
            self.errors.lock().unwrap().push_str(&put.errors());
            if put.wait() == 0 {
                self.acknowledged.lock().unwrap().push(name);
            }
        };
        repeat_during(writers, put, story);
    }

    fn acknowledged(&self) -> Vec<String> {
        self.acknowledged.lock().unwrap().clone()
    }
}
