"""Functions as PyTorch's custom operators, which have no gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

F = TypeVar("F", bound=Callable[..., Tensor])


@torch.library.custom_op("lathe::no_gradient", mutates_args=())
def _no_gradient(gradient: Tensor, shape: list[int], dtype: torch.dtype) -> Tensor:
    """An operator, so that torch.compile can trace a backward pass that may never run."""
    raise RuntimeError(
        "lathe.torch is for inference, and has no gradients; train the model without it"
    )


_no_gradient.register_fake(lambda gradient, shape, dtype: gradient.new_empty(shape, dtype=dtype))


def _outline(value: Any) -> Any:
    if isinstance(value, list | tuple) and all(isinstance(each, Tensor) for each in value):
        return [_outline(each) for each in value]
    wanted = isinstance(value, Tensor) and value.requires_grad
    return (list(value.shape), value.dtype) if wanted else None


def _remember(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.outlines = [_outline(value) for value in inputs]


def _refuse(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    def refusal(outline: Any) -> Any:
        if isinstance(outline, list):
            return [refusal(each) for each in outline]
        return outline and _no_gradient(gradient, *outline)

    return tuple(map(refusal, ctx.outlines))


def _needs_gradient(values: Sequence[Any]) -> bool:
    for value in values:
        if isinstance(value, Tensor):
            if value.requires_grad:
                return True
        elif isinstance(value, list) and _needs_gradient(value):
            return True
    return False


def _is_watched(args: tuple[Any, ...]) -> bool:
    """Whether something of PyTorch's has to see the call: a tracer, a subclass or autograd."""
    return bool(
        torch.compiler.is_compiling()
        or type(args[0]) is not Tensor
        or args[0].is_meta
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or (torch.is_grad_enabled() and _needs_gradient(args))
    )


def operator(
    name: str, empty: Callable[..., Tensor], mutates: tuple[str, ...] = ()
) -> Callable[[F], F]:
    """Makes a function the operator lathe::NAME. `empty` makes its result, from its arguments.

    A call that nothing watches goes past the dispatcher, which takes longer than a launch.
    """

    def define(function: F) -> F:
        made = torch.library.custom_op(f"lathe::{name}", function, mutates_args=mutates)
        made.register_fake(empty)
        if mutates:
            return cast(F, made)
        made.register_autograd(_refuse, setup_context=_remember)
        return cast(F, lambda *args: made(*args) if _is_watched(args) else function(*args))

    return define
