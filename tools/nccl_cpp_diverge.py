#!/usr/bin/env python3
"""Reads the files that failed ranks left in NCCL_CPP_DUMP_DIR, and names the first call at which
the ranks diverge and the ranks that left no file. Exits with 1 if there is either, and with 2 if
the folder cannot be read."""

from __future__ import annotations

import argparse
import io
import itertools
import json
import sys
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterable, Iterator, Optional, Tuple

# A sender and a receiver, or None for the collectives.
Series = Optional[Tuple[int, int]]


@dataclass(frozen=True)
class Call:
    series: Series
    number: int
    position: int  # In its rank's file.
    terms: dict[str, object]  # What the ranks must agree on.
    text: str
    step: object  # Neighbours with the same are launched together.


@dataclass(frozen=True)
class Dump:
    communicator: str
    name: str
    rank: int
    size: int
    error: str
    calls: list[Call]
    counts: dict[Series, int]  # Also of the calls that have left the recorder.


@dataclass(frozen=True)
class Divergence:
    headline: str
    calls: dict[int, Call]  # By rank.
    positions: dict[int, int]  # By rank; -1 if the call has left its recorder.


def read_call(fields: dict[str, Any], rank: int, position: int) -> Call:
    series: Series = None
    text = str(fields["operation"])
    if fields["type"] is not None:
        text += f" of {fields['count']} x {fields['type']}"
    if fields["reduction"] is not None:
        text += f", {fields['reduction']}"
    if fields["root"] is not None:
        text += f", root {fields['root']}"
    if fields["to"] is not None:
        series = (rank, int(fields["to"]))
        text += f" to {fields['to']}"
    if fields["from"] is not None:
        series = (int(fields["from"]), rank)
        text += f" from {fields['from']}"
    terms = {
        "operation": None if series else fields["operation"],
        "element type": fields["type"],
        "count": fields["count"],
        "reduction": fields["reduction"],
        "root": fields["root"],
    }
    site = f"{fields['file']}:{fields['line']}"
    has_parts = series and fields["operation"] not in ("send", "recv")
    step = (fields["operation"], site) if has_parts else position
    return Call(series, int(fields["number"]), position, terms, f"{text} ({site})", step)


def read_dump(path: Path) -> Dump:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] != "nccl_cpp.calls":
            raise ValueError("it is not from nccl_cpp")
        if fields["version"] != 1:
            raise ValueError(f"its format is version {fields['version']}; this tool reads 1")
        rank, size = int(fields["rank"]), int(fields["size"])
        if not 0 <= rank < size <= 1 << 20:
            raise ValueError(f"there is no rank {rank} of {size}")
        calls = [read_call(call, rank, i) for i, call in enumerate(fields["calls"])]
        names = str(fields["communicator"]), str(fields["name"])
        counts: dict[Series, int] = {None: int(fields["collectives"])}
        for link in fields["transfers"]:
            counts[int(link["peer"]), rank] = int(link["receives"])
            counts[rank, int(link["peer"])] = int(link["sends"])
        return Dump(*names, rank, size, str(fields["error"]), calls, counts)
    except KeyError as error:
        raise ValueError(f"{path}: it has no {error}") from error
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from error


def name_ranks(ranks: Iterable[int]) -> str:
    ordered = sorted(ranks)
    runs = []
    for _, pairs in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [rank for _, rank in pairs]
        runs.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    return ("ranks " if len(ordered) > 1 else "rank ") + ", ".join(runs)


def tabulate(calls: dict[int, Call]) -> Iterator[str]:
    rows = defaultdict(list)
    for rank in sorted(calls):
        rows[calls[rank].text].append(rank)
    width = max((len(name_ranks(ranks)) + 1 for ranks in rows.values()), default=0)
    for text, ranks in rows.items():
        yield f"  {name_ranks(ranks) + ':':{width}} {text}"


def divergences(dumps: dict[int, Dump]) -> Iterator[Divergence]:
    """The first of each series."""
    made: dict[Series, dict[int, dict[int, Call]]] = defaultdict(lambda: defaultdict(dict))
    for rank, dump in dumps.items():
        for call in dump.calls:
            if call.number != 0:  # A one-sided call has no other half.
                made[call.series][call.number][rank] = call

    for series in dict.fromkeys(series for dump in dumps.values() for series in dump.counts):
        counts = {r: dumps[r].counts.get(series, 0) for r in series or dumps if r in dumps}
        first_lacking = {min(counts.values()) + 1} - {max(counts.values()) + 1}
        for number in sorted(first_lacking.union(made[series])):
            calls = made[series][number]
            title = f"collective #{number}"
            if series:
                title = f"transfer #{number} from rank {series[0]} to rank {series[1]}"
            terms = [
                term
                for call in calls.values()
                for term, value in call.terms.items()
                if value != calls[min(calls)].terms[term]
            ]
            absent = [rank for rank, count in counts.items() if count < number]
            faults = [f"ranks disagree on the {terms[0]}"] if terms else []
            faults += [f"{name_ranks(absent)} never made this call"] if absent else []
            if faults:
                faults += [] if calls else ["it has left the recorders"]
                positions = {
                    rank: calls[rank].position if rank in calls else -1
                    for rank in counts.keys() - absent
                }
                yield Divergence(f"{title}: {'; '.join(faults)}", calls, positions)
                break


