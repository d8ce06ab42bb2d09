#!/bin/bash
# Surveys of eight hosts in network namespaces: against running servers, and under a real Slurm.
#
#   sudo tests/survey.sh target/release/lnet
#
# tests/cluster.sh describes the hosts. slurmctld and the consoles are on the hub.
#
# Needs Debian's: iproute2 jq slurm-client slurmctld slurmd util-linux
# shellcheck disable=SC2317,SC2016 source=tests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/pair.sh
. "$(dirname "$0")/pair.sh"
# shellcheck source=tests/cluster.sh
. "$(dirname "$0")/cluster.sh"
use_lnet "$1"

hosts=(1 2 3 4 5 6 7 8)
# A busy test host slows flows too, so the threshold lies far from both the sound and the slow.
brief=(--size 64K --duration 200ms --threshold 40 --timeout 3s)
# For tests that judge no speed.
lax=(--size 64K --duration 200ms --threshold 0 --timeout 3s)
export SLURM_CONF=$scratch/slurm.conf

start_servers() {
    local host
    repair
    for host in "$@"; do
        serve ip netns exec "$pair-$host" "${user[@]}" lnet serve --networks 'tcp(ens2)'
    done
}

names_the_slow_and_the_dead_host() {
    start_servers "${hosts[@]}"
    limit 3 20mbit
    unplug 6
    finds "10.81.0.3@tcp:slow 10.81.0.6@tcp:down" \
        "${hub[@]}" "${user[@]}" lnet survey '10.81.0.[1-8]@tcp' "${brief[@]}"
    holds '.flows | length == 7 * 6'
    holds '.nodes[2].reason | test("^sends at [0-9.]+ MiB/s, [0-9]+% of the typical rate$")'
    # The links' own 23.8 and 2.4 MiB/s bound the figures, give or take a burst.
    holds '.typical < 30 and .nodes[2].send < 4'
}

draws_many_to_one() {
    start_servers 1 2 3 4
    limit 4 20mbit
    "${hub[@]}" lnet survey '10.81.0.[1-5]@tcp' --into 10.81.0.2@tcp --size 64K --threshold 40 --duration 2s | tee "$scratch/out"
    grep -E '^4 10.81.0.4@tcp +[0-9.]+\* +- +slow$' "$scratch/out"
    grep -E '^In all: [0-9.]+ MiB/s into 10.81.0.2@tcp' "$scratch/out"
    grep '^down: 10.81.0.5@tcp: ' "$scratch/out"
}

refuses_bad_input() {
    fails 2 10 'srun -N 8' "${hub[@]}" lnet survey
    fails 2 10 'two nodes or more' "${hub[@]}" lnet survey 10.81.0.1@tcp 10.81.0.1@tcp
    fails 2 10 'not among the nodes' "${hub[@]}" lnet survey '10.81.0.[1-2]@tcp' --into node1
    fails 2 10 'only for pairs' "${hub[@]}" lnet survey '10.81.0.[1-2]@tcp' --pattern all-to-all --partners 2
    fails 2 10 'concurrency of 0' "${hub[@]}" lnet survey '10.81.0.[1-2]@tcp' --concurrency 0
}

# on_host HOST COMMAND...: with that host's name, the cluster's host table, and processes of its own.
on_host() {
    exec ip netns exec "$pair-$1" unshare --uts --mount --pid --fork --kill-child --mount-proc \
        bash -c 'hostname "$1" && mount --bind "$2" /etc/hosts && mount --bind "$3" /etc/resolv.conf && "${@:4}"; exit' \
        - "node$1" "$scratch/hosts" "$scratch/resolv.conf" "${@:2}"
}

start_slurm() {
    local host
    echo '127.0.0.1 localhost' >"$scratch/hosts"
    : >"$scratch/resolv.conf"
    for host in "${hosts[@]}" 9; do echo "10.80.0.$host node$host" >>"$scratch/hosts"; done
    echo CgroupPlugin=cgroup/v1 >"$scratch/cgroup.conf"
    cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=node9(10.80.0.9)
AuthType=auth/none
CredType=cred/none
SlurmUser=root
StateSaveLocation=$scratch/state
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdSpoolDir=$scratch/spool-%n
SlurmdPidFile=$scratch/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MessageTimeout=30
NodeName=node[1-7] NodeAddr=10.80.0.[1-7] CPUs=4
# Only Slurm knows this name.
NodeName=alias8 NodeHostname=node8 NodeAddr=10.80.0.8 CPUs=4
PartitionName=all Nodes=ALL Default=YES
END
    on_host 9 slurmctld -D >"$scratch/slurm.log" 2>&1 &
    started+=($!)
    for host in "${hosts[@]}"; do
        on_host "$host" slurmd -D >>"$scratch/slurm.log" 2>&1 &
        started+=($!)
    done
    disown -a
    timeout 90 "${hub[@]}" sh -c 'until [ "$(sinfo -h -t idle -o %D)" = 8 ]; do sleep 0.3; done' ||
        { cat "$scratch/slurm.log"; return 1; }
}

