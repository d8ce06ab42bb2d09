#!/bin/bash
# `--ssh` against a real sshd on each of 64 hosts that have no lnet. tests/cluster.sh describes them.
#
#   sudo tests/ssh.sh target/release/lnet
#
# Needs Debian's: iproute2 jq openssh-client openssh-server util-linux
# shellcheck disable=SC2317,SC2016 source=tests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/pair.sh
. "$(dirname "$0")/pair.sh"
# shellcheck source=tests/cluster.sh
. "$(dirname "$0")/cluster.sh"
use_lnet "$1"

hosts=(1 2 3 4 5 6 {11..68})
# Only ssh's config knows the hosts' names.
admin=("${hub[@]}" sh -c 'mount --bind "$0" /etc/ssh/ssh_config && exec "$@"' "$scratch/ssh_config")
short=(--test write --size 64K --duration 300ms)

# Node 5 has lnet installed, node 6 may run nothing from its TMPDIR, and node 2 talks at login.
start_sshd() {
    local host options
    mkdir -p /run/sshd "$scratch/installed"
    cp "$scratch/lnet" "$scratch/installed/"
    ssh-keygen -q -t ed25519 -N '' -f "$scratch/key"
    printf '%s\n' "HostKey $scratch/key" "AuthorizedKeysFile $scratch/key.pub" 'StrictModes no' 'PidFile none' >"$scratch/sshd_config"
    printf '%s\n' "IdentityFile $scratch/key" 'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' 'LogLevel ERROR' \
        'KexAlgorithms curve25519-sha256' 'RequestTTY force' 'Host node7' 'HostName 10.80.0.7' \
        'Host locked' 'HostName 10.80.0.1' 'User no-such-user' >"$scratch/ssh_config"
    for host in "${hosts[@]}"; do
        printf '%s\n' "Host node$host" "HostName 10.80.0.$host" >>"$scratch/ssh_config"
        mkdir "$scratch/tmp-$host"
        options=(-o "SetEnv=TMPDIR=$scratch/tmp-$host")
        case $host in
        2) options+=(-o 'ForceCommand=echo welcome; eval "$SSH_ORIGINAL_COMMAND"') ;;
        5) options=(-o "SetEnv=PATH=$scratch/installed:/usr/bin:/bin") ;;
        esac
        ip netns exec "$pair-$host" sh -c '[ "$0" != 6 ] || mount -t tmpfs -o noexec none "$1" && shift && exec "$@"' \
            "$host" "$scratch/tmp-$host" /usr/sbin/sshd -D -e -f "$scratch/sshd_config" "${options[@]}" 2>>"$scratch/sshd.log" &
        started+=($!)
    done
    disown -a
    within 60 are_listening
}

