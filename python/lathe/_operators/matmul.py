"""Matrix products with fused epilogues."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal, TypeVar, cast

from lathe import _dtypes
from lathe._array import Array, allocate
from lathe._calls import flags
from lathe._device import Backend, Device
from lathe._memory import Buffer
from lathe._native import c
from lathe._operands import Call, Suits
from lathe._operators.plan import (
    Functions,
    Operands,
    TunablePlan,
    band,
    epsilon_option,
    kernel_names,
    own_stride,
    row_count,
    strided,
    type_option,
)
from lathe._weights import Weights

A = TypeVar("A")
Activation = Literal["relu", "gelu", "gelu_tanh", "silu", "swiglu_clamped"]

_FP8 = {None: 0, "row": c.MATMUL_FP8_PER_ROW, "128": c.MATMUL_FP8_PER_128}


def _first_matrix(array: Array) -> Array:
    return array[(0,) * (array.ndim - 2)] if array.size else array


def _matrix_stride(array: Array) -> int | None:
    """From one matrix to the next along its leading axes; None if they are not evenly spaced."""
    corners = array._view((*array.shape[:-2], 1), (*array.strides[:-2], 1))
    steps = [step for size, step in zip(corners.shape, corners.strides, strict=True) if size > 1]
    return corners._row_stride() if any(steps) else 0


class Matmul(TunablePlan):
    """A plan for `act(alpha·a·bᵀ + bias) + beta·residual`, with a as [M,K] and b as [N,K].

    `min_m` makes it cover every M from there to `m`. A `gated` plan gives
    `act(a·gateᵀ) · (a·bᵀ)`. With `weights`, it runs with any of the same form and shape, and a
    gated one takes them as a stack of the gate and then b unless `gate_weights` is given.
    `transposed` has b as [K,N]. `batch` makes that many products at once, and `groups` multiplies
    each of a's rows by one matrix of so many, by its calls' `counts` or, if `numbered`, by their
    `group_numbers`. `rms_norm` norms a's rows first. `fp8` quantises a too, with a scale a "row" or
    each "128". `tune` times the candidates now.

    `strides` has any of lathe_matmul_desc's lda, ldb, ldc, ldr, stride_a and so on. They default to
    those of contiguous arrays.
    """

    _functions = Functions(
        c.matmul_create, c.matmul_run, c.graph_add_matmul, c.executable_update_matmul
    )

    def __init__(
        self,
        m: int,
        n: int | None = None,
        k: int | None = None,
        dtype: Any = "float32",
        *,
        min_m: int | None = None,
        out_dtype: Any = None,
        activation: Activation | None = None,
        bias: bool = False,
        gated: bool = False,
        weights: Weights | None = None,
        gate_weights: Weights | None = None,
        transposed: bool = False,
        batch: int | None = None,
        groups: int | None = None,
        numbered: bool = False,
        rms_norm: bool = False,
        epsilon: float = 1e-6,
        strides: Mapping[str, int | None] | None = None,
        fp8: Literal["row", "128"] | None = None,
        interleaved_bias: bool = False,
        swiglu_alpha: float | None = None,
        swiglu_limit: float | None = None,
        kernel: str | None = None,
        own_kernels: bool = False,
        tune: bool = False,
        untuned: bool = False,
        device: Device | str | None = None,
    ) -> None:
        gated = gated or gate_weights is not None
        if isinstance(weights, Weights):
            n = n or weights.info.n // (2 if gated and not gate_weights else 1)
            k, device = k or weights.info.k, device or weights.device
        if n is None or k is None:
            raise TypeError("give n and k, or weights")
        if fp8 not in _FP8:
            raise ValueError(f"fp8 is {fp8!r}; the choices are 'row' and '128'")
        self.n, self.k, self.gated, self.transposed = n, k, gated, transposed
        self.batch, self.groups = batch, groups
        self.dtype, self.out_dtype = _dtypes.name_of(dtype), _dtypes.name_of(out_dtype or dtype)
        self.strides = dict(strides or {})
        if batch:
            packed = {"a": m * k, "b": 1 if weights else n * k, "c": m * n, "r": m * n}
            self.strides = {f"stride_{name}": size for name, size in packed.items()} | self.strides
        desc = {
            "m": m,
            "n": n,
            "k": k,
            "min_m": min_m,
            "batch": batch,
            "groups": groups,
            "dtype": type_option(dtype, "a"),
            "out_dtype": type_option(out_dtype, "out"),
            "weights": weights,
            "gate_weights": gate_weights,
            "b_layout": "kn" if transposed else "nk",
            "activation": activation,
            "swiglu_alpha": swiglu_alpha,
            "swiglu_limit": swiglu_limit,
            "epsilon": epsilon_option(epsilon) if rms_norm else None,
            "kernel": kernel,
            "flags": flags(
                (c.MATMUL_BIAS, bias),
                (c.MATMUL_INTERLEAVED_BIAS, interleaved_bias),
                (c.MATMUL_GATED, gated),
                (c.MATMUL_GROUP_NUMBERS, numbered),
                (c.MATMUL_RMS_NORM, rms_norm),
                (_FP8[fp8], True),
                (c.MATMUL_OWN_KERNELS, own_kernels),
                (c.MATMUL_TUNE, tune),
                (c.MATMUL_UNTUNED, untuned),
            ),
        }
        self._create(device, {**self.strides, **desc})

    @staticmethod
    def kernels(backend: Backend) -> list[str]:
        """The kernels that a backend has, in order of preference."""
        return kernel_names(c.matmul_kernel_name, backend)

    def info(self, m: int | None = None) -> c.MatmulInfo:
        """The kernel that it runs for `m` rows, and the workspace that it needs."""
        return c.matmul_get_info(self, m)

    def _suits(self, name: str, letter: str) -> Suits:
        stride = self.strides.get(f"ld{letter}") or (
            self.strides.get("ldc") if letter == "r" else None
        )
        rows = strided(name, stride)
        if not self.batch:
            return rows

        def suits(array: Array) -> bool:
            wanted, first = self.strides[f"stride_{letter}"], _first_matrix(array)
            if rows(first) and (self.batch == 1 or _matrix_stride(array) == wanted):
                return True
            if stride in (None, array.shape[-1]) and wanted == (
                first.size if array.ndim > 2 else 0
            ):
                return False
            raise ValueError(f"{name} has strides {array.strides}, but the plan has {self.strides}")

        return suits

    def _rows_of(self, call: Call, a: Array, b: Any) -> tuple[int, tuple[int, ...]]:
        """M, and the result's shape without its last axis."""
        rows = row_count(a, "a")
        if not self.batch:
            return rows, a.shape[:-1]
        outer = a.shape[:-2] or (b if isinstance(b, Weights) else call.view(b, "b")).shape[:-2]
        rows = a.shape[-2] if a.ndim > 1 else 1
        return rows, (*(outer if math.prod(outer) == self.batch else (self.batch,)), rows)

    def _add_matrices(self, operands: Operands, b: Any, gate: Any) -> None:
        if isinstance(b, Weights):
            operands.fields |= {"weights": b, "gate_weights": gate}
            return
        outer = operands.call.view(b, "b").shape[:-2]
        many = self.groups or (self.batch if outer else None)
        bank = () if not many else outer if math.prod(outer) == many else (many,)
        shape = (*bank, self.k, self.n) if self.transposed else (*bank, self.n, self.k)
        operands.read("b", b, shape, self.dtype, self._suits("b", "b"))
        operands.read("gate", gate, shape, self.dtype, self._suits("gate", "b"))

    def __call__(
        self,
        a: A,
        b: Any,
        *,
        bias: Any = None,
        gate: Any = None,
        residual: Any = None,
        counts: Any = None,
        group_numbers: Any = None,
        norm_weight: Any = None,
        out: Any = None,
        alpha: float = 1.0,
        beta: float | None = None,
        matrix: int = 0,
        workspace: Buffer | None = None,
        follow: int | None = None,
        stream: Any = None,
    ) -> A:
        """Runs it, with the arguments of `lathe.matmul`."""
        if beta and residual is None and out is None:
            raise ValueError("beta multiplies the residual, or else `out`, and there is neither")
        with Call.of(stream, self.device, a=a, b=b, out=out) as call:
            given = call.view(a, "a")
            rows, lead = self._rows_of(call, given, b)
            is_shared = self.batch and given.ndim == 2
            shape, biases = (*lead, self.n), self.n * (2 if self.gated else 1)
            groups = (self.groups,) if self.groups else ()
            operands = Operands(
                call, f"a has shape {given.shape}, and the plan has N = {self.n} and K = {self.k}"
            )
            own = (rows, self.k) if is_shared else (*lead, self.k)
            operands.read("a", a, own, self.dtype, self._suits("a", "a"))
            self._add_matrices(operands, b, gate)
            operands.read("bias", bias, (*groups, biases), self.dtype)
            operands.read("counts", counts, groups, "int32")
            operands.read("group_numbers", group_numbers, (rows,), "int32")
            operands.read("norm_weight", norm_weight, (self.k,), self.dtype)
            operands.read("residual", residual, shape, self.out_dtype, self._suits("residual", "r"))
            result = operands.output("c", out, shape, self.out_dtype, self._suits("out", "c"))
            if rows:
                beta = float(residual is not None) if beta is None else beta
                args = operands.args(workspace, matrix=matrix, m=self._count(rows, follow))
                call.run(self, args, alpha, beta)
        product: A = call.result(result)
        return product


