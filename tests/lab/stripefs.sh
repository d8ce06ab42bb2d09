#!/bin/bash
# examples/stripefs on two hosts with RDMA devices, as an ordinary user.
#
#   tests/rdma-lab tests/lab/stripefs.sh target/release/examples/stripefs
# shellcheck disable=SC2317,SC2030,SC2031 source=tests/lib.sh
. "$(dirname "$0")/../lib.sh"
# shellcheck source=tests/stripefs-lib.sh
. "$(dirname "$0")/../stripefs-lib.sh"
use_stripefs "$1"
# Starting a process is costly on an emulated host.
poll=1

export LNET_CONFIG=$scratch/lnet.conf STRIPEFS_METADATA=10.10.0.1:7000
first_two=10.10.0.1:7001,10.10.0.2:7002
install -d -m 777 "$scratch/work"
cd "$scratch/work" || exit
head -c $((6 * 1048576 + 5)) /dev/urandom >large
# Each object server gets a stripe of this one too.
tail -c $((2 * 1048576 + 1)) large >small

# start_server PORT ROLE [ARGUMENT...]
start_server() {
    install -d -m 777 "disk$1"
    serve "${user[@]}" stripefs "${@:2}" --port "$1" --directory "disk$1" || failed=$((failed + 1))
    pids[$1]=$server
}

# with_store NETWORK TEST...: both nodes run the tests, against servers on both.
with_store() {
    local test pids=()
    echo "options lnet networks=$1(ens2)" >"$LNET_CONFIG"
    if [ "$NODE" = 1 ]; then
        start_server 7000 serve-metadata --objects "$first_two,10.10.0.2:7003"
        start_server 7001 serve-objects
        start_server 7004 serve-metadata --objects "$first_two"
    else
        start_server 7002 serve-objects
        start_server 7003 serve-objects
    fi
    for test in "${@:2}"; do
        barrier "$1-$test"
        # shellcheck disable=SC2086
        $test
    done
    barrier "$1-end"
    for server in "${pids[@]}"; do stop_server || failed=$((failed + 1)); done
}

a_file_is_stored_over_tcp() {
    "${user[@]}" stripefs put small "tcp-$NODE"
}

both_files_come_back_over_rdma() {
    "${user[@]}" time -f %M -o put.peak stripefs put large "o2ib-$NODE"
    comes_back "o2ib-$NODE" large "${user[@]}" time -f %M -o get.peak
    comes_back "tcp-$NODE" small "${user[@]}"
    cat put.peak get.peak
    [ "$(sort -n put.peak get.peak | tail -1)" -lt $((128 * 1024)) ]
    has_stripes "disk700$NODE" 3
    rdma resource show cm_id | grep "LISTEN.*:700$NODE"
    [ -z "$(ss -Hltn)" ]
}

# Its files are on the first two object servers, of which one shares a NID with the third.
client() {
    export STRIPEFS_METADATA=10.10.0.1:7004
    until [ -e "$LAB/stop" ]; do
        head -c 50000 /dev/urandom >"sample$1"
        "${user[@]}" stripefs put "sample$1" "$NODE-$1"
        comes_back "$NODE-$1" "sample$1" "${user[@]}"
        touch "$LAB/round-$NODE-$1"
    done
}

start_clients() {
    local index
    for index in 1 2 3 4; do
        (set -e; client "$index") >"client$index.log" 2>&1 &
        clients+=($!) started+=($!)
    done
}

eight_rounds_are_marked() {
    local marks=("$LAB"/round-*)
    [ "${#marks[@]}" = 8 ]
}

all_eight_finish_a_round() {
    rm -f "$LAB"/round-*
    within 240 eight_rounds_are_marked
}

# Node 2 kills a further client and the third object server, in the midst of the former's put.
restart_a_server_and_a_client() {
    local stripes victim
    if [ "$NODE" = 2 ]; then
        check all_eight_finish_a_round
        truncate -s 1G endless
        stripes=$(find disk7003 -type f -path '*/data/*' | wc -l)
        "${user[@]}" stripefs put endless unfinished &
        victim=$!
        check within 240 has_stripes disk7003 $((stripes + 1))
        kill -9 "${pids[7003]}" "$victim"
        wait "${pids[7003]}" "$victim" 2>/dev/null
        start_server 7003 serve-objects
        check all_eight_finish_a_round
        touch "$LAB/stop"
    fi
    until [ -e "$LAB/stop" ]; do sleep 1; done
}

await_clients() {
    local pid
    for pid in "${clients[@]}"; do wait "$pid" || echo "a client failed" >>client1.log; done
}

no_other_client_was_disturbed() {
    if grep -v 'locked-memory limit' client?.log; then false; fi
}

the_restarted_server_has_its_stripes() {
    comes_back "tcp-$NODE" small "${user[@]}"
}

clients=()
with_store tcp 'check a_file_is_stored_over_tcp'
with_store o2ib 'check both_files_come_back_over_rdma' start_clients restart_a_server_and_a_client await_clients \
    'check no_other_client_was_disturbed' 'check the_restarted_server_has_its_stripes'
barrier finished
finish
