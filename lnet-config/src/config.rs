//! The model that every format is read into.

use std::path::Path;
use std::sync::Arc;

use lnet_core::Pid;

use crate::diagnostic::{ConfigError, Habits, Warning};
use crate::draft::Draft;
use crate::files::TextFile;
use crate::format::{self, Format};
use crate::host::Host;
use crate::networks::{self, InterfaceName};
use crate::params::Values;
use crate::peers::{Peer, Peers};
use crate::plan::Plan;
use crate::resolve::{LocalNi, Selection};
use crate::routes::{Route, RouteSpec};
use crate::settings::{LnetSettings, O2ibSettings, Settings, TcpSettings};
use crate::source::{Source, Text};
use crate::udsp::RuleSpec;
use crate::write::{self, Conversion};
use crate::{files, marked_lines, modprobe, routes_file, toml_file, yaml};

/// A checked configuration, not yet tied to a host.
///
/// The default sets nothing and names no network.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub(crate) selection: Selection,
    /// The interface of an o2ib network that names none.
    pub(crate) ipif_name: Option<InterfaceName>,
    pub(crate) pid: Option<Pid>,
    /// Every parameter that takes a single value, whether or not it has an effect.
    pub(crate) parameters: Values,
    /// What `parameters` come to.
    pub(crate) settings: Settings,
    pub(crate) routes: Vec<RouteSpec>,
    /// Unset, a host forwards if it is one of the gateways.
    pub(crate) forwarding: Option<bool>,
    pub(crate) peers: Peers,
    pub(crate) rules: Vec<RuleSpec>,
    pub(crate) empty_files: Vec<String>,
    /// Those about `selection` come last, so that they can be replaced along with it.
    warnings: Vec<Warning>,
    selection_warnings: usize,
}

impl Config {
    /// Reads files in order; for each setting, the last one wins.
    ///
    /// A directory stands for its `*.conf` files in order of name. Each file's format is told
    /// from its content.
    ///
    /// # Errors
    ///
    /// If a file cannot be read, is larger than 16 MiB, or holds a mistake.
    pub fn load(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, ConfigError> {
        Self::load_with(paths, "")
    }

    /// Like [`Config::load`], and then reads `options`, which are lines as in a modprobe file.
    ///
    /// # Errors
    ///
    /// As for [`Config::load`], or if `options` holds a mistake.
    pub fn load_with(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        options: &str,
    ) -> Result<Self, ConfigError> {
        let mut draft = Draft::default();
        for path in paths {
            let path = path.as_ref();
            if path.is_dir() {
                for member in files::conf_files(path)? {
                    // Another package's broken file in modprobe.d must not stop us.
                    read_file(&files::read(&member)?, Some(Format::Modprobe), &mut draft)?;
                }
            } else {
                read_file(&files::read(path)?, None, &mut draft)?;
            }
            draft.end_of(path.display());
        }
        read(&Source::new("the options", options), Format::Modprobe, &mut draft)?;
        draft.finish()
    }

    /// Reads the text of one file. `name` is used only in messages.
    ///
    /// # Errors
    ///
    /// If the text is larger than 16 MiB or holds a mistake.
    pub fn parse(name: &str, text: &str) -> Result<Self, ConfigError> {
        files::check_size(name, text.len())?;
        let source = Source::new(name, text);
        let mut draft = Draft::default();
        read(&source, format::detect(&source, None)?, &mut draft)?;
        draft.end_of(name);
        draft.finish()
    }

    /// Like [`Config::parse`], for a file's bytes in any encoding that [`Config::load`] reads.
    ///
    /// # Errors
    ///
    /// If there are more than 16 MiB of them, or they hold a mistake.
    pub fn parse_bytes(name: &str, bytes: &[u8]) -> Result<Self, ConfigError> {
        let mut draft = Draft::default();
        read_file(&files::decode(name, bytes)?, None, &mut draft)?;
        draft.end_of(name);
        draft.finish()
    }

    /// A config that only names networks, as in `o2ib(ens2),tcp(ens2)`.
    ///
    /// # Errors
    ///
    /// If the string is not a valid value for `networks=`.
    pub fn from_networks(networks: &str) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        config.set_networks(networks)?;
        Ok(config)
    }

    /// Replaces whatever `networks` or `ip2nets` said, and keeps the other settings.
    ///
    /// # Errors
    ///
    /// If the string is not a valid value for `networks=`. The config is then unchanged.
    pub fn set_networks(&mut self, networks: &str) -> Result<(), ConfigError> {
        files::check_size("the list of networks", networks.len())?;
        let text = Text::tidied(&Source::new("", networks));
        let mut habits = Habits::default();
        let nis = networks::parse(&text, text.as_str(), &mut habits)?;
        self.select(Selection::Networks(nis), habits.into_warnings());
        Ok(())
    }

