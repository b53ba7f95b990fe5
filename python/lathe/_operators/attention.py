"""Attention over a paged cache of keys and values."""

from __future__ import annotations

from typing import Any, Literal, TypeVar

from lathe import _dtypes
from lathe._array import Array, packed_strides
from lathe._calls import flags
from lathe._device import Backend, Device
from lathe._memory import Buffer
from lathe._native import c
from lathe._operands import Call, Suits
from lathe._operators.plan import (
    Functions,
    Operands,
    Plan,
    band,
    batch_size,
    kernel_names,
    type_option,
)

A = TypeVar("A")
Rotary = Literal["halves", "adjacent"]

_ALIGNMENT = 16  # bytes, of every start and stride


def _strides_in_use(array: Array) -> tuple[int, ...]:
    """Its own if the kernels can take them, and otherwise those of its copy."""
    packed = packed_strides(array.shape)
    axes = zip(array.shape, array.strides, packed, strict=True)
    own = tuple(step if size > 1 else usual for size, step, usual in axes)
    steps = (step * array.itemsize for step in own[:-1])
    regular = own[-1] == 1 and all(step > 0 and step % 8 == 0 for step in own[:-1])
    return own if regular and not any(at % _ALIGNMENT for at in (array.offset, *steps)) else packed


def _token_stride(array: Array) -> int:
    strides, packed = _strides_in_use(array), packed_strides(array.shape)
    return strides[0] if strides[1:] == packed[1:] and strides[0] > packed[0] else packed[0]


def _has_strides(name: str, wanted: tuple[int, ...]) -> Suits:
    def suits(array: Array) -> bool:
        axes = list(
            zip(array.shape, array.strides, packed_strides(array.shape), wanted, strict=True)
        )
        if array.offset % _ALIGNMENT == 0 and all(it == to or n < 2 for n, it, _, to in axes):
            return True
        if all(packed == to or n < 2 for n, _, packed, to in axes):
            return False
        raise ValueError(f"{name} has strides {array.strides}, but the plan has {wanted}")

    return suits


