#!/bin/bash
# Saved results, their comparison and their explanations, on a link that tbf holds to a known rate.
# The rates are so low that a busy CPU does not move them.
#
#   sudo tests/compare.sh target/release/lnet
#
# Needs Debian's: iproute2 jq nftables util-linux
# shellcheck disable=SC2317 source=tests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/pair.sh
. "$(dirname "$0")/pair.sh"
use_lnet "$1"
make_pair || exit 1

selftest=("${a[@]}" lnet selftest --to 10.77.0.2@tcp --test write --size 256K --timeout 60s)

shape() {
    "${a[@]}" tc qdisc replace dev ens2 root tbf rate "$1" burst 256k limit 16m
}

# measure NAME [OPTION...]
measure() {
    "${selftest[@]}" --duration 3s --warm-up 300ms --save "$scratch/$1" "${@:2}"
}

# compared STATUS A B
compared() {
    local status=0
    lnet compare "$scratch/$2" "$scratch/$3" --json >"$scratch/json" || status=$?
    [ "$status" = "$1" ] || { echo "exit status $status"; cat "$scratch/json"; return 1; }
}

a_halved_link_is_flagged_and_the_same_one_is_not() {
    serve "${b[@]}" lnet serve
    shape 200mbit
    measure first
    measure again
    compared 0 first again
    holds '.regression == false and [.runs[].outcome] == ["same"] and .settings == []'
    shape 100mbit
    "${b[@]}" sysctl -q net.ipv4.tcp_mtu_probing=1
    measure halved
    compared 1 first halved
    holds '.regression and (.runs[0] | .outcome == "worse" and (.change + 0.5 | fabs) < 0.15)'
    holds '.settings | map([(.of | split(" ")[0]), .name, .b]) == [["server", "net.ipv4.tcp_mtu_probing", "1"]]'
    compared 0 halved first
    holds '.runs[0].outcome == "better"'
}

a_bare_socket_meets_the_same_limit() {
    serve "${b[@]}" "${user[@]}" lnet serve
    shape 100mbit
    json measure raw --raw
    holds '[.runs[0], .raw[0] | .bytes * 8 / .seconds] | all(. > 70e6 and . < 105e6)'
    holds '.runs[0] | .ceiling == null and (.no_ceiling | test("ens2 is virtual")) and .limit.kind == "link"'
    holds '[.hosts[] | [.role, .nids, .settings["ens2.mtu"]]] == [["client", ["10.77.0.1@tcp"], "9000"], ["server", ["10.77.0.2@tcp"], "9000"]]'
    [ -z "$("${b[@]}" ss -Htln 'sport != 9880')" ]
}

a_peers_name_stays_text() {
    serve "${b[@]}" unshare --uts sh -c 'printf "<b>\\033[2J" >/proc/sys/kernel/hostname && exec lnet serve'
    "${selftest[@]}" --duration 200ms --html "$scratch/page"
    grep -qF '&#60;b&#62;\u{1b}[2J' "$scratch/page"
    [[ $(<"$scratch/page") != *$'\033'* ]]
}

# filter RULE: the one rule for what reaches the server's host.
filter() {
    "${b[@]}" nft "flush ruleset; table ip test { chain in { type filter hook input priority 0; $1; }; }"
}

a_filtered_raw_port_costs_only_the_raw_figure() {
    serve "${b[@]}" lnet serve
    filter 'tcp dport != 988 tcp flags syn reject with tcp reset'
    json "${selftest[@]}" --duration 200ms --raw
    all_clean
    holds '.raw == [] and (.warnings | any(test("no raw figure.*ephemeral ports")))'
}

loss_is_named_with_its_counter() {
    serve "${b[@]}" lnet serve
    shape 100mbit
    filter 'ip length > 2000 numgen inc mod 12 == 0 drop'
    json "${selftest[@]}" --duration 1s
    holds '.runs[0] | .limit.kind == "loss" and (.counters | any(.role == "client" and .name == "tcp.RetransSegs"))'
}

check a_halved_link_is_flagged_and_the_same_one_is_not
check a_bare_socket_meets_the_same_limit
check a_peers_name_stays_text
check a_filtered_raw_port_costs_only_the_raw_figure
check loss_is_named_with_its_counter
finish
