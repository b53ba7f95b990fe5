"""Time and energy."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, overload

from lathe import _native
from lathe._array import library_streams
from lathe._calls import Object, flag_names, flags, patiently
from lathe._device import Device, Stream, stream_for
from lathe._errors import InvalidError
from lathe._graph import Graph
from lathe._native import c


class Meter(Object):
    """The energy meter of an NVIDIA card. It sees the whole board, whatever runs on it."""

    def __init__(self, device: Device | str | None = None) -> None:
        self._handle = c.meter_open(Device(device))

    @classmethod
    def all(cls) -> list[Meter]:
        """Every card's, in NVML's order. This opens no device."""
        return [cls._around(c.meter_open_index(index)) for index in range(c.meter_count())]

    @property
    def info(self) -> c.MeterInfo:
        """Which card it is on."""
        return c.meter_get_info(self)

    def joules(self) -> float:
        """The board's total since the driver was loaded. It moves about every 100 ms."""
        return c.meter_millijoules(self) / 1000

    def watts(self) -> float:
        """The board's power now."""
        return c.meter_watts(self)

    def idle(self, seconds: float = 1.0) -> c.Energy:
        """Measures the idle card. `lathe.measure` subtracts this from its later results."""
        return patiently(c.meter_idle, self, seconds, compiles=False)


class EnergyUse:
    """What a `with lathe.energy()` block has used so far, or in all. What is not known is NaN."""

    def __init__(self, meter: Meter) -> None:
        self._region: _native.Handle | None = c.region_begin(meter)
        self._total: c.Energy | None = None
        self._lock = threading.Lock()  # ending frees the region

    def _end(self) -> None:
        with self._lock:
            region, self._region = self._region, None
            self._total = c.region_end(region)

    def read(self) -> c.Energy:
        """All the figures, with their uncertainty and the method."""
        with self._lock:
            return self._total or c.region_read(self._region)

    @property
    def joules(self) -> float:
        """The whole board's energy."""
        return self.read().joules

    @property
    def seconds(self) -> float:
        """The host's time."""
        return self.read().seconds

    @property
    def watts(self) -> float:
        """The mean power."""
        return self.read().watts

    @property
    def flags(self) -> frozenset[str]:
        """Doubts about the figures, such as "unresolved" or "shared"; see <lathe/energy.h>."""
        return flag_names("ENERGY_", self.read().flags)

    def __repr__(self) -> str:
        used = self.read()
        return f"<{used.joules:.3f} ± {used.joules_uncertainty:.3f} J in {used.seconds:.3f} s>"


@contextmanager
def energy(device: Device | Meter | str | None = None) -> Iterator[EnergyUse]:
    """`with lathe.energy() as used:` meters the block, and `used.joules` is the result.

    It waits at both ends for the device's streams, and for PyTorch's and CuPy's current ones. With
    a Meter in place of a device, it waits for nothing.
    """
    if isinstance(device, Meter):
        meter, waited = device, None
    else:
        waited = stream_for(None, device).device
        meter = Meter(waited)
    _settle(waited)
    used = EnergyUse(meter)
    try:
        yield used
        _settle(waited)
    finally:
        used._end()


def _settle(device: Device | None) -> None:
    if device:
        for stream in library_streams(device):
            stream.synchronize()
        device.synchronize()


Work = Callable[..., object]


class _Contender:
    """What the library calls. After a failure under its capture, it tries again without."""

    def __init__(self, work: Work, stream: Stream, counted: bool) -> None:
        if not callable(work):
            raise TypeError(f"measure takes functions, not {type(work).__name__}")
        self.work, self.stream, self.counted = work, stream, counted
        self.failure: BaseException | None = None
        self.abandoned = False
        self.stand_in = Graph._for_capture(stream)  # so that calls know of the library's capture

    def __call__(self, iteration: int) -> bool | None:
        """Anything but None tells the library that it failed."""
        if self.abandoned:
            return False
        self.failure = None
        self.stream._graph = self.stand_in if self.stream.is_capturing else None
        try:
            with self.stream:
                self.work(*[iteration] * self.counted)
        except BaseException as error:
            self.failure = error
        self.stream._graph = None
        return None if self.failure is None else False


@overload
def measure(work: Work, /, **options: Any) -> c.Measurement: ...
@overload
def measure(work: Work, other: Work, /, *more: Work, **options: Any) -> list[c.Measurement]: ...


def measure(  # type: ignore[misc]
    *contenders: Work,
    seconds: float = 1.0,
    warmup_seconds: float = 0.1,
    spread: float = 0.01,
    period: int | None = None,
    meter: Meter | None = None,
    energy_seconds: float = 1.0,
    plain_calls: bool = False,
    device: Device | str | None = None,
    stream: Any = None,
) -> c.Measurement | list[c.Measurement]:
    """The time of one call of a function, as `device_us`, and with a `meter` its joules.

    Several functions take turns, and give a list. Each enqueues its work on the thread's stream,
    and may run on another thread than the caller's. The work is captured and replayed unless
    `plain_calls`. With a `period`, a function is given a count, and may depend on it modulo that.
    Timing stops after `seconds`, or once each spread is within the share `spread` of its median.
    """
    stream = stream_for(stream, device)
    callbacks = [_Contender(work, stream, period is not None) for work in contenders]
    results = [_native.blank_struct("Measurement") for _ in contenders]
    desc = {
        # To the library 0 means the default, and less means none.
        "seconds": seconds,
        "warmup_seconds": warmup_seconds or -1,
        "spread": spread or -1,
        "energy_seconds": energy_seconds or -1,
        "period": period,
        "meter": meter,
        "flags": flags((c.MEASURE_PLAIN_CALLS, plain_calls)),
    }
    entries = [
        {"call": _native.ON_ITERATION, "user": id(callback), "result": result}
        for callback, result in zip(callbacks, results, strict=True)
    ]
    try:
        patiently(lambda _: c.measure(stream, desc, entries, len(entries)), callbacks)
    except InvalidError:
        for callback in callbacks:
            if failure := callback.failure:
                raise failure from None
        raise
    finally:
        for callback in callbacks:
            callback.abandoned = True  # ends a measurement that Ctrl-C has left running
    found = [_native.read_struct("Measurement", result) for result in results]
    return found[0] if len(found) == 1 else found
