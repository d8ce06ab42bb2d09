//! Reads modprobe files for what their author meant, and notes where the kernel would not.

mod command;
mod lines;
mod options;

use std::sync::Arc;

use crate::diagnostic::{ConfigError, WarningSet, nearest, quoted};
use crate::format::Format;
use crate::params::{self, Module};
use crate::read::draft::{Draft, RawValue};
use crate::source::Source;

pub(super) use command::starts_with_command;
use command::{first_word, kernel_module};
use lines::Line;

const CAPITALS: &str =
    "modprobe and the kernel would ignore a name with capitals; write it in lower case";

pub(crate) fn read(source: &Arc<Source>, draft: &mut Draft) -> Result<(), ConfigError> {
    let mut warnings = WarningSet::of(Format::Modprobe);
    for line in lines::read(source) {
        read_line(&line, draft, &mut warnings)?;
    }
    draft.warn_all(warnings);
    Ok(())
}

/// Whether `line` tries to set one of our parameters, whatever else is wrong with it.
pub(crate) fn looks_like_options(line: &str) -> bool {
    assigned_names(line)
        .any(|name| Module::ALL.iter().any(|&module| params::find(module, name).is_some()))
}

fn read_line(line: &Line, draft: &mut Draft, warnings: &mut WarningSet) -> Result<(), ConfigError> {
    let text = &line.text;
    let (command, rest) = first_word(text.as_str());
    let (name, options) = first_word(rest);
    let module = kernel_module(name);
    let is_options = command.eq_ignore_ascii_case("options");

    if let (true, Some(module)) = (is_options, module) {
        if command != "options" || name != module.kernel_name() {
            warnings.add(text.span_of(command), CAPITALS);
        }
        for option in options::read(line, options, warnings)? {
            let (name, span) = (option.name.as_str(), option.name.span());
            let param = params::require(module, name, &span, Format::Modprobe)?;
            if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
                warnings.add(span.clone(), CAPITALS);
            }
            draft.set(param, span, RawValue::Text(option.value), Format::Modprobe);
        }
        line.report_warnings(warnings);
        return Ok(());
    }

    if let Some(joined_options) = &line.joined_options {
        let message =
            "this line has no effect, because the one before it ends in `\\`; remove the `\\`";
        warnings.add(joined_options.clone(), message);
    } else if command.is_empty() || command.starts_with('#') {
        return Ok(());
    } else if is_options {
        check_other_module(line, name, options, warnings)?;
    } else if command.eq_ignore_ascii_case("include") {
        warnings.add(text.span_of(command), "`include` is not followed; name that file as well");
    } else if !starts_with_command(text.as_str()) {
        check_unknown_command(line, command, warnings)?;
    } else if module.is_some() && looks_like_options(options) {
        let message = "commands are not run, so the parameters in this one have no effect; \
            move them to an `options` line";
        warnings.add(text.span_of(command), message);
    }
    Ok(())
}

/// A slip in the module's name would lose the whole line, and start the node on the wrong network.
fn check_other_module(
    line: &Line,
    name: &str,
    options: &str,
    warnings: &mut WarningSet,
) -> Result<(), ConfigError> {
    let span = line.text.span_of(name);
    if name.split_once(['-', '_']).is_some_and(|(base, _)| kernel_module(base).is_some()) {
        let message = "options for an alias have no effect, since they depend on the name by which \
            the module is loaded; to use them, write the module's own name";
        warnings.add(span, message);
        return Ok(());
    }
    if name == "libcfs" && assigned_names(options).any(|name| name.starts_with("cpu_")) {
        warnings.add(span, "CPU partitions have no effect outside the kernel; see `worker_cpus`");
        return Ok(());
    }
    if name.contains('=') && looks_like_options(name) {
        let fix = "name the module first, as in `options lnet networks=tcp(eth0)`";
        return Err(ConfigError::new(span, "`options` is not followed by a module's name", fix));
    }
    let is_meant = |module: &Module| {
        let is_near = nearest(name, [module.kernel_name(), module.table_name()]).is_some();
        assigned_names(options)
            .filter_map(|name| params::find(*module, name))
            .any(|param| is_near || matches!(param.name, "networks" | "ip2nets"))
    };
    match Module::ALL.into_iter().find(is_meant) {
        Some(module) => Err(ConfigError::new(
            span,
            format!("these are LNet's parameters, but {} is not one of its modules", quoted(name)),
            format!("did you mean `options {}`?", module.kernel_name()),
        )),
        None => Ok(()),
    }
}

/// modprobe skips a line that it does not understand. So do we, unless the line is about LNet.
fn check_unknown_command(
    line: &Line,
    command: &str,
    warnings: &mut WarningSet,
) -> Result<(), ConfigError> {
    let whole = line.text.as_str();
    let span = line.text.span_of(command);
    if !looks_like_options(whole) {
        warnings.add(
            span,
            "this is not a modprobe command, so the line is skipped; start a comment with `#`",
        );
        return Ok(());
    }
    let fix = if nearest(command, ["options"]).is_some() {
        "did you mean `options`?"
    } else if command.starts_with([';', '/']) {
        "start a comment with `#`"
    } else {
        "start the line with `options` and the module's name, or end the line before it with `\\`"
    };
    Err(ConfigError::new(span, format!("{} is not a modprobe command", quoted(command)), fix))
}

/// The word before each `=`.
fn assigned_names(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive('=').filter_map(|piece| {
        piece.strip_suffix('=')?.trim_end().rsplit([' ', '\t', '"', '\'']).next()
    })
}
