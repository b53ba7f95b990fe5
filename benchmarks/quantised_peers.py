"""Other libraries' kernels for quantised weights, each with random cold weights of one shape."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import torch

BF16, FP8 = torch.bfloat16, torch.float8_e4m3fn
GROUP = 128  # weights that share a scale, along K and in a block also along N
CACHES_TO_FILL, MOST_COPIES = 4, 1024

# Multiplies by one copy of the weights.
Multiply = Callable[[int], torch.Tensor]


@dataclass
class Product:
    activations: torch.Tensor  # their values, in f32
    candidates: list[Multiply]  # the fastest counts


class Peer:
    """Weights of [N, K], in enough copies to pass the cache."""

    name: str
    bits: int
    multiple = 1  # N and K are padded to one of this, and padding the activations is not timed
    library, version = "PyTorch", str(torch.__version__)
    weights: torch.Tensor  # their values, in f32

    def __init__(self, n: int, k: int) -> None:
        cache_bytes = torch.cuda.get_device_properties().L2_cache_size
        self.n, self.k = (math.ceil(size / self.multiple) * self.multiple for size in (n, k))
        copy_bytes = self.n * self.k * self.bits / 8
        self.copies = max(2, math.ceil(CACHES_TO_FILL * cache_bytes / copy_bytes))
        if self.copies > MOST_COPIES:
            raise ValueError(f"{MOST_COPIES} copies of so small a matrix would stay in the cache")

    @staticmethod
    def load() -> None:
        """Imports what it needs, and leaves the device alone."""

    def compile(self, m: int) -> None:
        """May be called from many threads at once."""

    def product(self, m: int) -> Product:
        raise NotImplementedError


class Int4Peer(Peer):
    bits, multiple = 4, GROUP

    def __init__(self, n: int, k: int) -> None:
        super().__init__(n, k)
        n, k = self.n, self.k
        codes = torch.randint(16, (n, k), dtype=torch.uint8, device="cuda")
        self.even, self.odd = codes[:, 0::2], codes[:, 1::2]
        self.scales = (random_scales(n, k // GROUP) / 8).to(BF16)
        self.weights = (codes.float() - 8) * spread(self.scales.float(), n, k)


class Humming(Int4Peer):
    """With the settings of its own heuristics, with and without dependent launch."""

    name = library = "Humming"

    @staticmethod
    def load() -> None:
        import_module("humming.layer")

    def __init__(self, n: int, k: int) -> None:
        import humming
        from humming.layer import HummingLayer

        super().__init__(n, k)
        self.version = humming.__version__
        packed = (self.even | self.odd << 4).view(torch.int32)
        self.layers = []
        for _ in range(self.copies):
            form = {"dtype": "int4", "group_size": GROUP}
            with torch.device("cuda"):
                layer = HummingLayer(self.n, self.k, weight_config=form, torch_dtype=BF16)
            layer.load_from_tensors({"weight": packed, "weight_scale": self.scales})
            layer.transform()
            self.layers.append(layer)

    def settings(self, m: int) -> list[dict[str, Any]]:
        from humming.tune import get_heuristics_config

        chosen = get_heuristics_config(self.layers[0].humming_config, shape_m=m)
        return [chosen | {"use_pdl": dependent} for dependent in (False, True)]

    def compile(self, m: int) -> None:
        """A first call compiles, in a process that Humming starts for it."""
        for multiply in self.product(m).candidates:
            multiply(0)

    def product(self, m: int) -> Product:
        x = torch.randn(m, self.k, dtype=BF16, device="cuda")

        def multiply(settings: dict[str, Any], copy: int) -> torch.Tensor:
            return self.layers[copy](x, tuning_config=settings)

        return Product(x.float(), [partial(multiply, each) for each in self.settings(m)])


class Tinygemm(Int4Peer):
    name = "tinygemm"
    INNER_K_TILES = 8

    def __init__(self, n: int, k: int) -> None:
        super().__init__(n, k)
        packed = torch._convert_weight_to_int4pack(self.even << 4 | self.odd, self.INNER_K_TILES)
        with_zeros = torch.stack([self.scales.T, torch.zeros_like(self.scales.T)], 2).contiguous()
        self.tensors = [(packed.clone(), with_zeros.clone()) for _ in range(self.copies)]

    def product(self, m: int) -> Product:
        x = torch.randn(m, self.k, dtype=BF16, device="cuda")

        def multiply(copy: int) -> torch.Tensor:
            packed, scales = self.tensors[copy]
            return torch._weight_int4pack_mm(x, packed, GROUP, scales)

        return Product(x.float(), [multiply])


class ScaledMm(Peer):
    """torch._scaled_mm on activations that are fp8 already. Its sums are promoted to f32."""

    bits = 8

    def __init__(self, n: int, k: int) -> None:
        super().__init__(n, k)
        n, k = self.n, self.k
        values, scales = torch.randn(n, k, device="cuda").to(FP8), self.weight_scales()
        self.weights = values.float() * spread(scales, n, k)
        self.tensors = [(values.clone(), scales.clone()) for _ in range(self.copies)]

    def weight_scales(self) -> torch.Tensor:
        raise NotImplementedError

    def activation_scales(self, m: int) -> torch.Tensor:
        raise NotImplementedError

    def product(self, m: int) -> Product:
        x, x_scales = torch.randn(m, self.k, device="cuda").to(FP8), self.activation_scales(m)

        def multiply(copy: int) -> torch.Tensor:
            values, scales = self.tensors[copy]
            return torch._scaled_mm(x, values.T, x_scales, scales.T, out_dtype=BF16)

        return Product(x.float() * spread(x_scales, m, self.k), [multiply])


class TensorScaledMm(ScaledMm):
    name = "_scaled_mm with a scale a tensor"

    def weight_scales(self) -> torch.Tensor:
        return random_scales(1, 1)

    def activation_scales(self, m: int) -> torch.Tensor:
        return random_scales(1, 1)


class RowScaledMm(ScaledMm):
    name = "_scaled_mm with a scale a row"

    def weight_scales(self) -> torch.Tensor:
        return random_scales(self.n, 1)

    def activation_scales(self, m: int) -> torch.Tensor:
        return random_scales(m, 1)


class BlockScaledMm(ScaledMm):
    name = "_scaled_mm with 128×128 blocks"
    multiple = GROUP

    def weight_scales(self) -> torch.Tensor:
        return random_scales(self.n // GROUP, self.k // GROUP)

    def activation_scales(self, m: int) -> torch.Tensor:
        return random_scales(self.k // GROUP, m).T  # it wants M to run fastest


PEERS: dict[str, type[Peer]] = {
    "humming": Humming,
    "tinygemm": Tinygemm,
    "tensors": TensorScaledMm,
    "rows": RowScaledMm,
    "blocks": BlockScaledMm,
}


def random_scales(rows: int, columns: int) -> torch.Tensor:
    return torch.rand(rows, columns, device="cuda") + 0.5


def spread(scales: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """Each element's own scale."""
    down, across = rows // scales.shape[0], columns // scales.shape[1]
    return scales.repeat_interleave(down, 0).repeat_interleave(across, 1)
