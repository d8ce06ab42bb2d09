#!/bin/bash
# Fallback and routing between tcp and o2ib. tcp runs on ens2, and o2ib on ens3.
#
#   tests/rdma-lab -n 3 tests/lab/faults.sh target/release/lnet [TEST...]
# shellcheck disable=SC2317 source=tests/lib.sh
. "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/lab/remote.sh
. "$(dirname "$0")/remote.sh"
use_lnet "$1"

both='networks=o2ib(ens3),tcp(ens2)'

# carries INTERFACE: within 30 s it sends a MiB in a second, while the other stays quiet.
carries() {
    local other=ens2 limit=$((SECONDS + 30)) busy quiet
    [ "$1" = ens3 ] || other=ens3
    while [ "$SECONDS" -lt "$limit" ]; do
        busy=$(<"/sys/class/net/$1/statistics/tx_bytes") quiet=$(<"/sys/class/net/$other/statistics/tx_bytes")
        sleep 1
        busy=$(($(<"/sys/class/net/$1/statistics/tx_bytes") - busy))
        quiet=$(($(<"/sys/class/net/$other/statistics/tx_bytes") - quiet))
        [ "$busy" -lt 262144 ] || [ "$quiet" -gt 32768 ] || return 0
    done
    echo "$1 sent $busy bytes in a second, and $other $quiet"
    return 1
}

remove_device() { rdma link delete rxe1; }
add_device() { rdma link add rxe1 type rxe netdev ens3; }
cut_rail() { tc qdisc add dev ens3 root netem loss 100%; }
mend_rail() { tc qdisc delete dev ens3 root; }
take_down() { ip link set ens3 down; }
bring_up() { ip link set ens3 up; }

# falls_back BREAK MEND: each is a command line.
falls_back() {
    local client
    on 2 serve_with "$both"
    lnet selftest --config "$(config_of "$both")" --to 10.11.0.2@o2ib --fallback --test write --size 256K \
        --concurrency 4 --check full --duration 150s --timeout 60s --json -v >"$scratch/json" 2>"$scratch/err" &
    client=$!
    started+=("$client")
    { carries ens3 && $1 && carries ens2 && $2 && carries ens3; } || { cat "$scratch/err"; return 1; }
    kill -INT "$client"
    wait "$client" || { cat "$scratch/err" "$scratch/json"; return 1; }
    grep -E 'traffic to|is (down|up)' "$scratch/err"
    all_clean
    holds '[.runs[0].rails[].local] | sort == ["10.10.0.1@tcp", "10.11.0.1@o2ib"]'
    [ "$(grep -c 'traffic to .* moves from o2ib to tcp: .' "$scratch/err")" = 1 ]
    [ "$(grep -c 'traffic to .* returns from tcp to o2ib: .' "$scratch/err")" = 1 ]
}

make_vlan() {
    ip link add link ens3 name again up type vlan id 7
    ip address add "10.12.0.$NODE/24" dev again
}
delete_vlan() { ip link delete again; }

# The device stays, as an adapter's does when a VLAN or a bond above it is made again.
an_interface_that_is_made_again_is_served_again() {
    make_vlan
    on 2 make_vlan
    on 2 serve_with 'networks=o2ib(again),tcp(again)'
    for _ in 1 2; do
        on 2 delete_vlan
        on 2 make_vlan
        sleep 2
        lnet ping 10.12.0.2@o2ib --timeout 30
        lnet ping 10.12.0.2@tcp --timeout 30
    done
    on 2 delete_vlan
    delete_vlan
}

# router_has_lent CLIENT_CONFIG SERVER_NID: if not, it gets more to forward.
router_has_lent() {
    on 2 lnet stats show | grep -E 'zero_copy_length: [1-9][0-9]{6}' && return
    lnet selftest --config "$1" --to "$2" --test write,read --size 1M --duration 1s --timeout 60s
    return 1
}

# through_our_router CLIENT_OPTIONS SERVER_OPTIONS SERVER_NID
through_our_router() {
    # One large buffer for each sender makes every burst wait for it.
    on 2 serve_with "$both forwarding=enabled peer_buffer_credits=1"
    on 3 serve_with "$2"
    json lnet selftest --config "$(config_of "$1")" --to "$3" --size 8,4K,1M --check full --duration 1s --timeout 60s
    all_clean
    holds '(.runs | length == 7) and all(.runs[]; .retries == 0 and (.rails[0].gateway | test("0.2@")))'
    on 2 lnet stats show | grep -E 'route_count: [1-9]'
    # The kernel copies some sends on the lab's card, and then the router stops lending for a while.
    within 90 router_has_lent "$(config_of "$1")" "$3"
    json lnet ping --config "$(config_of "$1")" "$3" --timeout 30
    holds ".nids == [\"$3\"]"
}

[ "$NODE" = 1 ] || { obey; exit; }
if [ $# -gt 1 ]; then
    for test in "${@:2}"; do eval "check $test"; done
else
    check through_our_router 'networks=tcp(ens2) routes="o2ib 10.10.0.2@tcp"' \
        'networks=o2ib(ens3) routes="tcp 10.11.0.2@o2ib"' 10.11.0.3@o2ib
    check through_our_router 'networks=o2ib(ens3) routes="tcp 10.11.0.2@o2ib"' \
        'networks=tcp(ens2) routes="o2ib 10.10.0.2@tcp"' 10.10.0.3@tcp
    check an_interface_that_is_made_again_is_served_again
    check falls_back 'on 2 remove_device' 'on 2 add_device'
    check falls_back remove_device add_device
    check falls_back 'on 2 cut_rail' 'on 2 mend_rail'
fi
dismiss
finish
