"""The arrays of one call: which stream it runs on, what has to be copied, and its results."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from lathe import _dtypes
from lathe._array import Array, Shape, allocate, to_numpy
from lathe._calls import Object
from lathe._copying import copy, copy_of
from lathe._device import Device, Stream, given_stream, stream_for
from lathe._foreign import Foreign, HostArray, recognise
from lathe._memory import Buffer
from lathe._native import c

if TYPE_CHECKING:
    from typing_extensions import Self

A = TypeVar("A")
Suits = Callable[[Array], bool]  # whether a command can take an array with its strides


def is_contiguous(array: Array) -> bool:
    return array.is_contiguous


def require(array: Array, name: str, shape: tuple[int, ...], dtype: str, because: str) -> None:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but must have {shape}: {because}")
    if array.dtype != dtype:
        raise TypeError(f"{name} is {array.dtype}, but must be {dtype}")


def place(name: str, array: Array) -> dict[str, Any]:
    """An operand as the fields of a struct of arguments."""
    return {name: array.buffer, f"{name}_offset": array.offset}


class Call:
    """A `with` block around the commands of one call.

    Its stream is the one given, or the thread's, or that of the first array that has one, or the
    device's. It runs after each array's own stream, and those then run after it. Results are of the
    first array's kind.
    """

    def __init__(self, stream: Any, device: Device | None, /, **arrays: Any) -> None:
        given = {
            name: value for name, value in arrays.items() if not isinstance(value, Object | None)
        }
        self.foreign = {
            id(value): recognise(value, name)
            for name, value in reversed(given.items())
            if not isinstance(value, Array)
        }
        operands = [self.foreign.get(id(value), value) for value in given.values()]
        self.first = operands[0] if operands else None
        self.views: dict[int, Array] = {}
        self.results: dict[int, Any] = {}
        self.other_streams: set[Stream] = set()
        self.afterwards: list[Callable[[], None]] = []
        self.stream = self.choose_stream(stream, device, operands)
        self.device = self.stream.device

    @classmethod
    def of(cls, stream: Any, device: Device | None, /, **arrays: Any) -> Call:
        """A call that is under way may be passed on in place of a stream."""
        return stream if isinstance(stream, Call) else cls(stream, device, **arrays)

    def run(self, plan: Any, *arguments: object) -> None:
        plan._functions.run(plan, self.stream, *arguments)

    @staticmethod
    def choose_stream(stream: Any, device: Device | None, operands: list[Any]) -> Stream:
        if isinstance(stream, Stream) and device in (None, stream.device):
            return stream
        homes = (each.device if isinstance(each, Array) else each.device() for each in operands)
        device = device or next(filter(None, homes), None)
        if chosen := given_stream(stream, device):
            return chosen
        device = Device(device)
        for each in operands:
            own = each.buffer._stream if isinstance(each, Array) else None
            if isinstance(each, Foreign) and device.info.backend == "cuda":
                own = each.stream(device)
            if own and own.device is device:
                return own
        return device.stream

    def view(self, value: Any, name: str) -> Array:
        """The array on the device, with whatever strides it has."""
        if isinstance(value, Array):
            if value.device is not self.device:
                raise ValueError(f"{name} is on {value.device}, but the call is on {self.device}")
            value.buffer._use(self.stream)
            return value
        if id(value) not in self.views:
            if id(value) not in self.foreign:
                self.foreign[id(value)] = recognise(value, name)
            self.views[id(value)] = self.open(self.foreign[id(value)], name)
        return self.views[id(value)]

    def open(self, foreign: Foreign, name: str) -> Array:
        if not isinstance(foreign, HostArray) and self.device.info.backend != "cuda":
            raise ValueError(f"{name} is on a CUDA device, but the call is on {self.device}")
        own = foreign.stream(self.device)
        if own and own is not self.stream and own not in self.other_streams:
            self.other_streams.add(own)
            self.stream._follow(own)
        return foreign.open(self.stream)

    def read(self, value: Any, name: str, suits: Suits = is_contiguous) -> Array:
        """The same if its layout suits, and otherwise a contiguous copy."""
        array = self.view(value, name)
        return array if suits(array) else self.stage(array, name)

    def write(self, value: Any, name: str, suits: Suits = is_contiguous) -> Array:
        """The same for an array that the call changes. Any copy goes back at the end."""
        array, foreign = self.view(value, name), self.foreign.get(id(value))
        if foreign and not foreign.is_writable():
            raise ValueError(f"{name} is read-only")
        if isinstance(foreign, HostArray) and self.stream._graph:
            raise ValueError(f"{name} is in host memory, which a graph cannot write; use an Array")
        if foreign:
            self.afterwards.append(lambda: foreign.write_back(array, self.stream))
        if suits(array):
            return array
        staged = self.stage(array, name)
        self.afterwards.insert(0, lambda: copy(array, staged, self.stream))
        return staged

    def may_write(self, value: Any) -> bool:
        """An array that repeats its elements, as a broadcast one does, is only read."""
        array, foreign = self.view(value, "an argument"), self.foreign.get(id(value))
        if any(
            size > 1 and not step for size, step in zip(array.shape, array.strides, strict=True)
        ):
            return False
        return foreign.is_writable() if foreign else not array.buffer.is_frozen

    def stage(self, array: Array, name: str) -> Array:
        if id(array) not in self.views:
            self.views[id(array)] = copy_of(array, self.stream)
        return self.views[id(array)]

    def output(
        self,
        out: Any,
        shape: tuple[int, ...],
        dtype: str,
        because: str,
        suits: Suits = is_contiguous,
    ) -> Array:
        """Where a result goes: the caller's `out`, or a new array. result() gives it back."""
        if out is None and isinstance(self.first, Foreign):
            out = self.first.empty_like(shape, dtype)
        if out is None:
            made = allocate(shape, dtype, self.stream)
            if not suits(made):
                raise ValueError("the plan has strides of its own for the result, so give it `out`")
            return made
        require(self.view(out, "out"), "out", shape, dtype, because)
        array = self.write(out, "out", suits)
        self.results[id(array)] = out
        return array

    def result(self, array: Array) -> Any:
        """After the block."""
        if id(array) in self.results:
            return self.results[id(array)]
        return self.first.convert(array) if isinstance(self.first, Foreign) else array

    def nothing(self, out: A, shape: tuple[int, ...], dtype: str) -> A:
        """A result with no elements."""
        made: A = self.result(self.output(out, shape, dtype, "the operands are empty"))
        return made

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        steps, self.afterwards = self.afterwards, []
        if failure is None:
            for step in steps:
                step()
        while self.other_streams:
            self.other_streams.pop()._follow(self.stream)


