//! The words with which the libraries' errors advise a setting.
//!
//! The command has a flag for each of these settings, and prints that in their place.

/// For an operation that ran out of time.
pub const RAISE_TIMEOUT: &str = "raise the timeout";
/// For a node that is in another console's session.
pub const FORCE: &str = "take the node over by force";
/// For a console that kernel LNet would not obey.
pub const TAKE_LUSTRE_PID: &str = "give this node PID 12345";
/// For a test node that kernel LNet cannot work with.
pub const START_WITH_LUSTRE_PID: &str = "start that node as root with PID 12345";

/// The advice for a node that has not answered a console.
pub fn for_silence() -> String {
    format!("`lnet doctor` with its NID says why; on a very slow path, {RAISE_TIMEOUT}")
}
