"""What the plans of all operators share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from lathe import _dtypes, _native
from lathe._array import Array
from lathe._calls import Callback, Object, in_turn, patiently
from lathe._device import Device, stream_for
from lathe._memory import Buffer
from lathe._native import c
from lathe._operands import Call, Suits, is_contiguous, place, require
from lathe._weights import Weights

if TYPE_CHECKING:
    from typing_extensions import Self

Sizes = tuple[int, ...]


class Functions(NamedTuple):
    """An operator's part of the C API."""

    create: Callable[..., _native.Handle]
    run: Callable[..., None]
    add: Callable[..., int]
    update: Callable[..., None]


class Plan(Object):
    """Compiled for one problem. Calling it never compiles, and it may run on several streams.

    In a graph, a call's `follow` is the index of the size of the batch that gives its M.
    """

    _functions: ClassVar[Functions]
    __call__: Callable[..., Any]
    device: Device
    m: int

    def _create(self, device: Device | str | None, desc: dict[str, Any]) -> None:
        self.device, self.m = stream_for(None, device).device, desc["m"]
        self._handle = patiently(lambda: self._functions.create(self.device, desc))

    @classmethod
    def _kept(cls, device: Device, **options: Any) -> Self:
        """A plan that the device keeps for the next call with the same options."""
        make: Any = cls
        key = cls, *options, *map(_outline, options.values())
        return device._keep(key, lambda: make(device=device, **options))

    def _count(self, rows: int, follow: int | None) -> int:
        if follow is None:
            return rows
        if rows != self.m:
            raise ValueError(f"to follow a batch, give the plan's largest M, {self.m}, not {rows}")
        return batch_size(follow)


def _outline(option: Any) -> Any:
    """Weights of one form and shape share a plan, which does not keep them alive."""
    if isinstance(option, Weights):
        return option._outline
    return tuple(option.items()) if isinstance(option, dict) else option


class TunablePlan(Plan):
    trials: list[c.MatmulTrial]
    """With `tune`, how each candidate fared."""

    def _create(self, device: Device | str | None, desc: dict[str, Any]) -> None:
        trials = self.trials = []
        self._report = Callback(lambda at: trials.append(_native.read_struct("MatmulTrial", at)))
        super()._create(device, {**desc, "on_trial": _native.ON_TRIAL, "user": id(self._report)})


def batch_size(index: int) -> int:
    """LATHE_BATCH(index)."""
    return index - 2**63


def band(rows: int) -> dict[str, int]:
    """The range of M that a kept plan covers. It ends at a power of two, as the library's do."""
    top = 1 << max(rows - 1, 0).bit_length()
    return {"m": min(top, 2**31 - 1), "min_m": top // 2 + 1}


def epsilon_option(epsilon: float) -> float:
    """To the library 0 is the default, so it goes as about the smallest float32."""
    return 2.0**-126 if epsilon == 0 else epsilon


def type_option(dtype: Any, what: str) -> str | None:
    return None if dtype is None else _dtypes.for_operator(dtype, what)


def row_count(array: Array, name: str) -> int:
    if not array.shape:
        raise ValueError(f"{name} has shape (), and needs an axis or more")
    return math.prod(array.shape[:-1])


class Operands:
    """Checks a run's arrays, and gathers them into the fields of its struct of arguments.

    One that is None is left out. One whose layout does not suit is copied. `because` tells the user
    where the shapes come from.
    """

    def __init__(self, call: Call, because: str) -> None:
        self.call, self.because = call, because
        self.fields: dict[str, Any] = {}

    def read(
        self, name: str, value: Any, shape: Sizes, dtype: str, suits: Suits = is_contiguous
    ) -> None:
        if value is not None:
            require(self.call.view(value, name), name, shape, dtype, self.because)
            self.fields |= place(name, self.call.read(value, name, suits))

    def write(
        self, name: str, value: Any, shape: Sizes, dtype: str, suits: Suits = is_contiguous
    ) -> None:
        if value is not None:
            require(self.call.view(value, name), name, shape, dtype, self.because)
            self.fields |= place(name, self.call.write(value, name, suits))

    def output(
        self, name: str, out: Any, shape: Sizes, dtype: str, suits: Suits = is_contiguous
    ) -> Array:
        result = self.call.output(out, shape, dtype, self.because, suits)
        self.fields |= place(name, result)
        return result

    def args(self, workspace: Buffer | None = None, **others: Any) -> dict[str, Any]:
        if workspace is not None:
            if not isinstance(workspace, Buffer):
                raise TypeError(f"workspace must be a lathe.Buffer, not {type(workspace).__name__}")
            others["workspace"] = workspace._use(self.call.stream)
        return self.fields | others


def strided(name: str, stride: int | None) -> Suits:
    """Whether an array's rows are as far apart as a plan has them. None stands for packed rows.

    A copy is packed, so no copy can mend an array for a plan with other strides.
    """

    def suits(array: Array) -> bool:
        columns, found = array.shape[-1], array._row_stride()
        if found == (stride or columns) or (found and array.size <= columns) or not array.size:
            return True
        if stride in (None, columns):
            return False
        raise ValueError(
            f"{name} has strides {array.strides}, but the plan's rows are {stride} apart"
        )

    return suits


def own_stride(array: Array | None) -> int | None:
    """The stride for a plan that takes the array as it is; None if packed rows are the way."""
    if array is None or not array.shape or array.is_contiguous:
        return None
    return array._row_stride()


def kernel_names(name_of: Callable[[object, int], str], backend: str) -> list[str]:
    return list(itertools.takewhile(bool, (name_of(backend, i) for i in itertools.count())))


def settings(kernel: str) -> list[c.SettingInfo]:
    """The settings of an operator's kernel, with the values that its name gives, if any."""
    return in_turn(c.setting_get_info, kernel)
