"""Other forms in which a kernel takes memory: images, textures and tensor maps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from lathe import _dtypes
from lathe._array import Array, allocate, read_shape
from lathe._calls import Object, flags
from lathe._device import Device, Stream, stream_for
from lathe._memory import Buffer, Memory
from lathe._native import c
from lathe._operands import Call, require

_EDGES = {
    "clamp": 0,
    "border": c.IMAGE_SAMPLER_BORDER,
    "repeat": c.IMAGE_SAMPLER_REPEAT,
    "mirror": c.IMAGE_SAMPLER_MIRROR,
}


class ImageSampler(NamedTuple):
    """How an image is read: for a Texture, or as the argument for OpenCL's sampler_t.

    `linear` interpolates, `normalized` has coordinates run from 0 to 1, and `edge` says what lies
    outside the image: its edge, zeros, or the image again.
    """

    linear: bool = False
    normalized: bool = False
    edge: Literal["clamp", "border", "repeat", "mirror"] = "clamp"

    def _flags(self) -> int:
        if self.edge not in _EDGES:
            raise ValueError(f"edge is {self.edge!r}; the choices are {', '.join(_EDGES)}")
        others = flags(
            (c.IMAGE_SAMPLER_LINEAR, self.linear), (c.IMAGE_SAMPLER_NORMALIZED, self.normalized)
        )
        return _EDGES[self.edge] | others


class Image(Memory):
    """Texels in the shape (height, width) or (depth, height, width), in the driver's own layout.

    `texel` is "f32", "f16", "u8", "i32", "unorm8", "snorm16" or the like. With 2 or 4 `channels`,
    the arrays that go in and out have one more axis. A kernel takes it as an OpenCL image, or as a
    CUDA surface.
    """

    def __init__(
        self,
        shape: Sequence[int],
        texel: str = "f32",
        channels: int = 1,
        *,
        device: Device | str | None = None,
    ) -> None:
        self.shape, self.texel, self.channels = read_shape(shape), texel, channels
        if len(self.shape) not in (2, 3) or 0 in self.shape:
            raise ValueError(f"an image has 2 or 3 axes, none empty, but the shape is {self.shape}")
        sizes = dict(zip(("width", "height", "depth"), reversed(self.shape), strict=False))
        self.device = stream_for(None, device).device
        self._handle = c.image_create(self.device, {**sizes, "texel": texel, "channels": channels})
        self.dtype = _dtypes.SHORT_NAMES[texel.replace("unorm", "u").replace("snorm", "i")]

    def write(self, source: Any, origin: Sequence[int] = (), *, stream: Any = None) -> None:
        """Enqueues a copy of an array into the box that starts at `origin`."""
        with Call(stream, self.device, source=source) as call:
            given = call.read(source, "source")
            box = given.shape[: len(self.shape)]
            region = self._region(origin, box)
            require(given, "source", self._array_shape(box), self.dtype, f"the image is {self}")
            if given.size:
                self._use(call.stream)
                c.image_copy_in(call.stream, self, region, given.buffer, given.offset)

    def read(
        self, origin: Sequence[int] = (), shape: Sequence[int] = (), *, stream: Any = None
    ) -> Array:
        """Enqueues a copy of a box, by default up to the far corner, into a new array."""
        starts = origin or [0] * len(self.shape)
        box = tuple(shape or (size - at for size, at in zip(self.shape, starts, strict=False)))
        region, stream = self._region(origin, box), self._enter(stream)
        made = allocate(self._array_shape(box), self.dtype, stream)
        if made.size:
            c.image_copy_out(stream, self, region, made.buffer._use(stream), 0)
        return made

    def _array_shape(self, box: tuple[int, ...]) -> tuple[int, ...]:
        return (*box, self.channels) if self.channels > 1 else box

    def _region(self, origin: Sequence[int], box: tuple[int, ...]) -> dict[str, Any]:
        if len(box) != len(self.shape) or len(origin) not in (0, len(box)):
            raise ValueError(f"the image has shape {self.shape}, and the box {box} at {origin}")
        return {"origin": origin[::-1], "extent": box[::-1]}

    def _argument(self, stream: Stream) -> tuple[str, object, int]:
        return "image", self._use(stream), 8

    def __repr__(self) -> str:
        return f"<lathe.Image {self.shape} of {self.channels} {self.texel}>"


class Texture(Object):
    """An image or a buffer as a CUDA texture, for a cudaTextureObject_t parameter.

    An image is read with a `sampler`. A buffer has one dimension, and a `texel` and `channels` as
    an image has.
    """

    def __init__(
        self,
        memory: Image | Buffer,
        texel: str = "f32",
        channels: int = 1,
        *,
        sampler: ImageSampler | None = None,
    ) -> None:
        self.memory = memory
        self._desc: dict[str, Any] = {"sampler": sampler and sampler._flags()}
        if isinstance(memory, Image):
            self._desc |= {"image": memory}
        else:
            self._desc |= {"buffer": memory, "texel": texel, "channels": channels}
        self._handle = c.texture_create(self._desc)

    def _argument(self, stream: Stream) -> tuple[str, object, int]:
        self.memory._use(stream)
        return "texture", self, 8


class TensorMap(Object):
    """A CUtensorMap, with which a kernel on sm_90 or later has TMA copy boxes of an array.

    `box` has a size for each of the array's axes, whose last must be contiguous. The kernel names
    the axes the other way round, from the last.
    """

    def __init__(
        self,
        array: Array,
        box: Sequence[int],
        *,
        swizzle_bytes: int = 0,
        l2_promotion_bytes: int = 0,
    ) -> None:
        if not isinstance(array, Array):
            raise TypeError(f"array is a {type(array).__name__}; give lathe.array() of it")
        if len(box) != array.ndim or array.strides[-1:] != (1,) or not math.prod(array.shape):
            raise ValueError(
                f"the box is {(*box,)}, and the array has shape {array.shape} and strides "
                f"{array.strides}; they need the same axes, none empty, and the last contiguous"
            )
        dtype = _dtypes.OPERATOR_TYPES.get(array.dtype)
        desc = {
            "buffer": array.buffer,
            "offset": array.offset,
            "extents": array.shape[::-1],
            "strides": [stride * array.itemsize for stride in array.strides[-2::-1]],
            "dtype": dtype,
            "element_bytes": None if dtype else array.itemsize,
            "box": box[::-1],
            "swizzle_bytes": swizzle_bytes,
            "l2_promotion_bytes": l2_promotion_bytes,
        }
        self.memory, self._handle = array.buffer, c.tensor_map_create(desc)

    def _argument(self, stream: Stream) -> tuple[str, object, int]:
        self.memory._use(stream)
        return "tensor_map", self, 8
