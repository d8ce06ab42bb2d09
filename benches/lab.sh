#!/bin/bash
# The measurements of benches/lab.py, which runs this in the lab. Node 2 serves, and node 1 appends
# lines of "TOOL FIGURE" to $LAB/figures.
#
#   lab.sh LNET ROUNDS SECONDS [LUSTRE_BUILD]
# shellcheck source=tests/lib.sh
. "$(dirname "$0")/../tests/lib.sh"
# shellcheck source=tests/lab/lustre.sh
. "$(dirname "$0")/../tests/lab/lustre.sh"
set -euo pipefail
use_lnet "$1"
rounds=$2 seconds=$3
export LUSTRE_BUILD=${4:-} LST_SESSION=$$
server_address=10.10.0.2
networks='o2ib(ens2),tcp(ens2)'
perftest=(--ib-dev rxe0 --gid-index 1 --CPU-freq)
write_bw=(ib_write_bw "${perftest[@]}" --port 18515 --size 1048576 --tx-depth 8 --iters $((seconds * 30)))
send_lat=(ib_send_lat "${perftest[@]}" --port 18516 --size 256 --events --iters $((seconds * 1000)))

# ours NET TEST CONCURRENCY FIELD
ours() {
    lnet selftest --networks "$1(ens2)" --pid 7002 --to "7001-$server_address@$1" --test "$2" --size 1M \
        --concurrency "$3" --duration "$seconds" --warm-up 1 --timeout 60 --json 2>/dev/null | tee "$scratch/json" | jq ".runs[0].$4"
}

# sender_cost FILTER: those CPU seconds of the last selftest's client, for each GiB.
sender_cost() {
    jq ".runs[0] | (.cpu.client | $1) / .bytes * 1073741824" "$scratch/json"
}

iperf3_cost() {
    iperf3 --client $server_address --length 1M --time "$seconds" --json |
        jq '.end | .cpu_utilization_percent.host_total / 100 / .sum_received.bits_per_second * 8 * 1073741824'
}

# This host's busy time in ticks, and the bytes that it has sent.
host_counts() {
    echo "[$(awk '$1 == "cpu" { print $2 + $3 + $4 + $7 + $8 }' /proc/stat), $(</sys/class/net/ens2/statistics/tx_bytes)]"
}

# The CPU seconds of this host for each GiB that the last kernel test sent.
kernel_cost() {
    jq -s "(.[1][0] - .[0][0]) / $(getconf CLK_TCK) / (.[1][1] - .[0][1]) * 1073741824" "$scratch/counts"
}

# kernel NET CONCURRENCY STAT_FLAG TEST...: what the server receives, or sends in a read, each second.
kernel() {
    local direction='[R]'
    [ "${5:-}" != read ] || direction='[W]'
    {
        lst new_session bench
        lst add_group from "10.10.0.1@$1"
        lst add_group to "$server_address@$1"
        lst add_batch load
        lst add_test --batch load --concurrency "$2" --from from --to to "${@:4}"
        lst run load
    } >/dev/null
    sleep 1
    host_counts >"$scratch/counts"
    sleep "$seconds"
    host_counts >>"$scratch/counts"
    lst stat "$3" --delay "$seconds" --count 1 to | awk -v direction="$direction" '$1 == direction { print $3 }'
    lst stop load >/dev/null
    lst end_session >/dev/null
}

record() {
    local figure
    figure=$("${@:2}")
    echo "$1 $figure" | tee -a "$LAB/figures"
}

bare_write() { "${write_bw[@]}" $server_address | awk '$1 == 1048576 { print $4 }'; }
# Its typical latency is half of a round trip.
bare_ping() { "${send_lat[@]}" $server_address | awk '$1 == 256 { print 2 * $5 }'; }

# Discovery would let the kernels use either network for a test.
[ -z "$LUSTRE_BUILD" ] || lustre_load "networks=$networks" lnet_peer_discovery_disabled=1
if [ "$NODE" = 2 ]; then
    serve lnet serve --networks "$networks" --pid 7001
    iperf3 --server >/dev/null &
    while "${write_bw[@]}"; do :; done >/dev/null &
    while "${send_lat[@]}"; do :; done >/dev/null &
    until [ "$(ss -Hltn | grep -c ':1851[56] ')" = 2 ]; do sleep 0.5; done
    barrier ready
    # Unlike a barrier, this costs no CPU.
    busybox nc -l -p 7000
    exit
fi

barrier ready
trap 'busybox nc $server_address 7000 </dev/null' EXIT
for _ in $(seq "$rounds"); do
    record ib_write_bw bare_write
    for net in o2ib tcp; do
        for test in write read; do
            record "lnet-$net-$test" ours $net $test 8 mib_per_s
            [ -z "$LUSTRE_BUILD" ] || record "lst-$net-$test" kernel $net 8 --bw brw $test size=1M
            [ $net-$test = tcp-write ] || continue
            record lnet-process sender_cost '.user_s + .system_s'
            record lnet-host sender_cost .host_s
            record iperf3-process iperf3_cost
            [ -z "$LUSTRE_BUILD" ] || record lst-host kernel_cost
        done
    done
    record lnet-tcp-ping ours tcp ping 1 ops_per_s
    [ -z "$LUSTRE_BUILD" ] || record lst-tcp-ping kernel tcp 1 --rate ping
    record lnet-o2ib-ping ours o2ib ping 1 latency_us.p50
    record ib_send_lat bare_ping
done
