//! A selftest's report as one page.

mod chart;
mod plots;
mod timeline;

use lnet_facts::text::{Figure, Rate};
use lnet_report::{CounterRise, Finding, Host, LimitKind, NodeRate, Report, Role, Run};

use crate::page::{Text, frame, list, prose};

const COLOURS: usize = 6;
/// The most hosts of one side that the title names.
const MOST_NAMES: usize = 3;

/// A selftest's page, with its charts and the doctor's findings.
pub fn page(report: &Report) -> String {
    let ends = format!("{} to {}", names(report, Role::Client), names(report, Role::Server));
    let failures: Vec<_> = report
        .failures
        .iter()
        .map(|failure| format!("{}: {}.", failure.net, failure.reason))
        .collect();
    let body = [
        list("failed", "Failures", &failures),
        format!(
            "<div class=cards>{}</div>",
            nets(report).iter().map(|net| card(report, net)).collect::<String>()
        ),
        list("summary", "", &[report.conclusions(), report.caveats()].concat()),
        plots::sections(report),
        timeline::section(report),
        list("", "Ceilings and likely limits", &report.explanations()),
        nodes(report),
        hosts(report),
        table(report),
    ];
    frame("LNet selftest", &ends, report.started.as_deref(), &body)
}

fn names(report: &Report, role: Role) -> String {
    let hosts = report.hosts.iter().filter(|host| host.role == role);
    match &hosts.map(|host| &*host.name).collect::<Vec<_>>()[..] {
        [] => role.to_string(),
        names if names.len() > MOST_NAMES => format!("{} {role}s", names.len()),
        names => names.join(", "),
    }
}

fn nets(report: &Report) -> Vec<&str> {
    let mut nets: Vec<&str> = Vec::new();
    for run in &report.runs {
        nets.extend((!nets.contains(&&*run.net)).then_some(&*run.net));
    }
    nets
}

/// The class that gives a network its colour.
fn colour(report: &Report, net: &str) -> String {
    format!("s{}", nets(report).iter().position(|known| *known == net).unwrap_or(0) % COLOURS)
}

/// A network's best run.
fn card(report: &Report, net: &str) -> String {
    let runs = report.runs.iter().filter(|run| run.net == net);
    let best = runs.max_by(|a, b| {
        a.mib_per_s.total_cmp(&b.mib_per_s).then(a.ops_per_s.total_cmp(&b.ops_per_s))
    });
    let Some(run) = best else { return String::new() };
    let figure = match run.size {
        0 => format!("{} <small>pings a second", Figure(run.ops_per_s)),
        _ => format!(
            "{} <small>MiB/s · {} · {}",
            Figure(run.mib_per_s),
            Rate::of_mib(run.mib_per_s),
            run.work()
        ),
    };
    let ceiling = match (&run.ceiling, &run.no_ceiling) {
        (Some(ceiling), _) => {
            let (share, most) = (ceiling.share * 100.0, Figure(ceiling.mib_per_s));
            format!(
                r#"<div class=meter><div style="width: {share:.0}%"></div></div>
<p><b>{share:.0}%</b> of {most} MiB/s, the ceiling set by {}.</p>"#,
                Text(&ceiling.reason)
            )
        }
        (None, Some(why)) => {
            format!("<p class=soft>No ceiling is known, because {}.</p>", Text(why))
        }
        (None, None) => String::new(),
    };
    let limit = run.limit.as_ref().filter(|limit| limit.kind != LimitKind::Unknown);
    let limit = limit.map(|limit| format!("<p><b>Likely limit:</b> {}.</p>", prose(&limit.reason)));
    let tags: String =
        run.labels.iter().map(|label| format!(" <span class=tag>{}</span>", Text(label))).collect();
    format!(
        r#"<div class="card {}"><h2>{}{tags}</h2><div class=big>{figure}, {} in flight</small></div>{ceiling}{}</div>"#,
        colour(report, net),
        Text(net),
        run.concurrency,
        limit.unwrap_or_default(),
    )
}

