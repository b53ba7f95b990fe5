"""Times a bf16 matmul behind PyTorch's rms_norm under a CUDA graph: Lathe against torch.mm.

The two take turns, and a time is the median for the norm and the matmul together. Cold weights
rotate through copies that fill 1 GiB; hot ones are a single copy.
"""

import argparse
import json
import re
from collections.abc import Callable

import torch
from torch.nn import functional
from torch_timing import capture, time_in_turns

import lathe

COLD_BYTES, MOST_COPIES, LEAST_CALLS = 1 << 30, 256, 64
SECONDS = 1.0

Multiply = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], object]


class LatheMultiply:
    """A plan that runs on PyTorch's tensors, on one of its streams."""

    def __init__(self, m: int, weights: list[torch.Tensor], stream: torch.cuda.Stream) -> None:
        self.stream = lathe.Stream.wrap(stream)
        n, k = weights[0].shape
        self.plan = lathe.Matmul(m, n, k, "bfloat16", device=self.stream.device)
        self.arrays: dict[tuple[int, torch.Size], lathe.Array] = {}
        torch.cuda.synchronize()  # Lathe does not know that PyTorch may still be writing them
        for weight in weights:
            self.array(weight).buffer.freeze(stream=self.stream)

    def array(self, tensor: torch.Tensor) -> lathe.Array:
        """It does not hold the tensor, so that PyTorch reuses memory as it does for torch.mm."""
        key = tensor.data_ptr(), tensor.shape
        if key not in self.arrays:
            buffer = lathe.Buffer.wrap(tensor.data_ptr(), tensor.nbytes, device=self.stream.device)
            self.arrays[key] = lathe.Array(buffer, tensor.shape, tensor.dtype)
        return self.arrays[key]

    def __call__(self, x: torch.Tensor, weight: torch.Tensor, y: torch.Tensor) -> None:
        self.plan(self.array(x), self.array(weight), out=self.array(y), stream=self.stream)


def torch_multiply(x: torch.Tensor, weight: torch.Tensor, y: torch.Tensor) -> None:
    torch.mm(x, weight.T, out=y)


def race(
    multiplies: list[Multiply], m: int, weights: list[torch.Tensor], stream: torch.cuda.Stream
) -> list[float]:
    """Microseconds a call for each, after a check of what the timed graphs wrote."""
    n, k = weights[0].shape
    x = torch.randn(m, k, dtype=torch.bfloat16, device="cuda:0")
    scale = torch.rand(k, dtype=torch.bfloat16, device="cuda:0") + 0.5
    rotation = weights * -(-LEAST_CALLS // len(weights))
    outputs = [x.new_empty(m, n) for _ in multiplies]

    def normed() -> torch.Tensor:
        return functional.rms_norm(x, [k], scale, 1e-5)

    def graph_of(multiply: Multiply, y: torch.Tensor) -> torch.cuda.CUDAGraph:
        def work() -> None:
            for weight in rotation:
                multiply(normed(), weight, y)

        return capture(work, stream)

    graphs = list(map(graph_of, multiplies, outputs))
    for y in outputs:
        y.fill_(torch.nan)
    times = time_in_turns(graphs, SECONDS)
    expected = normed().float() @ rotation[-1].float().T
    for y in outputs:
        torch.testing.assert_close(y.float(), expected, rtol=0.02, atol=0.05)
    return [us / len(rotation) for us in times]


def measure(m: int, n: int, k: int) -> list[dict[str, object]]:
    copies = max(2, min(COLD_BYTES // (2 * n * k), MOST_COPIES))
    weights = [
        torch.randn(n, k, dtype=torch.bfloat16, device="cuda:0") / k**0.5 for _ in range(copies)
    ]
    stream = torch.cuda.Stream()
    ours = LatheMultiply(m, weights, stream)
    cases: list[dict[str, object]] = []
    for name, used in (("cold", weights), ("hot", weights[:1])):
        us, peer_us = race([ours, torch_multiply], m, used, stream)
        peer = {"name": "PyTorch", "version": torch.__version__, "device_us": peer_us}
        sizes = {"m": m, "n": n, "k": k}
        cases.append({"name": name, **sizes, "device_us": us, "peer": peer})
        cases[-1]["speedup"] = peer_us / us
    return cases


def parse_shape(text: str) -> list[int]:
    if not re.fullmatch(r"[1-9]\d*(x[1-9]\d*){2}", text):
        raise argparse.ArgumentTypeError("give three sizes, such as 512x4096x4096")
    return [int(size) for size in text.split("x")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="+", type=parse_shape, metavar="MxNxK")
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("it needs PyTorch with a CUDA device")
    torch.manual_seed(0)
    cases = [case for shape in args.shapes for case in measure(*shape)]
    if args.json:
        print(json.dumps({"schema": 1, "cases": cases}, indent=1))
        return
    line = "{m}x{n}x{k}, {name}: Lathe {device_us:.2f} us, torch.mm {peer[device_us]:.2f} us"
    for case in cases:
        print((line + ", {speedup:.2f}x").format(**case))


if __name__ == "__main__":
    main()
