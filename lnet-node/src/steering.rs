//! Carries a plan's routes, rules and health settings to a node.

use std::time::Duration;

use lnet_config::{NidSet, Plan, Rule};
use lnet_core::{HealthOptions, Nid, Node, Policy, Route, RoutingOptions};

/// The core has no way to turn the checks of idle gateways off.
const NEVER: Duration = Duration::from_secs(365 * 86_400);

/// Sets what differs from `old`, so that what a program has set by itself otherwise stays.
pub(crate) fn steer(node: &Node, old: Option<&Plan>, new: &Plan) {
    let differs = |same: fn(&Plan, &Plan) -> bool| old.is_none_or(|old| !same(old, new));
    if differs(|a, b| health_options(a) == health_options(b)) {
        node.set_health(health_options(new));
    }
    if differs(|a, b| a.config().lnet().numa_range == b.config().lnet().numa_range) {
        node.set_numa_range(new.config().lnet().numa_range.unwrap_or(0));
    }
    if differs(|a, b| a.rules().eq(b.rules())) {
        node.set_policies(new.rules().filter_map(policy).collect());
    }
    if differs(|a, b| routing_options(a) == routing_options(b)) {
        node.set_routing(routing_options(new));
    }
    if differs(|a, b| a.routes().eq(b.routes())) {
        node.set_routes(new.routes().map(route).collect());
    }
}

fn health_options(plan: &Plan) -> HealthOptions {
    let settings = plan.config().lnet();
    let mut options = HealthOptions::default();
    options.sensitivity = settings.health_sensitivity.unwrap_or(options.sensitivity);
    options.retry_count = settings.retry_count.unwrap_or(options.retry_count);
    options.silence = settings.silence.unwrap_or(options.silence);
    if let Some(interval) = settings.max_recovery_ping_interval {
        options.max_recovery_interval = interval.max(Duration::from_secs(1));
    }
    options
}

fn routing_options(plan: &Plan) -> RoutingOptions {
    let settings = plan.config().lnet();
    let mut options = RoutingOptions::default();
    options.forwarding = plan.forwarding();
    if let Some(interval) = settings.alive_router_check_interval {
        options.check_interval = if interval.is_zero() { NEVER } else { interval };
    }
    options.check_timeout = settings.router_ping_timeout.unwrap_or(options.check_timeout);
    options.avoid_asymmetric_failure =
        settings.avoid_asym_router_failure.unwrap_or(options.avoid_asymmetric_failure);
    options.drop_asymmetric = settings.drop_asym_route.unwrap_or(options.drop_asymmetric);
    options.clear_buffers = settings.clear_router_buffers.unwrap_or(options.clear_buffers);
    options.tiny_buffers = settings.tiny_router_buffers.unwrap_or(options.tiny_buffers);
    options.small_buffers = settings.small_router_buffers.unwrap_or(options.small_buffers);
    // The kernel's count is for the whole node, and an admin has sized it to the host's memory.
    if let Some(total) = settings.large_router_buffers {
        options.large_buffers = (total / plan.nis().len().max(1) as u32).max(1);
    }
    let of_networks = (plan.nis().iter())
        .filter_map(|ni| ni.tcp().peer_buffer_credits.or(ni.o2ib().peer_buffer_credits));
    options.peer_buffers =
        of_networks.max().or(settings.peer_buffer_credits).unwrap_or(options.peer_buffers);
    options
}

fn route(given: &lnet_config::Route) -> Route {
    let route = Route::new(given.net(), given.gateway()).priority(given.priority());
    given.hops().into_iter().fold(route, Route::hops)
}

/// A config holds no rule of another shape.
fn policy(rule: &Rule) -> Option<Policy> {
    Some(match (rule.sets(), rule.priority()) {
        ([Some(src), Some(dst), None], _) => Policy::pair(members(src), members(dst)),
        ([None, Some(dst), Some(rte)], _) => Policy::gateway(members(dst), members(rte)),
        ([Some(src), ..], Some(rank)) if src.is_network() => Policy::local_net(members(src), rank),
        ([Some(src), ..], Some(rank)) => Policy::local_nids(members(src), rank),
        ([_, Some(dst), _], Some(rank)) if dst.is_network() => Policy::peer_net(members(dst), rank),
        ([_, Some(dst), _], Some(rank)) => Policy::peer_nids(members(dst), rank),
        _ => return None,
    })
}

