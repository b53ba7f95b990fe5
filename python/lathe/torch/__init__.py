"""Lathe's operators for PyTorch, and `accelerate(model)`. They are for inference.

Each runs on PyTorch's current stream, and works under torch.cuda.graph and torch.compile. Tensors
on the CPU are copied to Lathe's default device and back, which serves for tests.
"""

from lathe.torch._accelerate import accelerate
from lathe.torch._linear import linear
from lathe.torch._modules import GatedMLP, Linear, RMSNorm
from lathe.torch._operators import attention, experts, matmul, norm, sample

__all__ = [
    "GatedMLP",
    "Linear",
    "RMSNorm",
    "accelerate",
    "attention",
    "experts",
    "linear",
    "matmul",
    "norm",
    "sample",
]
