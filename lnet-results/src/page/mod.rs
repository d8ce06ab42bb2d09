//! Reports as web pages. Each is one file, which needs no script and no network.

mod selftest;
mod survey;

use std::fmt::{self, Write};

use lnet_facts::text::printable;

pub use self::{selftest::page as selftest, survey::page as survey};

/// Displays as text, whatever markup it holds. Every name goes through it, and none into an attribute.
pub(crate) struct Text<'a>(pub(crate) &'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(self.0).chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => f.write_char(c),
        })
    }
}

/// The whole page around `body`, which is markup. `started` is in RFC 3339's form.
pub(crate) fn frame(title: &str, subject: &str, started: Option<&str>, body: &[String]) -> String {
    let started = started.map(|time| format!(" · {}", time.replace('T', " ").replace('Z', " UTC")));
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}, {subject}</title>
<style>
{style}</style>
<h1>{title}</h1>
<p class=soft>{subject}{started}</p>
{body}
</html>
"#,
        subject = Text(subject),
        started = Text(&started.unwrap_or_default()),
        style = include_str!("style.css"),
        body = body.join("\n"),
    )
}

/// What is between backticks is code.
pub(crate) fn prose(text: &str) -> String {
    let part = |(index, part): (usize, &str)| match index % 2 {
        0 => Text(part).to_string(),
        _ => format!("<code>{}</code>", Text(part)),
    };
    text.split('`').enumerate().map(part).collect()
}

/// A section of sentences, or nothing if there are none.
pub(crate) fn list(class: &str, title: &str, items: &[String]) -> String {
    if items.is_empty() {
        return String::new();
    }
    let header =
        if title.is_empty() { String::new() } else { format!("<header><h2>{title}</h2></header>") };
    let items: String = items.iter().map(|item| format!("<li>{}</li>", prose(item))).collect();
    format!(r#"<section class="{class}">{header}<ul>{items}</ul></section>"#)
}
