"""Times Lathe's attention beside cuDNN's and FlashAttention, both through PyTorch, on one card.

Lathe's side is `lathe bench --attention`, over shuffled pages of 16 tokens. The peers get the same
sizes in a contiguous cache. Every cache is cold, and what each timed graph wrote is checked.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).absolute().parent.parent  # through links, to the build that is measured
sys.path.append(str(ROOT / "scripts"))
from figures import Case, attention_tables

DECODE = "1x512,1x4096,1x32768,16x1024,16x4096,64x4096"
PREFILL = "1x512,1x2048,1x8192"


def batches(text: str) -> list[list[str]]:
    pairs = [each.split("x") for each in text.split(",") if each]
    if not all(len(pair) == 2 and "".join(pair).isdecimal() for pair in pairs):
        raise argparse.ArgumentTypeError(f"'{text}' is not a list such as {PREFILL}")
    return pairs


def bench_commands(args: argparse.Namespace) -> list[list[str]]:
    """One for each batch size, since opening the card takes longer than timing a case."""
    common = [args.lathe, "bench", "--json", "--device", "cuda:0", "--dtype", "bf16"]
    common += ["--attention", args.attention]
    commands = []
    for kind, listed in (([], args.decode), (["--prefill"], args.prefill)):
        for batch, pairs in groupby(listed, lambda pair: pair[0]):
            contexts = ",".join(context for _, context in pairs)
            commands.append([*common, *kind, "--batch", batch, "--context", contexts])
    return commands


def time_lathe(commands: list[list[str]], seconds: float) -> list[Case]:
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


def measure(commands: list[list[str]], seconds: float) -> list[Case]:
    # PyTorch is imported while Lathe runs, and needs no device until it has.
    with ThreadPoolExecutor() as pool:
        ours = pool.submit(time_lathe, commands, seconds)
        import attention_timing
    return [attention_timing.with_peers(case, seconds) for case in ours.result()]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--attention", default="32x8x128", metavar="HEADSxKV_HEADSxSIZE", help="%(default)s")
    for option, default in (("--decode", DECODE), ("--prefill", PREFILL)):
        add(option, type=batches, default=default, metavar="BATCHxTOKENS,...", help="%(default)s")
    add("--seconds", type=float, default=0.1, help="for each case and library (default 0.1)")
    add("--lathe", default=str(ROOT / "build/lathe"), help="the command")
    add("--json", action="store_true", help="print JSON")
    args = parser.parse_args()
    if not Path(args.lathe).is_file():
        parser.error(f"there is no {args.lathe}; build it first")
    if not find_spec("torch"):
        parser.error("it needs PyTorch")
    return args


def main() -> None:
    args = parse_arguments()
    report = {"schema": 1, "cases": measure(bench_commands(args), args.seconds)}
    print(json.dumps(report, indent=1) if args.json else attention_tables.attention([report]))


if __name__ == "__main__":
    main()
