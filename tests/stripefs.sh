#!/bin/bash
# examples/stripefs as separate processes, on loopback.
#
#   tests/stripefs.sh target/release/examples/stripefs [MIB]
#
# MIB is the size of the large file, 192 unless given; it takes four times that in $TMPDIR.
# Needs Debian's: strace time
# shellcheck disable=SC2317,SC2030,SC2031 source=tests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/stripefs-lib.sh
. "$(dirname "$0")/stripefs-lib.sh"
# shellcheck source=tests/store.sh
. "$(dirname "$0")/store.sh"
[ $# -ge 1 ] || { sed -n '2,7s/^# \?//p' "$0" >&2; exit 2; }
use_stripefs "$1"
large_mib=${2:-192}

the_commands_work() {
    local size
    for size in 0 1 1048576 1048577; do
        head -c "$size" sample >part
        stripefs put part "é $size"
        comes_back "é $size" part
        stripefs stat "é $size" | grep -x "size: $size"
    done
    [ "$(stripefs ls | paste -sd,)" = 'é 0,é 1,é 1048576,é 1048577' ]
    stripefs put sample 'é 1'
    comes_back 'é 1' sample
    stripefs ls | xargs -d '\n' -n 1 stripefs rm
    [ -z "$(stripefs ls; find disk*/*/{data,partial} -mindepth 1)" ]
}

mistakes_are_named() {
    stripefs put sample file
    fails 1 60 'cannot get "absent": No such file' stripefs get absent copy
    fails 1 60 'cannot remove "absent": No such file' stripefs rm absent
    fails 1 60 'cannot put "absent": No such file' stripefs put absent name
    fails 1 60 'cannot be a name' stripefs put sample ../outside
    mkfifo pipe
    fails 1 60 'not a regular file' stripefs put pipe name
    fails 1 60 'not a regular file' stripefs get file pipe
    kill_server 0
    fails 1 60 "nobody listens.*$port" stripefs ls
    fails 1 60 'another server is using it' stripefs serve-objects --port "$port" --directory disk1
    fails 1 60 'cannot serve absent: No such file' stripefs serve-objects --port "$port" --directory absent
    fails 1 60 '3 replicas need as many' stripefs serve-metadata --port "$port" --directory disk0 --replicas 3 --objects 127.0.0.1:1
    fails 1 60 'named twice' stripefs serve-metadata --port "$port" --directory disk0 --objects 127.0.0.1:1,127.0.0.1:1
    start_server 0
    comes_back file sample
}

a_large_file_takes_little_memory() {
    local index peak
    head -c "${large_mib}M" /dev/urandom >large
    command time -f '%M KiB in %e s' -o put.peak stripefs put large large
    comes_back large large env time -f '%M KiB in %e s' -o get.peak
    for index in 1 2 3; do has_stripes "disk$index" $((large_mib / 3 * 2)); done
    for peak in put get; do
        echo "      $peak of $large_mib MiB: the client's peak was $(<$peak.peak)" >&3
        [ "$(cut -d' ' -f1 $peak.peak)" -lt $((128 * 1024)) ]
    done
}

# overwrite FILE OFFSET TEXT
overwrite() {
    printf %s "$3" | dd of="$1" bs=1 seek="$2" conv=notrunc status=none
}

damage_is_found() {
    local stripe copies others
    stripefs put sample file
    copies=(disk*/stripefs-objects/data/*/1) others=(disk*/stripefs-objects/data/*/2)
    [ "${#copies[@]}" = 2 ]
    cp "${copies[0]}" intact
    for stripe in "${copies[@]}"; do
        cp "${others[0]}" "$stripe"
        comes_back file sample 2>>warnings
        cp intact "$stripe"
    done
    grep 'another copy was read in place of stripe 1 from' warnings
    rm "${copies[0]}"
    cp "${others[0]}" "$stripe"
    fails 1 60 'stripe 1 from .* is not what was stored' stripefs get file copy
    overwrite "$stripe" 5000 'sixteen new bytes'
    fails 1 60 'stripe 1 on .* is damaged' stripefs get file copy
    overwrite "$stripe" 8 $'\2'
    fails 1 60 'has format 2' stripefs get file copy
    [ -z "$(find . -maxdepth 1 -name copy -o -name '.tmp*')" ]
    overwrite disk0/stripefs-metadata/data/file 20 '!'
    fails 1 60 'is damaged' stripefs stat file
    stripefs rm file
}

# trace SERVER OPTION...: attaches strace to it, and sets $tracer.
trace() {
    rm -f attached
    strace -f -y -o trace -p "${pids[$1]}" "${@:2}" 2>attached &
    tracer=$!
    started+=("$tracer")
    within 240 grep -qs attached attached
}

untrace() {
    kill "$tracer"
    wait "$tracer" || true
}

# A killed process loses nothing that it has written, so this watches the system calls instead.
only_durable_writes_are_acknowledged() {
    local index expected=('partial rename data' 'partial rename directory data')
    head -c 3M sample >three
    # With one copy each server gets one stripe, so its system calls are those of one write.
    kill_server 0
    start_server 0 --replicas 1
    for index in 0 1; do
        trace "$index" -e trace=fsync,/^rename
        stripefs put three kept
        untrace
        cat trace
        [ "$(sed -nE 's/.* (rename)[a-z2]*\(.*/\1/p; s|.*fsync.*/(partial)/.*|\1|p; s|.*fsync.*/(data)>.*|\1|p
            s|.*fsync.*/data/.*|directory|p' trace | xargs)" = "${expected[index]}" ]

        # The last of those calls fails.
        trace "$index" -e inject=fsync:error=EIO -P "$(realpath disk"$index"/*/data)"
        fails 1 60 'Input/output error' stripefs put three other
        untrace
    done
}

# The file has one stripe, and its chain starts at any server.
a_failed_disk_fails_the_put_wherever_it_is_in_the_chain() {
    local try
    kill_server 0
    start_server 0 --replicas 3
    head -c 1000 sample >small
    trace 1 -e inject=fsync:error=EIO -P "$(realpath disk1/*/data)"
    for try in $(seq 12); do fails 1 60 'Input/output error' stripefs put small "$try"; done
    untrace
    [ -z "$(stripefs ls)" ]
}

a_server_killed_during_a_put_is_named_and_damages_nothing() {
    stripefs put sample file
    truncate -s 16G endless
    { within 240 has_stripes disk2 5 || true; kill -9 "${pids[2]}"; } &
    fails 1 180 "stripe [0-9]+ on [^ ]*( and [^ ]*)?: .*$((port + 2))" stripefs put endless file
    wait "${pids[2]}" || true
    start_server 2
    comes_back file sample
    [ -z "$(ls -A disk2/stripefs-objects/partial)" ]
}

every_acknowledged_file_survives_kills() {
    local index name writers=()
    touch acknowledged
    for name in a b; do
        put_until_stopped "$name" &
        writers+=($!) started+=($!)
    done
    for index in 1 2 3 0 1 2 3 0; do
        within 240 has_acknowledged $(($(wc -l <acknowledged) + 2))
        kill_server "$index"
        start_server "$index"
    done
    touch stop
    wait "${writers[@]}"
    cat errors
    # A put that failed may have left its name, but only on a whole file.
    for name in $({ stripefs ls; cat acknowledged; } | sort -u); do comes_back "$name" sample; done
}

# Every file has four stripes, so its chains cross. The server stays dead, and its disk is lost.
losing_a_server_under_load_loses_no_file() {
    local replicas=$1 name writers=() readers=()
    kill_server 0
    start_server 0 --replicas "$replicas"
    touch acknowledged
    for name in a b c d e f; do
        put_until_stopped "$name" &
        writers+=($!) started+=($!)
    done
    within 240 has_acknowledged 12
    [ ! -s errors ]
    kill_server 2
    rm -r disk2
    unset 'pids[2]'
    touch stop
    wait "${writers[@]}"
    for name in $({ stripefs ls; cat acknowledged; } | sort -u); do
        comes_back "$name" sample &
        readers+=($!)
    done
    for name in "${readers[@]}"; do wait "$name"; done
}

# The archive holds the four directories of a store that the released stripefs wrote on these ports.
a_released_store_opens_whole() {
    local index pids=() port=12990 name
    export STRIPEFS_METADATA=127.0.0.1:$port
    mkdir "$scratch/released"
    tar -C "$scratch/released" -xf "$stores/released.tar.xz"
    cd "$scratch/released"
    for index in 0 1 2 3; do start_server "$index"; done
    [ "$(stripefs ls | paste -sd,)" = 'empty,four stripes,é' ]
    for name in empty 'four stripes' é; do
        stripefs get "$name" "$name"
        stripefs stat "$name" | grep -x 'replicas: 1'
    done
    sha256sum --check "$stores/released.sha256"
    stripefs put 'four stripes' 'four stripes'
    stripefs stat 'four stripes' | grep -x 'replicas: 2'
    comes_back 'four stripes' 'four stripes'
}

stores=$(realpath "$(dirname "$0")/stores")
exec 3>&1
for test in the_commands_work mistakes_are_named a_large_file_takes_little_memory damage_is_found \
    only_durable_writes_are_acknowledged a_failed_disk_fails_the_put_wherever_it_is_in_the_chain \
    a_server_killed_during_a_put_is_named_and_damages_nothing every_acknowledged_file_survives_kills; do
    check in_new_store "$test"
done
for replicas in 2 3; do check in_new_store losing_a_server_under_load_loses_no_file "$replicas"; done
check a_released_store_opens_whole
finish
