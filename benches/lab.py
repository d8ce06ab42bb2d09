#!/usr/bin/env python3
"""lnet against perftest and kernel Lustre, between two emulated hosts with soft-RoCE.

    benches/lab.py target/release/lnet [--lustre TREE]

The tools take turns within one boot. It prints each ratio's median and range, and exits 1 if a
median misses its target. Needs what tests/rdma-lab does, and Debian's: iperf3 jq perftest
"""

import argparse
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

from peers.table import Result, Row, Tool, markdown

HERE = Path(__file__).resolve().parent
# The work, its unit, our figure, the peer's, and the target.
ROWS = [
    ("o2ib, 1 MiB write", "MiB/s", "lnet-o2ib-write", "ib_write_bw", 0.9),
    ("o2ib, 1 MiB read", "MiB/s", "lnet-o2ib-read", "ib_write_bw", 0.9),
    ("o2ib, 1 MiB write", "MiB/s", "lnet-o2ib-write", "lst-o2ib-write", 1),
    ("o2ib, 1 MiB read", "MiB/s", "lnet-o2ib-read", "lst-o2ib-read", 1),
    ("o2ib, ping", "µs", "lnet-o2ib-ping", "ib_send_lat", 1.5),
    ("tcp, 1 MiB write", "MiB/s", "lnet-tcp-write", "lst-tcp-write", 1),
    ("tcp, 1 MiB read", "MiB/s", "lnet-tcp-read", "lst-tcp-read", 1),
    ("tcp, 1 MiB write, the sending process", "CPU s/GiB", "lnet-process", "iperf3-process", 0.5),
    ("tcp, 1 MiB write, the sending host", "CPU s/GiB", "lnet-host", "lst-host", 1),
    ("tcp, ping", "a second", "lnet-tcp-ping", "lst-tcp-ping", 1),
]


def measure(arguments: list[str]) -> dict[str, list[float]]:
    figures = defaultdict(list)
    with TemporaryDirectory() as shared:
        lab = [HERE.parent / "tests/rdma-lab", "-t", "3600", "-o", shared, HERE / "lab.sh"]
        if subprocess.run([*lab, *arguments], stdout=sys.stderr).returncode != 0:
            sys.exit("error: a tool failed in the lab")
        for tool, figure in map(str.split, Path(shared, "figures").read_text().splitlines()):
            figures[tool].append(float(figure))
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("lnet", type=Path, help="a release build of the command")
    parser.add_argument("--lustre", type=Path, help="a Lustre tree, built for the lab's kernel")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3, help="of each tool in each round")
    options = parser.parse_args()
    for tool, package in [("iperf3", "iperf3"), ("jq", "jq"), ("ib_write_bw", "perftest")]:
        if not shutil.which(tool):
            sys.exit(f"error: {tool} is missing; install Debian's {package}")
    lustre = [options.lustre.resolve()] if options.lustre else []
    figures = measure(
        [*map(str, [options.lnet.resolve(), options.rounds, options.seconds, *lustre])]
    )
    results = []
    for work, unit, ours, peer, target in ROWS:
        if peer in figures:
            tools = (Tool(name.split("-")[0], dict) for name in (ours, peer))
            results.append(Result(Row(work, unit, *tools, target), figures[ours], figures[peer]))
    print(markdown(results))
    if not lustre:
        print("\nskipped: the rows for kernel lst need --lustre")
    return 0 if all(result.holds() for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