srun=("${hub[@]}" "${user[@]}" srun --quiet --chdir /)

srun_needs_no_root_daemon_or_list() {
    repair
    limit 3 20mbit
    ip -n "$pair-9" link set ens2-6 down
    while ip netns exec "$pair-6" grep -q up /sys/class/net/ens2/operstate; do sleep 0.1; done
    finds "node3:slow node6:down" "${srun[@]}" -N 8 lnet survey "${brief[@]}"
    holds -s 'length == 1'
    holds '[.nodes[].nid | values] | length == 7 and all(test("^10.81.0.[1-8]@tcp$"))'
    holds '.nodes[] | select(.name == "node6").reason == "it has no interface up for tcp in 10.81.0.0/24"'
}

only_rank_0_prints() {
    repair
    "${srun[@]}" -w 'node[1-3]' --ntasks-per-node 2 --label lnet survey "${lax[@]}" --test ping 2>&1 |
        tee "$scratch/out"
    grep '^0: No node or pair stands out' "$scratch/out"
    if grep -v '^0: ' "$scratch/out"; then return 1; fi
}

two_jobs_share_nodes() {
    local job jobs=()
    for job in 1 2; do
        "${srun[@]}" -w 'node[1-4]' lnet survey --size 64K --threshold 0 --json >"$scratch/job-$job" &
        jobs+=($!)
    done
    timeout 30 "${hub[@]}" sh -c 'until [ "$(squeue -h -t running | wc -l)" = 2 ]; do sleep 0.1; done'
    for job in "${jobs[@]}"; do wait "$job"; done
    cat "$scratch"/job-? >"$scratch/json"
    holds -s 'length == 2 and all(.flows | length == 12)'
}

# Runs the survey on every node but the one that is named first.
all_but=(sh -c '[ "$SLURMD_NODENAME" = "$0" ] || exec lnet survey "$@"')

a_rank_that_never_arrives_is_named() {
    finds "node2:down" "${srun[@]}" -w 'alias8,node[1-2]' "${all_but[@]}" node2 "${lax[@]}" --arrival 8s
    holds '.nodes[0].name == "alias8" and (.nodes[2].reason | test("did not reach rank 0 within 8s"))'
    fails 1 60 'rank 0 on node1 did not answer' "${srun[@]}" -w 'node[1-4]' "${all_but[@]}" node1 --arrival 500ms
}

rank_0_can_be_the_dead_one() {
    unplug 1
    finds "node1:down" "${srun[@]}" -w 'node[1-3]' lnet survey "${lax[@]}" --networks 'tcp(ens2)'
    holds '(.flows | length == 2) and (.notes[0] | test("console ran on node2"))'
}

an_interrupt_prints_what_was_measured() {
    repair
    "${srun[@]}" -w 'node[1-4]' --job-name long lnet survey --size 64K --threshold 0 --duration 3s --json \
        >"$scratch/json" 2>"$scratch/err" &
    local job=$!
    started+=("$job")
    timeout 60 sh -c "until grep '^round' $scratch/err; do sleep 0.1; done"
    "${hub[@]}" scancel --name long --signal INT
    wait "$job"
    holds -s 'length == 1 and (.[0] | .interrupted and (.flows | length > 0) and all(.nodes[]; .status == "ok"))'
}

rank_port() {
    ip netns exec "$pair-2" ss -Htln 'src 10.81.0.2' | grep -oP ':\K[0-9]+'
}

ranks_obey_only_their_own_job() {
    repair
    "${srun[@]}" -w 'node[1-2]' --job-name own lnet survey --size 64K --duration 1m &
    started+=($!)
    within 60 rank_port
    local host rank
    rank=$(rank_port)-10.81.0.2@tcp
    # Another host of the subnet, and other processes on the job's own hosts.
    for host in 9 1 2; do
        fails 1 30 'does not trust' ip netns exec "$pair-$host" lnet selftest --to "$rank" --test ping --duration 100ms --force
    done
    "${hub[@]}" scancel --name own --signal INT
    wait "${started[0]}"
}

make_cluster || exit 1
check refuses_bad_input
check names_the_slow_and_the_dead_host
check draws_many_to_one
start_slurm || exit 1
check srun_needs_no_root_daemon_or_list
check only_rank_0_prints
check two_jobs_share_nodes
check a_rank_that_never_arrives_is_named
check rank_0_can_be_the_dead_one
check ranks_obey_only_their_own_job
check an_interrupt_prints_what_was_measured
finish
