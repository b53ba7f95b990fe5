"""Figures and tables as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from figures import Case

LOSS = 0.98  # a speed-up under this is in bold


def table(heading: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """The first `labels` columns hold text, and the others figures."""
    rule = "|" + "---|" * labels + "--:|" * (len(heading) - labels)
    first, *rest = ("| " + " | ".join(row) + " |" for row in (heading, *rows))
    return "\n".join([first, rule, *rest])


def speedup(ratio: float, sign: str = "×") -> str:
    text = f"{ratio:.2f}{sign}"
    return f"**{text}**" if round(ratio, 2) < LOSS else text


def bare_speedup(case: Case) -> str:
    """For a grid. A dagger marks a plan that took the vendor's library."""
    return speedup(case["speedup"], "") + (" †" if case["vendor"] else "")


def span(values: Iterable[float], digits: int = 1) -> str:
    ordered = sorted(values)
    least, most = (f"{value:.{digits}f}" for value in (ordered[0], ordered[-1]))
    return least if least == most else f"{least} to {most}"


def shape(case: Case) -> str:
    if "experts" in case:
        return "{experts}×{top_k}×{width}×{inner}".format(**case)
    sizes = "mkn" if case.get("mlp") else "mnk"
    return "×".join(str(case[size]) for size in sizes)


def layer(case: Case) -> str:
    return f"{case['n']}×{case['k']}"


def family(case: Case) -> str:
    names = dict.fromkeys(kernel.partition(":")[0] for kernel in case["kernel"].split(" + "))
    return " + ".join(f"`{name}`" for name in names)


def our_sum(cases: Iterable[Case]) -> float:
    return float(sum(case["device_us"] for case in cases))


def peer_sum(cases: Iterable[Case]) -> float:
    return our_sum(case["peer"] for case in cases)


def summed_speedup(cases: Sequence[Case]) -> float:
    return peer_sum(cases) / our_sum(cases)


def mean_speedup(cases: Iterable[Case]) -> float:
    return geometric_mean(case["speedup"] for case in cases)