def array(
    data: Any, dtype: Any = None, *, device: Device | str | None = None, stream: Any = None
) -> Array:
    """Any array as a lathe.Array: a view of one on a CUDA device, or a copy of one on the host.

    `dtype` converts host data. A view is ordered after the work that made it. Later work of the
    array's own library is not ordered with later uses of the view, so pass the array itself to
    calls where the two take turns.
    """
    if isinstance(data, Array) and device is not None and Device(device) is not data.device:
        data = data.copy(device=device, stream=stream)
    if dtype is not None and not isinstance(data, Array):
        foreign = recognise(data, "data")
        if isinstance(foreign, HostArray) and foreign.dtype != _dtypes.name_of(dtype):
            return _convert(foreign, _dtypes.name_of(dtype), stream_for(stream, device))
    with Call(stream, None if device is None else Device(device), data=data) as call:
        made = call.view(data, "data")
    if dtype is not None and made.dtype != _dtypes.name_of(dtype):
        raise TypeError(f"data is {made.dtype} on the device, and only host data is converted")
    return made


def _convert(source: HostArray, dtype: str, stream: Stream) -> Array:
    import numpy

    host = source.host
    if source.dtype == "bfloat16":
        host = to_numpy(numpy.ravel(host).view("u1"), source.dtype).reshape(host.shape)
    elif not _dtypes.DTYPES[source.dtype].kind:
        host = host.view(_dtypes.for_numpy(source.dtype))
    if dtype != "bfloat16":
        return array(host.astype(_dtypes.for_numpy(dtype)), stream=stream)
    wide, narrow = numpy.ravel(host.astype("float32")), numpy.zeros(max(host.size, 1), "uint16")
    c.dtype_convert(narrow, "bf16", wide, "f32", host.size)
    return Array(Buffer.from_bytes(narrow, stream=stream), host.shape, dtype)


def empty(
    shape: Shape, dtype: Any = "float32", *, device: Device | str | None = None, stream: Any = None
) -> Array:
    """A new array whose elements are not set."""
    return allocate(shape, dtype, stream_for(stream, device))


def zeros(
    shape: Shape, dtype: Any = "float32", *, device: Device | str | None = None, stream: Any = None
) -> Array:
    """A new array of zeros."""
    return allocate(shape, dtype, stream_for(stream, device), zeroed=True)
