#!/bin/bash
# Managing a running node, between two network namespaces, and a third behind the second.
#
#   sudo tests/manage.sh target/release/lnet
#
# Needs Debian's: iproute2 jq procps util-linux
# shellcheck disable=SC2317 source=tests/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=tests/pair.sh
. "$(dirname "$0")/pair.sh"
use_lnet "$1"
ln -s lnet "$scratch/lnetctl"
make_pair || exit 1

# A second link between the two hosts.
"${a[@]}" ip link add ens3 type veth peer name ens3 netns "$pair-2"
for host in 1 2; do
    ip -n "$pair-$host" address add "10.78.0.$host/24" dev ens3
    ip -n "$pair-$host" link set ens3 up
done
for host in 1 2; do
    until ip -n "$pair-$host" link show ens3 | grep -q "state UP"; do sleep 0.1; done
done

# A third host, 10.81.0.3, which only the second can reach.
c=(ip netns exec "$pair-3")
clean_up() {
    for host in 1 2 3; do ip netns delete "$pair-$host"; done
}
ip netns add "$pair-3"
"${b[@]}" ip link add ens4 type veth peer name ens4 netns "$pair-3"
ip -n "$pair-3" link set lo up
for host in 2 3; do
    ip -n "$pair-$host" address add "10.81.0.$host/24" dev ens4
    ip -n "$pair-$host" link set ens4 up
done
for host in 2 3; do
    until ip -n "$pair-$host" link show ens4 | grep -q "state UP"; do sleep 0.1; done
done

ctl=("${b[@]}" lnetctl)

# soon FILTER COMMAND...: the filter becomes true of what the command prints.
soon() {
    for _ in {1..200}; do
        ! { json "${@:2}" && holds "$1"; } >/dev/null 2>&1 || return 0
        sleep 0.1
    done
    holds "$1"
}

# advertises NID...: asked from the other host, the server has exactly these, in this order.
advertises() {
    json "${a[@]}" lnet ping "$1"
    holds ".nids | join(\" \") == \"$*\""
}

# logs COUNT PATTERN: the server soon has that many such lines.
logs() {
    for _ in {1..100}; do
        [ "$(grep -c "$2" "$scratch/serve")" != "$1" ] || return 0
        sleep 0.1
    done
    cat "$scratch/serve"
    return 1
}

connections() {
    "${b[@]}" ss -Htn state established src 10.77.0.2 | awk '{ print $4 }' | sort
}

other_networks_are_not_disturbed() {
    local load before
    serve "${b[@]}" lnet serve --networks 'tcp(ens2)'
    json "${a[@]}" lnet selftest --to 10.77.0.2@tcp --test write --size 1M --duration 5s --check full &
    load=$!
    until "${ctl[@]}" stats show --json | jq -e '.statistics.recv_length > 2e7' >/dev/null; do
        kill -0 "$load"
    done
    before=$(connections)
    for _ in {1..5}; do
        # The second shares its address, and so its listening socket, with the network under load.
        "${ctl[@]}" net add --net tcp1 --if ens3
        "${ctl[@]}" net add --net tcp2 --if ens2
        "${a[@]}" lnet ping 10.78.0.2@tcp1
        "${ctl[@]}" net del --net tcp1
        "${ctl[@]}" net del --net tcp2 --if ens2
    done
    [ -n "$before" ]
    [ -z "$(comm -23 <(echo "$before") <(connections))" ]
    wait "$load"
    all_clean
    holds '.runs[0].retries == 0'
    advertises 10.77.0.2@tcp
    stop_server
}

