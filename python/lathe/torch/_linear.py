"""A linear layer's product, with the weights of one layer or of several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lathe._operators.matmul import Activation, matmul
from lathe._weights import Weights, registered
from lathe.torch._custom import operator
from lathe.torch._rounded import Rounded
from lathe.torch._tensors import run


def _product(
    x: Tensor,
    weight: Tensor | Weights,
    bias: Tensor | None,
    gate: Tensor | Weights | None,
    activation: str | None,
) -> Tensor:
    shape = weight.shape
    if len(shape) != 2:
        raise ValueError(f"x has shape {(*x.shape,)} and weight {(*shape,)}, which is not [N,K]")
    operands = {"a": x.contiguous(), "b": weight, "bias": bias, "gate": gate}
    return run(matmul, operands, x.new_empty((*x.shape[:-1], shape[0])), activation=activation)


def follow_each_other(tensors: Sequence[Tensor]) -> bool:
    """Whether they are one block of one storage."""
    end = tensors[0].data_ptr()
    for each in tensors:
        if each.data_ptr() != end or each.dtype != tensors[0].dtype or not each.is_contiguous():
            return False
        end += each.nbytes
    storage = tensors[0].untyped_storage()
    return end <= storage.data_ptr() + storage.nbytes()


def _spanning(tensors: Sequence[Tensor]) -> Tensor:
    first = tensors[0]
    shape = (sum(each.shape[0] for each in tensors), *first.shape[1:])
    return first.as_strided(shape, (*shape[1:], 1))


def _joined(biases: list[Tensor]) -> Tensor | None:
    if len(biases) < 2:
        return biases[0] if biases else None
    return _spanning(biases) if follow_each_other(biases) else torch.cat(biases)


def _empty_dense(x: Tensor, weights: list[Tensor], *rest: object) -> Tensor:
    return x.new_empty((*x.shape[:-1], sum(each.shape[0] for each in weights)))


@operator("linear", _empty_dense)
def _dense(
    x: Tensor,
    weights: list[Tensor],
    biases: list[Tensor],
    gate: Tensor | None,
    activation: str | None,
) -> Tensor:
    """The weights' rows are stacked, and so are the biases."""
    if len(weights) == 1:
        return _product(x, weights[0], _joined(biases), gate, activation)
    if follow_each_other(weights):
        return _product(x, _spanning(weights), _joined(biases), gate, activation)
    pairs = zip(weights, biases or [None] * len(weights), strict=True)
    return torch.cat([_product(x, *pair, None, activation) for pair in pairs], -1)


def _empty_packed(x: Tensor, key: int, n: int, *rest: object) -> Tensor:
    return x.new_empty((*x.shape[:-1], n))


@operator("packed_linear", _empty_packed)
def _packed(
    x: Tensor, key: int, n: int, biases: list[Tensor], gate_key: int, activation: str | None
) -> Tensor:
    gate = _find(gate_key, x) if gate_key else None
    return _product(x, _find(key, x), _joined(biases), gate, activation)


def _key_of(weights: Weights | Rounded) -> int:
    if torch.compiler.is_compiling() and isinstance(weights, Rounded):
        return int(weights.guarded_key)
    return weights._key


def _find(key: int, x: Tensor) -> Weights:
    found = registered[key]
    weights: Weights = found if isinstance(found, Weights) else found.on(x.device)
    return weights


def product(
    x: Tensor, weights: Any, biases: list[Tensor], gate: Any = None, activation: str | None = None
) -> Tensor:
    """`weights` is a list of tensors to stack, or else Weights or a Rounded."""
    dense = isinstance(weights, list)
    if torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu"):
        dtype = torch.get_autocast_dtype(x.device.type)
        x, biases = x.to(dtype), [each.to(dtype) for each in biases]
        if dense:
            weights = [each.to(dtype) for each in weights]
            gate = None if gate is None else gate.to(dtype)
    if dense:
        return _dense(x, weights, biases, gate, activation)
    gate_key = 0 if gate is None else _key_of(gate)
    return _packed(x, _key_of(weights), weights.shape[0], biases, gate_key, activation)


def linear(
    x: Tensor,
    weight: Tensor | Weights,
    bias: Tensor | None = None,
    *,
    gate: Tensor | Weights | None = None,
    activation: Activation | None = None,
) -> Tensor:
    """Like torch.nn.functional.linear, with an activation. `weight` may be `lathe.Weights`.

    With a `gate` like the weight it is `activation(x·gateᵀ) · (x·weightᵀ)`, and a bias is [2N].
    """
    if gate is not None and isinstance(gate, Weights) != isinstance(weight, Weights):
        raise TypeError("weight and gate must both be tensors, or both be lathe.Weights")
    weights = weight if isinstance(weight, Weights) else [weight]
    return product(x, weights, [] if bias is None else [bias], gate, activation)
