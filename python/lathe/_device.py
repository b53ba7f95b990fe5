"""Devices, with their streams and events."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from lathe import _native
from lathe._calls import Callback, Object, expect, flag_names, flags, has_ended, patiently, wrap
from lathe._errors import InvalidError
from lathe._native import c

if TYPE_CHECKING:
    from typing_extensions import Self

    from lathe._graph import Graph
    from lathe._memory import Buffer, Pool

T = TypeVar("T")
Backend = Literal["cuda", "opencl"]

_MOST_ADOPTED_STREAMS = 256
_MOST_KEPT = 1024
_shared: dict[str | None, Device] = {}


def devices(
    backend: Backend | None = None,
    *,
    vendor: Literal["nvidia", "amd", "intel", "other"] | None = None,
    kind: Literal["gpu", "cpu", "other"] | None = None,
    one_per_card: bool = False,
) -> list[c.DeviceInfo]:
    """Describes the devices, without opening them. `Device(info.selector)` opens one."""
    wanted = {"backend": backend, "vendor": vendor, "kind": kind}
    wanted_once = {**wanted, "flags": flags((c.FILTER_ONE_PER_CARD, one_per_card))}
    return [c.device_describe(wanted_once, index) for index in range(c.device_count(wanted_once))]


def check_backend(backend: Backend) -> None:
    """Raises an error that says what to install, unless the backend has a device."""
    c.backend_check(backend)


class Device(Object):
    """A GPU or a CPU, by a selector such as "cuda:0" or "opencl", a PCI address or a UUID.

    Without a selector it is the one that $LATHE_DEVICE names, or else the best. The whole process
    shares one object for each device, so `Device("cuda:0") is Device("cuda:0")`.
    """

    info: c.DeviceInfo
    stream: Stream
    """The stream of calls that have no other."""

    _adopted: dict[int, Stream]
    _kept: dict[Any, Any]  # the plans and kernels of calls that make their own

    def __new__(cls, selector: str | Device | None = None) -> Device:  # noqa: PYI034
        if isinstance(selector, Device):
            return selector
        if selector not in _shared:
            opened = cls.open(selector)
            _shared[selector] = _shared.setdefault(opened.info.selector, opened)
        return _shared[selector]

    @classmethod
    def open(cls, selector: str | None = None) -> Device:
        """Opens it apart, with a pool of its own. It closes once nothing refers to it."""
        return cls._adopt(c.device_open(selector))

    @classmethod
    def wrap_opencl(cls, context: int, device: int | None = None, owner: object = None) -> Device:
        """A device in the caller's cl_context. It keeps `owner` alive."""
        return cls._adopt(wrap(lambda d: c.device_wrap_opencl(d, device), owner, handle=context))

    @classmethod
    def _adopt(cls, handle: _native.Handle) -> Device:
        made = object.__new__(cls)
        made._handle, made.info = handle, c.device_get_info(handle)
        made._adopted, made._kept = {}, {}
        made.stream = Stream(made)
        return made

    @cached_property
    def pool(self) -> Pool:
        """The pool that buffers come from unless they name another."""
        from lathe._memory import Pool

        return Pool._around(c.device_pool(self), device=self)

    @cached_property
    def _index(self) -> int:
        return self.info.id.index

    @cached_property
    def _token(self) -> _native.Handle:
        return c.buffer_create(self.stream, {"size": 1})

    @property
    def features(self) -> frozenset[str]:
        """Some of fp64, fp16, images, host_access, growing_buffers and tensor_maps."""
        return flag_names("FEATURE_", self.info.features)

    @property
    def free_memory(self) -> int:
        """The bytes that the driver has not handed out."""
        return c.device_free_memory(self)

    @property
    def native(self) -> tuple[int, int]:
        """The CUcontext and CUdevice, or the cl_context and cl_device_id."""
        return c.device_native(self)

    def is_same_card(self, other: Device) -> bool:
        """Whether both show one card, through any backend."""
        expect(other, Device, "other")
        return c.device_id_same_card(self.info.id, other.info.id)

    def has_peer_access(self, other: Device) -> bool:
        """Whether its copies reach the other's memory directly, and not through the host's."""
        return c.device_peer_access(self, other)

    def check(self) -> None:
        """Raises an error that says what is missing, unless it can compile and run matmuls."""
        patiently(c.device_check_compiler, self)
        patiently(c.device_check_matmul, self)

    def synchronize(self) -> None:
        """Waits for all its streams."""
        patiently(c.device_synchronize, self, compiles=False)

    def _adopt_stream(self, handle: int, owner: object = None) -> Stream:
        """One wrapper for each of another library's streams, since a wrapper holds workspace."""
        found = self._adopted.get(handle)
        if found is None:
            if len(self._adopted) >= _MOST_ADOPTED_STREAMS:
                self._adopted.clear()
            found = self._adopted.setdefault(handle, Stream._wrap(self, handle, owner))
        return found

    def _keep(self, key: Any, make: Callable[[], T]) -> T:
        """Makes a plan or a kernel once. Past the limit the oldest go, and the disk cache serves."""
        found: T | None = self._kept.get(key)
        if found is None:
            found = self._kept.setdefault(key, make())
            for oldest in list(self._kept)[:-_MOST_KEPT]:
                self._kept.pop(oldest, None)
        return found

    def __repr__(self) -> str:
        return f"<lathe.Device {self.info.selector}: {self.info.name}>"


