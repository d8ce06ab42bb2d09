#!/bin/bash
# `lnet doctor`, as an ordinary user, on faults that are staged in network namespaces.
#
#   sudo tests/doctor.sh target/release/lnet
#
# Needs Debian's: iproute2 jq librdmacm1 nftables procps util-linux
# shellcheck disable=SC2016,SC2317 source=tests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/pair.sh
. "$(dirname "$0")/pair.sh"
use_lnet "$1"

m=(ip netns exec "$pair-3")
peer=10.77.0.2@tcp
# For the steps that must succeed, on a machine that may be busy.
patient=(--timeout 20s)

clean_up() {
    local host
    for host in 1 2 3; do ip netns delete "$pair-$host" 2>/dev/null || true; done
}

# afresh TEST [ARG...]: runs it on hosts of its own.
afresh() {
    clean_up
    make_pair
    "$@"
}

# doctor STATUS ARG...: on the first host, behind any prefix in $within.
within=()
doctor() {
    json_with_status "$1" "${a[@]}" "${user[@]}" "${within[@]}" timeout 100 lnet doctor "${@:2}"
}

# wire NAMESPACE INTERFACE NAMESPACE INTERFACE
wire() {
    ip -n "$pair-$1" link add "$2" mtu 9000 up type veth peer name "$4" mtu 9000 netns "$pair-$3"
    ip -n "$pair-$3" link set "$4" up
    await_link "$pair-$1" "$2"
    await_link "$pair-$3" "$4"
}

# Puts a third host, with the interfaces left and right, in the middle of the cable.
cut_the_cable() {
    ip -n "$pair-1" link delete ens2
    ip netns add "$pair-3"
    wire 1 ens2 3 left
    wire 2 ens2 3 right
    "${a[@]}" ip address add 10.77.0.1/24 dev ens2
}

two_subnets() {
    cut_the_cable
    "${m[@]}" ip address add 10.77.0.9/24 dev left
    "${m[@]}" ip address add 10.78.0.9/24 dev right
    "${b[@]}" ip address add 10.78.0.2/24 dev ens2
}

a_healthy_pair_has_no_failure() {
    serve "${b[@]}" "${user[@]}" lnet serve
    serve "${a[@]}" lnet serve
    doctor 0 10.77.0.2 "${patient[@]}"
    holds '[.checks[].id] == ["interface", "link", "rdma-library", "rdma-device", "gid", "mtu", "lossless",
        "pcie", "numa", "cpu-power", "memlock", "port", "socket-buffers", "counters", "peer"]'
    names peer ok 'route: .*connect and handshake: 9880-.*ping: .*small transfer: .*large transfer: 1 MiB'
    names mtu ok '10.77.0.2 has 9000, and the largest packet that gets through is 9000 '
    names port ok '988 is held by user 0, who runs `lnet serve`'
    names pcie unknown 'ens2 has no PCIe'
    "${a[@]}" lnet doctor 10.77.0.1@tcp "${patient[@]}" | tee "$scratch/out"
    grep -E "^port +ok +TCP port 988 is held by lnet, process $server$" "$scratch/out"
    # Neither server is left in a session, or has anything to complain of.
    json "${a[@]}" lnet selftest --to "10.77.0.1@tcp,$peer" --test ping --duration 100ms
    awk '/WARN/ { print; exit 1 }' "$scratch/serve"
}

a_missing_interface() {
    serve "${b[@]}" lnet serve
    doctor 1 --networks 'tcp(ens2),tcp1(ens9),tcp2(ib7)' "$peer" "${patient[@]}"
    names interface fail 'no interface `ens9`.*no interface `ib7`'
    names peer ok 'large transfer'
}

a_link_that_is_down() {
    "${b[@]}" ip link set ens2 down
    until "${a[@]}" grep -qv '^up' /sys/class/net/ens2/operstate; do sleep 0.1; done
    doctor 1 --networks 'tcp(ens2)' "$peer"
    names link fail 'ens2 is down: it has no carrier'
    names peer fail '^route'
    "${a[@]}" ip link set ens2 down
    doctor 1
    names link fail 'ens2 is down.* sudo ip link set ens2 up'
}

