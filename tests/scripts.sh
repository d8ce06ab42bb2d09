#!/bin/bash
# Commands from scripts for Lustre's lst, lnetctl and lctl, run through `lnet links`.
#
#   sudo tests/scripts.sh target/release/lnet
#
# The layouts are those that Lustre's tools print. Needs Debian's: iproute2 jq util-linux
# shellcheck disable=SC2317 source=tests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/pair.sh
. "$(dirname "$0")/pair.sh"
use_lnet "$1"
make_pair || exit 1
PATH=$(lnet links "$scratch/links"):$PATH
near=10.77.0.1@tcp far=10.77.0.2@tcp dead=10.77.0.3@tcp
"${a[@]}" ip address add 10.77.0.11/24 dev ens2 label ens2:1

lst() { "${a[@]}" lst "$@"; }
lctl() { "${a[@]}" lctl "$@"; }
lnetctl() { "${a[@]}" lnetctl "$@"; }

start() {
    serve "${b[@]}" lnet serve --networks 'tcp(ens2)'
    far_server=$server
    serve "${a[@]}" lnet serve --networks 'tcp(ens2)'
    export LST_SESSION=71
}

# prints TEXT COMMAND...: with \t and \n for tabs and line ends.
prints() {
    "${@:2}" >"$scratch/out"
    diff <(printf '%b\n' "$1") "$scratch/out"
}

heading='\tACTIVE\tBUSY\tDOWN\tUNKNOWN\tTOTAL'

only_its_own_script_ends_a_session() {
    start
    lst new_session forgotten
    unset LST_SESSION
    lst show_session | grep '^forgotten ID: .*, KEY: 71 '
    fails 1 5 'another script.*show_session' "${a[@]}" lst end_session
    LST_SESSION=72 fails 1 5 'another script' "${a[@]}" lst end_session
    LST_SESSION=71 lst end_session
    fails 1 5 'no session' "${a[@]}" lst show_session
}

dead_and_busy_nodes_fail_a_group() {
    start
    lst new_session
    fails 1 30 "$dead" "${a[@]}" lst add_group gone "$dead"
    prints 'Total 0 groups' lst list_group
    "${b[@]}" lst new_session theirs
    "${b[@]}" lst add_group own "$far"
    fails 1 30 '2 of the nodes' "${a[@]}" lst add_group all '10.77.0.[1-3]@tcp'
    prints "$heading\n\t1\t1\t1\t0\t3\tall" lst list_group all absent
    prints "Group [ all ]\n\t12345-$far: Busy\nTotal 1 nodes [ all ]" lst list_group --busy all
    fails 1 5 "$far is not in the session" "${a[@]}" lst add_test --from all --to all ping
    "${b[@]}" lst end_session
    lst update_group all --clean DOWN
    lst update_group all --refresh
    prints "$heading\n\t2\t0\t0\t0\t2\tall" lst list_group all
    lst update_group all --remove "$far"
    lst ping --nodes "$far" | grep Unknown
    prints 'Group is deleted' lst del_group all
    lst show_session | grep 'NODES: 0$'
}

batches_are_listed_and_queried() {
    local counts="$heading\nclient\t1\t0\t0\t0\t1\nserver\t1\t0\t0\t0\t1"
    start
    lst new_session
    lst add_group near "$near"
    lst add_group far "$far"
    lst add_batch one
    fails 2 5 'off=8. is not supported' "${a[@]}" lst add_test --batch one --from near --to far brw off=8
    lst add_test --batch one --from near --to far --conc 2 ping
    fails 1 5 'a test uses' "${a[@]}" lst del_group far
    prints '1) batch\n2) one\nTotal 2 batches' lst list_batch
    prints "Batch: one Tests: 1 State: 176\n$counts\n\tTest 1(ping) (loop: -1, concurrency: 2)\n$counts" lst list_batch one
    prints "\t12345-$far: Active\nTotal 1 nodes" lst list_batch one --server --active
    prints 'one [0] is stopped' lst query one
    lst run one
    prints "12345-$near [Active]: Running" lst query one --all
    prints 'one [0] is running\none [0] is running' lst query one --loop 2 --delay 1
    prints 'one [1] is running' lst query one --test 1
    fails 2 5 'no test 2' "${a[@]}" lst query one --test 2
    lst stop one
    prints "12345-$near [Active]: Idle" lst query one --idle
}

