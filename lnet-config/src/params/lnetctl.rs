//! What lnetctl's YAML calls the parameters that it can set.

use super::{Module, Param, Values};

pub(crate) struct Name {
    pub(crate) section: Section,
    pub(crate) key: &'static str,
    /// The parameter of whichever module has one of these names.
    params: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Section {
    Global,
    Buffers,
    Tunables,
    LndTunables,
}

/// On in YAML is off in the module's parameter.
pub(crate) const DISCOVERY: &str = "discovery";

/// In the order in which lnetctl writes them.
pub(crate) static NAMES: &[Name] = &[
    name(Section::Tunables, "peer_timeout", &["peer_timeout"]),
    name(Section::Tunables, "peer_credits", &["peer_credits"]),
    name(Section::Tunables, "peer_buffer_credits", &["peer_buffer_credits"]),
    name(Section::Tunables, "credits", &["credits"]),
    name(Section::LndTunables, "peercredits_hiw", &["peer_credits_hiw"]),
    name(Section::LndTunables, "concurrent_sends", &["concurrent_sends"]),
    name(Section::LndTunables, "map_on_demand", &["map_on_demand"]),
    name(Section::LndTunables, "fmr_pool_size", &["fmr_pool_size"]),
    name(Section::LndTunables, "fmr_flush_trigger", &["fmr_flush_trigger"]),
    name(Section::LndTunables, "fmr_cache", &["fmr_cache"]),
    name(Section::LndTunables, "ntx", &["ntx"]),
    name(Section::LndTunables, "conns_per_peer", &["conns_per_peer"]),
    name(Section::LndTunables, "timeout", &["timeout", "sock_timeout"]),
    name(Section::LndTunables, "tos", &["tos"]),
    name(Section::Buffers, "tiny", &["tiny_router_buffers"]),
    name(Section::Buffers, "small", &["small_router_buffers"]),
    name(Section::Buffers, "large", &["large_router_buffers"]),
    name(Section::Global, "numa_range", &["lnet_numa_range"]),
    name(Section::Global, "max_interfaces", &["lnet_interfaces_max"]),
    name(Section::Global, DISCOVERY, &["lnet_peer_discovery_disabled"]),
    name(Section::Global, "drop_asym_route", &["lnet_drop_asym_route"]),
    name(Section::Global, "retry_count", &["lnet_retry_count"]),
    name(Section::Global, "transaction_timeout", &["lnet_transaction_timeout"]),
    name(Section::Global, "health_sensitivity", &["lnet_health_sensitivity"]),
    name(Section::Global, "recovery_interval", &["lnet_recovery_interval"]),
    name(Section::Global, "router_sensitivity", &["router_sensitivity_percentage"]),
    name(Section::Global, "response_tracking", &["lnet_response_tracking"]),
    name(Section::Global, "recovery_limit", &["lnet_recovery_limit"]),
    name(Section::Global, "max_recovery_ping_interval", &["lnet_max_recovery_ping_interval"]),
];

pub(crate) fn name_of(param: &Param) -> Option<&'static Name> {
    NAMES.iter().find(|name| name.covers(param.module) && name.params.contains(&param.name))
}

/// Whether one NI may have a value of its own.
pub(crate) fn is_tunable(param: &Param) -> bool {
    param.module != Module::Lnet && name_of(param).is_some()
}

impl Name {
    pub(crate) fn param(&self, module: Module) -> Option<&'static Param> {
        self.params.iter().filter(|_| self.covers(module)).find_map(|name| module.param(name))
    }

    /// lnetctl 2.17 exports every one of the `lnd tunables`, but its import skips most.
    pub(crate) fn is_imported(&self) -> bool {
        self.section != Section::LndTunables || matches!(self.key, "conns_per_peer" | "tos")
    }

    fn covers(&self, module: Module) -> bool {
        matches!(self.section, Section::Global | Section::Buffers) == (module == Module::Lnet)
    }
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

    /// The keys of this section that `values` sets, each with the number that YAML has for it.
    pub(crate) fn numbers(
        self,
        module: Module,
        values: &Values,
    ) -> impl Iterator<Item = (&'static str, i64)> {
        self.names().filter_map(move |name| {
            let number: i64 = values.get(name.param(module)?)?.spelling().parse().ok()?;
            Some((name.key, if name.key == DISCOVERY { 1 - number } else { number }))
        })
    }

    pub(crate) fn names(self) -> impl Iterator<Item = &'static Name> + Clone {
        NAMES.iter().filter(move |name| name.section == self)
    }
}

const fn name(section: Section, key: &'static str, params: &'static [&'static str]) -> Name {
    Name { section, key, params }
}
