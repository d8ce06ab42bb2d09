#!/bin/bash
# Run lnd-o2ib's tests that need an RDMA device, in one boot of the lab.
#
#   tests/lab/o2ib.sh TEST_BINARY...
#
# The binaries are those that `cargo test -p lnd-o2ib --release --no-run` names; others are ignored.
# RDMA_LAB_KERNEL and RDMA_LAB_SIW choose another device, as tests/rdma-lab describes.
# Needs what tests/rdma-lab does, and Debian's: librdmacm1 tcpdump util-linux
# shellcheck disable=SC2153,SC2317
set -euo pipefail

[ $# -ge 1 ] || { sed -n '2,8s/^# \?//p' "$0" >&2; exit 2; }
declare -F barrier >/dev/null || exec "$(dirname "$0")/../rdma-lab" -t "${RDMA_LAB_SECONDS:-900}" "$(realpath "$0")" "$@"

declare -A binaries
for binary; do
    name=$(basename "$binary")
    binaries[${name%-*}]=$binary
done
failed=0

fail() {
    echo "FAILED: $*"
    failed=1
}

# run SUITE [ARGUMENT...]: its ignored tests, one at a time, under the command in $wrapper.
run() {
    echo "== $* ${wrapper:-}"
    ${wrapper:-} "${binaries[$1]:?the $1 tests are not among the arguments}" --ignored --test-threads 1 "${@:2}" |
        grep --line-buffered . || fail "$*"
}

as_ordinary_user() {
    prlimit --memlock=$((8 << 20)) setpriv --bounding-set -all "$@"
}

# The number of captured reliable-connection packets that match a filter.
packets() {
    tcpdump -nr "$capture" "udp[8] < 0x20 and ($1)" 2>/dev/null | wc -l
}

check_the_wire() {
    local capture=/tmp/path.pcap recorder node
    [ "$NODE" = 1 ] || { run two_hosts sets_mtu_and_tos; return; }
    tcpdump -Z root -i ens2 -s 96 -w "$capture" udp port 4791 2>/tmp/tcpdump.log &
    recorder=$!
    until grep -q listening /tmp/tcpdump.log; do kill -0 "$recorder"; sleep 0.2; done
    run two_hosts sets_mtu_and_tos
    # The kernel holds the last packets back from tcpdump for up to a second.
    sleep 2
    kill "$recorder"
    wait "$recorder"
    for node in 1 2; do
        [ "$(packets "src 10.10.0.$node and greater 1024")" -gt 1000 ] || fail "node $node sent too few full packets"
    done
    [ "$(packets 'greater 1100')" = 0 ] || fail "a packet is larger than ib_mtu=1024 allows"
    [ "$(packets 'ip[1] & 0xfc != 104')" = 0 ] || fail "a packet does not have tos=104"
}

on_roce() {
    run two_hosts --skip sets_mtu_and_tos
    check_the_wire
    run many_peers two_hundred --nocapture
    wrapper=$([ "$NODE" = 2 ] || echo as_ordinary_user) run many_peers limited_memory
    if [ "$NODE" = 1 ]; then
        run conformance
        # A soft-RoCE device whose link has been down may connect no more, so that test is last.
        run one_host --skip a_port_that_is_down
        run one_host a_port_that_is_down
        wrapper=as_ordinary_user run conformance with_defaults
        wrapper='as_ordinary_user env LNET_O2IB_WINDOWS=off' run conformance with_defaults
    else
        run lnd_o2ib --skip limited_memory
        wrapper='env LNET_O2IB_WINDOWS=off' run lnd_o2ib a_sink_cannot_be_written
        wrapper=as_ordinary_user run unprivileged
        wrapper=as_ordinary_user run lnd_o2ib limited_memory
        wrapper='as_ordinary_user env LNET_O2IB_WINDOWS=off' run unprivileged
    fi
}

# Left out are the tests of windows, path MTUs and shared receive queues, and of a cut link, where TCP
# keeps trying for minutes.
on_iwarp() {
    run two_hosts data_crosses an_exposed_sink
    if [ "$NODE" = 1 ]; then
        run conformance
        run one_host allow_list privileged_port two_networks leaves_nothing busy_polling
        wrapper=as_ordinary_user run conformance with_defaults
    else
        run lnd_o2ib --skip limited_memory --skip on_iwarp --skip on_roce --skip a_port_that_goes_down
        wrapper='as_ordinary_user env LNET_O2IB_WINDOWS=off' run unprivileged
    fi
}

if [ -e /sys/class/infiniband/siw0 ]; then on_iwarp; else on_roce; fi

! dmesg | grep -E 'WARNING:|BUG:' || fail "the kernel complained"
# Node 1 holds the hubs, so neither powers off first.
barrier finished
exit "$failed"
