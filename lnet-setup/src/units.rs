//! Sizes, rates, durations and subnets as people type them.

use std::{net::IpAddr, time::Duration};

use lnet_config::units::{self, quantity};

/// Far above any wait, and low enough that no deadline overflows.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

/// The size of one message, in bytes.
pub fn size(text: &str) -> Result<usize, String> {
    match units::size(text).map(|bytes| usize::try_from(bytes).unwrap_or(usize::MAX)) {
        Some(bytes @ 1..=lnet_core::MAX_PAYLOAD) => Ok(bytes),
        Some(_) => Err("one LNet message holds from 1 byte to 1M".into()),
        None => Err("write a whole number of bytes, as in 512, 4K or 1M".into()),
    }
}

/// In MiB/s. A small `b` is a bit and a capital one a byte, so here the case counts.
pub fn rate(text: &str) -> Result<f64, String> {
    let rate = quantity(text).and_then(|(number, unit)| {
        let bare = unit.strip_suffix("/s").or_else(|| unit.strip_suffix("ps"))?;
        let (prefix, bytes) = match bare.strip_suffix("bit") {
            Some(prefix) => (prefix, 0.125),
            None if text.contains('B') => (bare.strip_suffix('b')?, 1.0),
            None => (bare.strip_suffix('b')?, 0.125),
        };
        let (letter, base) = prefix.strip_suffix('i').map_or((prefix, 1e3), |it| (it, 1024.0));
        let power = ["k", "m", "g", "t"].iter().position(|known| *known == letter)? + 1;
        Some(number * bytes * f64::powi(base, power as i32) / f64::from(1 << 20))
    });
    let rate = rate.filter(|rate| rate.is_normal());
    rate.ok_or_else(|| "write a rate above 0 with its unit, as in 90Gb/s or 500MiB/s".into())
}

/// A time, which is in seconds if it has no unit.
pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = quantity(text).and_then(|(number, unit)| {
        let seconds = match unit.as_str() {
            "ms" => 1e-3,
            "" | "s" | "sec" => 1.0,
            "m" | "min" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        Duration::try_from_secs_f64(number * seconds).ok()
    });
    match duration {
        Some(duration) if duration > LONGEST => Err("it must be below 100 years".into()),
        duration => duration.ok_or_else(|| "write a time, as in 500ms, 5s or 2m".into()),
    }
}

/// A time above 0.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "it must be above 0".into())
}

/// An item of a list, which may have a space after each comma.
pub fn trimmed<T: std::str::FromStr>(text: &str) -> Result<T, T::Err> {
    text.trim().parse()
}

/// As a share from 0 to below 1. The sign may be left out.
pub fn percentage(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    let number = number.filter(|number| (0.0..100.0).contains(number));
    number.map(|number: f64| number / 100.0).ok_or_else(|| "write a number from 0 to 99".into())
}

/// An address and the length of its prefix. Without a length, it is that address alone.
pub fn subnet(text: &str) -> Result<(IpAddr, u8), String> {
    let text = text.trim();
    let (address, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
    let subnet = address.parse().ok().and_then(|address: IpAddr| {
        let bits = if address.is_ipv4() { 32 } else { 128 };
        let prefix = prefix.map_or(Ok(bits), str::parse).ok()?;
        (prefix <= bits).then_some((address, prefix))
    });
    subnet.ok_or_else(|| "write an address and a prefix length, as in 10.1.0.0/16".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in
            [("8", 8), ("8B", 8), ("4K", 4096), ("4k", 4096), ("4KiB", 4096), ("0.5M", 1 << 19)]
        {
            assert_eq!(size(text), Ok(bytes));
        }
        for text in ["", "0", "2M", "1.5", "-4K", "4X", "K"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn rates() {
        let mib = |bytes: f64| Ok(bytes / f64::from(1 << 20));
        for text in ["8Gb/s", "8 Gbit/s", "8gbps", "1GB/s", "1000MB/s"] {
            assert_eq!(rate(text), mib(1e9), "{text}");
        }
        assert_eq!((rate("500MiB/s"), rate("1.5GiB/s")), (Ok(500.0), Ok(1536.0)));
        for text in ["", "90", "90G", "0Gb/s", "-1Gb/s", "5X/s", "5ib/s", "1e9b/s"] {
            assert!(rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations() {
        for (text, milliseconds) in
            [("500ms", 500), ("5s", 5000), ("5", 5000), ("0.25", 250), ("2m", 120_000)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(milliseconds)));
        }
        for text in ["", "0", "-1", "5x", "18000000000000000000", "99999999999999999999999"] {
            assert!(positive_duration(text).is_err(), "{text}");
        }
    }
}
