# shellcheck shell=bash disable=SC2034,SC2154,SC2016
# A cluster of network namespaces. Source lib.sh and pair.sh first, and list its numbers in $hosts.
#
# Host N is `nodeN`. That name resolves to 10.80.0.N on its `mgmt`, and its fabric is 10.81.0.N on
# `ens2`, held to 200 Mb/s so that the links are the limit and not the CPU. Host 9 is the hub, which
# has the bridges. "${hub[@]}" prefixes a command to run it there.

hub=(ip netns exec "$pair-9")

clean_up() {
    local host
    for host in "${hosts[@]}" 9; do ip netns delete "$pair-$host"; done
}

# limit HOST RATE: what it sends on the fabric.
limit() {
    ip netns exec "$pair-$1" tc qdisc replace dev ens2 root tbf rate "$2" burst 256k latency 100ms
}

make_cluster() {
    local host link subnet
    ip netns add "$pair-9" && ip -n "$pair-9" link set lo up || return 1
    for link in mgmt:80 ens2:81; do
        ip -n "$pair-9" link add "${link%:*}" up type bridge
        ip -n "$pair-9" address add "10.${link#*:}.0.9/24" dev "${link%:*}"
    done
    for host in "${hosts[@]}"; do
        ip netns add "$pair-$host" && ip -n "$pair-$host" link set lo up || return 1
        for link in mgmt:80 ens2:81; do
            subnet=${link#*:} link=${link%:*}
            ip -n "$pair-9" link add "$link-$host" up master "$link" type veth peer name "$link" netns "$pair-$host"
            ip -n "$pair-$host" address add "10.$subnet.0.$host/24" dev "$link"
            ip -n "$pair-$host" link set "$link" up
        done
        limit "$host" 200mbit
    done
    repair
}

repair() {
    local host
    for host in "${hosts[@]}"; do
        limit "$host" 200mbit
        ip -n "$pair-9" link set "ens2-$host" up master ens2
        await_link "$pair-$host" ens2
        await_link "$pair-$host" mgmt
    done
}

# Its carrier stays, and nothing gets through.
unplug() {
    ip -n "$pair-9" link set "ens2-$1" nomaster
}

# finds FINDINGS COMMAND...: the nodes that are not ok are these, and the exit status says so.
finds() {
    local expected=$1 status=0
    shift
    timeout -s KILL 120 "$@" --json >"$scratch/json" || status=$?
    holds --arg expected "$expected" \
        '[.nodes[] | select(.status != "ok") | "\(.name):\(.status)"] | join(" ") == $expected'
    [ "$status" = "$(jq '[.nodes[], .flows[] | select(.status != "ok")] | length | [., 1] | min' "$scratch/json")" ]
}
