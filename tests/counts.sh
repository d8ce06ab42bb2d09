#!/bin/bash
# What one selftest operation costs each end in counts that no clock affects, against their bounds.
#
#   tests/counts.sh target/release/lnet                           # tcp, on loopback
#   tests/rdma-lab -n 1 -i -t 1200 tests/counts.sh target/release/lnet o2ib
#
# callgrind counts user-space instructions, system calls and allocations in a short run and a long
# one. Their difference leaves out the start and the end, and keeps the timers. Reading the clock
# is a system call only under valgrind, so it does not count as one.
# Needs Debian's: jq valgrind
# shellcheck disable=SC2317 source=tests/lib.sh
. "$(dirname "$0")/lib.sh"
use_lnet "$1"
VERBOSE=1

if [ "${2:-tcp}" = o2ib ]; then
    networks='o2ib(ens2)' nid=10.10.0.$NODE@o2ib seconds=(0.5 3.5) count=count_in_lab
else
    networks='tcp(lo)' nid=127.0.0.1@tcp seconds=(0.5 2.5) count=count
    # On one core neither end can overtake the other, so batches and reads have steady sizes.
    taskset -pc "$(awk '$1 == "Cpus_allowed_list:" { print $2 + 0 }' /proc/self/status)" $$ >/dev/null
fi
callgrind=(valgrind --quiet --tool=callgrind --collect-systime=yes --compress-strings=no)

# in_turns COMMAND...: it and the server never run at the same time. Left to itself, the scheduler
# sometimes switches between them at each wake-up. Batches then shrink, and take many more system calls.
in_turns() {
    "$@" &
    local running=$! stopped=$server client=$!
    while kill -STOP "$stopped" && kill -CONT "$running"; do
        sleep 0.01
        read -r running stopped <<<"$stopped $running"
    done
    kill -CONT "$server"
    wait "$client"
}

# count SECONDS TEST SIZE CONCURRENCY: prints the totals of both ends as JSON.
count() {
    local pid=$((13000 + RANDOM % 19000)) turns=()
    # Few operations in flight would end long before a turn does.
    [ "$4" -lt 256 ] || turns=(in_turns)
    serve "${callgrind[@]}" --callgrind-out-file="$scratch/server" lnet serve --networks "$networks" --pid $pid
    json "${turns[@]}" "${callgrind[@]}" --callgrind-out-file="$scratch/client" lnet selftest --networks "$networks" --to "$pid-$nid" \
        --duration "$1" --test "$2" --size "$3" --concurrency "$4" --warm-up 0 --timeout 60 2>/dev/null
    all_clean
    stop_server
    totals
}

# The same between two nodes that keep running, since in the lab each start takes a minute.
count_in_lab() {
    local end
    for end in client server; do vgdb --pid="${nodes[$end]}" zero >/dev/null 2>&1; done
    json lnet selftest --networks "$networks" --from "7001-$nid" --to "7002-$nid" \
        --duration "$1" --test "$2" --size "$3" --concurrency "$4" --warm-up 0 --timeout 60 2>/dev/null
    all_clean
    for end in client server; do
        vgdb --pid="${nodes[$end]}" dump >/dev/null 2>&1
        mv "$scratch/$end".[0-9]* "$scratch/$end"
    done
    totals
}

totals() {
    local end
    for end in client server; do
        awk -v end=$end -v ops="$(jq '.runs[0].ops' "$scratch/json")" '
            /^summary:/ { instructions = $2; calls += $3 }
            /^calls=/ && reads_clock { calls -= substr($1, 7) }
            /^calls=/ && allocates { allocations += substr($1, 7) }
            /^cfn=/ { reads_clock = /^cfn=clock_gettime/; allocates = /^cfn=(malloc|calloc|realloc|posix_memalign)$/ }
            END { printf "{\"end\": \"%s\", \"counts\": [%.0f, %.0f, %.0f, %.0f]}\n", end, ops, instructions, calls, allocations }
        ' "$scratch/$end"
    done
}

# costs TEST SIZE CONCURRENCY INSTRUCTIONS CALLS ALLOCATIONS: at most these, at each end.
costs() {
    # Running nodes make their buffers in the first run.
    [ "$count" = count ] || $count "${seconds[0]}" "${@:1:3}" >/dev/null
    $count "${seconds[0]}" "${@:1:3}" >"$scratch/short"
    $count "${seconds[1]}" "${@:1:3}" >"$scratch/long"
    jq -s 'group_by(.end) | map({end: .[0].end, total: .[0].counts, each: (map(.counts) | transpose | map(.[1] - .[0])
        | .[0] as $ops | .[1:] | map([. / $ops * 100, 0] | max | round / 100))})' "$scratch"/{short,long} >"$scratch/json"
    jq -r '.[] | "      \(.end): \(.each[0] | round) instructions, \(.each[1]) system calls, \(.each[2]) allocations"' "$scratch/json"
    # A start-up has some of each, so a zero means that they were not counted.
    holds 'all(.[].total[]; . > 0)'
    holds "all(.[].each; .[0] <= $4 and .[1] <= $5 and .[2] <= $6)"
}

if [ "${2:-tcp}" = o2ib ]; then
    # glibc clears a buffer with `rep stosb`, which valgrind runs a byte at a time. On an emulated
    # CPU that takes minutes for eight of 1 MiB.
    export GLIBC_TUNABLES=glibc.cpu.x86_rep_stosb_threshold=0x7fffffff:glibc.cpu.x86_rep_movsb_threshold=0x7fffffff
    declare -A nodes
    for end in 7001-client 7002-server; do
        serve "${callgrind[@]}" --callgrind-out-file="$scratch/${end#*-}" lnet serve --networks "$networks" --pid "${end%-*}"
        nodes[${end#*-}]=$server
    done
    check costs write 64K 8 17000 10 1
    check costs write 1M 8 17000 10 1
    check costs read 64K 8 17000 10 1
    check costs read 1M 8 17000 10 1
else
    # The instructions are at most a quarter above those of CI's build, which has no link-time optimisation.
    check costs ping 1 1 8400 3.5 0.1
    check costs ping 1 256 3200 0.2 0.1
    check costs write 4K 256 9800 0.42 0.1
    check costs read 1M 8 10100 2.6 0.3
fi
finish
