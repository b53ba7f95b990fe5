"""Copies between arrays with any strides."""

from __future__ import annotations

import struct

from lathe import _native
from lathe._array import Array, allocate
from lathe._calls import patiently
from lathe._device import Device, Stream
from lathe._memory import Buffer
from lathe._native import c

_MOST_AXES = 12
_BLOCK = 128

_SOURCE = """
#include <lathe/kernel.h>

// In bytes, innermost axis first.
typedef struct layout {
    int64_t count, axes, itemsize, to_at, from_at;
    int64_t sizes[MOST_AXES], to_strides[MOST_AXES], from_strides[MOST_AXES];
} layout;

#define COPY(type) *(LATHE_GLOBAL type *)to = *(const LATHE_GLOBAL type *)from

LATHE_KERNEL void copy_strided(LATHE_GLOBAL char *to, const LATHE_GLOBAL char *from, layout it) {
    int64_t rest = lathe_global_id(0);
    if (rest >= it.count)
        return;
    to += it.to_at;
    from += it.from_at;
    for (int axis = 0; axis < it.axes; rest /= it.sizes[axis++]) {
        to += rest % it.sizes[axis] * it.to_strides[axis];
        from += rest % it.sizes[axis] * it.from_strides[axis];
    }
    switch (it.itemsize) {
    case 1: COPY(uint8_t); break;
    case 2: COPY(uint16_t); break;
    case 4: COPY(uint32_t); break;
    default: COPY(uint64_t);
    }
}
"""


def _build(device: Device) -> tuple[_native.Handle, _native.Handle]:
    """The program, which must outlive its kernel, and the kernel."""
    desc = {"source": _SOURCE.encode(), "defines": [f"MOST_AXES={_MOST_AXES}"]}
    program, _ = patiently(c.program_build, device, desc)
    return program, c.program_kernel(program, "copy_strided")


def _moved(array: Array, stream: Stream) -> Array:
    """The same strides in a new buffer, since a kernel cannot take one that is not aligned."""
    extent = array._extent()
    buffer, offset = Buffer(len(extent), stream=stream), array.offset - extent.start
    c.buffer_copy(stream, buffer, 0, array.buffer, extent.start, len(extent))
    return Array(buffer, array.shape, array.dtype, strides=array.strides, offset=offset)


def copy(to: Array, source: Array, stream: Stream) -> None:
    """The two have one shape and type, and share no memory."""
    if not to.size:
        return
    to.buffer._use(stream)
    source.buffer._use(stream)
    if to.is_contiguous and source.is_contiguous:
        c.buffer_copy(stream, to.buffer, to.offset, source.buffer, source.offset, to.nbytes)
        return
    if to.buffer.is_frozen:
        raise ValueError("the array to write is frozen; its buffer's thaw() allows writes again")
    if not source._is_aligned(0):
        source = _moved(source, stream)
    if not to._is_aligned(0):
        moved, extent = _moved(to, stream), to._extent()
        copy(moved, source, stream)
        c.buffer_copy(stream, to.buffer, extent.start, moved.buffer, 0, len(extent))
        return
    word = min(to.itemsize, 8)
    axes = [(to.itemsize // word, word, word)] + [
        (size, to_stride * to.itemsize, from_stride * to.itemsize)
        for size, to_stride, from_stride in zip(to.shape, to.strides, source.strides, strict=True)
    ][::-1]
    axes = [axis for axis in axes if axis[0] > 1]
    if len(axes) > _MOST_AXES:
        raise ValueError(f"a strided array may have {_MOST_AXES} axes, and this has {len(axes)}")
    count = to.nbytes // word
    padded = axes + [(1, 0, 0)] * (_MOST_AXES - len(axes))
    numbers = [count, len(axes), word, to.offset, source.offset]
    numbers += [axis[part] for part in range(3) for axis in padded]
    values = [("buffer", to.buffer, 0), ("buffer", source.buffer, 0)]
    layout = struct.pack(f"{len(numbers)}q", *numbers)
    _, kernel = stream.device._keep("copy_strided", lambda: _build(stream.device))
    arguments = _native.pack_arguments(kernel, [*values, layout])
    c.kernel_launch(kernel, stream, {"grid": -(-count // _BLOCK), "block": _BLOCK}, arguments, 3)


def copy_of(source: Array, stream: Stream) -> Array:
    made = allocate(source.shape, source.dtype, stream)
    copy(made, source, stream)
    return made
