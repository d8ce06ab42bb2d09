#!/bin/bash
# The command on a host that runs kernel Lustre. All three nodes do, and node 1 runs the command.
#
#   LUSTRE_BUILD=TREE tests/lab/on-kernel-host.sh target/release/lnet [TEST...]
#
# TREE is a Lustre tree that is built for the lab's kernel. The file system is served from the tree
# in LUSTRE_SERVER_BUILD, which needs server support and is TREE by default. Needs what
# tests/rdma-lab does, and Debian's: jq
# shellcheck disable=SC2317,SC2016
here=$(dirname "$(realpath "$0")")
if ! declare -F barrier >/dev/null; then
    # A kernel cannot unload its LNet after the doctor's test, or under a file system, so those two end their labs.
    if [ $# = 1 ]; then
        "$0" "$1" compares_o2ib_with_tcp names_the_networks_that_a_multi_rail_kernel_took surveys_three_kernels \
            respects_sessions_and_leaves_none shows_and_pings the_doctor_checks_the_kernel || exit
        exec "$0" "$1" works_while_a_file_system_is_in_use
    fi
    exec "$here/../rdma-lab" -n 3 -t 1200 "$here/on-kernel-host.sh" "$(realpath "${LUSTRE_BUILD:?name a Lustre tree}")" \
        "$(realpath "${LUSTRE_SERVER_BUILD:-$LUSTRE_BUILD}")" "$(realpath "$1")" "${@:2}"
fi
export LUSTRE_BUILD=$1
server_build=$2
# shellcheck source=tests/lib.sh
. "$here/../lib.sh"
# shellcheck source=tests/lab/lustre.sh
. "$here/lustre.sh"
# shellcheck source=tests/lab/remote.sh
. "$here/remote.sh"
use_lnet "$3"

brief=(--size 64K --duration 1s --timeout 60s)

# As if Lustre were installed. The links to our command come first on the PATH, and must be passed over.
install_tools() {
    local tool
    mkdir "$scratch/sbin"
    for tool in lnetctl lst; do
        ln -s lnet "$scratch/$tool"
        printf '#!/bin/sh\nLD_LIBRARY_PATH=%s exec %s "$@"\n' "$LUSTRE_BUILD/lnet/utils/lnetconfig/.libs" \
            "$LUSTRE_BUILD/lnet/utils/.libs/$tool" >"$scratch/sbin/$tool"
    done
    printf '#!/bin/sh\n[ "$1" != lnet_selftest ] || [ -e %s ] || exec insmod %s\nexec /sbin/modprobe "$@"\n' \
        "$scratch/forbidden" "$LUSTRE_BUILD/lnet/selftest/lnet_selftest.ko" >"$scratch/sbin/modprobe"
    chmod +x "$scratch"/sbin/*
    PATH=$scratch:$scratch/sbin:$PATH
}

# restart OPTION...: this node's LNet, with the same options in its modprobe file.
restart() {
    [ ! -d /sys/module/lnet ] || lustre_unload
    mkdir -p /etc/modprobe.d
    echo "options lnet $*" >/etc/modprobe.d/lustre.conf
    lustre_load "$@" && dmesg --clear
}

# cluster COUNT OPTION...
cluster() {
    local node
    for node in $(seq 2 "$1"); do on "$node" restart "${@:2}"; done
    restart "${@:2}"
}

# The configuration, without the peers that any traffic adds.
configuration() {
    lnetctl export --backup | sed '/^peer:/,/^[a-z]/{/^[a-oq-z]/!d}'
}

has_no_session() {
    ! lst show_session 2>&1 | grep ' ID: '
}

bytes_on() {
    awk -v name="$1:" '$1 == name { print $10 }' /proc/net/dev
}

compares_o2ib_with_tcp() {
    local before sent
    cluster 2 'networks=o2ib(ens2),tcp(ens3)' lnet_peer_discovery_disabled=1
    before=$(configuration)
    rmmod lnet_selftest
    touch "$scratch/forbidden"
    fails 1 60 'modprobe lnet_selftest' lnet selftest --to 10.10.0.2@o2ib
    rm "$scratch/forbidden"
    json lnet selftest --to 10.10.0.2@o2ib,10.11.0.2@tcp "${brief[@]}" --check full 2>"$scratch/err"
    grep 'loaded the module lnet_selftest' "$scratch/err"
    all_clean
    holds '[.runs[].net] == ["o2ib", "o2ib", "o2ib", "tcp", "tcp", "tcp"] and all(.runs[]; .labels | index("kernel"))'
    holds 'all(.runs[] | select(.size > 0); .cpu.client.host_s > 0 and .client_cpu_s_per_gib > 0 and .cpu.server == null)'
    holds '(.verdict | test("times the client.s host CPU per GiB")) and (.runs[0].labels | index("soft-RoCE"))'
    lnet report "$scratch/json"
    sent=$(bytes_on ens3)
    json lnet selftest --to 10.11.0.2@tcp --test write --size 1M --duration 2s --warm-up 0 --timeout 60s
    close_to "$(($(bytes_on ens3) - sent))" "$(jq '.runs[0].bytes' "$scratch/json")"
    has_no_session
    [ "$(configuration)" = "$before" ]
    fails 2 30 'can halt' lnet selftest --to 10.10.0.2@o2ib --size 1001
    fails 1 30 'root' "${user[@]}" lnet selftest --to 10.10.0.2@o2ib
    on 2 rmmod lnet_selftest
    fails 1 60 'modprobe lnet_selftest. there' lnet selftest --to 10.10.0.2@o2ib --timeout 5s
    has_no_session
}

names_the_networks_that_a_multi_rail_kernel_took() {
    cluster 2 'networks=o2ib(ens2),tcp(ens3)'
    json lnet selftest --to 10.11.0.2 --test write "${brief[@]}"
    all_clean
    holds '[.runs[].net] == ["o2ib+tcp"] and (.runs[0].rails | length == 2) and any(.warnings[]; test("udsp add"))'
    lnetctl udsp add --src o2ib --priority 0
    json lnet selftest --to 10.11.0.2@tcp --test write "${brief[@]}"
    holds '[.runs[].net] == ["o2ib"]'
}

surveys_three_kernels() {
    cluster 3 'networks=tcp(ens2)'
    json lnet selftest --from 10.10.0.2@tcp --to 10.10.0.3@tcp,10.10.0.1@tcp --test read "${brief[@]}"
    all_clean
    on 3 tc qdisc add dev ens2 root tbf rate 4mbit burst 64k latency 2s
    trap 'on 3 tc qdisc delete dev ens2 root' EXIT
    json_with_status 1 lnet survey '10.10.0.[1-4]@tcp' --size 64K --threshold 30 --timeout 10s
    holds '[.nodes[].status] == ["ok", "ok", "slow", "down"] and (.flows | length == 6) and any(.notes[]; test("kernel LNet did"))'
    has_no_session
}

respects_sessions_and_leaves_none() {
    cluster 3 'networks=tcp(ens2)'
    LST_SESSION=41 lst new_session theirs
    fails 1 60 'console of the .theirs. .*LST_SESSION=41 lst end_session' lnet selftest --to 10.10.0.2@tcp --force
    lst show_session | grep '^theirs '
    LST_SESSION=41 lst end_session
    on 3 env LST_SESSION=42 lst new_session far
    on 3 env LST_SESSION=42 lst add_group one 10.10.0.2@tcp
    fails 1 60 'session .far. of 10.10.0.3@tcp.*--force' lnet selftest --to 10.10.0.2@tcp
    on 3 env LST_SESSION=42 lst ping --group one | grep Active
    on 3 env LST_SESSION=42 lst end_session
    lnet selftest --to 10.10.0.2@tcp --size 64K --duration 5m --interval 1s 2>"$scratch/err" &
    within 60 grep MiB/s "$scratch/err"
    json lnet top
    holds '.kernel_mib_per_s[0] > 0 and (.peers[] | select(.name == "10.10.0.2@tcp").messages_per_s[0] > 0)'
    kill -9 $!
    within 30 has_no_session
    rm "$scratch/err"
    env --default-signal=INT lnet selftest --to 10.10.0.2@tcp --size 64K --duration 5m --interval 1s --json >"$scratch/json" 2>"$scratch/err" &
    within 120 grep -s MiB/s "$scratch/err"
    kill -INT $!
    wait $!
    holds '.interrupted and .runs[0].ops > 0'
    has_no_session
}

shows_and_pings() {
    local topic
    cluster 2 'networks=o2ib(ens2)' 'routes="tcp7 10.10.0.9@o2ib"'
    json lnet ping 10.10.0.2@o2ib
    holds '.nids == ["10.10.0.2@o2ib"] and .rtt_us > 0'
    for topic in net peer route; do
        diff <(lnet "$topic" show 2>"$scratch/err") <(lnetctl "$topic" show)
        grep "this host's kernel LNet" "$scratch/err"
    done
    json lnet stats show
    holds '.statistics.send_count > 0'
    json lnet net show -v --net o2ib
    holds '.net[0]["local NI(s)"][0].tunables.peer_credits == 8'
    lnet top | grep "^This host's kernel LNet"
    fails 1 20 "Lustre's own lnetctl" lnet net del --net o2ib
    fails 1 20 'as root' "${user[@]}" lnet net show
}

has_dead_route() {
    lnetctl route show -v | grep 'state: down'
}

the_doctor_checks_the_kernel() {
    cluster 2 'networks=o2ib(ens2),tcp(ens3)'
    json lnet doctor 10.10.0.2@o2ib --timeout 30s
    holds '[.checks[] | select(.id | startswith("kernel-")).status] == ["ok", "ok", "ok", "ok", "ok"]'
    names peer ok "answered this host's kernel.*1 MiB to 12345-10.10.0.2@o2ib and back arrived intact"
    has_no_session
    lnet selftest --to 10.10.0.2@o2ib --test write --size 64K --concurrency 128 --duration 1s --timeout 60s
    lnetctl route add --net tcp7 --gateway 10.11.0.9@tcp
    lnetctl peer set --nid 10.11.0.2@tcp --health 0
    echo 'options ko2iblnd peer_credits=32' >>/etc/modprobe.d/lustre.conf
    on 2 ip link set ens3 down
    trap 'ip link set ens3 up; on 2 ip link set ens3 up' EXIT
    ip link set ens3 down
    within 120 has_dead_route
    json_with_status 1 lnet doctor 10.10.0.4@o2ib
    names kernel-nis fail '^10.11.0.1@tcp on ens3 is down'
    names kernel-health warn 'sends to .*10.11.0.(2|\[2)'
    names kernel-routes fail 'tcp7 through 10.11.0.9@tcp is down, so tcp7 cannot be reached'
    names kernel-credits warn 'credits for .*10.10.0.2@o2ib'
    names kernel-config warn 'has the route to tcp7.*peer_credits of 10.10.0.1@o2ib is 8 in the kernel, and 32'
    names peer fail '10.10.0.4 does not answer ARP.*kernel gets no answer'
}

serve_file_system() {
    [ ! -d /sys/module/lnet ] || lustre_unload
    LUSTRE_BUILD=$server_build lustre_load 'networks=o2ib(ens2)' && LUSTRE_BUILD=$server_build lustre_serve 10.10.0.2@o2ib
}

works_while_a_file_system_is_in_use() {
    local copier
    on 2 serve_file_system
    on 3 restart 'networks=o2ib(ens2)'
    restart 'networks=o2ib(ens2)'
    lustre_mount 10.10.0.2@o2ib
    head -c 2M /dev/urandom >"$scratch/data"
    (set -e; until [ -e "$scratch/enough" ]; do
        dd if="$scratch/data" of=/mnt/lab/file bs=1M oflag=direct status=none
        dd if=/mnt/lab/file bs=1M iflag=direct status=none | cmp - "$scratch/data"
        echo >>"$scratch/rounds"
    done) &
    copier=$!
    json lnet selftest --to 10.10.0.2@o2ib --test write,read "${brief[@]}" --check full
    all_clean
    json lnet survey '10.10.0.[1-3]@o2ib' --size 64K --threshold 0 --timeout 30s
    json lnet doctor 10.10.0.2@o2ib --timeout 30s
    names peer ok '1 MiB .* arrived intact'
    touch "$scratch/enough"
    wait "$copier"
    [ "$(wc -l <"$scratch/rounds")" -gt 1 ]
    has_no_session
    if dmesg | grep -E 'LNetError|LustreError|LBUG|evicted'; then return 1; fi
}

install_tools
[ "$NODE" = 1 ] || { PATH=$scratch/sbin:$PATH; obey; exit; }
for test in "${@:4}"; do check "$test"; done
dismiss
finish
