"""Times and checks the peers of attention_peers.py on a case that Lathe has run."""

import re

import torch
from figures import Case
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch_timing import time_calls

GRAPH_US, MOST_CALLS = 1000, 256  # a graph is long enough that its launch does not count
CACHE_FILLS = 4  # of the L2, by the copies that calls rotate through
MOST_ERROR = 0.01  # over the rows checked; a right result in bf16 is off by under half of this

PEERS = {"cuDNN": SDPBackend.CUDNN_ATTENTION, "FlashAttention": SDPBackend.FLASH_ATTENTION}


def release_of(name: str) -> Case:
    if name != "cuDNN":
        return {"library": "PyTorch", "version": torch.__version__}
    major, rest = divmod(torch.backends.cudnn.version(), 10000)
    return {"library": name, "version": f"{major}.{rest // 100}.{rest % 100}"}


def random(*shape: int) -> torch.Tensor:
    """From -1 to 1, as in `lathe bench`: the power that a card draws depends on the data."""
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").uniform_(-1, 1)


def scale_for(q: torch.Tensor) -> float:
    """That of `lathe bench`, which gives the scores a variance of 4."""
    return float(6 / q.shape[3] ** 0.5)


def operands(case: Case) -> list[tuple[torch.Tensor, ...]]:
    """Q with each copy of K and V. All are [batch, heads, tokens, head size]."""
    batch, context, size = case["batch"], case["context"], case["head_size"]
    q = random(batch, case["heads"], context if case["prefill"] else 1, size)
    cache = torch.Size((2, batch, case["kv_heads"], context, size))
    l2_elements = torch.cuda.get_device_properties(0).L2_cache_size // q.element_size()
    return [(q, k, v) for k, v in random(1 + CACHE_FILLS * l2_elements // cache.numel(), *cache)]


def error_of(result: torch.Tensor, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> float:
    """Of the last sequence's middle and last tokens, against f32."""
    errors = []
    for token in {q.shape[2] // 2, q.shape[2] - 1}:
        seen = k.shape[2] - (q.shape[2] - 1 - token)
        groups = q[-1, :, token].float().unflatten(0, (k.shape[1], -1))
        scores = groups @ k[-1, :, :seen].float().mT * scale_for(q)
        expected = (scores.softmax(-1) @ v[-1, :, :seen].float()).flatten(0, 1)
        errors.append((result[-1, :, token] - expected).norm() / expected.norm())
    return float(torch.stack(errors).max())


def time_peer(
    name: str, case: Case, copies: list[tuple[torch.Tensor, ...]], seconds: float
) -> Case:
    def attend(copy: int) -> torch.Tensor:
        q, k, v = copies[copy]
        return scaled_dot_product_attention(
            q, k, v, is_causal=case["prefill"], scale=scale_for(q), enable_gqa=True
        )

    calls = min(1 + int(GRAPH_US / case["device_us"]), MOST_CALLS)
    with sdpa_kernel(PEERS[name]):
        us, result = time_calls(attend, len(copies), calls, seconds)
    error = error_of(result, *copies[-1])
    if not error <= MOST_ERROR:
        raise ValueError(f"its result is wrong, by {error:.3g} of its size")
    figures = {"device_us": us, "speedup": us / case["device_us"], "error": error}
    return {"name": name} | release_of(name) | figures


def with_peers(case: Case, seconds: float) -> Case:
    """The fastest becomes its `peer`. One that refuses the case, or is wrong, is `missing`."""
    torch.manual_seed(0)
    copies = operands(case)
    peers, missing = [], {}
    for name in PEERS:
        try:
            peers.append(time_peer(name, case, copies, seconds))
        except (RuntimeError, ValueError) as error:
            missing[name] = re.split(r"\.\s|\n", str(error))[0] or repr(error)
    best = min(peers, key=lambda peer: peer["device_us"], default=None)
    speedup = best and best["speedup"]
    return case | {"peers": peers, "missing": missing, "peer": best, "speedup": speedup}
