#!/bin/bash
# RPC over o2ib and zero-copy tcp: operations that are dropped at random, what a shutdown leaves behind,
# and the registrations of long messages.
#
#   tests/lab/rpc.sh TEST_BINARY...
#
# The binaries are those that `cargo test --no-run --test cancellation --test shutdown --test spills` names.
# Needs what tests/rdma-lab does, and Debian's: librdmacm1
set -euo pipefail

[ $# -ge 1 ] || { sed -n '2,8s/^# \?//p' "$0" >&2; exit 2; }
declare -F barrier >/dev/null || exec "$(dirname "$0")/../rdma-lab" -n 2 -t 400 "$(realpath "$0")" "$@"

# run BINARY TEST
run() {
    "$1" --ignored --nocapture "$2" | tee /tmp/output
    grep -q '1 passed' /tmp/output
}

# Node 1 sends from one of its rails to the other, and node 2 routes that.
for setting in all/accept_local=1 {all,ens2,ens3}/rp_filter=0 all/forwarding=$((NODE - 1)); do
    echo "${setting#*=}" >"/proc/sys/net/ipv4/conf/${setting%=*}"
done
barrier routing
trap 'barrier ended' EXIT
if [ "$NODE" = 1 ]; then
    ip route add 10.11.0.1 via 10.10.0.2 dev ens2
    ip route add 10.10.0.1 via 10.11.0.2 dev ens3
    for binary; do
        [[ $binary != */cancellation-* ]] || run "$binary" on_zero_copy_tcp
    done
else
    for binary; do run "$binary" on_o2ib; done
fi
if dmesg | grep -E 'WARNING:|BUG:'; then exit 1; fi
