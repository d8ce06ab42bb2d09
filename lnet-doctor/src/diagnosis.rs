//! The doctor's steps, for another command that has failed.

use std::{pin::Pin, time::Duration};

use lnet_core::{Error, ErrorKind, Net, Nid, Target};
use lnet_report::Host;
use lnet_setup::{Setup, names, targets::Named};

use crate::{Finding, Status, peer::PathCheck};

const LONGEST_STEP: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(15);

/// Explains the errors of a command that talks to some peers.
pub struct Diagnosis<'a> {
    setup: &'a Setup,
    /// As the user wrote them.
    peers: &'a [(String, Named)],
    timeout: Duration,
    interruption: Interruption,
}

/// Gives a future that ends when the user interrupts the command, if it can listen for that.
pub type Interruption = fn() -> Option<Pin<Box<dyn Future<Output = ()>>>>;

impl<'a> Diagnosis<'a> {
    /// `timeout` is the command's own, and the steps take no longer.
    pub fn new(
        setup: &'a Setup,
        peers: &'a [(String, Named)],
        timeout: Duration,
        interruption: Interruption,
    ) -> Self {
        Self { setup, peers, timeout: timeout.min(LONGEST_STEP), interruption }
    }

    /// For a peer that could not be reached. The doctor's account of that replaces the error.
    pub async fn explain(&self, error: Error) -> Error {
        let explained = match self.examine(&error, None, is_vague(&error)).await {
            Some(Some(finding)) => {
                let cause = finding.found.strip_prefix("connect: ").unwrap_or(&finding.found);
                Error::new(error.kind(), cause.to_owned()).with_fix(finding.fix)
            }
            _ => error.clone(),
        };
        self.add_name(explained, &error)
    }

    /// For a run that failed on `net`, between `hosts`.
    pub async fn explain_run(&self, error: Error, net: &str, hosts: &[Host]) -> Error {
        // A server that could not move the data does not know why.
        let is_open =
            is_vague(&error) || (error.kind() == ErrorKind::Rejected && error.fix().is_none());
        let explained = |found: &str, fix: String| {
            Error::new(error.kind(), format!("{}. {found}", error.cause())).with_fix(fix)
        };
        let explained = match (self.examine(&error, net.parse().ok(), is_open).await, differing_mtus(hosts)) {
            (Some(Some(finding)), _) => explained(&format!("The doctor then found: {}", finding.found), finding.fix),
            (Some(None), Some(mtus)) => explained(&mtus, "give them the same MTU".into()),
            (Some(None), None) => explained(
                "The doctor then found nothing wrong between this host and that peer",
                "the fault has passed, shows only under load, or lies between two other nodes; run `lnet doctor` there, or raise --timeout".into(),
            ),
            (None, _) => error.clone(),
        };
        self.add_name(explained, &error)
    }

    /// Says where the peer's name led, and runs no step.
    pub fn with_names(&self, error: Error) -> Error {
        self.add_name(error.clone(), &error)
    }

    fn add_name(&self, explained: Error, original: &Error) -> Error {
        let on_loopback = self.peers.iter().find(|(item, named)| {
            named.ip().is_loopback()
                && !item.starts_with("localhost")
                && lnet_setup::targets::host_name(item).is_some()
        });
        let peer = on_loopback
            .or(self.suspect(original))
            .filter(|_| original.kind() != ErrorKind::InvalidInput);
        match peer.and_then(|(item, named)| names::resolution(self.setup, item, *named)) {
            Some(note) => Error::new(explained.kind(), format!("{explained}. Note that {note}")),
            None => explained,
        }
    }

    /// The peer whose address the error names last, or the only one.
    fn suspect(&self, error: &Error) -> Option<&'a (String, Named)> {
        let is_separator = |c: char| !c.is_ascii_hexdigit() && c != '.' && c != ':';
        let mut words = error.cause().rsplit(is_separator).map(|word| word.trim_end_matches(':'));
        let named =
            words.find_map(|word| self.peers.iter().find(|(_, it)| word.parse() == Ok(it.ip())));
        named.or(self.peers.first().filter(|_| self.peers.len() == 1))
    }

    /// The worst finding, if there is one. `None` unless the cause `is_open` and every step was taken.
    async fn examine(
        &self,
        error: &Error,
        net: Option<Net>,
        is_open: bool,
    ) -> Option<Option<Finding>> {
        let &(_, named) = self.suspect(error).filter(|_| is_open)?;
        let named = match (named, net) {
            (Named::Host { ip, pid }, Some(net)) => {
                Named::Nid(Target { nid: Nid::new(ip, net), pid })
            }
            _ => named,
        };
        if error.kind() != ErrorKind::Refused {
            lnet_setup::output::note(format_args!(
                "note: running the doctor's steps to {}",
                named.ip()
            ));
        }
        let (mut path_check, stop) = (PathCheck::default(), (self.interruption)()?);
        let has_ended = tokio::select! {
            walk = tokio::time::timeout(LONGEST, path_check.walk(self.setup, named, self.timeout)) => walk.is_ok(),
            () = stop => return None,
        };
        let is_complete =
            has_ended && path_check.steps.iter().all(|step| step.status != Status::Unknown);
        // A mismatch that loses packets is the cause of whatever step then failed.
        let all = path_check
            .mtu
            .into_iter()
            .filter(|_| path_check.has_black_hole)
            .chain(path_check.steps);
        // A fault of the link may come and go, so that the steps pass with only a warning of it.
        let is_cause =
            |it: &Finding| it.status == Status::Fail || it.found.starts_with("connect: ");
        let worst = all.filter(is_cause).min_by_key(|finding| finding.status != Status::Fail);
        (is_complete || worst.is_some()).then_some(worst)
    }
}

fn is_vague(error: &Error) -> bool {
    use ErrorKind::{ConnectionLost, Refused, TimedOut, Unreachable};
    matches!(error.kind(), ConnectionLost | Refused | TimedOut | Unreachable)
}

/// What the run had learnt of its hosts, which may be others than this one.
fn differing_mtus(hosts: &[Host]) -> Option<String> {
    let least = |host: &Host| {
        let mtus = host.settings.iter().filter(|(name, _)| name.ends_with(".mtu"));
        mtus.filter_map(|(_, value)| value.parse::<u32>().ok()).min()
    };
    let mut mtus: Vec<_> = hosts
        .iter()
        .filter_map(|host| Some((least(host)?, host.role, host.nids.first()?)))
        .collect();
    mtus.sort();
    let [low, high] = [mtus.first()?, mtus.last()?];
    let [one, other] =
        [low, high].map(|(mtu, role, nid)| format!("the {role} {nid} has MTU {mtu}"));
    (low.0 != high.0).then(|| format!("An MTU mismatch may be the cause: {one}, and {other}"))
}
