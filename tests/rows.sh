# shellcheck shell=bash disable=SC2154
# Tables of faults. A row has five fields, with ` | ` between them:
#
#   STAGE | COMMAND | STATUS | what the output must match | what it must not match
#
# STAGE is shell code that runs after the caller's `reset`. COMMAND holds lnet's arguments, and runs
# through the caller's `here`. STATUS is a pattern for the exit status.

# Reads the next row of standard input into $row.
read_row() {
    while read -r row; do
        [[ -z $row || $row == '#'* ]] || return 0
    done
    return 1
}

stage_and_run() {
    local fields command status=0 output
    mapfile -t fields <<<"${1// | /$'\n'}"
    fields[3]=${fields[3]% |}
    command=${fields[1]}
    exec </dev/null
    reset
    eval "${fields[0]}"
    set -f
    output=$(eval "here timeout -s KILL 100 lnet $command" 2>&1) || status=$?
    echo "$output"
    [[ $status =~ ^${fields[2]}$ ]] || { echo "exit status $status"; return 1; }
    [[ $output =~ ${fields[3]} ]]
    [[ -z ${fields[4]:-} || ! $output =~ ${fields[4]} ]]
}
