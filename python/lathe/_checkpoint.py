"""Checkpoints: .npy, safetensors and GGUF files, and Hugging Face folders."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from lathe import _dtypes, _native
from lathe._array import Array, to_numpy
from lathe._calls import patiently
from lathe._device import Device, stream_for
from lathe._errors import NotFoundError
from lathe._memory import Buffer
from lathe._native import c
from lathe._weights import Weights, pack

if TYPE_CHECKING:
    from numpy.typing import NDArray


class TensorInfo(NamedTuple):
    """A tensor as it is stored. `type` is the file's name for it, such as "bf16" or "q4_k"."""

    type: str
    shape: tuple[int, ...]
    size: int


class _NoSuchLayer(NotFoundError, KeyError):
    __str__ = NotFoundError.__str__


class _NoSuchFile(NotFoundError, FileNotFoundError):
    pass


class Checkpoint(Mapping[str, Weights]):
    """Maps the names of a checkpoint's layers to their weights. `lathe.load` opens one.

    Each look-up packs the layer on the device anew, so keep the result. The files are mapped, and
    must not change meanwhile.
    """

    def __init__(self, path: str | os.PathLike[str], device: Device | str | None = None) -> None:
        try:
            self._handle = patiently(c.checkpoint_open, path, compiles=False)
        except NotFoundError as error:
            raise _NoSuchFile(*error.args) from None
        self._device = device

    @cached_property
    def layers(self) -> dict[str, c.LayerInfo]:
        """Each layer's format and shape, and any problem that keeps it from being used."""
        found = (c.checkpoint_get_layer(self, i) for i in range(c.checkpoint_layer_count(self)))
        return {layer.name: layer for layer in found}

    @cached_property
    def tensors(self) -> dict[str, TensorInfo]:
        """Every tensor, those of the layers too."""
        found = (c.checkpoint_get_tensor(self, i) for i in range(c.checkpoint_tensor_count(self)))
        return {each.name: TensorInfo(each.type, _shape(each), each.size) for each in found}

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """A folder's config.json, a GGUF file's keys, or a safetensors file's own metadata."""
        import json

        found: dict[str, Any] = json.loads(c.checkpoint_get_text(self, None))
        return found

    @property
    def model(self) -> Model:
        """The decoder that it holds, if that is of an architecture that the library knows."""
        return Model(self)

    def tensor(self, name: str = "", dtype: Any = None) -> NDArray[Any]:
        """A copy of a tensor in NumPy, of its own type or rounded to one of the three float types.

        A GGUF tensor of blocks comes as its bytes. A .npy file's one tensor has no name.
        """
        import numpy

        number = c.checkpoint_find_tensor(self, name)
        info = c.checkpoint_get_tensor(self, number)
        wanted = dtype and _dtypes.for_operator(dtype, "dtype")
        known = _dtypes.SHORT_NAMES.get(wanted or info.type)
        bits = numpy.empty(info.count * _dtypes.DTYPES[known].size if known else info.size, "u1")
        patiently(
            c.checkpoint_read_tensor, self, number, 0, info.count, wanted, bits, compiles=False
        )
        return to_numpy(bits, known).reshape(_shape(info)) if known else bits

    def weights(self, *names: str, expert: int | None = None, stream: Any = None) -> Weights:
        """Packs a layer, or a stack of several such as Q, K and V. `expert` picks one of a bank."""
        stream = stream_for(stream, self._device)
        banks = [self._describe(name, expert) for name in names]
        if len({len(bank) for bank in banks}) != 1:
            raise ValueError("name one layer, or several with the same number of experts")
        return Weights._adopt(pack(stream, list(zip(*banks, strict=True)), self), stream.device)

    def _describe(self, name: str, expert: int | None) -> Sequence[c.WeightsDesc]:
        """One description, or one for each expert where they are stored apart."""
        number = c.checkpoint_find_layer(self, name)
        whole = c.checkpoint_get_layer(self, number)
        experts = [c.WHOLE_LAYER if expert is None else expert]
        if expert is None and any(layer.bank == whole.name for layer in self.layers.values()):
            experts = list(range(whole.experts))
        return [c.checkpoint_describe_weights(self, number, each) for each in experts]

    def __getitem__(self, name: str) -> Weights:
        try:
            c.checkpoint_find_layer(self, name)
        except NotFoundError as error:
            raise _NoSuchLayer(*error.args) from None
        return self.weights(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and not {name, name.removesuffix(".weight")}.isdisjoint(self)

    def __iter__(self) -> Iterator[str]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __repr__(self) -> str:
        return f"<lathe.Checkpoint of {len(self)} layers and {len(self.tensors)} tensors>"


class Model:
    """A Llama, Qwen2, Qwen3 or Qwen3-MoE decoder, read in one way from a folder and from GGUF.

    Its parts are "embedding", "output_norm" and "output", and in each block "attention_norm", "q",
    "k", "v", "q_norm", "k_norm", "attention_output", "mlp_norm", "router", "gate", "up" and "down".
    Several are stacked in that order.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.info = checkpoint, c.checkpoint_get_model(checkpoint)

    @property
    def frequencies(self) -> NDArray[Any]:
        """Those of its rotary embedding, for `lathe.attention`."""
        import numpy

        data = _native.read_bytes(self.info.frequencies, 4 * (self.info.head_size // 2))
        return numpy.frombuffer(data, "float32")

    def weights(
        self, *parts: str, block: int = 0, dtype: Any = None, stream: Any = None
    ) -> Weights:
        """Packs some matrices. Dense ones are rounded to `dtype`, if it is given."""
        stream = stream_for(stream, self.checkpoint._device)
        wanted = block, _part_flags(parts), dtype and _dtypes.for_operator(dtype, "dtype")
        return Weights._adopt(
            patiently(c.checkpoint_load_weights, self.checkpoint, stream, *wanted), stream.device
        )

    def vector(
        self, *parts: str, block: int = 0, dtype: Any = None, stream: Any = None
    ) -> Array | None:
        """Norms' weights or matrices' biases, by default in `info.dtype`. None if it has none."""
        stream, name = stream_for(stream, self.checkpoint._device), dtype or self.info.dtype
        wanted = block, _part_flags(parts), _dtypes.for_operator(name, "dtype")
        found = c.checkpoint_load_vector(self.checkpoint, stream, *wanted)
        if found is None:
            return None
        buffer = Buffer._adopt(found, stream.device, None)
        return Array(buffer, buffer.size // _dtypes.DTYPES[_dtypes.name_of(name)].size, name)


def _part_flags(parts: Sequence[str]) -> int:
    found = [getattr(c, f"PART_{str(part).upper()}", 0) for part in parts]
    if not all(found) or found != sorted(set(found)):
        raise ValueError(f"the parts {parts} are not among those of lathe.Model, in their order")
    return sum(found)


def _shape(info: c.TensorInfo) -> tuple[int, ...]:
    return tuple(memoryview(_native.read_bytes(info.shape, 8 * info.rank)).cast("q"))


def load(path: str | os.PathLike[str], *, device: Device | str | None = None) -> Checkpoint:
    """Opens a .npy, safetensors or GGUF file, or a Hugging Face folder, dense or quantised.

    `load(path)["model.layers.0.mlp.up_proj"]` is that layer's `Weights`, for `lathe.matmul`.
    """
    return Checkpoint(path, device)
