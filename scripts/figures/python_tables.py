"""The tables of docs/performance-python.md, from the report of benchmarks/python_package.py."""

from figures import Report
from figures.text import speedup, table


def package(reports: list[Report]) -> str:
    (report,) = reports
    imports = report["import_ms"]
    calls = [case for case in report["cases"] if "error" not in case]
    steps = [case for case in report["cases"] if "error" in case]
    costs = [
        [case["name"], f"`{case['peer']['name']}`"]
        + [f"{each['device_us']:.1f}" for each in (case, case["peer"])]
        + [speedup(case["speedup"])]
        for case in calls
    ]
    plain = steps[0]["peer"] | {"name": "transformers as it is, in bf16", "speedup": 1}
    times = [
        [case["name"], f"{case['device_us'] / 1000:.2f}", speedup(case["speedup"])]
        + [f"{case['error']:.3f}"]
        for case in [plain, *steps]
    ]
    parts = [
        table(["The host's cost of", "Beside", "Lathe µs", "Beside µs", "Speed-up"], costs, 2),
        table(["Statement", "ms"], ([f"`{it}`", f"{ms:.0f}"] for it, ms in imports.items())),
        table(["A step of decoding", "ms", "Speed-up", "Error of the logits"], times),
    ]
    return "\n\n".join(parts)
