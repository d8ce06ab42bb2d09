#!/bin/bash
# Stages faults in network namespaces, and checks the cause that each command names.
#
#   sudo tests/causes.sh target/release/lnet [PATTERN]
#
# With a PATTERN, only the rows that match it run. tests/lab/causes.sh has the faults of o2ib.
#
# Needs Debian's: iproute2 jq nftables procps util-linux
# shellcheck disable=SC2016,SC2317 source=tests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/topology.sh
. "$(dirname "$0")/topology.sh"
# shellcheck source=tests/rows.sh
. "$(dirname "$0")/rows.sh"
use_lnet "$1"

peer=10.77.1.2@tcp
writes="--test write --size 64K"
quick="$writes --duration 300ms --timeout 2s"
four="10.77.1.[1-4]@tcp --size 64K"
cluster="$four --duration 300ms --threshold 40"

# The commands run on `a`.
here() {
    on a sh -c 'mount --bind "$0" /etc/hosts && exec "$@"' "$scratch/hosts" "$@"
}

# Hosts `a` and `b` on one switch. Each stage adds to that, or changes it.
reset() {
    hosts a b c d switch
    plug a eth1 10.77.1.1
    plug b eth1 10.77.1.2
    : >"$scratch/hosts"
}

# server [OPTION...]: on `b`.
server() {
    serve ip netns exec "$lab-b" lnet serve "$@"
}

# servers [LIMIT]: on four hosts, each with a link of that rate.
servers() {
    local host
    plug c eth1 10.77.1.3
    plug d eth1 10.77.1.4
    for host in a b c d; do
        limit "${1:-100mbit}" "$host" eth1
        [ -e "$scratch/$host.conf" ] || configure "$host" 'networks=tcp(eth1)'
        serve ip netns exec "$lab-$host" lnet serve --config "$scratch/$host.conf"
        rm "$scratch/$host.conf"
    done
}

# As under Slurm's default, on links that hold nothing back.
servers_on_one_cpu() {
    local host cpu
    cpu=$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)
    plug c eth1 10.77.1.3
    plug d eth1 10.77.1.4
    for host in a b c d; do serve ip netns exec "$lab-$host" taskset -c "$cpu" lnet serve; done
}

# filter HOST RULE: on what it receives.
filter() {
    on "$1" nft "add table inet f; add chain inet f in { type filter hook input priority 0; }; add rule inet f in $2"
}

loses() {
    filter "$1" "numgen random mod 100 < $2 drop"
}

# loses_single_packets HOST PERCENT: of the four servers. A veth passes up to 64 KiB as one packet, so
# with `loses` alone a short flow on a slow link meets so few drops that it may meet none.
loses_single_packets() {
    local host
    for host in a b c d; do on "$host" ip link set eth1 gso_max_segs 1; done
    loses "$@"
}

allowing() {
    printf '[lnet]\nallow = ["%s"]\n' "$1" >"$scratch/b.toml"
    server --config "$scratch/b.toml"
}

credits() {
    configure "$1" 'networks=tcp(eth1)'
    echo "options ksocklnd peer_credits=$2" >>"$scratch/$1.conf"
}

mtu() {
    on "$1" ip link set eth1 mtu "$2"
}

card() {
    on "$1" cat "/sys/class/net/$2/address"
}

# What `a` would have learnt if that card had answered first.
learns() {
    on a ip neighbour replace 10.77.1.2 lladdr "$1" dev eth1 nud "${2:-reachable}"
}

arp_flux() {
    on b sysctl -qw net.ipv4.conf.all.arp_ignore=0
    plug b eth2 10.77.1.12
    learns "$(card b eth2)"
}

duplicate() {
    plug c eth1 "$1"
    [ "$1" != 10.77.1.2 ] || learns "$(card c eth1)"
}

second_port() {
    plug a eth2 10.77.1.11
    serve ip netns exec "$lab-a" lnet serve --networks 'tcp(eth2)'
}