@cache
def cuda_device(index: int) -> Device:
    return Device(f"cuda:{index}")


class _Current(threading.local):
    stream: Stream | None = None

    def __init__(self) -> None:
        self.outer: list[Stream | None] = []


current = _Current()


class Stream(Object):
    """Runs commands in order. Inside `with stream:`, this thread's calls go to it by default.

    A priority above 0 is more urgent, and one below 0 less.
    """

    device: Device
    _graph: Graph | None = None  # that it is being captured into
    _may_capture = True  # CUDA cannot capture its default stream

    def __init__(self, device: Device | str | None = None, *, priority: int = 0) -> None:
        self.device = Device(device)
        self._handle = c.stream_create(self.device, {"priority": priority})

    @classmethod
    def wrap(cls, stream: Any, device: Device | str | None = None) -> Stream:
        """Another library's stream: PyTorch's, CuPy's, a CUstream or a cl_command_queue.

        An object is kept alive. A bare handle must outlive the result.
        """
        if isinstance(stream, Stream):
            return stream
        if isinstance(stream, int):
            return cls._wrap(Device(device), stream, None)
        if hasattr(stream, "cuda_stream"):
            handle, index = stream.cuda_stream, stream.device.index
        elif hasattr(stream, "__cuda_stream__"):
            handle, index = stream.__cuda_stream__()[1], getattr(stream, "device_id", 0)
        elif hasattr(stream, "ptr"):
            handle, index = stream.ptr, getattr(stream, "device_id", 0)
        else:
            raise TypeError(f"stream must be a stream, not {type(stream).__name__}")
        return Device(device or cuda_device(max(index, 0)))._adopt_stream(handle, stream)

    @classmethod
    def _wrap(cls, device: Device, handle: int, owner: object) -> Stream:
        wrapped = wrap(lambda desc: c.stream_wrap(device, desc), owner, handle=handle)
        return cls._around(wrapped, device=device, _may_capture=bool(handle))

    @property
    def native(self) -> int:
        """The CUstream or cl_command_queue, which lives as long as this object."""
        return c.stream_native(self)

    @property
    def is_capturing(self) -> bool:
        """Whether a capture of Lathe's has it. PyTorch's or another library's does not count."""
        return c.stream_is_capturing(self)

    def is_idle(self) -> bool:
        """Whether all its work has ended."""
        return has_ended(c.stream_query, self)

    def synchronize(self) -> None:
        """Waits until all its work has ended."""
        _native.poll(self)
        c.stream_synchronize(self)

    def record(self, *, timing: bool = False) -> Event:
        """A new event that marks its work so far."""
        event = Event(self.device, timing=timing)
        event.record(self)
        return event

    def wait(self, other: Event | Stream) -> None:
        """Later commands wait for an event, or for another stream's work so far."""
        event = other.record() if isinstance(other, Stream) else other
        c.stream_wait(self, event)
        if event._graph and self.is_capturing:
            event._graph._join(self)

    def capture(self) -> AbstractContextManager[Graph]:
        """`with stream.capture() as graph:` records this stream's commands, and does not run them.

        The stream is the thread's default meanwhile.
        """
        from lathe._graph import capture

        return capture(self)

    def call(self, function: Callable[[], object]) -> None:
        """Calls a function on another thread, after the earlier commands and before the later.

        It cannot call Lathe, and must not call a driver. An exception in it goes to sys.unraisablehook.
        """
        if not callable(function):
            raise TypeError(f"function must be callable, not {type(function).__name__}")
        with self._holding(function):
            c.stream_enqueue_callback(self, _native.ON_HOST, id(function))

    @contextmanager
    def _holding(self, kept: object) -> Iterator[None]:
        """Keeps an object for as long as the block's commands may run."""
        if self._graph:
            self._graph._kept.append(kept)
            yield
            return
        # The library knows that time, also in another library's graph, and keeps buffers for it.
        address, _ = c.buffer_native(self.device._token)
        holder = wrap(lambda desc: c.buffer_wrap(self.device, desc), kept, handle=address, size=1)
        try:
            yield
        finally:
            self._mark(holder)

    def _mark(self, buffer: object) -> None:
        """Counts the work so far as a use of the buffer."""
        nothing = {"name": "Python", "enqueue": _native.ENQUEUE_NOTHING}
        c.stream_enqueue_native(self, {**nothing, "uses": [buffer], "use_count": 1})

    def enqueue_native(
        self, function: Callable[[int], object], uses: Sequence[Buffer] = (), name: str = "Python"
    ) -> None:
        """Makes another library's work a command, so that it can be captured and measured.

        `function` enqueues the work on the native stream that it is given. It must neither wait nor
        call Lathe. In a graph it is called later, and may be called many times.
        """
        callback = Callback(function)
        if self._graph:
            self._graph._kept.append(callback)
        state = id(callback).to_bytes(8, "little")
        desc = {"name": name, "enqueue": _native.ON_NATIVE_STREAM, "state": state}
        buffers = [buffer._use(self) for buffer in uses]
        try:
            c.stream_enqueue_native(
                self, {**desc, "state_size": len(state), "uses": buffers, "use_count": len(buffers)}
            )
        finally:
            callback.raise_error()

    def _follow(self, other: Stream) -> None:
        """Orders this stream after the other's work so far, whatever captures either is in."""
        if other is self:
            return
        if other._graph and other._graph is not self._graph:
            return  # that work runs with its graph, whose launch does the ordering
        try:
            self.wait(other)
        except InvalidError:  # a capture cannot wait for work outside it
            other.synchronize()

    def __cuda_stream__(self) -> tuple[int, int]:
        if self.device.info.backend != "cuda":
            raise TypeError(f"a stream of {self.device.info.selector} is no CUDA stream")
        return 0, self.native

    def __enter__(self) -> Self:
        current.outer.append(current.stream)
        current.stream = self
        return self

    def __exit__(self, *exception: object) -> None:
        current.stream = current.outer.pop()

    def __repr__(self) -> str:
        return f"<lathe.Stream on {self.device.info.selector} at {id(self):#x}>"


