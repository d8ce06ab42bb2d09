"""Judges the logs of tests/soak.sh, and prints the verdict."""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

Line = dict[str, Any]
# The name of a check, and how it failed.
Failures = Iterator[tuple[str, str]]

KIB, MIB = 1 << 10, 1 << 20
# Each long-lived process, and its log.
LONG_LIVED = {
    "client": "client",
    "near server": "near",
    "far server": "far",
    "router": "router",
    "lnet serve": "watcher",
}
# How far a floor may rise. Tables and pools grow to what their busiest moment needed.
SLACK = {"heap": 512 * KIB, "buffers": 24 * MIB, "resident": 24 * MIB, "pinned": 24 * MIB}
# One peer's connections on two rails, which may all have been open only at the end.
SPARE_DESCRIPTORS = 6
KINDS = ["put", "get", "rpc", "selftest", "visit"]
PLANTED = {f"wrong {kind}" for kind in KINDS[:4]} | {
    *("hung get", "recovery", "heap", "buffers", "resident", "descriptors", "leftovers")
}


def read(path: Path) -> list[Line]:
    lines = []
    for text in path.read_text().splitlines():
        # `lnet serve` prints prose, and a kill can cut a line short.
        with suppress(ValueError):
            lines.append(json.loads(text))
    return lines


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.logs = {path.stem: read(path) for path in sorted(folder.glob("*.json"))}
        self.began, self.ended = self.notes("began"), self.notes("ended")

    def notes(self, key: str) -> list[Line]:
        return [line for line in self.logs["schedule"] if key in line]

    def samples(self, log: str, start: float = 0, end: float = float("inf")) -> list[Line]:
        lines = self.logs[log]
        return [line for line in lines if "process" in line and start <= line["time"] <= end]

    def at(self, share: float) -> float:
        """The time at which that share of the faults' period had passed."""
        start, end = self.began[0]["time"], self.ended[0]["time"]
        return start + share * (end - start)

    def floors(self, log: str, measure: str) -> tuple[int, int]:
        """What is always held, in the second quarter of the run and from the last one on."""
        # A process may be frozen for a whole quarter of a short run.
        early = self.samples(log, self.at(0.25), self.at(0.5))
        early = early or self.samples(log, self.at(0.25))[:1]
        late = self.samples(log, self.at(0.75), self.at(1)) or self.samples(log)[-1:]
        return min(line[measure] for line in early), min(line[measure] for line in late)

    def descriptors(self, log: str) -> tuple[int, int]:
        """The most in the first half, and those at rest."""
        most = max(line["descriptors"] for line in self.samples(log, 0, self.at(0.5)))
        return most, self.samples(log)[-1]["descriptors"]

    def measures(self, log: str) -> list[str]:
        return [measure for measure in SLACK if self.samples(log)[-1].get(measure) is not None]


def incidents(run: Run) -> Failures:
    for name, lines in run.logs.items():
        for key in ("wrong", "hung"):
            for line in (line for line in lines if key in line):
                yield f"{key} {line[key]}", f"in {name}, {line['what']}"
    for path in sorted(run.folder.glob("*.log")):
        for text in path.read_text().splitlines():
            if "panicked" in text or text.startswith("Error: "):
                yield "crash", f"in {path.stem}: {text}"
    for note in run.notes("stuck"):
        lanes = run.samples("client", 0, note["time"])[-1]["lanes"]
        causes = [
            f"{one['kind']} to {one['peer']}: {one['error']}" for one in lanes if one["error"]
        ]
        yield "recovery", "; ".join([note["stuck"], *causes[:2]])


def growth(run: Run) -> Failures:
    for name, log in LONG_LIVED.items():
        for measure in run.measures(log):
            early, late = run.floors(log, measure)
            if late - early > SLACK[measure]:
                yield measure, f"of the {name} grew by {(late - early) // KIB:,} KiB"


def unrest(run: Run, samples: int = 4) -> Failures:
    """What is still held, in each of the last samples, after the load has stopped."""
    latest = max(line["time"] for lines in run.logs.values() for line in lines)
    for name, log in LONG_LIVED.items():
        recent = run.samples(log)[-samples:]
        if latest - recent[-1]["time"] > 30:
            yield "crash", f"of the {name}, which has stopped reporting"
        # A probe may be in flight in any one sample.
        if all(line.get("held") or line.get("running") for line in recent):
            yield "leftovers", f"in the {name}: {recent[-1]['held'] or 'a lane still runs'}"
        most, last = run.descriptors(log)
        if last > most + SPARE_DESCRIPTORS:
            yield "descriptors", f"of the {name} grew from {most} to {last}"


def print_figures(run: Run) -> None:
    faults = Counter(note["fault"].split()[0] for note in run.notes("fault"))
    listed = ", ".join(f"{count} {kind}" for kind, count in faults.most_common())
    print(f"{faults.total()} faults in {run.at(1) - run.at(0):.0f} s: {listed}")
    times = [note["time"] - note["recovered"] for note in run.notes("recovered")[1:]]
    if times:
        spread = f"{median(times):.1f} s at the median, {max(times):.1f} s at most"
        print(f"{len(times)} checks of recovery: all lanes worked again after {spread}")

    print(f"\n{'client':12}{'succeeded':>10}{'failed':>8}{'MiB checked':>13}{'slowest, s':>12}")
    for kind in KINDS:
        lanes = [lane for lane in run.samples("client")[-1]["lanes"] if lane["kind"] == kind]
        good, bad, moved = (
            sum(one[key] for one in lanes) for key in ("succeeded", "failed", "bytes")
        )
        slowest = max(lane["slowest_s"] for lane in lanes)
        print(f"{kind:12}{good:>10,}{bad:>8,}{moved // MIB:>13,}{slowest:>12.1f}")

    print(f"\n{'KiB':12}" + "".join(f"{title:>18}" for title in [*SLACK, "descriptors"]))
    for name, log in LONG_LIVED.items():
        pairs = {key: [size // KIB for size in run.floors(log, key)] for key in run.measures(log)}
        row = [*map(pairs.get, SLACK), run.descriptors(log)]
        cells = [f"{pair[0]:,} -> {pair[1]:,}" if pair and any(pair) else "-" for pair in row]
        print(f"{name:12}" + "".join(f" {cell:>17}" for cell in cells))
    print()


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--plant", action="store_true", help="pass if every check has failed")
    parser.add_argument("--at-rest", action="store_true", help="only ask whether all is let go")
    arguments = parser.parse_args()
    run = Run(arguments.logs)
    if arguments.at_rest:
        # More samples arrive before the verdict, whose four must still include a clean one.
        return not any(unrest(run, samples=2))

    failures = list(incidents(run))
    if run.ended:
        failures += [*growth(run), *unrest(run)]
        print_figures(run)
    counts = Counter(check for check, _ in failures)
    for check, how in dict(reversed(failures)).items():
        more = f" (and {counts[check] - 1} more)" if counts[check] > 1 else ""
        print(f"{'found' if arguments.plant else 'FAIL '} {check} {how}{more}")
    if arguments.plant:
        missed = sorted(PLANTED - counts.keys())
        print(f"FAIL  missed: {', '.join(missed)}" if missed else "PASS  every plant was found")
        return not missed
    if not failures:
        print("PASS  no wrong byte, no hang, full recovery, and flat memory and descriptors")
    return not failures


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
