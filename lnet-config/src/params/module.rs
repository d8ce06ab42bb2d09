//! The three kernel modules whose parameters a config sets.

use lnet_core::{Net, NetType};

use crate::format::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Module {
    Lnet,
    Tcp,
    O2ib,
}

impl Module {
    pub(crate) const ALL: [Self; 3] = [Self::Lnet, Self::Tcp, Self::O2ib];

    /// The driver of `net`, if we have one.
    pub(crate) fn of(net: Net) -> Option<Self> {
        match net.net_type() {
            NetType::TCP => Some(Self::Tcp),
            NetType::O2IB => Some(Self::O2ib),
            _ => None,
        }
    }

    pub(crate) fn kernel_name(self) -> &'static str {
        match self {
            Self::Lnet => "lnet",
            Self::Tcp => "ksocklnd",
            Self::O2ib => "ko2iblnd",
        }
    }

    pub(crate) fn table_name(self) -> &'static str {
        match self {
            Self::Lnet => "lnet",
            Self::Tcp => "tcp",
            Self::O2ib => "o2ib",
        }
    }

    /// Where a file in `format` has its parameters, for messages.
    pub(super) fn place(self, format: Format) -> String {
        match format {
            Format::Modprobe => format!("`options {}`", self.kernel_name()),
            Format::Toml | Format::Yaml => format!("`[{}]`", self.table_name()),
        }
    }
}
