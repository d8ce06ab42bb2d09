#!/bin/bash
# The command on two hosts with RDMA devices.
#
#   tests/rdma-lab tests/lab/selftest.sh target/release/lnet
#
# Needs Debian's: ethtool jq
# shellcheck disable=SC2317 source=tests/lib.sh
. "$(dirname "$0")/../lib.sh"
use_lnet "$1"

config=$scratch/lnet.conf
echo 'options lnet networks=o2ib(ens2),tcp(ens2)' >"$config"
brief=(--duration 1s --timeout 60s)
both='[.runs[].driver] | unique == ["o2ib", "tcp"]'

# until_lent FILTER FUNCTION: the kernel copies some sends on the lab's card, and a connection then stops
# lending for longer than a run takes. FUNCTION must pass each time, and FILTER once in three.
until_lent() {
    for _ in 1 2 3; do
        "$2"
        if holds "$1"; then return; fi
    done
    return 1
}

both_drivers_with_full_checks() {
    until_lent '[.runs[] | select(.zero_copy_share > 0).test] == ["write", "read"]' run_both_drivers
}

run_both_drivers() {
    json lnet selftest --config "$config" --to 10.10.0.2@o2ib,10.10.0.2@tcp --check full --size 8,4K,1M "${brief[@]}"
    all_clean
    holds '[.runs[] | [.driver, .test, .size]] | unique | length == 14'
    holds 'all(.runs[]; .cpu.server.host_s > 0 and .labels == if .driver == "o2ib" then ["soft-RoCE"]
        elif .zero_copy_share > 0.5 then ["zero-copy"] else [] end)'
    holds 'all(.runs[] | select(.zero_copy_share > 0); .size == 1048576)'
    holds '.verdict | test("o2ib") and test("tcp") and test("CPU")'
}

rdma_bytes_match_the_interface() {
    local counter=/sys/class/net/ens2/statistics/tx_bytes before
    before=$(<"$counter")
    json lnet selftest --to 10.10.0.2@o2ib --test write --size 1M --concurrency 2 --duration 3s --timeout 60s
    close_to "$(jq '.runs[0] | .bytes + .warm_up_bytes' "$scratch/json")" $(($(<"$counter") - before))
}

# The interface's counter shows that the bare writes cross the wire. It counts resent packets too.
bare_transfers_run_beside_lnet() {
    local counter=/sys/class/net/ens2/statistics/rx_bytes before
    before=$(<"$counter")
    json lnet selftest --to 10.10.0.2@o2ib --test read --size 256K --concurrency 2 --raw --duration 2s --timeout 60s
    holds "([.runs[], .raw[] | .bytes + .warm_up_bytes] | add) <= $(($(<"$counter") - before))"
    holds '(.raw | length == 1 and .[0].ops > 0) and all(.hosts[]; .settings["ens2.rdma_device"] == "rxe0")'
}

bare_transfers_fit_a_users_limit() {
    json "${user[@]}" lnet selftest --to 10.10.0.2 --test write --size 1M --concurrency 2 --raw "${brief[@]}"
    holds '[.raw[] | select(.bytes > 0).driver] | sort == ["o2ib", "tcp"]'
}

# A virtio adapter reports any speed that it is given, and tbf makes that the true one.
a_full_link_reaches_its_ceiling() {
    ethtool -s ens2 speed 20 duplex full
    tc qdisc replace dev ens2 root tbf rate 20mbit burst 64k limit 4m
    json lnet selftest --to 10.10.0.2@tcp --test write --size 64K --duration 2s --warm-up 500ms --timeout 60s || true
    tc qdisc delete dev ens2 root
    ethtool -s ens2 speed 100000
    holds '.runs[0].ceiling | .bound == "link" and (.mib_per_s - 2.36 | fabs) < 0.01 and .share > 0.5'
    holds '.runs[0] | .ceiling.share < 0.85 or .limit.kind == "link"'
}

ping_over_rdma() {
    json lnet ping 10.10.0.2@o2ib
    holds '.nids == ["10.10.0.2@o2ib", "10.10.0.2@tcp"] and .rtt_us > 0'
}

rdma_failures_name_their_cause() {
    fails 1 20 'nobody listens.*lnet serve' lnet ping 7001-10.10.0.2@o2ib
    fails 1 20 'o2ib1' lnet ping 10.10.0.2@o2ib1
    fails 1 20 'RDMA device' lnet selftest --networks 'o2ib(lo),tcp(lo)'
    fails 1 20 'CAP_NET_BIND_SERVICE' "${user[@]}" lnet serve --networks 'o2ib(ens2)' --pid 12345
}

the_doctor_walks_both_drivers() {
    json lnet doctor 10.10.0.2 --timeout 60s
    names peer ok 'large transfer: 1 MiB to 12345-10.10.0.2@tcp.*large transfer: 1 MiB to 12345-10.10.0.2@o2ib'
    names mtu ok 'RDMA path MTU of 4096.*10.10.0.2 has 9000, and the largest packet that gets through is 9000 '
    names rdma-library ok 'provider for rxe0'
    names rdma-device warn '^rxe0 is soft-RoCE'
    names gid ok 'rxe0 has 10.10.0.1 as RoCE v2'
    names lossless unknown 'ens2 reports no PFC'
}

