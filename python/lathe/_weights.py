"""Weights: matrices packed on the device, usually quantised."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal
from weakref import WeakValueDictionary

from lathe import _dtypes
from lathe._array import Array
from lathe._calls import Object, flags, patiently
from lathe._device import Device, Stream
from lathe._native import Handle, c
from lathe._operands import Call, place

RoundedFormat = Literal["fp8", "int8", "int4"]

DEFAULT_GROUPS = {"int4": 128}

# PyTorch's operators take no objects, so they find weights by a number.
registered: WeakValueDictionary[int, Any] = WeakValueDictionary()
_keys = itertools.count(1)


def register(weights: object) -> int:
    key = next(_keys)
    registered[key] = weights
    return key


def _tensor(array: Array) -> dict[str, Any]:
    return {"buffer": array.buffer, "offset": array.offset, "size": array.nbytes}


def _rounded_part(array: Array, format: str | None, group: int | None) -> dict[str, Any]:
    if array.ndim not in (2, 3):
        raise ValueError(f"weights are [N,K] or a bank of such, but the shape is {array.shape}")
    return {
        "format": format or "dense",
        "dtype": _dtypes.for_operator(array.dtype, "the matrix"),
        "n": array.shape[-2],
        "k": array.shape[-1],
        "matrices": math.prod(array.shape[:-2]),
        "group": DEFAULT_GROUPS.get(format or "") if group is None else group,
        "flags": flags((c.WEIGHTS_ROUND, format not in (None, "dense"))),
        "values": _tensor(array),
    }


def pack(stream: Stream, stacks: Sequence[Sequence[Any]], owner: object = None) -> Handle:
    """`owner` holds the host memory that the parts point to, even after Ctrl-C."""
    parts = [part for stack in stacks for part in stack]
    return patiently(lambda _: c.weights_stack(stream, parts, len(stacks[0]), len(stacks)), owner)


class Weights(Object):
    """An [N,K] matrix or a bank of equal ones, packed for Lathe's kernels. It never changes.

    `matrices` are arrays whose rows follow one another, such as Q, K and V. With a `format` they
    are quantised by rounding, with a scale for each `group` of a row: by default 128 weights in
    int4, and the whole row in fp8 and int8. `lathe.load` gives weights that are quantised already.
    """

    device: Device
    info: c.WeightsInfo
    shape: tuple[int, ...]
    """(N, K), or (matrices, N, K) for a bank."""

    def __init__(
        self,
        *matrices: Any,
        format: RoundedFormat | None = None,
        group: int | None = None,
        device: Device | str | None = None,
        stream: Any = None,
    ) -> None:
        named = {f"matrix {number}": each for number, each in enumerate(matrices, 1)}
        with Call(stream, None if device is None else Device(device), **named) as call:
            parts = [
                _rounded_part(call.read(it, name), format, group) for name, it in named.items()
            ]
            self._take(pack(call.stream, [parts]), call.device)

    @classmethod
    def from_tensors(
        cls,
        format: str,
        shape: Sequence[int],
        *,
        dtype: Any = None,
        group: int | None = None,
        group_rows: int | None = None,
        interleaved: bool = False,
        global_divides: bool = False,
        device: Device | str | None = None,
        stream: Any = None,
        **tensors: Any,
    ) -> Weights:
        """From tensors as a checkpoint stores them in a format such as "gptq" or "q4_k".

        `shape` is (N, K) or (matrices, N, K), and `dtype` is that of the scales. The tensors are
        `values`, `scales`, `zeros`, `group_index` and `global_scale`, as in <lathe/weights.h>.
        """
        *bank, n, k = shape
        with Call(stream, None if device is None else Device(device), **tensors) as call:
            arrays = {name: call.read(it, name) for name, it in tensors.items() if it is not None}
            typed = arrays.get("values" if format == "dense" else "scales")
            if dtype is None and typed is not None and typed.dtype in _dtypes.OPERATOR_TYPES:
                dtype = typed.dtype
            part = {
                "format": format,
                "dtype": dtype and _dtypes.for_operator(dtype, "dtype"),
                "n": n,
                "k": k,
                "matrices": math.prod(bank),
                "group": group,
                "group_rows": group_rows,
                "flags": flags(
                    (c.WEIGHTS_INTERLEAVED, interleaved), (c.WEIGHTS_GLOBAL_DIVIDES, global_divides)
                ),
                **{name: _tensor(array) for name, array in arrays.items()},
            }
            return cls._adopt(pack(call.stream, [[part]]), call.device)

    @classmethod
    def _adopt(cls, handle: Handle, device: Device) -> Weights:
        made = cls.__new__(cls)
        made._take(handle, device)
        return made

    def _take(self, handle: Handle, device: Device) -> None:
        self._handle, self.device = handle, device
        self.info = info = c.weights_get_info(self)
        self.shape = (info.n, info.k) if info.matrices == 1 else (info.matrices, info.n, info.k)
        self._key, self._outline = register(self), (info.form, self.shape, device)

    def expand(
        self,
        dtype: Any = "float32",
        *,
        rows: Any = None,
        matrix: int = 0,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """One matrix's values, or only the rows that an array of int32 names.

        A row's number that is out of range gives zeros. The result is of the kind of `rows`.
        """
        with Call(stream, self.device, rows=rows, out=out) as call:
            numbers = None if rows is None else call.read(rows, "rows")
            if numbers is not None and numbers.dtype != "int32":
                raise TypeError(f"rows is {numbers.dtype}, but must be int32")
            shape = (self.info.n,) if numbers is None else numbers.shape
            name = _dtypes.name_of(dtype) if out is None else call.view(out, "out").dtype
            to = call.output(out, (*shape, self.info.k), name, f"the weights are {self.shape}")
            args = {"dtype": _dtypes.for_operator(name, "the result"), "matrix": matrix}
            if numbers is not None:
                args |= {"row_count": numbers.size, **place("row_numbers", numbers)}
            if to.size:
                c.weights_expand(self, call.stream, args | place("to", to))
        return call.result(to)

    def __deepcopy__(self, memo: object) -> Weights:
        return self  # they never change

    def __repr__(self) -> str:
        return f"<lathe.Weights {self.info.format} {self.shape} on {self.device.info.selector}>"
