"""The tables of docs/performance-quantised.md, each from the reports of its commands."""

import re
from collections.abc import Callable, Iterable, Sequence
from statistics import median

from figures import Case, Report, text
from figures.tables import by_m, cases_of, grouped, m_heading
from figures.text import our_sum, speedup, table

MISSING = "missing"
CONTESTS = {
    "int4": "int4",
    "int4-models": "int4",
    "fp8": "fp8 weights, bf16 activations",
    "fp8-rows": "fp8 weights and activations, a scale a row",
    "fp8-blocks": "fp8 weights and activations, in blocks",
}

# A case's record of another library's run, if it has one.
Pick = Callable[[Case], Case | None]


def matmul_us(case: Case) -> float:
    """A peer is given its activations in fp8, so Lathe's quantising of them does not count."""
    return float(case["device_us"] - (case.get("quantising_us") or 0))


def best(case: Case) -> Case | None:
    return case["peer"]


def dense(case: Case) -> Case | None:
    return case["dense"]


def named(name: str) -> Pick:
    return lambda case: next((peer for peer in case["peers"] if peer["name"] == name), None)


def sum_of(pick: Pick, cases: Iterable[Case]) -> float | None:
    """A sum that lacks a matrix is no figure."""
    runs = [pick(case) for case in cases]
    return our_sum(filter(None, runs)) if all(runs) else None


def time_cell(pick: Pick, cases: Sequence[Case]) -> str:
    total = sum_of(pick, cases)
    return f"{total:,.1f}" if total else MISSING


def speedup_cell(pick: Pick, cases: Sequence[Case], ours: Sequence[Case] = ()) -> str:
    total = sum_of(pick, cases)
    return speedup(total / sum(map(matmul_us, ours or cases))) if total else MISSING


def peer_names(cases: Iterable[Case]) -> list[str]:
    names = (name for c in cases for name in (*(p["name"] for p in c["peers"]), *c["missing"]))
    return sorted(set(names), key=str.lower)


def code(name: str) -> str:
    return name.replace("_scaled_mm", "`_scaled_mm`")


def with_reasons(tables: str, cases: Iterable[Case]) -> str:
    reasons = dict.fromkeys(pair for case in cases for pair in case["missing"].items())
    lines = (f"{code(name)} is missing: `{why.replace('`', '')}`." for name, why in reasons)
    return "\n\n".join([tables, *lines])


def of_contest(name: str, report: Report) -> list[Case]:
    return [case for case in report["cases"] if case["contest"] == name]


def int4_layer(cases: list[Case], forced: dict[int, list[Case]]) -> str:
    columns = by_m(cases)

    def row(label: str, cell: Callable[[Pick, Sequence[Case]], str], pick: Pick) -> list[str]:
        return [label, *(cell(pick, column) for column in columns.values())]

    rows = [
        row("cuBLASLt in bf16, µs", time_cell, dense),
        *(row(f"{name}, µs", time_cell, named(name)) for name in peer_names(cases)),
        row("the best int4 peer for each matrix, µs", time_cell, best),
        row("Lathe, µs", time_cell, lambda case: case),
        row("speed-up over the best int4 peer", speedup_cell, best),
        row("speed-up over cuBLASLt in bf16", speedup_cell, dense),
        ["`ampere-mma`, µs"]
        + [f"{our_sum(forced[m]):.1f}" if m in forced else "" for m in columns],
        ["its speed-up over Humming"]
        + [
            speedup_cell(named("Humming"), column, forced[m]) if m in forced else ""
            for m, column in columns.items()
        ],
    ]
    return table(["Llama-3-8B", *m_heading(columns)], rows)


def int4_models(cases: list[Case]) -> str:
    rows = (
        [f"`{shapes}`", str(m), f"{our_sum(some):.1f}"]
        + [cell(pick, some) for pick in (best, dense) for cell in (time_cell, speedup_cell)]
        for (shapes, m), some in grouped(cases, lambda case: (case["table"], case["m"])).items()
    )
    peers = ["Best int4 peer µs", "Speed-up", "cuBLASLt in bf16 µs", "Speed-up"]
    return table(["Shapes", "M", "Lathe µs", *peers], rows)


def int4(reports: list[Report]) -> str:
    """The reports are of benchmarks/quantised.py, and of the forced kernel for sm_80."""
    script, forced = reports
    layer = int4_layer(of_contest("int4", script), by_m(forced["cases"]))
    models = int4_models(of_contest("int4-models", script))
    return with_reasons(f"{layer}\n\n{models}", script["cases"])


