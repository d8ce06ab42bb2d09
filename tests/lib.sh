# shellcheck shell=bash disable=SC2030,SC2031
# What the whole-system tests share. A test is a function; `check` runs one and counts it.

passed=0 failed=0
scratch=$(mktemp -d)
chmod 755 "$scratch"
started=()
trap 'kill -9 "${started[@]}" 2>/dev/null || true; declare -F clean_up >/dev/null && clean_up; rm -rf "$scratch"' EXIT

# use_lnet PATH: puts a copy on PATH, where an ordinary user can run it too.
use_lnet() {
    install -m 755 "$1" "$scratch/lnet"
    PATH=$scratch:$PATH
}

# A prefix that runs a command as an ordinary user, with the usual 8 MiB of locked memory.
# shellcheck disable=SC2034
user=(prlimit --memlock=8388608 setpriv --reuid 65534 --regid 65534 --clear-groups)

# check TEST [ARG...]: the test fails at its first failing command.
check() {
    (
        set -eE
        trap 'echo "failed at line $LINENO: $BASH_COMMAND"' ERR
        started=()
        trap 'kill -9 "${started[@]}" 2>/dev/null || true' EXIT
        "$@"
    ) >"$scratch/log" 2>&1
    # A test inside `if` would run without `set -e`.
    # shellcheck disable=SC2181
    if [ $? = 0 ]; then
        passed=$((passed + 1))
        echo "ok    $*"
        [ -z "${VERBOSE:-}" ] || cat "$scratch/log"
    else
        failed=$((failed + 1))
        echo "FAIL  $*"
        cat "$scratch/log"
    fi
}

finish() {
    echo "$passed passed, $failed failed"
    [ "$failed" = 0 ]
}

# within SECONDS COMMAND...: waits until it succeeds, trying every $poll seconds.
within() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        [ "$SECONDS" -le "$deadline" ] || { echo "not within $1 s: ${*:2}"; return 1; }
        sleep "${poll:-0.05}"
    done
}

# await_link NAMESPACE INTERFACE: the kernel can take over a second to report a new carrier.
await_link() {
    within 30 ip netns exec "$1" grep -q up "/sys/class/net/$2/operstate"
}

# serve COMMAND...: starts a server and waits until it is ready. Sets $server, and $scratch/serve.
serve() {
    rm -f "$scratch/serve"
    "$@" >"$scratch/serve" 2>&1 &
    server=$!
    started+=("$server")
    until grep -qs '^ready' "$scratch/serve"; do
        kill -0 "$server" || { cat "$scratch/serve"; return 1; }
        sleep 0.1
    done
}

# config_of OPTIONS: the name of a new modprobe file that gives lnet these options.
config_of() {
    local file
    file=$(mktemp "$scratch/XXXXXX.conf")
    echo "options lnet $1" >"$file"
    chmod 644 "$file"
    echo "$file"
}

# serve_with OPTIONS: a server with these options for lnet, in place of the last.
serve_with() {
    [ -z "${server:-}" ] || stop_server || true
    serve lnet serve --config "$(config_of "$1")"
}

# Ends the last server, which must exit cleanly.
stop_server() {
    kill "$server"
    wait "$server"
}

# json COMMAND...: runs it with --json, and keeps the document for `holds`.
json() {
    "$@" --json >"$scratch/json" || { cat "$scratch/json"; return 1; }
}

# holds [JQ_OPTION...] FILTER: the filter is true of the last document.
holds() {
    [ -s "$scratch/json" ] || { echo "no document for: $*"; return 1; }
    jq -e "$@" "$scratch/json" >/dev/null || { echo "not true: $*"; jq -c . "$scratch/json"; return 1; }
}

# json_with_status STATUS COMMAND...: like `json`, for a command that ends with that status.
json_with_status() {
    local status=0
    "${@:2}" --json >"$scratch/json" || status=$?
    [ "$status" = "$1" ] || { echo "exit status $status, not $1"; jq -c . "$scratch/json"; return 1; }
}

# names ID STATUS PATTERN: the last doctor's check has that status, and its finding and fix match.
names() {
    # shellcheck disable=SC2016
    holds --arg id "$1" --arg status "$2" --arg pattern "$3" \
        '.checks[] | select(.id == $id) | .status == $status and ("\(.found) \(.fix)" | rtrimstr(" ") | test($pattern))'
}

# Every run of the last selftest moved something, with no error.
all_clean() {
    holds '(.runs | length > 0) and all(.runs[]; .errors == 0 and .ops > 0 and .bytes == .ops * .size)'
}

# fails STATUS SECONDS PATTERN COMMAND...: it ends in time with that status, and says why once.
fails() {
    local expected=$1 limit=$2 pattern=$3 status=0
    shift 3
    timeout -s KILL "$limit" "$@" >"$scratch/out" 2>"$scratch/err" || status=$?
    cat "$scratch/err"
    [ "$status" = "$expected" ] || { echo "exit status $status, not $expected"; return 1; }
    [ "$(grep -c '^error: ' "$scratch/err")" = 1 ] || { echo "not one error"; return 1; }
    grep -Ezq "$pattern" "$scratch/err" || { echo "no match for: $pattern"; return 1; }
}

# close_to A B: within 10% of each other.
close_to() {
    echo "$1 against $2"
    jq -en "$1 > 0 and ($1 / $2 - 1 | fabs) <= 0.1" >/dev/null
}

# script_passes COMMAND...: a run of lab/lst-script.sh shows traffic both ways, and no error.
script_passes() {
    local out=$scratch/lst.out
    "$@" | tee "$out"
    [ "${PIPESTATUS[0]}" = 0 ]
    [ "$(awk '/Bandwidth/ { getline r; getline w; split(r, a); split(w, b); if (a[3] > 0 && b[3] > 0) n++ } END { print n }' "$out")" = 2 ]
    grep -q ': Active \[session: read_write ' "$out"
    [ "$(grep -c '^Total 0 error nodes' "$out")" = 2 ]
}
