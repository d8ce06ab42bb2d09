//! Followers on hosts that ssh reaches. Each one's link is the standard input and output of its ssh.

use std::{future::Future, io, net::IpAddr, process::Stdio, sync::Arc, time::Duration};

use lnet_config::{Config, Format};
use lnet_core::{Error, ErrorKind, Net};
use lnet_facts::text::printable;
use lnet_setup::{Options, output, targets, wrong_config};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::{Semaphore, oneshot},
    time::timeout,
};

use crate::{
    Launch,
    channel::{Channel, LONG, SHORT},
    follower,
    launch::Host,
    message::{Hello, VERSION},
    rank::Rank,
};

/// How many hosts are logged in to at once.
const FAN_OUT: usize = 32;
/// How long a login may take, where the user has no flag for it.
pub(crate) const LOGIN_TIMEOUT: Duration = Duration::from_secs(20);
/// A login script may print anything before these.
const READY: &str = "lnet is ready";
const WANTS_COPY: &str = "lnet wants a copy for ";

/// The leader's first words.
#[derive(Serialize, Deserialize)]
struct Welcome {
    /// As TOML.
    config: String,
    wait: Option<Duration>,
    busy_poll: bool,
}

/// One item of a list: a host, and the network on which it was named, if any.
#[derive(Clone, PartialEq)]
pub struct Place {
    /// As the user wrote it.
    pub name: String,
    host: String,
    net: Option<Net>,
}

/// What to launch.
pub struct Request<'a> {
    /// The command that logs in, which is given a host and a command line.
    pub command: &'a str,
    /// The hosts.
    pub places: &'a [Place],
    /// Whether this host takes part too, after the others.
    pub with_this_host: bool,
    /// Whether the nodes spin in place of sleeping.
    pub busy_poll: bool,
    /// How long a login, or a part of a copy, may take.
    pub patience: Duration,
}

/// What all logins share.
struct Logins {
    command: Vec<String>,
    program: Vec<u8>,
    welcome: Welcome,
    patience: Duration,
    turns: Semaphore,
}

/// Each host in `lists`, once. A name need not resolve here, since ssh has aliases of its own.
pub fn places(lists: &[String]) -> Result<Vec<Place>, Error> {
    let mut places = Vec::new();
    for name in targets::expand(lists)? {
        let (host, net) = match name.rsplit_once('@') {
            Some((host, net)) => (host, Some(net.parse().map_err(|_| not_a_host(&name))?)),
            None => (&*name, None),
        };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte);
        if host.is_empty() || host.starts_with('-') || !host.bytes().all(is_plain) {
            return Err(not_a_host(&name));
        }
        let place = Place { host: host.into(), net, name };
        if !places.contains(&place) {
            places.push(place);
        }
    }
    Ok(places)
}

fn not_a_host(name: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("`{}` is not a host for ssh", printable(name)))
        .with_fix("write node02 or node02@o2ib, and give a user as in --ssh='ssh -l root'")
}

/// Starts a follower on each host. One that cannot be started is a host with a reason.
pub async fn launch(
    options: Options,
    request: Request<'_>,
    stop: impl Future<Output = ()>,
) -> Result<Launch, Error> {
    let Request { command, places, with_this_host, busy_poll, patience } = request;
    let config = options.config()?;
    output::warn(config.warnings());
    let program = std::fs::read("/proc/self/exe").map_err(|error| {
        Error::new(ErrorKind::Device, format!("cannot read this program, to copy it: {error}"))
    })?;
    let logins = Arc::new(Logins {
        command: command_words(command)?,
        program,
        welcome: Welcome {
            config: config.convert(Format::Toml).text().into(),
            wait: options.wait,
            busy_poll,
        },
        patience: patience + options.wait.unwrap_or_default(),
        turns: Semaphore::new(FAN_OUT),
    });
    let (mut launch, mut arrivals) = (Launch::new(patience), Vec::new());
    for place in places {
        let (arrive, arrival) = oneshot::channel();
        launch.tasks.spawn(attend(logins.clone(), place.clone(), arrive));
        arrivals.push(arrival);
    }
    let gather = async {
        for arrival in arrivals {
            launch.hosts.push(arrival.await.map_err(|_| Error::shut_down())?);
        }
        Ok(())
    };
    let gathered = tokio::select! {
        gathered = gather => gathered,
        () = stop => Err(lnet_setup::interrupted_early()),
    };
    if let Err(error) = gathered {
        launch.tasks.shutdown().await;
        return Err(error);
    }
    if with_this_host {
        let rank = Rank::new(Ok(config), options, true).await.spinning(busy_poll);
        let host = launch.follow_here("this host", rank);
        launch.hosts.push(host);
    }
    Ok(launch)
}