# ends_that_differ_in_mtu PING_GROUPS: with ICMP echoes for no user, and for all.
ends_that_differ_in_mtu() {
    "${a[@]}" sysctl -w net.ipv4.ping_group_range="$1"
    "${b[@]}" ip link set ens2 mtu 1500
    serve "${b[@]}" lnet serve
    doctor 1 "$peer" "${patient[@]}"
    names mtu fail 'ens2 has MTU 9000, 10.77.0.2 has 1500, .* 150[04] bytes: the two ends differ.*ens2 mtu 1500'
    names peer ok 'large transfer'
    names counters ok ''
}

a_far_end_with_the_larger_mtu() {
    "${a[@]}" ip link set ens2 mtu 1500
    "${a[@]}" ip address add fd77::1/64 dev ens2 nodad
    "${b[@]}" ip address flush dev ens2 scope global
    "${b[@]}" ip address add fd77::2/64 dev ens2 nodad
    serve "${b[@]}" "${user[@]}" lnet serve
    doctor 1 fd77::2@tcp "${patient[@]}"
    names interface ok 'fd77::1/64'
    names mtu fail 'ens2 has MTU 1500, fd77::2 has 9000, .*the two ends differ'
}

a_switch_that_drops_large_packets() {
    cut_the_cable
    "${b[@]}" ip address add 10.77.0.2/24 dev ens2
    "${m[@]}" ip link add switch up type bridge
    "${m[@]}" ip link set left master switch
    "${m[@]}" ip link set right master switch mtu 2345
    # A veth lets a burst that is not yet cut into packets through.
    for host in 1 2; do ip -n "$pair-$host" link set ens2 gso_max_segs 1; done
    await_link "$pair-3" switch
    serve "${b[@]}" lnet serve
    doctor 1 "$peer" --timeout 5s
    names mtu fail 'at least as much, .* 234[59] bytes: a switch or router between them'
    names peer fail '^large transfer: .*MTU mismatch is the likely cause'
}

an_ip_router_with_a_smaller_mtu() {
    two_subnets
    serve "${b[@]}" lnet serve --allow-console 10.77.0.0/24
    doctor 1 10.78.0.2@tcp
    names peer fail '^route: no interface reaches 10.78.0.2'
    "${m[@]}" sysctl -w net.ipv4.ip_forward=1
    "${m[@]}" ip link set right mtu 4000
    "${a[@]}" ip route add default via 10.77.0.9
    "${b[@]}" ip route add default via 10.78.0.9 mtu 4000
    doctor 0 10.78.0.2@tcp "${patient[@]}"
    names peer ok 'beyond the IP router 10.77.0.9'
    names mtu warn '4000 bytes'
}

# a_filtered_port VERDICT WORD
a_filtered_port() {
    serve "${b[@]}" lnet serve
    "${b[@]}" nft "add table ip t; add chain ip t c { type filter hook input priority 0; }; add rule ip t c tcp dport 988 $1"
    doctor 1 "$peer" --timeout 1s
    names peer fail "^connect: 10.77.0.2 is up, but TCP port 988 is filtered: a firewall $2"
}

each_step_fails_by_its_own_name() {
    doctor 1 --networks 'tcp(ens2)' 10.77.0.2@tcp5
    names peer fail '^route: .*tcp5'
    doctor 1 10.77.0.3@tcp --timeout 1s
    names peer fail '^connect: 10.77.0.3 does not answer ARP on ens2'
    doctor 1 "$peer"
    names peer fail '^connect: nobody listens.*`lnet serve`'
    serve "${b[@]}" lnet serve
    doctor 1 10.77.0.2@tcp5 "${patient[@]}"
    names peer fail '^handshake: .*tcp5'
    kill -STOP "$server"
    doctor 1 "12345-$peer" --timeout 1s
    names peer fail '^handshake: .*says nothing'
    kill -CONT "$server"
    "${b[@]}" lnet fault drop add --src '*' --dest '*' --rate 1
    doctor 1 "12345-$peer"
    names peer fail '^ping: .*completed the handshake'
}

a_busy_peer_is_left_alone() {
    serve "${b[@]}" lnet serve
    LST_SESSION=1 "${b[@]}" lnet lst new_session theirs
    LST_SESSION=1 "${b[@]}" lnet lst add_group all "$peer"
    doctor 0 "$peer" "${patient[@]}"
    names peer unknown 'not tried, .*session `theirs`'
}

