"""Memory as bytes, and the pools that it comes from."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from lathe import _native
from lathe._calls import Object, flags, wrap
from lathe._device import Device, Stream, current, given_stream, stream_for
from lathe._native import c

if TYPE_CHECKING:
    from typing_extensions import Self


def bytes_of(data: Any, what: str) -> memoryview:
    """A flat view of a bytes-like object, or of a NumPy array of any type."""
    if hasattr(data, "__array_interface__"):
        import numpy

        data = numpy.ascontiguousarray(data).reshape(-1).view("u1")
    try:
        return memoryview(data).cast("B")
    except TypeError:
        raise TypeError(f"{what} must be contiguous bytes, not {type(data).__name__}") from None


class Pool(Object):
    """Keeps released memory for reuse, and gives back what is idle beyond `release_threshold`."""

    device: Device

    def __init__(self, device: Device | str | None = None, *, release_threshold: int = 0) -> None:
        self.device = Device(device)
        self._handle = c.pool_create(self.device, release_threshold)

    @property
    def stats(self) -> c.PoolStats:
        """The bytes that are used and reserved, their peaks, and counts of allocations."""
        return c.pool_get_stats(self)

    @property
    def release_threshold(self) -> int:
        """The idle bytes that it may keep."""
        return self.stats.release_threshold

    @release_threshold.setter
    def release_threshold(self, size: int) -> None:
        c.pool_set_release_threshold(self, size)

    def trim(self, keep: int = 0) -> None:
        """Gives idle memory back to the driver, until at most `keep` bytes of it remain."""
        c.pool_trim(self, keep)


class Memory(Object):
    """A buffer or an image. A use on another stream than the last is ordered after that one."""

    device: Device
    _stream: Stream | None = None  # of its last use

    @property
    def is_frozen(self) -> bool:
        return False

    def _use(self, stream: Stream) -> Self:
        """Call it before each command that names the memory."""
        if stream._graph:
            stream._graph._memory.add(self)
        last = self._stream
        if last is not stream and not (last is None and self.is_frozen):
            if last:
                stream._follow(last)
            self._stream = stream
        return self

    def _enter(self, stream: Stream | None) -> Stream:
        stream = given_stream(stream, self.device) or self._stream or self.device.stream
        self._use(stream)
        return stream


class Buffer(Memory):
    """`size` bytes of device memory or, if `pinned`, of page-locked host memory.

    With a `max_size` it can grow. A use on another stream than the last is ordered after that one,
    unless the buffer is frozen. Sizes and offsets are in bytes.
    """

    size: int

    def __init__(
        self,
        size: int,
        *,
        zeroed: bool = False,
        pinned: bool = False,
        max_size: int | None = None,
        pool: Pool | None = None,
        device: Device | str | None = None,
        stream: Stream | None = None,
    ) -> None:
        stream = stream_for(stream, pool.device if isinstance(pool, Pool) else device)
        wanted = flags((c.BUFFER_ZEROED, zeroed), (c.BUFFER_PINNED, pinned))
        desc = {"size": size, "max_size": max_size, "pool": pool, "flags": wanted}
        self._handle = c.buffer_create(stream, desc)
        self.device, self.size, self._stream = stream.device, size, stream

    @classmethod
    def _adopt(cls, handle: _native.Handle, device: Device, stream: Stream | None) -> Buffer:
        return cls._around(handle, device=device, size=c.buffer_size(handle), _stream=stream)

    @classmethod
    def from_bytes(
        cls, data: Any, *, device: Device | str | None = None, stream: Stream | None = None
    ) -> Buffer:
        """A copy of host memory. During a capture it is made once, at the call."""
        stream, view = stream_for(stream, device), bytes_of(data, "data")
        made = c.buffer_create(stream, {"size": len(view), "data": view})
        return cls._adopt(made, stream.device, stream)

    @classmethod
    def largest(
        cls,
        most: int,
        *,
        multiple: int = 1,
        headroom: int = 0,
        device: Device | str | None = None,
        stream: Stream | None = None,
    ) -> Buffer:
        """The largest that fits, up to `most` bytes, and leaves `headroom` of the device free."""
        stream = stream_for(stream, device)
        made = c.buffer_create_largest(stream, {"size": most}, multiple, headroom)
        return cls._adopt(made, stream.device, stream)

    @classmethod
    def wrap(
        cls, handle: int, size: int, *, device: Device | str | None = None, owner: object = None
    ) -> Buffer:
        """A CUDA address or a cl_mem. `owner` lives until the device has done with it."""
        device = Device(device)
        made = wrap(lambda desc: c.buffer_wrap(device, desc), owner, handle=handle, size=size)
        return cls._around(made, device=device, size=size)

    @classmethod
    def register(cls, memory: Any, *, device: Device | str | None = None) -> Buffer:
        """Host memory, such as a NumPy array or an mmap, as a pinned buffer with no copy.

        It is kept alive. If it is read-only, the buffer is frozen.
        """
        device, view = stream_for(None, device).device, memoryview(memory)
        if not view.c_contiguous:
            raise ValueError(f"the memory has strides {view.strides}, and must be contiguous")
        made = wrap(
            lambda desc: c.buffer_register(device, desc), view, handle=view, size=view.nbytes
        )
        if view.readonly:
            c.buffer_freeze(made)
        return cls._adopt(made, device, None)

    def grow(self, size: int) -> None:
        """Makes it at least so large. Its address and contents stay, and so do graphs that use it."""
        c.buffer_grow(self, size)
        self.size = c.buffer_size(self)

    def view(self, offset: int, size: int | None = None) -> Buffer:
        """A part, which keeps the whole alive. From now on its uses are ordered on their own."""
        part = c.buffer_view(self, offset, self._rest(offset, size))
        return self._adopt(part, self.device, self._stream)

    @property
    def native(self) -> tuple[int, int]:
        """The CUDA address and 0, or the cl_mem and the buffer's offset in it."""
        return c.buffer_native(self)

    @cached_property
    def _place(self) -> tuple[int, int]:
        """Its cl_mem or 0, and where it starts in that or among addresses."""
        is_reachable = self.device.info.features & c.FEATURE_HOST_ACCESS
        if not is_reachable and (address := c.buffer_host(self)):
            return 0, address  # pinned, and so it has no native handle
        handle, offset = self.native
        return (0, handle) if self.device.info.backend == "cuda" else (handle, offset)

    @property
    def host(self) -> memoryview:
        """A pinned buffer's memory. Synchronise before touching what a command uses."""
        address = c.buffer_host(self)
        if not address:
            raise ValueError("the buffer is in device memory; only a pinned one has `host`")
        view = host_view(address, self.size, self)
        return view.toreadonly() if self.is_frozen else view

    def write(self, data: Any, offset: int = 0, *, stream: Stream | None = None) -> None:
        """Copies host memory in, and waits."""
        view = bytes_of(data, "data")
        c.buffer_write(self._idle_stream(stream), self, offset, view, len(view))

    def read(
        self, offset: int = 0, size: int | None = None, *, stream: Stream | None = None
    ) -> bytearray:
        """Waits, and copies the bytes out."""
        size = self._rest(offset, size)
        data = bytearray(min(size, self.size))  # the library refuses a larger size
        c.buffer_read(self._idle_stream(stream), self, offset, data, size)
        return data

    def copy_from(
        self,
        source: Buffer,
        size: int | None = None,
        *,
        offset: int = 0,
        source_offset: int = 0,
        stream: Stream | None = None,
    ) -> None:
        """Enqueues a copy, by default of the rest of `source`, which may be any device's."""
        if not isinstance(source, Buffer):
            raise TypeError(f"source must be a lathe.Buffer, not {type(source).__name__}")
        stream, size = self._enter(stream), source._rest(source_offset, size)
        theirs = stream if source.device is self.device else source._stream or source.device.stream
        if theirs is not stream and not stream._graph and current.stream and current.stream._graph:
            raise ValueError(f"the copy would run on {self.device} at once, outside the capture")
        source._use(theirs)
        stream._follow(theirs)
        c.buffer_copy(stream, self, offset, source, source_offset, size)
        theirs._follow(stream)

    def fill(
        self,
        pattern: bytes = b"\0",
        offset: int = 0,
        size: int | None = None,
        *,
        stream: Stream | None = None,
    ) -> None:
        """Enqueues a fill with a pattern of a few bytes."""
        view, size = bytes_of(pattern, "pattern"), self._rest(offset, size)
        c.buffer_fill(self._enter(stream), self, offset, size, view, len(view))

    @property
    def is_frozen(self) -> bool:
        """Whether its allocation has been declared read-only."""
        return c.buffer_is_frozen(self)

    def freeze(self, *, stream: Stream | None = None) -> None:
        """Declares its allocation read-only, so that a matmul may load it early.

        That takes effect behind its uses so far, and behind all that `stream` holds now.
        """
        c.buffer_freeze_async(self._enter(stream), self)
        self._stream = None

    def thaw(self) -> None:
        """Allows writes again, after waiting for the device."""
        self.device.synchronize()
        c.buffer_thaw(self)
        self._stream = self.device.stream

    def _rest(self, offset: int, size: int | None) -> int:
        return max(self.size - offset, 0) if size is None else size

    def _argument(self, stream: Stream) -> tuple[str, object, int]:
        return "buffer", self._use(stream), 0

    def _idle_stream(self, stream: Stream | None) -> Stream:
        """Waits here, where Ctrl-C is heard, for what a transfer would wait for."""
        stream = self._enter(stream)
        _native.poll(stream)
        return stream

    def __repr__(self) -> str:
        return f"<lathe.Buffer of {self.size} bytes on {self.device.info.selector}>"


def host_view(address: int, size: int, owner: object) -> memoryview:
    """Host memory that `owner` holds, which the view keeps alive."""
    import ctypes

    memory = (ctypes.c_char * size).from_address(address)
    vars(memory)["owner"] = owner
    return memoryview(memory).cast("B")
