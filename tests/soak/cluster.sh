# shellcheck shell=bash disable=SC2034,SC2154
# The processes of the soak, and their faults. The driver's own file has the hosts and the network's
# faults. Source lib.sh first, with $driver, $build, $seed, $plant and $LAB set.
#
#   client, visitor     long-lived and short-lived clients
#   near, near_victim   servers on the clients' two rails: one lives long, and one is killed
#   far, far_victim     the same, beyond the routers
#   serve               a long-lived `lnet serve` beside them, which `watcher` measures
#   router, standby     a long-lived router, and on tcp an `lnet serve` that routes and is killed

use_lnet "$build/lnet"
install -m 755 "$build/examples/soak" "$scratch/soak"
# With its default, a threshold that rises, glibc would keep freed buffers resident.
export MALLOC_MMAP_THRESHOLD_=131072

declare -A pids host_of
processes=(router near near_victim far far_victim serve watcher client visitor)
faults=(kill\ {near_victim,far_victim,visitor}{,,} freeze\ {near,near_victim,far,serve,router,client,visitor})
# shellcheck source=tests/soak/tcp.sh
. "$(dirname "${BASH_SOURCE[0]}")/$driver.sh"

launch() {
    local load=(soak load --timeout "$timeout" --peer "7000-$near" --peer "7003-$far")
    case $1 in
    near) set -- "$1" soak serve 7000 "${plant[@]}" ;;
    near_victim) set -- "$1" soak serve 7001 ;;
    serve) set -- "$1" lnet serve --pid 7002 ;;
    watcher) set -- "$1" soak watch "$(<"$LAB/serve.pid")" ;;
    far) set -- "$1" soak serve 7003 ;;
    far_victim) set -- "$1" soak serve 7004 ;;
    router) set -- "$1" soak serve 12345 ;;
    standby) set -- "$1" lnet serve --pid 12345 ;;
    visitor) set -- "$1" "${load[@]}" --rest "$visitor_rest" --seed "$RANDOM" --selftest "7002-$near" ;;
    client)
        set -- "$1" "${load[@]}" --rest "$rest" --seed "$seed" "${plant[@]}" --peer "7001-$near" \
            --peer "7004-$far" --selftest="700"{0,1}"-$near" --selftest "7003-$far" \
            --visit "7000-$near" --visit "7003-$far"
        ;;
    esac
    beside "$1" spawn "$@"
}

# spawn NAME COMMAND...: starts it on its host, and waits until it is ready.
spawn() {
    local log=$LAB/$1 prefix starts
    touch "$log".{json,log}
    starts=$(readies "$1")
    enter "${host_of[$1]}"
    LNET_CONFIG=$scratch/${host_of[$1]}.conf "${prefix[@]}" "${@:2}" >>"$log.json" 2>>"$log.log" </dev/null &
    pids[$1]=$!
    started=("${pids[@]}")
    echo $! >"$log.pid"
    [ "$1" = watcher ] || within 60 has_restarted "$1" "$starts" || { tail "$log.log"; return 1; }
}

readies() {
    cat "$LAB/$1".{json,log} | grep -c '^ready' || true
}

has_restarted() {
    [ "$(readies "$1")" -gt "$2" ]
}

# signal NAME SIGNAL: fails if the process has ended by itself.
signal() {
    beside "$1" send "$@"
}

send() {
    kill -s "$2" "${pids[$1]}" || { echo "$1 has ended:"; tail "$LAB/$1.log"; return 1; }
    [ "$2" != STOP ] || within 30 has_stopped "${pids[$1]}" || return
    [ "$2" != KILL ] || { wait "${pids[$1]}" || true; unset "pids[$1]"; started=("${pids[@]}"); } 2>/dev/null
}

# A process's threads run on until one of them has taken the signal.
has_stopped() {
    ! grep -h '^State:' "/proc/$1"/task/*/status | grep -qv stopped
}

# inflict KIND SUBJECT...
inflict() {
    case $1 in
    kill) signal "$2" KILL ;;
    freeze) signal "$2" STOP ;;
    *) break_network "$@" ;;
    esac
}

mend() {
    case $1 in
    kill) launch "$2" ;;
    freeze) signal "$2" CONT ;;
    *) mend_network "$@" ;;
    esac
}