the_doctor_names_rdma_faults() {
    local o2ib=(lnet doctor --networks 'o2ib(ens2)')
    json_with_status 1 "${user[@]}" prlimit --memlock=65536 "${o2ib[@]}" 10.10.0.2@o2ib
    names memlock fail 'limit is 64 KiB'
    names peer fail '^route: .*locked-memory'
    json "${user[@]}" "${o2ib[@]}"
    names memlock warn 'limit is 8 MiB, which holds o2ib back'
    json_with_status 1 unshare --mount sh -c 'mount -t tmpfs none /dev/infiniband && exec "$@"' - "${o2ib[@]}"
    names rdma-device fail 'rxe0 is in sysfs, but /dev/infiniband/uverbs[01] is missing'
    json_with_status 1 lnet doctor 7001-10.10.0.2@o2ib --timeout 60s
    names peer fail '^connect: nobody listens'
    json_with_status 1 lnet doctor 10.10.0.2@o2ib1 --timeout 60s
    names peer fail '^handshake: .*o2ib1'
}

the_doctor_reads_a_real_bond() {
    ip link add bond0 up type bond mode active-backup
    for port in spare0 spare1; do ip link add "$port" master bond0 type dummy; done
    ip address add 10.12.0.1/24 dev bond0
    until grep -q up /sys/class/net/bond0/operstate; do sleep 0.1; done
    json lnet doctor --networks 'tcp(bond0)'
    ip link delete bond0
    names link warn "bond0 bonds 2 ports in mode active-backup, which gives one port's bandwidth"
}

# alone_on_one_node DRIVERS COMMAND...
alone_on_one_node() {
    json "${@:2}" --size 1M --test write,read "${brief[@]}"
    all_clean
    holds "[.runs[].driver] | unique | join(\",\") == \"$1\""
    holds 'all(.runs[]; .labels | index("loopback")) and .skipped == []'
}

a_user_with_no_config_compares_both() {
    json "${user[@]}" lnet selftest --to 10.10.0.2 --check full --size 1M "${brief[@]}"
    all_clean
    holds "$both"
    holds 'all(.runs[]; .to[0] | startswith("9880-10.10.0.2@"))'
    holds 'all(.runs[] | select(.driver == "o2ib" and .size > 0); .concurrency < 8)'
    holds '.warnings | any(test("locked-memory"))'
}

# The kernel counts what tcp lends and what RDMA registers apart, so each can fill the limit.
zero_copy_and_rdma_share_a_users_limit() {
    until_lent '.runs[0].zero_copy_share > 0' write_on_both_rails_as_a_user
}

write_on_both_rails_as_a_user() {
    json "${user[@]}" lnet selftest --config "$config" --to 10.10.0.2@o2ib --all-rails --test write --size 1M \
        --concurrency 16 --check full --duration 2s --timeout 60s
    all_clean
    holds '.runs[0] | .driver == "o2ib+tcp" and .retries == 0'
}

tcp_copies_where_it_may_not_lend() {
    local write=(lnet selftest --to 10.10.0.2@tcp --test write --size 1M --check full "${brief[@]}")
    json "${user[@]}" prlimit --memlock=65536 "${write[@]}"
    all_clean
    holds '.runs[0].zero_copy_share == 0'
    json "${write[@]}" --option ksocklnd.zc_min_payload=1048577
    holds '.runs[0].zero_copy_share == 0'
}

# with_server "COMMAND" TEST...: node 2 serves while node 1 runs the tests.
round=0
with_server() {
    local test
    round=$((round + 1))
    # shellcheck disable=SC2086
    [ "$NODE" = 1 ] || serve $1 || failed=$((failed + 1))
    barrier "serving$round"
    for test in "${@:2}"; do [ "$NODE" = 2 ] || check "$test"; done
    # A barrier polls hard, which would count as the server host's load.
    if [ "$NODE" = 1 ]; then touch "$LAB/done$round"; else
        until [ -e "$LAB/done$round" ]; do sleep 1; done
        stop_server || failed=$((failed + 1))
    fi
}

with_server "lnet serve --config $config" \
    both_drivers_with_full_checks rdma_bytes_match_the_interface ping_over_rdma rdma_failures_name_their_cause \
    the_doctor_walks_both_drivers the_doctor_names_rdma_faults the_doctor_reads_a_real_bond \
    bare_transfers_run_beside_lnet a_full_link_reaches_its_ceiling zero_copy_and_rdma_share_a_users_limit \
    tcp_copies_where_it_may_not_lend
with_server "${user[*]} lnet serve" a_user_with_no_config_compares_both bare_transfers_fit_a_users_limit
if [ "$NODE" = 1 ]; then
    check alone_on_one_node o2ib,tcp lnet selftest --config "$config"
else
    check alone_on_one_node o2ib,shm,tcp "${user[@]}" lnet selftest
fi
barrier finished
finish
