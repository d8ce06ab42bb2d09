#!/bin/bash
# Upgrades a stripefs store one process at a time under load, to a build with a field added to a request and to a reply.
#
#   tests/upgrade.sh target/release/examples/stripefs
#
# Needs Debian's: jq
# shellcheck disable=SC2317,SC2030,SC2031 source=tests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/stripefs-lib.sh
. "$(dirname "$0")/stripefs-lib.sh"
# shellcheck source=tests/store.sh
. "$(dirname "$0")/store.sh"
[ $# = 1 ] || { sed -n '2,6s/^# \?//p' "$0" >&2; exit 2; }
use_stripefs "$1"
project=$(realpath "$(dirname "$0")/..")

# The next build prints the new fields as they arrive. It is linked to the libraries that the tests have built.
the_next_build_compiles() {
    local libraries
    cp -r "$project/examples/stripefs" "$scratch/source"
    cd "$scratch/source"
    sed -i -E 's/^pub\(crate\) struct (Write|Stored) \{$/& #[serde(default)] pub(crate) build: u8,/' protocol.rs
    sed -i -E 's/Write \{ id:/Write { build: 2, id:/; s/^ *ensure!\(stored.copies/println!("reply {}", stored.build); &/' client.rs
    sed -i -E 's/Stored \{ copies:/Stored { build: 2, copies:/; s/^ *let mut relay/println!("request {}", request.build); &/' objects.rs
    mapfile -t libraries < <(cd "$project" && cargo test --locked --workspace --no-run --message-format json | jq -r '
        select(.target.kind == ["lib"] and (.profile.test | not) and (.target.name | IN("anyhow", "clap", "crc32fast", "futures_util",
            "lnet", "serde", "serde_json", "tempfile", "tokio", "tracing", "tracing_subscriber", "uuid")))
        | "--extern=\(.target.name)=\(.filenames[0])", "-Ldependency=\(.filenames[0] | sub("/[^/]*$"; ""))"' | sort -u -t= -k1,2)
    mkdir "$scratch/next"
    rustc --edition 2024 --crate-name stripefs -o "$scratch/next/stripefs" "${libraries[@]}" main.rs
}

# round_trips NAME: until it is stopped, and any failure or warning lands in `errors`.
round_trips() {
    until [ -e stop ]; do
        { stripefs put sample "$1" >>printed && stripefs get "$1" "$1" && cmp sample "$1"; } 2>>errors || echo "$1 failed" >>errors
        echo "$1" >>acknowledged
    done
}

has_done_more() {
    [ "$(grep -c "$1" acknowledged)" -ge "$2" ]
}

both_builds_go_on() {
    local name
    for name in old new; do within 240 has_done_more "$name" $(($(grep -c "$name" acknowledged) + 3)); done
}

no_call_fails_during_an_upgrade() {
    local index clients=()
    touch acknowledged
    for index in 1 2; do
        round_trips "old$index" &
        clients+=($!) started+=($!)
        PATH=$scratch/next:$PATH round_trips "new$index" &
        clients+=($!) started+=($!)
    done
    for index in 1 0 2 3; do
        both_builds_go_on
        server=${pids[index]}
        stop_server
        PATH=$scratch/next:$PATH start_server "$index"
        ln "$scratch/serve" "log$index"
    done
    both_builds_go_on
    touch stop
    wait "${clients[@]}"
    cat errors
    [ ! -s errors ]
    # Each field has arrived from both builds: as its default from the old one.
    [ "$(cat printed log? | grep -E '^(request|reply) ' | sort -u | paste -sd,)" = 'reply 0,reply 2,request 0,request 2' ]
}

check the_next_build_compiles
check in_new_store no_call_fails_during_an_upgrade
finish
