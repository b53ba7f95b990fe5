"""Kernels, and what they take as arguments."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from lathe import _native
from lathe._array import Array
from lathe._calls import Object, flags
from lathe._device import Device, Stream, current
from lathe._foreign import HostArray, locator
from lathe._images import Image, ImageSampler, TensorMap, Texture
from lathe._memory import Buffer
from lathe._native import c
from lathe._operands import Call
from lathe._program import Code, Program

Extent = int | Sequence[int] | None


_ELEMENTS = {
    "float": ("float32", "complex64"),
    "double": ("float64", "complex128"),
    "int": ("int32",),
    "long": ("int64",),
}


class Local(NamedTuple):
    """An argument that gives a kernel `size` bytes of local (shared) memory."""

    size: int


def _is_ready(array: Array) -> bool:
    return array._start is not None


def _plain(value: Any) -> Any:
    """What pack_arguments takes for anything but memory; NotImplemented for that."""
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic):
        kind = {"f": "float", "i": "integer", "u": "integer"}.get(value.dtype.kind)
        bits = value.tobytes()
        return (kind, int.from_bytes(bits, "little"), len(bits)) if kind else bits
    if value is None or isinstance(value, int | bytes):
        return value
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, Local):
        return "local", 0, value.size
    if isinstance(value, ImageSampler):
        return "image_sampler", value._flags(), 8
    if type(value).__module__ == "ctypes" or hasattr(value, "_fields_"):
        return bytes(value)
    return NotImplemented


def _describe_plain(value: Any) -> tuple[Any, ...] | None:
    found = _plain(value)
    return found if isinstance(found, tuple) else None


@lru_cache
def _describer(kind: type) -> Callable[[Any], tuple[Any, ...] | None]:
    """What tells a direct launch about an argument of a type. Its None sends that the long way."""
    return locator(kind) or _describe_plain


_native.prepare_launches(Array, Stream, current, _describer)


def arrays_among(args: Sequence[Any]) -> dict[str, Any]:
    return {
        f"argument {number}": value
        for number, value in enumerate(args, 1)
        if not isinstance(value, Object) and _plain(value) is NotImplemented
    }


def describe_arguments(call: Call, args: Sequence[Any]) -> list[Any]:
    """A kernel does not say what it writes, so every array that can be written is taken as such."""
    values = []
    for number, value in enumerate(args, 1):
        if isinstance(value, Buffer | Image | Texture | TensorMap):
            values.append(value._argument(call.stream))
        elif isinstance(value, Object):
            raise TypeError(f"argument {number} is a {type(value).__name__}, which no kernel takes")
        elif (plain := _plain(value)) is not NotImplemented:
            values.append(plain)
        elif isinstance(value, list | tuple):
            raise TypeError(f"argument {number} is a {type(value).__name__}; make an array of it")
        else:
            take = call.write if call.may_write(value) else call.read
            array = take(value, f"argument {number}", _is_ready)
            values.append(("buffer", array.buffer, array.offset))
    return values


def launch_shape(
    threads: Extent = None,
    grid: Extent = None,
    block: Extent = None,
    shared_bytes: int = 0,
    *,
    cluster: Extent = None,
    dependent: bool = False,
    cooperative: bool = False,
    uses: Sequence[Buffer] = (),
    **unknown: object,
) -> dict[str, Any]:
    if unknown:
        raise TypeError(f"a launch takes no {', '.join(unknown)}")
    return {
        "global": threads,
        "grid": grid,
        "block": block,
        "shared_bytes": shared_bytes,
        "cluster": cluster,
        "flags": flags((c.LAUNCH_DEPENDENT, dependent), (c.LAUNCH_COOPERATIVE, cooperative)),
        "uses": list(uses),
        "use_count": len(uses),
    }


def is_nothing(extent: Any) -> bool:
    """To the library a 0 means "not given", or 1."""
    return bool(0 in extent if isinstance(extent, tuple | list) else extent == 0)


class Kernel(Object, _native.Launcher):
    """A kernel, from a `Program` or from what a program is built from, with the same options.

    `name` may be left out if there is only one. Calling it does what `launch` does, at a much lower
    cost where no array has to be copied.
    """

    program: Program
    device: Device | None

    def __init__(self, code: Code | Program, name: str | None = None, **options: Any) -> None:
        if isinstance(code, Program) and options:
            raise TypeError(f"the program is built already, and takes no {', '.join(options)}")
        self.program = code if isinstance(code, Program) else Program(code, **options)
        if name is None:
            names = self.program.kernel_names
            if len(names) != 1:
                raise ValueError(f"name a kernel; the program has {', '.join(names) or 'none'}")
            name = names[0]
        self._handle = c.program_kernel(self.program, name)
        self.device = self.program.device

    @property
    def info(self) -> c.KernelInfo:
        """Its name, its registers and memory, and its limits."""
        return c.kernel_get_info(self)

    @property
    def parameters(self) -> list[c.ParameterInfo]:
        """What the program reveals of its parameters."""
        return [c.kernel_get_parameter(self, index) for index in range(self.info.arg_count)]

    @property
    def native(self) -> int:
        """The CUfunction or the cl_kernel."""
        return c.kernel_native(self)

    def occupancy(self, shared_bytes: int = 0) -> tuple[int, int]:
        """The block size for the best occupancy, and how many such blocks fill the device."""
        return c.kernel_occupancy(self, shared_bytes)

    def launch(
        self,
        *args: Any,
        threads: Extent = None,
        grid: Extent = None,
        block: Extent = None,
        shared_bytes: int = 0,
        stream: Any = None,
        **more: Any,
    ) -> None:
        """Launches it on a `grid` of blocks, on `threads`, or on each element of the first array.

        An argument is an array, a number, None for a null pointer, bytes or a ctypes struct, or a
        Buffer, Local, Image, ImageSampler, Texture or TensorMap. An int or a float takes its
        parameter's type, and a NumPy scalar has its own. The kernel sees each array as contiguous.
        One that is on the host or has other strides is copied, and copied back unless it is
        read-only. `cluster`, `dependent`, `cooperative` and `uses` are as in lathe_shape.
        """
        shape = launch_shape(threads, grid, block, shared_bytes, **more)
        with Call(stream, self._require_device(), **arrays_among(args)) as call:
            values = self._prepare(call, args, shape)
            if not is_nothing(shape["global"]) and not is_nothing(shape["grid"]):
                packed = _native.pack_arguments(self, values)
                c.kernel_launch(self, call.stream, shape, packed, len(values))

    if TYPE_CHECKING:
        __call__ = launch

    def _prepare(self, call: Call, args: Sequence[Any], shape: dict[str, Any]) -> list[Any]:
        if shape["global"] is None and shape["grid"] is None:
            first = next(iter(arrays_among(args).items()), None)
            if first is None:
                raise TypeError("give threads, or grid and block: there is no array to count")
            shape["global"] = call.view(first[1], first[0]).size
        values = describe_arguments(call, args)
        self._check_elements(call, args)
        for buffer in shape["uses"]:
            buffer._use(call.stream)
        return values

    def _check_elements(self, call: Call, args: Sequence[Any]) -> None:
        """NumPy's arrays are of 64 bits unless one says otherwise, which is easy to forget."""
        for index, value in enumerate(args[: max(self.info.arg_count, 0)]):
            if isinstance(host := call.foreign.get(id(value)), HostArray):
                declaration = c.kernel_get_parameter(self, index).declaration
                wanted = _ELEMENTS.get(declaration.partition("*")[0].strip().removeprefix("u"))
                if wanted and host.dtype.removeprefix("u") not in wanted:
                    raise TypeError(
                        f"argument {index + 1} is {host.dtype}, but the kernel takes {declaration}"
                    )

    def _require_device(self) -> Device:
        if self.device is None:
            raise ValueError("the program was compiled offline; build its export() on a device")
        return self.device

    def __repr__(self) -> str:
        return f"<lathe.Kernel {self.info.name}>"
