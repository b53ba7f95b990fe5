"""Times Lathe's attention beside cuDNN's and FlashAttention, both through PyTorch, on one card.

Lathe's side is `lathe bench --attention`, over shuffled pages of 16 tokens. The peers get the same
sizes in a contiguous cache. Every cache is cold, and what each timed graph wrote is checked.
"""

import argparse
import json
from itertools import groupby
from typing import Any

import lathe_timing

DECODE = "1x512,1x4096,1x32768,16x1024,16x4096,64x4096"
PREFILL = "1x512,1x2048,1x8192"
PREFILL_LONGER = 10  # than a decode is timed, so that both sides meet the power limit


def batches(text: str) -> list[list[str]]:
    pairs = [each.split("x") for each in text.split(",") if each]
    if not all(len(pair) == 2 and "".join(pair).isdecimal() for pair in pairs):
        raise argparse.ArgumentTypeError(f"'{text}' is not a list such as {PREFILL}")
    return pairs


def bench_runs(options: list[str], listed: list[list[str]]) -> list[list[str]]:
    """One for each batch size, since opening the card takes longer than timing a case."""
    return [
        [*options, "--batch", batch, "--context", ",".join(context for _, context in pairs)]
        for batch, pairs in groupby(listed, lambda pair: pair[0])
    ]


def measure(args: argparse.Namespace, runs: list[list[str]]) -> list[dict[str, Any]]:
    cases = lathe_timing.time_lathe(args, runs)

    from attention_timing import with_peers

    return [with_peers(case, args.seconds) for case in cases]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--attention", default="32x8x128", metavar="HEADSxKV_HEADSxSIZE", help="%(default)s")
    for option, default in (("--decode", DECODE), ("--prefill", PREFILL)):
        add(option, type=batches, default=default, metavar="BATCHxTOKENS,...", help="%(default)s")
    return lathe_timing.parse_arguments(parser, seconds=0.1)


def main() -> None:
    args = parse_arguments()
    shape = ["--attention", args.attention]
    cases = measure(args, bench_runs(shape, args.decode))
    args.seconds *= PREFILL_LONGER
    cases += measure(args, bench_runs([*shape, "--prefill"], args.prefill))

    from figures import attention_tables

    report = {"schema": 1, "cases": cases}
    print(json.dumps(report, indent=1) if args.json else attention_tables.attention([report]))


if __name__ == "__main__":
    main()