through_a_gateway() {
    local routed=(--config "$scratch/a.conf" 10.78.0.2@tcp1)
    two_subnets
    echo 'options lnet networks=tcp(ens2) routes="tcp1 10.77.0.9@tcp"' >"$scratch/a.conf"
    echo 'options lnet networks=tcp1(ens2) routes="tcp 10.78.0.9@tcp1"' >"$scratch/b.conf"
    doctor 1 "${routed[@]}"
    names peer fail '^connect: nobody listens at 10.77.0.9@tcp'
    serve "${m[@]}" lnet serve --networks 'tcp(left),tcp1(right)'
    doctor 1 "${routed[@]}" "${patient[@]}"
    names peer fail '^route: the gateway 10.77.0.9@tcp does not forward'
    "${m[@]}" lnet set routing 1
    doctor 1 "${routed[@]}" --timeout 2s
    names peer fail '^ping: 10.77.0.9@tcp answers and forwards, but 10.78.0.2@tcp1'
    serve "${b[@]}" lnet serve --config "$scratch/b.conf"
    until "${a[@]}" lnet ping "${routed[@]}"; do sleep 0.2; done
    doctor 0 "${routed[@]}" "${patient[@]}"
    names peer ok 'the gateway .*beyond 10.77.0.9@tcp.*large transfer'
}

a_low_locked_memory_limit() {
    within=(prlimit --memlock=65536 env SLURM_JOB_ID=7)
    doctor 0
    names memlock warn 'limit is 64 KiB.*PropagateResourceLimitsExcept=MEMLOCK'
    doctor 1 --networks 'o2ib(ens2)'
    names memlock fail 'limit is 64 KiB'
}

no_rdma_library() {
    local library
    library=$(ldconfig -p | awk '/libibverbs.so.1 / { print $NF; exit }')
    doctor 0
    names rdma-library ok 'librdmacm load'
    # `ip netns exec` gives each command mounts of its own.
    a+=(sh -c 'mount --bind /dev/null "$0" && exec "$@"' "$(realpath "$library")")
    doctor 0
    names rdma-library warn 'cannot be loaded.*libibverbs.* install librdmacm1'
    doctor 1 --networks 'o2ib(ens2)'
    names rdma-library fail 'cannot be loaded'
}

two_rails_in_one_subnet() {
    wire 1 ens3 2 ens3
    "${a[@]}" ip address add 10.77.0.11/24 dev ens3
    "${a[@]}" sysctl -w net.ipv4.conf.{all,ens2,ens3}.arp_ignore=0
    doctor 0
    names interface warn 'ens2 and ens3 share the subnet 10.77.0.0/24.* sudo sysctl -w .*ens3.arp_ignore=1'
    doctor 1 --networks 'o2ib(ens2,ens3)'
    names interface warn 'from 10.77.0.11 out of ens2 and not ens3'
    jq -r '.checks[0].findings[].fix | gsub("sudo "; "")' "$scratch/json" | "${a[@]}" sh -e
    doctor 1 --networks 'o2ib(ens2,ens3)'
    names interface ok 'their ARP settings keep them apart$'
    # The second rail's cable ends at an interface with no address, and the first must not hide that.
    "${b[@]}" sysctl -w net.ipv4.conf.all.arp_ignore=1
    serve "${b[@]}" lnet serve
    doctor 1 --networks 'tcp(ens2,ens3)' "$peer"
    names peer fail '^connect: 10.77.0.2 does not answer ARP on ens3'
}

for test in a_healthy_pair_has_no_failure a_missing_interface a_link_that_is_down a_far_end_with_the_larger_mtu \
    a_switch_that_drops_large_packets an_ip_router_with_a_smaller_mtu each_step_fails_by_its_own_name \
    a_busy_peer_is_left_alone through_a_gateway a_low_locked_memory_limit no_rdma_library two_rails_in_one_subnet; do
    check afresh "$test"
done
check afresh ends_that_differ_in_mtu '1 0'
check afresh ends_that_differ_in_mtu '0 65534'
check afresh a_filtered_port drop drops
check afresh a_filtered_port 'reject with icmp type admin-prohibited' rejects
finish
