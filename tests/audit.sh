#!/bin/bash
# The dependencies' licences, versions and sources, against deny.toml.
#
#   tests/audit.sh [--advisories]
#
# With --advisories it also fetches RustSec's database, which needs the internet.
# Needs cargo-deny 0.19.
set -euo pipefail
cd "$(dirname "$0")/.."

checks=(licenses bans sources)
case ${1:-} in
--advisories) checks+=(advisories) ;;
'') echo 'SKIPPED: advisories; where the internet can be reached, run tests/audit.sh --advisories' ;;
*) echo 'usage: tests/audit.sh [--advisories]' >&2 && exit 2 ;;
esac
cargo deny --locked --workspace check "${checks[@]}"
