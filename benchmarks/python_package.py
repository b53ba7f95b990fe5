"""The Python package beside PyTorch and CuPy: the host's costs, and a model after accelerate().

It needs a CUDA device with 60 GB.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, Literal

import cupy
import torch
import transformers

import lathe
import lathe.torch

LLAMA_3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
Case = dict[str, Any]
Quantise = Literal["fp8", "int4"] | None

CONTEXT, CACHE = 128, 256
FORMATS: tuple[Quantise, ...] = (None, "fp8", "int4")
SCALE = 'extern "C" __global__ void scale(float *x, float by) { x[threadIdx.x] *= by; }'


def import_ms(statement: str) -> float:
    """In a new interpreter, which has imported nothing else."""
    code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    runs = [
        subprocess.check_output([sys.executable, "-c", code], env=environment) for _ in range(7)
    ]
    return 1e3 * statistics.median(map(float, runs))


def compared(name: str, us: float, peer: Case) -> Case:
    """In the form of a case of `lathe bench`."""
    return {"name": name, "device_us": us, "peer": peer, "speedup": peer["device_us"] / us}


def host_us(*calls: Callable[[], object]) -> list[float]:
    """The median over bursts, which take turns and are too short to fill a stream."""
    bursts: list[list[float]] = [[] for _ in calls]
    for _ in range(31):
        for times, call in zip(bursts, calls, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(100):
                call()
            times.append((time.perf_counter() - start) * 1e4)
    return list(map(statistics.median, bursts))


def linear_cases() -> list[Case]:
    theirs = torch.nn.Linear(4096, 4096, bias=False, device="cuda", dtype=torch.bfloat16)
    dense, int4 = (lathe.torch.Linear.from_linear(theirs, quantise=it) for it in (None, "int4"))
    x = torch.randn(1, 4096, device="cuda", dtype=torch.bfloat16)
    peer_us, *times = host_us(lambda: theirs(x), lambda: dense(x), lambda: int4(x))
    peer = {"name": "torch.nn.Linear", "library": "PyTorch", "version": torch.__version__}
    names = "`lathe.torch.Linear`", "the same in int4"
    return [compared(*row, peer | {"device_us": peer_us}) for row in zip(names, times, strict=True)]


def launch_cases() -> list[Case]:
    theirs, ours = cupy.RawKernel(SCALE, "scale"), lathe.Kernel(SCALE)
    x, y, one = cupy.zeros(32, "float32"), lathe.zeros(32), cupy.float32(1)
    tensor = torch.zeros(32, device="cuda")
    peer_us, *times = host_us(
        lambda: theirs((1,), (32,), (x, one)),
        lambda: ours(y, 1.0, grid=1, block=32),
        lambda: ours(x, 1.0, grid=1, block=32),
        lambda: ours(tensor, 1.0, grid=1, block=32),
    )
    peer = {"name": "cupy.RawKernel", "library": "CuPy", "version": cupy.__version__}
    names = "a kernel's launch", "the same on a CuPy array", "the same on a PyTorch tensor"
    return [compared(*row, peer | {"device_us": peer_us}) for row in zip(names, times, strict=True)]


class Decoder:
    """transformers' own Llama, with random weights and a static cache that holds a prompt."""

    def __init__(self) -> None:
        config = transformers.LlamaConfig(**LLAMA_3_8B)
        torch.manual_seed(0)
        with torch.device("cuda"):
            self.model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        for parameter in self.model.parameters():
            if parameter.ndim == 1:  # the norms' weights, which start as ones
                parameter.uniform_(0.5, 1.5)
        self.cache = transformers.StaticCache(config=config, max_cache_len=CACHE)
        prompt = torch.randint(config.vocab_size, (1, CONTEXT + 1), device="cuda")
        self.model.eval()(prompt[:, :-1], past_key_values=self.cache)
        self.token, self.position = prompt[:, -1:], torch.tensor([[CONTEXT]], device="cuda")
        self.mask = (torch.arange(CACHE, device="cuda") <= CONTEXT).view(1, 1, 1, CACHE)

    def step(self) -> torch.Tensor:
        given = {"position_ids": self.position, "attention_mask": self.mask}
        return self.model(self.token, past_key_values=self.cache, **given).logits

    def rewind(self) -> None:
        for layer in self.cache.layers:
            layer.cumulative_length.fill_(CONTEXT)

    def measure(self) -> tuple[float, torch.Tensor]:
        """A step's microseconds under a CUDA graph, and its logits."""
        self.rewind()
        self.step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            logits = self.step()
        times = []
        for _ in range(15):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            self.rewind()
            start.record()
            graph.replay()
            end.record()
            times.append((start, end))
        torch.cuda.synchronize()
        return 1000 * statistics.median(a.elapsed_time(b) for a, b in times[2:]), logits.float()

    def exact_logits(self, quantise: Quantise) -> torch.Tensor:
        """The same step in PyTorch's float32, from the same cache and the same rounded weights."""
        originals = {each: each.data for each in self.model.parameters()}
        for each in originals:
            each.data = each.data.float()
        for layer in self.model.model.modules():
            if quantise and isinstance(layer, torch.nn.Linear):
                rounded = lathe.Weights(originals[layer.weight], format=quantise)
                rounded.expand(out=layer.weight.data)
        self.convert_cache(torch.float32)
        self.rewind()
        logits = self.step()
        self.convert_cache(torch.bfloat16)
        for each, data in originals.items():
            each.data = data
        return logits

    def convert_cache(self, dtype: torch.dtype) -> None:
        for layer in self.cache.layers:
            layer.keys, layer.values = layer.keys.to(dtype), layer.values.to(dtype)


def model_cases() -> list[Case]:
    decoder = Decoder()
    exact = {quantise: decoder.exact_logits(quantise) for quantise in FORMATS}

    def measure(quantise: Quantise) -> Case:
        us, logits = decoder.measure()
        error = (logits - exact[quantise]).norm() / exact[quantise].norm()
        return {"device_us": us, "error": float(error)}

    peer = {"name": "transformers", "version": transformers.__version__} | measure(None)
    cases = []
    for norms in (False, True):  # once they are replaced, they stay so
        for quantise in FORMATS:
            lathe.torch.accelerate(decoder.model, quantise, norms=norms)
            name = f"accelerated in {quantise or 'bf16'}" + (
                "" if norms else ", with `norms=False`"
            )
            found = measure(quantise)
            cases.append(compared(name, found["device_us"], peer) | found)
    return cases


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("it needs PyTorch with a CUDA device")
    importing = {each: import_ms(each) for each in ("import lathe", "from lathe import *")}
    cases = [*linear_cases(), *launch_cases(), *model_cases()]
    if args.json:
        print(json.dumps({"schema": 1, "import_ms": importing, "cases": cases}, indent=1))
        return
    for statement, ms in importing.items():
        print(f"{statement}: {ms:.0f} ms")
    line = "{name}: {device_us:.1f} us, {peer[name]} {peer[device_us]:.1f} us, {speedup:.2f}x"
    for case in cases:
        print(line.format(**case))


if __name__ == "__main__":
    main()
