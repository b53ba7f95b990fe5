"""Other libraries' arrays: where they are, their way in, and results of their kind."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from lathe import _dtypes, _native
from lathe._array import (
    DLPACK_CUDA,
    DLPACK_CUDA_MANAGED,
    LEGACY_STREAM,
    PER_THREAD_STREAM,
    Array,
    allocate,
    library_stream,
    packed_strides,
    span,
)
from lathe._device import Device, Stream, cuda_device
from lathe._memory import Buffer


class Foreign:
    """An array that is not Lathe's. Each subclass is one way of reaching it."""

    def __init__(self, value: Any, name: str) -> None:
        self.value, self.name = value, name

    def device(self) -> Device | None:
        """None if it does not say."""
        return None

    def stream(self, device: Device) -> Stream | None:
        """Where its own library orders its uses; None if there is no such stream to name."""
        return None

    def is_writable(self) -> bool:
        return True

    def open(self, stream: Stream) -> Array:
        raise NotImplementedError

    def write_back(self, array: Array, stream: Stream) -> None:
        """After a command that may have written what open() gave."""

    def empty_like(self, shape: tuple[int, ...], dtype: str) -> Any:
        """A new array from its own library, if Lathe can write straight into such a one."""
        return None

    def convert(self, result: Array) -> Any:
        """Otherwise, a result as an array of its kind."""
        return result


class HostArray(Foreign):
    """Anything that NumPy understands. It is copied."""

    def __init__(self, value: Any, name: str) -> None:
        super().__init__(value, name)
        self.host, self.dtype = self.as_numpy()

    def as_numpy(self) -> tuple[Any, str]:
        import numpy

        host = numpy.asarray(self.value)
        if host.dtype.kind in "OSU" and host.ndim:
            raise TypeError(f"{self.name} must hold numbers, not {host.dtype}")
        if host.dtype.kind in "OSU":
            raise TypeError(f"{self.name} must be an array, not {type(self.value).__name__}")
        return host, _dtypes.name_of(host.dtype.name)

    def is_writable(self) -> bool:
        return bool(self.host.flags.writeable) and not isinstance(self.value, list | tuple)

    def open(self, stream: Stream) -> Array:
        if not self.host.size:
            return allocate(self.host.shape, self.dtype, stream)
        native = self.host.astype(self.host.dtype.newbyteorder("="), copy=False)
        return Array(Buffer.from_bytes(native, stream=stream), self.host.shape, self.dtype)

    def write_back(self, array: Array, stream: Stream) -> None:
        native = self.host.dtype.newbyteorder("=")
        self.host[...] = array._bits(stream).view(native).reshape(array.shape)

    def convert(self, result: Array) -> Any:
        namespace = getattr(self.value, "__array_namespace__", None)
        return namespace().asarray(result.numpy()) if namespace else result.numpy()


def _without_gradient(tensor: Any, name: str) -> Any:
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            f"{name} needs a gradient, and Lathe is for inference; detach it, or use torch.no_grad()"
        )
    return tensor.detach().resolve_conj().resolve_neg()


class HostTensor(HostArray):
    """A PyTorch tensor on the CPU. NumPy sees its elements as integers of their size."""

    def as_numpy(self) -> tuple[Any, str]:
        tensor, dtype = _without_gradient(self.value, self.name), _dtypes.name_of(self.value.dtype)
        if not _dtypes.DTYPES[dtype].kind:
            tensor = tensor.view(getattr(sys.modules["torch"], f"int{8 * tensor.itemsize}"))
        return tensor.numpy(), dtype

    def convert(self, result: Array) -> Any:
        torch = sys.modules["torch"]
        made = torch.empty(result.shape, dtype=getattr(torch, result.dtype), device="cpu")
        HostTensor(made, "the result").write_back(result, result.buffer._enter(None))
        return made


def _borrow(
    address: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    dtype: str,
    owner: object,
    stream: Stream,
) -> Array:
    if 0 in shape:
        return allocate(shape, dtype, stream)
    low, high = (end * _dtypes.DTYPES[dtype].size for end in span(shape, strides))
    buffer = Buffer.wrap(address + low, high - low, device=stream.device, owner=owner)
    buffer._stream = stream
    return Array(buffer, shape, dtype, strides=strides, offset=-low)


