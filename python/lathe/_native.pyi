from typing import Any

from lathe import _capi

c = _capi

# The addresses of C functions. All but the last take a Python object's address as their data.
DROP_LATER: int
ON_HOST: int
ON_TRIAL: int
ON_ITERATION: int
ON_NATIVE_STREAM: int
ENQUEUE_NOTHING: int

class Handle: ...

def poll(waited: object, /) -> None: ...
def stop_releasing() -> None: ...
def lend(object: object) -> int: ...
def take_back(object: int) -> None: ...
def pack_arguments(kernel: object, values: list[Any], /) -> bytes: ...
def prepare_launches(array: type, stream: type, describe: object, /) -> None: ...
def try_launch(
    kernel: object,
    values: tuple[Any, ...],
    threads: object,
    grid: object,
    block: object,
    shared_bytes: object,
    stream: object,
    /,
) -> bool: ...
def open_capsule(
    capsule: object, /
) -> tuple[int, tuple[int, ...], tuple[int, ...], tuple[int, int], object]: ...
def make_capsule(
    address: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: tuple[int, int],
    device: tuple[int, int],
    owner: object,
    /,
) -> object: ...
def blank_struct(name: str, /) -> bytearray: ...
def read_struct(name: str, memory: int | bytearray, /) -> Any: ...
def take_handle(name: str, address: int, /) -> Handle: ...
def read_bytes(address: int, size: int, /) -> bytes: ...