# A bridge that leads nowhere, with the same address on both hosts and before eth1 in their lists.
docker_bridge() {
    local host
    hosts a b switch
    for host in a b; do
        on "$host" ip link add docker0 up type bridge
        cable "$host" inner "$host" container
        on "$host" ip link set inner master docker0
        on "$host" ip address add 172.17.0.1/16 dev docker0
        await_link "$lab-$host" docker0
    done
    plug a eth1 10.77.1.1
    plug b eth1 10.77.1.2
}

# `b` moves behind the IP router `c`, to 10.77.2.2.
ip_router() {
    on b ip link delete eth1
    plug c eth1 10.77.1.3
    plug c eth2 10.77.2.3
    plug b eth1 10.77.2.2
    on c sysctl -qw net.ipv4.ip_forward=1
    on a ip route add default via 10.77.1.3
    on b ip route add default via 10.77.2.3
}

behind_nat() {
    ip_router
    on c nft 'add table ip n; add chain ip n in { type nat hook prerouting priority -100; };
        add rule ip n in ip daddr 10.77.1.3 meta l4proto tcp dnat to 10.77.2.2'
}

second_rail() {
    plug a eth2 10.77.2.1
    plug b eth2 10.77.2.2
}

# name ADDRESS: that of `node`.
name() {
    echo "$1 node" >>"$scratch/hosts"
}

switch_mtu() {
    on a ip link set eth1 gso_max_segs 1
    on b ip link set eth1 gso_max_segs 1
    on switch ip link set b-eth1 mtu "$1"
}

# pause PID: for 2 s, once the load runs. The client's PID is not known before that.
pause() {
    {
        carries a eth1 4
        kill -STOP "${1:-$(ip netns pids "$lab-a" | tail -1)}"
        sleep 2
        kill -CONT "${1:-$(ip netns pids "$lab-a" | tail -1)}"
    } &
    started+=($!)
}

# The switch drops everything for half a second, once the measured run is under way.
outage() {
    {
        carries a eth1 4
        on switch tc qdisc add dev b-eth1 root pfifo limit 0
        sleep 0.5
        on switch tc qdisc del dev b-eth1 root
    } &
    started+=($!)
}

# thin_uplink HOST HOST: these move to a second bridge, which a link of one host's rate joins to the first.
thin_uplink() {
    local host
    on switch ip link add far mtu 9000 up type bridge
    cable switch up0 switch up1
    on switch ip link set up0 master br10.77.1
    on switch ip link set up1 master far
    for host; do on switch ip link set "$host-eth1" master far; done
    limit 20mbit switch up0 up1
}

while read_row; do
    [[ $row =~ ${2:-} ]] || continue
    check stage_and_run "$row"
done <<EOF
# Nothing is wrong, and nothing is named.
server | doctor $peer | 0 | loss: .* no sign | duplicate|stale|wrong rail
servers | survey $cluster --test read | 0 | warm-ups was verified.*No node or pair stands out |

