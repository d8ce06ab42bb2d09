//! The ways in which a config says which networks a host is on.

use crate::ip2nets::Rules;
use crate::networks::NiSpec;

#[derive(Clone, Debug, Default)]
pub(crate) enum Selection {
    /// The config names no network, which means `tcp`.
    #[default]
    Default,
    Networks(Vec<NiSpec>),
    Ip2nets(Rules),
}