class Attention(Plan):
    """A plan for attention by up to `m` tokens, in sequences of up to `context`.

    With `sequences` a batch is ragged, and has up to that many. `ldq`, `ldk` and `ldv` are the
    strides of tokens, and `cache_strides` are those of the cache's pages, heads and slots. The other
    options are those of `lathe.attention`, and of lathe_attention_desc.
    """

    _functions = Functions(
        c.attention_create, c.attention_run, c.graph_add_attention, c.executable_update_attention
    )

    def __init__(
        self,
        m: int,
        heads: int,
        head_size: int,
        dtype: Any = "float32",
        *,
        context: int,
        min_m: int | None = None,
        kv_heads: int | None = None,
        sequences: int | None = None,
        page_size: int | None = None,
        pages: int | None = None,
        causal: bool = True,
        window: int | None = None,
        append: bool = False,
        qk_norm: bool = False,
        sinks: bool = False,
        fp8_cache: bool = False,
        rotary: Rotary | None = None,
        rotary_size: int | None = None,
        scale: float | None = None,
        soft_cap: float | None = None,
        epsilon: float | None = None,
        ldq: int | None = None,
        ldk: int | None = None,
        ldv: int | None = None,
        cache_strides: tuple[int, ...] | None = None,
        kernel: str | None = None,
        device: Device | str | None = None,
    ) -> None:
        self.heads, self.kv_heads, self.head_size = heads, kv_heads or heads, head_size
        self.dtype, self.ragged = _dtypes.name_of(dtype), sequences is not None
        self.cache_dtype = "float8_e4m3fn" if fp8_cache else self.dtype
        self._table_width = -(-context // (page_size or context or 1))
        pages = pages or (sequences or m) * self._table_width
        self.cache_shape = (pages, self.kv_heads, page_size or context, head_size)
        self._cache_strides = cache_strides or packed_strides(self.cache_shape)[:3]
        self._token_strides = {"q": ldq, "k": ldk, "v": ldv}
        self._pairs = (rotary_size or head_size) // 2
        page_stride, head_stride, token_stride = cache_strides or (None, None, None)
        desc = {
            "m": m,
            "min_m": min_m,
            "sequences": sequences,
            "context": context,
            "heads": heads,
            "kv_heads": kv_heads,
            "head_size": head_size,
            "dtype": type_option(dtype, "q"),
            "page_size": page_size,
            "pages": pages,
            "window": window,
            "rotary": rotary,
            "rotary_size": rotary_size,
            "scale": scale,
            "soft_cap": soft_cap,
            "epsilon": epsilon,
            "ldq": ldq,
            "ldk": ldk,
            "ldv": ldv,
            "page_stride": page_stride,
            "head_stride": head_stride,
            "token_stride": token_stride,
            "kernel": kernel,
            "flags": flags(
                (c.ATTENTION_CAUSAL, causal),
                (c.ATTENTION_RAGGED, self.ragged),
                (c.ATTENTION_APPEND, append),
                (c.ATTENTION_QK_NORM, qk_norm),
                (c.ATTENTION_SINKS, sinks),
                (c.ATTENTION_FP8_CACHE, fp8_cache),
            ),
        }
        self._create(device, desc)

    @staticmethod
    def kernels(backend: Backend) -> list[str]:
        """The kernels that a backend has, in order of preference."""
        return kernel_names(c.attention_kernel_name, backend)

    def info(self, m: int | None = None) -> c.AttentionInfo:
        """The kernel that it runs for `m` tokens, and the workspace and cache that it needs."""
        return c.attention_get_info(self, m)

    def __call__(
        self,
        q: A,
        k_cache: Any,
        v_cache: Any,
        lengths: Any,
        *,
        k: Any = None,
        v: Any = None,
        starts: Any = None,
        page_table: Any = None,
        frequencies: Any = None,
        q_norm: Any = None,
        k_norm: Any = None,
        sinks: Any = None,
        k_scale: float = 1.0,
        v_scale: float = 1.0,
        out: Any = None,
        workspace: Buffer | None = None,
        follow: int | None = None,
        follow_sequences: int | None = None,
        stream: Any = None,
    ) -> A:
        """Runs it, with the arguments of `lathe.attention`."""
        with Call.of(stream, self.device, q=q, k_cache=k_cache) as call:
            given, size = call.view(q, "q").shape, self.head_size
            m = given[0] if given else 0
            count = call.view(lengths, "lengths").size if self.ragged else m
            operands = Operands(
                call, f"q has shape {given}, and the plan's cache has shape {self.cache_shape}"
            )
            for name, value in (("q", q), ("k", k), ("v", v)):
                heads = self.heads if name == "q" else self.kv_heads
                suits = _has_strides(name, (self._token_strides[name] or heads * size, size, 1))
                operands.read(name, value, (m, heads, size), self.dtype, suits)
            take = operands.read if k is None else operands.write
            for name, value in (("k_cache", k_cache), ("v_cache", v_cache)):
                suits = _has_strides(name, (*self._cache_strides, 1))
                take(name, value, self.cache_shape, self.cache_dtype, suits)
            operands.read("lengths", lengths, (count,), "int32")
            operands.read("starts", starts, (count + 1,), "int32")
            operands.read("page_table", page_table, (count, self._table_width), "int32")
            operands.read("frequencies", frequencies, (self._pairs,), "float32")
            operands.read("q_norm", q_norm, (size,), self.dtype)
            operands.read("k_norm", k_norm, (size,), self.dtype)
            operands.read("sinks", sinks, (self.heads,), "float32")
            suits = _has_strides("out", (self.heads * size, size, 1))
            result = operands.output("out", out, (m, self.heads, size), self.dtype, suits)
            if m and count:
                sequences = count if follow_sequences is None else batch_size(follow_sequences)
                args = operands.args(
                    workspace,
                    m=self._count(m, follow),
                    sequences=sequences if self.ragged else None,
                    k_scale=k_scale,
                    v_scale=v_scale,
                )
                call.run(self, args)
        attended: A = call.result(result)
        return attended


def attention(
    q: A,
    k_cache: Any,
    v_cache: Any,
    lengths: Any,
    *,
    k: Any = None,
    v: Any = None,
    starts: Any = None,
    page_table: Any = None,
    causal: bool = True,
    window: int | None = None,
    scale: float | None = None,
    soft_cap: float | None = None,
    frequencies: Any = None,
    rotary: Rotary = "halves",
    q_norm: Any = None,
    k_norm: Any = None,
    epsilon: float | None = None,
    sinks: Any = None,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    out: Any = None,
    stream: Any = None,
) -> A:
    """Attention by q, [M,heads,size], over caches that are [pages,kv_heads,slots,size].

    `lengths` counts each sequence's tokens, of which those in q are the last. Row i of q belongs to
    sequence i; or with `starts`, sequence i has the rows from starts[i] up to starts[i + 1], and
    other rows are not written. Sequence i is in the pages that row i of `page_table` lists, or else
    in page i. These three are int32. `k` and `v`, [M,kv_heads,size], are first put into the caches.

    Before that, `q_norm` and `k_norm` weight an RMS norm of each head, and `frequencies` (float32,
    one for each pair of elements) turns q and k by their positions. A cache of float8_e4m3fn holds
    keys over `k_scale` and values over `v_scale`. <lathe/attention.h> has the details.
    """
    with Call.of(stream, None, q=q, k_cache=k_cache) as call:
        named = {"q": q, "k": k, "v": v}
        tokens = {name: call.view(each, name) for name, each in named.items() if each is not None}
        query, cache = tokens["q"], call.view(k_cache, "k_cache")
        if cache.ndim != 4 or any(each.ndim != 3 for each in tokens.values()):
            shapes = ", ".join(f"{name} has shape {each.shape}" for name, each in tokens.items())
            raise ValueError(f"{shapes} and k_cache {cache.shape}; they need 3 axes and 4")
        pages, kv_heads, slots, _ = cache.shape
        width = 1 if page_table is None else (*call.view(page_table, "page_table").shape, 1, 1)[1]
        sizes, sequences = band(query.shape[0]), None
        if starts is not None:
            sequences = band(call.view(lengths, "lengths").size)["m"]
        if page_table is None and sequences:
            sequences = min(sequences, pages)
        elif page_table is None:
            sizes["m"] = max(min(sizes["m"], pages), query.shape[0], 1)
        strides = {_strides_in_use(cache), _strides_in_use(call.view(v_cache, "v_cache"))}
        pairs = 0 if frequencies is None else call.view(frequencies, "frequencies").size
        plan = Attention._kept(
            call.device,
            **sizes,
            **{f"ld{name}": _token_stride(each) for name, each in tokens.items()},
            heads=query.shape[1],
            kv_heads=kv_heads,
            head_size=query.shape[2],
            dtype=query.dtype,
            context=width * slots,
            sequences=sequences,
            page_size=None if page_table is None else slots,
            pages=pages,
            cache_strides=strides.pop()[:3] if len(strides) == 1 else None,
            fp8_cache=cache.dtype == "float8_e4m3fn",
            causal=causal,
            window=window,
            scale=scale,
            soft_cap=soft_cap,
            append=k is not None,
            qk_norm=q_norm is not None,
            epsilon=epsilon,
            sinks=sinks is not None,
            rotary=rotary if pairs else None,
            rotary_size=2 * pairs,
        )
        return plan(
            q,
            k_cache,
            v_cache,
            lengths,
            k=k,
            v=v,
            starts=starts,
            page_table=page_table,
            frequencies=frequencies,
            q_norm=q_norm,
            k_norm=k_norm,
            sinks=sinks,
            k_scale=k_scale,
            v_scale=v_scale,
            out=out,
            stream=call,
        )
