"""Arrays in device memory, and their way out to other libraries."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lathe import _dtypes, _native
from lathe._device import Device, Stream, stream_for
from lathe._dtypes import DTYPES
from lathe._errors import Error
from lathe._memory import Buffer
from lathe._native import c

if TYPE_CHECKING:
    from numpy.typing import NDArray

Shape = int | Sequence[int]

DLPACK_CPU, DLPACK_CUDA, DLPACK_OPENCL, DLPACK_CUDA_MANAGED = 1, 2, 4, 13

# Both protocols number CUDA's two default streams as the driver does.
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2


def read_shape(shape: Shape) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    if min(sizes, default=0) < 0:
        raise ValueError(f"the shape {sizes} has a negative size")
    return sizes


def packed_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def span(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]:
    """The lowest element and the one past the highest, counted from the first."""
    if 0 in shape:
        return 0, 0
    steps = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return sum(min(step, 0) for step in steps), sum(max(step, 0) for step in steps) + 1


class Array:
    """Typed elements in a buffer. `lathe.array`, `lathe.empty` and `lathe.zeros` make one.

    It has views and no arithmetic. `strides` count elements, and `offset` counts bytes.
    """

    __slots__ = ("__weakref__", "_start", "buffer", "dtype", "offset", "shape", "size", "strides")

    def __init__(
        self,
        buffer: Buffer,
        shape: Shape,
        dtype: Any,
        *,
        strides: Sequence[int] | None = None,
        offset: int = 0,
    ) -> None:
        if not isinstance(buffer, Buffer):
            raise TypeError("an Array is a view of a lathe.Buffer; lathe.array() copies data in")
        self.buffer, self.offset = buffer, offset
        self.shape, self.dtype = read_shape(shape), _dtypes.name_of(dtype)
        self.strides = packed_strides(self.shape) if strides is None else tuple(strides)
        self.size = math.prod(self.shape)
        low, high = (offset + end * self.itemsize for end in span(self.shape, self.strides))
        if low < 0 or high > buffer.size or offset % self.itemsize:
            raise ValueError(
                f"{self.dtype} of shape {self.shape} and strides {self.strides} at offset {offset} "
                f"is misaligned, or does not fit in a buffer of {buffer.size} bytes"
            )
        # The offset, if a kernel can take the array as it is.
        self._start = offset if self._is_aligned(offset) and self.is_contiguous else None

    def _is_aligned(self, offset: int) -> bool:
        """Whether a kernel can take its buffer from there on."""
        multiple = max(self.device.info.buffer_alignment, min(self.itemsize, 8))
        return (self.buffer._place[1] + offset) % multiple == 0

    def _extent(self) -> range:
        """The bytes of its buffer from its lowest element to its highest."""
        return range(*(self.offset + end * self.itemsize for end in span(self.shape, self.strides)))

    def _may_overlap(self, other: Array) -> bool:
        (ours, start), (theirs, other_start) = self.buffer._place, other.buffer._place
        one, two, shift = self._extent(), other._extent(), other_start - start
        return ours == theirs and one.start < two.stop + shift and two.start + shift < one.stop

    @property
    def device(self) -> Device:
        """The device that holds it."""
        return self.buffer.device

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes of an element."""
        return DTYPES[self.dtype].size

    @property
    def nbytes(self) -> int:
        """The bytes of all its elements."""
        return self.size * self.itemsize

    @property
    def is_contiguous(self) -> bool:
        """Whether it is row-major, with no gaps."""
        return self._row_stride() == (self.shape[-1] if self.shape else 1)

    def _row_stride(self) -> int | None:
        """As a matrix whose columns are its last axis; None if its rows are not evenly spaced."""
        if not self.shape or not self.size:
            return self.shape[-1] if self.shape else 1
        if self.shape[-1] > 1 and self.strides[-1] != 1:
            return None
        stride, rows = self.shape[-1], 1
        for size, step in zip(self.shape[-2::-1], self.strides[-2::-1], strict=True):
            if size > 1 and rows == 1:
                stride = step
            if size > 1 and step != stride * rows:
                return None
            rows *= size
        return stride if stride >= self.shape[-1] else None

    def _view(self, shape: Sequence[int], strides: Sequence[int] | None, start: int = 0) -> Array:
        offset = 0 if 0 in shape else self.offset + start * self.itemsize
        return Array(self.buffer, shape, self.dtype, strides=strides, offset=offset)

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return self._view(self.shape[::-1], self.strides[::-1])

    def reshape(self, *shape: Any) -> Array:
        """A view of a contiguous array in another shape. One size may be -1, for the rest."""
        sizes = list(shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape)
        if sizes.count(-1) == 1 and 0 not in sizes:
            sizes[sizes.index(-1)] = self.size // -math.prod(sizes)
        if math.prod(sizes) != self.size:
            raise ValueError(f"an array of shape {self.shape} cannot take the shape {(*sizes,)}")
        if not self.is_contiguous:
            raise ValueError("the array has gaps or another order, so reshape its copy()")
        return self._view(sizes, None)

    def __getitem__(self, index: int | slice | tuple[int | slice, ...]) -> Array:
        """A view, by an integer or a slice for each of its first axes."""
        parts = index if isinstance(index, tuple) else (index,)
        if not all(isinstance(part, slice) or hasattr(part, "__index__") for part in parts):
            raise TypeError(f"an array's indices are integers and slices, not {index!r}")
        if len(parts) > self.ndim:
            raise IndexError(f"{len(parts)} indices for an array of shape {self.shape}")
        shape, strides, start = [], [], 0
        for axis, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            part = parts[axis] if axis < len(parts) else slice(None)
            if not isinstance(part, slice) and not -size <= part < size:
                raise IndexError(f"{part} is out of range on axis {axis} of the shape {self.shape}")
            chosen = range(size)[part]
            if isinstance(chosen, range):
                shape.append(len(chosen))
                strides.append(stride * chosen.step)
            start += stride * (chosen.start if isinstance(chosen, range) else chosen)
        return self._view(shape, strides, start)

    def copy(self, *, device: Device | str | None = None, stream: Stream | None = None) -> Array:
        """A contiguous copy, by default on the same device."""
        from lathe._copying import copy_of

        if device is None or Device(device) is self.device:
            return copy_of(self, self.buffer._enter(stream))
        packed = self if self.is_contiguous else self.copy()
        made = allocate(self.shape, self.dtype, stream_for(stream, device))
        made.buffer.copy_from(packed.buffer, self.nbytes, source_offset=packed.offset)
        return made

    def copy_from(self, source: Any, *, stream: Stream | None = None) -> None:
        """Sets its elements from any array of the same shape and type."""
        from lathe._copying import copy
        from lathe._operands import Call, require

        if isinstance(source, Array) and source.device is not self.device:
            source = source.copy(device=self.device, stream=stream)
        with Call(stream, self.device, to=self, source=source) as call:
            given = call.view(source, "source")
            require(given, "source", self.shape, self.dtype, f"the array has shape {self.shape}")
            if self._may_overlap(given):
                given = given.copy(stream=call.stream)
            copy(self, given, call.stream)

    def _bits(self, stream: Stream | None = None) -> NDArray[Any]:
        """Waits, and gives its bytes on the host."""
        import numpy

        stream = self.buffer._enter(stream)
        packed = self if self.is_contiguous else self.copy(stream=stream)
        bits = numpy.empty(self.nbytes, "u1")
        c.buffer_read(
            packed.buffer._idle_stream(stream), packed.buffer, packed.offset, bits, len(bits)
        )
        return bits

    def numpy(self, *, stream: Stream | None = None) -> NDArray[Any]:
        """Waits, and copies it to the host. Without ml_dtypes, bfloat16 becomes float32."""
        return to_numpy(self._bits(stream), self.dtype).reshape(self.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a lathe.Array is in device memory, so NumPy needs a copy of it")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        info = self.device.info
        return DLPACK_CUDA if info.backend == "cuda" else DLPACK_OPENCL, info.id.index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        place = self.__dlpack_device__()
        if dl_device is not None and dl_device[0] == DLPACK_CPU and copy is not False:
            return self.numpy().__dlpack__()
        if place[0] != DLPACK_CUDA or (dl_device is not None and tuple(dl_device) != place):
            raise BufferError(
                f"an array on {self.device.info.selector} can only be copied there; use numpy()"
            )
        shared = self.copy() if copy or min(self.strides, default=0) < 0 else self
        dtype = DTYPES[self.dtype].dlpack_code, 8 * self.itemsize
        loan = _Loan(shared.buffer, stream)
        return _native.make_capsule(
            shared._address(), shared.shape, shared.strides, dtype, place, loan
        )

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device.info.backend != "cuda":
            raise AttributeError(f"the array is on {self.device.info.selector}, and not on CUDA")
        strides = tuple(stride * self.itemsize for stride in self.strides)
        last = self.buffer._stream
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": f"<{DTYPES[self.dtype].kind or 'V'}{self.itemsize}",
            "strides": None if self.is_contiguous else strides,
            "data": (self._address() if self.size else 0, self.buffer.is_frozen),
            "stream": last and (last.native or LEGACY_STREAM),
        }

    def _address(self) -> int:
        return self.buffer.native[0] + self.offset

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __copy__(self) -> Array:
        return self.copy()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<lathe.Array {self.dtype} {self.shape} on {self.device.info.selector}>"


