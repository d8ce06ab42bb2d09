#!/bin/bash
# Against kernel Lustre. Node 1 runs ours, and nodes 2 and 3 the kernel's.
#
#   LUSTRE_BUILD=TREE tests/lab/kernel.sh target/release/lnet [TEST...]
#
# TREE is a Lustre client tree that is built for the lab's kernel. Needs what tests/rdma-lab does,
# and Debian's: jq tcpdump tshark
# shellcheck disable=SC2317
here=$(dirname "$(realpath "$0")")
if ! declare -F barrier >/dev/null; then
    : "${LUSTRE_BUILD:?name a Lustre tree}"
    hash jq tcpdump tshark || exit 2
    exec "$here/../rdma-lab" -n 3 -t 1500 "$here/kernel.sh" "$(realpath "$LUSTRE_BUILD")" "$(realpath "$1")" "${@:2}"
fi
export LUSTRE_BUILD=$1
# shellcheck source=tests/lib.sh
. "$here/../lib.sh"
# shellcheck source=tests/lab/lustre.sh
. "$here/lustre.sh"
# shellcheck source=tests/lab/remote.sh
. "$here/remote.sh"
use_lnet "$2"
export -f lst

brief=(--duration 1s --timeout 60s --check full)

# On a kernel node: start afresh on these networks, with these assignments for lustre_load.
kernel() {
    [ ! -d /sys/module/lnet ] || lustre_unload
    (for setting in "${@:2}"; do export "${setting?}"; done && lustre_load "networks=$1") && dmesg --clear
}

# no_kernel_errors [EXPECTED]. Linux warns of a memcpy in every client test of Lustre 2.15.
no_kernel_errors() {
    ! dmesg | grep -E 'LNetError|LustreError|LBUG|WARNING:' | grep -v -e "${1:-^$}" -e 'WARNING:.* brw_client_prep_rpc'
}

# Every peer NID that the kernel knows.
kernel_peers() {
    lnetctl peer show | awk '$2 == "nid:" && $1 == "-" { print $3 }' | sort | xargs
}

we_are_console_and_client() {
    on 2 kernel "$1(ens2)"
    json lnet ping "10.10.0.2@$1"
    holds ".nids == [\"10.10.0.2@$1\"] and .multi_rail and .kernel"
    json lnet selftest --to "10.10.0.2@$1" --size 8,4K,1M "${brief[@]}"
    all_clean
    holds '(.runs | length == 7) and all(.runs[]; .cpu.server == null and .cpu_s_per_gib == null)'
    on 2 no_kernel_errors
}

# Each side is console for tests in both directions.
lst_scripts() {
    local ours=10.10.0.1@$1 theirs=10.10.0.2@$1
    on 2 kernel "$1(ens2)"
    serve lnet serve --networks "$1(ens2)"
    on 2 lnetctl ping "$ours" | grep "nid: $ours"
    ln -sf lnet "$scratch/lst"
    for run in "$ours $theirs full" "$theirs $ours full" "$ours $theirs simple" "$theirs $ours simple"; do
        # shellcheck disable=SC2086
        script_passes on 2 "$here/lst-script.sh" $run
    done
    unset -f lst
    for run in "$ours $theirs full" "$theirs $ours full"; do
        # shellcheck disable=SC2086
        script_passes "$here/lst-script.sh" $run
    done
    on 2 no_kernel_errors
}

