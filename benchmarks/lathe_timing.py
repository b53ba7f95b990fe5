"""Lathe's side of a comparison with other libraries, which is `lathe bench` on the first card."""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

ROOT = Path(sys.argv[0]).absolute().parent.parent  # through links, to the build that is measured
sys.path.append(str(ROOT / "scripts"))


def parse_arguments(parser: argparse.ArgumentParser, seconds: float) -> argparse.Namespace:
    """With the options that every comparison has."""
    add = parser.add_argument
    add("--seconds", type=float, default=seconds, help="for each case and library (%(default)s)")
    add("--lathe", default=str(ROOT / "build/lathe"), help="the command")
    add("--json", action="store_true", help="print JSON")
    args = parser.parse_args()
    if not Path(args.lathe).is_file():
        parser.error(f"there is no {args.lathe}; build it first")
    if not find_spec("torch"):
        parser.error("it needs PyTorch")
    return args


def run_all(commands: list[list[str]], seconds: float) -> list[dict[str, Any]]:
    # Compiles side by side. What fails here fails again when it is timed, and is told then.
    with ThreadPoolExecutor() as pool:
        for command in commands:
            pool.submit(subprocess.run, [*command, "--hot", "--seconds=0.001"], capture_output=True)
    cases = []
    for command in commands:
        timed = [*command, f"--seconds={seconds}"]
        result = subprocess.run(timed, check=False, stdout=subprocess.PIPE)
        if result.returncode:
            sys.exit(f"error: `{' '.join(timed)}` ended with status {result.returncode}")
        cases += json.loads(result.stdout)["cases"]
    return cases


def time_lathe(args: argparse.Namespace, runs: list[list[str]]) -> list[dict[str, Any]]:
    """The cases of a run of `lathe bench` in bf16 for each list of options."""
    common = [args.lathe, "bench", "--json", "--device", "cuda:0", "--dtype", "bf16"]
    # PyTorch is imported meanwhile, and needs no device for that.
    with ThreadPoolExecutor() as pool:
        ours = pool.submit(run_all, [common + options for options in runs], args.seconds)
        import_module("torch")
    return ours.result()