fn members(set: &NidSet) -> impl Fn(Nid) -> bool + Send + Sync + use<> {
    let set = set.clone();
    move |nid| set.contains(nid)
}

#[cfg(test)]
mod tests {
    use lnet_config::{Config, Host, Interface};
    use lnet_core::{Pid, ProcessId, Rails};

    use super::*;

    fn plan(text: &str) -> Plan {
        let host = Host::new([Interface::new("eth0", [([10, 0, 0, 1].into(), 24)])]);
        Config::parse("test", text).unwrap().plan(&host).unwrap()
    }

    #[test]
    fn a_kernels_automatic_values_leave_our_defaults() {
        let plan = plan(
            "net: [{net type: tcp, tunables: {peer_buffer_credits: 0}}]\n\
             buffers: {tiny: 0, small: 0, large: 0}\nglobal: {max_recovery_ping_interval: 900}",
        );
        assert_eq!(health_options(&plan), HealthOptions::default());
        assert_eq!(routing_options(&plan), RoutingOptions::default());
    }

    #[tokio::test]
    async fn rules_about_nids_decide_among_the_ways_of_one_network() {
        let base = "networks = 'tcp(lo)'\n[[peer]]\nnids = '127.0.0.[8-9]@tcp'\n\
                    [[route]]\nnet = 'o2ib'\ngateway = '127.0.0.[6-7]@tcp'\n";
        let host = Host::current().unwrap();
        let config = Config::parse("test", base).unwrap();
        let (node, mut old) = (crate::start(&config).await.unwrap(), config.plan(&host).unwrap());
        for (rule, target, expected) in [
            ("dst = '127.0.0.9@tcp'\npriority = 1", "127.0.0.8@tcp", "127.0.0.9@tcp"),
            ("src = '*@tcp'\ndst = '127.0.0.8@tcp'", "127.0.0.9@tcp", "127.0.0.8@tcp"),
            ("dst = 'o2ib'\nrte = '127.0.0.7@tcp'", "10.0.0.1@o2ib", "127.0.0.7@tcp"),
            ("dst = '*@o2ib'\nrte = '127.0.0.6@tcp'", "10.0.0.1@o2ib", "127.0.0.6@tcp"),
        ] {
            let config = Config::parse("test", &format!("{base}[[udsp]]\n{rule}")).unwrap();
            let new = config.plan(&host).unwrap();
            // Nothing here yields, so the absent gateways are never checked.
            steer(&node, Some(&old), &new);
            let target = ProcessId::new(target.parse().unwrap(), Pid::LUSTRE);
            let choices = node.explain(target, Rails::Best).unwrap();
            let chosen = choices.iter().filter(|choice| choice.chosen);
            let hops: Vec<_> = chosen.map(|way| way.gateway.unwrap_or(way.peer)).collect();
            assert_eq!(hops, [expected.parse().unwrap()], "{rule}");
            old = new;
        }
    }

    #[test]
    fn each_parameter_reaches_its_option() {
        let plan = plan(
            "networks = 'tcp,tcp1'\n[lnet]\nforwarding = 'enabled'\nsilence = '300ms'\n\
             lnet_health_sensitivity = 7\nlnet_retry_count = 8\nlnet_max_recovery_ping_interval = 0\n\
             alive_router_check_interval = -1\nrouter_ping_timeout = 9\nlnet_drop_asym_route = 1\n\
             avoid_asym_router_failure = 0\ntiny_router_buffers = 11\nsmall_router_buffers = 12\n\
             large_router_buffers = 26\nclear_router_buffers = 0\n\
             peer_buffer_credits = 99\n[tcp]\npeer_buffer_credits = 14",
        );
        let (health, routing) = (health_options(&plan), routing_options(&plan));
        assert_eq!((health.sensitivity, health.retry_count), (7, 8));
        assert_eq!((health.silence.as_millis(), health.max_recovery_interval.as_secs()), (300, 1));
        assert_eq!((routing.check_interval, routing.check_timeout.as_secs()), (NEVER, 9));
        assert!(routing.forwarding && routing.drop_asymmetric && !routing.avoid_asymmetric_failure);
        assert!(!routing.clear_buffers);
        let RoutingOptions { tiny_buffers, small_buffers, large_buffers, peer_buffers, .. } =
            routing;
        assert_eq!([tiny_buffers, small_buffers, large_buffers, peer_buffers], [11, 12, 13, 14]);
    }
}
