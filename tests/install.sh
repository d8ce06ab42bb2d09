#!/bin/bash
# Installs and embeds the project from outside the checkout, as its users do.
#
#   tests/install.sh [--quick]
#
# With --quick it builds without optimisation, with the locked dependencies, in the checkout's own
# target directory. Without, it builds in release from nothing, with the newest dependencies.
# The compiler yields to other tests, but the programs that it builds have timeouts, so they do not.
# shellcheck disable=SC2317 source=tests/lib.sh
. "$(dirname "$0")/lib.sh"
checkout=$(realpath "$(dirname "$0")/..")
repository=$scratch/lnet-snapshot-$$

case ${1:-} in
    --quick) quick=1 install=(--debug --locked) CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target} ;;
    '') quick='' install=() CARGO_TARGET_DIR=$scratch/target ;;
    *) sed -n '2,7s/^# \?//p' "$0" >&2; exit 2 ;;
esac
# These sources are at new paths on every run, so incremental caches would only pile up.
export CARGO_TARGET_DIR CARGO_INCREMENTAL=0

clean_up() {
    rm -rf "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/lnet-snapshot-$$-*
}

# A repository of the tracked files as they are now, whatever is checked out or committed.
snapshot() {
    git init --quiet "$repository"
    git -C "$checkout" ls-files -z | tar -C "$checkout" --null --files-from - --create | tar -C "$repository" --extract --touch
    git -C "$repository" add --all
    git -C "$repository" -c user.name=test -c user.email=test@localhost commit --quiet --message snapshot
}

runs_the_selftest() {
    json "$1/bin/lnet" selftest --networks 'tcp(lo)' --duration 200ms --timeout 60s
    all_clean
}

installs_from_git() {
    nice -n 19 cargo install "${install[@]}" --root "$scratch/from-git" --git "file://$repository" lnet
    runs_the_selftest "$scratch/from-git"
}

installs_from_packages() {
    local crate packages=()
    cd "$repository"
    for crate in $(cargo metadata --no-deps --format-version 1 | jq -r '.packages[] | select(.publish != []).name'); do
        packages+=(--package "$crate")
    done
    cargo package --locked --no-verify --target-dir "$scratch/packed" "${packages[@]}"

    # The archives stand in for the registry, and nothing else of the repository is used.
    mkdir -p "$scratch/unpacked/.cargo"
    cd "$scratch/unpacked"
    echo '[patch.crates-io]' >.cargo/config.toml
    for crate in "$scratch"/packed/package/*.crate; do
        tar --extract --touch --file "$crate"
        crate=$(basename "$crate" .crate)
        ls "$crate"/{LICENSE-MIT,LICENSE-APACHE,README.md}
        [ "${crate%-*}" = lnet ] || echo "${crate%-*}.path = '$crate'" >>.cargo/config.toml
    done
    cd lnet-[0-9]*
    cargo update --workspace
    nice -n 19 cargo install "${install[@]}" --root "$scratch/from-packages" --path .
    runs_the_selftest "$scratch/from-packages"
}

# readme_block LANGUAGE: the README's first block of code in that language.
readme_block() {
    awk -v fence='```'"$1" 'inside && $0 == "```" { exit } inside; $0 == fence { inside = 1 }' "$repository/README.md"
}

a_new_crate_runs_the_readme_example() {
    cargo new --quiet --vcs none "$scratch/embedder"
    cd "$scratch/embedder"
    readme_block rust >src/main.rs
    [ "$(wc -l <src/main.rs)" -le 40 ]
    readme_block toml | sed -E "/^\[dependencies\]/d; s|git = \"[^\"]*\"|git = \"file://$repository\"|" >>Cargo.toml
    [ -z "$quick" ] || cp "$repository/Cargo.lock" .
    nice -n 19 cargo build
    timeout 60 cargo run
    cargo tree --prefix none >"$scratch/tree"
    grep "^lnet v.*(file://$repository" "$scratch/tree"
    if grep -E '^(clap|indicatif|console|tracing-subscriber|lnet-(cli|doctor|launch|report|results|server|setup|survey))' "$scratch/tree"; then false; fi
}

cd "$scratch" || exit
check snapshot
check installs_from_git
check installs_from_packages
check a_new_crate_runs_the_readme_example
finish