# Reaching the peer.
server --option lnet.accept_port=7988 | ping $peer | 1 | TCP port 988.*TCP port 9880.*accept_port | ARP
server --option lnet.accept_port=7988 | PRINTED $quick | 0 | warm-ups was verified |
docker_bridge; server | PRINTED $quick | 0 | write +64 KiB | 172.17
ip_router; server | selftest --to 10.77.2.2 $quick | 1 | --allow-console 10.77.1.1 | SUBNET
arp_flux; server --networks 'tcp(eth1,eth2)' | selftest --to $peer $quick | 1 | ARP .*wrong rail.*arp_ignore=1 | nobody listens|firewall|duplicate
arp_flux; server --networks 'tcp(eth1,eth2)' | USER doctor $peer | 1 | or else .*ARP from another rail.*as root |
server; learns 02:00:00:00:00:09 permanent | doctor $peer --timeout 1s | 1 | stale neighbour entry .* 02:00:00:00:00:09.*neighbour flush | nobody listens|firewall
server; learns 02:00:00:00:00:09 permanent | USER doctor $peer --timeout 1s | 1 | permanent neighbour entry |
server; duplicate 10.77.1.2 | selftest --to $peer $quick | 1 | duplicate address: two hosts have 10.77.1.2 | nobody listens|wrong rail
server; duplicate 10.77.1.1 | doctor $peer --timeout 1s | 1 | duplicate address: .*this host's 10.77.1.1 | firewall
second_port | doctor --networks 'tcp(eth1)' 10.77.1.11@tcp --timeout 1s | 1 | two ports of one host | nobody listens|firewall
server; name 127.0.1.1 | selftest --from node --to $peer $quick | 1 | node. resolves to 127.0.1.1, a loopback |
second_rail; name 10.77.1.2; server --networks 'tcp(eth2)' | selftest --to node $quick | 1 | resolves to 10.77.1.2, .*through eth1.*management |
second_rail; name 10.77.1.2; server | selftest --to node $quick | 0 | resolves to 10.77.1.2, .*management.*name 10.77.2.2@tcp |
behind_nat; server | selftest --to 10.77.1.3@tcp $quick | 1 | behind NAT | nobody listens
on a ip address flush dev eth1 | serve --networks 'tcp(eth1)' | 1 | eth1 has no address.*--wait |

# Rates that fall short.
server; loses b 1 | doctor $peer | 1 | fail +loss: .*PFC |
server; loses a 3 | doctor $peer | 1 | fail +loss: .*PFC |
server; limit 200mbit a eth1; loses b 3 | selftest --to $peer --test write --size 1M | 0 | packets are being lost.*PFC |
second_rail; server --networks 'tcp(eth1,eth2)'; filter b 'iifname eth2 drop' | selftest --networks 'tcp(eth1,eth2)' --to $peer $writes | 0 | rail 10.77.2.1@tcp -> 10.77.2.2@tcp does not answer | being lost
second_rail; server --networks 'tcp(eth1,eth2)'; filter b 'iifname eth2 drop' | doctor --networks 'tcp(eth1,eth2)' $peer --timeout 1s | 1 | rail to 10.77.2.2@tcp carries nothing |
server; limit 50mbit a eth1; pause \$server | selftest --to $peer $writes --duration 4s | 0 | stalled for 2\.[0-4] s.*server's process was stopped | rate limit
server; loses b 2 | selftest --to $peer --test read --size 64K --concurrency 1 --duration 3s | 0 | packets are being lost | rate limit|look for an outage
server; limit 50mbit a eth1; outage | selftest --to $peer $writes --duration 4s | 0 | look for an outage on the way | being lost
server; limit 50mbit a eth1; loses b 3; outage | selftest --to $peer $writes --duration 4s | 0 | stalled for.*packets are being lost | look for an outage
server; limit 50mbit a eth1; pause | selftest --to $peer $writes --duration 4s | 0 | the server is not to blame | rate limit
server; limit 50mbit a eth1 | selftest --to $peer $quick --expect 90Mb/s | 1 | below the expected 10.7 MiB/s |
server; limit 1mbit a eth1 | selftest --to $peer --test write --size 256K --timeout 3s --duration 1s | 0 | too slow for 8 | error:
servers; limit 10mbit switch c-eth1 | selftest --to 10.77.1.[2-4]@tcp $writes --duration 1s | 0 | server 10.77.1.3@tcp got less than half | 10.77.1.[24]@tcp got
servers 20mbit | selftest --from 10.77.1.[1-3]@tcp --to 10.77.1.[1-3]@tcp $writes | 0 | 64 KiB +tcp +[4-9]\.[0-9]+ | loopback

