#!/bin/bash
# Stages faults of o2ib, and checks the cause that each command names.
#
#   tests/rdma-lab tests/lab/causes.sh target/release/lnet [PATTERN]
#
# Needs Debian's: jq nftables util-linux
# shellcheck disable=SC2317 source=tests/lib.sh
. "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/lab/remote.sh
. "$(dirname "$0")/remote.sh"
# shellcheck source=tests/rows.sh
. "$(dirname "$0")/../rows.sh"
use_lnet "$1"

peer=10.10.0.2@o2ib
writes="--test write --size 1M --duration 1s --timeout 5s"

here() {
    "$@"
}

repair() {
    [ -z "${server:-}" ] || stop_server
    server=
    nft flush ruleset
    ip link set ens2 mtu 9000
}

reset() {
    repair
    on 2 repair
}

# server [PREFIX...]: on node 2.
server() {
    on 2 serve "$@" lnet serve --networks 'o2ib(ens2)'
}

# What node 2 receives.
filter() {
    on 2 nft "add table inet f; add chain inet f in { type filter hook input priority 0; }; add rule inet f in $1"
}

# Its output is not the one that the row checks.
failed_selftest() {
    # shellcheck disable=SC2086
    lnet selftest --to $peer $writes "$@" && return 1
    return 0
}

soft_iwarp() {
    rdma link delete rxe1
    modprobe siw
    rdma link add siw1 type siw netdev ens3
}

[ "$NODE" = 1 ] || { obey; exit; }
while read_row; do
    [[ $row =~ ${2:-} ]] || continue
    check stage_and_run "$row"
done <<EOF
server | doctor $peer --timeout 30s | 0 | loss: .* no sign | duplicate|stale
on 2 ip link set ens2 mtu 1500; server | selftest --to $peer $writes | 1 | MTU mismatch.*the two ends differ |
on 2 ip link set ens2 mtu 1500; server; failed_selftest | doctor $peer --timeout 5s | 1 | MTU mismatch.*the two ends differ | not tried
ip link set ens2 mtu 1500; server | selftest --to $peer $writes | 0 | warm-ups was verified |
server; filter 'ip dscp 26 drop' | selftest --to $peer $writes --option ko2iblnd.tos=104 | 1 | drops packets with tos 104 |
server; filter 'ip dscp 26 drop'; failed_selftest --option ko2iblnd.tos=104 | doctor $peer --timeout 5s --option ko2iblnd.tos=104 | 1 | drops packets with tos 104 |
server "\${user[@]}" prlimit --memlock=600000 | selftest --to $peer --test write --size 1M --timeout 5s | 1 | locked.memory | MTU
server "\${user[@]}" prlimit --memlock=600000; failed_selftest | doctor $peer --timeout 5s | 1 | locked.memory | MTU mismatch|not tried
server "\${user[@]}" prlimit --memlock=200000 | doctor $peer --timeout 5s | 1 | locked.memory | descriptors
server; filter 'udp dport 4791 numgen random mod 100 < 2 drop' | doctor $peer --timeout 20s | 1 | fail +loss: .*PFC |
true | serve --networks 'o2ib(rxe0)' | 2 | rxe0. is an RDMA device; name its interface, .ens2 |
on 2 serve lnet serve --networks 'o2ib(ens2)' --option ko2iblnd.service=7987 | ping $peer | 1 | RDMA port 987.*service |
soft_iwarp | doctor --networks 'o2ib(ens3)' | 0 | siw1, which serves ens3.*soft-iWARP | no RDMA device serves
EOF
dismiss
finish
