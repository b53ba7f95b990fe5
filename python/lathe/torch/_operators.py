"""The other operators. Each is the package's function of the same name, as a custom operator.

An operator takes no objects, so `lathe.Weights` go by their keys, where 0 is none.
"""

from __future__ import annotations

from typing import Any, Literal

import torch
from torch import Tensor

import lathe
from lathe._operators.attention import Rotary
from lathe._operators.matmul import Activation
from lathe._weights import Weights, registered
from lathe.torch._custom import operator
from lathe.torch._tensors import Operands, run


def _empty_like(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(x.shape)


def _empty_product(a: Tensor, shape: list[int], dtype: torch.dtype, *rest: Any) -> Tensor:
    return a.new_empty(shape, dtype=dtype)


@operator("matmul", _empty_product)
def _matmul(
    a: Tensor,
    shape: list[int],
    dtype: torch.dtype,
    b: Tensor | None,
    key: int,
    bias: Tensor | None,
    residual: Tensor | None,
    counts: Tensor | None,
    group_numbers: Tensor | None,
    activation: str | None,
    gated: bool,
    alpha: float,
    beta: float | None,
) -> Tensor:
    out = (a.new_empty if counts is None else a.new_zeros)(shape, dtype=dtype)
    operands: Operands = {
        "a": a,
        "b": registered[key] if key else b,
        "bias": bias,
        "residual": residual,
        "counts": counts,
        "group_numbers": group_numbers,
    }
    options = {"activation": activation, "gated": gated, "alpha": alpha, "beta": beta}
    return run(lathe.matmul, operands, out, **options, out_dtype=dtype)


def matmul(
    a: Tensor,
    b: Tensor | Weights,
    *,
    bias: Tensor | None = None,
    activation: Activation | None = None,
    gated: bool = False,
    residual: Tensor | None = None,
    counts: Tensor | None = None,
    group_numbers: Tensor | None = None,
    alpha: float = 1.0,
    beta: float | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """`lathe.matmul`: plain, batched or grouped. Rows that `counts` leaves over are zeros."""
    if len(b.shape) < 2:
        raise ValueError(f"a has shape {(*a.shape,)} and b {(*b.shape,)}, but b must be [N,K]")
    if beta and residual is None:
        raise ValueError("beta multiplies the residual, and there is none")
    batched = len(b.shape) > 2 and counts is None and group_numbers is None
    lead = (*b.shape[:-2], *a.shape[-2:-1]) if batched else a.shape[:-1]
    shape = [*lead, b.shape[-2] // (2 if gated else 1)]
    tensor, key = (None, b._key) if isinstance(b, Weights) else (b, 0)
    tensors = tensor, key, bias, residual, counts, group_numbers
    return _matmul(a, shape, out_dtype or a.dtype, *tensors, activation, gated, alpha, beta)


@operator("experts", _empty_like)
def _experts(
    x: Tensor,
    up: int,
    down: int,
    gate: int,
    logits: Tensor | None,
    choices: Tensor | None,
    choice_weights: Tensor | None,
    up_bias: Tensor | None,
    down_bias: Tensor | None,
    residual: Tensor | None,
    top_k: int | None,
    routing: str,
    renormalise: bool,
    activation: str,
    scale: float | None,
) -> Tensor:
    out = _empty_like(x)
    operands: Operands = {
        "x": x.contiguous(),
        "up": registered[up],
        "down": registered[down],
        "gate": registered.get(gate),
        "logits": logits,
        "choices": choices,
        "choice_weights": choice_weights,
        "up_bias": up_bias,
        "down_bias": down_bias,
        "residual": residual,
    }
    options = {"top_k": top_k, "routing": routing, "renormalise": renormalise}
    return run(lathe.experts, operands, out, **options, activation=activation, scale=scale)


def experts(
    x: Tensor,
    up: Weights,
    down: Weights,
    *,
    gate: Weights | None = None,
    logits: Tensor | None = None,
    top_k: int | None = None,
    routing: Literal["softmax", "sigmoid"] = "softmax",
    renormalise: bool = False,
    choices: Tensor | None = None,
    choice_weights: Tensor | None = None,
    activation: Activation = "silu",
    up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    scale: float | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """`lathe.experts`."""
    if not all(isinstance(bank, Weights) for bank in (up, down, up if gate is None else gate)):
        raise TypeError("up, down and gate must be lathe.Weights")
    keys = up._key, down._key, 0 if gate is None else gate._key
    tensors = logits, choices, choice_weights, up_bias, down_bias, residual
    return _experts(x, *keys, *tensors, top_k, routing, renormalise, activation, scale)


@operator("norm", _empty_like)
def _norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, layer: bool, epsilon: float
) -> Tensor:
    operands: Operands = {"x": x.contiguous(), "weight": weight, "bias": bias}
    return run(lathe.norm, operands, _empty_like(x), layer=layer, epsilon=epsilon)


@operator("add_norm", _empty_like, mutates=("residual",))
def _add_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    layer: bool,
    epsilon: float,
    residual: Tensor,
) -> Tensor:
    operands: Operands = {"x": x.contiguous(), "weight": weight, "bias": bias}
    operands |= {"residual": residual, "sum": residual}
    return run(lathe.norm, operands, _empty_like(x), layer=layer, epsilon=epsilon)


def norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    layer: bool = False,
    epsilon: float = 1e-6,
    residual: Tensor | None = None,
) -> Tensor:
    """`lathe.norm`. A `residual` has x added to it in place, and the norm is that of the sum."""
    if residual is None:
        return _norm(x, weight, bias, layer, epsilon)
    return _add_norm(x, weight, bias, layer, epsilon, residual)


def _empty_tokens(logits: Tensor, *rest: Any) -> Tensor:
    return logits.new_empty(logits.shape[:-1], dtype=torch.int32)


@operator("sample", _empty_tokens, mutates=("sampling",))
def _sample(logits: Tensor, sampling: Tensor | None) -> Tensor:
    return run(lathe.sample, {"logits": logits, "sampling": sampling}, _empty_tokens(logits))


def sample(logits: Tensor, sampling: Tensor | None = None) -> Tensor:
    """`lathe.sample`. Make `sampling` with `torch.from_dlpack(lathe.sampling(...))`."""
    return _sample(logits.detach(), sampling)


_ATTENTION_TENSORS = "k", "v", "starts", "page_table", "frequencies", "q_norm", "k_norm", "sinks"
_ATTENTION_NUMBERS = "scale", "soft_cap", "epsilon", "k_scale", "v_scale"


@operator("attention", _empty_like, mutates=("k_cache", "v_cache"))
def _attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    lengths: Tensor,
    tensors: list[Tensor | None],
    numbers: list[float],
    causal: bool,
    window: int | None,
    rotary: str,
) -> Tensor:
    operands: Operands = {"q": q, "k_cache": k_cache, "v_cache": v_cache, "lengths": lengths}
    operands |= zip(_ATTENTION_TENSORS, tensors, strict=True)
    out = (q.new_empty if operands["starts"] is None else q.new_zeros)(q.shape)
    options = dict(zip(_ATTENTION_NUMBERS, numbers, strict=True))
    return run(
        lathe.attention, operands, out, **options, causal=causal, window=window, rotary=rotary
    )


def attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    lengths: Tensor,
    *,
    k: Tensor | None = None,
    v: Tensor | None = None,
    starts: Tensor | None = None,
    page_table: Tensor | None = None,
    causal: bool = True,
    window: int | None = None,
    scale: float | None = None,
    soft_cap: float | None = None,
    frequencies: Tensor | None = None,
    rotary: Rotary = "halves",
    q_norm: Tensor | None = None,
    k_norm: Tensor | None = None,
    epsilon: float | None = None,
    sinks: Tensor | None = None,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
) -> Tensor:
    """`lathe.attention`. Rows that are in no sequence are zeros."""
    tensors = [k, v, starts, page_table, frequencies, q_norm, k_norm, sinks]
    numbers = [scale or 0.0, soft_cap or 0.0, epsilon or 0.0, k_scale, v_scale]
    return _attention(q, k_cache, v_cache, lengths, tensors, numbers, causal, window, rotary)
