//! The ways in which a config says which networks a host is on.

use crate::ip2nets::Ip2netsTable;
use crate::networks::NiSpec;

#[derive(Clone, Debug, Default)]
pub(crate) enum NetworkChoice {
    /// The config names no network, which means `tcp`.
    #[default]
    Default,
    Networks(Vec<NiSpec>),
    Ip2nets(Ip2netsTable),
}
