"""The README's tables, from the reports of several sections."""

from collections.abc import Iterator

from figures import Report, model_tables, tables
from figures.quantised_tables import best, dense, of_contest, peer_names, speedup_cell
from figures.tables import by_m, cases_of
from figures.text import speedup, summed_speedup, table

BATCHES = (1, 16, 2048)


def layer_table(sections: dict[str, list[Report]]) -> str:
    plain, behind = (by_m(report["cases"]) for report in sections["layer"])
    quantised = of_contest("int4", sections["int4"][0])
    int4 = by_m(quantised)
    present = [n for n in peer_names(quantised) if all(n not in c["missing"] for c in quantised)]
    peer = "the faster of " * (len(present) > 1) + " and ".join(present) + " in int4"
    rows = [
        ["int4 weights", peer, *(speedup_cell(best, int4[m]) for m in BATCHES)],
        ["int4 weights", "cuBLASLt in bf16", *(speedup_cell(dense, int4[m]) for m in BATCHES)],
        ["bf16", "cuBLASLt", *(speedup(summed_speedup(plain[m])) for m in BATCHES)],
        [
            "bf16, each behind an ordinary kernel",
            "cuBLASLt",
            *(speedup(summed_speedup(behind[m])) for m in BATCHES),
        ],
    ]
    return table(
        ["A Llama-3-8B layer's matmuls", "Speed-up over", *tables.m_heading(BATCHES)], rows, 2
    )


def other_work(sections: dict[str, list[Report]]) -> Iterator[tuple[str, str, float]]:
    """From those of its sections that were measured."""
    if drawn := cases_of(sections.get("random", [])):
        worst = min(case["speedup"] for case in drawn)
        label = f"{len(drawn)} random shapes together, the worst at {worst:.2f}×"
        yield label, "cuBLASLt", summed_speedup(drawn)
    for case in cases_of(sections.get("batches", [])):
        if case["mlp"]:
            yield f"a gated MLP block with residual, M = {case['m']}", "cuBLASLt", case["speedup"]


def matmuls(sections: dict[str, list[Report]]) -> str:
    rows = [[work, peer, speedup(ratio)] for work, peer, ratio in other_work(sections)]
    others = [table(["Other work in bf16", "Beside", "Speed-up"], rows, 2)] if rows else []
    return "\n\n".join([layer_table(sections), *others])


def whole_models(sections: dict[str, list[Report]]) -> str:
    return model_tables.beside_llama_cpp(sections["whole-models"])


# By the names in their markers. Each raises KeyError for a section that it needs and lacks.
TABLES = {"headline": whole_models, "matmuls": matmuls}
