#!/bin/bash
# RPC over o2ib: operations that are dropped at random, and what a shutdown leaves behind.
#
#   tests/lab/rpc.sh TEST_BINARY...
#
# The binaries are those that `cargo test --no-run --test cancellation --test shutdown` names.
# Needs what tests/rdma-lab does, and Debian's: librdmacm1
set -euo pipefail

[ $# -ge 1 ] || { sed -n '2,7s/^# \?//p' "$0" >&2; exit 2; }
declare -F barrier >/dev/null || exec "$(dirname "$0")/../rdma-lab" -n 1 -t 300 "$(realpath "$0")" "$@"

for binary; do
    "$binary" --ignored --nocapture on_o2ib | tee /tmp/output
    grep -q '1 passed' /tmp/output
done
if dmesg | grep -E 'WARNING:|BUG:'; then exit 1; fi