def _layout(array: Array | None, letter: str, batched: bool) -> dict[str, int | None]:
    """The strides of a plan that takes the array as it is, or else takes a copy of it."""
    if not batched or array is None:
        return {f"ld{letter}": own_stride(array)}
    first, between = _first_matrix(array), _matrix_stride(array)
    if between is None or first._row_stride() is None:
        return {f"stride_{letter}": first.size if array.ndim > 2 else 0}
    return {f"ld{letter}": own_stride(first), f"stride_{letter}": between}


def _check_operands(a: Array, b: Array | Weights, gate: Any, grouped: bool) -> None:
    _dtypes.for_operator(a.dtype, "a")
    shapes = f"a has shape {a.shape} and b has shape {b.shape}"
    if not a.shape or len(b.shape) < 2 or a.shape[-1] != b.shape[-1]:
        raise ValueError(f"{shapes}, but they must be [M,K] and [N,K], with the same K")
    if gate is not None and (type(gate) is not type(b) or gate.shape != b.shape):
        raise ValueError(f"{shapes}, but gate is {gate}, and must be like b")
    if isinstance(b, Array) and b.dtype != a.dtype:
        raise TypeError(f"a is {a.dtype} and b is {b.dtype}, but they must have one type")
    if grouped and (a.ndim != 2 or len(b.shape) > 3):
        raise ValueError(f"{shapes}, but with groups they must be [M,K] and [groups,N,K]")
    batched = len(b.shape) > 2 and not grouped and isinstance(b, Array)
    if batched and (a.ndim < 2 or a.shape[:-2] not in ((), b.shape[:-2])):
        raise ValueError(f"{shapes}, but a batch needs the same leading axes, or none in a")