export_restart_import_export() {
    serve "${b[@]}" lnet serve --networks 'tcp(ens2)'
    "${ctl[@]}" lnet configure
    "${ctl[@]}" net add --net tcp1 --if ens3,ens2 --peer-credits 16 --conns-per-peer 2
    "${ctl[@]}" route add --net o2ib --gateway '10.77.0.[8-9]@tcp' --hop 2 --priority 3
    "${ctl[@]}" peer add --prim_nid 10.77.0.20@tcp --nid 10.78.0.20@tcp1
    "${ctl[@]}" udsp add --src tcp1 --priority 1
    "${ctl[@]}" set routing 1
    "${ctl[@]}" set transaction_timeout 20
    # Traffic must leave no trace in an export.
    advertises 10.77.0.2@tcp 10.78.0.2@tcp1 10.77.0.2@tcp1
    "${ctl[@]}" export "$scratch/first.yaml"
    stop_server

    serve "${b[@]}" lnet serve --networks 'tcp(ens2)'
    "${ctl[@]}" import <"$scratch/first.yaml"
    "${ctl[@]}" export | diff "$scratch/first.yaml" -
    json "${ctl[@]}" net show --net tcp1 -v 2
    holds '[.net[0]["local NI(s)"][].tunables.peer_credits] == [16, 16]'
    stop_server

    serve "${b[@]}" lnet serve --config "$scratch/first.yaml"
    logs 1 '^note: forwarding is on'
    "${ctl[@]}" export | diff "$scratch/first.yaml" -
    json "${ctl[@]}" net show --net tcp1 -v
    holds '[.net[0]["local NI(s)"][].tunables.peer_credits] == [16, 16]'
    stop_server
}

# The import gets as far as its last NI, whose port another server holds.
a_failed_import_is_rolled_back() {
    local ours
    serve "${b[@]}" lnet serve --networks 'tcp(ens2)' --pid 7001
    ours=$server
    serve "${b[@]}" lnet serve --networks 'tcp9(ens3)' --pid 7001 --control @other
    "${ctl[@]}" export >"$scratch/before"
    cat >"$scratch/new.yaml" <<EOF
net:
  - {net type: tcp, interfaces: {0: ens2}, tunables: {peer_credits: 4}}
  - {net type: tcp1, interfaces: {0: ens2, 1: ens3}}
peer: [{primary nid: 10.77.0.20@tcp}]
global: {transaction_timeout: 5}
EOF
    fails 1 10 '7001 on ens3 is in use' "${ctl[@]}" import "$scratch/new.yaml"
    "${ctl[@]}" export | diff "$scratch/before" -
    json "${a[@]}" lnet ping 7001-10.77.0.2@tcp
    holds '.nids == ["10.77.0.2@tcp"]'
    stop_server

    # The restarted NI is still the primary.
    "${ctl[@]}" import "$scratch/new.yaml"
    json "${a[@]}" lnet ping 7001-10.77.0.2@tcp
    holds '.nids == ["10.77.0.2@tcp", "10.77.0.2@tcp1", "10.78.0.2@tcp1"]'
    server=$ours
    stop_server
}

# The primary NI has been stopped by the time that its new settings turn out not to work.
a_restart_is_rolled_back() {
    printf 'networks = "tcp(ens2),tcp1(ens3)"\n' >"$scratch/node.toml"
    serve "${b[@]}" lnet serve --config "$scratch/node.toml"
    printf '[tcp]\npeer_credits = 4\ncongestion_control = "nonesuch"\n' >"$scratch/more.toml"
    fails 2 10 nonesuch "${ctl[@]}" import "$scratch/more.toml"
    advertises 10.77.0.2@tcp 10.78.0.2@tcp1
    stop_server
}

sighup_reloads_whole_or_not_at_all() {
    echo 'options lnet networks=tcp(ens2)' >"$scratch/lnet.conf"
    serve "${b[@]}" lnet serve --config "$scratch/lnet.conf"
    echo 'options lnet networks=tcp1(ens3),tcp(ens2) lnet_transaction_timeout=9' >"$scratch/lnet.conf"
    kill -HUP "$server"
    logs 1 '^note: reloaded'
    advertises 10.78.0.2@tcp1 10.77.0.2@tcp
    echo 'options lnet networks=tcp2(ens2),tcp(ens9)' >"$scratch/lnet.conf"
    kill -HUP "$server"
    logs 1 '^error: not reloaded: .*ens9'
    advertises 10.78.0.2@tcp1 10.77.0.2@tcp
    json "${ctl[@]}" global show
    holds '.global.transaction_timeout == 9'
    stop_server
}

