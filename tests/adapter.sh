#!/bin/bash
# Try the o2ib driver on real adapters, and write one file to send to the developers.
#
#   tests/adapter.sh [-b FOLDER] [-o FILE] [-r ROUNDS] INTERFACE HOST [ITS_INTERFACE]
#
# INTERFACE is this host's RDMA interface, such as ib0. HOST is a second host on that fabric, which ssh
# reaches without a password and which can run this host's binaries.
#   -b  a folder that holds lnet and lnd-o2ib's test binaries; without it, cargo builds them
#   -o  the report, by default lnet-adapter-report.txt
#   -r  how often each benchmark runs, by default 5
#
# It needs no root and changes no setting, so it is safe beside a running Lustre. It uses the RDMA ports
# 7001 to 7005 and TCP port 18515, and fills the link between the two hosts for about two minutes.
# The report holds both hosts' names and addresses.
#
# Needs jq here, and perftest on both hosts.
# shellcheck disable=SC2016,SC2317
set -euo pipefail

usage() {
    sed -n '2,16s/^# \?//p' "$0" >&2
    exit 2
}

built='' report=lnet-adapter-report.txt rounds=5
while getopts b:o:r: flag; do
    case $flag in
        b) built=$OPTARG ;;
        o) report=$OPTARG ;;
        r) rounds=$OPTARG ;;
        *) usage ;;
    esac