lnetctl_takes_short_and_abbreviated_options() {
    start
    lnetctl route add --net o2ib5 --gateway "$far" --prio 3
    lnetctl route add -n o2ib6 -g "$far" -c 2 -p 1
    json lnetctl route show -v
    holds '[.route[] | [.net, .hop, .priority]] == [["o2ib5", -1, 3], ["o2ib6", 2, 1]]'
    lnetctl net set --nid "$near" --conns 2
    json lnetctl net show --verbose=2
    holds '.net[1]["local NI(s)"][0] | .["lnd tunables"].conns_per_peer == 2 and (.CPT | test("^\\[0")) and has("dev cpt")'
    holds 'all(.net[]["local NI(s)"][]; (.tunables | keys | length == 4) and .statistics.send_count != null)'
    # What is shown can be read back.
    lnetctl net show -v4 | lnetctl import
}

unconfigure_leaves_every_network() {
    start
    lnetctl route add --net o2ib5 --gateway "$far"
    lnetctl discover "$far"
    lnetctl lnet unconfigure
    lnetctl lnet configure
    prints 0@lo lctl list_nids all
    [ -z "$(lnetctl route show && lnetctl peer show)" ]
    fails 1 10 'nobody listens' "${b[@]}" lnet ping "$near"
    lnetctl net add --net tcp3 --if ens2
    prints 10.77.0.1@tcp3 lctl list_nids
    lctl network down
    prints 'LNET configured' lctl net up
    "${b[@]}" lnet ping "$near"
}

a_ping_leaves_from_its_source() {
    start
    lnetctl net add --net tcp --if ens2:1
    lnetctl ping --source 10.77.0.11@tcp "$far" | grep "primary nid: $far"
    json lnetctl net show -v --net tcp
    holds '[.net[0]["local NI(s)"][].statistics.send_count > 0] == [false, true]'
    if lnetctl ping --source 10.77.0.12@tcp "$far"; then return 1; fi
}

health_is_set_and_failures_are_counted() {
    start
    lnetctl set health_sensitivity 1
    lnetctl discover "$far"
    lnetctl peer set --nid "$far" --health 100
    lnetctl debug recovery --peer | grep "nid-0: $far"
    lnetctl peer set --all --health 1000
    json lnetctl peer show -v
    holds '.peer[0]["peer ni"][0] | .["health stats"]["health value"] == 1000 and .available_tx_credits > 0'
    kill "$far_server"
    wait "$far_server"
    if lnetctl ping "$far"; then return 1; fi
    json lnetctl stats show
    holds '.statistics | .remote_dropped_count > 0 and .local_no_route_count == 0 and .msgs_alloc == 0 and has("msgs_max")'
}

lctl_has_its_lnet_verbs() {
    start
    prints "$near" lctl list_nids
    prints "$far" lctl which_nid 10.1.0.2@o2ib "$far"
    prints "12345-0@lo\n12345-$far" lctl ping 10.77.0.2
    lctl --net tcp peer_list | grep "^12345-$far .*10.77.0.1->10.77.0.2"
    lctl --net tcp8 add_route "$far" 2 3
    lctl show_route | grep -Ex "net {15}tcp8 hops 2 gw {20}$far (up|down) pri 3"
    prints 10.1.0.2@tcp8 lctl which_nid 10.1.0.2@o2ib 10.1.0.2@tcp8
    lctl del_route "$far"
    [ -z "$(lctl route_list)" ]
    lctl mark 'Start LST'
    grep -x 'mark: Start LST' "$scratch/serve"
    fails 2 5 'get_param. is not one of' "${a[@]}" lctl get_param -n version
}

the_links_stand_in_for_the_module_and_replace_no_file() {
    if "${a[@]}" lsmod | grep lnet_selftest; then return 1; fi
    start
    "${a[@]}" lsmod | grep '^lnet_selftest '
    lnet links "$scratch/links"
    mkdir "$scratch/taken"
    echo mine >"$scratch/taken/lst"
    fails 2 5 'cannot make links' lnet links "$scratch/taken"
    grep mine "$scratch/taken/lst"
}

lists_take_spaces_and_any_case() {
    start
    json "${a[@]}" lnet selftest --to "10.77.0.2@TCP" --test 'Write, READ' --size '4k, 8K' --concurrency '1, 2' --check Full --duration 20ms
    holds '.runs | length == 8'
    json "${a[@]}" lnet survey "$near, $far" --pattern All-To-All --threshold 0% --size 4K --duration 50ms
    lnetctl fault drop add -r 1 -p '10, 11' -m 'PUT, get'
}

check only_its_own_script_ends_a_session
check dead_and_busy_nodes_fail_a_group
check batches_are_listed_and_queried
check lnetctl_takes_short_and_abbreviated_options
check unconfigure_leaves_every_network
check a_ping_leaves_from_its_source
check health_is_set_and_failures_are_counted
check lctl_has_its_lnet_verbs
check the_links_stand_in_for_the_module_and_replace_no_file
check lists_take_spaces_and_any_case
finish