peers_are_discovered_and_forgotten() {
    serve "${a[@]}" lnet serve --networks 'tcp(ens2),tcp1(ens3)'
    serve "${b[@]}" lnet serve --networks 'tcp(ens2)'
    "${ctl[@]}" ping 10.77.0.1@tcp | grep -x -- '  - nid: 10.78.0.1@tcp1'
    "${ctl[@]}" discover 10.77.0.1@tcp
    json "${ctl[@]}" peer show --nid 10.78.0.1@tcp1
    holds '.peer[0]["primary nid"] == "10.77.0.1@tcp"'
    "${ctl[@]}" peer del --prim_nid 10.77.0.1@tcp
    json "${ctl[@]}" peer list
    holds '.["peer list"] == []'
    fails 1 10 10.77.0.1 "${ctl[@]}" discover 7009-10.77.0.1@tcp
}

only_the_owner_and_root_may_manage() {
    local other=(setpriv --reuid 65533 --regid 65533 --clear-groups)
    serve "${b[@]}" "${user[@]}" lnet serve --networks 'tcp(ens2)' --control @node
    "${b[@]}" "${user[@]}" lnet net show --control @node
    "${b[@]}" lnet net show --control @node
    fails 1 10 'another user' "${b[@]}" "${other[@]}" lnet net del --net tcp --control @node
    advertises 10.77.0.2@tcp
    stop_server
}

# The interface appears, then gets a carrier, then an address.
waits_for_a_late_interface() {
    fails 2 10 'no interface .late0' "${b[@]}" lnet serve --networks 'tcp(late0)' --wait 300ms
    printf 'networks = "tcp(late0)"\nwait = "30s"\n' >"$scratch/late.toml"
    (
        sleep 0.5 && "${b[@]}" ip link add late0 type veth peer name late1
        sleep 0.5 && "${b[@]}" ip link set late0 up && "${b[@]}" ip link set late1 up
        sleep 0.5 && "${b[@]}" ip address add 10.79.0.2/24 dev late0
    ) &
    # A reload meanwhile does not end it.
    # shellcheck disable=SC2016
    serve "${b[@]}" sh -c '(sleep 0.7; kill -HUP $$) & exec "$@"' - lnet serve --config "$scratch/late.toml"
    grep '^ready .* 10.79.0.2@tcp' "$scratch/serve"
    stop_server
}

an_ni_follows_a_new_address() {
    "${b[@]}" ip link add moved type veth peer name moved-peer
    "${b[@]}" sh -c 'ip address add 10.80.0.5/24 dev moved; ip link set moved up; ip link set moved-peer up'
    serve "${b[@]}" lnet serve --networks 'tcp1(moved),tcp(ens2)' --wait 10s
    "${b[@]}" sh -c 'ip address flush dev moved; ip address add 10.80.0.6/24 dev moved'
    json "${ctl[@]}" net show --net tcp1
    holds '.net[0]["local NI(s)"][0].status == "down"'
    "${ctl[@]}" net add --net tcp1 --if moved
    json "${a[@]}" lnet ping 10.77.0.2@tcp
    holds '.nids == ["10.80.0.6@tcp1", "10.77.0.2@tcp"]'
    stop_server
}

a_command_changes_only_what_it_names() {
    serve "${b[@]}" lnet serve --networks 'tcp(ens2)'
    "${ctl[@]}" peer add --prim_nid 10.77.0.7@tcp --nid '10.78.0.[7-8]@tcp'
    "${ctl[@]}" peer add --prim_nid 10.77.0.9@tcp --non_mr
    "${ctl[@]}" route add --net o2ib --gateway 10.77.0.8@tcp --hop 2
    "${ctl[@]}" export >"$scratch/before"
    fails 2 10 'would delete 10.78.0.8@tcp' "${ctl[@]}" peer del --prim_nid 10.77.0.7@tcp --nid 10.77.0.7@tcp,10.78.0.7@tcp
    fails 2 10 'already a route' "${ctl[@]}" route add --net o2ib --gateway 10.77.0.8@tcp
    fails 2 10 'no NI 10.77.0.9@tcp on ens2' "${ctl[@]}" net del --net tcp --if ens2 --nid 10.77.0.9@tcp
    echo 'net: [{net type: tcp1, local NI(s): [{interfaces: {0: ens3}}, {tunables: {credits: 9}}]}]' >"$scratch/stray.yaml"
    fails 2 10 'remove the .-.' "${ctl[@]}" import "$scratch/stray.yaml"
    "${ctl[@]}" peer add --prim_nid 10.77.0.9@tcp
    echo 'options lnet accept_port=988' | "${ctl[@]}" import
    "${ctl[@]}" export | diff <(echo '#lnet-only: lnet.accept_port = 988'; cat "$scratch/before") -
    stop_server
}

