"""Times Lathe on quantised weights beside Humming, tinygemm and torch._scaled_mm, on one card.

Lathe's side is `lathe bench`. The peers then get its cases, also with cold weights, and what each
timed graph wrote is checked. A figure is the summed time of a table's matrices at one M, and the
best peer is taken for each matrix. Humming is `pip install humming-kernels`.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import quantised_peers as peers
import torch
from quantised_peers import Multiply, Peer
from torch_timing import capture, time_in_turns

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "scripts"))
from figures import Case, quantised_tables

GRAPH_US, MOST_CALLS = 1000, 256  # a graph is long enough that its launch does not count
MOST_ERROR = 0.01  # over the whole result; rounding to bf16 leaves about 0.002


@dataclass(frozen=True)
class Contest:
    options: str  # of `lathe bench`
    batch: str
    peers: tuple[type[Peer], ...]


CONTESTS = {
    "int4": Contest("--weights int4 --peer", "1,16,32,64,256,2048", peers.INT4),
    "fp8": Contest("--weights fp8", "1,16", (peers.TensorScaledMm,)),
    "fp8-rows": Contest("--weights fp8 --activations fp8", "2048", peers.TENSORS_AND_ROWS),
    "fp8-blocks": Contest("--weights fp8-block --activations fp8", "2048", (peers.BlockScaledMm,)),
}


def bench_command(args: argparse.Namespace, contest: str, table: Path, batch: str) -> list[str]:
    command = [args.lathe, "bench", "--json", "--device", "cuda:0", "--dtype", "bf16"]
    return [*command, "--shapes", str(table), "--batch", batch, *CONTESTS[contest].options.split()]


def compile_lathe(args: argparse.Namespace) -> None:
    """Side by side. What fails here fails again when it is timed, and is told then."""
    with ThreadPoolExecutor() as pool:
        for contest in args.contests:
            for table in args.shapes:
                for m in (args.batch or CONTESTS[contest].batch).split(","):
                    words = [w for w in bench_command(args, contest, table, m) if w != "--peer"]
                    brief = [*words, "--hot", "--seconds", "0.001"]
                    pool.submit(subprocess.run, brief, capture_output=True)


def time_lathe(args: argparse.Namespace, contest: str, table: Path) -> list[Case]:
    command = bench_command(args, contest, table, args.batch or CONTESTS[contest].batch)
    command += ["--seconds", str(args.seconds)]
    result = subprocess.run(command, check=False, stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit(f"error: `{' '.join(command)}` ended with status {result.returncode}")
    return [
        case | {"contest": contest, "table": table.stem, "dense": case["peer"]}
        for case in json.loads(result.stdout)["cases"]
    ]


def time_calls(
    multiply: Multiply, copies: int, calls: int, seconds: float
) -> tuple[float, torch.Tensor]:
    """Microseconds a call, and what the last call of the last replay wrote."""
    *others, last = list(range(copies)) * -(-calls // copies)
    results = []

    def work() -> None:
        for copy in others:
            multiply(copy)
        results.append(multiply(last))

    graph = capture(work, torch.cuda.Stream())
    results[-1].fill_(torch.nan)
    return time_in_turns([graph], seconds)[0] / (len(others) + 1), results[-1].float()


def time_peer(peer: Peer, case: Case, seconds: float) -> Case:
    product = peer.product(case["m"])
    expected = product.activations @ peer.weights.T
    calls = min(1 + int(GRAPH_US / case["device_us"]), MOST_CALLS)
    timed = []
    for multiply in product.candidates:
        us, result = time_calls(multiply, peer.copies, calls, seconds)
        error = float((result - expected).norm() / expected.norm())
        if not error <= MOST_ERROR:
            raise ValueError(f"its result is wrong, by {error:.3g} of its size")
        timed.append((us, error))
    us, error = min(timed)
    figures = {"device_us": us, "speedup": us / case["device_us"], "error": error}
    return {"name": peer.name, "library": peer.library, "version": peer.version} | figures


@contextmanager
def or_missing(kind: type[Peer], case: Case) -> Iterator[None]:
    """Notes why a peer has no time: it is not installed, refuses the shape, or is wrong."""
    try:
        yield
    except (ImportError, RuntimeError, ValueError, AssertionError) as error:
        case["missing"][kind.name] = re.split(r"\.\s|\n", str(error))[0] or repr(error)


def enter_peer(kind: type[Peer], cases: list[Case], seconds: float) -> None:
    made: dict[tuple[int, int], Peer] = {}
    entered = []
    for case in cases:
        shape = case["n"], case["k"]
        with or_missing(kind, case):
            made[shape] = made.get(shape) or kind(*shape)
            entered.append((made[shape], case))
    peers.compile_side_by_side([(peer, case["m"]) for peer, case in entered])
    for peer, case in entered:
        with or_missing(kind, case):
            case["peers"].append(time_peer(peer, case, seconds))


def measure(args: argparse.Namespace, contest: str) -> list[Case]:
    ours = [case for table in args.shapes for case in time_lathe(args, contest, table)]
    cases: list[Case] = [case | {"peers": [], "missing": {}} for case in ours]
    for kind in CONTESTS[contest].peers:
        enter_peer(kind, cases, args.seconds)
    for case in cases:
        case["peer"] = min(case["peers"], key=lambda peer: peer["device_us"], default=None)
        case["speedup"] = case["peer"] and case["peer"]["speedup"]
    return cases


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("contests", nargs="*", metavar="CONTEST", help=f"of {', '.join(CONTESTS)}; default: all")
    add("--shapes", type=Path, nargs="+", metavar="FILE.csv", help="default: a Llama-3-8B layer")
    add("--batch", metavar="M,M,...", help="in place of each contest's own")
    add("--seconds", type=float, default=0.05, help="for each case and library (default 0.05)")
    add("--lathe", default=str(ROOT / "build/lathe"), help="the command")
    add("--json", action="store_true", help="print JSON")
    args = parser.parse_args()
    args.contests = args.contests or list(CONTESTS)
    args.shapes = args.shapes or [ROOT / "benchmarks/shapes/llama-3-8b-layer.csv"]
    if unknown := [name for name in args.contests if name not in CONTESTS]:
        parser.error(f"there is no contest {unknown[0]}; there are: {', '.join(CONTESTS)}")
    if not Path(args.lathe).is_file():
        parser.error(f"there is no {args.lathe}; build it first")
    if not torch.cuda.is_available():
        parser.error("it needs PyTorch with a CUDA device")
    return args


def main() -> None:
    args = parse_arguments()
    torch.manual_seed(0)
    compile_lathe(args)
    cases = [case for contest in args.contests for case in measure(args, contest)]
    report = {"schema": 1, "cases": cases}
    print(json.dumps(report, indent=1) if args.json else quantised_tables.contests([report]))


if __name__ == "__main__":
    main()
