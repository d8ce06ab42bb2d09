//! Numbers with units, as people write them in configs and on command lines.

/// Reads a number of bytes, such as `512`, `4K`, `4 KiB` or `0.5M`.
///
/// The units are K, M and G in either letter case, with or without `B` or `iB` after them. Each is a
/// power of 1024. The result is `None` unless it is a whole number. A size that is too large
/// for a `u64` gives [`u64::MAX`].
///
/// ```
/// assert_eq!(lnet_config::units::size("0.5M"), Some(512 * 1024));
/// assert_eq!(lnet_config::units::size("1.5"), None);
/// ```
pub fn size(text: &str) -> Option<u64> {
    let (number, unit) = quantity(text)?;
    let shift = match unit.as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    let bytes = number * f64::from(1 << shift);
    (bytes.fract() == 0.0).then_some(bytes as u64)
}

/// Splits text such as `1.5 GiB` into its number, which has no sign, and its unit in lower case.
pub fn quantity(text: &str) -> Option<(f64, String)> {
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    Some((number.parse().ok()?, unit.trim().to_ascii_lowercase()))
}
