#!/bin/bash
# The selftest over two rails and through routers, while links, routers and peers fail.
#
#   sudo tests/rails.sh target/release/lnet [PATTERN]
#
# It judges behaviour; benches/rails.sh has the times. PATTERN picks tests by their line below.
# Needs Debian's: iproute2 jq nftables procps
# shellcheck disable=SC2317 source=tests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/topology.sh
. "$(dirname "$0")/topology.sh"
use_lnet "$1"
only=${2:-}

rate=400mbit
bulk=(--test 'write,read' --size 1M --duration 700ms --check full)

no_retries() {
    all_clean
    holds 'all(.runs[]; .retries == 0)'
}

# The report and the interfaces' counters both show a fair share for each rail.
rails_share_the_load() {
    local host rail
    two_rails "$1" $rate
    json "${a[@]}" lnet selftest --to "$target" "${bulk[@]}"
    no_retries
    holds 'all(.runs[]; (.rails | map(.bytes) | add) == .bytes)'
    holds 'all(.runs[].rails | group_by(.local), group_by(.peer); length == 2 and all(map(.share) | add > 0.25))'
    for host in a b; do
        for rail in eth{1,2}/statistics/{rx,tx}_bytes; do
            holds "(.runs | map(.bytes) | min) / 4 < $(on $host cat "/sys/class/net/$rail")"
        done
    done
}

the_names_decide_the_rails() {
    local ping=(--test ping --concurrency 8 --duration 300ms)
    two_rails direct $rate
    # With no config, the client finds its second interface by itself.
    json on a lnet selftest --to 10.77.1.2@tcp,10.77.2.2@tcp "${ping[@]}"
    holds '.runs | map([(.to | length), (.rails | length)]) == [[1, 2]]'
    stop_server
    configure b 'networks=tcp(eth1),tcp1(eth2)'
    serve "${b[@]}" lnet serve
    json on a lnet selftest --to 10.77.1.2@tcp,10.77.2.2@tcp1 "${ping[@]}"
    holds '[.runs[].rails | map(.peer)] == [["10.77.1.2@tcp"], ["10.77.2.2@tcp1"]]'
    on a lnet selftest --to 10.77.1.2@tcp --all-rails "${ping[@]}" | tee "$scratch/table"
    grep -q '^ping .* tcp+tcp1 ' "$scratch/table"
    [ "$(grep -c '%  10.77.*.1@tcp.* -> ' "$scratch/table")" = 2 ]
}

# survives TOPOLOGY FAULT TEST SECONDS
survives() {
    outage "$1" $rate "${@:2}"
    holds '.runs[0] | .retries > 0 and .longest_stall_s < 8 and (.rails | length == 2)'
}

a_dead_server_fails_at_once() {
    two_rails direct $rate
    (carries a eth2 && kill -9 "$server") &
    fails 1 15 '12345-10.77.[12].2@tcp' "${a[@]}" lnet selftest --to "$target" --size 1M --duration 60s --timeout 60s
}

a_stopped_server_costs_no_retries() {
    two_rails direct $rate
    start_load write
    carries a eth2
    kill -STOP "$server"
    sleep 3
    kill -CONT "$server"
    carries a eth1
    stop_load
    no_retries
    holds '.runs[0].longest_stall_s > 2.5'
}

# One operation takes longer on it than a silent rail is given.
a_very_slow_rail_costs_no_retries() {
    two_rails direct $rate
    limit 4mbit a eth2
    json "${a[@]}" lnet selftest --to "$target" "${bulk[@]:2:2}" --test write --concurrency 2 --warm-up 0 --duration 3s
    no_retries
    holds '.runs[0] | (.rails | length == 2) and .latency_us.max > 1.5e6'
}

# A read's data alternates with its small reply, and neither is acknowledged.
routers_share_the_data_of_reads() {
    local before
    routed 2 $rate
    start_load read
    carries r1 eth1 32
    before=$(moved r2 eth1)
    carries r1 eth1 32
    has_moved r2 eth1 $((before + (8 << 20)))
    stop_load
}

# The client sends far faster than the router can pass it on.
a_router_into_a_slow_network_loses_nothing() {
    routed 1 $rate
    json "${a[@]}" lnet selftest --to "$target" "${bulk[@]}" --concurrency 48 --warm-up 0
    no_retries
    holds 'all(.runs[].rails; map(.gateway) == ["10.77.1.11@tcp"])'
}

two_hops() {
    hosts a b switch r1 r2
    plug a eth1 10.77.1.1
    plug r1 eth1 10.77.1.11
    plug r1 eth2 10.77.2.11
    plug r2 eth1 10.77.2.12
    plug r2 eth2 10.77.3.12
    plug b eth1 10.77.3.2
    configure a 'networks=tcp(eth1) routes="tcp2 2 10.77.1.11@tcp"'
    configure r1 'networks=tcp(eth1),tcp1(eth2) forwarding=enabled routes="tcp2 10.77.2.12@tcp1"'
    configure r2 'networks=tcp1(eth1),tcp2(eth2) forwarding=enabled routes="tcp 10.77.2.11@tcp1"'
    configure b 'networks=tcp2(eth1) routes="tcp 2 10.77.3.12@tcp2"'
    start_router r1
    start_router r2
    serve "${b[@]}" lnet serve
    json "${a[@]}" lnet selftest --to 10.77.3.2@tcp2 --size 4K,1M --duration 200ms --check full
    no_retries
}

# restarts SIGNAL PAUSE: under load each of two routers is stopped in turn, and started again at once.
restarts() {
    local router
    routed 2 100mbit
    start_load write
    carries r1 eth1
    for router in r1 r2 r1; do
        kill "-$1" "${routers[$router]}"
        wait "${routers[$router]}" || true
        start_router $router
        sleep "$2"
    done
    carries r1 eth1
    stop_load
    [ "$1" = KILL ] || no_retries
}

try() {
    [[ ! $* =~ $only ]] || check "$@"
}

try rails_share_the_load direct
try rails_share_the_load one_subnet
try the_names_decide_the_rails
try survives direct client_down write 0.5
try survives direct server_down read 0.5
try survives bridged server_down write 3
try survives direct black_hole read 3
try a_dead_server_fails_at_once
try a_stopped_server_costs_no_retries
try a_very_slow_rail_costs_no_retries
try a_router_into_a_slow_network_loses_nothing
try routers_share_the_data_of_reads
try two_hops
try restarts TERM 0
try restarts KILL 0.5
try survives routed router_killed write 0.5
try survives routed router_cut read 3
finish
