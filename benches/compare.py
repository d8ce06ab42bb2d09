#!/usr/bin/env python3
"""lnet's tcp driver against the bare socket and UCX, between two network namespaces.

    cargo build --release --bins --example echo
    sudo benches/compare.py target/release/lnet [--ucx /opt/ucx/bin/ucx_perftest]

With --shm it measures the shm driver against UCX's shared memory instead: see docs/shm.md.
With --rpc it measures RPC against tonic, Mercury and the selftest instead: see docs/rpc.md.
Each tool takes its turn in every round, and a ratio is to the peer in the same round. It prints
each ratio's median and range, and exits 1 if a median misses its target.
Needs Debian's: iperf3 iproute2 sockperf ucx-utils util-linux
"""

import argparse
import os
import re
import sys
from functools import partial
from pathlib import Path

from peers import hosts, table
from peers.table import Row, Tool
from peers.tools import MIB, Bench, ucx_version

PING_PAYLOAD = 160


def rows(bench: Bench, lnet: str, ucx_builds: list[str]) -> list[Row]:
    def ours(test: str, size: int, concurrency: int, *flags: str) -> Tool:
        return Tool("lnet", partial(bench.lnet, lnet, test, size, concurrency, *flags))

    def ucx(test: str, size: int, per_second: int, *settings: str) -> list[Tool]:
        return [
            Tool(
                f"UCX {ucx_version(build)}",
                partial(bench.ucx, build, test, size, per_second, *settings),
            )
            for build in ucx_builds
        ]

    iperf3, sockperf = Tool("iperf3", bench.iperf3), Tool("sockperf", bench.sockperf)
    ucx_bulk = ucx("tag_bw", MIB, 4000)
    found = []
    for test in ("write", "read"):
        bulk, work = ours(test, MIB, 8), f"1 MiB {test}"
        found.append(Row(work, "MiB/s", bulk, iperf3, 0.95))
        found += [Row(work, "MiB/s", bulk, peer, 1) for peer in ucx_bulk]
        found.append(Row(work, "CPU s/GiB", bulk, iperf3, 1.1))
    found.append(Row("ping, sleeping", "µs", ours("ping", 1, 1), sockperf, 1.25))
    polling = ours("ping", 1, 1, "--busy-poll")
    for peer in ucx("tag_lat", PING_PAYLOAD, 50_000):
        found.append(Row("ping, polling", "µs", polling, peer, 1))
    pings, echo = ours("ping", 1, 256), str(Path(lnet).parent / "examples" / "echo")
    bare = Tool("a bare echo", partial(bench.echo, echo))
    found.append(Row("256 pings at once", "a second", pings, bare, 0.33))
    for work, many, size, target in (
        ("256 pings at once", pings, 64, 1.6),
        ("256 writes of 4 KiB at once", ours("write", 4096, 256), 4096, 2),
    ):
        # Nagle's algorithm batches a one-way stream, which gives UCX its best rate.
        nagle = ucx("tag_bw", size, 400_000, "UCX_TCP_NODELAY=n")
        found += [Row(work, "a second", many, peer, target) for peer in nagle]
    return found


def shm_rows(bench: Bench, lnet: str, ucx_builds: list[str]) -> list[Row]:
    """UCX always polls, so each row is measured with --busy-poll. Some are also shown without."""
    found = []
    for work, unit, load, peer_load, target in (
        ("ping", "µs", ("ping", 1, 1), ("tag_lat", PING_PAYLOAD, 1_000_000), 1.25),
        ("1 MiB write", "MiB/s", ("write", MIB, 8), ("tag_bw", MIB, 10_000), 1),
        ("1 MiB read", "MiB/s", ("read", MIB, 8), ("tag_bw", MIB, 10_000), 1),
        ("256 pings at once", "a second", ("ping", 1, 256), ("tag_bw", 64, 5_000_000), 0.5),
    ):
        polling = Tool("lnet", partial(bench.shm, lnet, *load, "--busy-poll"))
        sleeping = Tool("lnet", partial(bench.shm, lnet, *load))
        for build in ucx_builds:
            run = partial(bench.ucx, build, *peer_load, "UCX_TLS=sm,self")
            peer = Tool(f"UCX {ucx_version(build)}", run)
            found.append(Row(f"{work}, polling", unit, polling, peer, target))
            if unit != "µs":
                found.append(Row(f"{work}, sleeping", unit, sleeping, peer, target))
    return found