fn command_words(command: &str) -> Result<Vec<String>, Error> {
    let mut words = shlex::split(command).filter(|words| !words.is_empty()).ok_or_else(|| {
        Error::new(ErrorKind::InvalidInput, format!("`{}` is not a command", printable(command)))
            .with_fix("write it as in --ssh='ssh -F FILE'")
    })?;
    // A password prompt would hang the run, and a terminal would damage the copy.
    if words[0] == "ssh" {
        words.splice(1..1, ["-oBatchMode=yes".into(), "-T".into()]);
    }
    Ok(words)
}

/// Logs in, hands the host to the leader, and then waits for its ssh to end.
async fn attend(logins: Arc<Logins>, place: Place, arrive: oneshot::Sender<Host>) {
    let turn = logins.turns.acquire().await;
    let mut command = Command::new(&logins.command[0]);
    command.args(&logins.command[1..]).arg(&place.host).arg(remote_command(logins.program.len()));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // In a group of its own it outlives a Ctrl-C, so that the run can end in order.
    command.env("SSH_ASKPASS_REQUIRE", "never").process_group(0).kill_on_drop(true);
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            let cause = format!("cannot run `{}`: {error}", logins.command[0]);
            return drop(
                arrive.send(Host::absent(&place.name, Error::new(ErrorKind::Config, cause))),
            );
        }
    };
    let complaint = tokio::spawn(last_complaint(child.stderr.take()));
    let host = match logins.greet(&mut child).await {
        Ok((channel, hello)) => place.narrow(Host::present(&place.name, channel, hello)),
        Err(error) => {
            // Its last words say more than the broken pipe does.
            let complaint = timeout(Duration::from_millis(500), complaint).await;
            let complaint = complaint.ok().and_then(Result::ok).filter(|line| !line.is_empty());
            let _ = child.start_kill();
            let cause = format!(
                "ssh cannot start a node there: {}",
                complaint.unwrap_or(error.to_string())
            );
            let fix = format!("check that `ssh {} true` works without a prompt", place.host);
            Host::absent(&place.name, Error::new(ErrorKind::Unreachable, cause).with_fix(fix))
        }
    };
    drop((turn, arrive.send(host)));
    let _ = child.wait().await;
}

impl Place {
    /// Keeps the offers on the network, and at the address, by which the host was named.
    fn narrow(&self, mut host: Host) -> Host {
        if let Some(net) = self.net {
            let address = self.host.parse::<IpAddr>().ok();
            host.offers
                .retain(|it| it.fabric.net == net && address.is_none_or(|ip| ip == it.address));
        }
        host
    }
}

impl Logins {
    async fn greet(&self, child: &mut Child) -> io::Result<(Channel, Hello)> {
        let pipes = child.stdin.take().zip(child.stdout.take().map(BufReader::new));
        let (mut input, mut output) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        while let Some(machine) = self.in_time(next_sign(&mut output)).await? {
            self.copy_to(&mut input, &machine).await?;
        }
        let mut channel = Channel::over_pipes(output, input);
        self.in_time(channel.send(&self.welcome)).await?;
        let hello = self.in_time(channel.receive(SHORT)).await?;
        Ok((channel, hello))
    }

    async fn copy_to(&self, input: &mut ChildStdin, machine: &str) -> io::Result<()> {
        if nix::sys::utsname::uname()?.machine() != machine {
            return Err(io::Error::other(format!(
                "it lacks lnet, and this copy does not run on {}",
                printable(machine)
            )));
        }
        for part in self.program.chunks(1 << 16) {
            self.in_time(input.write_all(part)).await?;
        }
        Ok(())
    }

    async fn in_time<T>(&self, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let late = |_| io::Error::other(format!("no answer came within {:?}", self.patience));
        timeout(self.patience, step).await.map_err(late)?
    }
}

/// Gives the kind of machine that wants a copy, or `None` once a follower is ready.
async fn next_sign(output: &mut BufReader<ChildStdout>) -> io::Result<Option<String>> {
    let mut lines = output.take(SHORT).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        let line = String::from_utf8_lossy(&line);
        if line.ends_with(READY) {
            return Ok(None);
        } else if let Some((_, machine)) = line.split_once(WANTS_COPY) {
            return Ok(Some(machine.into()));
        }
    }
    Err(io::Error::other("the command ended at once"))
}

