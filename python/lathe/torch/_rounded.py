"""Quantised copies of layers' weights, which follow the originals."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from lathe._device import Device
from lathe._weights import RoundedFormat, Weights, register


class _Watched(nn.Parameter):
    """PyTorch counts a tensor's changes, but not those made through `.data`. Here they count."""

    @property
    def data(self) -> Tensor:
        return Tensor.detach(self)

    @data.setter
    def data(self, value: Tensor) -> None:
        vars(torch._C.TensorBase)["data"].__set__(self, value)
        torch.autograd.graph.increment_version(self)

    def detach(self) -> Tensor:
        """nn.Parameter() takes a subclass only if this keeps its type."""
        return Tensor._make_subclass(_Watched, self.data)


def _count_step(optimizer: torch.optim.Optimizer, *hook_arguments: object) -> None:
    """Nor does PyTorch count the steps of a fused optimiser."""
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if isinstance(parameter, _Watched) and parameter.grad is not None:
                torch.autograd.graph.increment_version(parameter)


register_optimizer_step_post_hook(_count_step)


def _watch(layer: nn.Linear) -> Tensor:
    weight = layer.weight
    if weight.is_inference():  # which has no count of changes
        with torch.inference_mode(False):
            weight = layer.weight = nn.Parameter(weight.detach().clone(), weight.requires_grad)
    if type(weight) is nn.Parameter:
        weight.__class__ = _Watched
    return weight


def _is_capturing(place: torch.device) -> bool:
    return place.type == "cuda" and torch.cuda.is_current_stream_capturing()


class Rounded:
    """The stacked weights of some layers, quantised. It is made again when one of them changes."""

    def __init__(
        self, layers: Sequence[nn.Linear], format: RoundedFormat, group: int | None
    ) -> None:
        if format not in ("fp8", "int8", "int4"):
            raise ValueError(f"quantise is {format!r}; the choices are 'fp8', 'int8' and 'int4'")
        self.__setstate__(
            {
                "layers": list(layers),
                "format": format,
                "group": group,
                "shape": (sum(layer.out_features for layer in layers), layers[0].in_features),
            }
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("layers", "format", "group", "shape")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.layers: list[nn.Linear] = state["layers"]
        self.format, self.group, self.shape = state["format"], state["group"], state["shape"]
        self._key = register(self)
        self._made: tuple[torch.device, list[Any], Weights] | None = None
        self._is_compiled = False
        self._captured: list[Any] | None = None  # what was seen of those in torch.compile's graph

    def __index__(self) -> int:
        """Its key for torch.compile: a new one, once the weights in its CUDA graph are stale."""
        self._is_compiled = True
        if self._captured and not self._is_current(self._captured):
            self._key, self._captured = register(self), None
        return self._key

    # torch.compile cannot trace a getter that is in C, so it calls it before each run, as a guard.
    guarded_key = property(operator.index)

    def _is_current(self, seen: list[Any]) -> bool:
        for layer, (reference, address, version) in zip(self.layers, seen, strict=True):
            weight = layer.weight
            if weight is not reference() or weight.is_inference():
                return False
            if weight.data_ptr() != address or weight._version != version:
                return False
        return True

    def on(self, place: torch.device) -> Weights:
        """The weights as they are now, on the device that serves that place."""
        made = self._made
        if made and made[0] == place and self._is_current(made[1]):
            if self._is_compiled and _is_capturing(place):
                self._captured = made[1]
            return made[2]
        if _is_capturing(place):
            raise RuntimeError(
                "a quantised layer's weights are new or have changed, and cannot be rounded during "
                "a capture; run the model once before it"
            )
        self._made = made = None
        sources = [_watch(layer) for layer in self.layers]
        if any(each.is_meta for each in sources):
            raise ValueError("the layer's weight is on the meta device, and has no values")
        seen = [(weakref.ref(each), each.data_ptr(), each._version) for each in sources]
        device = Device(f"cuda:{place.index}" if place.type == "cuda" else None)
        matrices = [each.detach().to(place) for each in sources]
        weights = Weights(*matrices, format=self.format, group=self.group, device=device)
        self._made = place, seen, weights
        return weights
