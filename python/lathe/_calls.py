"""Ways of calling the C API: slow calls that Ctrl-C can leave, callbacks, and wrapped handles."""

from __future__ import annotations

import atexit
import contextvars
import itertools
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from lathe import _native
from lathe._errors import NotFoundError, NotReadyError
from lathe._native import Handle, c

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")

# A lock for each call that may be in a compiler, held until it returns.
_compiling: set[threading.Lock] = set()
_exiting = False


def _wait_for(lock: threading.Lock) -> None:
    # A driver's thread may be the one that gets the signal, which then wakes nobody.
    while not lock.acquire(timeout=0.05):
        pass
    lock.release()


def patiently(function: Callable[..., T], *args: object, compiles: bool = True) -> T:
    """Makes a call that may take long and cannot be interrupted.

    The main thread leaves it to another, so that Ctrl-C is heard. The call then ends unheard.
    """
    outcome: dict[str, Any] = {}
    running = threading.Lock()
    running.acquire()

    def run() -> None:
        try:
            outcome["result"] = function(*args)
        except BaseException as error:
            outcome["error"] = error
        _compiling.discard(running)
        running.release()

    on_main_thread = threading.current_thread() is threading.main_thread()
    if compiles:
        _compiling.add(running)
    if _exiting and not on_main_thread:
        _compiling.discard(running)
        running.release()
        raise SystemExit
    if on_main_thread and not _exiting:
        try:
            threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
        except RuntimeError:  # there are no more threads, or Python has begun to exit
            run()
        _wait_for(running)
    else:
        run()
    if "error" in outcome:
        raise outcome.pop("error")
    result: T = outcome["result"]
    return result


@atexit.register
def _before_exit() -> None:
    """A compiler crashes if exit() takes it apart. After Ctrl-C, Python ends without exit()."""
    global _exiting
    _exiting = True
    _native.stop_releasing()
    if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        for lock in list(_compiling):
            _wait_for(lock)


os.register_at_fork(after_in_child=_compiling.clear)


class Callback:
    """A function for C to call. It keeps its first exception, and is not called after that."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self.error: BaseException | None = None

    def __call__(self, *args: object) -> bool | None:
        """Anything but None tells C that it failed."""
        try:
            if self.error is None:
                self.function(*args)
        except BaseException as error:
            self.error = error
        return None if self.error is None else False

    def raise_error(self) -> None:
        error, self.error = self.error, None
        if error is not None:
            raise error


def wrap(function: Callable[[dict[str, Any]], Handle], owner: object, **desc: Any) -> Handle:
    """Calls one of the lathe_*_wrap functions. `owner` lives until the device has done with it."""
    if owner is None:
        return function(desc)
    lent = _native.lend(owner)
    try:
        return function({**desc, "release": _native.DROP_LATER, "user": lent})
    except Exception:
        _native.take_back(lent)
        raise


def expect(value: object, kind: type, name: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a lathe.{kind.__name__}, not {type(value).__name__}")


def has_ended(query: Callable[[Any], None], subject: object) -> bool:
    try:
        query(subject)
    except NotReadyError:
        return False
    return True


def flags(*choices: tuple[int, object]) -> int:
    """The union of the flags whose condition holds."""
    return sum(flag for flag, wanted in choices if wanted)


def flag_names(prefix: str, bits: int) -> frozenset[str]:
    """The flags that are set, each by the rest of its name in lower case."""
    return frozenset(
        name.removeprefix(prefix).lower()
        for name, flag in vars(c).items()
        if name.startswith(prefix) and flag & bits == flag
    )


def in_turn(get: Callable[[Any, int], T], subject: object) -> list[T]:
    """All the items of a function that gives them by number, and then finds no more."""
    found = []
    with suppress(NotFoundError):
        for index in itertools.count():
            found.append(get(subject, index))
    return found


class Object:
    """Holds one of the library's objects, which goes when the last reference to it does."""

    _handle: Handle

    @classmethod
    def _around(cls, handle: Handle, **attributes: object) -> Self:
        made = cls.__new__(cls)
        vars(made).update(attributes, _handle=handle)
        return made

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a lathe.{type(self).__name__} cannot be pickled or copied")