are_listening() {
    [ "$(grep -c 'listening on 0.0.0.0' "$scratch/sshd.log")" = ${#hosts[@]} ]
}

# Each host has only its sshd, the hub has nothing, and no file is left.
is_clean() {
    local host
    for host in "${hosts[@]}"; do
        [ "$(ip netns pids "$pair-$host" | wc -l)" = 1 ] || return 1
    done
    [ -z "$(ip netns pids "$pair-9")" ] && [ -z "$(find "$scratch"/tmp-* -mindepth 1)" ] && ! compgen -G '/dev/shm/lnet.*'
}

names_the_slow_and_the_unreachable_host() {
    repair
    limit 3 20mbit
    printf '\xef\xbb\xbf# the rack\r\nnode[1-3]\r\n\r\nnode4, node5  # two\r\nnode6\r\nnode7\r\nlocked' >"$scratch/hosts"
    finds 'node3:slow node7:down locked:down' "${admin[@]}" lnet survey "^$scratch/hosts" --ssh --size 64K --duration 200ms --threshold 40%
    holds '[.nodes[].nid | values] | length == 6 and all(test("^10.81.0.[1-6]@tcp$"))'
    holds '.nodes[6].reason | test("^ssh cannot start a node there: .*No route to host")'
    holds '.nodes[7].reason | test("Permission denied")'
    within 10 is_clean
}

surveys_64_hosts() {
    repair
    echo 'node[1-6,11-68]' | finds '' "${admin[@]}" lnet survey ^- --ssh --test ping --partners 2 --duration 200ms --threshold 0 --arrival 60s --timeout 20s
    holds '(.nodes | length == 64) and (.flows | length >= 64)'
    within 10 is_clean
}

a_selftest_takes_the_fabric() {
    repair
    json "${admin[@]}" lnet selftest --to node2 --ssh "${short[@]}"
    all_clean
    holds '.runs[0] | (.to[0] | test("-10.81.0.2@tcp$")) and .cpu.server != null'
    # The hub leaves the fabric, and the first client is the console.
    ip -n "$pair-9" address delete 10.81.0.9/24 dev ens2
    trap 'ip -n "$pair-9" address add 10.81.0.9/24 dev ens2' EXIT
    json "${admin[@]}" lnet selftest --from node1 --to node5 --ssh "${short[@]}" --interval 100ms 2>"$scratch/err"
    all_clean
    holds '.runs[0] | (.from[0] | test("-10.81.0.1@tcp$")) and .mib_per_s < 30'
    grep 'tcp write of 64 KiB, 0.00-' "$scratch/err"
    "${admin[@]}" lnet selftest --to node2 --ssh "${short[@]}" 2>&1 | grep 'warning: tcp in 10.80.0.0/24 is the network that ssh uses'
    # A config travels with the command.
    json "${admin[@]}" lnet selftest --from node1 --to node2 --ssh --networks 'tcp3(mgmt)' "${short[@]}"
    holds '.runs[0].to[0] | test("-10.80.0.2@tcp3$")'
    fails 1 30 'node7: ssh cannot start a node there' "${admin[@]}" lnet selftest --to node7 --ssh
    within 10 is_clean
}

node_port() {
    ip netns exec "$pair-$1" ss -Htln "src 10.81.0.$1" | grep -oP ':\K[0-9]+'
}

# A survey of nodes 4 and 5 that would take minutes. Sets $console.
start_long_survey() {
    "${admin[@]}" lnet survey 'node[4-5]' --ssh --size 64K --duration 1m --json >"$scratch/json" &
    console=$!
    started+=("$console")
    within 30 node_port 4
    within 30 node_port 5
}

nodes_obey_only_their_run_and_end_with_it() {
    repair
    start_long_survey
    [ "$(ip netns exec "$pair-5" ss -Htlnp 'src 10.81.0.5' | grep -oP 'pid=\K[0-9]+' | xargs -I{} readlink /proc/{}/exe)" = "$scratch/installed/lnet" ]
    [ -z "$(find "$scratch"/tmp-* -mindepth 1)" ]
    fails 1 30 'does not trust|answers pings, but' "${hub[@]}" lnet selftest --to "$(node_port 4)-10.81.0.4@tcp" --test ping --force
    kill -9 "$console"
    within 20 is_clean
    start_long_survey
    sleep 1
    kill -TERM "$console"
    wait "$console" || true
    holds .interrupted
    within 10 is_clean
}

the_doctor_folds_equal_findings() {
    repair
    unplug 4
    json_with_status 1 "${admin[@]}" lnet doctor 'node[1-7]' --ssh --timeout 2s
    names ssh fail '^node7: ssh cannot start a node there'
    names peer fail '^node4: connect: 10.81.0.4 does not answer ARP on ens2'
    holds '.checks[] | select(.id == "peer").findings | map(select(.found | test("^large transfer"))) | map(.hosts) == [["node1", "node2", "node3", "node5", "node6"]]'
    holds '.checks[] | select(.id == "port").found | test("^node\\[1-6\\]: TCP port 988 is free")'
    within 10 is_clean
}

ping_and_the_doctor_take_lists() {
    local host
    repair
    for host in 1 2; do serve ip netns exec "$pair-$host" lnet serve --networks 'tcp(ens2)'; done
    json_with_status 1 "${hub[@]}" lnet ping '10.81.0.[1-4]@tcp'
    holds '[.peers[] | [.target, .primary_nid, has("error")]] | .[1] == ["10.81.0.2@tcp", "10.81.0.2@tcp", false] and .[3] == ["10.81.0.4@tcp", null, true]'
    "${hub[@]}" lnet ping 10.81.0.1@TCP 10.81.0.2 | grep -x '2 of 2 answered'
    json_with_status 1 "${hub[@]}" lnet doctor '10.81.0.[1-4]@tcp'
    names peer fail '^10.81.0.\[3-4\]@tcp: connect: [^;]*HOST'
}

names_stay_names() {
    printf '#!/bin/sh\necho "$#: $1" >>"%s"\n' "$scratch/called" | install /dev/stdin "$scratch/other shell"
    fails 2 10 'not a host for ssh' "${hub[@]}" lnet survey --ssh="'$scratch/other shell'" -- -oProxyCommand=x node1
    fails 2 10 'not a host for ssh' "${hub[@]}" lnet doctor --ssh="'$scratch/other shell'" 'a;touch$IFS/x'
    [ ! -e "$scratch/called" ]
    fails 1 10 'ended at once' "${hub[@]}" lnet selftest --ssh="'$scratch/other shell'" --to node1
    grep -x '2: node1' "$scratch/called"
    fails 2 10 'cannot run .no-such-ssh' "${hub[@]}" lnet survey 'node[1-2]' --ssh=no-such-ssh
    fails 2 10 'cannot read' "${hub[@]}" lnet survey "^$scratch/absent" --ssh
}

make_cluster && start_sshd || exit 1
check names_stay_names
check names_the_slow_and_the_unreachable_host
check a_selftest_takes_the_fabric
check nodes_obey_only_their_run_and_end_with_it
check the_doctor_folds_equal_findings
check ping_and_the_doctor_take_lists
check surveys_64_hosts
finish
