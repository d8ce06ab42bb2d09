#!/bin/bash
# Compares 1 MiB tcp writes and reads with iperf3, between two namespaces on a veth pair.
#
#   sudo benches/tcp-bandwidth.sh target/release/lnet [ROUNDS] [SECONDS]
#
# Each end is pinned to a core of its own, and the three take turns. It prints each one's median
# and range, and exits 1 if writes reach less than 0.8 of iperf3.
# All three use CUBIC, or the algorithm in CONGESTION; `default` leaves each to its own choice.
# Needs Debian's: iperf3 iproute2 jq
# shellcheck source=tests/lib.sh
. "$(dirname "$0")/../tests/lib.sh"
# shellcheck source=tests/pair.sh
. "$(dirname "$0")/../tests/pair.sh"
set -euo pipefail
use_lnet "$1"
rounds=${2:-7} seconds=${3:-3}
congestion=${CONGESTION:-cubic} iperf_options=()
make_pair
a+=(taskset -c 0) b+=(taskset -c 1)

export LNET_CONFIG=$scratch/lnet.toml
echo 'networks = "tcp(ens2)"' >"$LNET_CONFIG"
if [ "$congestion" != default ]; then
    echo "tcp.congestion_control = \"$congestion\"" >>"$LNET_CONFIG"
    iperf_options=(--congestion "$congestion")
fi
serve "${b[@]}" lnet serve
"${b[@]}" iperf3 --server --bind 10.77.0.2 >/dev/null &
started+=($!)
disown -a
sleep 0.5

iperf() {
    "${a[@]}" iperf3 --client 10.77.0.2 --length 1M --time "$seconds" "${iperf_options[@]}" --json |
        jq '.end | (.sum_received.bits_per_second / 8 / 1048576) as $rate | .cpu_utilization_percent
            | {rate: $rate, cpu: ((.host_total + .remote_total) / 100 / $rate * 1024)}'
}

selftest() {
    "${a[@]}" lnet selftest --to 10.77.0.2@tcp --test "$1" --size 1M --duration "$seconds" --json 2>"$scratch/err" |
        jq '.runs[0] | {rate: .mib_per_s, cpu: .cpu_s_per_gib}' || { cat "$scratch/err" >&2; return 1; }
}

for _ in $(seq "$rounds"); do
    { iperf; selftest write; selftest read; } | jq -s '{iperf3: .[0], write: .[1], read: .[2]}'
done >"$scratch/rounds"

median='def median: sort | .[length / 2 | floor];'
echo "$congestion, $rounds rounds of $seconds s: median (lowest to highest)"
jq -rs "$median"'
    def spread(scale): map(. * scale | round / scale) | "\(median) (\(min) to \(max))";
    . as $rounds | ("iperf3", "write", "read") as $name | $rounds
    | "\($name)\t\(map(.[$name].rate) | spread(1)) MiB/s\t\(map(.[$name].cpu) | spread(100)) CPU s/GiB"
      + if $name == "iperf3" then "" else "\t\(map(.[$name].rate / .iperf3.rate) | spread(100)) of iperf3" end
' "$scratch/rounds"
jq -es "$median"'map(.write.rate / .iperf3.rate) | median >= 0.8' "$scratch/rounds" >/dev/null
