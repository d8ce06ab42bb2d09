#!/bin/bash
# `lnet serve` as a service: its metrics, its unit, and its word to the service manager.
#
#   sudo tests/service.sh target/release/lnet
#
# Needs Debian's: curl iproute2 jq prometheus socat systemd util-linux
# shellcheck disable=SC2317 source=tests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/pair.sh
. "$(dirname "$0")/pair.sh"
use_lnet "$1"
make_pair || exit 1
unit=$(dirname "$0")/../conf/lnet-serve.service

scrape() {
    "${a[@]}" curl -sSf --noproxy '*' --max-time 20 http://10.77.0.2:9988/metrics >"$scratch/page"
}

scrape_holds() {
    scrape && grep -qxF "$1" "$scratch/page"
}

# eventually LINE
eventually() {
    poll=0.2 within 60 scrape_holds "$1" || { cat "$scratch/page"; return 1; }
}

metrics_follow_the_node_and_satisfy_promtool() {
    local route='lnet_route_up{net="tcp1",gateway="10.77.0.1@tcp"}'
    local health='lnet_peer_health_ratio{peer="10.77.0.1@tcp",nid="10.77.0.2@tcp"}'
    echo 'options lnet networks=tcp(ens2) routes="tcp1 10.77.0.1@tcp"' >"$scratch/node.conf"
    echo 'options lnet networks=tcp(ens2),tcp1(lo) forwarding=enabled' >"$scratch/router.conf"
    serve "${b[@]}" "${user[@]}" lnet serve --config "$scratch/node.conf" --metrics 10.77.0.2:9988
    eventually "$route 0.0"
    eventually 'lnet_paths_unhealthy 1.0'
    serve "${a[@]}" lnet serve --config "$scratch/router.conf"
    eventually "$route 1.0"
    eventually "$health 1.0"

    json "${a[@]}" lnet selftest --to 10.77.0.2@tcp --test write --size 1M --duration 200ms --warm-up 0
    scrape
    promtool check metrics <"$scratch/page"
    grep -x 'lnet_ni_up{nid="10.77.0.2@tcp",net="tcp",interface="ens2"} 1.0' "$scratch/page"
    holds ".runs[0].bytes <= $(awk '/^lnet_ni_received_bytes_total/ { print $2 }' "$scratch/page")"
    # The client's PID, which is new with every run, made no series.
    [ "$(grep -c '^lnet_peer_health_ratio' "$scratch/page")" = 1 ]
    fails 1 10 'cannot serve metrics at 10.77.0.2:9988' "${b[@]}" lnet serve --metrics 10.77.0.2:9988
}

the_unit_is_valid() {
    sed "s|/usr/local/bin/lnet|$scratch/lnet|" "$unit" >"$scratch/lnet-serve.service"
    # It only warns of a setting that it does not know.
    systemd-analyze verify --man=no "$scratch/lnet-serve.service" 2>&1 | tee "$scratch/out"
    [ "${PIPESTATUS[0]}" = 0 ]
    if grep -q lnet-serve "$scratch/out"; then return 1; fi
}

# notifies SOCAT_ADDRESS NOTIFY_SOCKET: with only the unit's capabilities.
notifies() {
    local capabilities
    capabilities=$(sed -n 's/^CapabilityBoundingSet=CAP_/+/p' "$unit" | tr '[:upper:]' '[:lower:]')
    "${b[@]}" socat -u "$1" - >"$scratch/told" &
    started+=($!)
    until "${b[@]}" grep -qF "$2" /proc/net/unix; do sleep 0.1; done
    serve "${b[@]}" env "NOTIFY_SOCKET=$2" setpriv --no-new-privs --bounding-set "-all,$capabilities" \
        lnet serve --pid 12345
    timeout 20 sh -c "until grep READY=1 $scratch/told; do sleep 0.1; done"
    "${a[@]}" lnet ping 12345-10.77.0.2@tcp
    "${b[@]}" lnet net show
    stop_server
    timeout 20 sh -c "until grep STOPPING=1 $scratch/told; do sleep 0.1; done"
}

the_units_reload_fails_when_it_is_refused() {
    local config reload
    config=$(config_of 'networks=tcp(ens2)')
    serve "${b[@]}" lnet serve --networks 'tcp(lo)' --pid 7001
    serve "${b[@]}" lnet serve --config "$config"
    read -ra reload < <(sed -n "s|^ExecReload=/usr/local/bin/||; T; s/\${MAINPID}/$server/p" "$unit")
    "${b[@]}" "${reload[@]}"
    : >"$config"
    fails 2 10 'no longer holds' "${b[@]}" "${reload[@]}"
}

check the_units_reload_fails_when_it_is_refused
check metrics_follow_the_node_and_satisfy_promtool
check the_unit_is_valid
check notifies "UNIX-RECV:$scratch/notify" "$scratch/notify"
check notifies ABSTRACT-RECV:notify @notify
finish
