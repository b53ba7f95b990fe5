"""Graphs: commands kept for later, and replayed with one call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any
from weakref import WeakSet

from lathe import _native
from lathe._array import Array
from lathe._calls import Object, expect, patiently
from lathe._device import Device, Event, Stream, given_stream, stream_for
from lathe._errors import Error
from lathe._foreign import Foreign, HostArray
from lathe._kernel import Kernel, arrays_among, launch_shape
from lathe._memory import Memory, bytes_of
from lathe._native import c
from lathe._operands import Call
from lathe._operators.plan import Plan


class _Recording(Call):
    """A call that becomes one node, so its arrays must serve as they are."""

    def __init__(self, holder: Graph | Executable, arrays: dict[str, Any]) -> None:
        super().__init__(holder._stream, holder.device, **arrays)
        self.holder = holder
        self.arguments: tuple[Any, ...] = ()

    def view(self, value: Any, name: str) -> Array:
        array = super().view(value, name)
        self.holder._memory.add(array.buffer)
        return array

    def open(self, foreign: Foreign, name: str) -> Array:
        if isinstance(foreign, HostArray):
            raise TypeError(f"{name} is in host memory; give a node lathe.array() of it")
        return super().open(foreign, name)

    def stage(self, array: Array, name: str) -> Array:
        raise ValueError(f"{name} has strides {array.strides} or an offset that a node cannot take")

    def run(self, plan: Plan, *arguments: object) -> None:
        self.arguments = arguments

    def plan(self, plan: Any, args: Sequence[Any], more: dict[str, Any]) -> tuple[Any, ...]:
        """The last arguments of the C functions for a plan."""
        if not isinstance(plan, Plan):
            raise TypeError(f"plan must be a plan, such as a lathe.Matmul, not {plan!r}")
        if more.get("out") is None:
            raise TypeError("a node needs `out`, for its result")
        plan(*args, **more, stream=self)
        if not self.arguments:
            raise ValueError("a node cannot be empty")
        return self.arguments

    def launch(self, kernel: Kernel, args: Sequence[Any], shape: dict[str, Any]) -> tuple[Any, ...]:
        """The last arguments of the C functions for a launch."""
        expect(kernel, Kernel, "kernel")
        described = launch_shape(**shape)
        self.values = kernel._prepare(self, args, described)  # the records point into these
        behind = (getattr(each, "memory", each) for each in [*args, *described["uses"]])
        self.holder._memory.update(each for each in behind if isinstance(each, Memory))
        return kernel, described, _native.pack_arguments(kernel, self.values), len(args)


def _after(nodes: Sequence[int]) -> dict[str, Any]:
    return {"nodes": list(nodes), "count": len(nodes)}


def _sizes(batch: int | Sequence[int]) -> tuple[list[int], int]:
    sizes = list(batch) if isinstance(batch, Sequence) else [batch]
    return sizes, len(sizes)


def _copy_of(holder: Graph | Executable, to: Array, source: Array) -> tuple[Any, ...]:
    """The last arguments of the C functions for a copy."""
    with _Recording(holder, {"to": to, "source": source}) as call:
        to, source = call.write(to, "to"), call.read(source, "source")
    if to.nbytes != source.nbytes:
        raise ValueError(f"to is {to}, and source is {source}; their sizes differ")
    return to.buffer, to.offset, source.buffer, source.offset, to.nbytes


class Graph(Object):
    """Commands and their order, from `stream.capture()` or added one by one.

    It keeps its arrays alive. A node is a number, and `after` lists the nodes that a new one waits
    for. Arrays in added nodes must be on the device, in a layout that needs no copy.
    """

    device: Device

    def __init__(self, device: Device | str | None = None) -> None:
        self._start(Device(device).stream)
        self._handle = c.graph_create(self.device)

    @classmethod
    def _for_capture(cls, stream: Stream) -> Graph:
        made = cls.__new__(cls)
        made._start(stream)
        return made

    def _start(self, stream: Stream) -> None:
        self.device, self._stream = stream.device, stream
        self._memory: WeakSet[Memory] = WeakSet()
        self._kept: list[object] = []
        self._capturing: list[Stream] = []
        self._executable: Executable | None = None

    def _join(self, stream: Stream) -> None:
        stream._graph = self
        self._capturing.append(stream)

    def _whole(self) -> _native.Handle:
        if not hasattr(self, "_handle"):
            raise ValueError("the graph's capture has not ended, or has failed")
        return self._handle

    def _changed(self) -> _native.Handle:
        self._executable = None
        return self._whole()

    def last_node(self, stream: Stream | None = None) -> int:
        """During the capture, the node of the command that a stream recorded last."""
        return c.stream_last_node(stream or self._stream)

    def add_launch(
        self, kernel: Kernel, *args: Any, after: Sequence[int] = (), **shape: Any
    ) -> int:
        """Adds a launch, with the arguments of a call of the kernel."""
        with _Recording(self, arrays_among(args)) as call:
            launch = call.launch(kernel, args, shape)
            return c.graph_add_launch(self._changed(), _after(after), *launch)

    def add_copy(self, to: Array, source: Array, *, after: Sequence[int] = ()) -> int:
        """Adds a copy between two contiguous arrays."""
        return c.graph_add_copy(self._changed(), _after(after), *_copy_of(self, to, source))

    def add_fill(self, to: Array, pattern: bytes = b"\0", *, after: Sequence[int] = ()) -> int:
        """Adds a fill of a contiguous array with a pattern of a few bytes."""
        with _Recording(self, {"to": to}) as call:
            to, view = call.write(to, "to"), bytes_of(pattern, "pattern")
        fill = to.buffer, to.offset, to.nbytes, view, len(view)
        return c.graph_add_fill(self._changed(), _after(after), *fill)

    def add(self, plan: Plan, *args: Any, after: Sequence[int] = (), **more: Any) -> int:
        """Adds a run of a plan, with the arguments of a call of it. `out` is needed."""
        arguments = _Recording(self, {}).plan(plan, args, more)
        return plan._functions.add(self._changed(), _after(after), plan, *arguments)

    def add_callback(self, function: Callable[[], object], *, after: Sequence[int] = ()) -> int:
        """Adds a call on the host, as `Stream.call` makes."""
        if not callable(function):
            raise TypeError(f"function must be callable, not {type(function).__name__}")
        self._kept.append(function)
        return c.graph_add_callback(self._changed(), _after(after), _native.ON_HOST, id(function))

    def add_event(self, event: Event, *, after: Sequence[int] = ()) -> int:
        """Adds a record of a timing event."""
        return c.graph_add_event(self._changed(), _after(after), event)

    def follow_batch(
        self,
        largest: int,
        *,
        node: int | None = None,
        index: int = 0,
        axis: int | None = 0,
        argument: int | None = None,
    ) -> None:
        """Makes a launch, a copy or a fill, recorded for the `largest` batch, shrink with it.

        It is `node`, or during the capture the last one. It follows the size with that `index`, by
        an `axis` of its grid, and by the integer `argument`, counted from 1.
        """
        desc = {"largest": largest, "index": index, "argument": argument}
        desc["axis"] = -1 if axis is None else axis
        if node is None:
            c.stream_follow_batch(stream_for(None, self.device), desc)
        else:
            c.graph_follow_batch(self._changed(), node, desc)

    def to_dot(self) -> str:
        """A drawing of it, for Graphviz."""
        text = bytearray(c.graph_to_dot(self._whole(), None, 0) + 1)
        c.graph_to_dot(self, text, len(text))
        return text[:-1].decode()

    def instantiate(self) -> Executable:
        """A snapshot that can be launched and updated."""
        handle, _ = patiently(c.graph_instantiate, self._whole())
        return Executable._around(
            handle,
            device=self.device,
            _stream=self._stream,
            _memory=self._memory.copy(),
            _kept=list(self._kept),
        )

    def launch(self, stream: Any = None, *, batch: int | Sequence[int] | None = None) -> None:
        """Launches an executable of its own, which the first call makes."""
        self._executable = self._executable or self.instantiate()
        self._executable.launch(stream, batch=batch)

    def __len__(self) -> int:
        return c.graph_node_count(self._whole())

    def __bool__(self) -> bool:
        return True


@contextmanager
def capture(stream: Stream) -> Iterator[Graph]:
    graph = Graph._for_capture(stream)
    c.stream_begin_capture(stream)
    graph._join(stream)
    try:
        with stream:
            yield graph
    except BaseException:
        with suppress(Error):
            c.stream_end_capture(stream)
        raise
    else:
        graph._handle = c.stream_end_capture(stream)
    finally:
        while graph._capturing:
            graph._capturing.pop()._graph = None


class Executable(Object):
    """A graph made ready to run. An update changes one node, for its later launches."""

    device: Device
    _stream: Stream
    _kept: list[object]  # the functions that its nodes call
    _memory: WeakSet[Memory]  # whose uses outside the graph its launches are ordered with

    def launch(self, stream: Any = None, *, batch: int | Sequence[int] | None = None) -> None:
        """Enqueues it, by default on the thread's stream or else on the one that was captured.

        `batch` has the sizes that its nodes follow. The default is the largest.
        """
        stream = given_stream(stream, self.device) or self._stream
        for memory in self._memory:
            if memory._stream is not stream:
                memory._use(stream)
        with stream._holding(self._kept) if self._kept else nullcontext():
            if batch is None:
                c.executable_launch(self, stream)
            else:
                c.executable_launch_batch(self, stream, *_sizes(batch))

    def prepare(self, batch: int | Sequence[int]) -> None:
        """Checks the sizes of a batch, and does now what their first launch would."""
        c.executable_prepare_batch(self, *_sizes(batch))

    def update_launch(self, node: int, kernel: Kernel, *args: Any, **shape: Any) -> None:
        """Gives a launch another kernel, shape or arguments."""
        with _Recording(self, arrays_among(args)) as call:
            c.executable_update_launch(self, node, *call.launch(kernel, args, shape))

    def update_copy(self, node: int, to: Array, source: Array) -> None:
        """Gives a copy other arrays."""
        c.executable_update_copy(self, node, *_copy_of(self, to, source))

    def update(self, node: int, plan: Plan, *args: Any, **more: Any) -> None:
        """Gives a plan's run other arguments."""
        plan._functions.update(self, node, plan, *_Recording(self, {}).plan(plan, args, more))
