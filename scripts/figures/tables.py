"""The tables of docs/performance.md, each from the reports of its commands, in the page's order."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import geometric_mean, median
from typing import TypeVar

from figures import Case, Report, text
from figures.text import mean_speedup, shape, speedup, summed_speedup, table

Key = TypeVar("Key")

# The kinds of benchmarks/random_shapes.py.
KINDS = {
    "model": "layers of real models",
    "arbitrary": "arbitrary N and K",
    "narrow": "narrow layers with a long K",
    "unaligned": "a small M, rows no multiple of 16 bytes",
    "thousand": "M from 700 to 1,300, a long K",
}
EPILOGUES = {"silu": "SiLU", "gelu": "GELU", "gelu-tanh": "tanh GELU", "relu": "ReLU"}


def cases_of(reports: Iterable[Report]) -> list[Case]:
    return [case for report in reports for case in report.get("cases", [])]


def grouped(cases: Iterable[Case], key: Callable[[Case], Key]) -> dict[Key, list[Case]]:
    groups = defaultdict(list)
    for case in cases:
        groups[key(case)].append(case)
    return dict(groups)


def by_m(cases: Iterable[Case]) -> dict[int, list[Case]]:
    return grouped(cases, lambda case: case["m"])


def decode_cases(reports: Iterable[Report]) -> list[Case]:
    return [case for case in cases_of(reports) if case["m"] <= 16]


def m_heading(ms: Iterable[int]) -> list[str]:
    first, *rest = ms
    return [f"M = {first}", *map(str, rest)]


def times(case: Case) -> list[str]:
    ours, theirs = case["device_us"], case["peer"]["device_us"]
    return [f"{ours:.2f}", f"{theirs:.2f}", speedup(case["speedup"])]


def llama_layer(reports: list[Report]) -> str:
    plain, behind = (by_m(report["cases"]) for report in reports)
    rows = [
        ["cuBLASLt µs", *(f"{text.peer_sum(cases):.1f}" for cases in plain.values())],
        ["Lathe µs", *(f"{text.our_sum(cases):.1f}" for cases in plain.values())],
        ["speed-up", *(speedup(summed_speedup(cases)) for cases in plain.values())],
        [
            "the same, each behind an ordinary kernel",
            *(speedup(summed_speedup(behind[m])) for m in plain),
        ],
    ]
    return table(["The four matmuls together", *m_heading(plain)], rows)


def decode(reports: list[Report]) -> str:
    cases, memory = decode_cases(reports), reports[0]["memory_gbps"]
    rows = [[f"`{c['name']}`", shape(c), *times(c), f"{c['gbps'] / memory:.0%}"] for c in cases]
    sums = f"{text.our_sum(cases):.2f}", f"{text.peer_sum(cases):.2f}"
    rows.append(["summed time", "", *sums, speedup(summed_speedup(cases)), ""])
    rows.append(["geometric mean", "", "", "", speedup(mean_speedup(cases)), ""])
    heading = ["Case", "M×N×K", "Lathe µs", "cuBLASLt µs", "Speed-up", "Of memory speed"]
    return (
        f"{table(heading, rows, 2)}\n\n"
        f"These run {' and '.join(grouped(cases, text.family))}. Memory speed is the "
        f"{memory:,.0f} GB/s that a plain read reaches on this card.\n"
        f"Enqueueing a call takes the host {text.span(c['enqueue_us'] for c in cases)} µs, "
        f"and cuBLASLt {text.span(c['peer']['enqueue_us'] for c in cases)} µs."
    )


def conditions(reports: list[Report]) -> str:
    mutable, behind, metered = (report["cases"] for report in reports)
    shares = [case["joules"] / case["peer"]["joules"] for case in metered]
    rows = [
        [f"`{c['name']}`", speedup(a["speedup"]), speedup(b["speedup"])]
        + [f"{1000 * c['joules']:.2f}", f"{1000 * c['peer']['joules']:.2f}", f"{share:.2f}"]
        for a, b, c, share in zip(mutable, behind, metered, shares, strict=True)
    ]
    means = (speedup(mean_speedup(cases)) for cases in (mutable, behind))
    rows.append(["geometric mean", *means, "", "", f"{geometric_mean(shares):.2f}"])
    heading = ["Case", "`--mutable-weights`", "`--after-kernel`"]
    return (
        f"{table([*heading, 'Lathe mJ', 'cuBLASLt mJ', 'Energy ratio'], rows)}\n\n"
        f"Lathe draws {text.span((c['watts'] for c in metered), 0)} W, "
        f"and cuBLASLt {text.span((c['peer']['watts'] for c in metered), 0)} W."
    )


def work(case: Case) -> str:
    if case["mlp"]:
        return f"MLP block, {shape(case)}"
    if case["gated"] and case["activation"] == "silu":
        return f"SwiGLU, {shape(case)}"
    return ", ".join(filter(None, [EPILOGUES.get(case["activation"]), shape(case)]))


def row_each(reports: list[Report]) -> str:
    rows = ([work(case), text.family(case), *times(case)] for case in cases_of(reports))
    return table(["Work", "Kernel", "Lathe µs", "cuBLASLt µs", "Speed-up"], rows, 2)


def models(reports: list[Report]) -> str:
    cases = cases_of(reports)
    layers = grouped(cases, lambda case: case["name"].partition("@")[0])
    rows = [
        [f"`{name}`", text.layer(row[0]), *map(text.bare_speedup, row)]
        for name, row in layers.items()
    ]
    for label, total in (("summed time", summed_speedup), ("geometric mean", mean_speedup)):
        rows.append([label, "", *(speedup(total(each), "") for each in by_m(cases).values())])
    return table(["Layer", "N×K", *m_heading(by_m(cases))], rows, 2)


def summaries(label: str, groups: dict[str, list[Case]]) -> str:
    rows = []
    for name, cases in groups.items():
        worst = min(cases, key=lambda case: case["speedup"])
        ratios = summed_speedup(cases), mean_speedup(cases), worst["speedup"]
        losses = sum(round(case["speedup"], 2) < text.LOSS for case in cases)
        handed = sum(case["vendor"] for case in cases)
        counts = str(losses), str(handed)
        rows.append([name, str(len(cases)), *map(speedup, ratios), shape(worst), *counts])
    heading = [label, "Shapes", "Summed time", "Geometric mean", "Worst", "at M×N×K"]
    return table([*heading, f"Under {text.LOSS}", "Left to cuBLASLt"], rows)


def random_shapes(reports: list[Report]) -> str:
    cases = cases_of(reports)
    kinds = grouped(cases, lambda case: KINDS[case["name"].rpartition("-")[0]])
    return summaries("Kind", kinds | {"all": cases})


def narrow(reports: list[Report]) -> str:
    cases = cases_of(reports)
    rows = (
        [name, *map(text.bare_speedup, row)] for name, row in grouped(cases, text.layer).items()
    )
    return table(["N×K", *m_heading(by_m(cases))], rows)


def rms_norm(reports: list[Report]) -> str:
    rows = ([shape(case), case["name"], *times(case)] for case in cases_of(reports))
    return table(["M×N×K", "Weights", "With Lathe µs", "With `torch.mm` µs", "Speed-up"], rows, 2)


def planning(reports: list[Report]) -> str:
    rows = (
        [work(case), text.family(case), f"{case['plan_ms'] / 1000:.2f}"]
        for case in cases_of(reports)
    )
    return table(["Work", "Kernel", "Seconds"], rows, 2)


def found(pattern: str, report: Report) -> list[str]:
    match = re.search(pattern, report["text"], re.MULTILINE)
    if not match:
        raise ValueError(f"the output has nothing like {pattern!r}")
    return list(match.groups())


def overhead_cases(report: Report) -> list[Case]:
    """The rows of benchmarks/overhead, in the form of a benchmark's cases."""
    row = r"^(\S.*?|  \S.*?) +([\d.]+) +([\d.]+) +[\d.]+x +[<>]= [\d.]+x +\S+ +(.*)$"
    return [
        {"name": name, "device_us": float(ours), "speedup": float(theirs) / float(ours)}
        | {"peer": {"name": beside, "device_us": float(theirs)}}
        for name, ours, theirs, beside in re.findall(row, report["text"], re.MULTILINE)
    ]


