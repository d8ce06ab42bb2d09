#!/bin/bash
# What a second rail adds, and what the loss of a rail or a router costs, between namespaces.
#
#   sudo benches/rails.sh target/release/lnet [ROUNDS] [RATE]
#
# Each rail and router is limited to RATE. Rounds alternate between 1 MiB writes and reads, with full
# checks and default settings. It prints each figure's median and range, and exits 1 if a median
# misses its target. For a fault, the figures are:
#   stall    the longest time in which no operation completed
#   slowest  the longest that one operation took, with its retries
#   return   from the repair until the rail has carried 2 MiB
# Needs Debian's: iproute2 jq nftables procps
# shellcheck source=tests/lib.sh
. "$(dirname "$0")/../tests/lib.sh"
# shellcheck source=tests/topology.sh
. "$(dirname "$0")/../tests/topology.sh"
set -euo pipefail
use_lnet "$1"
rounds=${2:-6} rate=${3:-1gbit}
tests=(read write)

# record NAME BOUND VALUE: BOUND is the target, as jq would compare with it.
record() {
    jq -cn --arg name "$1" --arg bound "$2" "{\$name, \$bound, value: ($3)}" >>"$scratch/figures"
}

stop_all() {
    kill -9 "${started[@]}" 2>/dev/null || true
    wait 2>/dev/null
    started=()
}

throughput() {
    json "${a[@]}" lnet selftest --to "$target" --test "$1" --size 1M --check full --duration 3s "${@:2}" 2>/dev/null
    jq '.runs[0].mib_per_s' "$scratch/json"
}

# measure NAME BOUND TOPOLOGY FAULT TEST
measure() {
    outage "$3" "$rate" "$4" "$5" 4
    record "$1: stall, s" "<= $2" "$(jq '.runs[0].longest_stall_s' "$scratch/json")"
    record "$1: slowest, s" '' "$(jq '.runs[0].latency_us.max' "$scratch/json") / 1e6"
    record "$1: return, s" '<= 10' "$returned_us / 1e6"
    stop_all
}

for round in $(seq "$rounds"); do
    test=${tests[round % 2]}
    two_rails "$rate"
    two=$(throughput "$test")
    stop_all
    serve "${b[@]}" lnet serve --networks 'tcp(eth1)'
    one=$(throughput "$test" --networks 'tcp(eth1)')
    stop_all
    record 'one rail, MiB/s' '' "$one"
    record 'two rails over one' '>= 1.9' "$two / $one"
    measure 'link down' 0.5 direct server_down "$test"
    measure 'black hole' 3 direct black_hole "$test"
    measure 'router killed' 3 routed router_killed "$test"
    measure 'router cut off' 3 routed router_cut "$test"
done

echo "$rate, $rounds rounds: median (lowest to highest), and target"
jq -rs '
    def brief: . * 100 | round / 100;
    def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
    def meets($bound): $bound == "" or (($bound[3:] | tonumber) as $limit | if $bound[:1] == "<" then . <= $limit else . >= $limit end);
    . as $all | to_entries | unique_by(.value.name) | sort_by(.key)[].value as {$name, $bound}
    | [$all[] | select(.name == $name).value]
    | "\($name)\t\(median | brief) (\(min | brief) to \(max | brief))\t\($bound)\(if median | meets($bound) then "" else " MISSED" end)"
' "$scratch/figures" | tee "$scratch/summary"
[ "$(grep -c MISSED "$scratch/summary")" = 0 ]
