#!/bin/bash
# Checks that the published crates still offer the API of an earlier commit.
#
#   tests/semver.sh [COMMIT]        # by default the last release, which .ci/released names
#
# It compares what rustdoc lists, which finds a lost item, member or trait implementation.
# tests/released-programs.sh finds a changed signature.
# The items whose names start with a line of .ci/removed are gone on purpose, and CHANGELOG.md has their upgrade steps.
set -euo pipefail
cd "$(dirname "$0")/.."

baseline=${1:-$(cat .ci/released)}
build=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export LC_ALL=C

published_crates() {
    cargo metadata --no-deps --format-version 1 --manifest-path "$1/Cargo.toml" |
        jq -r '.packages[] | select(.publish != []).name' | sort
}

# public_items TREE: each page of its documentation, and the members on it.
public_items() {
    local pages=$build/semver/doc page
    rm -rf "$pages"
    cargo doc --quiet --no-deps --all-features --manifest-path "$1/Cargo.toml" --target-dir "$build/semver" "${packages[@]}"
    cd "$pages"
    # Redirects stand at private paths, and blanket implementations come and go with dependencies.
    grep -rL --include '*.html' 'http-equiv="refresh"' "${crates[@]//-/_}" | while read -r page; do
        echo "$page"
        sed 's/id="\(deref-methods\|blanket-implementations\|implementors\).*/\n\x04/' "$page" | sed '/^\x04/,$d' |
            grep -oP 'id="\K((method|tymethod|variant|structfield|associated\w+|reexport)\.[^"-]+|impl-[^"]+-for-[^"]+)' |
            sed "s|^|$page#|" || true
    done | sort -u
}

git cat-file -e "$baseline^{commit}" 2>/dev/null || { echo "error: this clone has no commit $baseline" >&2; exit 2; }

old=$(mktemp -d)
trap 'rm -rf "$old"' EXIT
git archive "$baseline" | tar -C "$old" --extract --touch
mapfile -t crates < <(published_crates "$old")
packages=("${crates[@]/#/--package=}")

(public_items "$old") >"$old/before"
# Cargo would take the two trees for one, and this one's pages for fresh.
cargo clean --quiet --target-dir "$build/semver" "${packages[@]}"
(public_items .) >"$old/after"
if comm -23 "$old/before" "$old/after" | grep -vf <(sed "s/^/^/" .ci/removed) | sed 's/^/lost: /' | grep .; then exit 1; fi
echo "all $(wc -l <"$old/before") items of $baseline remain, but for those in .ci/removed"