/// Each node's rate, where a side has several.
fn nodes(report: &Report) -> String {
    let mut rows = String::new();
    for run in report.runs.iter().filter(|run| run.to.len() > 1 || run.from.len() > 1) {
        for NodeRate { nid, role, ops_per_s, slow, .. } in &run.nodes {
            rows += &format!(
                "<tr><td>{}<td>{}<td>{role} {}<td>{}{}",
                run.work(),
                Text(&run.net),
                Text(nid),
                run.rate_in_words(*ops_per_s),
                if *slow { r#" <span class="tag slow">slow</span>"# } else { "" },
            );
        }
    }
    if rows.is_empty() {
        return rows;
    }
    format!("<section><header><h2>Nodes</h2></header><table class=nodes>{rows}</table></section>")
}

fn hosts(report: &Report) -> String {
    if report.hosts.is_empty() {
        return String::new();
    }
    let hosts: String = report.hosts.iter().map(host).collect();
    format!(
        "<section><header><h2>Hosts <small>what <code>lnet doctor</code> found</small></h2></header><div class=hosts>{hosts}</div></section>"
    )
}

fn host(host: &Host) -> String {
    let row = |Finding { id, status, found, fix, .. }: &Finding| {
        let class =
            ["ok", "warn", "fail"].into_iter().find(|known| known == status).unwrap_or_default();
        let fix =
            fix.as_ref().map(|fix| format!("<br><span class=soft>Fix: {}</span>", prose(fix)));
        format!(
            r#"<tr><td><span class="tag {class}">{}</span><td>{}<td>{}{}"#,
            Text(status),
            Text(id),
            prose(found),
            fix.unwrap_or_default()
        )
    };
    let (fine, mut others): (Vec<_>, Vec<_>) =
        host.findings.iter().partition(|finding| finding.status == "ok");
    others.sort_by_key(|finding| (finding.status != "fail", finding.status != "warn"));
    let findings = |all: &[&Finding]| {
        format!(
            "<table class=findings>{}</table>",
            all.iter().copied().map(row).collect::<String>()
        )
    };
    let folded = |count: usize, what: &str, table: String| match count {
        0 => String::new(),
        _ => format!("<details><summary>{what} ({count})</summary>{table}</details>"),
    };
    let settings = host
        .settings
        .iter()
        .map(|(name, value)| format!("<tr><td>{}<td>{}", Text(name), Text(value)));
    let silent = match host.findings.is_empty() {
        true if host.kernel => {
            "<p class=soft>Kernel LNet tells nothing of its host. Run <code>lnet doctor</code> there.</p>"
        }
        true => "<p class=soft>It gave no findings. Run <code>lnet doctor</code> there.</p>",
        false => "",
    };
    format!(
        "<div><h3>{} <small>{} · {}</small></h3>{silent}{}{}{}</div>",
        Text(&host.name),
        host.role,
        Text(&host.nids.join(", ")),
        findings(&others),
        folded(fine.len(), "Checks that passed", findings(&fine)),
        folded(
            host.settings.len(),
            "Settings",
            format!("<table>{}</table>", settings.collect::<String>())
        ),
    )
}

fn table(report: &Report) -> String {
    let headings = [
        "Test",
        "Network",
        "In flight",
        "MiB/s",
        "Of ceiling",
        "ops/s",
        "p50 µs",
        "p99 µs",
        "Process s/GiB",
        "Host s/GiB",
        "Errors",
        "Retries",
        "Likely limit",
        "Counters that rose",
    ];
    let figure = |value: Option<f64>| value.map_or("–".into(), |value| Figure(value).to_string());
    let rise =
        |CounterRise { role, name, rise, .. }: &CounterRise| format!("{role} {name} +{rise}");
    let row = |run: &Run| {
        let cells = [
            run.work(),
            run.series(),
            run.concurrency.to_string(),
            figure((run.size > 0).then_some(run.mib_per_s)),
            run.ceiling
                .as_ref()
                .map_or("–".into(), |ceiling| format!("{:.0}%", ceiling.share * 100.0)),
            figure(Some(run.ops_per_s)),
            figure(run.latency_us.map(|latency| latency.p50)),
            figure(run.latency_us.map(|latency| latency.p99)),
            figure(run.cpu_s_per_gib),
            figure(run.host_cpu_s_per_gib),
            run.errors.to_string(),
            run.retries.to_string(),
            run.limit.as_ref().map_or("–".into(), |limit| limit.kind.to_string()),
            run.counters.iter().flatten().map(rise).collect::<Vec<_>>().join(", "),
        ];
        format!("<tr>{}\n", cells.map(|cell| format!("<td>{}", Text(&cell))).concat())
    };
    format!(
        "<section><header><h2>Every run</h2></header><div class=wide><table class=runs><thead><tr><th>{}<tbody>{}</table></div></section>",
        headings.join("<th>"),
        report.side_by_side().into_iter().map(row).collect::<String>()
    )
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const SAMPLE: &str = include_str!("../../../../tests/results/version-1.json");

    /// Adds markup to every name, and to every key of the settings.
    fn taint(key: &str, value: &mut Value) {
        const MARKUP: &str = "\"'><script>`<script>\u{1b}";
        match value {
            Value::String(_) if ["test", "check", "role", "kind", "bound"].contains(&key) => {}
            Value::String(text) => *text += MARKUP,
            Value::Array(items) => items.iter_mut().for_each(|item| taint(key, item)),
            Value::Object(map) => {
                map.extend((key == "settings").then(|| (MARKUP.into(), "".into())));
                map.iter_mut().for_each(|(key, value)| taint(key, value));
            }
            _ => {}
        }
    }

    #[test]
    fn no_name_becomes_markup_or_steers_a_terminal() {
        let mut sample: Value = serde_json::from_str(SAMPLE).unwrap();
        sample["failures"] = serde_json::json!([{"net": "tcp", "reason": "lost"}]);
        taint("", &mut sample);
        let report: Report = serde_json::from_value(sample).unwrap();
        let page = page(&report);
        assert!(page.contains("node2&#34;&#39;&#62;&#60;script&#62;"));
        assert!(!page.contains("<script") && !page.contains("\"'") && !page.contains('\u{1b}'));
        assert!(!report.to_string().contains('\u{1b}'));
    }

    #[test]
    fn a_page_has_its_charts_and_findings_and_fetches_nothing() {
        let sound = page(&serde_json::from_str(SAMPLE).unwrap());
        assert_eq!(sound.matches("<svg").count(), 6);
        assert!(sound.contains("o2ib raw") && sound.contains("<td>memlock"));
        for page in [sound, page(&Report::default())] {
            assert!(["src=", "href=", "url(", "NaN"].iter().all(|word| !page.contains(word)));
        }
    }
}
