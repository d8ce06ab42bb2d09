# shellcheck shell=bash disable=SC2154,SC2034
# A stripefs store of four processes on loopback, and a load for it. Source it after lib.sh.

# Below the ports that the kernel hands out.
port=$((13000 + RANDOM % 4000 * 4))
export STRIPEFS_METADATA=127.0.0.1:$port
unset LNET_CONFIG

# start_server INDEX [OPTION...]: server 0 keeps the metadata, and servers 1 to 3 the objects.
start_server() {
    local role=(serve-objects)
    [ "$1" != 0 ] || role=(serve-metadata --objects "$(seq -s, -f 127.0.0.1:%g $((port + 1)) $((port + 3)))")
    mkdir -p "disk$1"
    serve stripefs "${role[@]}" --port $((port + $1)) --directory "disk$1" "${@:2}"
    pids[$1]=$server
}

kill_server() {
    kill -9 "${pids[$1]}"
    wait "${pids[$1]}" || true
}

# in_new_store TEST [ARG]: runs it in an empty directory with an empty store, and a file of four stripes.
in_new_store() {
    local index pids=()
    mkdir "$scratch/$1"
    cd "$scratch/$1"
    for index in 0 1 2 3; do start_server "$index"; done
    head -c $((3 * 1048576 + 5)) /dev/urandom >sample
    "$@"
    for server in "${pids[@]}"; do stop_server; done
    rm -r "$PWD"
}

put_until_stopped() {
    local name=0
    until [ -e stop ]; do
        name=$((name + 1))
        if stripefs put sample "$1-$name" 2>>errors; then echo "$1-$name" >>acknowledged; fi
    done
}

has_acknowledged() {
    [ "$(wc -l <acknowledged)" -ge "$1" ]
}