def rpc_rows(bench: Bench, lnet: str, programs: Path, earlier: Path | None) -> list[Row]:
    def tool(name: str, concurrency: int, bulk: str, *flags: str) -> Tool:
        binary = str(programs / f"{name.lower()}-bench")
        return Tool(name, partial(bench.rpc, binary, concurrency, bulk, *flags))

    has_mercury = (programs / "mercury-bench").exists()
    if not has_mercury:
        print(f"skipped Mercury: {programs} has no mercury-bench", file=sys.stderr)
    found = []
    for test in ("write", "read"):
        selftest = Tool("the selftest", partial(bench.lnet, lnet, test, MIB, 8))
        ours = tool("lnet", 0, test)
        found.append(Row(f"RPC with a 1 MiB {test}", "MiB/s", ours, selftest, 0.95))
        if has_mercury:
            found.append(Row(found[-1].work, "MiB/s", ours, tool("Mercury", 0, test), None))
    for concurrency, bulk in ((1, ""), (16, ""), (256, ""), (16, "write"), (256, "write")):
        work = f"RPC of 256 bytes, {concurrency} at once, {'beside bulk' if bulk else 'idle'}"
        ours, peers = tool("lnet", concurrency, bulk), [tool("tonic", concurrency, bulk)]
        if bulk:
            eager = tool("tonic", concurrency, bulk, "--event-interval", "4")
            peers.append(Tool("tonic, eager", eager.run))
        if has_mercury:
            peers.append(tool("Mercury", concurrency, bulk))
        for peer in peers:
            target = 3 if (concurrency, bulk) == (256, "") else 2
            found.append(Row(work, "a second", ours, peer, target))
            found.append(Row(work, "p99 µs", ours, peer, 1))
            found += [Row(work, "MiB/s", ours, peer, 1)] if bulk else []
    if earlier:
        threaded = Bench(bench.pair.sharing_cores(), bench.seconds)
        new, old = (
            Tool(name, partial(threaded.rpc, str(binary), 64, "", "--threads", "2"))
            for name, binary in (("lnet", programs / "lnet-bench"), ("earlier", earlier.absolute()))
        )
        found.append(Row("RPC of 256 bytes, 64 tasks on two threads", "a second", new, old, 1.5))
    return found


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("lnet", help="a release build of the command")
    parser.add_argument("--ucx", action="append", default=[], help="one more ucx_perftest")
    parser.add_argument("--shm", action="store_true", help="measure shared memory")
    parser.add_argument("--rpc", type=Path, help="the folder with the programs of benches/rpc")
    parser.add_argument("--earlier", type=Path, help="lnet-bench, built on an earlier release")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=int, default=2, help="of each tool in each round")
    parser.add_argument("--congestion", default="cubic", help="for every tool")
    parser.add_argument("--only", default="", help="a pattern for the work and the peer")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    try:
        with hosts.pair(options.congestion) as pair:
            bench = Bench(pair, options.seconds)
            lnet = os.path.abspath(options.lnet)
            if options.rpc:
                every = rpc_rows(bench, lnet, options.rpc.absolute(), options.earlier)
            elif options.shm:
                every = shm_rows(bench, lnet, ["ucx_perftest", *options.ucx])
            else:
                every = rows(bench, lnet, ["ucx_perftest", *options.ucx])
            chosen = [
                row for row in every if re.search(options.only, f"{row.work} {row.peer.name}")
            ]
            results = table.measure(chosen, options.rounds)
    except (hosts.Failure, OSError) as failure:
        sys.exit(f"error: {failure}")
    print(table.markdown(results))
    if options.chart:
        options.chart.write_text(table.chart(results))
    return 0 if all(result.holds() for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
