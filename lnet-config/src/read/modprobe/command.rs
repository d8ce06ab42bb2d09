//! Recognises the command and the module at the start of a line.

use crate::params::Module;

const COMMANDS: [&str; 8] =
    ["options", "alias", "install", "remove", "softdep", "weakdep", "blacklist", "include"];

/// Whether `line` can only be from a modprobe file.
pub(crate) fn starts_with_command(line: &str) -> bool {
    let (word, rest) = first_word(line);
    COMMANDS.iter().any(|command| word.eq_ignore_ascii_case(command))
        && !rest.is_empty()
        && !rest.starts_with(['=', ':'])
}

pub(super) fn kernel_module(name: &str) -> Option<Module> {
    Module::ALL.into_iter().find(|module| name.eq_ignore_ascii_case(module.kernel_name()))
}

pub(super) fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    let (word, rest) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
    (word, rest.trim_start())
}
