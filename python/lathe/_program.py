"""Programs: compiled device code."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from lathe import _native
from lathe._calls import Object, flags, patiently
from lathe._device import Device, stream_for
from lathe._errors import BuildError
from lathe._memory import Buffer
from lathe._native import c

if TYPE_CHECKING:
    from lathe._images import Texture
    from lathe._kernel import Kernel

Code = str | bytes | os.PathLike[str]


class BuildLog(NamedTuple):
    """What a build had to say. A program from the cache has the log of the build that stored it."""

    info: str
    errors: str
    seconds: float
    cached: bool


def _read_log(log: object) -> BuildLog:
    readers = c.build_log_info, c.build_log_errors, c.build_log_seconds, c.build_log_cached
    return BuildLog._make(read(log) for read in readers)


def _input(code: Code) -> dict[str, Any]:
    if isinstance(code, os.PathLike):
        return {"path": code}
    if not isinstance(code, str | bytes | bytearray):
        raise TypeError(f"code must be a str, bytes or a pathlib.Path, not {type(code).__name__}")
    if isinstance(code, str) and len(code.split()) == 1 and os.path.splitext(code)[1][1:].isalnum():
        raise ValueError(f"a str is source code; to name a file, give pathlib.Path({code!r})")
    data = code.encode() if isinstance(code, str) else bytes(code)
    return {"source": data, "source_size": len(data)}


def _strings(values: Sequence[Any], what: str) -> list[Any]:
    if isinstance(values, str):
        raise TypeError(f"{what} must be a list of strings, not one string")
    return list(values)


class Program(Object):
    """Device code, from source in a str, a binary in bytes, or a file named by a pathlib.Path.

    Source is CUDA C++ on a CUDA device and OpenCL C on an OpenCL one; with <lathe/kernel.h>, one
    text serves both. Builds are cached on disk. `program["name"]` is a kernel.

    `defines` maps macros to values, `headers` maps names to their text, `instances` lists template
    instances, and `link` lists more code. `name` is for messages. With `offline`, CUDA code is
    compiled for `target` with no device, and can be exported but not launched. The other options
    are those of lathe_program_desc, with 0 for no optimisation.
    """

    device: Device | None
    log: BuildLog

    def __init__(
        self,
        code: Code,
        *,
        device: Device | str | None = None,
        name: str | None = None,
        defines: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        include_dirs: Sequence[str | os.PathLike[str]] = (),
        options: Sequence[str] = (),
        instances: Sequence[str] = (),
        link: Sequence[Code] = (),
        format: str | None = None,
        target: str | None = None,
        offline: bool = False,
        max_registers: int | None = None,
        threads_per_block: int | None = None,
        optimization: int | None = None,
        fallback: Literal["ptx", "binary"] | None = None,
        cache: bool = True,
        quiet: bool = False,
        verbose: bool = False,
    ) -> None:
        macros, texts = dict(defines or {}), dict(headers or {})
        desc = {
            "path": name,
            **_input(code),
            "defines": [
                key
                if value is None
                else f"{key}={int(value) if isinstance(value, bool) else value}"
                for key, value in macros.items()
            ],
            "headers": [{"name": key, "text": text} for key, text in texts.items()],
            "header_count": len(texts),
            "include_dirs": _strings(include_dirs, "include_dirs"),
            "options": _strings(options, "options"),
            "instances": _strings(instances, "instances"),
            "link": [_input(each) for each in _strings(link, "link")],
            "link_count": len(link),
            "format": format,
            "target": target,
            "max_registers": max_registers,
            "threads_per_block": threads_per_block,
            "optimization": c.OPTIMIZE_NONE if optimization == 0 else optimization,
            "fallback": fallback,
            "flags": flags(
                (c.BUILD_NO_CACHE, not cache), (c.BUILD_QUIET, quiet), (c.BUILD_VERBOSE, verbose)
            ),
        }
        self.device = None if offline else stream_for(None, device).device
        try:
            if offline:
                self._handle, log = patiently(c.program_compile, desc)
            else:
                self._handle, log = patiently(c.program_build, self.device, desc)
        except BuildError as error:
            error.log = _read_log(error._outputs[1]).errors
            raise
        self.log = _read_log(log)

    @property
    def kernel_names(self) -> list[str]:
        """Its kernels, in order of name."""
        return [c.program_kernel_name(self, i) for i in range(c.program_kernel_count(self))]

    @property
    def native(self) -> int:
        """The CUmodule or the cl_program."""
        return c.program_native(self)

    def __getitem__(self, name: str) -> Kernel:
        from lathe._kernel import Kernel

        return Kernel(self, name)

    def variable(self, name: str) -> Buffer:
        """A CUDA __device__ or __constant__ variable."""
        found = c.program_global(self, name)
        return Buffer._adopt(found, Device(self.device), None)

    def bind_texture(self, name: str, texture: Texture) -> None:
        """Binds a PTX .texref to a texture's memory, for later launches."""
        c.program_bind_texture(self, name, texture._desc)

    def export(self) -> bytes:
        """A checksummed binary, which `Program` loads without a compiler."""
        return _native.read_bytes(*c.program_export(self))

    def binary(self) -> tuple[bytes, str]:
        """The driver's own bytes, and their format."""
        address, size, format = c.program_binary(self)
        return _native.read_bytes(address, size), format


def cache_info() -> c.CacheInfo:
    """Where the disk cache of programs and tuning results is, and what it holds."""
    return c.cache_get_info()


def clear_cache(*, programs: bool = True, tuning: bool = False) -> None:
    """Empties those parts of the disk cache."""
    c.cache_clear(flags((c.CACHE_PROGRAMS, programs), (c.CACHE_TUNING, tuning)))