def earliest(found: list[Divergence]) -> list[Divergence]:
    """Those that come after no other on any rank; failing that, first on some rank."""
    first: dict[int, int] = {}
    for divergence in found:
        for rank, position in divergence.positions.items():
            first[rank] = min(first.get(rank, position), position)

    def leads(divergence: Divergence) -> list[bool]:
        return [position == first[rank] for rank, position in divergence.positions.items()]

    return [one for one in found if all(leads(one))] or [one for one in found if any(leads(one))]


def standstills(dumps: dict[int, Dump]) -> Iterator[dict[int, Call]]:
    """Where the ranks would wait for each other if no calls were grouped, which the files do not
    say. From each such point it goes on as if they were."""
    steps = {}
    makers: dict[tuple[Series, int], list[int]] = defaultdict(list)
    for rank, dump in dumps.items():
        calls = [call for call in dump.calls if call.number != 0 and call.series != (rank, rank)]
        steps[rank] = deque(list(run) for _, run in itertools.groupby(calls, lambda c: c.step))
        for call in calls:
            makers[call.series, call.number].append(rank)
    absent = {key: len(ranks) for key, ranks in makers.items()}
    waiting: dict[int, dict[tuple[Series, int], Call]] = {rank: {} for rank in dumps}
    ready = list(dumps)
    grouping: set[int] = set()
    while ready:
        rank = ready.pop()
        for call in steps[rank].popleft() if steps[rank] else []:
            key = call.series, call.number
            waiting[rank][key] = call
            absent[key] -= 1
            for maker in makers[key] if absent[key] == 0 else []:
                waiting[maker].pop(key, None)
                if not waiting[maker] and maker != rank:
                    grouping.discard(maker)
                    ready.append(maker)
        if not waiting[rank]:
            grouping.discard(rank)
            ready += [rank] if steps[rank] else []
        if not ready:
            stuck = {rank: next(iter(calls.values())) for rank, calls in waiting.items() if calls}
            if stuck and grouping.isdisjoint(stuck):
                yield stuck
            grouping.update(stuck)
            ready = [rank for rank in stuck if steps[rank]]


def show_agreement(dumps: dict[int, Dump]) -> None:
    """Prints what is left to go by when each call on record has its match."""
    last = {rank: dump.calls[-1] for rank, dump in dumps.items() if dump.calls}
    print("the calls on record do not diverge; the last are", *tabulate(last), sep="\n")
    if any(sum(dump.counts.values()) > len(dump.calls) for dump in dumps.values()):
        print("earlier calls have left the recorders")
    for table in dict.fromkeys("\n".join(tabulate(stuck)) for stuck in standstills(dumps)):
        print("these wait for each other, unless they are grouped with the next", table, sep="\n")


def report(dumps: dict[int, Dump]) -> bool:
    """Prints what one communicator's files show. Returns whether that is a fault."""
    lowest = dumps[min(dumps)]
    name = f" ({lowest.name})" if lowest.name else ""
    cause, _, details = lowest.error.partition("\n")
    print(f"communicator {lowest.communicator}{name} of {lowest.size} failed: {cause}")
    missing = set(range(lowest.size)) - set(dumps)
    if missing:
        why = "killed, frozen, already closed, or writing to another folder"
        print(f"{name_ranks(missing)} left no file: {why}")
    found = earliest(list(divergences(dumps)))
    for divergence in found:
        print(divergence.headline, *tabulate(divergence.calls), sep="\n")
    # Checked mode and Host see more than the files hold.
    is_named = any(
        words in lowest.error for words in ("ranks disagree", "wait for each other", "deadlock:")
    )
    if is_named and not found:
        print(details.partition("\nthe latest calls of rank")[0])
    elif not found:
        show_agreement(dumps)
    return bool(missing or found or is_named)


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    communicators: dict[str, dict[int, Dump]] = defaultdict(dict)
    try:
        paths = [path for path in folder.iterdir() if path.match("nccl_cpp-*.json")]
        for path in sorted(paths, key=lambda path: (path.stat().st_mtime, path)):
            dump = read_dump(path)
            communicators[dump.communicator][dump.rank] = dump
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if not communicators:
        parser.error(f"{folder} has no file named nccl_cpp-*.json")
    has_fault = False
    for i, dumps in enumerate(communicators.values()):
        print(end="\n" if i else "")
        has_fault |= report(dumps)
    return int(has_fault)


if __name__ == "__main__":
    sys.exit(main())
