"""Compares two sets of raw results, section by section."""

from statistics import geometric_mean, median

from figures import Case, Measured, page, tables, text

TOLERANCE = 0.02
MOST_LISTED = 8


def timed_cases(name: str, measured: Measured) -> list[list[Case]]:
    """The cases of each report. The sections that print no JSON are put in that form."""
    reports = measured["reports"]
    if name == "overhead":
        return [tables.overhead_cases(reports[0])]
    if name.endswith("planning"):
        return [[c | {"device_us": 1000 * c["plan_ms"]} for c in r["cases"]] for r in reports]
    return [report.get("cases", []) for report in reports]


def changes(name: str, old: Measured, new: Measured) -> list[tuple[str, float, float | None]]:
    """Each case's label, and its speed over the old: alone, and with each beside its own peer."""
    runs: dict[tuple[int, int], list[tuple[Case, Case]]] = {}
    reports = zip(timed_cases(name, old), timed_cases(name, new), strict=True)
    for index, (before, after) in enumerate(reports):
        for row, pair in enumerate(zip(before, after, strict=True)):
            runs.setdefault((index % len(page.unrolled(old["commands"])), row), []).append(pair)
    result = []
    for (command, _), pairs in runs.items():
        case = pairs[0][1]
        details = f" ({text.shape(case)}, {case['kernel']})" if "kernel" in case else ""
        speed = median(a["device_us"] / b["device_us"] for a, b in pairs)
        beside = median(b["speedup"] / a["speedup"] for a, b in pairs) if case["speedup"] else None
        result.append((f"command {command + 1}: {case['name'].strip()}{details}", speed, beside))
    return result


def compare_section(name: str, old: Measured, new: Measured) -> bool:
    if old["commands"] != new["commands"] or old["device"]["name"] != new["device"]["name"]:
        print(f"{name:14} NOT COMPARABLE: the commands or the devices differ")
        return False
    cases = changes(name, old, new)
    if not cases:
        print(f"{name:14} holds no times")
        return True
    speed = geometric_mean(speed for _, speed, _ in cases)
    peered = [beside for _, _, beside in cases if beside]
    beside = geometric_mean(peered) if peered else speed
    # Clocks drift between runs, so a loss counts only if it also shows beside the peer.
    holds = max(speed, beside) >= 1 - TOLERANCE
    slower = sorted((c for c in cases if max(c[1], c[2] or 0) < 1 - TOLERANCE), key=lambda c: c[1])
    figures = f"{len(cases):5} {speed:8.3f} {beside:12.3f} {len(slower):7}"
    print(f"{name:14} {figures}  {'holds' if holds else 'SLOWER'}")
    for label, case_speed, _ in slower[:MOST_LISTED]:
        print(f"    {case_speed:.3f}  {label}")
    return holds


def compare(old: dict[str, Measured], new: dict[str, Measured]) -> bool:
    """Prints the comparison. True if every section that both have is within the tolerance."""
    print("The new speed over the old, as a geometric mean; above 1 is faster.")
    print(f"{'section':14} {'cases':>5} {'speed':>8} {'beside peer':>12} {'slower':>7}")
    verdicts = [compare_section(name, old[name], new[name]) for name in new if name in old]
    for name in sorted(old.keys() ^ new.keys()):
        print(f"{name:14} is only in the {'old' if name in old else 'new'} results")
    return bool(verdicts) and all(verdicts)
