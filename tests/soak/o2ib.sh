# shellcheck shell=bash disable=SC2034,SC2154,SC2317
# The soak's hosts in the RDMA lab. Node 1 has the clients and node 2 the near servers, on two o2ib
# rails. Node 2 also routes to tcp, where the far servers are further processes of node 1.

# shellcheck source=tests/lab/remote.sh
. "$(dirname "${BASH_SOURCE[0]}")/../lab/remote.sh"

near=10.10.0.2@o2ib far=10.10.0.1@tcp
timeout=10 rest=1 visitor_rest=2 patience=120

host_of=([client]=a [visitor]=a [near]=b [near_victim]=b [serve]=b [watcher]=b [far]=c [far_victim]=c [router]=r1)
declare -A node_of=([a]=1 [c]=1 [b]=2 [r1]=2)
faults+=(partition\ {a,b} {link_down,black_hole,loss}\ {a,b}\ ens{2,3})

direct() {
    echo 'options lnet networks=o2ib(ens2,ens3) routes="tcp 10.10.0.2@o2ib"' >"$scratch/a.conf"
    echo 'options lnet networks=o2ib(ens2,ens3)' >"$scratch/b.conf"
    echo 'options lnet networks=tcp(ens2) routes="o2ib 10.10.0.2@tcp"' >"$scratch/c.conf"
    echo 'options lnet networks=o2ib(ens2,ens3),tcp(ens2) forwarding=enabled' >"$scratch/r1.conf"
    [ "$NODE" = 1 ] || { obey; exec 2>/dev/null; exit; }
    clean_up() { dismiss; }
    "$@"
}

# at HOST COMMAND...
at() {
    if [ "${node_of[$1]}" = 1 ]; then "${@:2}"; else on 2 "${@:2}"; fi
}

beside() {
    at "${host_of[$1]}" "${@:2}"
}

# With no prefix, a name would be that of a shell function.
enter() {
    prefix=(env)
}

make_hosts() {
    modprobe sch_netem
}

# A partition filters what arrives, so that it can overlap a fault of what one interface sends.
break_network() {
    case $1 in
    link_down) at "$2" ip link set "$3" down ;;
    black_hole) at "$2" tc qdisc add dev "$3" root netem loss 100% ;;
    loss) at "$2" tc qdisc add dev "$3" root netem loss 5% ;;
    partition) at "$2" nft 'add table ip cut; add chain ip cut in { type filter hook input priority 0; policy drop; }' ;;
    esac
}

mend_network() {
    case $1 in
    link_down) at "$2" bring_up "$3" ;;
    partition) at "$2" nft delete table ip cut ;;
    *) at "$2" tc qdisc delete dev "$3" root ;;
    esac
}

# Soft-RoCE never connects again once it has had to send a connection message while its link was down.
bring_up() {
    local device=rxe$((${1#ens} - 2))
    ip link set "$1" up && rdma link delete $device && rdma link add $device type rxe netdev "$1"
}

connections_to() {
    rdma resource show cm_id | grep "state CONNECT .*dst-addr [0-9.]*:$1" || true
}

has_sent() {
    sleep 1
    [ "$(<"/sys/class/net/$1/statistics/tx_bytes")" -gt "$2" ]
}

# The far servers have no other way.
routers_carry() {
    true
}

rails_carry() {
    local rail
    for rail in ens2 ens3; do
        within "$patience" has_sent $rail $(($(<"/sys/class/net/$rail/statistics/tx_bytes") + (1 << 20))) || return
    done
}
