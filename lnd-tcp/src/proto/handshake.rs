//! The decisions of a handshake: who the peer is, which connections to open, which to refuse.

use lnet_core::{
    Error, ErrorKind, Pid, ProcessId, Refusal,
    driver::{Existing, Stamp, Verdict},
};

use super::{
    hello::{Hello, Kind, Version},
    violation,
};

/// The most connections to one peer.
const MOST_CONNECTIONS: usize = 257;

/// The hello that `own` sends when it connects to `peer`.
///
/// A kernel takes the loss of an ordinary PID's connection for the loss of the whole NID, which
/// may be another kernel's. So where a kernel may be listening, a process other than 12345 shows a
/// user-flag PID. Our own acceptor finds the real one in the stamp.
pub(crate) fn greeting(own: ProcessId, stamp: Stamp, peer: ProcessId, kind: Kind) -> Hello {
    let disguise = peer.pid == Pid::LUSTRE && own.pid != Pid::LUSTRE;
    let pid = if disguise { Pid::user(own.pid.get()) } else { own.pid };
    let version = Version::for_nid(peer.nid);
    Hello { version, nid: own.nid, pid, stamp, kind: Some(kind), offers_high_port: false }
}

/// The process that sent `hello`.
pub(crate) fn sender(hello: &Hello) -> ProcessId {
    let real = hello.stamp.pid().filter(|real| Pid::user(real.get()) == hello.pid);
    ProcessId::new(hello.nid, real.unwrap_or(hello.pid))
}

/// Checks the answer to `sent`. `false` means "refused, try again".
pub(crate) fn is_accepted(sent: &Hello, answer: &Hello, peer: ProcessId) -> Result<bool, Error> {
    let found = sender(answer);
    if found.nid.net() != peer.nid.net() {
        let (wanted, net) = (peer.nid.net(), found.nid.net());
        return Err(Error::new(
            ErrorKind::Rejected,
            format!("it is on network {net}, not {wanted}"),
        )
        .with_fix(format!("use the same network on both nodes, and name it as {}", found.nid)));
    }
    if found.nid != peer.nid {
        let cause = format!(
            "{found} answered in its place, so it is behind NAT or a forwarded port, or has several addresses"
        );
        return Err(Error::new(ErrorKind::Rejected, cause).with_fix(format!(
            "LNet must reach a server at its own NID: route to {} directly, or put an LNet router between",
            found.nid.ip()
        )));
    }
    if found != peer {
        return Err(Error::new(ErrorKind::Rejected, format!("{found} answered in its place"))
            .with_fix("name that process, or correct accept_port"));
    }
    if answer.version != sent.version {
        return Err(violation(format!("an answer in socklnd version {}", answer.version as u32)));
    }
    match answer.kind {
        None => Ok(false),
        kind if kind == sent.kind.map(Kind::mirror) => Ok(true),
        Some(kind) => Err(violation(format!("the wrong connection type, {kind:?}"))),
    }
}

/// Between two of our processes, a hello that refuses for good is followed by one byte: the place
/// of its cause here, from 1.
const FINAL_REFUSALS: [Refusal; 4] =
    [Refusal::NotAllowed, Refusal::WrongAddress, Refusal::Connections, Refusal::Peers];

/// In place of that byte: the acceptor takes any port, so the initiator is to come again from a high one.
pub(crate) const USE_HIGH_PORT: u8 = 5;

pub(crate) fn encode_refusal(cause: Refusal) -> u8 {
    (1..).zip(FINAL_REFUSALS).find(|&(_, known)| known == cause).map_or(0, |(code, _)| code)
}

pub(crate) fn decode_refusal(code: u8) -> Option<Refusal> {
    FINAL_REFUSALS.get(usize::from(code).checked_sub(1)?).copied()
}

/// The next connection that an initiator opens, if it lacks any.
pub(crate) fn next_kind(open: &[Kind], bulk_pairs: usize) -> Option<Kind> {
    let count = |kind| open.iter().filter(|&&other| other == kind).count();
    let (bulk_in, bulk_out) = (count(Kind::BulkIn), count(Kind::BulkOut));
    if count(Kind::Control) == 0 {
        Some(Kind::Control)
    } else if bulk_in.min(bulk_out) >= bulk_pairs {
        None
    } else {
        Some(if bulk_in <= bulk_out { Kind::BulkIn } else { Kind::BulkOut })
    }
}

/// What the core keeps about a connection for us.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Label {
    pub(crate) kind: Kind,
    pub(crate) version: Version,
    /// The shard of the peer's first connection.
    pub(crate) home: usize,
}

impl Label {
    const KINDS: [Kind; 4] = [Kind::Any, Kind::Control, Kind::BulkIn, Kind::BulkOut];

