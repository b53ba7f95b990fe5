"""Times Lathe's expert blocks beside torch._grouped_mm and Humming, and its batched matmuls beside
torch.bmm, on one card.

Lathe's side is `lathe bench`, whose time for a block starts at the logits and ends with the residual.
The peers get their routing ready-made, and do not add the results up. All weights are cold, and what
each timed graph wrote is checked. Humming is `pip install humming-kernels`.
"""

import argparse
import json

import lathe_timing

QWEN3_30B, MIXTRAL = "128x8x2048x768", "8x2x4096x14336"
BLOCKS = {"bf16": [QWEN3_30B, MIXTRAL], "int4": [QWEN3_30B], "mxfp4": [QWEN3_30B]}
# For each count of products and layout of B, shapes as MxNxK.
BATCHES = {
    (32, "nk"): ["1024x1024x128", "4x4096x128", "16x768x2048", "512x768x2048"],
    (32, "kn"): ["1024x128x1024", "4x128x4096"],
    (8, "nk"): ["1x4096x4096", "128x4096x4096", "1024x4096x4096"],
}
CONTESTS = [*BLOCKS, "batches"]


def repeated(option: str, values: list[str]) -> list[str]:
    return [word for value in values for word in (option, value)]


def runs_of(contest: str, args: argparse.Namespace) -> list[list[str]]:
    if contest == "batches":
        return [
            ["--products", str(products), "--b-layout", layout, *repeated("--shape", shapes)]
            for (products, layout), shapes in BATCHES.items()
        ]
    weights = [] if contest == "bf16" else ["--weights", contest]
    blocks = args.experts or BLOCKS[contest]
    return [["--experts", block, "--batch", args.batch, *weights] for block in blocks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("contests", nargs="*", metavar="CONTEST", help=f"of {', '.join(CONTESTS)}; default: all")
    add("--experts", nargs="+", metavar="EXPERTSxCHOSENxWIDTHxINNER", help="other blocks")
    add("--batch", default="1,16,128,4096", metavar="M,M,...", help="tokens (%(default)s)")
    args = lathe_timing.parse_arguments(parser, seconds=0.1)
    if unknown := [name for name in args.contests if name not in CONTESTS]:
        parser.error(f"there is no contest {unknown[0]}; there are: {', '.join(CONTESTS)}")
    runs = [run for contest in args.contests or CONTESTS for run in runs_of(contest, args)]
    cases = lathe_timing.time_lathe(args, runs)

    from experts_timing import add_peers
    from figures import experts_tables

    add_peers(cases, args.seconds)
    report = {"schema": 1, "cases": cases}
    print(json.dumps(report, indent=1) if args.json else experts_tables.with_peers([report]))


if __name__ == "__main__":
    main()
