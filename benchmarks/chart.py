#!/usr/bin/env python3
"""Draws the two-rank times of a file from scripts/benchmark, and prints the chart as SVG."""

from __future__ import annotations

import argparse
import json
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    path: Path = parser.parse_args().json
    try:
        report = json.loads(path.read_bytes())
        if (report["format"], report["version"]) != ("nccl_cpp.benchmark", 1):
            raise ValueError("it is not version 1 of nccl_cpp.benchmark")
        lines = list(rows(report))
    except KeyError as error:
        parser.error(f"{path}: it has no {error}")
    except (OSError, ValueError, TypeError) as error:
        parser.error(f"{path}: {error}")
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{len(lines) * ROW + 8}"'
        ' font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        *filter(None, lines),
        "</svg>",
        sep="\n",
    )


if __name__ == "__main__":
    main()
