"""The tables of docs/performance-attention.md, from the reports of benchmarks/attention_peers.py."""

from figures import Case, Report
from figures.quantised_tables import named, peer_names, speedup_cell, time_cell, with_reasons
from figures.tables import cases_of, grouped
from figures.text import table

ELEMENT_BYTES = 2


def rate(case: Case) -> float:
    """Decoding reads the cache once, in GB/s. Causal prefill does half of two products, in TFLOP/s."""
    elements = case["batch"] * case["context"] * case["head_size"]
    if case["prefill"]:
        return float(2 * elements * case["heads"] * case["context"] / case["device_us"] / 1e6)
    return float(2 * elements * case["kv_heads"] * ELEMENT_BYTES / case["device_us"] / 1e3)


def one_kind(cases: list[Case]) -> str:
    title, unit = ("Causal prefill", "TFLOP/s") if cases[0]["prefill"] else ("Decode", "GB/s")
    title += " of {heads}×{kv_heads}×{head_size}, batch × tokens".format(**cases[0])
    peers = {name: named(name) for name in peer_names(cases)}
    rows = [[f"{name}, µs", *(time_cell(it, [c]) for c in cases)] for name, it in peers.items()]
    rows.append(["Lathe, µs", *(f"{case['device_us']:,.1f}" for case in cases)])
    rows.append([f"Lathe, {unit}", *(f"{rate(case):,.0f}" for case in cases)])
    for name, it in peers.items():
        rows.append([f"speed-up over {name}", *(speedup_cell(it, [case]) for case in cases)])
    return table([title, *(f"{case['batch']}×{case['context']}" for case in cases)], rows)


def attention(reports: list[Report]) -> str:
    cases = cases_of(reports)
    kinds = grouped(cases, lambda c: (c["heads"], c["kv_heads"], c["head_size"], c["prefill"]))
    return with_reasons("\n\n".join(map(one_kind, kinds.values())), cases)