discovery_both_ways() {
    local both='10.10.0.1@o2ib 10.10.0.1@tcp'
    on 2 kernel 'tcp(ens2),o2ib(ens2)'
    serve lnet serve --networks 'tcp(ens2),o2ib(ens2)'
    on 2 lnetctl discover "10.10.0.1@$1"
    [ "$(on 2 kernel_peers)" = "$both" ]
    # We have not pinged it, so only its push can have told us.
    lnet peer show | grep -c -- '- *nid: 10.10.0.2@' | grep -x 2
    stop_server

    on 2 kernel 'tcp(ens2),o2ib(ens2)'
    serve lnet serve --networks 'tcp(ens2),o2ib(ens2)'
    lnet discover "10.10.0.2@$1" | grep -c -- '- *nid: 10.10.0.2@' | grep -x 2
    [ "$(on 2 kernel_peers)" = "$both" ]
    # Its lst must name itself by its primary NID. It sends to us on both rails.
    script_passes on 2 "$here/lst-script.sh" 10.10.0.2@tcp 10.10.0.1@tcp full
    on 2 no_kernel_errors
}

# A kernel dials from the last of its interface's addresses that is in our subnet.
a_kernel_with_a_floating_address() {
    on 2 kernel 'tcp(ens2)'
    on 2 ip address add 10.10.0.102/24 dev ens2
    trap 'on 2 ip address delete 10.10.0.102/24 dev ens2; kill -9 "${started[@]}"' EXIT
    serve lnet serve --networks 'tcp(ens2)'
    on 2 lnetctl ping 10.10.0.1@tcp --timeout 20 | grep 'nid: 10.10.0.1@tcp'
    grep 'from 10.10.0.102 (wrong_address)' "$scratch/serve"
    script_passes on 2 "$here/lst-script.sh" 10.10.0.2@tcp 10.10.0.1@tcp full
    on 2 no_kernel_errors
}

restarts() {
    on 2 kernel "$1(ens2)"
    serve lnet serve --networks "$1(ens2)"
    on 2 lnetctl ping "10.10.0.1@$1"
    kill -9 "$server"
    wait "$server" || true
    serve lnet serve --networks "$1(ens2)"
    on 2 within 10 lnetctl ping "10.10.0.1@$1"
    # A killed host says nothing, so its farewells are kept from us.
    on 2 tc qdisc add dev ens2 root netem loss 100%
    on 2 lustre_unload
    on 2 tc qdisc delete dev ens2 root
    on 2 kernel "$1(ens2)"
    timeout 10 lnet discover "10.10.0.2@$1" --timeout 10
    on 2 within 10 lnetctl ping "10.10.0.1@$1"
}

between_two_kernels() {
    on 2 kernel "$1(ens2)"
    on 3 kernel "$1(ens2)"
    json lnet selftest --from "10.10.0.2@$1" --to "10.10.0.3@$1" --size 64K "${brief[@]}"
    all_clean
    holds '(.runs | length == 3) and all(.runs[]; .latency_us == null and .cpu.client == null)'
    on 2 no_kernel_errors
    on 3 no_kernel_errors
}

# On a kernel node: a session whose batch runs until `end_load`.
begin_load() {
    export LST_SESSION=$$
    lst new_session theirs && lst add_group from "$1" && lst add_group to "$2" &&
        lst add_test --from from --to to brw write size=16K check=full && lst run
}

end_load() {
    lst query batch | grep running && lst stop batch && lst show_error from to | grep -c '^Total 0 ' | grep -x 2 && lst end_session
}

sessions_are_respected() {
    on 2 kernel 'tcp(ens2)'
    on 3 kernel 'tcp(ens2)'
    fails 2 20 'can halt.*multiple of 8' lnet selftest --to 10.10.0.2@tcp --size 1001
    fails 1 20 'CAP_NET_BIND_SERVICE.*accept=all' "${user[@]}" lnet selftest --to 10.10.0.2@tcp
    fails 1 20 'only PID 12345' lnet selftest --to 10.10.0.2@tcp --pid 7001
    json timeout --preserve-status -s INT 6 lnet selftest --to 10.10.0.2@tcp --duration 60s
    holds '.interrupted and .runs[0].ops > 0'
    # It could not add node 2 if we had left a session there.
    on 3 begin_load 10.10.0.3@tcp 10.10.0.2@tcp
    fails 1 20 'theirs.*--force' lnet selftest --to 10.10.0.2@tcp
    on 3 end_load
    on 3 lst new_session idle
    on 3 lst add_group idle 10.10.0.2@tcp
    json lnet selftest --to 10.10.0.2@tcp --test ping --force "${brief[@]}"
    all_clean
    on 3 lst ping --nodes 10.10.0.2@tcp | grep Unknown
    on 3 lst end_session
    on 2 rmmod lnet_selftest
    fails 1 20 'modprobe lnet_selftest' lnet selftest --to 10.10.0.2@tcp --timeout 3s
}