# Leaves the router as $server, and a config for the first host that names no network.
start_router_and_far_server() {
    echo 'options lnet networks=tcp1(ens4) routes="tcp 10.81.0.2@tcp1"' >"$scratch/far.conf"
    echo 'options lnet routes="tcp1 10.77.0.2@tcp"' >"$scratch/near.conf"
    echo 'options lnet networks=tcp(ens2),tcp1(ens4) forwarding=enabled' >"$scratch/router.conf"
    serve "${b[@]}" lnet serve --config "$scratch/router.conf"
    logs 1 '^note: forwarding is on, as a router for tcp, tcp1$'
    local router=$server
    mv "$scratch/serve" "$scratch/router.log"
    serve "${c[@]}" lnet serve --config "$scratch/far.conf"
    logs 1 '^note: any host in 10.81.0.0/24, tcp may'
    mv "$scratch/router.log" "$scratch/serve"
    server=$router
}

ping_and_selftest_take_a_route() {
    local near=(--config "$scratch/near.conf") brief=(--test write --size 1M --duration 300ms --check full)
    start_router_and_far_server
    fails 1 10 10.81.0.3 "${a[@]}" lnet ping 10.81.0.3@tcp1
    json "${a[@]}" lnet ping 10.81.0.3@tcp1 "${near[@]}"
    holds '.nids == ["10.81.0.3@tcp1"]'
    "${a[@]}" "${user[@]}" lnet ping 10.81.0.3 "${near[@]}" --networks 'tcp(ens2)'
    json "${a[@]}" lnet selftest --to 10.81.0.3@tcp1 "${near[@]}" "${brief[@]}"
    all_clean
    json "${a[@]}" "${user[@]}" lnet selftest --to 10.81.0.3 "${near[@]}" "${brief[@]}"
    all_clean
    json "${ctl[@]}" stats show
    holds '.statistics | .route_count > 0 and .route_length >= 2097152'

    "${ctl[@]}" set routing 0
    logs 1 '^note: forwarding is off'
    fails 1 10 "does not forward" "${a[@]}" lnet ping 10.81.0.3@tcp1 "${near[@]}"
    kill -HUP "$server"
    logs 2 '^note: forwarding is on'
    soon '.nids == ["10.81.0.3@tcp1"]' "${a[@]}" lnet ping 10.81.0.3@tcp1 "${near[@]}" --timeout 1s
}

routes_are_shown_and_explained_as_they_are() {
    local near=("${a[@]}" lnetctl)
    start_router_and_far_server
    echo 'options lnet check_routers_before_use=1 router_ping_timeout=1 routes="tcp1 10.77.0.9@tcp:0; tcp1 10.77.0.2@tcp:1"' >"$scratch/checked.conf"
    json "${near[@]}" route explain 10.81.0.3@tcp1 --config "$scratch/near.conf"
    holds '(.running | not) and [.paths[] | [.chosen, .local, .gateway]] == [[true, "10.77.0.1@tcp", "10.77.0.2@tcp"]]'

    # Nobody has the preferred gateway's address.
    serve "${a[@]}" lnet serve --networks 'tcp(ens2)' --config "$scratch/checked.conf"
    "${near[@]}" route show -v | tee "$scratch/routes.yaml"
    "${near[@]}" config check "$scratch/routes.yaml" --networks 'tcp(ens2)'
    json "${near[@]}" route show -v
    holds '[.route[] | [.state, .reason != null]] == [["down", true], ["up", false]]'
    "${near[@]}" route explain 10.81.0.3@tcp1
    json "${near[@]}" route explain 10.81.0.3@tcp1
    holds '.running and [.paths[] | [.chosen, .gateway]] == [[true, "10.77.0.2@tcp"], [false, "10.77.0.9@tcp"]]'
    "${near[@]}" ping 10.81.0.3@tcp1
    "${near[@]}" route del --net tcp1
    fails 1 10 tcp1 "${near[@]}" ping 10.81.0.3@tcp1
    "${near[@]}" route add --net tcp1 --gateway 10.77.0.2@tcp
    "${near[@]}" ping 10.81.0.3@tcp1
}

