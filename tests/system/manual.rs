//! The commands that the README and the admin's pages show in their `sh` blocks.
//!
//! Each `lnet` command must get past the argument parser as it is written. It is then run, if four
//! hosts with tcp can do so: a range of hosts is cut to four, `@o2ib` becomes `@tcp`, and a run is
//! made brief. A comment such as `# on node02` picks the host, which is otherwise `node01`.

use std::{collections::BTreeSet, fs};

use regex_lite::Regex;

use crate::{
    Test,
    fixture::{
        cluster::{configure_ssh, start_sshd},
        topology::{host, plug},
        *,
    },
};

const PAGES: [&str; 10] = [
    "README.md",
    "docs/command.md",
    "docs/doctor.md",
    "docs/management.md",
    "docs/metrics.md",
    "docs/rails.md",
    "docs/results.md",
    "docs/selftest.md",
    "docs/ssh.md",
    "docs/survey.md",
];

pub(crate) fn tests() -> Vec<Test> {
    let test = |page: &'static str| {
        let name = page.trim_start_matches("docs/").trim_end_matches(".md").to_lowercase();
        Test::new(&name, move |lab| its_commands_work(lab, page))
    };
    PAGES.map(test).into()
}

fn its_commands_work(lab: &Lab, page: &str) {
    let lines = shell_lines(&fs::read_to_string(project(page)).unwrap());
    assert!(lines.iter().any(|line| line.lnet().is_some()), "{page} shows no lnet command");
    let mut site = Site::new(lab, &lines);
    assert!(!site.parses("lnet selftest --no-such-option"));

    let mut account = String::new();
    for line in &lines {
        let verdict = match line.lnet() {
            Some(command) => {
                assert!(site.parses(&command), "{page} shows a wrong command: {command}");
                let adapted = adapt(&command);
                match site.obstacle(line, &adapted) {
                    Some(obstacle) => format!("only parsed, as it needs {obstacle}"),
                    None => {
                        site.run(line, &adapted);
                        if adapted == command {
                            "ran".into()
                        } else {
                            format!("ran as `{adapted}`")
                        }
                    }
                }
            }
            None if line.text.has(r"^echo .*>\s*[\w.-]+$|^curl .*\blocalhost:") => {
                site.nodes[line.node].feed(&line.text, "sh -e");
                "ran".to_owned()
            }
            None => "not lnet's".to_owned(),
        };
        account += &format!("{page}: `{}`: {verdict}\n", line.text);
    }
    print!("{account}");
}

/// A line of a block, without its comment.
struct Line {
    text: String,
    /// The index of the host that it runs on.
    node: usize,
}

impl Line {
    /// The `lnet` command in it, without what comes before it or takes its output.
    fn lnet(&self) -> Option<String> {
        let text = replace(&self.text, r"^cargo run( --\S+)* -- ", "lnet ");
        let pattern = r"^(?:\w+=\S* |sudo |srun .*?)*(lnet(?: .*?)?)(?: +(?:[|&]|\d?[<>]).*)?$";
        text.has(pattern).then(|| text.capture(pattern))
    }
}

fn shell_lines(page: &str) -> Vec<Line> {
    let mut lines = Vec::new();
    for block in Regex::new(r"(?s)```sh\n(.*?)```").unwrap().captures_iter(page) {
        for line in block[1].replace("\\\n", " ").lines() {
            let (text, comment) = line.split_once("# ").unwrap_or((line, ""));
            let place = "^[Oo]n node0([1-4])";
            let number = if comment.has(place) { comment.capture(place).parse() } else { Ok(1) };
            if !text.trim().is_empty() {
                lines.push(Line { text: text.trim().to_owned(), node: number.unwrap() - 1 });
            }
        }
    }
    lines
}

/// The command as four hosts with tcp can run it in a moment.
fn adapt(command: &str) -> String {
    let mut command = replace(command, r"\[(0?)1-\d+\]", "[${1}1-${1}4]");
    if !command.contains("@tcp") {
        command = command.replace("@o2ib", "@tcp");
    }
    if command.has("^lnet (selftest|survey)") && !command.contains("--duration") {
        command += " --duration 50ms";
    }
    command
}

fn replace(text: &str, pattern: &str, replacement: &str) -> String {
    Regex::new(pattern).unwrap().replace_all(text, replacement).into_owned()
}

/// `node01` to `node04`, each with `lnet serve`. They have an interface in each subnet that a page's
/// commands name, beginning with `ens2`, and are listed in the file `hosts`.
struct Site<'a> {
    lab: &'a Lab,
    nodes: Vec<Host>,
    servers: Vec<Process>,
}

impl<'a> Site<'a> {
    fn new(lab: &'a Lab, lines: &[Line]) -> Self {
        let address = Regex::new(r"\b(10\.\d+\.\d+)\.").unwrap();
        let addresses = lines.iter().flat_map(|line| address.captures_iter(&line.text));
        let mut subnets: BTreeSet<_> = addresses.map(|it| it[1].to_owned()).collect();
        if subnets.is_empty() {
            subnets.insert("10.0.0".to_owned());
        }
        let nodes: Vec<_> = (1..=4).map(|number| host(lab, &format!("node0{number}"))).collect();
        for (number, node) in (1..).zip(&nodes) {
            node.run(format!("hostname {}", node.name()));
            lab.resolve(node.name(), &format!("{}.{number}", subnets.first().unwrap()));
            for (port, subnet) in (2..).zip(&subnets) {
                plug(lab, node, &format!("ens{port}"), &format!("{subnet}.{number}"));
            }
        }
        lab.write("hosts", "node[01-04]\n");
        if lines.iter().any(|line| line.text.contains("--ssh")) {
            configure_ssh(lab, &nodes[0], "");
            for node in &nodes {
                start_sshd(lab, node, "");
            }
        }
        let servers = nodes.iter().map(|node| node.serve("lnet serve")).collect();
        Self { lab, nodes, servers }
    }

    /// Starts it where it can do nothing: as an ordinary user, on a host with no network.
    fn parses(&self, command: &str) -> bool {
        let process = self.lab.host("island").under("timeout -s KILL 2").user().finish(command);
        !process.errors().contains("For more information, try '--help'")
    }

    /// What the command needs and these hosts lack.
    fn obstacle(&self, line: &Line, command: &str) -> Option<&'static str> {
        let mut files = command.split(' ').flat_map(|word| fs::read_to_string(self.lab.path(word)));
        let obstacles = [
            (line.text.has(r"^srun\b"), "Slurm"),
            (command.has(r"--kernel|^lnet kernel"), "a kernel LNet"),
            (command.has(r"--duration[ =]\d+[mh]\b"), "a long run"),
            (command.has("[ =][/~]"), "this machine's files"),
            (command.contains("o2ib"), "o2ib"),
            (command.contains("--config") && files.any(|it| it.contains("o2ib(")), "o2ib"),
        ];
        obstacles.into_iter().find_map(|(applies, obstacle)| applies.then_some(obstacle))
    }

    #[track_caller]
    fn run(&mut self, line: &Line, command: &str) {
        let node = &self.nodes[line.node];
        if command.starts_with("lnet serve") {
            self.servers[line.node].stop();
            self.servers[line.node] = node.serve(command);
            return;
        }
        let process = node.merged().limited_to(60).finish(command);
        // On a busy machine, one flow or one run can be slower than another.
        if command.has("^lnet (survey|compare)") && process.wait() == 1 {
            process.output().must_lack("^(error|down): ");
        } else {
            process.succeeds();
        }
    }
}
