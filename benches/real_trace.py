#!/usr/bin/env python3
"""Counts false pages on a real fault trace whose nodes are given made-up versions.

The trace is fault_trace.json of stepfun-ai/InfiniteHBD-Trace (Apache-2.0): 348 days of 400 GPU servers.
No version had anything to do with the labels, so every page is false.
Then its worst nodes are called one batch, which is one defect and should be one page.
"""

import argparse
import json
import random
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

NODES = 400
START = datetime(2025, 1, 1, tzinfo=UTC)
MOST_PAGES_A_MONTH = 0.05
ROLLING = ["driver", "kernel", "vbios", "nic_firmware", "image"]
KIND_BY_WORD = {
    "DBE": "ecc_uncorrectable",
    "SBE": "ecc_correctable",
    "PCI": "pcie_error",
    "GPU Lost": "gpu_lost",
    "GPU device": "gpu_lost",
    "Timeout": "gpu_hang",
    "Link": "interconnect",
    "Fan": "thermal",
    "Temperature": "thermal",
    "Power": "power",
}

Line = dict[str, Any]
Labelling = Callable[[list[str], float], Iterator[Line]]


def line(sort: str, day: float, node: str, **keys: object) -> Line:
    return {"type": sort, "time": (START + timedelta(days=day)).isoformat(), "node": node, **keys}


def install(day: float, node: str, version: int, **attributes: int) -> Line:
    hardware = {"vendor": "nvidia", "gpu_model": "H800", "gpu_count": 8}
    named = {name: f"{name}-{value}" for name, value in attributes.items()}
    return line("node", day, node, **hardware, driver_version=f"{500 + version}.1", attributes=named)


def fixed_shares(nodes: list[str], _days: float) -> Iterator[Line]:
    """Three versions on 50%, 40% and 10%."""
    for index, node in enumerate(random.sample(nodes, len(nodes))):
        yield install(0, node, (index >= NODES * 0.5) + (index >= NODES * 0.9))


def canary_then_all(nodes: list[str], days: float) -> Iterator[Line]:
    """Every 60 days a version goes to a 10% canary, and 30 days later to all."""
    yield from (install(0, node, 0) for node in nodes)
    for version, day in enumerate(range(random.randrange(10, 70), int(days), 60), start=1):
        for index, node in enumerate(random.sample(nodes, len(nodes))):
            if (when := day if index < NODES * 0.1 else day + 30) < days:
                yield install(when, node, version)


def own_schedules(nodes: list[str], days: float) -> Iterator[Line]:
    """Five attributes do so every 90 days, each on its own schedule, beside ten batches and two board parts."""
    changes: list[tuple[float, str, str, int]] = []
    for attribute in ROLLING:
        for version, day in enumerate(range(random.randrange(10, 100), int(days), 90), start=1):
            order = enumerate(random.sample(nodes, len(nodes)))
            changes += [(day if index < NODES * 0.1 else day + 30, node, attribute, version) for index, node in order]
    held = {
        node: {**dict.fromkeys(ROLLING, 0), "batch": index % 10, "board_part": random.randrange(2)}
        for index, node in enumerate(random.sample(nodes, len(nodes)))
    }
    for when, node, attribute, version in [(0, node, "driver", 0) for node in nodes] + sorted(changes):
        held[node][attribute] = version
        if when < days:
            yield install(when, node, held[node]["driver"], **{k: v for k, v in held[node].items() if k != "driver"})


def bad_batch(nodes: list[str], faults: list[Line]) -> Iterator[Line]:
    """Half of the 80 nodes with the most faults are batch 0."""
    worst = [node for node, _ in Counter(fault["node"] for fault in faults).most_common(80)]
    bad = set(random.sample(worst, 40))
    return (install(0, node, 0, batch=0 if node in bad else random.randrange(1, 10)) for node in nodes)


def kind_of(fault: Line) -> str:
    text = "{Class} {Desc}".format(**fault["fault_type"])
    return next((kind for word, kind in KIND_BY_WORD.items() if word in text), "other")


def count_alerts(faultline: str, lines: list[Line]) -> tuple[int, int]:
    history = "\n".join(map(json.dumps, lines))
    output = subprocess.run(
        [faultline, "backtest", "--json", "-"], input=history, stdout=subprocess.PIPE, text=True, check=True
    )
    fired = [alert["name"] for alert in map(json.loads, output.stdout.splitlines()) if alert["status"] == "firing"]
    return sum(name.endswith("Regression") for name in fired), sum(name.endswith("Suspect") for name in fired)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faultline", help="the binary")
    parser.add_argument("trace", type=Path, help="fault_trace.json")
    parser.add_argument("--runs", type=int, default=100, help="labellings for each row")
    arguments = parser.parse_args()

    faults = [event for event in json.loads(arguments.trace.read_text()) if event["event_type"] == "fault_start"]
    days = max(fault["event_time"] for fault in faults)
    nodes = sorted({fault["node_id"] for fault in faults})
    nodes += [f"healthy-{number}" for number in range(NODES - len(nodes))]
    months = arguments.runs * days / 30
    labellings: list[Labelling] = [fixed_shares, canary_then_all, own_schedules]

    print("| Labels | Kinds | False pages a month | False suspects a month |\n|---|---|--:|--:|")
    worst = 0.0
    for labelling in labellings:
        for kinds in ("by description", "all one"):
            lines = [
                line("fault", f["event_time"], f["node_id"], kind=kind_of(f) if kinds != "all one" else "other")
                for f in faults
            ]
            random.seed(0)
            histories = ([*labelling(nodes, days), *lines] for _ in range(arguments.runs))
            counts = [count_alerts(arguments.faultline, history) for history in histories]
            pages, suspects = (sum(column) / months for column in zip(*counts))
            print(f"| {labelling.__doc__} | {kinds} | {pages:.3f} | {suspects:.3f} |", flush=True)
            worst = max(worst, pages)

    lines = [line("fault", f["event_time"], f["node_id"], kind=kind_of(f)) for f in faults]
    paged = [count_alerts(arguments.faultline, [*bad_batch(nodes, lines), *lines])[0] for _ in range(arguments.runs)]
    found = [pages for pages in paged if pages]
    print(f"\n{bad_batch.__doc__} It paged in {len(found)} of {len(paged)} runs, {sum(found)} times in all.")
    return int(worst > MOST_PAGES_A_MONTH)


if __name__ == "__main__":
    sys.exit(main())
