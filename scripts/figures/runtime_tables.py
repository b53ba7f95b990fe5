"""The tables of docs/memory.md, docs/devices.md and docs/profiling.md."""

import json
import re

from figures import Report
from figures.tables import found
from figures.text import table

BACKENDS = ("CUDA", "NVIDIA's OpenCL")  # in the order of the commands


def copies(reports: list[Report]) -> str:
    line = r"^([a-z ]+?) +up +([\d.]+) GB/s(?:, down +([\d.]+) GB/s)?(?:, locked in ([\d.]+) ms)?$"
    rows = []
    for backend, report in zip(BACKENDS, reports, strict=True):
        pinned = float(found(r"^pinned +up +([\d.]+)", report)[0])
        for name, up, down, locking in re.findall(line, report["text"], re.MULTILINE):
            speeds = [f"{float(speed):.1f}" if speed else "" for speed in (up, down)]
            rows.append([backend, name, *speeds, f"{float(up) / pinned:.0%}", locking])
    heading = ["Backend", "Memory", "To the device, GB/s", "Back, GB/s", "Of pinned", "Locking, ms"]
    return table(heading, rows, 2)


def pipeline(reports: list[Report]) -> str:
    (report,) = reports
    (beside,) = found(r"^(\d+ of \d+) copies were under way", report)
    times = found(r"^([\d.]+) ms in turn, ([\d.]+) ms overlapped, with the same", report)
    heading = ["Copies beside the next batch's work", "In turn, ms", "Overlapped, ms"]
    return table(heading, [[beside, *times]])


def profiled_step(reports: list[Report]) -> str:
    plain, _, drawn = (report["text"] for report in reports)
    step_us = 1e6 / json.loads(plain)["tokens_per_s"]
    nodes = json.loads(drawn)["rows"]
    total = sum(row["us"] for row in nodes)
    rows = [
        [
            row["name"],
            str(row["calls"]),
            f"{row['us'] / row['calls']:.1f}",
            f"{row['us']:,.0f}",
            f"{row['us'] / total:.1%}",
        ]
        for row in nodes
    ]
    rows.append(["all nodes", str(sum(row["calls"] for row in nodes)), "", f"{total:,.0f}", ""])
    return (
        "![One step of the Llama example, node by node](profile.svg)\n\n"
        + table(["Work", "Calls a step", "Each, µs", "A step, µs", "Share"], rows)
        + f"\n\nWithout a profile a step takes {step_us:,.0f} µs, so the times add up to "
        + f"{total / step_us:.1%} of it."
    )


def profiling_cost(reports: list[Report]) -> str:
    (report,) = reports
    node = r"^a node of width (\d+): (\S+) us off, (\S+) us on, (\S+) us in the profile.* (\S+%)$"
    rows = [
        [f"a node with {width}×{width} weights, on the device", *figures]
        for width, *figures in re.findall(node, report["text"], re.MULTILINE)
    ]
    launch = found(r"^a launch on a stream: (\S+) us off, (\S+) us on", report)
    rows.append(["a launch on a stream, on the host", *launch, "", ""])
    return table(["Time of", "Off, µs", "On, µs", "In the profile, µs", "Reported slowdown"], rows)
