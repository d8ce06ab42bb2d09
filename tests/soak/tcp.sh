# shellcheck shell=bash disable=SC2034,SC2154
# The soak's hosts on tcp, as namespaces: `a` and `b` on two rails, and `c` beyond `r1` and `r2`.

# shellcheck source=tests/topology.sh
. "$(dirname "${BASH_SOURCE[0]}")/../topology.sh"

near=10.77.1.2@tcp far=10.77.3.3@tcp1
# In seconds: an operation's timeout, the time between a lane's operations, and the time to recover.
timeout=4 rest=0.05 visitor_rest=0.1 patience=60

host_of=([client]=a [visitor]=a [near]=b [near_victim]=b [serve]=b [watcher]=b [far]=c [far_victim]=c [router]=r1 [standby]=r2)
processes=(standby "${processes[@]}")
faults+=(kill\ standby{,} freeze\ standby partition\ {a,b,c,r1}{,})
faults+=({link_down,black_hole,loss,reset}\ {a\ eth1,a\ eth2,b\ eth1,b\ eth2,c\ eth1,r1\ eth2})

# direct FUNCTION: runs it, on the one host that directs the others.
direct() {
    "$@"
}

# beside NAME COMMAND...: runs it in the shell that is the parent of that process.
beside() {
    "${@:2}"
}

# enter HOST: sets the prefix that runs a command there.
enter() {
    prefix=(ip netns exec "$lab-$1")
}

make_hosts() {
    local port
    hosts a b c r1 r2 switch
    for port in a\ eth1\ 1.1 a\ eth2\ 2.1 b\ eth1\ 1.2 b\ eth2\ 2.2 c\ eth1\ 3.3 \
        r1\ eth1\ 1.11 r1\ eth2\ 3.11 r2\ eth1\ 2.12 r2\ eth2\ 3.12; do
        # shellcheck disable=SC2086
        set -- $port
        plug "$1" "$2" "10.77.$3"
        limit 400mbit "$1" "$2"
    done
    configure a 'networks=tcp(eth1,eth2) routes="tcp1 10.77.1.11@tcp; tcp1 10.77.2.12@tcp"'
    configure b 'networks=tcp(eth1,eth2)'
    configure c 'networks=tcp1(eth1) routes="tcp 10.77.3.[11-12]@tcp1"'
    configure r1 'networks=tcp(eth1),tcp1(eth2) forwarding=enabled'
    configure r2 'networks=tcp(eth1),tcp1(eth2) forwarding=enabled'
}

# filter HOST TABLE HOOK RULE
filter() {
    on "$1" nft "add table inet $2; add chain inet $2 $3 { type filter hook $3 priority 0; }; add rule inet $2 $3 $4"
}

# break_network KIND HOST [INTERFACE]
break_network() {
    case $1 in
    link_down) on "$2" ip link set "$3" down ;;
    black_hole) filter "$2" "cut$3" input "iifname $3 drop" ;;
    loss) filter "$2" "cut$3" input "iifname $3 numgen random mod 5 0 drop" ;;
    reset) filter "$2" "cut$3" input "iifname $3 meta l4proto tcp reject with tcp reset" ;;
    partition) filter "$2" cut input drop && filter "$2" cut output drop ;;
    esac
}

mend_network() {
    if [ "$1" = link_down ]; then on "$2" ip link set "$3" up; else on "$2" nft delete table inet "cut${3:-}"; fi
}

rails_carry() {
    carries b eth1 1 && carries b eth2 1
}

routers_carry() {
    carries r1 eth1 1 && carries r2 eth1 1
}

# Changes a byte of each large packet, beneath TCP's checksum, until each kind of operation has met one.
corrupt() {
    local host kind
    for host in a b; do filter $host corrupt output 'meta length > 2000 @th,12000,8 set 0x5a'; done
    for kind in put get rpc selftest; do
        within 60 grep -q "\"wrong\":\"$kind\"" "$LAB"/{near,client}.json || true
    done
    inflict kill far_victim
}