async fn last_complaint(errors: Option<tokio::process::ChildStderr>) -> String {
    let (Some(mut errors), mut last) = (errors.map(BufReader::new), String::new()) else {
        return String::new();
    };
    let mut line = Vec::new();
    while (&mut errors).take(1000).read_until(b'\n', &mut line).await.is_ok_and(|count| count > 0) {
        let text = printable(String::from_utf8_lossy(&line).trim().trim_end_matches('.'));
        if !text.is_empty() {
            last = text;
        }
        line.clear();
    }
    last
}

/// A leader and a follower work together only if theirs are the same.
pub fn version() -> String {
    format!("{}/{VERSION}", env!("CARGO_PKG_VERSION"))
}

/// Runs the installed `lnet` if it is of this version, and otherwise a copy that has no name in any
/// folder. Every login shell, csh and fish too, reads this as one word for `sh`.
fn remote_command(size: usize) -> String {
    let steps = [
        &format!(
            "lnet follow --check {} </dev/null >/dev/null 2>&1 && exec lnet follow",
            version()
        ),
        r#"for d in "${TMPDIR:-/tmp}" /dev/shm /var/tmp "$HOME""#,
        r#"do f=$(mktemp "$d/lnet.XXXXXX" 2>/dev/null) || continue"#,
        r#"exec 3>"$f" 4<"$f""#,
        r#"chmod 700 "$f"; rm -f "$f""#,
        // That fails in a folder that is mounted with noexec.
        "test -x /proc/self/fd/4 || continue",
        &format!(r#"echo "{WANTS_COPY}$(uname -m)""#),
        &format!("head -c {size} >&3 && test $(wc -c <&4) = {size} || exit 1"),
        "exec 3>&-; exec /proc/self/fd/4 follow",
        "done",
        "echo it lacks lnet, and has no folder in which a copy may run >&2",
    ];
    format!("sh -c '{}'", steps.join("; "))
}

/// The follower's side. It obeys the leader until standard input closes.
pub async fn follow(options: Options) -> Result<(), Error> {
    // A copy would go by the number of its descriptor.
    let _ = nix::sys::prctl::set_name(c"lnet");
    output::print(format_args!("{READY}\n"))?;
    let mut channel = Channel::over_pipes(tokio::io::stdin(), tokio::io::stdout());
    let serve = async {
        let Welcome { config, wait, busy_poll } = channel.receive(LONG).await?;
        let config = Config::parse("the config", &config).map_err(wrong_config);
        let rank = Rank::new(config, Options { wait, ..options }, true).await.spinning(busy_poll);
        // The client's address and port, and then this host's.
        let connection = std::env::var("SSH_CONNECTION").unwrap_or_default();
        let management = connection.split(' ').nth(2).and_then(|address| address.parse().ok());
        channel.send(&Hello { management, ..rank.hello(0) }).await?;
        follower::obey(channel, rank).await
    };
    let lost = |error: io::Error| {
        Error::new(ErrorKind::ConnectionLost, format!("the leader has left: {error}"))
    };
    serve.await.map_err(lost)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_can_be_read_as_an_option_or_by_a_shell() {
        for name in [
            "-oProxyCommand=x",
            "a;b",
            "$(x)",
            "a`x`",
            "a|b",
            "root@node1",
            "@tcp",
            "a/b",
            "a'b",
            "%h",
        ] {
            let error = places(&[name.into()]).err().unwrap_or_else(|| panic!("{name} was taken"));
            assert_eq!(output::exit_status(&error), 2, "{name}");
        }
        let good = places(&["n[1-2].a_b-c,n1.a_b-c,fd00::1@TCP".into()]).unwrap();
        assert_eq!(
            good.iter().map(|it| &*it.host).collect::<Vec<_>>(),
            ["n1.a_b-c", "n2.a_b-c", "fd00::1"]
        );
    }

    #[test]
    fn the_remote_command_holds_nothing_that_a_login_shell_would_change() {
        let command = remote_command(1);
        let script = command.strip_prefix("sh -c '").unwrap().strip_suffix('\'').unwrap();
        assert!(!script.contains(['\'', '!', '\\', '\n']));
    }
}
