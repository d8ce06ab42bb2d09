//! The formats of a config.

/// A way to write a config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// `options` lines, as in `/etc/modprobe.d`.
    Modprobe,
    /// This project's own, which holds every setting.
    Toml,
    /// What `lnetctl` imports and exports.
    Yaml,
}

/// Starts a comment that holds a line of TOML, in a format that is not TOML.
pub(crate) const MARK: &str = "#lnet-only:";
