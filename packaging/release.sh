#!/bin/bash
# Builds the release tarball, whose binary runs on glibc 2.28 (RHEL 8) and later.
#
#   pip install cargo-zigbuild ziglang
#   packaging/release.sh        # prints the tarball's path
#
# It builds for this host's architecture, and also needs git, jq and binutils.
set -euo pipefail
cd "$(dirname "$0")/.."

glibc=2.28

die() {
    echo "error: $*" >&2
    exit 1
}

# The binary may ask for no newer symbol, and for no library beyond glibc's own.
check_linkage() {
    local newest others
    newest=$(readelf --version-info "$1" | grep -oP 'Name: GLIBC_\K\S+' | sort -V | tail -1)
    printf '%s\n' "$newest" "$glibc" | sort -VC || die "$1 needs GLIBC_$newest, which is newer than $glibc"
    others=$(readelf --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' |
        sed -E '/^(lib(c|m|dl|rt|pthread|util)\.so|ld-linux|ld64)/d')
    [ -z "$others" ] || die "$1 needs libraries that a host may lack: $others"
    echo "the newest symbol version is GLIBC_$newest" >&2
}

# The notices that must go with the code that is linked in.
third_party_notices() {
    local name version directory licence
    echo "==== rdma-core's headers"
    sed -n '3,/^$/s|^// \?||p' lnd-o2ib/src/sys/bindings.rs
    cargo tree --locked --edges normal,no-proc-macro --prefix none | awk '!/\(\// { print $1, $2 }' | sort -u |
        while read -r name version; do
            IFS=$'\t' read -r directory licence < <(jq -r --arg name "$name" --arg version "${version#v}" '.packages[] |
                select(.name == $name and .version == $version) | [(.manifest_path | rtrimstr("Cargo.toml")), .license] | @tsv' <<<"$metadata")
            printf '\n==== %s %s: %s\n\n' "$name" "$version" "$licence"
            find "$directory" -type f -iregex '.*/\(licen[sc]e\|copying\|notice\)[^/]*' -print0 | sort -z | xargs -0r cat
        done
}

command -v cargo-zigbuild >/dev/null || die "cargo-zigbuild is missing; run: pip install cargo-zigbuild ziglang"
target=$(rustc --print host-tuple)
metadata=$(cargo metadata --locked --format-version 1 --filter-platform "$target")
build=$(jq -r .target_directory <<<"$metadata")
name=lnet-$(jq -r '.packages[] | select(.name == "lnet").version' <<<"$metadata")-$target

cargo zigbuild --locked --release --target "$target.$glibc" --config 'profile.release.strip="debuginfo"'
lnet=$build/$target/release/lnet
check_linkage "$lnet"

# The tree unpacks over /usr/local.
tree=$build/dist/$name
rm -rf "$tree"
install -D "$lnet" "$tree/bin/lnet"
"$lnet" man --directory "$tree/share/man/man1"
for place in bash:bash-completion/completions/lnet zsh:zsh/site-functions/_lnet fish:fish/vendor_completions.d/lnet.fish; do
    "$lnet" completions "${place%:*}" | install -D -m 644 /dev/stdin "$tree/share/${place#*:}"
done
mkdir -p "$tree/share/doc/lnet"
cp -r README.md LICENSE-* conf docs "$tree/share/doc/lnet"
third_party_notices >"$tree/share/doc/lnet/THIRD-PARTY-NOTICES"

cd "$build/dist"
tar --create --gzip --file "$name.tar.gz" --sort name --owner 0 --group 0 --numeric-owner --mode u=rwX,go=rX \
    --mtime "@${SOURCE_DATE_EPOCH:-$(git -C "$OLDPWD" log -1 --format=%ct)}" "$name"
sha256sum "$name.tar.gz" >"$name.tar.gz.sha256"
echo "$PWD/$name.tar.gz"
