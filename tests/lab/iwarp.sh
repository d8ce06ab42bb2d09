#!/bin/bash
# The command on two hosts with soft-iWARP, whose ports are TCP's.
#
#   RDMA_LAB_SIW=FILE tests/rdma-lab tests/lab/iwarp.sh target/release/lnet
#
# docs/o2ib.md says where FILE comes from. Needs Debian's: jq
# shellcheck disable=SC2317 source=tests/lib.sh
. "$(dirname "$0")/../lib.sh"
use_lnet "$1"

a_user_compares_both_drivers() {
    json "${user[@]}" lnet selftest --to 10.10.0.2 --check full --size 4K,1M --duration 1s --timeout 60s
    all_clean
    holds '[.runs[] | [.driver, (.labels | any(. == "soft-iWARP"))]] | unique == [["o2ib", true], ["tcp", false]]'
    holds 'all(.runs[]; .to[0] | startswith("9880-"))'
}

failures_name_their_cause() {
    fails 1 20 'nobody listens.*RDMA port 23385' lnet ping 7001-10.10.0.2@o2ib
    fails 1 30 'cannot reach' lnet ping 7001-10.10.0.99@o2ib --timeout 20
}

[ "$NODE" = 1 ] || serve "${user[@]}" lnet serve
barrier serving
if [ "$NODE" = 1 ]; then
    check a_user_compares_both_drivers
    check failures_name_their_cause
fi
barrier finished
finish
