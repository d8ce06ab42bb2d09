# shellcheck shell=bash disable=SC2034,SC2154
# Networks of namespaces with several rails or routers, their faults, and a selftest that runs
# meanwhile. Source lib.sh first. It needs root.
#
# The client is host `a` and the server host `b`. "${a[@]}" and "${b[@]}" prefix a command to run it
# there, with that host's config.

lab=lnet-$$
a=(ip netns exec "$lab-a" env "LNET_CONFIG=$scratch/a.conf")
b=(ip netns exec "$lab-b" env "LNET_CONFIG=$scratch/b.conf")
declare -A routers

on() {
    ip netns exec "$lab-$1" "${@:2}"
}

clean_up() {
    local name
    for name in $(ip netns list | awk -v lab="$lab-" 'index($1, lab) == 1 { print $1 }'); do
        ip netns delete "$name"
    done
}

# hosts NAME...: these, in place of any earlier ones. Each answers ARP only on the right interface.
hosts() {
    local host
    clean_up
    for host; do
        ip netns add "$lab-$host"
        on "$host" ip link set lo up
        on "$host" sysctl -qw net.ipv4.conf.all.{arp_ignore=1,arp_announce=2,rp_filter=0} net.ipv4.conf.default.rp_filter=0
    done
}

configure() {
    echo "options lnet ${*:2}" >"$scratch/$1.conf"
}

# cable HOST INTERFACE HOST INTERFACE
cable() {
    on "$1" ip link add "$2" mtu 9000 type veth peer name "$4" mtu 9000 netns "$lab-$3"
    on "$1" ip link set "$2" up
    on "$3" ip link set "$4" up
    await_link "$lab-$1" "$2"
    await_link "$lab-$3" "$4"
}

# plug HOST INTERFACE ADDRESS: into host `switch`, whose port is HOST-INTERFACE. Each subnet has a
# bridge of its own.
plug() {
    local bridge=br${3%.*}
    on switch test -e "/sys/class/net/$bridge" || on switch ip link add "$bridge" mtu 9000 up type bridge
    cable "$1" "$2" switch "$1-$2"
    on switch ip link set "$1-$2" master "$bridge"
    on "$1" ip address add "$3/24" dev "$2"
    within 10 on switch grep -q 3 "/sys/class/net/$1-$2/brport/state"
}

# limit RATE HOST INTERFACE...: what the host sends there.
limit() {
    local interface
    for interface in "${@:3}"; do
        on "$2" tc qdisc replace dev "$interface" root tbf rate "$1" burst 128k limit 4m
    done
}

# two_rails RATE: `a` and `b`, each with eth1 and eth2 on tcp. The server
# runs, and is $target.
two_rails() {
    local rail
    hosts a b
    for rail in 1 2; do
        cable a "eth$rail" b "eth$rail"
        on a ip address add "10.77.$rail.1/24" dev "eth$rail"
        on b ip address add "10.77.$rail.2/24" dev "eth$rail"
    done
    limit "$1" a eth1 eth2
    limit "$1" b eth1 eth2
    configure a 'networks=tcp(eth1,eth2)'
    configure b 'networks=tcp(eth1,eth2)'
    target=10.77.1.2@tcp
    serve "${b[@]}" lnet serve
}

start_router() {
    serve ip netns exec "$lab-$1" lnet serve --config "$scratch/$1.conf"
    routers[$1]=$server
}

# routed COUNT RATE: `a` on tcp and `b` on tcp1, with that many routers side by side: r1, r2. Each has
# eth1 towards `a` and eth2 towards `b`. They and the server run, and it is $target.
routed() {
    local router
    hosts a b switch r1 r2
    plug a eth1 10.77.1.1
    plug b eth1 10.77.2.2
    for router in $(seq "$1"); do
        plug "r$router" eth1 "10.77.1.1$router"
        plug "r$router" eth2 "10.77.2.1$router"
        limit "$2" "r$router" eth1 eth2
        configure "r$router" 'networks=tcp(eth1),tcp1(eth2) forwarding=enabled'
        start_router "r$router"
    done
    configure a "networks=tcp(eth1) routes=\"tcp1 10.77.1.[11-1$1]@tcp\""
    configure b "networks=tcp1(eth1) routes=\"tcp 10.77.2.[11-1$1]@tcp1\""
    target=10.77.2.2@tcp1
    serve "${b[@]}" lnet serve
}

# black_hole HOST [INTERFACE]: drops all IP traffic that arrives there, and keeps the carrier.
black_hole() {
    on "$1" nft "add table inet cut;
        add chain inet cut in { type filter hook input priority 0; };
        add rule inet cut in ${2:+iifname $2} drop"
}

# The bytes that HOST has sent and received on INTERFACE.
moved() {
    on "$1" cat /sys/class/net/"$2"/statistics/{rx,tx}_bytes | { read -r rx && read -r tx && echo $((rx + tx)); }
}

has_moved() {
    [ "$(moved "$1" "$2")" -ge "$3" ]
}

# carries HOST INTERFACE [MIB]: waits until test data flows there. Probes are too small to count.
carries() {
    within 20 has_moved "$1" "$2" $(($(moved "$1" "$2") + (${3:-8} << 20)))
}

# start_load TEST: a selftest with full checks, until `stop_load`.
start_load() {
    "${a[@]}" lnet selftest --to "$target" --test "$1" --size 1M --check full --warm-up 0 --duration 10m --json \
        >"$scratch/json" 2>"$scratch/load" &
    load=$!
    started+=("$load")
}

# Ends it. It must have had no error, and no operation may be stuck: those it would abandon after 2 s.
stop_load() {
    local asked=${EPOCHREALTIME/./}
    kill -INT "$load" || true
    wait "$load" || { cat "$scratch/load" "$scratch/json"; return 1; }
    [ $((${EPOCHREALTIME/./} - asked)) -lt 2000000 ] || { echo "an operation was stuck"; return 1; }
    all_clean
}

# fault KIND: breaks eth1, or router r1.
fault() {
    case $1 in
    server_down) on b ip link set eth1 down ;;
    black_hole) black_hole a eth1 && black_hole b eth1 ;;
    router_killed) kill -9 "${routers[r1]}" && { wait "${routers[r1]}" || true; } 2>/dev/null ;;
    router_cut) black_hole r1 ;;
    esac
}

repair() {
    case $1 in
    server_down) on b ip link set eth1 up ;;
    black_hole) on a nft delete table inet cut && on b nft delete table inet cut ;;
    router_killed) start_router r1 ;;
    router_cut) on r1 nft delete table inet cut ;;
    esac
}

# outage direct|routed RATE KIND TEST SECONDS: under load, the first of two rails or routers has that fault
# for so long. It checks that the other carries on, and that traffic returns. Sets $returned_us.
outage() {
    local broken=(a eth1) other=(a eth2) repaired
    if [ "$1" = routed ]; then
        broken=(r1 eth1) other=(r2 eth1)
        routed 2 "$2"
    else
        two_rails "$2"
    fi
    start_load "$4"
    carries "${broken[@]}"
    carries "${other[@]}"
    fault "$3"
    sleep "$5"
    carries "${other[@]}"
    repair "$3"
    repaired=${EPOCHREALTIME/./}
    carries "${broken[@]}" 2
    returned_us=$((${EPOCHREALTIME/./} - repaired))
    carries "${broken[@]}" 12
    stop_load
}