a_lost_rail_is_shown_and_logged() {
    local second='.peer[0]["peer ni"][1]'
    serve "${a[@]}" lnet serve --networks 'tcp(ens2),tcp1(ens3)'
    serve "${b[@]}" lnet serve --networks 'tcp(ens2),tcp1(ens3)'
    "${ctl[@]}" discover 10.77.0.1@tcp 10.78.0.1@tcp1
    json "${ctl[@]}" peer show -v
    holds "$second"' | .state == "up" and .["health stats"]["health value"] == 1000'
    "${a[@]}" ip link set ens3 down
    soon "$second"' | .state == "down" and .paths[0].reason != null' "${ctl[@]}" peer show -v
    # The kernel can take over a second to report the carrier, which is longer than silence takes.
    soon '.net[0]["local NI(s)"][0] | .status == "down" and (.reason | test("carrier")) and .["health stats"]["health value"] == 0' \
        "${ctl[@]}" net show -v --net tcp1
    "${ctl[@]}" peer show -v | tee "$scratch/peers.yaml"
    "${ctl[@]}" config check "$scratch/peers.yaml"
    "${a[@]}" ip link set ens3 up
    soon "$second"'.state == "up"' "${ctl[@]}" peer show -v
    cat "$scratch/serve"
    grep -q 'WARN.*10.78.0.2@tcp1' "$scratch/serve"
    grep -q 'INFO.*10.78.0.2@tcp1' "$scratch/serve"
}

# A command that names no network takes both rails only once the warning's advice is followed.
two_rails_in_one_subnet_need_sysctls() {
    local fix link
    for link in rail0 rail1; do
        "${b[@]}" ip link add "$link" type veth peer name "$link-peer"
        "${b[@]}" ip address add "10.82.0.1${link#rail}/24" dev "$link"
        "${b[@]}" sh -c "ip link set $link up; ip link set $link-peer up"
        "${b[@]}" sysctl -w "net.ipv4.conf."{all,$link}.{arp_ignore=0,arp_announce=0} "net.ipv4.conf.$link.rp_filter=1"
    done
    serve "${b[@]}" lnet serve --networks 'tcp(rail0,rail1)' --wait 10s
    fix=$(grep -o 'sysctl -w [^`]*' "$scratch/serve")
    stop_server
    echo 'options lnet lnet_retry_count=1' >"$scratch/bare.conf"
    json "${ctl[@]}" route explain 10.82.0.99@tcp --config "$scratch/bare.conf"
    holds '.paths | length == 1'
    "${b[@]}" sh -c "$fix"
    json "${ctl[@]}" config check --networks 'tcp(rail0,rail1)'
    holds '.warnings == []'
    json "${ctl[@]}" route explain 10.82.0.99@tcp --config "$scratch/bare.conf"
    holds '[.paths[].local] | sort == ["10.82.0.10@tcp", "10.82.0.11@tcp"]'
}

# on_a_full_disk FILE COMMAND...: in a directory with no room, it fails and leaves FILE as it was.
on_a_full_disk() {
    mkdir -p "$scratch/disk"
    # shellcheck disable=SC2016
    fails 1 60 'No space left' "${b[@]}" sh -c 'mount -t tmpfs -o size=16k none "$0" && cd "$0" || exit 9
        file=$1; shift; echo old >"$file"; head -c 1M /dev/zero >fill 2>/dev/null
        "$@"; status=$?
        [ "$(cat "$file")" = old ] && [ "$(ls -A | wc -l)" = 2 ] || exit 9; exit $status' "$scratch/disk" "$@"
}

