"""Where the device's time goes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from lathe._calls import Object, in_turn, patiently
from lathe._native import c


class Profile(Object):
    """The totals of a `with lathe.profile()` block, once it has ended."""

    @property
    def entries(self) -> list[c.ProfileEntry]:
        """Those of kind "work", "range", "executable" and "device", each with the longest first."""
        if not hasattr(self, "_handle"):
            raise ValueError("the profile was stopped by an exception, and has no totals")
        return in_turn(c.profile_get_entry, self)


@contextmanager
def profile(
    trace: str | os.PathLike[str] | None = None, *, max_trace_events: int | None = None
) -> Iterator[Profile]:
    """`with lathe.profile() as found:` times every command that the process gives to Lathe.

    It waits for them at the end. `trace` names a file for a Chrome trace, which Perfetto shows.
    """
    made = Profile._around(c.profile_begin({"trace": trace, "max_trace_events": max_trace_events}))
    try:
        yield made
    except BaseException:
        del made._handle  # which stops it, without waiting
        raise
    patiently(c.profile_end, made, compiles=False)


@contextmanager
def profile_range(name: str) -> Iterator[None]:
    """Names the work that this thread enqueues in a block or a function, for profiles and NVTX."""
    c.range_push(name)
    try:
        yield
    finally:
        c.range_pop()