def overhead(reports: list[Report]) -> str:
    def figure(us: float) -> str:
        return f"{us:.2f}" if us < 100 else f"{us:,.0f}"

    rows = []
    for case in overhead_cases(reports[0]):
        peer, gain = case["peer"], case["speedup"]
        name = re.sub("^  ", "the same, ", case["name"])
        beside = re.sub(r"\b(cu[A-Z]\w+)", r"`\1`", peer["name"])
        ratio = f"1/{gain:.0f}" if gain >= 20 else f"{1 / gain:.2f}"
        rows.append([name, beside, figure(case["device_us"]), figure(peer["device_us"]), ratio])
    if not rows:
        raise ValueError("the output has no row with a baseline")
    return table(["Call", "Beside", "Lathe µs", "Beside µs", "Ratio"], rows, 2)


def meter(reports: list[Report]) -> str:
    measures = (
        "highest over lowest joules a call",
        "furthest from the plain counter difference",
        "largest change of speed while measured",
    )
    rows = ([measure, *found(rf"^{measure} +(\S+%)", reports[0])] for measure in measures)
    return table(["Five one-second measurements of a 10 µs kernel", "Result"], rows)


def other_kernels(reports: list[Report]) -> str:
    cases = cases_of(reports)
    rows = (
        [name, *(speedup(case["speedup"]) for case in row)]
        for name, row in grouped(cases, text.family).items()
    )
    return table(["Kernel", *grouped(cases, shape)], rows)


def opencl(reports: list[Report], unit: str, us_each: float) -> str:
    """Every figure is the median over the runs of its case."""
    cases = cases_of(reports)
    peers = list(dict.fromkeys(peer["name"] for case in cases for peer in peers_of(case)))

    def time(runs: list[Case]) -> str:
        return f"{median(run['device_us'] for run in runs) / us_each:.1f}" if runs else ""

    rows = []
    for name, runs in grouped(cases, shape).items():
        types = grouped(runs, lambda case: case["dtype"])
        rows.append([name, time(types["f32"])])
        for peer in peers:
            theirs = [p for run in types["f32"] for p in peers_of(run) if p["name"] == peer]
            rows[-1] += [time(theirs), speedup(median(p["speedup"] for p in theirs))]
        rows[-1] += [time(types.get(dtype, [])) for dtype in ("bf16", "f16")]
    beside = [column for peer in peers for column in (f"{peer} {unit}", "Speed-up")]
    return table(["M×N×K", f"f32 {unit}", *beside, f"bf16 {unit}", f"f16 {unit}"], rows)


def peers_of(case: Case) -> list[Case]:
    """Reports of release 1.0 have `peer` alone."""
    first = [case["peer"] | {"speedup": case["speedup"]}] if case["peer"] else []
    return list(case.get("peers", first))


def opencl_gpu(reports: list[Report]) -> str:
    return opencl(reports, "µs", 1)


def opencl_cpu(reports: list[Report]) -> str:
    return opencl(reports, "ms", 1000)
