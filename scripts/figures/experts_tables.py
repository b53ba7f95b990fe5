"""The tables of docs/performance-experts.md, from the reports of its commands."""

from figures import Case, Report, text
from figures.quantised_tables import best, speedup_cell, time_cell, with_reasons
from figures.tables import cases_of, grouped
from figures.text import table


def block_name(case: Case) -> str:
    return f"{text.shape(case)} in {case['weights']}" + (", skewed" if case["skew"] else "")


def by_tokens(cases: list[Case], rows: list[list[str]], labels: list[str]) -> str:
    first, *others = map(str, grouped(cases, lambda case: case["m"]))
    return table([*labels, f"Tokens: {first}", *others], rows, len(labels))


def blocks(cases: list[Case]) -> str:
    rows = []
    for name, some in grouped(cases, block_name).items():
        peer = some[0]["peer"]["name"] if some[0]["peer"] else next(iter(some[0]["missing"]))
        peer = f"`{peer}`" if "." in peer else peer
        rows += [
            [name, f"{peer}, µs", *(time_cell(best, [case]) for case in some)],
            ["", "Lathe, µs", *(f"{case['device_us']:,.1f}" for case in some)],
            ["", "speed-up", *(speedup_cell(best, [case]) for case in some)],
        ]
    return by_tokens(cases, rows, ["Block", ""])


def batches(cases: list[Case]) -> str:
    rows = (
        [f"{case['products']} of {text.shape(case)}", f"[{','.join(case['b_layout'].upper())}]"]
        + [text.family(case), time_cell(best, [case]), f"{case['device_us']:,.1f}"]
        + [speedup_cell(best, [case])]
        for case in cases
    )
    return table(["Products", "B", "Kernel", "`torch.bmm` µs", "Lathe µs", "Speed-up"], rows, 3)


def with_peers(reports: list[Report]) -> str:
    cases = cases_of(reports)
    kinds = grouped(cases, lambda case: blocks if "experts" in case else batches)
    return with_reasons("\n\n".join(write(some) for write, some in kinds.items()), cases)


def alone(reports: list[Report]) -> str:
    cases = cases_of(reports)
    rows = [
        [name, *(f"{case['device_us']:,.1f}" for case in some)]
        for name, some in grouped(cases, block_name).items()
    ]
    return by_tokens(cases, rows, ["Block, µs"])