# On a kernel node, with ours as root or as a user.
ours_as() {
    if [ "$1" = user ]; then "${user[@]}" lnet "${@:2}"; else lnet "${@:2}"; fi
}

serve_as() {
    if [ "$1" = user ]; then serve "${user[@]}" lnet serve; else serve lnet serve; fi && grep 'ready as PID 9880' "$scratch/serve"
}

beside_a_kernel() {
    local before2 before3 who
    on 2 kernel 'o2ib(ens2),tcp(ens2)'
    on 3 kernel 'o2ib(ens2),tcp(ens2)'
    on 2 begin_load 10.10.0.2@o2ib 10.10.0.3@o2ib
    before2=$(on 2 kernel_peers) before3=$(on 3 kernel_peers)
    [ "$before3" = '10.10.0.2@o2ib 10.10.0.2@tcp' ]
    for who in root user; do
        on 3 serve_as "$who"
        on 2 json ours_as "$who" selftest --to 10.10.0.3@o2ib,10.10.0.3@tcp --size 64K "${brief[@]}"
        on 2 all_clean
        on 2 holds '[.runs[].to[0]] | unique == ["9880-10.10.0.3@o2ib", "9880-10.10.0.3@tcp"]'
        on 3 stop_server
    done
    on 2 end_load
    [ "$(on 2 kernel_peers)" = "$before2" ]
    [ "$(on 3 kernel_peers)" = "$before3" ]
    on 2 no_kernel_errors
    # The user's client tried PID 12345 first.
    on 3 no_kernel_errors 'Refusing connection from 10.10.0.2:.*insecure port'
}

the_doctor_at_and_beside_a_kernel() {
    on 2 kernel 'o2ib(ens2),tcp(ens2)'
    json lnet doctor 10.10.0.2 --timeout 30s
    names peer ok 'a kernel LNet.*1 MiB to 12345-10.10.0.2@tcp.*1 MiB to 12345-10.10.0.2@o2ib'
    names mtu unknown 'that of 10.10.0.2 is not known, and the largest packet that gets through is 9000 '
    serve lnet serve
    on 2 json lnet doctor 10.10.0.1 --timeout 30s
    on 2 names peer ok '1 MiB to 12345-10.10.0.1@o2ib'
    on 2 names port ok 'held by kernel LNet'
    on 2 no_kernel_errors
    json_with_status 1 "${user[@]}" lnet doctor 10.10.0.2@tcp --timeout 30s
    names peer fail '^handshake: .*CAP_NET_BIND_SERVICE'
}

# tunables NET KERNEL_SETTING OUR_CONFIG: each side opens the connections once.
tunables() {
    echo "$3" >"$scratch/tunables.conf"
    on 2 kernel "$1(ens2)" "$2"
    json lnet selftest --config "$scratch/tunables.conf" --to "10.10.0.2@$1" --size 1M --concurrency 16 "${brief[@]}"
    all_clean
    on 2 kernel "$1(ens2)" "$2"
    serve lnet serve --config "$scratch/tunables.conf" --networks "$1(ens2)"
    script_passes on 2 "$here/lst-script.sh" "10.10.0.2@$1" "10.10.0.1@$1" full
}

