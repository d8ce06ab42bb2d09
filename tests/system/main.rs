//! The built programs, run as an admin runs them, on hosts that are network namespaces.
//!
//! ```sh
//! cargo test --release --test system -- --ignored    # all; a missing prerequisite is a failure
//! cargo test --release --test system NAME            # those whose name contains NAME
//! ```
//!
//! They need root, so a plain `cargo test` lists them as ignored. If `LNET_BUILD` is set, it names
//! the folder with the `lnet`, `examples/stripefs` and `examples/soak` to test.

/// A [`Test`] that is named after its function. A function with arguments has a name for each case.
macro_rules! test {
    ($function:ident) => {
        $crate::Test::new(stringify!($function), $function)
    };
    ($function:ident :: $case:ident ($($argument:expr),*)) => {
        $crate::Test::new(concat!(stringify!($function), "::", stringify!($case)), |lab| {
            $function(lab, $($argument),*)
        })
    };
}

mod causes;
mod compare;
mod doctor;
mod fixture;
mod manage;
mod manual;
mod namespaces;
mod outages;
mod rails;
mod scripts;
mod service;
mod shm;
mod ssh;
mod stripefs;
mod survey;
mod upgrade;

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    process::ExitCode,
    sync::{Arc, RwLock},
    thread,
};

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::fixture::{Lab, Programs};

/// Each module, with the tools that it needs beside those of iproute2, procps and util-linux.
fn modules() -> Vec<(&'static str, Vec<Test>, &'static [&'static str])> {
    vec![
        ("outages", outages::tests(), &["nft"]),
        ("survey", survey::tests(), &[]),
        ("ssh", ssh::tests(), &["ssh", "sshd"]),
        ("namespaces", namespaces::tests(), &["nft"]),
        ("compare", compare::tests(), &["nft"]),
        ("manage", manage::tests(), &[]),
        ("scripts", scripts::tests(), &[]),
        ("doctor", doctor::tests(), &["nft"]),
        ("causes", causes::tests(), &["nft"]),
        ("rails", rails::tests(), &["nft"]),
        ("service", service::tests(), &[]),
        ("stripefs", stripefs::tests(), &[]),
        ("shm", shm::tests(), &[]),
        ("upgrade", upgrade::tests(), &[]),
        ("manual", manual::tests(), &["curl", "ssh", "sshd"]),
    ]
}

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    let cores = thread::available_parallelism().map_or(1, usize::from);
    arguments.test_threads.get_or_insert((2 * cores).min(8));
    let insist = arguments.ignored || arguments.include_ignored;
    record_panics();

    let mut tests = Vec::new();
    for (module, members, tools) in modules() {
        for test in members {
            tests.push(Test { name: format!("{module}::{}", test.name), ..test }.needs(tools));
        }
    }
    tests.sort_by_key(|test| test.alone);

    let programs = Arc::new(Programs::default());
    let mut trials = Vec::new();
    for test in tests {
        let name = test.name.clone();
        let programs = programs.clone();
        let obstacle = if insist || arguments.filter.is_some() {
            test.missing_prerequisite()
        } else {
            Some("needs root, and runs only by name or with --ignored".to_owned())
        };
        let trial = Trial::ignorable_test(name, move || match obstacle {
            Some(reason) if insist => Err(reason.into()),
            Some(reason) => Ok(Completion::ignored_with(reason)),
            None => test.run(&programs).map(|()| Completion::Completed),
        });
        trials.push(trial.with_ignored_flag(insist));
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

/// A test, which gets a [`Lab`] of its own.
struct Test {
    name: String,
    body: Box<dyn FnOnce(&Lab) + Send>,
    alone: bool,
    tools: Vec<&'static str>,
}

impl Test {
    fn new(name: &str, body: impl FnOnce(&Lab) + Send + 'static) -> Self {
        let tools = vec!["ip", "nsenter", "setpriv", "sysctl"];
        Self { name: name.to_owned(), body: Box::new(body), alone: false, tools }
    }

    /// For a test that judges a rate or a time, or that keeps the CPUs busy. All others overlap.
    fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    fn needs(mut self, tools: &[&'static str]) -> Self {
        self.tools.extend(tools);
        self
    }

    fn missing_prerequisite(&self) -> Option<String> {
        if !nix::unistd::geteuid().is_root() {
            return Some("needs root".to_owned());
        }
        let missing = self.tools.iter().find(|tool| fixture::find_tool(tool).is_none());
        missing.map(|tool| format!("needs `{tool}` on PATH; .ci/run lists the packages"))
    }

    fn run(self, programs: &Arc<Programs>) -> Result<(), Failed> {
        static MACHINE: RwLock<()> = RwLock::new(());
        let _whole = self.alone.then(|| MACHINE.write());
        let _share = (!self.alone).then(|| MACHINE.read());

        let lab = Lab::new(programs.clone());
        panic::catch_unwind(AssertUnwindSafe(|| (self.body)(&lab)))
            .map_err(|_| format!("{}\n{}", lab.transcript(), LAST_PANIC.take()).into())
    }
}

thread_local!(static LAST_PANIC: Cell<String> = Cell::default());

/// A caught panic lacks its location, which the report of a failure should have.
fn record_panics() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        LAST_PANIC.set(panic.to_string());
        print(panic);
    }));
}
