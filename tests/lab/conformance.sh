#!/bin/bash
# Only the conformance suite of o2ib, for a second device.
#
#   RDMA_LAB_KERNEL=6.12 tests/rdma-lab -n 1 tests/lab/conformance.sh TEST_BINARY...
#
# The binaries are those that tests/lab/o2ib.sh takes.
set -euo pipefail

uname -r
for binary; do
    [[ $binary != */conformance-* ]] || "$binary" --ignored --test-threads 1
done | tee /tmp/output
grep -q '2 passed' /tmp/output
