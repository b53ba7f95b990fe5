"""An exception for each way in which the library can fail."""

from typing import Any


class Error(Exception):
    """A failure of Lathe's. The message is the library's own."""

    _outputs: list[Any]  # what the failed C function gave all the same

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles without the outputs, which may be handles."""
        return type(self), self.args, {**vars(self), "_outputs": []}


class InvalidError(Error, ValueError):
    """An argument breaks a rule."""


class UnsupportedError(Error):
    """The request is valid, but not on this device, driver or installation."""


class NotFoundError(Error, LookupError):
    """There is no such device, kernel, tensor or file."""


class OutOfMemoryError(Error, MemoryError):
    """The device or the host is out of memory. The device stays usable."""


class NotReadyError(Error):
    """The answer depends on work that is still running."""


class BuildError(Error):
    """The compiler or the loader rejected a program. `log` is all that it said."""

    log = ""


class DeviceLostError(Error):
    """A kernel faulted, and the device cannot be used any more."""


class FileError(Error, OSError):
    """A file is damaged, or could not be read or written."""


class DriverError(Error):
    """Any other failure of a driver or a vendor's library."""


class ForkedError(Error):
    """Drivers do not survive fork(). Start processes with multiprocessing's "spawn" method."""


class RankLostError(Error):
    """Another rank of a communicator has died, or did not answer within the timeout."""


_BY_STATUS: dict[int, type[Error]] = {
    1: InvalidError,
    2: UnsupportedError,
    3: NotFoundError,
    4: OutOfMemoryError,
    5: NotReadyError,
    6: BuildError,
    7: DeviceLostError,
    8: FileError,
    9: DriverError,
    10: ForkedError,
    11: RankLostError,
}

for _kind in (Error, *_BY_STATUS.values()):
    _kind.__module__ = "lathe"  # as tracebacks name it


def for_status(status: int, message: str, outputs: list[object]) -> Error:
    """What the extension module raises for a lathe_status."""
    error = _BY_STATUS.get(status, Error)(message)
    error._outputs = outputs
    return error
