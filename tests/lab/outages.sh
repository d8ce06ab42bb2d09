#!/bin/bash
# What becomes of the operations on a directly connected peer that is killed, or cut off in silence.
#
#   tests/rdma-lab -t 1200 tests/lab/outages.sh BUILD
#
# This is for o2ib, and tests/system/outages.rs for tcp. BUILD holds `lnet` and `examples/soak`.
# The bounds are far wider than the times that it prints, and only tell a failure that was noticed
# from one that waited for a timeout.
# Needs Debian's: iproute2 jq nftables procps
# shellcheck disable=SC2317,SC2016 source=tests/lib.sh
. "$(dirname "$0")/../lib.sh"
driver=o2ib build=$1 plant=() victim=near_victim VERBOSE=1
# A crowd is more operations than there are credits and room in the sockets.
crowd=90 peer_credits=32
# shellcheck source=tests/soak/cluster.sh
. "$(dirname "$0")/../soak/cluster.sh"

long=300 short=3 slack=10

as_client() {
    enter a
    LNET_CONFIG=$scratch/a.conf "${prefix[@]}" "$@"
}

# connect TIMEOUT: starts the victim, and a client that has made each kind of operation on it.
connect() {
    launch $victim
    coproc caller { as_client soak outage "7001-$near" --timeout "$1"; }
    succeeds rpc get put
}

# hear STEP: the client's lines up to the end of that step become the document for `holds`.
hear() {
    local line
    while read -r -t 90 line <&"${caller[0]}"; do
        echo "$line"
        [[ $line != *"\"step\":\"$1\""* ]] || break
    done >"$scratch/lines"
    jq -s . "$scratch/lines" >"$scratch/json"
    holds --arg step "$1" 'last.step == $step'
}

succeeds() {
    local kind
    for kind; do
        echo "$kind" >&"${caller[1]}"
        hear "$kind"
        holds 'first.error == null'
    done
}

# The victim stops, so that operations wait for its answers and behind those for its credits.
stall_a_crowd() {
    signal $victim STOP
    echo "crowd $crowd" >&"${caller[1]}"
    hear started
    holds --argjson credits "$peer_credits" 'last.held | any(test("^credits from .*: \($credits)$"))'
}

# crowd_fails EXPRESSION LEAST MOST: every operation fails, and this time of each is in that range.
crowd_fails() {
    hear crowd
    jq -r "map(select(.kind)) | group_by(.kind)[] | (map($1) | max) as \$time |
        \"\(length) of \(first.kind) failed within \(\$time * 1000 | ceil) ms: \(last.error)\"" "$scratch/json"
    holds "map(select(.kind)) | length > 0 and all(.error and ($1 | $2 <= . and . <= $3))"
}

# a_killed_peer KIND: that kind of operation is the first after the restart.
a_killed_peer() {
    connect $long
    stall_a_crowd
    local struck=$EPOCHREALTIME
    inflict kill $victim
    crowd_fails ".ended - $struck" 0 $slack
    mend kill $victim
    succeeds "$1"
    # And with no operation in between to notice the loss.
    inflict kill $victim
    mend kill $victim
    succeeds "$1"
    inflict kill $victim
}

# Our ends of the connections to the victim. The listing includes the dials of probes, which go on during a cut.
local_ends() {
    connections_to 7001 | grep -o 'src-addr [^ ]* ' || true
}

# are_closed ENDS
are_closed() {
    sleep 0.2
    ! local_ends | grep -qF "$1"
}

# As when its host loses power, and takes longer to boot than a silent connection is kept.
a_peer_cut_off() {
    local established
    connect $short
    established=$(local_ends)
    [ -n "$established" ]
    inflict partition b
    stall_a_crowd
    crowd_fails '.ended - .began' 0 $((short + slack))
    inflict kill $victim
    within 30 are_closed "$established"
    mend partition b
    mend kill $victim
    succeeds rpc put get
    inflict kill $victim
}

# a_selftest_names_its_peer TIMEOUT LIMIT FAULT...
a_selftest_names_its_peer() {
    local selftest=(lnet selftest --to "7001-$near" --test write --size 256K --check full) status=0 client struck
    launch $victim
    as_client "${selftest[@]}" --duration 10m --timeout "$1" >/dev/null 2>"$scratch/err" &
    client=$!
    rails_carry
    struck=$EPOCHREALTIME
    inflict "${@:3}"
    wait $client || status=$?
    jq -ner "($EPOCHREALTIME - $struck) | select(. < $2) | \"it ended after \(. * 1000 | ceil) ms\""
    cat "$scratch/err"
    [ $status = 1 ]
    grep -q '^error: .*7001-10\.' "$scratch/err"
    [ "$3" = kill ] || inflict kill $victim
    [ "$3" = kill ] || mend "${@:3}"
    mend kill $victim
    as_client "${selftest[@]}" --duration 100ms >/dev/null
    inflict kill $victim
}

all() {
    local kind
    make_hosts
    sed -i 's/ routes=.*//' "$scratch/a.conf"
    for kind in put get rpc; do check a_killed_peer $kind; done
    check a_peer_cut_off
    check a_selftest_names_its_peer $long $slack kill $victim
    check a_selftest_names_its_peer $short $((3 * short + slack)) partition b
    finish
}

direct all
