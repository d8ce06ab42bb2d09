#!/bin/bash
# A selftest script as admins write them. It runs unchanged with Lustre's `lst` and with ours.
#
#   lst-script.sh CLIENT_NIDS SERVER_NIDS CHECK
set -e
export LST_SESSION=$$
lst new_session --timeout 100 read_write
trap 'lst end_session' EXIT
lst add_group clients "$1"
lst add_group servers "$2"
lst add_batch bulk_rw
lst add_test --batch bulk_rw --concurrency 2 --from clients --to servers brw read "check=$3" size=1M
lst add_test --batch bulk_rw --distribute 1:1 --from clients --to servers brw write "check=$3" size=20K
lst add_test --batch bulk_rw --loop 100 --from clients --to servers brw write "check=$3" size=1024
lst add_test --batch bulk_rw --loop 100 --from clients --to servers brw
lst add_test --batch bulk_rw --from servers --to clients ping
lst run bulk_rw
lst stat --delay 2 --count 1 clients servers
lst ping --group servers
lst stop bulk_rw
lst show_error clients servers