# The survey.
servers; mtu c 1500 | survey $cluster | 1 | suspect: 10.77.1.3@tcp: has MTU 1500 | : 10.77.1.[124]@
servers; loses_single_packets d 2 | survey $four --threshold 40 | 1 | 10.77.1.4@tcp: .*loses packets | : 10.77.1.[123]@
credits b 4; servers | survey $cluster | 1 | 10.77.1.2@tcp: .*tcp.peer_credits = 4 | : 10.77.1.[134]@
servers 20mbit; thin_uplink b d | survey $four | 1 | bottleneck: .*  10.77.1.1@tcp 10.77.1.3@tcp.  10.77.1.2@tcp 10.77.1.4@tcp | slow pair|slow: 
servers_on_one_cpu | survey $four --duration 500ms --threshold 10 | 0 | the CPU is the limit.*only 1 CPU.*--cpus-per-task |
servers | survey $cluster nowhere.invalid | 1 | down: nowhere.invalid: cannot find | : 10.77.1
servers | survey $cluster --expect 200Mb/s | 1 | 12 of 12 flows are below | stands out
servers; export SLURM_STEP_NODELIST=x,y SLURMD_NODENAME=y SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_LOCALID=0 | survey $cluster | 0 | No node or pair stands out |

# Further faults.
server; filter b 'tcp dport 988 drop' | selftest --to $peer $quick | 1 | port 988 is filtered: a firewall drops it | ARP|is running
true | selftest --to 10.77.1.9@tcp $quick | 1 | 10.77.1.9 does not answer ARP | firewall|is running
server; on a lnet ping $peer; on switch ip link set b-eth1 nomaster | doctor $peer --timeout 1s | 1 | does not answer ARP on eth1 | firewall
server; kill -STOP \$server | selftest --to $peer $quick | 1 | takes the connection, and then says nothing | firewall
server; switch_mtu 2000 | selftest --to $peer $quick | 1 | MTU mismatch: .*a switch or router between them |
server; filter b 'ip dscp 26 drop' | selftest --to $peer --option ksocklnd.tos=104 $quick | 1 | drops packets with tos 104 | firewall
server --networks 'tcp1(eth1)' | selftest --to $peer $quick | 1 | on network tcp1, not tcp |
allowing 10.77.1.7@tcp | selftest --to $peer $quick | 1 | not on its allow list |
server; on b lnet fault drop add --src '*' --dest '*' --rate 1 | selftest --to $peer $quick | 1 | completed the handshake, but did not answer | firewall
ip_router; server; on b ip route delete default | selftest --to 10.77.2.2@tcp $quick | 1 | no route back |
ip_router; on a ip route replace default via 10.77.1.8 | selftest --to 10.77.2.2@tcp $quick | 1 | IP router 10.77.1.8 does not answer ARP |
server; LST_SESSION=1 on b lnet lst new_session theirs; LST_SESSION=1 on b lnet lst add_group all $peer | selftest --to $peer $quick | 1 | session .theirs.*--force |

# Two faults at once.
servers; mtu c 1500; loses_single_packets d 2 | survey $four --threshold 40 | 1 | 3@tcp: has MTU 1500.*4@tcp: .*loses packets|4@tcp: .*loses packets.*3@tcp: has MTU 1500 | : 10.77.1.[12]@
servers; limit 10mbit b eth1; on switch ip link set d-eth1 nomaster | survey $cluster --timeout 2s | 1 | down: 10.77.1.4@tcp.*slow: 10.77.1.2@tcp: sends | : 10.77.1.[13]@
server; mtu b 1500; loses b 3 | doctor $peer | 1 | the two ends differ.*fail +loss: |
name 10.77.1.2; server; duplicate 10.77.1.2 | selftest --to node $quick | 1 | duplicate address.*node. resolves to 10.77.1.2 |
second_rail; server --networks 'tcp(eth1,eth2)'; filter b 'iifname eth2 drop'; loses a 3 | doctor --networks 'tcp(eth1,eth2)' $peer --timeout 2s | 1 | fail +loss: .*rail to 10.77.2.2@tcp carries nothing |
EOF
finish