    /// Whether the config says which networks to use, through `networks` or `ip2nets`.
    pub fn names_networks(&self) -> bool {
        !matches!(self.selection, Selection::Default)
    }

    /// Each network that `networks` gives an interface by name, with that name. Unlike
    /// [`Config::resolve`], it does not ask whether a host has them.
    pub fn named_interfaces(&self) -> impl Iterator<Item = (lnet_core::Net, &str)> {
        let specs = match &self.selection {
            Selection::Networks(specs) => &specs[..],
            _ => &[],
        };
        let certain = specs.iter().filter(|spec| spec.ranges.is_empty());
        certain.filter_map(|spec| Some((spec.net, spec.interface_name()?)))
    }

    /// The PID that this process is to take.
    pub fn pid(&self) -> Option<Pid> {
        self.pid
    }

    /// Replaces that PID, so that a host's processes can share one file. With `None` the process
    /// listens nowhere.
    pub fn set_pid(&mut self, pid: Option<Pid>) {
        self.pid = pid;
    }

    /// The settings that are not a driver's.
    pub fn lnet(&self) -> &LnetSettings {
        &self.settings.lnet
    }

    /// The settings of a tcp NI that has no tunables of its own.
    pub fn tcp(&self) -> &TcpSettings {
        &self.settings.tcp
    }

    /// The settings of an o2ib NI that has no tunables of its own.
    pub fn o2ib(&self) -> &O2ibSettings {
        &self.settings.o2ib
    }

    /// The peers whose NIDs the config gives.
    pub fn peers(&self) -> impl ExactSizeIterator<Item = &Peer> {
        self.peers.iter().map(|spec| &spec.peer)
    }

    /// Every route that the config gives. [`Plan::routes`] has those that apply to one host.
    pub fn routes(&self) -> impl ExactSizeIterator<Item = &Route> {
        self.routes.iter().map(|spec| &spec.route)
    }

    /// The names of the files and directories that were read and hold no setting.
    pub fn empty_files(&self) -> &[String] {
        &self.empty_files
    }

    /// What the user should be told although the config can be used.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// The NIs that this config gives `host`: at least one, the primary first, without `0@lo`.
    ///
    /// A config that names no network means `tcp`, as it does to the kernel.
    ///
    /// # Errors
    ///
    /// If an interface is missing or cannot be used, or no `ip2nets` entry fits the host.
    pub fn resolve(&self, host: &Host) -> Result<Vec<LocalNi>, ConfigError> {
        Ok(self.plan(host)?.nis().to_vec())
    }

    /// Everything that this config gives `host`: its NIs, and the routes and peers that apply.
    ///
    /// # Errors
    ///
    /// As for [`Config::resolve`].
    pub fn plan(&self, host: &Host) -> Result<Plan, ConfigError> {
        Plan::new(self, host)
    }

    /// The `ip2nets` entries that fit `host`, each as its place and its text.
    pub fn applied_ip2nets(&self, host: &Host) -> Vec<String> {
        let entries = crate::resolve::applied_entries(&self.selection, host);
        entries
            .iter()
            .map(|span| format!("{span}: {}", crate::diagnostic::quoted(span.written())))
            .collect()
    }

    /// The same config in another format, with whatever that format cannot hold.
    pub fn convert(&self, format: Format) -> Conversion {
        write::convert(self, format)
    }

    pub(crate) fn warn(&mut self, warning: Warning) {
        let before_selection = self.warnings.len() - self.selection_warnings;
        self.warnings.insert(before_selection, warning);
    }

    pub(crate) fn select(&mut self, selection: Selection, warnings: Vec<Warning>) {
        self.warnings.truncate(self.warnings.len() - self.selection_warnings);
        self.selection_warnings = warnings.len();
        self.warnings.extend(warnings);
        self.selection = selection;
    }
}

fn read_file(
    file: &TextFile,
    fallback: Option<Format>,
    draft: &mut Draft,
) -> Result<(), ConfigError> {
    let format = format::detect(&file.source, fallback)?;
    let message = match format {
        Format::Modprobe => Some(
            "modprobe cannot read UTF-16, so the kernel would get none of this; save it as UTF-8",
        ),
        Format::Yaml => Some("lnetctl may not read UTF-16; save the file as UTF-8"),
        Format::Toml => None,
    };
    if let Some(message) = message.filter(|_| file.is_utf16) {
        draft.warn(Warning::new(file.source.span(0..0), message));
    }
    read(&file.source, format, draft)
}

fn read(source: &Arc<Source>, format: Format, draft: &mut Draft) -> Result<(), ConfigError> {
    match format {
        Format::Modprobe => modprobe::read(source, draft)?,
        Format::Toml => return toml_file::read(source, draft),
        Format::Yaml if routes_file::is_one(source) => routes_file::read(source, draft)?,
        Format::Yaml => yaml::read(source, draft)?,
    }
    marked_lines::read(source, draft)
}