def given_stream(stream: Any, device: Device | None) -> Stream | None:
    """The stream that a call names, or else the thread's if that is on the right device."""
    if stream is not None:
        given = Stream.wrap(stream, device)
        if device not in (None, given.device):
            raise ValueError(f"the stream is on {given.device}, but the call is on {device}")
        return given
    ambient = current.stream
    return ambient if ambient and device in (None, ambient.device) else None


def stream_for(stream: Any, device: Device | str | None = None) -> Stream:
    """The same, or else the device's own."""
    chosen = None if device is None else Device(device)
    return given_stream(stream, chosen) or Device(chosen).stream


class Event(Object):
    """A place in a stream, for other streams or the host to wait for."""

    device: Device
    _graph: Graph | None = None

    def __init__(self, device: Device | str | None = None, *, timing: bool = False) -> None:
        self.device = Device(device)
        self._handle = c.event_create(self.device, {"flags": flags((c.EVENT_TIMING, timing))})

    @property
    def native(self) -> int:
        """The CUevent, or the cl_event of its latest record."""
        return c.event_native(self)

    def record(self, stream: Stream | None = None) -> None:
        """Marks the stream's work so far, in place of any earlier record."""
        stream = stream_for(stream, self.device)
        c.event_record(self, stream)
        self._graph = stream._graph

    def has_passed(self) -> bool:
        """Whether the marked work has ended."""
        return has_ended(c.event_query, self)

    def synchronize(self) -> None:
        """Waits until the marked work has ended."""
        _native.poll(self)
        c.event_synchronize(self)

    def microseconds_since(self, start: Event) -> float:
        """The device's time between two timing events. It waits for both."""
        expect(start, Event, "start")
        start.synchronize()
        self.synchronize()
        return c.event_elapsed(start, self)
