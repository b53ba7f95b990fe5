"""The tables of the pages on performance: measuring them, writing them and comparing them."""

from typing import Any

# One case of a benchmark's JSON report (docs/formats.md).
Case = dict[str, Any]

# What one command printed: {"cases": [...], ...} for a JSON report, else {"text": "..."}.
Report = dict[str, Any]

# A section's raw results: "device", "commands", "reports" and the "files" that they wrote.
Measured = dict[str, Any]
