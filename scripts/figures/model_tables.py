"""The tables of docs/performance-models.md."""

import re

from figures import Report
from figures.tables import cases_of, grouped
from figures.text import speedup, table

ROWS_LINE = re.compile(r"^(.+?) +1 rows +([\d.]+) us +(\d+) rows +([\d.]+) us$", re.MULTILINE)


def beside_llama_cpp(reports: list[Report]) -> str:
    rows = []
    for model, cases in grouped(cases_of(reports), lambda case: case["model"]).items():
        for case in cases:
            rates = (f"{1e6 / who['device_us']:,.0f}" for who in (case, case["peer"]))
            rows.append(
                [model * (case is cases[0]), case["work"], *rates, speedup(case["speedup"])]
            )
    return table(["Model", "Tokens a second", "Lathe", "llama.cpp", "Speed-up"], rows, 2)


def agreement(reports: list[Report]) -> str:
    rows = []
    for found in (each for report in reports for each in report["models"]):
        both = found["lathe"], found["transformers"]
        cells = (
            "{:.1%} ({:.1%})".format(*(who[key] for who in both))
            for key in ("mean", "worst", "same_best")
        )
        rows.append([f"`{found['model']}`", f"{found['positions']:,}", *cells])
    heading = ["Model", "Positions", "Mean error", "Worst error", "The same best token"]
    return f"{table(heading, rows)}\n\nThe reference is transformers {reports[0]['version']}."


def rows(reports: list[Report]) -> str:
    lines = ROWS_LINE.findall(reports[0]["text"])
    if not lines:
        raise ValueError("the output has no times")
    cells = [[name, one, f"{int(many):,}", time] for name, one, many, time in lines]
    return table(["Operator", "One row, µs", "Many rows", "Their µs"], cells)
