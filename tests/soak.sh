#!/bin/bash
# Checked traffic between long-lived nodes, under random kills, freezes, partitions and rail faults.
#
#   sudo tests/soak.sh [--o2ib] [--seconds N] [--seed N] [--logs DIR] [--plant] [BUILD]
#
#   --o2ib      in the RDMA lab, and not on tcp between namespaces
#   --seconds   how long the faults go on: 1800, or 300 on o2ib
#   --seed      picks the faults and their order; random unless given
#   --logs      an empty or new folder to keep the logs in. Those of a failed run are always kept
#   --plant     plants a defect for each check but that for crashes, and passes only if all are found
#   BUILD       holds `lnet` and `examples/soak`. Without it they are built
#
# Needs Debian's: iproute2 jq nftables procps python3, and for o2ib what tests/rdma-lab does
# shellcheck disable=SC2317 source=tests/lib.sh
here=$(dirname "$(realpath "$0")")
driver=tcp seconds='' seed=$RANDOM logs='' plant=() build=''

usage() {
    sed -n '2,13s/^# \?//p' "$0" >&2
    exit 2
}

while [ $# -gt 0 ]; do
    case $1 in
    --o2ib) driver=o2ib ;;
    --plant) plant=(--plant) ;;
    --seconds | --seed | --logs) [ $# -ge 2 ] || usage; printf -v "${1#--}" %s "$2"; shift ;;
    -*) usage ;;
    *) build=$1 ;;
    esac
    shift
done
[ -n "$seconds" ] || seconds=$([ $driver = tcp ] && echo 1800 || echo 300)
[[ $seconds =~ ^[1-9][0-9]+$ && $seed =~ ^[0-9]{1,9}$ ]] || { echo "error: give a number as the seed, and 10 seconds or more" >&2; exit 2; }
[ $driver = o2ib ] || [ $UID = 0 ] || { echo "error: making namespaces needs root" >&2; exit 2; }
if [ -z "$build" ]; then
    cargo build --locked --release --manifest-path "$here/../Cargo.toml" --bins --example soak || exit 2
    build=${CARGO_TARGET_DIR:-$here/../target}/release
fi

# Runs the soak, which calls this script again, and judges its logs.
judge_a_run() {
    local keep=$logs run=("$0" --seconds "$seconds" --seed "$seed" "${plant[@]}" "$build")
    logs=${logs:-$(mktemp -d -t lnet-soak.XXXXXX)}
    mkdir -p "$logs" || exit 2
    [ -z "$(ls "$logs")" ] || { echo "error: $logs is not empty" >&2; exit 2; }
    echo "soak on $driver for $seconds s, with seed $seed; the logs are in $logs"
    if [ $driver = o2ib ]; then
        "$here/rdma-lab" -t $((seconds + 900)) -o "$logs" "${run[@]}" --o2ib
    else
        LAB=$logs NODE=1 "${run[@]}"
    fi || exit
    python3 "$here/soak/judge.py" "$logs" "${plant[@]}" || exit
    [ -n "$keep" ] || rm -r "$logs"
}
[ -n "${NODE:-}" ] || { judge_a_run; exit; }

. "$here/lib.sh"
# shellcheck source=tests/soak/cluster.sh
. "$here/soak/cluster.sh"

# note KEY VALUE: a line of the schedule. The value is JSON.
note() {
    echo "{\"time\": $EPOCHREALTIME, \"$1\": $2}" >>"$LAB/schedule.json"
}

# pause LEAST MOST: a random time, in tenths of a second.
pause() {
    local tenths=$(($1 + RANDOM % ($2 - $1 + 1)))
    sleep "$((tenths / 10)).$((tenths % 10))"
}

# client_says FILTER: of its last whole sample.
client_says() {
    sleep 0.4
    tail -n 20 "$LAB/client.json" | jq -Rne "[inputs | fromjson? | select(.lanes)] | last | $1" >/dev/null
}

# Every lane of the client must succeed in an operation that begins from now on.
recover() {
    local since=$EPOCHREALTIME limit=$patience
    [ ${#plant[@]} = 0 ] || [ "$1" = start ] || limit=1
    within "$limit" client_says ".lanes // [{}] | all(.works_since > $since)" >/dev/null ||
        { note stuck "\"some operations still failed $limit s after $1\""; return 1; }
    note recovered "$since"
}

# One to three faults that overlap. Most are brief, and some outlast the operations' timeout.
episode() {
    local fault repairs left count=$((1 + RANDOM % 3)) longest=$((RANDOM % 4 ? 30 : timeout * 25))
    local -A active=()
    for ((; count > 0; count--)); do
        fault=${faults[RANDOM % ${#faults[@]}]}
        # Two faults of one process or interface would undo each other.
        [ -z "${active[${fault#* }]:-}" ] || continue
        active[${fault#* }]=$fault
        note fault "\"$fault\""
        # shellcheck disable=SC2086
        inflict $fault
        pause 0 5
    done
    left=$((end > SECONDS ? (end - SECONDS) * 10 : 0))
    pause 0 $((longest < left ? longest : left))
    # A server does not start on an interface that is down, and a frozen one keeps its device.
    mapfile -t repairs < <(printf '%s\n' "${active[@]}" | sed -E 's/^freeze/1 &/; t; s/^link_down/2 &/; t; s/^/3 /' | sort | cut -c3-)
    for fault in "${repairs[@]}"; do
        # shellcheck disable=SC2086
        mend $fault
        note repair "\"$fault\""
        pause 0 3
    done
}

soak() {
    local name
    set -e
    make_hosts
    for name in "${processes[@]}"; do launch "$name"; done
    recover start || return 0
    RANDOM=$seed end=$((SECONDS + seconds))
    note began "\"$driver\""
    while [ "$SECONDS" -lt "$end" ]; do
        episode
        if ((RANDOM % 4)); then pause 0 20; elif [ ${#plant[@]} = 0 ]; then recover "a repair" || break; fi
    done
    note ended "$seed"
    [ ${#plant[@]} = 0 ] || corrupt
    if recover "the last repair"; then
        { rails_carry && routers_carry; } >/dev/null || note stuck '"a rail or a router stayed unused after the last repair"'
    fi
    inflict kill visitor
    signal client USR1
    # A peer that died behind a fault is only found by keepalive.
    within $((${#plant[@]} ? 0 : 120)) is_at_rest >/dev/null || true
    note finished true
}

is_at_rest() {
    sleep 1
    python3 "$here/soak/judge.py" "$LAB" --at-rest
}

direct soak
# The shell would list each process as it kills it.
exec 2>/dev/null
