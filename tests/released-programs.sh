#!/bin/bash
# Builds and runs the last release's documented programs against this tree.
#
#   tests/released-programs.sh
#
# They are its README's example, stripefs with its tests, and the examples in the rustdoc of all that `lnet` exports.
# Its example driver is left out, since CHANGELOG.md tells how drivers have to change. Needs Debian's: jq
set -euo pipefail
cd "$(dirname "$0")/.."

old=$(mktemp -d)
trap 'rm -rf "$old"' EXIT
git archive "$(cat .ci/released)" | tar -C "$old" --extract

# The libraries that the workspace's tests have built. A crate of its own would compile them all again.
mapfile -t libraries < <(cargo test --locked --workspace --no-run --message-format json | jq -r '
    select(.target.kind == ["lib"] and (.profile.test | not) and (.target.name | test("^(lnet|lnd_)") or IN("anyhow", "bytes", "clap",
        "crc32fast", "futures_util", "serde", "serde_json", "tempfile", "tokio", "tracing", "tracing_subscriber", "uuid")))
    | "--extern=\(.target.name)=\(.filenames[0])", "-Ldependency=\(.filenames[0] | sub("/[^/]*$"; ""))"' | sort -u -t= -k1,2)
options=(--edition 2024 "${libraries[@]}")

cd "$old"
awk 'inside && $0 == "```" { exit } inside; $0 == "```rust" { inside = 1 }' README.md >readme.rs
rustc "${options[@]}" readme.rs
timeout 60 ./readme

rustc "${options[@]}" --test --crate-name stripefs examples/stripefs/main.rs
./stripefs --quiet

find src/*.rs lnet-{core,config,rpc}/src lnd-{tcp,o2ib}/src -name '*.rs' -print0 | sort -z |
    xargs -0 sed -nE 's|^ *//[/!] ?||p' | awk '/^```/ { inside = !inside; print; if (!inside) print ""; next } inside' >examples.md
echo '#![doc = include_str!("examples.md")]' >examples.rs
rustdoc "${options[@]}" --test --test-args=--quiet examples.rs | tee results
grep -q '^test result: ok. [1-9]' results