files_are_replaced_whole_or_not_at_all() {
    local kept=$scratch/kept.yaml
    serve "${b[@]}" lnet serve --networks 'tcp(ens2)'
    "${ctl[@]}" route add --net o2ib --gateway '10.77.0.[10-250]@tcp'
    "${ctl[@]}" export >"$scratch/whole"
    on_a_full_disk saved.yaml lnet export saved.yaml
    on_a_full_disk lnet.1 lnet man --directory .
    echo old >"$kept"
    fails 1 10 'too large' "${b[@]}" prlimit --fsize=1000 lnet export "$kept"
    [ "$(cat "$kept")" = old ]

    chown 65534:65533 "$kept"
    chmod 640 "$kept"
    ln -s kept.yaml "$scratch/link"
    ln -s absent.yaml "$scratch/dangling"
    "${ctl[@]}" export "$scratch/link"
    "${ctl[@]}" export "$scratch/dangling"
    [ "$(stat -c %u:%g:%a "$kept")" = 65534:65533:640 ]
    cmp "$scratch/whole" "$kept"
    cmp "$scratch/whole" "$scratch/absent.yaml"
    "${ctl[@]}" export /dev/stdout | cmp "$scratch/whole" -
    "${ctl[@]}" export /dev/fd/3 3>&1 | cmp "$scratch/whole" -
    "${ctl[@]}" export /dev/fd/3 3>>"$kept"
    cat "$scratch/whole" "$scratch/whole" | cmp - "$kept"
    for words in export 'net show' 'config convert --networks tcp --to toml' man 'completions bash' --help --version; do
        fails 1 10 'No space left' "${b[@]}" sh -c "lnet $words >/dev/full"
    done
    stop_server
}

a_restart_from_an_export_is_no_more_open() {
    printf '%s\n' 'networks = "tcp(ens2)"' '[lnet]' 'allow = ["10.77.0.9@tcp"]' 'nat = ["10.77.0.9@tcp"]' \
        'consoles = []' 'accept = "secure"' 'max_peers = 7' >"$scratch/closed.toml"
    serve "${b[@]}" lnet serve --config "$scratch/closed.toml"
    "${ctl[@]}" export "$scratch/export"
    stop_server
    lnet config convert "$scratch/closed.toml" --to modprobe >"$scratch/converted"
    for file in export converted; do
        serve "${b[@]}" lnet serve --config "$scratch/$file"
        fails 1 10 'add 10.77.0.1@tcp to .allow.' "${a[@]}" lnet ping 10.77.0.2@tcp
        fails 1 10 'below 1024' "${a[@]}" "${user[@]}" lnet ping 10.77.0.2@tcp
        "${ctl[@]}" export | sort | diff <(sort "$scratch/export") -
        "${ctl[@]}" net del --net tcp
        fails 2 10 'has no network' "${ctl[@]}" export
        stop_server
    done
}

a_reload_of_a_config_that_was_cut_short_is_refused() {
    local config=$scratch/reloaded.toml lines
    printf '%s\n' '# site' 'networks = "tcp(ens3)"' '[lnet]' 'allow = ["10.78.0.9@tcp"]' >"$scratch/whole.toml"
    cp "$scratch/whole.toml" "$config"
    serve "${b[@]}" lnet serve --config "$config"
    "${ctl[@]}" route add --net o2ib --gateway 10.78.0.9@tcp
    "${ctl[@]}" export >"$scratch/before"
    for lines in 3 2 1 0; do
        head -n $lines "$scratch/whole.toml" >"$config"
        fails 2 10 'no longer holds|is gone' "${ctl[@]}" reload
    done
    kill -HUP "$server"
    logs 5 '^error: not reloaded'
    "${ctl[@]}" export | diff "$scratch/before" -
    fails 2 10 'is empty' "${b[@]}" lnet serve --config "$config"
    sed 's/0.9@/0.1@/' "$scratch/whole.toml" >"$config"
    "${ctl[@]}" reload
    "${a[@]}" lnet ping 10.78.0.2@tcp
    stop_server
}

