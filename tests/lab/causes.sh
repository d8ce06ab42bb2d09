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
    [ -z "${server:-}" ] || stop_server || true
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

# A server with the least locked memory that o2ib starts with, and another client that holds its share.
crowded_server() {
    server "${user[@]}" prlimit --memlock=2440000
    serve lnet serve --networks 'o2ib(ens2)' --pid 7001
    lnet discover --pid 7001 "9880-$peer"
}

# What the running server may lock from now on.
lower_limit() {
    prlimit --pid "$server" --memlock="$1"
}

[ "$NODE" = 1 ] || { obey; exit; }
while read_row; do
    [[ $row =~ ${2:-} ]] || continue
    check stage_and_run "$row"
done <<EOF
server | doctor $peer --timeout 30s | 0 | loss: .* no sign | duplicate address|stale
on 2 ip link set ens2 mtu 1500; server | selftest --to $peer $writes | 0 | MTU mismatch .*only 1024 bytes.*warm-ups was verified |
on 2 ip link set ens2 mtu 1500; server | doctor $peer --timeout 10s | 1 | MTU mismatch: .*the two ends differ.*1 MiB .* arrived intact |
server; filter 'meta length > 3000 drop' | selftest --to $peer $writes | 1 | MTU mismatch: .*drops larger packets |
server; filter 'meta length > 3000 drop'; failed_selftest | doctor $peer | 1 | the MTU mismatch is the likely cause | not tried
server; filter 'ip dscp 26 drop' | selftest --to $peer $writes --option ko2iblnd.tos=104 | 1 | drops packets with tos 104 |
server; filter 'ip dscp 26 drop'; failed_selftest --option ko2iblnd.tos=104 | doctor $peer --timeout 5s --option ko2iblnd.tos=104 | 1 | drops packets with tos 104 |
crowded_server | selftest --to $peer $writes | 1 | has reached its locked-memory limit | descriptors
crowded_server; failed_selftest | doctor $peer --timeout 5s | 1 | has reached its locked-memory limit | descriptors
server "\${user[@]}"; on 2 lower_limit 65536 | selftest --to $peer $writes | 1 | has reached its locked-memory limit | MTU
server "\${user[@]}"; on 2 lower_limit 600000 | selftest --to $peer $writes | 1 | locked.memory | MTU
server "\${user[@]}"; on 2 lower_limit 600000; failed_selftest | doctor $peer --timeout 5s | 1 | locked.memory | MTU mismatch|not tried
server; filter 'udp dport 4791 numgen random mod 100 < 2 drop' | doctor $peer --timeout 20s | 1 | fail +loss: .*PFC |
server; filter 'udp dport 4791 numgen random mod 100 < 2 drop' | selftest --to $peer --test write --size 64K --timeout 20s | [01] | (packets are being lost|found: loss).*PFC | outage
true | serve --networks 'o2ib(rxe0)' | 2 | rxe0. is an RDMA device; name its interface, .ens2 |
on 2 serve lnet serve --networks 'o2ib(ens2)' --option ko2iblnd.service=7987 | ping $peer | 1 | RDMA port 987.*service |
EOF
dismiss
finish
