//! Lustre's installed programs.

use std::{
    env,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use lnet_core::{Error, ErrorKind};

#[derive(Clone, Debug)]
pub(crate) struct Tool(PathBuf);

impl Tool {
    /// Passes over links to `lnet`, which stand in for Lustre's programs under the same names.
    pub(crate) fn find(name: &str) -> Result<Self, Error> {
        let own = env::current_exe().ok();
        let is_real = |path: &PathBuf| {
            let is_program = path
                .metadata()
                .is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
            let is_ours = |file: PathBuf| file.ends_with("lnet") || Some(file) == own;
            is_program && !path.canonicalize().is_ok_and(is_ours)
        };
        let search = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&search).chain(["/usr/sbin".into(), "/sbin".into()]);
        let mut paths = folders.filter(|it| it.is_absolute()).map(|folder| folder.join(name));
        paths.find(is_real).map(Self).ok_or_else(|| {
            let cause = format!("this host runs kernel LNet, but `{name}` is not installed");
            Error::new(ErrorKind::Device, cause)
                .with_fix("install it, or put its folder on the PATH")
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// Gives the standard output of a run that succeeded.
    pub(crate) fn run(
        &self,
        arguments: &[&str],
        variables: &[(&str, &str)],
    ) -> Result<String, Error> {
        let failed = |reason: &str| {
            let command = format!("{} {}", self.0.display(), arguments.join(" "));
            Error::new(ErrorKind::Device, format!("`{command}` failed: {reason}"))
        };
        let mut command = Command::new(&self.0);
        command.args(arguments).envs(variables.iter().copied()).stdin(Stdio::null());
        // In a group of its own it is spared the Ctrl-C that asks for an orderly end.
        let output =
            command.process_group(0).output().map_err(|error| failed(&error.to_string()))?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into());
        }
        let complaint = [output.stderr, output.stdout].concat();
        Err(failed(
            &String::from_utf8_lossy(&complaint).split_whitespace().collect::<Vec<_>>().join(" "),
        ))
    }
}
