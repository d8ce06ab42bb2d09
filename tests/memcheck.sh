#!/bin/bash
# The tests that reach the unsafe code of lnet-core, lnd-tcp and lnd-shm, under valgrind's memcheck.
#
#   tests/memcheck.sh
#
# It uses the binaries of `cargo test --workspace`. Leaks do not count: one test forgets an operation.
# Needs Debian's: jq valgrind
set -euo pipefail
cd "$(dirname "$0")/.."

built=$(cargo test --locked --workspace --no-run --message-format json)

# check SOURCE [FILTER...]
check() {
    local binary output
    binary=$(jq -r --arg source "/$1" \
        'select(.profile.test and (.target.src_path | endswith($source))).executable' <<<"$built")
    # A filter that matches nothing must not pass.
    if output=$(valgrind --quiet --error-exitcode=99 --fair-sched=yes "$binary" --test-threads=1 "${@:2}" 2>&1) &&
        grep -q '^test result: ok. [1-9]' <<<"$output"; then
        echo "$1: $(grep -o '[0-9]* passed' <<<"$output")"
    else
        echo "$output"
        return 1
    fi
}

check lnet-core/src/lib.rs buffer::
check lnet-core/tests/buffers.rs
check lnet-core/tests/matching.rs offset
check lnd-tcp/tests/wire/main.rs a_kernels_ping a_zero_copy_cookie a_peer_that_resets_the_connection_frees
check lnd-tcp/tests/conformance.rs on_the_callers_thread
check lnd-shm/tests/conformance.rs on_one_thread
