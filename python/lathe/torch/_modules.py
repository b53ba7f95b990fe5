"""Modules that stand in for PyTorch's and transformers' own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lathe._operators.matmul import Activation
from lathe._weights import RoundedFormat, Weights
from lathe.torch._linear import follow_each_other, product
from lathe.torch._operators import norm
from lathe.torch._rounded import Rounded


def _biases(layers: Sequence[Linear]) -> list[Tensor]:
    return [layer.bias for layer in layers if layer.bias is not None]


def _make_one_block(tensors: Sequence[Tensor]) -> None:
    kinds = {(each.device, each.dtype, each.shape[1:]) for each in tensors}
    if len(kinds) != 1 or tensors[0].is_meta or follow_each_other(tensors):
        return
    with torch.inference_mode(tensors[0].is_inference()), torch.no_grad():
        parts = torch.cat(list(tensors)).split([len(each) for each in tensors])
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.data = part


class Linear(nn.Linear):
    """torch.nn.Linear on Lathe's matmul, for inference.

    A dense layer reads `weight` itself. With `quantise` it reads a copy that is rounded to "fp8",
    "int8" or "int4", with a scale for each `group` of a row, and that is made again whenever
    `weight` has changed or moved.
    """

    _packed: Rounded | Weights | None = None
    _stack: Stack | None = None
    _place: int  # in the stack

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        quantise: RoundedFormat | None = None,
        group: int | None = None,
    ) -> None:
        super().__init__(in_features, out_features, bias, device, dtype)
        self.requires_grad_(False)
        self._packed = quantise and Rounded([self], quantise, group)

    @classmethod
    def from_linear(
        cls, layer: nn.Linear, *, quantise: RoundedFormat | None = None, group: int | None = None
    ) -> Linear:
        """A layer that shares the other's parameters."""
        made = cls(
            layer.in_features, layer.out_features, device="meta", quantise=quantise, group=group
        )
        made.weight, made.bias = layer.weight, layer.bias
        return made

    @classmethod
    def from_weights(cls, weights: Weights, bias: Tensor | None = None) -> Linear:
        """A layer on weights from `lathe.load`. It has no `weight`, and stays on their device."""
        made = cls(weights.info.k, weights.info.n, device="meta")
        made.register_parameter("weight", None)
        made.register_parameter("bias", None if bias is None else nn.Parameter(bias, False))
        made._packed = weights
        return made

    def forward(self, input: Tensor) -> Tensor:
        if self._stack is not None:
            return self._stack.part(self, input)
        bias = self.bias
        return product(input, self._packed or [self.weight], [] if bias is None else [bias])

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        """safetensors refuses parts of one storage, so each gets its own over the same memory."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._stack is None or keep_vars:
            return
        for key in (f"{prefix}weight", f"{prefix}bias"):
            part = destination.get(key)
            if part is not None and part.untyped_storage().nbytes() > part.nbytes:
                destination[key] = torch.from_dlpack(torch.utils.dlpack.to_dlpack(part))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Linear:
        """to(), cuda() and the like move each parameter by itself, which takes a stack apart."""
        before = self._stack and (self.weight.device, self.weight.dtype)
        super()._apply(fn, recurse)
        if self._stack and before != (self.weight.device, self.weight.dtype):
            self._stack.share_memory()
        return self

    def extra_repr(self) -> str:
        packed = self._stack.packed if self._stack else self._packed
        format = packed.info.format if isinstance(packed, Weights) else packed and packed.format
        return super().extra_repr() + (f", quantise={format}" if format else "") + ", on Lathe"


class Stack:
    """Layers that one module calls with the same input, such as Q, K and V, as one product.

    The first call makes all the results. They are kept only while that module's forward() runs.
    """

    def __init__(self, owner: nn.Module, layers: list[Linear]) -> None:
        self.layers = layers
        self.packed: Rounded | None = None
        self.sizes = [layer.out_features for layer in layers]
        self.is_open = False
        self.latest: tuple[Tensor, dict[int, Tensor]] | None = None
        for place, layer in enumerate(layers):
            layer._stack, layer._place, layer._packed = self, place, None
        owner.register_forward_pre_hook(self.open)
        owner.register_forward_hook(self.close, always_call=True)

    def share_memory(self) -> None:
        """Makes the layers' parameters the parts of one block, so that one product reads them."""
        if self.packed is None:
            _make_one_block([layer.weight for layer in self.layers])
        _make_one_block(_biases(self.layers))

    def open(self, *hook_arguments: object) -> None:
        self.is_open, self.latest = True, None

    def close(self, *hook_arguments: object) -> None:
        self.is_open, self.latest = False, None

    def part(self, layer: Linear, x: Tensor) -> Tensor:
        latest = self.latest
        if latest is not None and latest[0] is x and layer._place in latest[1]:
            return latest[1].pop(layer._place)
        if self.packed is None and not self.is_open:
            return product(x, [layer.weight], _biases([layer]))
        weights = self.packed or [each.weight for each in self.layers]
        whole, start, parts = product(x, weights, _biases(self.layers)), 0, {}
        for place, size in enumerate(self.sizes):
            parts[place] = whole[..., start : start + size].contiguous()
            start += size
        result = parts.pop(layer._place)
        if self.is_open:
            self.latest = x, parts
        return result


class RMSNorm(nn.RMSNorm):
    """torch.nn.RMSNorm over the last axis, as one kernel, for inference."""

    def forward(self, x: Tensor) -> Tensor:
        if len(self.normalized_shape) != 1:
            return super().forward(x)
        epsilon = torch.finfo(torch.float32).eps if self.eps is None else self.eps
        return norm(x, self.weight, epsilon=epsilon)

    def extra_repr(self) -> str:
        return super().extra_repr() + ", on Lathe"


ACTIVATIONS = {
    "silu": nn.functional.silu,
    "relu": nn.functional.relu,
    "gelu": nn.functional.gelu,
    "gelu_tanh": lambda x: nn.functional.gelu(x, approximate="tanh"),
}


def _can_fuse(layer: Any) -> bool:
    """Not once an adapter has wrapped it, or a hook wants to see it run."""
    return type(layer) is Linear and not layer._forward_hooks and not layer._forward_pre_hooks


class GatedMLP(nn.Module):
    """`down(activation(gate(x)) * up(x))`, with all but `down` in one kernel.

    `names` are those of the three in its state_dict.
    """

    def __init__(
        self,
        gate: Linear,
        up: Linear,
        down: nn.Module,
        activation: Activation = "silu",
        names: Sequence[str] = ("gate_proj", "up_proj", "down_proj"),
    ) -> None:
        super().__init__()
        if activation not in ACTIVATIONS:
            raise ValueError(f"activation is {activation!r}, not one of {', '.join(ACTIVATIONS)}")
        self.activation, self.names = activation, tuple(names)
        for name, layer in zip(names, (gate, up, down), strict=True):
            self.add_module(name, layer)

    def forward(self, x: Tensor) -> Tensor:
        gate, up, down = (getattr(self, name) for name in self.names)
        alike = _can_fuse(gate) and _can_fuse(up) and (gate.bias is None) == (up.bias is None)
        if not alike or (gate._packed is None) != (up._packed is None):
            inner = ACTIVATIONS[self.activation](gate(x)) * up(x)
        else:
            weights, other = up._packed or [up.weight], gate._packed or gate.weight
            inner = product(x, weights, _biases([gate, up]), other, self.activation)
        result: Tensor = down(inner)
        return result

    def extra_repr(self) -> str:
        return f"activation={self.activation}"