a_command_to_a_stopped_server_times_out_and_never_applies() {
    serve "${b[@]}" lnet serve --networks 'tcp(ens2)'
    kill -STOP "$server"
    fails 1 20 'was not carried out' "${ctl[@]}" peer add --prim_nid 10.77.0.99@tcp
    kill -CONT "$server"
    "${ctl[@]}" peer list | tee "$scratch/out"
    if grep -q 10.77.0.99 "$scratch/out"; then return 1; fi
    stop_server
}

a_public_address_is_used_only_when_named() {
    trap '"${b[@]}" ip link delete wan; kill -9 "${started[@]}" || true' EXIT
    "${b[@]}" sh -c 'ip link add wan up type veth peer name wan-peer; ip link set wan-peer up
        ip address add 203.0.113.5/24 dev wan; ip address add 2001:db8::5/64 dev wan-peer nodad'
    await_link "$pair-2" wan
    echo '# nothing but comments' >"$scratch/lnet.conf"
    serve "${b[@]}" lnet serve --config "$scratch/lnet.conf"
    "${ctl[@]}" reload
    if "${b[@]}" ss -Htln | grep -E '203.0.113.5|2001:db8'; then return 1; fi
    logs 2 '^note: left out wan'
    local networks
    networks=$(sed -n "s/^note: left out wan,.*--networks '\(.*\)'/\1/p" "$scratch/serve")
    stop_server
    serve "${b[@]}" lnet serve --networks "$networks"
    grep '^ready.* 10.77.0.2@tcp.* 203.0.113.5@tcp' "$scratch/serve"
    stop_server
}

make_link() {
    "${a[@]}" ip link add again type veth peer name again netns "$pair-2"
    for host in 1 2; do
        ip -n "$pair-$host" link set again up
        ip -n "$pair-$host" address add "10.79.0.$host/24" dev again
    done
    await_link "$pair-1" again
    await_link "$pair-2" again
}

an_interface_that_is_made_again_is_served_again() {
    trap '"${b[@]}" ip link delete again; kill -9 "${started[@]}" || true' EXIT
    make_link
    serve "${a[@]}" lnet serve --networks 'tcp(again)'
    serve "${b[@]}" "${user[@]}" lnet serve --networks 'tcp(again)'
    for _ in 1 2 3; do
        "${a[@]}" lnet discover 9880-10.79.0.2@tcp
        "${b[@]}" ip link delete again
        make_link
        within 2 "${a[@]}" lnet ping 10.79.0.2@tcp
    done
}

# low_ports SERVER_OPTIONS: how many ports below 1024 a root client holds towards such a server.
low_ports() {
    serve "${b[@]}" lnet serve --config "$(config_of "networks=tcp(ens2) $1")"
    "${a[@]}" lnet discover 10.77.0.2@tcp >&2
    "${a[@]}" ss -Htn state established 'sport < :988 or ( sport > :988 and sport < :1024 )' | wc -l
    stop_server
}

low_ports_are_held_only_where_they_are_needed() {
    serve "${a[@]}" lnet serve --networks 'tcp(ens2)' --pid 7001
    [ "$(low_ports accept=all)" = 0 ]
    [ "$(low_ports accept=secure)" -gt 0 ]
}

check a_restart_from_an_export_is_no_more_open
check a_reload_of_a_config_that_was_cut_short_is_refused
check a_command_to_a_stopped_server_times_out_and_never_applies
check a_public_address_is_used_only_when_named
check an_interface_that_is_made_again_is_served_again
check low_ports_are_held_only_where_they_are_needed
check files_are_replaced_whole_or_not_at_all
check ping_and_selftest_take_a_route
check routes_are_shown_and_explained_as_they_are
check a_lost_rail_is_shown_and_logged
check two_rails_in_one_subnet_need_sysctls
check an_ni_follows_a_new_address
check a_command_changes_only_what_it_names
check other_networks_are_not_disturbed
check export_restart_import_export
check a_failed_import_is_rolled_back
check a_restart_is_rolled_back
check sighup_reloads_whole_or_not_at_all
check peers_are_discovered_and_forgotten
check only_the_owner_and_root_may_manage
check waits_for_a_late_interface
finish
