"""Takes turns between tools, and presents the ratios."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from statistics import median

Figures = dict[str, float]
"""What one run of a tool measured, by unit."""

RATES = ("MiB/s", "a second")
"""The units in which more is better."""


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    run: Callable[[], Figures]


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    ours: Tool
    peer: Tool
    target: float | None
    """The least ratio of ours to the peer's for a rate, and the greatest for a cost."""


@dataclass(frozen=True)
class Result:
    row: Row
    ours: list[float]
    theirs: list[float]

    def ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]

    def advantage(self, ratio: float) -> float:
        return ratio if self.row.unit in RATES else 1 / ratio

    def holds(self) -> bool:
        target = self.row.target
        return target is None or self.advantage(median(self.ratios())) >= self.advantage(target)


def measure(rows: list[Row], rounds: int) -> list[Result]:
    """Every other round runs backwards, so that no tool always follows the same one."""
    runs: dict[Tool, list[Figures]] = {tool: [] for row in rows for tool in (row.ours, row.peer)}
    for done in range(rounds):
        print(f"round {done + 1} of {rounds}", file=sys.stderr)
        for tool in reversed(runs) if done % 2 else runs:
            runs[tool].append(tool.run())
    return [
        Result(row, *([run[row.unit] for run in runs[tool]] for tool in (row.ours, row.peer)))
        for row in rows
    ]


def markdown(results: list[Result]) -> str:
    lines = ["| Work | Unit | lnet | Peer | Its figure | Ratio | Target |", "|---" * 7 + "|"]
    for result in results:
        row, ratios = result.row, result.ratios()
        target = f"{'≥' if row.unit in RATES else '≤'} {row.target}" if row.target else ""
        cells = [
            *(row.work, row.unit, brief(median(result.ours))),
            *(row.peer.name, brief(median(result.theirs))),
            f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            target if result.holds() else f"{target}, missed",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def brief(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.10g}"


def chart(results: list[Result]) -> str:
    """One bar for each row, on a logarithmic axis on which right is better."""
    top, step, width = 46, 24, 860
    bottom = top + step * len(results)

    def x(advantage: float) -> float:
        return round(500 + 80 * math.log2(min(max(advantage, 0.45), 17)), 1)

    def line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
        return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" {style}/>'

    def text(at: float, y: float, anchor: str, words: str) -> str:
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'

    legend = "How many times better than the peer: median and range. The red mark is the target."
    parts = [
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(width / 2, 22, "middle", legend),
    ]
    for tick in (0.5, 1, 2, 4, 8, 16):
        parts.append(line(x(tick), top - 6, x(tick), bottom, 'stroke="#ddd"'))
        parts.append(text(x(tick), bottom + 16, "middle", f"{tick}×"))
    for index, result in enumerate(results):
        row, y = result.row, top + step * index + step / 2
        spread = sorted(map(result.advantage, result.ratios()))
        left, right = sorted((x(1), x(median(spread))))
        parts += [
            text(400, y + 4, "end", f"{row.work}, {row.unit}: {row.peer.name}"),
            line(left, y, right, y, 'stroke="#5b9bd5" stroke-width="14"'),
            line(x(spread[0]), y, x(spread[-1]), y, 'stroke="#222"'),
        ]
        if row.target:
            goal = x(result.advantage(row.target))
            parts.append(line(goal, y - 9, goal, y + 9, 'stroke="#c33" stroke-width="2"'))
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 28}"'
    return "\n".join([f'{head} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"])
