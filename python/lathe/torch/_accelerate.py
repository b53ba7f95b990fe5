"""Putting a model's linear layers, gated MLPs and norms on Lathe."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeGuard, TypeVar

import torch
from torch import fx, nn

from lathe._weights import RoundedFormat
from lathe.torch._modules import ACTIVATIONS, GatedMLP, Linear, RMSNorm, Stack
from lathe.torch._rounded import Rounded

M = TypeVar("M", bound=nn.Module)

_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_PROJECTIONS = (("q_proj", "k_proj", "v_proj"), ("query", "key", "value"))
_CROSS_ATTENTION = {"key_value_states", "encoder_hidden_states", "cross_attention_states"}


def _is_plain_parameter(weight: object) -> TypeGuard[nn.Parameter]:
    return (
        isinstance(weight, nn.Parameter)
        and type(weight.data) is torch.Tensor
        and weight.dtype in _TYPES
        and weight.numel() > 0
    )


def _is_ordinary(layer: nn.Module) -> bool:
    """Not a subclass, a parametrised or sharded layer, or one whose forward() was replaced."""
    return (
        type(layer) in (nn.Linear, Linear)
        and "forward" not in vars(layer)
        and _is_plain_parameter(layer.weight)
    )


def _is_hooked(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def _are_alike(layers: Sequence[Any]) -> bool:
    def outline(it: Linear) -> tuple[Any, ...]:
        return it.in_features, it.weight.dtype, it.weight.device, it.bias is None

    ordinary = all(type(layer) is Linear and _is_ordinary(layer) for layer in layers)
    distinct = ordinary and len({id(layer.weight) for layer in layers}) == len(layers)
    return distinct and len({outline(layer) for layer in layers}) == 1


def _projections(module: nn.Module) -> list[Any]:
    """Q, K and V, if the module is transformers' self-attention.

    Other code might change its input in place between the three, which cannot always be seen.
    """
    if not type(module).__module__.startswith("transformers."):
        return []
    for names in _PROJECTIONS:
        layers = [module._modules.get(name) for name in names]
        if _are_alike(layers):
            crosses = _CROSS_ATTENTION & set(inspect.signature(module.forward).parameters)
            return [] if crosses else layers
    return []


class _ChildrenAsLeaves(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return True


def _name_activation(function: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """By its values, since each library has its own classes for these."""
    x = torch.linspace(-30, 30, 601, dtype=torch.float64, device="cpu")
    found = function(x.clone())
    same = (name for name, it in ACTIVATIONS.items() if torch.allclose(it(x), found, 0, 1e-7))
    return next(same, None)


def _as_gated_mlp(module: nn.Module) -> GatedMLP | None:
    """Only if its forward() is exactly that. Many have the same layers, and one step more."""
    layers = [child for child in module.children() if type(child) is Linear]
    if len(layers) != 3 or isinstance(module, GatedMLP) or _is_hooked(module):
        return None
    if len(module.state_dict()) != sum(len(layer.state_dict()) for layer in layers):
        return None
    try:
        x, *steps, output = _ChildrenAsLeaves().trace(module).nodes
        (down,) = output.args
        (times,) = down.args
        activated, up = sorted(times.args, key=lambda node: node.args == (x,))
        (gate,) = activated.args
        if len(steps) != 5 or times.target is not operator.mul or not gate.args == up.args == (x,):
            return None
        names = [node.target for node in (gate, up, down)]
        act = activated.target if callable(activated.target) else getattr(module, activated.target)
        activation = _name_activation(lambda values: act(values, **activated.kwargs))
        gate, up, down = (module._modules[name] for name in names)
    except Exception:  # tracing runs the module's own code, which may raise anything
        return None
    if not activation or not _are_alike([gate, up]):
        return None
    return GatedMLP(gate, up, down, activation, names).train(module.training)


def _as_rms_norm(module: nn.Module) -> RMSNorm | None:
    """Only if its values are that norm's. Gemma's, for one, adds 1 to its weight."""
    if not type(module).__name__.endswith("RMSNorm") or isinstance(module, RMSNorm):
        return None
    epsilon = getattr(module, "variance_epsilon", getattr(module, "eps", None))
    if list(module.state_dict()) != ["weight"] or not isinstance(epsilon, float):
        return None
    weight = module._parameters.get("weight")
    if not _is_plain_parameter(weight) or weight.ndim != 1 or _is_hooked(module):
        return None
    if len(inspect.signature(module.forward).parameters) != 1:
        return None
    scales = torch.linspace(-2, 3, len(weight), dtype=torch.float32, device="cpu")
    x = torch.stack([scales.exp(), scales * epsilon**0.5])[None]
    try:
        found = torch.func.functional_call(module, {"weight": scales}, x)
        torch.testing.assert_close(found, nn.functional.rms_norm(x, weight.shape, scales, epsilon))
    except Exception:  # the module's own code may raise anything
        return None
    made = RMSNorm(len(weight), epsilon, device="meta").train(module.training)
    made.weight = weight
    return made


def _pack(layers: list[Linear], format: RoundedFormat, group: int | None, offload: bool) -> Rounded:
    packed, place = Rounded(layers, format, group), layers[0].weight.device
    if offload:
        for layer in layers:
            layer.weight = nn.Parameter(layer.weight.detach().cpu(), layer.weight.requires_grad)
    if place.type == "cuda":
        packed.on(place)
    return packed


def accelerate(
    model: M,
    quantise: RoundedFormat | None = None,
    *,
    group: int | None = None,
    keep_dense: Collection[str] = ("lm_head", "gate", "router"),
    offload: bool = False,
    norms: bool = True,
) -> M:
    """Puts a model's linear layers on Lathe, in place, for inference. It returns the model.

    Attention's Q, K and V become one product, and so do a gated MLP's gate, up and activation.
    With `norms`, each RMS norm becomes one kernel too. The parameters and the state_dict's keys
    stay as they were.

    `quantise` rounds the weights to "fp8", "int8" or "int4", with a scale for each `group` of a
    row, except in layers whose name or its last part is in `keep_dense`. The dense weights stay, so
    that a change to one is noticed; `offload` moves them to the CPU, which frees their GPU memory.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if quantise not in (None, "fp8", "int8", "int4"):
        raise ValueError(f"quantise is {quantise!r}; the choices are 'fp8', 'int8' and 'int4'")
    if quantise is None and (group is not None or offload):
        raise ValueError("group and offload are for quantised layers; give quantise too")
    if group is not None and (group < 1 or group % 16):
        raise ValueError(f"group is {group}, but must be a positive multiple of 16")
    dense = {keep_dense} if isinstance(keep_dense, str) else set(keep_dense)

    layers: dict[Any, bool] = {}  # whether each is quantised
    for name, module in model.named_modules():
        if _is_ordinary(module):
            module.__class__ = Linear
            layers[module] = bool(quantise) and dense.isdisjoint([name, name.rpartition(".")[2]])
    if not layers:
        raise ValueError("the model has no torch.nn.Linear of float32, float16 or bfloat16")

    def pack(parts: list[Linear]) -> Rounded | None:
        return _pack(parts, quantise, group, offload) if quantise and layers[parts[0]] else None

    alone = dict.fromkeys(layers)
    for module in list(model.modules()):
        parts = _projections(module)
        if parts and all(part in alone and layers[part] == layers[parts[0]] for part in parts):
            for part in parts:
                del alone[part]
            stack = parts[0]._stack or Stack(module, parts)
            stack.packed = pack(parts)
            stack.share_memory()
        for name, child in list(module.named_children()):
            if fused := _as_gated_mlp(child) or (norms and _as_rms_norm(child)):
                setattr(module, name, fused)
    for layer in alone:
        layer._stack, layer._packed = None, pack([layer])
    return model
