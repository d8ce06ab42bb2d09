//! What the leader and a follower say to each other.

use std::{net::IpAddr, time::Duration};

use lnet_core::{Error, ErrorKind, ProcessId, Target};
use serde::{Deserialize, Serialize};

use crate::fabric::{Fabric, Offer};

/// It rises with every change to these messages.
pub(crate) const VERSION: u32 = 4;

/// A follower's first words.
#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    /// The node's place in its Slurm step.
    pub(crate) index: usize,
    pub(crate) offers: Result<Vec<Offer>, Failure>,
    pub(crate) management: Option<IpAddr>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Start a node, which obeys nobody yet. The answer names it on each of these networks.
    Start(Vec<Fabric>),
    /// Let it obey these processes, each an address and a PID. The answer is the same again.
    Obey(Vec<(IpAddr, u32)>),
    /// The answers are [`News`].
    Run(Job),
    /// End the job that is under way.
    Interrupt,
    Finish,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Job {
    /// Be the console of a survey of these nodes, each with its name.
    Survey(Box<lnet_survey::Plan>, Vec<(String, Result<Target, String>)>),
    /// Be the console of a selftest.
    Selftest(Box<lnet_report::Plan>),
    /// Run the doctor's checks of the host.
    Examine,
    /// Take the doctor's steps to each of these hosts.
    Visit { hosts: Vec<Vec<ProcessId>>, timeout: Duration },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum News<P, T> {
    Progress(P),
    Done(Result<T, Failure>),
}

/// An error on its way to the leader.
#[derive(Serialize, Deserialize)]
pub(crate) struct Failure {
    cause: String,
    fix: Option<String>,
    is_users: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let is_users = lnet_setup::output::exit_status(&error) == 2;
        Self { cause: error.cause().into(), fix: error.fix().map(Into::into), is_users }
    }
}

impl From<Failure> for Error {
    fn from(Failure { cause, fix, is_users }: Failure) -> Self {
        let printable = |text: String| {
            text.lines().map(lnet_facts::text::printable).collect::<Vec<_>>().join("\n")
        };
        let kind = if is_users { ErrorKind::Config } else { ErrorKind::Device };
        fix.map(printable).into_iter().fold(Error::new(kind, printable(cause)), Error::with_fix)
    }
}
