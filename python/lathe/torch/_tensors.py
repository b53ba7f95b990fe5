"""Runs the package's functions on tensors, at no more cost than PyTorch's own operators have.

The first call of a kind goes the general way, which checks it and finds its plan. Later ones only
put their tensors' addresses into the same run.

As with PyTorch's own operators, a tensor is not held while the device uses it: PyTorch reuses its
memory only in the order of its stream. So a wrapped buffer stands only for an address, and serves
each tensor that comes to be there.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lathe._array import Array, allocate, span
from lathe._device import Stream, cuda_device
from lathe._memory import Buffer
from lathe._native import Handle, c
from lathe._operands import Call
from lathe._weights import Weights

Operands = dict[str, Tensor | Weights | None]

_MOST_BUFFERS = 16384
_MOST_REPEATS = 4096


class _Card:
    """Lathe's side of one of PyTorch's CUDA devices."""

    def __init__(self, index: int) -> None:
        self.index, self.device = index, cuda_device(index)
        self.memory = lru_cache(_MOST_BUFFERS)(self.wrap)

    def wrap(self, address: int, size: int) -> Handle:
        return c.buffer_wrap(self.device, {"handle": address, "size": size})

    def stream(self) -> Stream:
        return self.device._adopt_stream(torch._C._cuda_getCurrentRawStream(self.index))

    def array(self, tensor: Tensor, stream: Stream) -> Array:
        shape, strides = tuple(tensor.shape), tensor.stride()
        size = span(shape, strides)[1] * tensor.itemsize
        if not size:
            return allocate(shape, tensor.dtype, stream)
        handle = self.memory(tensor.data_ptr(), size)
        buffer = Buffer._around(handle, device=self.device, size=size, _stream=stream)
        return Array(buffer, shape, tensor.dtype, strides=strides)


_card = cache(_Card)


class _Repeat(NamedTuple):
    """A plan's run, with gaps in its arguments."""

    card: _Card
    run: Callable[..., None]
    plan: Handle
    args: dict[str, Any]
    scalars: list[float]
    gaps: list[tuple[str, str, int]]  # a field, its operand, and a tensor's bytes or 0 for weights


_repeats: dict[tuple[Any, ...], _Repeat] = {}


class _NotedCall(Call):
    noted: tuple[Any, ...] = ()

    def run(self, plan: Any, *arguments: object) -> None:
        super().run(plan, *arguments)
        self.noted = plan, *arguments


def run(function: Callable[..., object], operands: Operands, out: Tensor, **options: Any) -> Tensor:
    """Calls `function` by keywords. The operands and options must decide the layout of `out`."""
    key = [function, *options.items()]
    for name, value in operands.items():
        if isinstance(value, Weights):
            key += name, value._outline
        elif value is not None:
            key += name, value.shape, value.stride(), value.dtype, value.get_device()
    operands["out"] = out
    repeat = _repeats.get(tuple(key))
    if repeat is None:
        _run_first(tuple(key), function, operands, options)
        return out
    card, run_plan, plan, constants, scalars, gaps = repeat
    args = constants.copy()
    for field, name, size in gaps:
        operand: Any = operands[name]
        args[field] = card.memory(operand.data_ptr(), size) if size else operand
    run_plan(plan, card.stream(), args, *scalars)
    return out


def _run_first(
    key: tuple[Any, ...], function: Callable[..., object], operands: Operands, options: Any
) -> None:
    tensors = {name: each for name, each in operands.items() if isinstance(each, Tensor)}
    place, *others = dict.fromkeys(each.device for each in tensors.values())
    if others:
        raise ValueError(f"the tensors are on two devices, {place} and {others[0]}")
    if place.type != "cuda":
        function(**operands | {name: each.detach() for name, each in tensors.items()}, **options)
        return

    card = _card(place.index)
    stream = card.stream()
    arrays = {name: card.array(each, stream) for name, each in tensors.items()}
    with _NotedCall(stream, card.device) as call:
        function(**{**operands, **arrays}, **options, stream=call)
    if not call.noted:
        return
    plan, args, *scalars = call.noted
    sources = {id(each): (name, 0) for name, each in operands.items() if isinstance(each, Weights)}
    sources |= {id(each.buffer): (name, each.buffer.size) for name, each in arrays.items()}
    held = {field: id(each) for field, each in args.items() if isinstance(each, Buffer | Weights)}
    was_copied = not sources.keys() >= set(held.values())
    is_ambiguous = len(sources) < sum(each is not None for each in operands.values())
    if was_copied or is_ambiguous or not all(each.size for each in arrays.values()):
        return
    if len(_repeats) >= _MOST_REPEATS:
        _repeats.clear()
    constants = {field: each for field, each in args.items() if each and field not in held}
    gaps = [(field, *sources[source]) for field, source in held.items()]
    _repeats[key] = _Repeat(card, plan._functions.run, plan._handle, constants, scalars, gaps)
