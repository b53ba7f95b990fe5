"""Operators on each row by itself: norms, and sampling from logits."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, TypeVar

from lathe import _dtypes
from lathe._array import Array
from lathe._calls import flags
from lathe._device import Device, stream_for
from lathe._memory import Buffer
from lathe._native import c
from lathe._operands import Call
from lathe._operators.plan import (
    Functions,
    Operands,
    Plan,
    epsilon_option,
    own_stride,
    row_count,
    strided,
    type_option,
)

A = TypeVar("A")

_MOST_ROWS = 2**24
_SAMPLING = struct.Struct("Qffi12x")  # lathe_sampling


class Norm(Plan):
    """A plan for the RMS norm, or the `layer` norm, of 1 to `m` rows of `n` elements.

    The other types default to `dtype`. `ldx` is the stride of x's rows.
    """

    _functions = Functions(c.norm_create, c.norm_run, c.graph_add_norm, c.executable_update_norm)

    def __init__(
        self,
        m: int,
        n: int,
        dtype: Any = "float32",
        *,
        layer: bool = False,
        epsilon: float = 1e-6,
        out_dtype: Any = None,
        residual_dtype: Any = None,
        weight_dtype: Any = None,
        ldx: int | None = None,
        kernel: str | None = None,
        device: Device | str | None = None,
    ) -> None:
        given = {"out": out_dtype, "residual": residual_dtype, "weight": weight_dtype}
        self.n, self.ldx, self.dtype = n, ldx, _dtypes.name_of(dtype)
        self._types = {name: _dtypes.name_of(each or dtype) for name, each in given.items()}
        desc = {"m": m, "n": n, "ldx": ldx, "epsilon": epsilon_option(epsilon), "kernel": kernel}
        desc["dtype"] = type_option(dtype, "x")
        desc |= {f"{name}_dtype": type_option(each, name) for name, each in given.items()}
        self._create(device, {**desc, "flags": flags((c.NORM_LAYER, layer))})

    def __call__(
        self,
        x: A,
        weight: Any = None,
        bias: Any = None,
        *,
        residual: Any = None,
        sum: Any = None,
        out: Any = None,
        follow: int | None = None,
        stream: Any = None,
    ) -> A:
        """Runs it, with the arguments of `lathe.norm`."""
        with Call.of(stream, self.device, x=x, out=out) as call:
            given, types = call.view(x, "x"), self._types
            rows, shape = row_count(given, "x"), (*given.shape[:-1], self.n)
            operands = Operands(call, f"x has shape {given.shape}, and the plan has N = {self.n}")
            operands.read("x", x, shape, self.dtype, strided("x", self.ldx))
            operands.read("weight", weight, (self.n,), types["weight"])
            operands.read("bias", bias, (self.n,), types["weight"])
            operands.read("residual", residual, shape, types["residual"])
            operands.write("sum", sum, shape, types["residual"])
            y = operands.output("y", out, shape, types["out"])
            if rows:
                call.run(self, operands.args(m=self._count(rows, follow)))
        result: A = call.result(y)
        return result


def norm(
    x: A,
    weight: Any = None,
    bias: Any = None,
    *,
    layer: bool = False,
    epsilon: float = 1e-6,
    residual: Any = None,
    sum: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    stream: Any = None,
) -> A:
    """The RMS norm, or the `layer` norm, of `x + residual` along its last axis.

    The result is multiplied by `weight`, and `bias` is added. `sum` receives `x + residual`, and
    may be the residual itself.
    """
    with Call.of(stream, None, x=x, out=out) as call:

        def type_of(name: str, *values: Any) -> str | None:
            return next((call.view(each, name).dtype for each in values if each is not None), None)

        given = call.view(x, "x")
        if given.shape and not given.shape[-1]:
            return call.nothing(out, given.shape, _dtypes.name_of(out_dtype or given.dtype))
        row_count(given, "x")
        plan = Norm._kept(
            call.device,
            m=_MOST_ROWS,
            n=given.shape[-1],
            ldx=own_stride(given),
            dtype=given.dtype,
            out_dtype=out_dtype or type_of("out", out),
            residual_dtype=type_of("residual", residual, sum),
            weight_dtype=type_of("weight", weight, bias),
            layer=layer,
            epsilon=epsilon,
        )
        return plan(x, weight, bias, residual=residual, sum=sum, out=out, stream=call)


def sampling(
    rows: int,
    *,
    temperature: float | Sequence[float] = 1.0,
    top_k: int | Sequence[int] = 0,
    top_p: float | Sequence[float] = 1.0,
    seed: int | Sequence[int] = 0,
    device: Device | str | None = None,
) -> Array:
    """The settings and random state of `rows` rows, for `lathe.sample`.

    Each setting is one value, or one for each row. One seed gives row i the seed plus i.
    """
    seeds = seed if isinstance(seed, Sequence) else [(seed + row) % 2**64 for row in range(rows)]
    columns = [
        each if isinstance(each, Sequence) else [each] * rows
        for each in (temperature, top_p, top_k)
    ]
    if any(len(column) != rows for column in (seeds, *columns)):
        raise ValueError(f"each setting must be one value, or one for each of the {rows} rows")
    try:
        data = b"".join(_SAMPLING.pack(*row) for row in zip(seeds, *columns, strict=True))
    except struct.error as error:
        raise ValueError(f"a setting does not fit its type: {error}") from None
    buffer = Buffer.from_bytes(data or b"\0", stream=stream_for(None, device))
    return Array(buffer, (rows, _SAMPLING.size // 8), "int64")


class Sampler(Plan):
    """A plan that draws a token from each of 1 to `m` rows of `n` logits, `ld` elements apart."""

    _functions = Functions(
        c.sampler_create, c.sampler_run, c.graph_add_sampler, c.executable_update_sampler
    )

    def __init__(
        self,
        m: int,
        n: int,
        dtype: Any = "float32",
        *,
        ld: int | None = None,
        kernel: str | None = None,
        device: Device | str | None = None,
    ) -> None:
        self.n, self.ld, self.dtype = n, ld, _dtypes.name_of(dtype)
        desc = {"m": m, "n": n, "ld": ld, "dtype": type_option(dtype, "logits"), "kernel": kernel}
        self._create(device, desc)

    def __call__(
        self,
        logits: A,
        sampling: Any = None,
        *,
        lengths: Any = None,
        history: Any = None,
        out: Any = None,
        follow: int | None = None,
        stream: Any = None,
    ) -> A:
        """Runs it, with the arguments of `lathe.sample`."""
        with Call.of(stream, self.device, logits=logits, out=out) as call:
            given = call.view(logits, "logits")
            rows, lead = row_count(given, "logits"), given.shape[:-1]
            kept = () if history is None else call.view(history, "history").shape[-1:]
            operands = Operands(call, f"logits has shape {given.shape}, and N is {self.n}")
            operands.read("logits", logits, (*lead, self.n), self.dtype, strided("logits", self.ld))
            operands.write("sampling", sampling, (rows, _SAMPLING.size // 8), "int64")
            operands.write("lengths", lengths, lead, "int32")
            operands.write("history", history, lead + kept, "int32")
            tokens = operands.output("tokens", out, lead, "int32")
            if rows:
                m = self._count(rows, follow)
                call.run(self, operands.args(m=m, history_length=kept[0] if kept else 0))
        result: A = call.result(tokens)
        return result


def sample(
    logits: A,
    sampling: Any = None,
    *,
    lengths: Any = None,
    history: Any = None,
    out: Any = None,
    stream: Any = None,
) -> A:
    """An int32 token from each row of logits: the likeliest, or one drawn as `sampling` says.

    `sampling` comes from `lathe.sampling`, and each call moves its seeds on. Each positive element
    of `lengths` gains one, after the token has gone into that column of `history`.
    """
    with Call.of(stream, None, logits=logits, out=out) as call:
        given = call.view(logits, "logits")
        row_count(given, "logits")
        plan = Sampler._kept(
            call.device, m=_MOST_ROWS, n=given.shape[-1], dtype=given.dtype, ld=own_stride(given)
        )
        return plan(logits, sampling, lengths=lengths, history=history, out=out, stream=call)
