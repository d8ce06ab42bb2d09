//! Finds the changes that a running node cannot make.

use super::table::{LnetSettings, PARAMS, Settings};

/// The name of a parameter that differs between `old` and `new`, and that a running node cannot
/// change. `None` if there is no such parameter.
///
/// A field that is not set differs from every value. So that stating a default does not count as a
/// change, fill in the defaults first.
///
/// ```
/// use lnet_config::{Config, needs_restart};
///
/// let old = Config::parse("old", "options lnet accept_port=7988")?;
/// let new = Config::parse("new", "options lnet accept_port=7989")?;
/// assert_eq!(needs_restart(old.lnet(), new.lnet()), Some("accept_port"));
/// # Ok::<(), lnet_config::ConfigError>(())
/// ```
pub fn needs_restart(old: &LnetSettings, new: &LnetSettings) -> Option<&'static str> {
    let [old, new] = [old, new].map(|lnet| Settings { lnet: lnet.clone(), ..Settings::default() });
    let mut fixed = PARAMS.iter().filter(|param| param.needs_restart);
    fixed.find(|param| old.get(param) != new.get(param)).map(|param| param.name)
}