    pub(crate) fn encode(self) -> u32 {
        let kind = Self::KINDS.iter().position(|&kind| kind == self.kind).unwrap_or(0);
        (self.home << 3 | usize::from(self.version == Version::Large) << 2 | kind) as u32
    }

    pub(crate) fn decode(label: u32) -> Self {
        let version = if label & 4 == 0 { Version::Short } else { Version::Large };
        Self { kind: Self::KINDS[label as usize & 3], version, home: label as usize >> 3 }
    }
}

/// The connections to one run of a peer, which live and die together.
#[derive(Default)]
pub(crate) struct Session {
    /// `None` if there are none.
    pub(crate) run: Option<(Stamp, Version)>,
    pub(crate) kinds: Vec<Kind>,
    /// Whether the peer may have begun a connection of its own before it took ours. It dials one
    /// at a time, so there is only one such, but that can arrive at any later time.
    pub(crate) may_have_raced: bool,
}

impl Session {
    pub(crate) fn of(Existing { connections, .. }: &Existing) -> Self {
        let Some(first) = connections.first() else { return Self::default() };
        Self {
            run: Some((first.stamp, Label::decode(first.label).version)),
            kinds: connections.iter().map(|each| Label::decode(each.label).kind).collect(),
            may_have_raced: first.dialled && !first.has_seen_refusal,
        }
    }

    pub(crate) fn is_same_run(&self, hello: &Hello) -> bool {
        self.run == Some((hello.stamp, hello.version))
    }
}

/// What an acceptor does with a connection.
pub(crate) fn judge(own: ProcessId, hello: &Hello, dialling: bool, existing: &Session) -> Verdict {
    if dialling && sender(hello) < own {
        return Verdict::Refuse;
    }
    if !existing.is_same_run(hello) {
        return Verdict::Replace;
    }
    if hello.kind == Some(Kind::Control) && existing.kinds.contains(&Kind::Control) {
        // A peer that has really lost its connections tries again.
        return if existing.may_have_raced { Verdict::Refuse } else { Verdict::Replace };
    }
    if existing.kinds.len() < MOST_CONNECTIONS { Verdict::Join } else { Verdict::Refuse }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(text: &str) -> ProcessId {
        text.parse().unwrap()
    }

    fn hello(from: ProcessId, to: ProcessId, kind: Kind) -> Hello {
        greeting(from, Stamp::generate(from.pid), to, kind)
    }

    #[test]
    fn the_higher_process_wins_a_race() {
        for (low, high) in [
            (id("10.0.0.2@tcp"), id("10.0.1.1@tcp")),
            (id("7001-10.0.0.1@tcp"), id("12345-10.0.0.1@tcp")),
        ] {
            assert_eq!(
                judge(high, &hello(low, high, Kind::Control), true, &Session::default()),
                Verdict::Refuse
            );
            assert_eq!(
                judge(low, &hello(high, low, Kind::Control), true, &Session::default()),
                Verdict::Replace
            );
        }
    }

    #[test]
    fn a_second_control_connection_replaces_the_first_unless_it_raced() {
        let (own, peer) = (id("10.0.0.2@tcp"), id("10.0.0.1@tcp"));
        let control = hello(peer, own, Kind::Control);
        let verdict = |hello: &Hello, may_have_raced| {
            let (run, kinds) = (Some((control.stamp, control.version)), vec![Kind::Control]);
            judge(own, hello, false, &Session { run, kinds, may_have_raced })
        };
        assert_eq!(verdict(&control, true), Verdict::Refuse);
        assert_eq!(verdict(&control, false), Verdict::Replace);
        assert_eq!(verdict(&Hello { kind: Some(Kind::BulkIn), ..control }, false), Verdict::Join);
        assert_eq!(verdict(&Hello { stamp: Stamp::new(1), ..control }, true), Verdict::Replace);
    }

    #[test]
    fn a_kernel_never_sees_an_ordinary_pid_but_12345() {
        let (own, kernel) = (id("7001-10.0.0.1@tcp"), id("10.0.0.2@tcp"));
        let shown = hello(own, kernel, Kind::Control);
        assert_eq!((shown.pid, sender(&shown)), (Pid::user(7001), own));
        assert_eq!(hello(kernel, own, Kind::Control).pid, Pid::LUSTRE);
    }

    #[test]
    fn a_label_keeps_what_it_is_given() {
        for (kind, version) in
            Label::KINDS.into_iter().zip([Version::Short, Version::Large].repeat(2))
        {
            let label = Label { kind, version, home: 4097 };
            assert_eq!(Label::decode(label.encode()), label);
        }
    }

    #[test]
    fn control_comes_first_then_bulk_in_pairs() {
        let mut open = Vec::new();
        while let Some(kind) = next_kind(&open, 2) {
            open.push(kind);
        }
        assert_eq!(open, [Kind::Control, Kind::BulkIn, Kind::BulkOut, Kind::BulkIn, Kind::BulkOut]);
    }
}
