//! Writes a list of names with bracket ranges.

use std::collections::{BTreeMap, BTreeSet};

/// Writes names as a list that [`expand_nids`](crate::expand_nids) expands to the same set.
///
/// ```
/// let names = ["n09", "n10", "n12", "login", "10.0.0.1@tcp1", "10.0.0.2@tcp1"];
/// assert_eq!(lnet_config::fold_names(names), "10.0.0.[1-2]@tcp1,login,n[09-10,12]");
/// ```
pub fn fold_names(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    let parts: Vec<_> = names.iter().map(|name| split(name.as_ref())).collect();
    let is_padded = |digits: &str| digits.len() > 1 && digits.starts_with('0');
    let padded: BTreeSet<_> = parts
        .iter()
        .filter(|it| is_padded(it.1))
        .map(|&(head, digits, tail)| (head, tail, digits.len()))
        .collect();
    let mut groups = BTreeMap::<_, BTreeSet<u32>>::new();
    for (head, digits, tail) in parts {
        let width = if padded.contains(&(head, tail, digits.len())) {
            digits.len()
        } else {
            digits.len().min(1)
        };
        groups.entry((head, tail, width)).or_default().extend(digits.parse::<u32>());
    }
    let group = |((head, tail, width), numbers): ((&str, &str, usize), BTreeSet<u32>)| {
        let mut ranges: Vec<[u32; 2]> = Vec::new();
        for &number in &numbers {
            match ranges.last_mut().filter(|[_, last]| last + 1 == number) {
                Some([_, last]) => *last = number,
                None => ranges.push([number; 2]),
            }
        }
        let range = |&[first, last]: &[u32; 2]| match first == last {
            true => format!("{first:0width$}"),
            false => format!("{first:0width$}-{last:0width$}"),
        };
        let list = ranges.iter().map(range).collect::<Vec<_>>().join(",");
        if numbers.len() > 1 {
            format!("{head}[{list}]{tail}")
        } else {
            format!("{head}{list}{tail}")
        }
    };
    groups.into_iter().map(group).collect::<Vec<_>>().join(",")
}

/// Splits a name around the last number of its host.
fn split(name: &str) -> (&str, &str, &str) {
    let host = name.split('@').next().unwrap_or(name);
    let end = host.trim_end_matches(|c: char| !c.is_ascii_digit()).len();
    let start = host[..end].trim_end_matches(|c: char| c.is_ascii_digit()).len();
    match name[start..end].parse::<u32>() {
        Ok(_) if !host.contains(':') => (&name[..start], &name[start..end], &name[end..]),
        _ => (name, "", ""),
    }
}
