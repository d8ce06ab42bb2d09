#!/bin/bash
# A real Lustre file system through two of our routers, while one of them restarts. Nodes 1 and 4 are
# the routers, node 2 serves, and node 3 mounts.
#
#   LUSTRE_BUILD=TREE tests/lab/file-system.sh target/release/lnet [tcp|o2ib]
#
# The last word is the server's network. Without it each has a turn, of about five minutes.
# TREE is a Lustre tree with server support that is built for the lab's kernel.
# shellcheck disable=SC2317
here=$(dirname "$(realpath "$0")")
if ! declare -F barrier >/dev/null; then
    [ -n "${LUSTRE_BUILD:-}" ] || { echo "error: set LUSTRE_BUILD to a built Lustre tree" >&2; exit 2; }
    for net in ${2:-o2ib tcp}; do
        "$here/../rdma-lab" -n 4 -t 1200 "$here/file-system.sh" "$(realpath "$LUSTRE_BUILD")" "$(realpath "$1")" "$net" || exit
    done
    exit
fi
export LUSTRE_BUILD=$1
# shellcheck source=tests/lib.sh
. "$here/../lib.sh"
# shellcheck source=tests/lab/lustre.sh
. "$here/lustre.sh"
# shellcheck source=tests/lab/remote.sh
. "$here/remote.sh"
use_lnet "$2"

declare -A subnet=([tcp]=10.10.0 [o2ib]=10.11.0) link=([tcp]=ens2 [o2ib]=ens3) other=([tcp]=o2ib [o2ib]=tcp)
server_net=$3
client_net=${other[$server_net]}
server_nid=${subnet[$server_net]}.2@$server_net

start_router() {
    echo 'options lnet networks=tcp(ens2),o2ib(ens3) forwarding=enabled' >"$scratch/router.conf"
    serve lnet serve --pid 12345 --config "$scratch/router.conf"
}

forwarded_bytes() {
    lnet stats show | awk '$1 == "route_length:" { print $2 }'
}

has_forwarded() {
    [ "$(forwarded_bytes)" -ge "$1" ]
}

# kernel NET: a kernel node on that network, with a route to the other through each router.
kernel() {
    lustre_load "networks=$1(${link[$1]})" "routes=\"${other[$1]} ${subnet[$1]}.[1,4]@$1\"" alive_router_check_interval=5
}

# Asks each router first, since a kernel that has never heard from one may wait a minute to.
has_both_routes() {
    lnetctl discover "${subnet[$1]}".{1,4}"@$1" >/dev/null
    [ "$(lnetctl route show -v | grep -c 'state: up')" = 2 ]
}

make_files() {
    local size
    mkdir /tmp/files
    for size in 1 4095 4097 70001 1048577 5000011; do head -c $size /dev/urandom >/tmp/files/$size; done
}

# Copies the files into one folder after another, until /tmp/enough exists.
start_writing() {
    {
        local round=0
        until [ -e /tmp/enough ]; do
            round=$((round + 1))
            cp -r /tmp/files /mnt/lab/$round &&
                dd if=/tmp/files/1048577 of=/mnt/lab/$round/direct bs=100003 oflag=direct status=none &&
                sync -f /mnt/lab || exit
        done
    } >/tmp/writer 2>&1 &
    writer=$!
}

stop_writing() {
    touch /tmp/enough
    wait "$writer" || { cat /tmp/writer; return 1; }
}

# The client first forgets all that it has cached.
read_back() {
    local folder file
    lustre_tool lctl set_param -n 'ldlm.namespaces.*.lru_size=clear'
    echo 3 >/proc/sys/vm/drop_caches
    for folder in /mnt/lab/[0-9]*; do
        for file in /tmp/files/*; do cmp "$file" "$folder/${file##*/}" || return; done
        cmp /tmp/files/1048577 "$folder/direct" || return
    done
}

was_not_evicted() {
    ! dmesg | grep -i 'evict\|LBUG'
}

files_survive_a_restart_of_one_router() {
    start_router
    on 4 start_router
    on 2 kernel "$server_net"
    on 3 kernel "$client_net"
    on 2 within 30 has_both_routes "$server_net"
    on 3 within 30 has_both_routes "$client_net"
    on 2 lustre_serve "$server_nid" >/dev/null
    on 3 lustre_mount "$server_nid"
    on 3 make_files

    on 3 start_writing
    within 120 has_forwarded 1000000
    stop_server
    start_router
    within 120 has_forwarded 1000000
    on 3 stop_writing

    # Now all of it has to come back through the router that restarted.
    on 4 stop_server
    local before
    before=$(forwarded_bytes)
    on 3 read_back
    has_forwarded $((before + 7000000))
    on 2 was_not_evicted
    on 3 was_not_evicted
}

[ "$NODE" = 1 ] || { obey; exit; }
check files_survive_a_restart_of_one_router "to a server on $server_net"
dismiss
finish
