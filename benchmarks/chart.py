#!/usr/bin/env python3
"""Draws a file from scripts/benchmark, and prints the chart as SVG."""

from __future__ import annotations

import argparse
import json
import math
from html import escape
from pathlib import Path
from typing import Any, Iterator

METHODS = (
    "torch coalesced",
    "torch, copied to a flat buffer",
    "plain calls",
    "plain group",
    "plain flat buffer",
    "fused",
    "fused, in a graph",
    "buckets",
    "graph",
)
COLOURS = {"torch": "#c9a227", "plain": "#8a9199"}
OURS = "#1f77b4"
ROW, LEFT, BAR, WIDTH = 22, 210, 420, 720
# Each line of the latency chart has a colour, and shows the quickest of some methods.
LINES = {
    "NCCL, default": (COLOURS["plain"], ("plain, default",)),
    "NCCL, tuned": ("#33383d", ("plain, tuned", "plain, tuned, wide")),
    "NCCL on a window": (COLOURS["torch"], ("plain, window", "plain, window, wide")),
    "LowLatency": (OURS, ("LowLatency",)),
}
SIZES = {8: "8 B", 1 << 10: "1 KiB", 1 << 16: "64 KiB", 1 << 24: "16 MiB"}
TOP, HEIGHT, MARGIN, MOST_US = 3 * ROW + 6, 240, 56, 500


def text(x: float, row: int, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{row * ROW + 15}" {style}>{escape(words)}</text>'


def rows(report: dict[str, Any]) -> Iterator[str]:
    machine = report["machine"]
    where = "that share one" if machine["gpus"] == 1 else "each on one"
    title = f"Time for a step: two ranks {where} {machine['gpu']}, NCCL {machine['nccl']}"
    yield text(8, 0, title)
    works: dict[str, dict[str, float]] = {}
    for result in report["results"]:
        if result["ranks"] == 2 and result["method"] in METHODS:
            works.setdefault(result["work"], {})[result["method"]] = result["ns"] / 1e3
    if not works:
        raise ValueError("it has no results for two ranks")
    row = 0
    for work, times in works.items():
        yield ""
        row += 2
        yield text(8, row, work, 'font-weight="bold"')
        for method in sorted(times, key=METHODS.index):
            row += 1
            length = BAR * times[method] / max(times.values())
            colour = COLOURS.get(method[:5], OURS)
            yield (
                text(LEFT - 8, row, method, 'text-anchor="end"')
                + f'<rect x="{LEFT}" y="{row * ROW + 3}" width="{length:.1f}" height="16"'
                + f' fill="{colour}"/>'
                + text(LEFT + length + 6, row, f"{times[method]:,.0f} µs")
            )


def latency_panel(results: list[dict[str, Any]], left: float, width: float) -> Iterator[str]:
    """Both axes are logarithmic."""

    def x_of(size: int) -> float:
        return left + width * math.log(size / min(SIZES), max(SIZES) / min(SIZES))

    def y_of(us: float) -> float:
        return TOP + HEIGHT * (1 - math.log(us, MOST_US))

    yield text(left, 2, f"{results[0]['ranks']} ranks", 'font-weight="bold"')
    for us in (1, 3, 10, 30, 100, 300):
        yield f'<path d="M{left:.0f} {y_of(us):.1f}h{width:.0f}" stroke="#ddd"/>'
        if left == MARGIN:
            yield f'<text x="{left - 6:.0f}" y="{y_of(us) + 4:.1f}" text-anchor="end">{us} µs</text>'
    for size, label in SIZES.items():
        yield f'<path d="M{x_of(size):.1f} {TOP}v{HEIGHT + 4}" stroke="#ddd"/>'
        yield text(x_of(size), (TOP + HEIGHT) // ROW, label, 'text-anchor="middle" font-size="11"')
    for colour, methods in LINES.values():
        best: dict[int, float] = {}
        for result in results:
            if result["method"] in methods:
                best[result["bytes"]] = min(best.get(result["bytes"], math.inf), result["ns"] / 1e3)
        points = " ".join(f"{x_of(size):.1f},{y_of(us):.1f}" for size, us in sorted(best.items()))
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'


def latency(report: dict[str, Any]) -> Iterator[str]:
    machine = report["machine"]
    by_ranks: dict[int, list[dict[str, Any]]] = {}
    for result in report["results"]:
        if result["work"] == "all-reduce, graph":
            by_ranks.setdefault(result["ranks"], []).append(result)
    if not by_ranks:
        raise ValueError("it has no results of LowLatency")
    where = f"{machine['gpus']} x {machine['gpu']}, NCCL {machine['nccl']}"
    yield text(8, 0, f"Time of an all-reduce in a graph, by size, with all ranks on {where}")
    for i, (name, (colour, _)) in enumerate(LINES.items()):
        yield f'<path d="M{MARGIN + 160 * i} {ROW + 10}h18" stroke="{colour}" stroke-width="3"/>'
        yield text(MARGIN + 160 * i + 24, 1, name)
    step = (WIDTH - MARGIN + 12) / len(by_ranks)
    for i, results in enumerate(by_ranks.values()):
        yield from latency_panel(results, MARGIN + i * step, step - 40)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument(
        "--latency",
        action="store_true",
        help="draw the time of an all-reduce by its size, and not the two-rank times of a step",
    )
    arguments = parser.parse_args()
    path: Path = arguments.json
    try:
        report = json.loads(path.read_bytes())
        if (report["format"], report["version"]) != ("nccl_cpp.benchmark", 1):
            raise ValueError("it is not version 1 of nccl_cpp.benchmark")
        lines = list(latency(report) if arguments.latency else rows(report))
    except KeyError as error:
        parser.error(f"{path}: it has no {error}")
    except (OSError, ValueError, TypeError) as error:
        parser.error(f"{path}: {error}")
    height = TOP + HEIGHT + ROW if arguments.latency else len(lines) * ROW
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height + 8}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        *filter(None, lines),
        "</svg>",
        sep="\n",
    )


if __name__ == "__main__":
    main()
