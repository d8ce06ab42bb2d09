#!/bin/bash
# Which processes on one host share memory, seen on stripefs's client and one of its servers.
#
#   tests/shm.sh target/release/examples/stripefs
#
# It needs root, to run processes as two users.
# shellcheck disable=SC2317,SC2030,SC2031 source=tests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/stripefs-lib.sh
. "$(dirname "$0")/stripefs-lib.sh"
[ $# = 1 ] || { sed -n '2,6s/^# \?//p' "$0" >&2; exit 2; }
use_stripefs "$1"
port=$((13000 + RANDOM % 4000 * 4))
export STRIPEFS_METADATA=127.0.0.1:$port
unset LNET_CONFIG

# with SETTINGS: a config with these lines under [lnet], split at commas.
with() {
    local file
    file=$(mktemp "$scratch/XXXXXX.toml")
    printf 'version = 1\n[lnet]\nnetworks = "tcp(lo)"\n%s\n' "${1//,/$'\n'}" >"$file"
    chmod 644 "$file"
    echo "--config=$file"
}

# start_a_put SERVER_SETTINGS CLIENT_SETTINGS [CLIENT_PREFIX...]: the servers are an ordinary user's.
start_a_put() {
    cd "$(mktemp -d "$scratch/XXXXXX")"
    mkdir objects metadata
    chown 65534 . objects metadata
    chmod 755 .
    serve "${user[@]}" stripefs "$(with "$1")" serve-metadata --objects "127.0.0.1:$((port + 1))" --port "$port" --directory metadata
    serve "${user[@]}" stripefs "$(with "$1")" serve-objects --port $((port + 1)) --directory objects
    truncate -s 16G endless
    "${@:3}" stripefs "$(with "$2")" put endless file &
    client=$!
    started+=("$client")
    within 60 has_stripes objects 1
}

shares() {
    grep -q memfd:lnet-shm "/proc/$1/maps"
}

shares_nothing() {
    ! shares "$1"
}

stripes() {
    find objects -path '*/data/*' -type f | wc -l
}

stop_all() {
    kill -9 "${started[@]}" 2>/dev/null || true
    wait || true
    rm -r "$PWD"
}

# A client that is killed costs the server its mapping, and leaves no name behind.
uses_it() {
    local files
    files=$(ls -A /dev/shm)
    start_a_put "$@"
    within 60 shares "$client"
    within 60 has_stripes objects $(($(stripes) + 8))
    shares "$server"
    kill -9 "$client"
    within 60 shares_nothing "$server"
    stop_all
    [ "$(ls -A /dev/shm)" = "$files" ]
    within 60 eval "! grep -q 'lnet-shm.*-$((port + 1))-' /proc/net/unix"
}

uses_the_network() {
    start_a_put "$@"
    sleep 0.7
    within 60 has_stripes objects $(($(stripes) + 8))
    kill -0 "$client"
    shares_nothing "$client"
    shares_nothing "$server"
    stop_all
}

# No capabilities, no /dev/shm and no locked memory.
# shellcheck disable=SC2016
contained=(unshare --mount --ipc sh -c 'mount -t tmpfs -o ro none /dev/shm && exec "$@"' -
    prlimit --memlock=0 setpriv --reuid 65534 --regid 65534 --clear-groups --no-new-privs --bounding-set -all)

check uses_it '' '' "${user[@]}"
check uses_it '' '' "${contained[@]}"
check uses_the_network shm=false '' "${user[@]}"
check uses_the_network '' shm=false "${user[@]}"
check uses_the_network '' ''
check uses_the_network shm_other_users=true ''
check uses_the_network '' shm_other_users=true
check uses_it shm_other_users=true shm_other_users=true
check uses_the_network 'shm_other_users=true,accept="secure"' shm_other_users=true
finish