def contests(reports: list[Report]) -> str:
    """A row for each contest, table of shapes, M and peer of benchmarks/quantised.py."""
    cases, rows = cases_of(reports), []
    for (contest, shapes, m), some in grouped(
        cases, lambda case: (case["contest"], case["table"], case["m"])
    ).items():
        picks = {code(name): named(name) for name in peer_names(some)}
        if dense(some[0]):
            picks |= {"the best for each matrix": best, "cuBLASLt in bf16": dense}
        lead = [f"`{shapes}`", CONTESTS[contest], str(m)]
        ours = f"{sum(map(matmul_us, some)):,.1f}"
        if quantising := sum(case.get("quantising_us") or 0 for case in some):
            ours += f" (+ {quantising:.1f})"
        for name, pick in picks.items():
            rows.append([*lead, name, ours, time_cell(pick, some), speedup_cell(pick, some)])
            lead, ours = ["", "", ""], ""
    heading = ["Shapes", "Lathe runs", "M", "Peer", "Lathe µs", "Peer µs", "Speed-up"]
    return with_reasons(table(heading, rows, 4), cases)


def weight_bytes(cases: Iterable[Case]) -> float:
    """A report's speed counts A and C as well, which are in bf16 here."""
    return float(
        sum(1e3 * c["gbps"] * c["device_us"] - 2 * c["m"] * (c["n"] + c["k"]) for c in cases)
    )


def formats(reports: list[Report]) -> str:
    cases, memory = cases_of(reports), reports[0]["memory_gbps"]
    rows = []
    for name, some in grouped(cases, lambda case: case["weights"]).items():
        bits = 8 * weight_bytes(some) / sum(case["n"] * case["k"] for case in some)
        rows.append([f"`{name}`", f"{bits:.2f}"])
        for column in by_m(some).values():
            gbps = weight_bytes(column) / our_sum(column) / 1e3
            rows[-1] += [f"{our_sum(column):.1f}", f"{gbps / memory:.0%}"]
    each_m = (title for m in by_m(cases) for title in (f"µs at M = {m}", "Of memory speed"))
    return (
        f"{table(['Weights', 'Bits a weight', *each_m], rows)}\n\n"
        f"Memory speed is the {memory:,.0f} GB/s that a plain read reaches on this card."
    )


def energy(reports: list[Report]) -> str:
    cases = cases_of(reports)
    sides = {"Lathe in int4": cases, "cuBLASLt in bf16": [case["peer"] for case in cases]}
    joules = [sum(run["joules"] for run in runs) for runs in sides.values()]
    rows = (
        [name, f"{1000 * total:.1f}", text.span((run["watts"] for run in runs), 0)]
        + [f"{total / joules[-1]:.2f}"]
        for (name, runs), total in zip(sides.items(), joules, strict=True)
    )
    return table(["The four matmuls at M = 1", "mJ", "Watts", "Energy ratio"], rows)


def planning(reports: list[Report]) -> str:
    rows = (
        [f"`{c['weights']}`", text.shape(c), text.family(c), f"{c['plan_ms'] / 1000:.2f}"]
        for c in cases_of(reports)
    )
    return table(["Weights", "M×N×K", "Kernel", "Seconds"], rows, 3)


def packing(reports: list[Report]) -> str:
    lines = re.findall(
        r"^(\w+) +(\S+) billion weights in (\S+) s$", reports[0]["text"], re.MULTILINE
    )
    if not lines:
        raise ValueError("the output has no times")
    rows = ([f"`{name}`", billions, f"{float(seconds):.2f}"] for name, billions, seconds in lines)
    return table(["Format", "Billions of weights", "Seconds"], rows)


def on_a_cpu(reports: list[Report]) -> str:
    """Each time is the median over the runs. The first format is the one to compare with."""
    runs = grouped(reports, lambda report: report["cases"][0]["weights"])
    times = {name: median(our_sum(run["cases"]) for run in some) for name, some in runs.items()}
    first, base = next(iter(times.items()))
    rows = ([f"`{name}`", f"{us / 1000:.1f}", speedup(base / us)] for name, us in times.items())
    return table(["Weights", "The four matmuls at M = 1, ms", f"Speed-up over {first}"], rows)
