"""The README's table, from the reports of several sections."""

from figures import Report, tables
from figures.quantised_tables import best, dense, peer_names, speedup_cell
from figures.tables import by_m, cases_of
from figures.text import speedup, summed_speedup, table

BATCHES = (1, 16, 2048)


def layer_table(sections: dict[str, list[Report]]) -> str:
    plain, behind = (by_m(report["cases"]) for report in sections["layer"])
    quantised = sections["int4"][0]["cases"]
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


def others_table(sections: dict[str, list[Report]]) -> str:
    drawn = cases_of(sections["random"])
    worst = min(case["speedup"] for case in drawn)
    (mlp,) = (case for case in cases_of(sections["batches"]) if case["mlp"])
    ours, theirs = tables.llama_speeds(sections["llama"][0])
    rows = [
        (
            f"{len(drawn)} random shapes, the worst at {worst:.2f}×",
            "cuBLASLt",
            summed_speedup(drawn),
        ),
        (f"a gated MLP block with residual, M = {mlp['m']}", "cuBLASLt", mlp["speedup"]),
        (
            f"decoding in Llama-3.2-1B's shape, {ours:,.0f} tokens/s",
            "PyTorch under a CUDA graph",
            ours / theirs,
        ),
    ]
    return table(
        ["Other work in bf16", "Beside", "Speed-up"], ([a, b, speedup(c)] for a, b, c in rows), 2
    )


def headline(sections: dict[str, list[Report]]) -> str:
    return f"{layer_table(sections)}\n\n{others_table(sections)}"
