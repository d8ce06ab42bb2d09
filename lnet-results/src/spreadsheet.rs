//! CSV in which no name can become a formula.

use lnet_facts::text::printable;

/// A field, ready to be written. What is not known is empty.
pub(crate) struct Cell(String);

pub(crate) type Column<T> = (&'static str, fn(&T) -> Cell);

pub(crate) fn csv<'a, T: 'a>(
    rows: impl IntoIterator<Item = &'a T>,
    columns: &[Column<T>],
) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut write = |fields: Vec<String>| writer.write_record(fields).expect("it writes to memory");
    write(columns.iter().map(|&(heading, _)| heading.into()).collect());
    for row in rows {
        write(columns.iter().map(|(_, cell)| cell(row).0).collect());
    }
    let bytes = writer.into_inner().expect("it writes to memory");
    String::from_utf8(bytes).expect("every field is text")
}

/// An apostrophe makes a spreadsheet take the rest as text. Some split at semicolons too.
impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        let defuse = |part: &str| {
            let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
            let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
            if is_formula { format!("'{part}") } else { part.into() }
        };
        Self(printable(text).split(';').map(defuse).collect::<Vec<_>>().join(";"))
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<f64> for Cell {
    fn from(number: f64) -> Self {
        Self(if number.is_finite() {
            ((number * 1e6).round() / 1e6).to_string()
        } else {
            String::new()
        })
    }
}

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        Self(number.to_string())
    }
}

impl From<usize> for Cell {
    fn from(number: usize) -> Self {
        Self(number.to_string())
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(known: Option<T>) -> Self {
        known.map_or(Self(String::new()), Into::into)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_and_numbers_stay_numbers() {
        let names = ["=1+1", " @SUM(A1)", "a;-2", "\t+3", "a,\"b\"\n", "10.0.0.1@tcp"];
        let text = csv(&names, &[("name", |&name| name.into()), ("change", |_| (-0.5).into())]);
        let lines: Vec<_> =
            text.lines().skip(1).filter_map(|line| line.strip_suffix(",-0.5")).collect();
        assert_eq!(
            lines,
            ["'=1+1", "' @SUM(A1)", "a;'-2", r"\t+3", r#""a,""b""\n""#, "10.0.0.1@tcp"]
        );
    }
}