def matmul(
    a: A,
    b: Any,
    *,
    bias: Any = None,
    activation: Activation | None = None,
    gate: Any = None,
    gated: bool = False,
    residual: Any = None,
    counts: Any = None,
    group_numbers: Any = None,
    matrix: int | None = None,
    norm_weight: Any = None,
    epsilon: float = 1e-6,
    alpha: float = 1.0,
    beta: float | None = None,
    out: Any = None,
    out_dtype: Any = None,
    stream: Any = None,
) -> A:
    """`activation(alpha·a·bᵀ + bias) + beta·residual`, as an array of a's kind.

    a is [...,K], and b is [N,K]: an array or `Weights`. Sums are in float32. `beta` defaults to 1
    with a residual. With a `gate` like b, it is `activation(a·gateᵀ) · (a·bᵀ)`, and a bias is [2N];
    `gated` says that b is a stack of the gate and then b.

    If b is [...,N,K] and a is [...,M,K], each pair is multiplied. With `counts`, int32 [groups], a's
    first counts[0] rows meet b[0], the next counts[1] meet b[1] and so on, and any rows after those
    are not written. Or `group_numbers`, int32 [M], names each row's matrix. `matrix` picks one of a
    bank of weights. With a `norm_weight`, a first goes through `lathe.norm` with it and `epsilon`.

    The first call for a problem makes a plan, which is kept for each power of two of M.
    """
    packed, grouped = isinstance(b, Weights), counts is not None or group_numbers is not None
    with Call.of(stream, b.device if packed else None, a=a, b=b, out=out) as call:
        left, right = call.view(a, "a"), b if packed else call.view(b, "b")
        if gate is not None and not isinstance(gate, Weights):
            gate = call.view(gate, "gate")
        _check_operands(left, right, gate, grouped)
        if gated and gate is None and not packed:
            gate, right = _halves(right)
        if matrix is not None and not packed:
            raise TypeError("matrix picks from lathe.Weights; index an array as b[matrix]")
        bank = right.shape[:-2] if matrix is None else ()
        batched = bool(bank) and not grouped
        n = right.shape[-2] // (2 if gated and gate is None else 1)
        lead = (*bank, *left.shape[-2:-1]) if batched else left.shape[:-1]
        target = None if out is None else call.view(out, "out")
        out_dtype = _dtypes.name_of(out_dtype or (left if target is None else target).dtype)
        if not n or not math.prod(lead):
            return call.nothing(out, (*lead, n), out_dtype)
        if not left.shape[-1]:  # the epilogue of an empty sum, which is that of a sum of zeros
            left, right, gate = (_zero_column(each, call) for each in (left, right, gate))
            norm_weight = None

        strides = _layout(left, "a", batched) | _layout(target, "c", batched)
        if residual is not None:
            strides |= _layout(call.view(residual, "residual"), "r", batched)
            strides["ldr"] = strides.get("ldr") or n
        transposed = False
        if not packed:
            if gate is not None and gate.strides != right.strides:
                right, gate = call.read(right, "b"), call.read(gate, "gate")
            transposed = not bank and right._row_stride() is None and bool(right.T._row_stride())
            if transposed:
                right, gate = right.T, None if gate is None else gate.T
            if batched or not bank:
                strides |= _layout(right, "b", batched)
        plan = Matmul._kept(
            call.device,
            **({"m": lead[-1], "batch": math.prod(bank)} if batched else band(math.prod(lead))),
            n=n,
            k=left.shape[-1],
            dtype=left.dtype,
            out_dtype=out_dtype,
            activation=activation,
            bias=bias is not None,
            gated=gated or gate is not None,
            weights=right if packed else None,
            gate_weights=gate if packed else None,
            transposed=transposed,
            groups=math.prod(bank) if grouped else None,
            numbered=group_numbers is not None,
            rms_norm=norm_weight is not None,
            epsilon=epsilon,
            strides=strides,
        )
        product: Any = plan(
            left,
            right,
            bias=bias,
            gate=gate,
            residual=residual,
            counts=counts,
            group_numbers=group_numbers,
            norm_weight=norm_weight,
            out=out,
            alpha=alpha,
            beta=beta,
            matrix=matrix or 0,
            stream=call,
        )
        return cast(A, product)


def _zero_column(array: Array | None, call: Call) -> Any:
    if array is None:
        return None
    return allocate((*array.shape[:-1], 1), array.dtype, call.stream, zeroed=True)


def _halves(stack: Array) -> tuple[Array, Array]:
    rows, leading = stack.shape[-2], (slice(None),) * (stack.ndim - 2)
    if rows % 2:
        raise ValueError(
            f"b has shape {stack.shape}, but a stack of two has an even number of rows"
        )
    return stack[(*leading, slice(rows // 2))], stack[(*leading, slice(rows // 2, rows))]
