"""Collectives among CUDA devices, through NCCL."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

from lathe import _dtypes, _native
from lathe._array import Array
from lathe._calls import Object, patiently, wrap
from lathe._device import Device, stream_for
from lathe._native import c
from lathe._operands import Call

A = TypeVar("A")
Reduction = Literal["sum", "product", "max", "min", "mean"]

_ID_BYTES = 128
_REDUCED = {
    _dtypes.SHORT_NAMES[name]: name
    for name in ("f32", "f16", "bf16", "f64", "i32", "u32", "i64", "u64")
}


def _desc(id: bytes | None, rank: int, size: int | None, timeout: float) -> dict[str, Any]:
    if id is not None and (not isinstance(id, bytes) or len(id) != _ID_BYTES):
        raise ValueError(f"id must be the {_ID_BYTES} bytes that Communicator.new_id() gave")
    return {"id": id, "rank": rank, "size": size, "timeout_seconds": timeout}


def _message(rank: int, array: Array) -> dict[str, Any]:
    return {"rank": rank, "buffer": array.buffer, "offset": array.offset, "size": array.nbytes}


class Communicator(Object):
    """One device's place, its `rank`, in a group of `size`. Making it waits for all the others.

    All ranks must make the same calls in the same order, each in its own thread or process. If one
    dies, or takes more than `timeout` seconds, the others get a RankLostError. Results are of their
    argument's kind, or go to `out`.
    """

    device: Device

    def __init__(
        self,
        id: bytes | None = None,
        rank: int = 0,
        size: int | None = None,
        *,
        timeout: float = 300,
        device: Device | str | None = None,
    ) -> None:
        self.device, desc = stream_for(None, device).device, _desc(id, rank, size, timeout)
        self._handle = patiently(c.comm_create, self.device, desc, compiles=False)

    @staticmethod
    def new_id() -> bytes:
        """For one group. Give it to the other processes by any means, and live until they join."""
        id = bytearray(_ID_BYTES)
        c.comm_id_create(id)
        return bytes(id)

    @classmethod
    def for_devices(
        cls,
        devices: Sequence[Device | str],
        id: bytes | None = None,
        rank: int = 0,
        size: int | None = None,
        *,
        timeout: float = 300,
    ) -> list[Communicator]:
        """One for each device, with the ranks from `rank` on. Without an id they are the group."""
        opened, desc = [Device(each) for each in devices], _desc(id, rank, size, timeout)
        made = memoryview(bytearray(8 * len(opened))).cast("Q")
        patiently(c.comm_create_all, opened, len(opened), desc, made, compiles=False)
        return [
            cls._around(_native.take_handle("Comm", address), device=device)
            for address, device in zip(made, opened, strict=True)
        ]

    @classmethod
    def wrap(
        cls, handle: int, *, device: Device | str | None = None, owner: object = None
    ) -> Communicator:
        """The caller's own ncclComm_t. It keeps `owner` alive."""
        device = Device(device)
        made = wrap(lambda desc: c.comm_wrap(device, desc), owner, handle=handle)
        return cls._around(made, device=device)

    @property
    def rank(self) -> int:
        """Its place, from 0."""
        return c.comm_rank(self)

    @property
    def size(self) -> int:
        """The number of ranks."""
        return c.comm_size(self)

    @property
    def native(self) -> int:
        """The ncclComm_t."""
        return c.comm_native(self)

    def check(self) -> None:
        """Raises the error if it has failed. It does not wait."""
        c.comm_check(self)

    def all_reduce(
        self, x: A, reduction: Reduction = "sum", *, out: Any = None, stream: Any = None
    ) -> A:
        """All the ranks' x, reduced. `out` may be x."""
        return self._collect(c.comm_all_reduce, x, out, stream, reduction=reduction)

    def all_gather(self, x: A, *, out: Any = None, stream: Any = None) -> A:
        """Each rank's x, along a new first axis."""
        return self._collect(c.comm_all_gather, x, out, stream, gathers=True)

    def reduce_scatter(
        self, x: A, reduction: Reduction = "sum", *, out: Any = None, stream: Any = None
    ) -> A:
        """All the ranks' x[rank], reduced."""
        function = c.comm_reduce_scatter
        return self._collect(function, x, out, stream, scatters=True, reduction=reduction)

    def broadcast(self, x: A, root: int = 0, *, out: Any = None, stream: Any = None) -> A:
        """The root's x. `out` may be x."""
        return self._collect(c.comm_broadcast, x, out, stream, root=root)

    def all_to_all(self, x: A, *, out: Any = None, stream: Any = None) -> A:
        """Each rank's x[rank], along the first axis."""
        return self._collect(c.comm_all_to_all, x, out, stream, scatters=True, gathers=True)

    def exchange(
        self, sends: Mapping[int, Any], receives: Mapping[int, Any], *, stream: Any = None
    ) -> None:
        """Sends an array to each of some ranks, and fills one from each of some, all at once."""
        outgoing = {f"sends[{rank}]": each for rank, each in sends.items()}
        incoming = {f"receives[{rank}]": each for rank, each in receives.items()}
        with Call(stream, self.device, **outgoing, **incoming) as call:
            sent = list(map(_message, sends, map(call.read, outgoing.values(), outgoing)))
            got = list(map(_message, receives, map(call.write, incoming.values(), incoming)))
            c.comm_exchange(self, call.stream, sent, len(sent), got, len(got))

    def _collect(
        self,
        function: Callable[..., None],
        x: A,
        out: Any,
        stream: Any,
        *,
        scatters: bool = False,
        gathers: bool = False,
        **options: Any,
    ) -> A:
        """x has a block for each rank if it `scatters`, and the result has if it `gathers`."""
        with Call(stream, self.device, x=x, out=out) as call:
            given, size = call.read(x, "x"), self.size
            because = f"x has shape {given.shape}, and there are {size} ranks"
            if scatters and given.shape[:1] != (size,):
                raise ValueError(f"{because}; its first axis must have a block for each")
            if "reduction" in options and given.dtype not in _REDUCED:
                raise TypeError(f"x is {given.dtype}; only {', '.join(_REDUCED)} can be reduced")
            block = given[0] if scatters else given
            shape = (size, *block.shape) if gathers else block.shape
            to = call.output(out, shape, given.dtype, because)
            kind = _REDUCED.get(given.dtype, "bytes")
            args = {
                "from": given.buffer,
                "from_offset": given.offset,
                "to": to.buffer,
                "to_offset": to.offset,
                "type": kind,
                "count": block.nbytes if kind == "bytes" else block.size,
            }
            function(self, call.stream, args | options)
        result: A = call.result(to)
        return result

    def __repr__(self) -> str:
        return f"<lathe.Communicator {self.rank} of {self.size} on {self.device.info.selector}>"
