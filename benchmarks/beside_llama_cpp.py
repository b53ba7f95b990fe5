"""Times whole models in Lathe and in llama.cpp, from the same GGUF files of random weights.

llama-bench and llama-batched-bench must be on the PATH. The files of all models take 42 GB.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import random_gguf

OURS, THEIRS = "#1f6feb", "#e8912d"
ROUNDS = 3
TOKENS = 128  # that each sequence decodes
LLAMA_CPP_OPTIONS = ["-ngl", "99", "-fa", "1", "-b", "2048", "-ub", "2048"]


@dataclass(frozen=True)
class Work:
    sequences: int
    prompt: int
    decodes: bool = True  # or else the prompt is what is timed

    def __str__(self) -> str:
        if not self.decodes:
            return f"a prompt of {self.prompt:,} tokens"
        who = f"{self.sequences} sequences" if self.sequences > 1 else "decoding"
        return who + f" after {self.prompt:,} tokens" * bool(self.prompt)

    def case(self) -> str:
        """For benchmarks/models."""
        return f"{self.sequences}x{max(self.prompt, 1)}+{TOKENS}"


SHORT, LONG, BATCH, PROMPT = Work(1, 0), Work(1, 4096), Work(16, 1024), Work(1, 4096, decodes=False)

MODELS = {
    "llama-3.2-1b:bf16": ("Llama-3.2-1B, bf16", [SHORT, LONG]),
    "llama-3-8b:bf16": ("Llama-3-8B, bf16", [SHORT, LONG, BATCH, PROMPT]),
    "llama-3-8b:q4_k_m": ("Llama-3-8B, Q4_K_M", [SHORT, LONG, BATCH, PROMPT]),
    "qwen3-30b-a3b:q4_k_m": ("Qwen3-30B-A3B, Q4_K_M", [SHORT, PROMPT]),
}

Rates = dict[Work, float]  # in tokens a second


def json_lines(*command: object) -> list[dict[str, Any]]:
    try:
        result = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        sys.exit(f"error: {command[0]}: {error.strerror}")
    if result.returncode:
        sys.exit(
            f"error: {command[0]} ended with status {result.returncode}:\n{result.stderr[-2000:]}"
        )
    return [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]


def file_of(model: str, folder: Path, blocks: int | None) -> Path:
    shape, mix = model.split(":")
    path = folder / f"{shape}-{mix}{f'-{blocks}' if blocks else ''}.gguf"
    if not path.exists():
        random_gguf.write_model(path, shape, mix, blocks)
    return path


def time_lathe(program: Path, files: dict[str, Path]) -> dict[str, Rates]:
    """One process makes all the plans side by side."""
    cases = {
        model: list(dict.fromkeys(work.case() for work in MODELS[model][1])) for model in files
    }
    words = [word for model, path in files.items() for word in (path, *cases[model])]
    lines = iter(json_lines(program, "--rounds", ROUNDS, *words))
    found = {model: {case: next(lines) for case in cases[model]} for model in files}
    return {
        model: {
            work: found[model][work.case()][
                "tokens_per_s" if work.decodes else "prompt_tokens_per_s"
            ]
            for work in MODELS[model][1]
        }
        for model in files
    }


def time_llama_cpp(path: Path, works: list[Work]) -> Rates:
    """llama-bench tries each prompt at each depth, and each is a run of its own."""
    depths = ",".join(str(work.prompt) for work in works if work.decodes and work.sequences == 1)
    lines = json_lines(
        "llama-bench", "-m", path, *LLAMA_CPP_OPTIONS, "-r", ROUNDS, "-o", "jsonl",
        "-n", TOKENS, "-d", depths, "-p", PROMPT.prompt if PROMPT in works else 0,
    )  # fmt: skip
    rates = {
        Work(1, line["n_depth"] + line["n_prompt"], bool(line["n_gen"])): median(line["samples_ts"])
        for line in lines
    }
    if BATCH in works:
        lines = json_lines(
            "llama-batched-bench", "-m", path, *LLAMA_CPP_OPTIONS, "--output-format", "jsonl",
            "-c", BATCH.sequences * (BATCH.prompt + 2 * TOKENS), "-npp", BATCH.prompt, "-ntg", TOKENS,
            "-npl", ",".join([str(BATCH.sequences)] * ROUNDS),
        )  # fmt: skip
        rates[BATCH] = median(line["speed_tg"] for line in lines)
    return rates


def measure(args: argparse.Namespace, folder: Path) -> list[dict[str, Any]]:
    files = {model: file_of(model, folder, args.blocks) for model in args.only or MODELS}
    ours, cases = time_lathe(args.models, files), []
    for model, path in files.items():
        title, works = MODELS[model]
        theirs = time_llama_cpp(path, works)
        for work in works:
            rate, peer_rate = ours[model][work], theirs[work]
            line = f"{title:22} {work!s:32} {rate:9,.0f} {peer_rate:9,.0f} {rate / peer_rate:6.2f}x"
            print(line, file=sys.stderr if args.json else sys.stdout, flush=True)
            cases.append(
                {
                    "name": f"{title}: {work}",
                    "model": title,
                    "work": str(work),
                    "device_us": 1e6 / rate,
                    "speedup": rate / peer_rate,
                }
                | {
                    "peer": {
                        "name": "llama.cpp",
                        "version": args.release,
                        "device_us": 1e6 / peer_rate,
                    }
                }
            )
    return cases


def bar(x: int, y: int, length: float, colour: str, label: str) -> list[str]:
    return [
        f'<rect x="{x}" y="{y}" width="{length:.1f}" height="13" rx="2" fill="{colour}"/>',
        f'<text x="{x + length + 6:.1f}" y="{y + 11}" font-size="12">{label}</text>',
    ]


def chart(cases: list[dict[str, Any]]) -> str:
    """A pair of bars for each case, in proportion to the speed, with llama.cpp's always as long."""
    left, longest, pitch = 264, 464, 38
    unit = longest / max(1, *(case["speedup"] for case in cases))
    parts = [
        '<text x="24" y="32" font-size="17" font-weight="600">Tokens a second, on whole models</text>',
        *bar(left, 44, 13, OURS, "Lathe"),
        *bar(left + 80, 44, 13, THEIRS, "llama.cpp"),
        '<text x="836" y="55" text-anchor="end">speed-up</text>',
    ]
    y, latest = 60, None
    for case in cases:
        if case["model"] != latest:
            latest, y = case["model"], y + 30
            parts.append(f'<text x="24" y="{y - 8}" font-weight="600">{latest}</text>')
        parts += [
            f'<text x="36" y="{y + 18}">{case["work"]}</text>',
            *bar(left, y, unit * case["speedup"], OURS, f"{1e6 / case['device_us']:,.0f}"),
            *bar(left, y + 15, unit, THEIRS, f"{1e6 / case['peer']['device_us']:,.0f}"),
            f'<text x="836" y="{y + 18}" text-anchor="end" font-weight="600">{case["speedup"]:.2f}×</text>',
        ]
        y += pitch
    frame = f'width="860" height="{y + 12}" viewBox="0 0 860 {y + 12}"'
    font = 'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {font}>'
    return "\n".join(
        [opening, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", action="append", choices=MODELS, help="may be repeated; default: all")
    add("--blocks", type=int, help="fewer than the models have")
    add("--models", type=Path, default=Path("build/benchmarks/models"), help="Lathe's program")
    add(
        "--folder",
        type=Path,
        default=os.environ.get("LATHE_MODELS"),
        help="keeps the files for the next run (default: $LATHE_MODELS, else none)",
    )
    add(
        "--release",
        default=os.environ.get("LLAMA_CPP_RELEASE", ""),
        help="llama.cpp's, for the report (default: $LLAMA_CPP_RELEASE)",
    )
    add("--json", action="store_true", help="print one object, with times in microseconds a token")
    add("--svg", type=Path, help="draw the speed-ups")
    args = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            cases = measure(args, args.folder or Path(scratch))
    except OSError as error:
        sys.exit(f"error: the models' files could not be written: {error}")
    if args.svg:
        args.svg.write_text(chart(cases), "utf-8")
    if args.json:
        print(json.dumps({"cases": cases}))


if __name__ == "__main__":
    main()