# On a kernel node: for 12 s both kernels keep as many pings and checked writes in flight as they can.
send_a_burst() {
    export LST_SESSION=$$
    lst new_session burst && lst add_group from '10.10.0.[2-3]@o2ib' && lst add_group to 10.10.0.1@o2ib
    lst add_batch burst
    lst add_test --batch burst --concurrency 120 --from from --to to --distribute 2:1 ping
    lst add_test --batch burst --concurrency 8 --from from --to to --distribute 2:1 brw write size=8k check=full
    lst run burst
    touch "$LAB/bursting"
    sleep 12
    lst stop burst && lst show_error from to | tee "$scratch/errors" && lst end_session
    [ "$(grep -c 'Total 0 error nodes' "$scratch/errors")" = 2 ]
}

# Our receive queues have their least size, and we stop reading them for longer than six resends take.
bursts_outlast_empty_receive_queues() {
    local counter=/sys/class/infiniband/rxe0/ports/1/hw_counters/send_rnr_err before node
    for node in 2 3; do on $node kernel 'o2ib(ens2)' 'KO2IBLND=peer_credits=64 conns_per_peer=4'; done
    serve prlimit --memlock=$((8 << 20)) setpriv --bounding-set -ipc_lock lnet serve --networks 'o2ib(ens2)' -vv
    before=$(<"$counter")
    { until [ -e "$LAB/bursting" ]; do sleep 0.5; done; sleep 2; kill -STOP "$server"; sleep 5; kill -CONT "$server"; } &
    started+=($!)
    on 2 send_a_burst
    [ "$(<"$counter")" -gt "$before" ]
    [ "$(grep -c 'connected .*depth=32' "$scratch/serve")" = 8 ]
    for node in 2 3; do on $node no_kernel_errors; done
}

kernel_on_ipv6() {
    lustre_unload
    lustre_modules && lnetctl lnet configure --large && lnetctl net add --nid fd10::2@tcp && dmesg --clear
}

ipv6() {
    ip address add fd10::1/64 dev ens3 nodad
    ip address delete 10.11.0.1/24 dev ens3
    on 2 ip address add fd10::2/64 dev ens3 nodad
    on 2 kernel_on_ipv6
    json lnet ping fd10::2@tcp
    holds '.nids == ["fd10::2@tcp"]'
    serve lnet serve --networks 'tcp(ens3)'
    on 2 lnetctl discover fd10::1@tcp
    [ "$(on 2 kernel_peers)" = fd10::1@tcp ]
    lnet discover fd10::2@tcp
    on 2 no_kernel_errors
    ip address add 10.11.0.1/24 dev ens3
}

# On node 2: records the traffic with one host, until `decode`.
record() {
    tcpdump -Z root -U --immediate-mode -i ens2 -w /tmp/ping.pcap host "$1" 2>/tmp/tcpdump.log &
    recorder=$!
    until grep -q listening /tmp/tcpdump.log; do sleep 0.2; done
}

# The last GET and its REPLY, with the host's address left out.
decode() {
    sleep 1
    kill "$recorder" && wait "$recorder"
    tshark -r /tmp/ping.pcap -Y 'lnet.msg_type in {2, 3}' -T fields -e lnet.msg_type -e lnet.nid.addr \
        -e lnet.nid.type -e lnet.nid.net_interface -e lnet.ptl_index -e lnet.msg_dst_match_bits \
        -e lnet.payload_length -e lnet.sink_length 2>/dev/null | tail -n 2 | sed "s/$1/HOST/g"
}

tshark_reads_the_same_ping() {
    on 2 kernel "$1(ens2)"
    on 3 kernel "$1(ens2)"
    on 2 record 10.10.0.1
    lnet ping "10.10.0.2@$1"
    on 2 decode 10.10.0.1 >"$scratch/ours"
    on 2 record 10.10.0.3
    on 3 lnetctl ping "10.10.0.2@$1"
    on 3 lnetctl ping "10.10.0.2@$1"
    on 2 decode 10.10.0.3 | tee "$scratch/kernels"
    [ "$(grep -c HOST "$scratch/kernels")" = 2 ]
    diff "$scratch/ours" "$scratch/kernels"
}

