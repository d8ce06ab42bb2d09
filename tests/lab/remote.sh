# shellcheck shell=bash disable=SC2153
# Lets node 1 of the lab run commands in the shells of the others.

# on NODE COMMAND...: gives its output and its status.
on() {
    local node=$1 job limit=$((SECONDS + 120))
    shift
    job=$(mktemp "$LAB/job.XXXXXX")
    printf '%q ' "$@" >"$job"
    mv "$job" "$LAB/todo.$node"
    until [ -s "$LAB/status.$node" ] || [ "$SECONDS" -gt "$limit" ]; do sleep 0.2; done
    cat "$LAB/output.$node"
    [ -s "$LAB/status.$node" ] || { echo "node $node did not finish: $*" >&2; return 124; }
    job=$(<"$LAB/status.$node")
    rm "$LAB/status.$node"
    return "$job"
}

# What the other nodes run, until node 1 calls `dismiss`.
obey() {
    local job
    until [ -e "$LAB/dismissed" ]; do
        [ -e "$LAB/todo.$NODE" ] || { sleep 0.3; continue; }
        job=$(<"$LAB/todo.$NODE")
        rm "$LAB/todo.$NODE"
        eval "$job" >"$LAB/output.$NODE" 2>&1
        echo "$?" >"$LAB/status.$NODE"
    done
}

dismiss() {
    touch "$LAB/dismissed"
}
