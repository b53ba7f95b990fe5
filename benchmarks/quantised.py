"""Times Lathe on quantised weights beside Humming, tinygemm and torch._scaled_mm, on one card.

Lathe's side is `lathe bench`. The peers then get its cases, also with cold weights, and what each
timed graph wrote is checked. A figure is the summed time of a table's matrices at one M, and the
best peer is taken for each matrix. Humming is `pip install humming-kernels`.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).absolute().parent.parent  # through links, to the build that is measured
sys.path.append(str(ROOT / "scripts"))
from figures import Case, quantised_tables

SHAPES = ROOT / "benchmarks/shapes"
OTHER_MODELS = (SHAPES / "qwen2.5-7b-layer.csv", SHAPES / "gpt-oss-20b-layer.csv")


@dataclass(frozen=True)
class Contest:
    options: str  # of `lathe bench`
    batch: str
    peers: tuple[str, ...]  # in quantised_peers.py
    shapes: tuple[Path, ...] = (SHAPES / "llama-3-8b-layer.csv",)


INT4 = Contest("--weights int4 --peer", "1,16,32,64,256,2048", ("humming", "tinygemm"))
CONTESTS = {
    "int4": INT4,
    "int4-models": replace(INT4, batch="1,16", shapes=OTHER_MODELS),
    "fp8": Contest("--weights fp8", "1,16", ("tensors",)),
    "fp8-rows": Contest("--weights fp8 --activations fp8", "2048", ("tensors", "rows")),
    "fp8-blocks": Contest("--weights fp8-block --activations fp8", "2048", ("blocks",)),
}


def bench_command(lathe: str, contest: Contest, table: Path, batch: str) -> list[str]:
    command = [lathe, "bench", "--json", "--device", "cuda:0", "--dtype", "bf16"]
    return [*command, "--shapes", str(table), "--batch", batch, *contest.options.split()]


def compile_lathe(lathe: str, contests: list[Contest]) -> None:
    """Side by side. What fails here fails again when it is timed, and is told then."""
    commands = (
        bench_command(lathe, contest, table, m)
        for contest in contests
        for table in contest.shapes
        for m in contest.batch.split(",")
    )
    with ThreadPoolExecutor() as pool:
        for command in commands:
            brief = [word for word in command if word != "--peer"] + ["--hot", "--seconds", "0.001"]
            pool.submit(subprocess.run, brief, capture_output=True)


def time_lathe(lathe: str, contests: dict[str, Contest], seconds: float) -> list[Case]:
    compile_lathe(lathe, list(contests.values()))
    cases = []
    for name, contest in contests.items():
        for table in contest.shapes:
            command = [*bench_command(lathe, contest, table, contest.batch), f"--seconds={seconds}"]
            result = subprocess.run(command, check=False, stdout=subprocess.PIPE)
            if result.returncode:
                sys.exit(f"error: `{' '.join(command)}` ended with status {result.returncode}")
            for case in json.loads(result.stdout)["cases"]:
                cases.append(case | {"contest": name, "table": table.stem, "dense": case["peer"]})
    return cases


def measure(lathe: str, contests: dict[str, Contest], seconds: float) -> list[Case]:
    # The peers take as long to import as Lathe takes to run, and need no device until then.
    with ThreadPoolExecutor() as pool:
        ours = pool.submit(time_lathe, lathe, contests, seconds)
        import quantised_timing

        quantised_timing.load({name for contest in contests.values() for name in contest.peers})
    cases = ours.result()
    for name, contest in contests.items():
        own = [case for case in cases if case["contest"] == name]
        quantised_timing.add_peers(contest.peers, own, seconds)
    return cases


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("contests", nargs="*", metavar="CONTEST", help=f"of {', '.join(CONTESTS)}; default: all")
    add("--shapes", type=Path, nargs="+", metavar="FILE.csv", help="in place of a contest's own")
    add("--batch", metavar="M,M,...", help="in place of a contest's own")
    add("--seconds", type=float, default=0.05, help="for each case and library (default 0.05)")
    add("--lathe", default=str(ROOT / "build/lathe"), help="the command")
    add("--json", action="store_true", help="print JSON")
    args = parser.parse_args()
    if unknown := [name for name in args.contests if name not in CONTESTS]:
        parser.error(f"there is no contest {unknown[0]}; there are: {', '.join(CONTESTS)}")
    if not Path(args.lathe).is_file():
        parser.error(f"there is no {args.lathe}; build it first")
    if not find_spec("torch"):
        parser.error("it needs PyTorch")
    return args


def main() -> None:
    args = parse_arguments()
    contests = {
        name: replace(it, batch=args.batch or it.batch, shapes=tuple(args.shapes or it.shapes))
        for name, it in CONTESTS.items()
        if name in (args.contests or CONTESTS)
    }
    report = {"schema": 1, "cases": measure(args.lathe, contests, args.seconds)}
    print(json.dumps(report, indent=1) if args.json else quantised_tables.contests([report]))


if __name__ == "__main__":
    main()