# Node 2 is a tcp client and node 3 an o2ib server.
kernels_through_our_router() {
    serve_with 'networks=tcp(ens2),o2ib(ens3) forwarding=enabled'
    on 2 routed_kernel 'tcp(ens2)' 'routes="o2ib 10.10.0.1@tcp"'
    on 3 routed_kernel 'o2ib(ens3)' 'routes="tcp 10.11.0.1@o2ib"'
    on 2 within 10 lnetctl ping 10.11.0.3@o2ib
    on 2 lnetctl route show -v | grep 'state: up'
    script_passes on 2 "$here/lst-script.sh" 10.10.0.2@tcp 10.11.0.3@o2ib full
    script_passes on 2 "$here/lst-script.sh" 10.11.0.3@o2ib 10.10.0.2@tcp full
    lnet stats show | grep -E 'route_count: [1-9]'
    on 2 no_kernel_errors
    on 3 no_kernel_errors
}

# ours_through_a_kernel_router OUR_OPTIONS FAR_NETWORKS FAR_ROUTES FAR_NID: to a kernel, then to one of ours.
ours_through_a_kernel_router() {
    local far
    on 2 routed_kernel 'tcp(ens2),o2ib(ens3)' forwarding=enabled large_router_buffers=256
    for far in kernel ours; do
        if [ "$far" = kernel ]; then on 3 routed_kernel "$2" "$3"; else on 3 ours_instead "networks=$2 $3"; fi
        json lnet selftest --config "$(config_of "$1")" --to "$4" --size 8,1M "${brief[@]}"
        all_clean
        holds 'all(.runs[]; .rails[0].gateway | test("0.2@"))'
    done
    on 3 stop_server
    on 2 no_kernel_errors
}

# routed_kernel NETWORKS OPTION...
routed_kernel() {
    [ ! -d /sys/module/lnet ] || lustre_unload
    lustre_load "networks=$1" "${@:2}" && dmesg --clear
}

ours_instead() {
    lustre_unload
    serve lnet serve --pid 12345 --config "$(config_of "$1")"
}

[ "$NODE" = 1 ] || { obey; exit; }
if [ $# -gt 2 ]; then
    for test in "${@:3}"; do eval "check $test"; done
else
    for net in tcp o2ib; do
        for test in we_are_console_and_client lst_scripts discovery_both_ways restarts between_two_kernels tshark_reads_the_same_ping; do
            check "$test" "$net"
        done
    done
    check sessions_are_respected
    check beside_a_kernel
    check a_kernel_with_a_floating_address
    check the_doctor_at_and_beside_a_kernel
    check tunables tcp KSOCKLND=conns_per_peer=4 'options ksocklnd conns_per_peer=2'
    check tunables tcp KSOCKLND=conns_per_peer=1 'options ksocklnd conns_per_peer=3'
    check tunables o2ib 'KO2IBLND=peer_credits=32 conns_per_peer=2' 'options ko2iblnd peer_credits=8'
    check tunables o2ib KO2IBLND=peer_credits=8 'options ko2iblnd peer_credits=32 conns_per_peer=2'
    check bursts_outlast_empty_receive_queues
    check ipv6
    check kernels_through_our_router
    check ours_through_a_kernel_router 'networks=tcp(ens2) routes="o2ib 10.10.0.2@tcp"' \
        'o2ib(ens3)' 'routes="tcp 10.11.0.2@o2ib"' 10.11.0.3@o2ib
    check ours_through_a_kernel_router 'networks=o2ib(ens3) routes="tcp 10.11.0.2@o2ib"' \
        'tcp(ens2)' 'routes="o2ib 10.10.0.2@tcp"' 10.10.0.3@tcp
fi
dismiss
finish
