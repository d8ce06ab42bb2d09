#!/bin/bash
# Kernel lnetctl as the judge of our YAML, and ours as a reader of its.
#
#   LUSTRE_BUILD=TREE tests/lab/lnetctl.sh target/release/lnet
#
# TREE is a Lustre client tree that is built for the lab's kernel. Needs what tests/rdma-lab does,
# and Debian's: jq
# shellcheck disable=SC2317
here=$(dirname "$(realpath "$0")")
if ! declare -F barrier >/dev/null; then
    : "${LUSTRE_BUILD:?name a Lustre tree}"
    exec "$here/../rdma-lab" -n 1 -t 600 "$here/lnetctl.sh" "$(realpath "$LUSTRE_BUILD")" "$(realpath "$1")"
fi
export LUSTRE_BUILD=$1
# shellcheck source=tests/lib.sh
. "$here/../lib.sh"
# shellcheck source=tests/lab/lustre.sh
. "$here/lustre.sh"
use_lnet "$2"
lustre_modules

# Leaves the kernel's LNet running with no network.
fresh_kernel() {
    lnetctl lnet unconfigure >/dev/null 2>&1 || true
    lnetctl lnet configure
}

# configure TOOL: the same commands for either.
configure() {
    "$1" net add --net o2ib1 --if ens3 --peer-credits 16 --tos 106
    "$1" net add --net tcp1 --if ens2,ens3 --credits 128 --conns-per-peer 2
    "$1" route add --net tcp5 --gateway '10.10.0.[8-9]@tcp' --hop 2 --priority 3
    "$1" route add --net o2ib7 --gateway 10.10.0.8@tcp
    "$1" peer add --prim_nid 10.10.0.20@tcp --nid 10.11.0.20@o2ib1
    "$1" udsp add --src tcp --priority 1
    "$1" udsp add --dst '10.12.0.[1-9/2]@tcp5' --priority 2
    "$1" set transaction_timeout 20
    "$1" set discovery 0
    "$1" set routing 1
    "$1" set large_buffers 256
}

# listings TOOL: all that the two must print alike. The kernel lists routes in an order of its own,
# and as a router tracks its peers' states.
listings() {
    "$1" net show
    "$1" route show --net tcp5 | sort
    "$1" route show --net o2ib7
    "$1" peer show --nid 10.10.0.20@tcp | grep -v state:
    "$1" udsp show
    "$1" global show | grep -E ' (discovery|transaction_timeout):'
    "$1" routing show | grep -c "enable: [13]"
}

ours_with_everything() {
    serve lnet serve --networks 'tcp(ens2)' --pid 7001
    configure lnet
    listings lnet >"$scratch/ours"
}

# the_kernel_imports_our_export [OPTION]
the_kernel_imports_our_export() {
    ours_with_everything
    lnet export "$@" "$scratch/export.yaml"
    lnet net del --net o2ib1
    lnet net add --net o2ib1 --if ens3
    stop_server
    fresh_kernel
    lnetctl import "$scratch/export.yaml"
    listings lnetctl | diff "$scratch/ours" -
    lnetctl export --backup >"$scratch/kernel.yaml"
    for line in 'peer_credits: 16' 'tos: 106' 'credits: 128' 'conns_per_peer: 2' 'hop: 2' 'priority: 3'; do
        grep " $line\$" "$scratch/kernel.yaml"
    done
}

we_import_the_kernels_export() {
    fresh_kernel
    lnetctl net add --net tcp --if ens2
    configure lnetctl
    listings lnetctl >"$scratch/theirs"
    lnetctl export >"$scratch/export.yaml"
    fresh_kernel
    serve lnet serve --networks 'tcp(ens2)' --pid 7001
    lnet import "$scratch/export.yaml"
    listings lnet | diff "$scratch/theirs" -
    stop_server
}

# the_kernel_imports_a_conversion OPTIONS NID...
the_kernel_imports_a_conversion() {
    echo "options lnet $1" >"$scratch/lnet.conf"
    lnet config convert "$scratch/lnet.conf" --to yaml >"$scratch/lnet.yaml"
    fresh_kernel
    lnetctl import "$scratch/lnet.yaml"
    [ "$(lnetctl net show | awk '/nid:/ && !/@lo/ { print $NF }' | xargs)" = "${*:2}" ]
    json lnet config check "$scratch/lnet.yaml"
    holds ".nids | join(\" \") == \"${*:2}\""
}

# the_kernel_refuses_what_we_warn_of TOML
the_kernel_refuses_what_we_warn_of() {
    echo "$1" >"$scratch/lnet.toml"
    lnet config convert "$scratch/lnet.toml" --to yaml 2>&1 >"$scratch/lnet.yaml" | grep 'would refuse'
    fresh_kernel
    if lnetctl import "$scratch/lnet.yaml"; then return 1; fi
}

check the_kernel_imports_our_export
check the_kernel_imports_our_export --backup
check we_import_the_kernels_export
check the_kernel_imports_a_conversion 'networks=o2ib(ens3),tcp(ens2)' 10.11.0.1@o2ib 10.10.0.1@tcp
check the_kernel_imports_a_conversion networks=tcp1 10.10.0.1@tcp1
check the_kernel_imports_a_conversion 'ip2nets="tcp1(ens2) 10.10.*.*; tcp2(ens3) 10.11.0.[1-9]"' 10.10.0.1@tcp1 10.11.0.1@tcp2
check the_kernel_refuses_what_we_warn_of 'networks = "tcp(lo)"'
check the_kernel_refuses_what_we_warn_of 'udsp = [{ src = "tcp", priority = 0 }]'
finish