done
shift $((OPTIND - 1))
[[ $# == [23] && $rounds =~ ^[1-9][0-9]*$ ]] || usage
interface=$1 host=$2 far_interface=${3:-$1}

give_up() {
    echo "error: $*" >&2
    exit 2
}

# far COMMAND...: runs it on the other host.
far() {
    ssh -o BatchMode=yes -- "$host" "${*@Q}"
}

# address_of INTERFACE [far]
address_of() {
    "${@:2}" env PATH="$PATH:/usr/sbin:/sbin" ip -4 -o address show dev "$1" | awk '{ sub("/.*", "", $4); print $4; exit }' | grep .
}

build() {
    echo "Building; this takes a few minutes." >&2
    built=$scratch/built
    mkdir "$built"
    (
        cd "$(dirname "$0")/.."
        cargo build --locked --release --bin lnet --message-format json-render-diagnostics
        cargo test --locked --release --package lnd-o2ib --no-run --message-format json-render-diagnostics
    ) | jq -r '.executable // empty' | xargs -d '\n' cp -t "$built"
}

# step TITLE COMMAND...: its output goes to the report, and a failure does not end the run.
step() {
    printf '%-46s' "$1"
    echo -e "\n==== $1" >>"$scratch/report"
    if "${@:2}" >>"$scratch/report" 2>&1 </dev/null; then
        echo ok
    else
        echo FAILED | tee -a "$scratch/report"
        failed=1
    fi
}

# describe [far]
describe() {
    "$@" bash -c 'uname -a; grep PRETTY /etc/os-release; echo "ulimit -l: $(ulimit -l)"
        grep -H . /sys/class/infiniband/*/{hca_type,fw_ver,ports/*/{link_layer,rate,state}} 2>/dev/null || true'
}

# suite NAME ARGUMENT...: passes only if it has run a test.
suite() {
    local binary=("$built/$1"-*)
    LNET_TEST_INTERFACE=$interface LNET_TEST_ADDRESS=$address timeout 600 \
        "${binary[0]}" --ignored --test-threads 1 "${@:2}" | tee "$scratch/suite"
    grep -q 'test result: ok. [1-9]' "$scratch/suite"
}

# They take no link down, need no root, and make no device log an error of its own. Type 32 is InfiniBand.
safe_faults() {
    local skips=(--skip a_port_that_goes_down --skip limited_memory --skip low_ports --skip overruns)
    if grep -qs RNIC /sys/class/infiniband/*/node_type; then
        skips+=(--skip on_iwarp --skip on_roce)
    elif grep -qx 32 "/sys/class/net/$interface/type"; then
        skips+=(--skip on_roce)
    fi
    suite lnd_o2ib "${skips[@]}"
}

# The server ends when its standard input does, which is when this script or ssh has ended.
start_server() {
    exec {lifeline}> >(far bash -c '"$@" & read -r; kill $!; wait; rm -r "${1%/*}"' - \
        "$far_folder/lnet" serve --config "$far_folder/lnet.toml" --networks "o2ib($far_interface)" --pid 7001 >"$scratch/server" 2>&1)
    server=$!
    for _ in $(seq 30); do
        lnet ping "$target" --timeout 15 >/dev/null 2>&1 && return
        sleep 1
    done
    lnet ping "$target" --timeout 15
}

stop_server() {
    exec {lifeline}>&-
    wait "$server"
    cat "$scratch/server"
}

lnet() {
    "$built/lnet" "$1" --config "$scratch/lnet.toml" --networks "o2ib($interface)" "${@:2}"
}

# perftest COLUMN PROGRAM ARGUMENT...: that column of its result.
perftest() {
    local server
    far timeout 120 "${@:2}" --rdma_cm --CPU-freq >&2 &
    server=$!
    for _ in $(seq 10); do
        sleep 2
        timeout 100 "${@:2}" --rdma_cm --CPU-freq "$far_address" >"$scratch/perftest" 2>&1 && break
        # Its server may not have started yet, but a run that took too long would do so again.
        [ $? != 124 ] || break
    done
    wait "$server" || true
    cat "$scratch/perftest" >&2
    awk -v column="$1" '$1 ~ /^[0-9]+$/ && NF >= 5 { print $column }' "$scratch/perftest" | grep .
}

# ours FILTER ARGUMENT...
ours() {
    lnet selftest --to "$target" --duration 3s --timeout 60s --json "${@:2}" | jq -e ".runs[0] | $1"
}

# The tools take turns. perftest counts half of a round trip, and its "MB" are MiB.
benchmark() {
    local write read peer ping latency
    for _ in $(seq "$rounds"); do
        write=$(ours .mib_per_s --test write --size 1M --concurrency 32) &&
            read=$(ours .mib_per_s --test read --size 1M --concurrency 32) &&
            peer=$(perftest 4 ib_write_bw --size 1048576 --tx-depth 32 --iters $((${write%.*} * 3 + 32))) &&
            ping=$(ours .latency_us.p50 --test ping --concurrency 1 --busy-poll) &&
            latency=$(perftest 5 ib_send_lat --size 256 --iters 200) || return
        echo "[$write, $read, $peer, $ping, $latency]" >>"$scratch/rounds"
    done
    jq -rs 'def ratio(f): map(f * 100 | round / 100) | sort | "\(.[length / 2 | floor]) (\(first) to \(last))";
        "Each round: write, read and ib_write_bw in MiB/s; ping and ib_send_lat in µs", (.[] | @tsv),
        "1 MiB write, to ib_write_bw: \(ratio(.[0] / .[2]))", "1 MiB read, to ib_write_bw: \(ratio(.[1] / .[2]))",
        "Round trip, to that of ib_send_lat: \(ratio(.[3] / .[4] / 2))"' "$scratch/rounds"
}

scratch=$(mktemp -d) failed=0
trap 'rm -rf "$scratch"' EXIT
touch -- "$report" || give_up "cannot write $report; name another file with -o"
hash jq ib_write_bw ib_send_lat || give_up "install jq and perftest on this host"
address=$(address_of "$interface") || give_up "$interface has no IPv4 address; name the interface that \`rdma link\` lists"
far true </dev/null || give_up "ssh cannot log in to $host without a password"
far bash -c 'hash ib_write_bw ib_send_lat' </dev/null || give_up "install perftest on $host"
far_address=$(address_of "$far_interface" far </dev/null) ||
    give_up "$far_interface of $host has no IPv4 address; name its RDMA interface as the third argument"
target=7001-$far_address@o2ib
[ -n "$built" ] || build

# The hosts' own LNet settings stay out of it.
printf 'version = 1\n[lnet]\nshm = false\n' >"$scratch/lnet.toml"
far_folder=$(far mktemp -d </dev/null)
for file in "$built/lnet" "$scratch/lnet.toml"; do
    far bash -c 'cat >"$1" && chmod u+x "$1"' - "$far_folder/${file##*/}" <"$file"
done

step "The version" "$built/lnet" --version
step "This host" describe
step "The other host" describe far
step "The conformance suite" suite conformance
step "Bad peers, slow calls and shared queues" safe_faults
step "A server on the other host" start_server
step "The doctor" lnet doctor "$target" --timeout 60s
step "Checked transfers of several sizes" lnet selftest --to "$target" --size 8,4K,64K,1M --check full --duration 1s --timeout 60s
step "The benchmark against perftest" benchmark
step "The server's log" stop_server
cp -- "$scratch/report" "$report"
grep -E '^(1 MiB .*to ib_|Round trip, to)' "$report" || true
echo "Please send $report to the developers, also if a step has failed."
exit "$failed"
