//! Where lnetctl's YAML has a parameter.

#[derive(Clone, Copy)]
pub(crate) struct YamlName {
    pub(crate) section: Section,
    /// The key's place in its section, in the order in which lnetctl writes them.
    pub(super) position: u8,
    pub(crate) key: &'static str,
    pub(crate) is_inverted: bool,
    pub(crate) zero_is_unset: bool,
}

impl YamlName {
    /// Says that on in YAML is off in the module's parameter.
    pub(super) const fn inverted(self) -> Self {
        Self { is_inverted: true, ..self }
    }

    /// Says that lnetctl writes 0 for a tunable that is not set.
    pub(super) const fn zero_is_unset(self) -> Self {
        Self { zero_is_unset: true, ..self }
    }

    /// lnetctl 2.17 exports every one of the `lnd tunables`, but its import skips most.
    pub(crate) fn is_imported(&self) -> bool {
        self.section != Section::LndTunables || matches!(self.key, "conns_per_peer" | "tos")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Section {
    Tunables,
    LndTunables,
    Buffers,
    Global,
}

impl Section {
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Global => "global",
            Self::Buffers => "buffers",
            Self::Tunables => "tunables",
            Self::LndTunables => "lnd tunables",
        }
    }
}

pub(super) const fn tunables(position: u8, key: &'static str) -> YamlName {
    name(Section::Tunables, position, key)
}

pub(super) const fn lnd_tunables(position: u8, key: &'static str) -> YamlName {
    name(Section::LndTunables, position, key)
}

pub(super) const fn buffers(position: u8, key: &'static str) -> YamlName {
    name(Section::Buffers, position, key)
}

pub(super) const fn global(position: u8, key: &'static str) -> YamlName {
    name(Section::Global, position, key)
}

const fn name(section: Section, position: u8, key: &'static str) -> YamlName {
    YamlName { section, position, key, is_inverted: false, zero_is_unset: false }
}