def allocate(shape: Shape, dtype: Any, stream: Stream, *, zeroed: bool = False) -> Array:
    """An empty array has one byte, so that it is no special case."""
    size = math.prod(read_shape(shape)) * DTYPES[_dtypes.name_of(dtype)].size
    return Array(Buffer(max(size, 1), zeroed=zeroed, stream=stream), shape, dtype)


def to_numpy(bits: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Flat bytes as elements."""
    import numpy

    try:
        return bits.view(_dtypes.for_numpy(dtype))
    except TypeError:
        if dtype != "bfloat16":
            raise
    widened = numpy.empty(len(bits) // 2, "float32")
    c.dtype_convert(widened, "f32", bits, "bf16", len(widened))
    return widened


def library_stream(library: str, device: Device) -> Stream:
    """The current stream of "torch" or "cupy", which is loaded."""
    module, index = sys.modules[library], device._index
    if library == "torch":  # torch.cuda.current_stream() takes longer than a launch
        return device._adopt_stream(module._C._cuda_getCurrentRawStream(index))
    theirs = module.cuda.get_current_stream(index)
    return device._adopt_stream(theirs.ptr, theirs)


def library_streams(device: Device) -> list[Stream]:
    """Those of the two that are in use."""
    if device.info.backend != "cuda":
        return []
    torch = sys.modules.get("torch")
    in_use = {"torch": torch and torch.cuda.is_initialized(), "cupy": "cupy" in sys.modules}
    return [library_stream(name, device) for name, used in in_use.items() if used]


class _Loan:
    """Keeps a buffer for a DLPack consumer, whose stream is put behind the buffer's last use.

    PyTorch and CuPy let go of memory while their stream still uses it, so its reuse waits for them.
    """

    def __init__(self, buffer: Buffer, handle: int | None) -> None:
        self.buffer, self.stream = buffer, None
        if handle == -1:
            return
        device, handle = buffer.device, handle or LEGACY_STREAM
        self.stream = self.lasting_stream(device, handle)
        if self.stream:
            buffer._use(self.stream)
        elif buffer._stream:
            Stream.wrap(handle, device)._follow(buffer._stream)

    @staticmethod
    def lasting_stream(device: Device, handle: int) -> Stream | None:
        """None for a stream that may be destroyed without notice."""
        if handle in (LEGACY_STREAM, PER_THREAD_STREAM):
            return device._adopt_stream(0 if handle == LEGACY_STREAM else handle)
        return next((each for each in library_streams(device) if each.native == handle), None)

    def __del__(self) -> None:
        if _native.is_in_callback():  # the garbage collector runs on any thread
            later = _Loan(self.buffer, -1)
            later.stream = self.stream
            _native.drop_later(later)
            return
        try:
            if self.stream and not self.stream._graph:
                self.stream._mark(self.buffer)
        except Error:
            pass  # the device is lost, or this is a forked child: nothing will be reused
