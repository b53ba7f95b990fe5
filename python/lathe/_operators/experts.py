"""The expert block of a mixture of experts."""

from __future__ import annotations

from typing import Any, Literal, TypeVar

from lathe import _dtypes
from lathe._calls import flags
from lathe._device import Device
from lathe._memory import Buffer
from lathe._native import c
from lathe._operands import Call
from lathe._operators.matmul import Activation
from lathe._operators.plan import Functions, Operands, TunablePlan, band, row_count, type_option
from lathe._weights import Weights

A = TypeVar("A")
Routing = Literal["softmax", "sigmoid", "given"]


def _check_banks(**banks: object) -> None:
    for name, bank in banks.items():
        if not isinstance(bank, Weights):
            raise TypeError(f"{name} is a {type(bank).__name__}; give lathe.Weights() of it")


class Experts(TunablePlan):
    """A plan for the expert block on up to `m` tokens, with banks like `up`, `gate` and `down`.

    With the `routing` "given", its calls have choices in place of logits. The other options are
    those of `lathe.experts`, and of lathe_experts_desc.
    """

    _functions = Functions(
        c.experts_create, c.experts_run, c.graph_add_experts, c.executable_update_experts
    )

    def __init__(
        self,
        m: int,
        up: Weights,
        down: Weights,
        dtype: Any = "float32",
        *,
        top_k: int,
        gate: Weights | None = None,
        min_m: int | None = None,
        out_dtype: Any = None,
        logits_dtype: Any = None,
        routing: Routing = "softmax",
        renormalise: bool = False,
        scale: float | None = None,
        activation: Activation = "silu",
        swiglu_alpha: float | None = None,
        swiglu_limit: float | None = None,
        bias: bool = False,
        interleaved_bias: bool = False,
        up_kernel: str | None = None,
        down_kernel: str | None = None,
        tune: bool = False,
        untuned: bool = False,
        device: Device | str | None = None,
    ) -> None:
        _check_banks(up=up, down=down)
        if scale == 0:  # which the library takes for the default
            raise ValueError("scale is 0, which would leave nothing of the experts")
        self.experts, self.width, self.inner = down.info.matrices, down.info.n, down.info.k
        self.top_k, self.dtype = top_k, _dtypes.name_of(dtype)
        self.out_dtype = _dtypes.name_of(out_dtype or dtype)
        self.logits_dtype = _dtypes.name_of(logits_dtype or dtype)
        desc = {
            "m": m,
            "min_m": min_m,
            "top_k": top_k,
            "up": up,
            "gate": gate,
            "down": down,
            "dtype": type_option(dtype, "x"),
            "out_dtype": type_option(out_dtype, "out"),
            "logits_dtype": type_option(logits_dtype, "logits"),
            "routing": routing,
            "scale": scale,
            "activation": activation,
            "swiglu_alpha": swiglu_alpha,
            "swiglu_limit": swiglu_limit,
            "up_kernel": up_kernel,
            "down_kernel": down_kernel,
            "flags": flags(
                (c.EXPERTS_RENORMALISE, renormalise),
                (c.EXPERTS_BIAS, bias),
                (c.EXPERTS_INTERLEAVED_BIAS, interleaved_bias),
                (c.EXPERTS_TUNE, tune),
                (c.EXPERTS_UNTUNED, untuned),
            ),
        }
        self._create(device or up.device, desc)

    def info(self, m: int | None = None) -> c.ExpertsInfo:
        """The kernels that it runs for `m` tokens, and the workspace that it needs."""
        return c.experts_get_info(self, m)

    def __call__(
        self,
        x: A,
        up: Weights,
        down: Weights,
        *,
        gate: Weights | None = None,
        logits: Any = None,
        choices: Any = None,
        choice_weights: Any = None,
        up_bias: Any = None,
        down_bias: Any = None,
        residual: Any = None,
        out: Any = None,
        workspace: Buffer | None = None,
        follow: int | None = None,
        stream: Any = None,
    ) -> A:
        """Runs it, with the arguments of `lathe.experts`."""
        with Call.of(stream, self.device, x=x, out=out) as call:
            given = call.view(x, "x")
            rows, lead = row_count(given, "x"), given.shape[:-1]
            bank = self.experts, self.width, self.inner
            operands = Operands(call, f"x has shape {given.shape}, and down has shape {bank}")
            operands.read("x", x, (*lead, self.width), self.dtype)
            operands.read("logits", logits, (*lead, self.experts), self.logits_dtype)
            operands.read("choices", choices, (*lead, self.top_k), "int32")
            operands.read("choice_weights", choice_weights, (*lead, self.top_k), "float32")
            operands.read("up_bias", up_bias, (self.experts, 2 * self.inner), self.dtype)
            operands.read("down_bias", down_bias, (self.experts, self.width), self.dtype)
            operands.read("residual", residual, (*lead, self.width), self.out_dtype)
            result = operands.output("out", out, (*lead, self.width), self.out_dtype)
            if rows:
                m = self._count(rows, follow)
                call.run(self, operands.args(workspace, up=up, gate=gate, down=down, m=m))
        mixed: A = call.result(result)
        return mixed


def experts(
    x: A,
    up: Weights,
    down: Weights,
    *,
    gate: Weights | None = None,
    logits: Any = None,
    top_k: int | None = None,
    routing: Literal["softmax", "sigmoid"] = "softmax",
    renormalise: bool = False,
    choices: Any = None,
    choice_weights: Any = None,
    activation: Activation = "silu",
    up_bias: Any = None,
    down_bias: Any = None,
    scale: float | None = None,
    residual: Any = None,
    out: Any = None,
    out_dtype: Any = None,
    stream: Any = None,
) -> A:
    """Sends each token of x, [...,width], through some gated MLPs, and sums their results.

    `down` is a bank of [width,inner]. `up` is one of [2·inner,width] with the gate first, or of
    [inner,width] beside `gate`. A token goes to the experts with its `top_k` largest `logits`, each
    weighted as `routing` says; `renormalise` makes those weights sum to 1. Or `choices` (int32) and
    `choice_weights` (float32) give both. The sum is multiplied by `scale`, and `residual` is added.
    """
    _check_banks(up=up, down=down)
    if (logits is None) == (choices is None) or (logits is None) != (top_k is None):
        raise TypeError("give logits and top_k, or else choices and choice_weights")
    with Call.of(stream, up.device, x=x, out=out) as call:
        given = call.view(x, "x")
        plan = Experts._kept(
            call.device,
            **band(row_count(given, "x")),
            up=up,
            gate=gate,
            down=down,
            top_k=call.view(choices, "choices").shape[-1] if top_k is None else top_k,
            dtype=given.dtype,
            out_dtype=out_dtype if out is None else call.view(out, "out").dtype,
            logits_dtype=None if logits is None else call.view(logits, "logits").dtype,
            routing="given" if logits is None else routing,
            renormalise=renormalise,
            scale=scale,
            activation=activation,
            bias=up_bias is not None or down_bias is not None,
        )
        return plan(
            x,
            up,
            down,
            gate=gate,
            logits=logits,
            choices=choices,
            choice_weights=choice_weights,
            up_bias=up_bias,
            down_bias=down_bias,
            residual=residual,
            out=out,
            stream=call,
        )