def _in_elements(strides: tuple[int, ...], itemsize: int, name: str) -> tuple[int, ...]:
    if any(stride % itemsize for stride in strides):
        raise ValueError(f"{name} has strides of {strides} bytes, which split its elements")
    return tuple(stride // itemsize for stride in strides)


class DLPackArray(Foreign):
    """On a CUDA device. Its library puts Lathe's stream behind the work that makes it."""

    def device(self) -> Device:
        return cuda_device(self.value.__dlpack_device__()[1])

    def is_writable(self) -> bool:
        return not type(self.value).__module__.startswith("jax")

    def capsule(self, stream: Stream) -> object:
        return self.value.__dlpack__(stream=stream.native or LEGACY_STREAM)

    def open(self, stream: Stream) -> Array:
        address, shape, strides, dtype, owner = _native.open_capsule(self.capsule(stream))
        if dtype not in _dtypes.BY_DLPACK:
            raise TypeError(f"{self.name} has DLPack's type {dtype}, which arrays cannot hold")
        return _borrow(address, shape, strides, _dtypes.BY_DLPACK[dtype], owner, stream)

    def convert(self, result: Array) -> Any:
        namespace = getattr(self.value, "__array_namespace__", None)
        return namespace().from_dlpack(result) if namespace else result


class CudaTensor(DLPackArray):
    def stream(self, device: Device) -> Stream:
        return library_stream("torch", device)

    def capsule(self, stream: Stream) -> object:
        to_dlpack = sys.modules["torch"].utils.dlpack.to_dlpack
        return to_dlpack(_without_gradient(self.value, self.name))

    def empty_like(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.value.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))


class CuPyArray(DLPackArray):
    def stream(self, device: Device) -> Stream:
        return library_stream("cupy", device)

    def open(self, stream: Stream) -> Array:
        """Not through DLPack, where CuPy gives wrong numbers for negative strides."""
        array = self.value
        strides = _in_elements(array.strides, array.itemsize, self.name)
        dtype = _dtypes.name_of(array.dtype)
        return _borrow(array.data.ptr, array.shape, strides, dtype, array, stream)

    def empty_like(self, shape: tuple[int, ...], dtype: str) -> Any:
        with self.value.device:
            return sys.modules["cupy"].empty(shape, _dtypes.for_numpy(dtype))


class InterfaceArray(Foreign):
    """It has only __cuda_array_interface__, which does not say which device it is on."""

    def __init__(self, value: Any, name: str) -> None:
        super().__init__(value, name)
        self.interface = value.__cuda_array_interface__
        if self.interface.get("mask") is not None:
            raise ValueError(f"{name} has a mask, which Lathe does not take")

    def stream(self, device: Device) -> Stream | None:
        handle = self.interface.get("stream")
        if handle in (LEGACY_STREAM, PER_THREAD_STREAM):
            return device._adopt_stream(0 if handle == LEGACY_STREAM else handle)
        return None if handle is None else Stream._wrap(device, handle, self.value)

    def is_writable(self) -> bool:
        return not self.interface["data"][1]

    def open(self, stream: Stream) -> Array:
        typestr, shape = self.interface["typestr"], tuple(self.interface["shape"])
        dtype = _dtypes.name_of(typestr)
        if typestr[0] == ">":
            raise ValueError(f"{self.name} is big-endian")
        size, steps = _dtypes.DTYPES[dtype].size, self.interface.get("strides")
        strides = _in_elements(steps, size, self.name) if steps else packed_strides(shape)
        return _borrow(self.interface["data"][0], shape, strides, dtype, self.value, stream)


# A plain, contiguous array's address, bytes, elements and stream, and the bytes that it keeps alive.
# Under its library's capture it has none, since the graph would keep its neighbours in a run too.
Place = tuple[int, int, int, Stream, int]


def _locate_tensor(value: Any) -> Place | None:
    if not value.is_cuda or not value.is_contiguous():
        return None
    if value.requires_grad or value.is_conj() or value.is_neg():
        return None
    stream = library_stream("torch", cuda_device(value.get_device()))
    if stream._may_capture and sys.modules["torch"]._C._cuda_isCurrentStreamCapturing():
        return None
    return value.data_ptr(), value.nbytes, value.numel(), stream, value.untyped_storage().nbytes()


def _locate_cupy(value: Any) -> Place | None:
    cuda, data = sys.modules["cupy"].cuda, value.data
    memory = data.mem
    if not value._c_contiguous or type(memory) is cuda.UnownedMemory:  # that may be anywhere
        return None
    stream = library_stream("cupy", cuda_device(data.device_id))
    if stream._may_capture and cuda.get_current_stream(data.device_id).is_capturing():
        return None
    return data.ptr, value.nbytes, value.size, stream, memory.size


def locator(kind: type) -> Callable[[Any], Place | None] | None:
    """For the two types of array that a launch takes directly."""
    known = {("torch", "Tensor"): _locate_tensor, ("cupy", "ndarray"): _locate_cupy}
    return known.get((kind.__module__, kind.__name__))


def recognise(value: Any, name: str) -> Foreign:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(value, torch.Tensor):
        return (CudaTensor if value.is_cuda else HostTensor)(value, name)
    if cupy and isinstance(value, cupy.ndarray):
        return CuPyArray(value, name)
    place = value.__dlpack_device__()[0] if hasattr(value, "__dlpack_device__") else None
    if place in (DLPACK_CUDA, DLPACK_CUDA_MANAGED):
        return DLPackArray(value, name)
    if place is None and hasattr(value, "__cuda_array_interface__"):
        return InterfaceArray(value, name)
    if place is not None and not hasattr(value, "__array__"):
        import numpy

        value = numpy.from_dlpack(value)
    return HostArray(value, name)
