"""Writes a GGUF file of random weights in a well-known model's shape, in seconds.

It has no tokenizer. Lathe and llama.cpp both run it, as fast as they would the real model.
"""

import argparse
import functools
import math
import os
import struct
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ALIGNMENT = 32
PIECE_BYTES = 64 << 20  # of one write
PATTERN_BLOCKS = 65521  # a prime, so that neighbouring rows never start at the same place in it


@dataclass(frozen=True)
class Shape:
    architecture: str
    blocks: int
    width: int
    inner: int
    kv_heads: int
    head_size: int
    vocabulary: int
    heads: int = 32
    tied: bool = False
    experts: int = 0


SHAPES = {
    "llama-3.2-1b": Shape("llama", 16, 2048, 8192, 8, 64, 128256, tied=True),
    "llama-3-8b": Shape("llama", 32, 4096, 14336, 8, 128, 128256),
    "qwen3-30b-a3b": Shape("qwen3moe", 48, 2048, 768, 4, 128, 151936, experts=128),
}

# GGUF's number for each type, and the bytes that 256 weights take.
TYPES = {
    "ones": (0, 1024),
    "f32": (0, 1024),
    "bf16": (30, 512),
    "q4_k": (12, 144),
    "q6_k": (14, 210),
}

Tensor = tuple[str, str, tuple[int, ...]]  # its name, type and shape


@functools.cache
def pattern(kind: str) -> bytes:
    """Weights around 0 with a deviation near 0.02, which every tensor of that type repeats."""
    random = np.random.default_rng(0)
    if kind == "ones":
        return np.ones(1 << 16, "<f4").tobytes()
    if kind in ("f32", "bf16"):
        values = (0.02 * random.standard_normal(256 * PATTERN_BLOCKS, np.float32)).astype("<f4")
        return (values if kind == "f32" else values.view("<u2")[1::2]).tobytes()
    blocks = random.integers(0, 256, (PATTERN_BLOCKS, TYPES[kind][1]), np.uint8)
    if kind == "q4_k":
        blocks[:, :4] = np.array([1e-4, 7.5e-4], "<f2").view(np.uint8)
    else:
        blocks[:, -2:] = np.array([1.5e-5], "<f2").view(np.uint8)
    return blocks.tobytes()


def tensors(model: Shape, mix: str, blocks: int) -> Iterator[Tensor]:
    """Q4_K_M gives Q6_K to the output layer, and to V and the down projection of half the blocks."""
    usual, finer = ("bf16", "bf16") if mix == "bf16" else ("q4_k", "q6_k")
    width, queries, keys = (
        model.width,
        model.heads * model.head_size,
        model.kv_heads * model.head_size,
    )
    yield "token_embd", finer if model.tied else usual, (model.vocabulary, width)
    yield "output_norm", "ones", (width,)
    if not model.tied:
        yield "output", finer, (model.vocabulary, width)
    bank, ending = ((model.experts,), "_exps") if model.experts else ((), "")
    for i in range(blocks):
        favoured = i < blocks // 8 or i >= 7 * blocks // 8 or (i - blocks // 8) % 3 == 2
        varying = finer if favoured else usual
        yield f"blk.{i}.attn_norm", "ones", (width,)
        yield f"blk.{i}.attn_q", usual, (queries, width)
        yield f"blk.{i}.attn_k", usual, (keys, width)
        yield f"blk.{i}.attn_v", varying, (keys, width)
        yield f"blk.{i}.attn_output", usual, (width, queries)
        yield f"blk.{i}.ffn_norm", "ones", (width,)
        yield f"blk.{i}.ffn_gate{ending}", usual, (*bank, model.inner, width)
        yield f"blk.{i}.ffn_up{ending}", usual, (*bank, model.inner, width)
        yield f"blk.{i}.ffn_down{ending}", varying, (*bank, width, model.inner)
        if model.experts:
            yield f"blk.{i}.attn_q_norm", "ones", (model.head_size,)
            yield f"blk.{i}.attn_k_norm", "ones", (model.head_size,)
            yield f"blk.{i}.ffn_gate_inp", "f32", (model.experts, width)


def settings(model: Shape, blocks: int) -> dict[str, str | int | float]:
    own: dict[str, int | float] = {
        "block_count": blocks,
        "context_length": 131072,
        "embedding_length": model.width,
        "feed_forward_length": model.inner,
        "vocab_size": model.vocabulary,
        "attention.head_count": model.heads,
        "attention.head_count_kv": model.kv_heads,
        "attention.key_length": model.head_size,
        "attention.value_length": model.head_size,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 5e5,
        "rope.dimension_count": model.head_size,
    }
    if model.experts:
        own |= {
            "expert_count": model.experts,
            "expert_used_count": 8,
            "expert_feed_forward_length": model.inner,
        }
    return {
        "general.architecture": model.architecture,
        "tokenizer.ggml.model": "none",
        **{f"{model.architecture}.{key}": value for key, value in own.items()},
    }


def string(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def typed(value: str | float) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", 8) + string(value)
    return struct.pack("<II", 4, value) if isinstance(value, int) else struct.pack("<If", 6, value)


def fill(file: int, kind: str, start: int, size: int, phase: int) -> None:
    """Repeats the pattern, from its byte number `phase` on."""
    source, done = memoryview(pattern(kind)), 0
    while done < size:
        at = (phase + done) % len(source)
        done += os.pwrite(file, source[at : at + size - done], start + done)


def write(path: Path, keys: dict[str, str | int | float], listed: list[Tensor]) -> None:
    header = b"GGUF" + struct.pack("<IQQ", 3, len(listed), len(keys))
    header += b"".join(string(key) + typed(value) for key, value in keys.items())
    pieces, offset = [], 0
    for number, (name, kind, shape) in enumerate(listed):
        code, block_bytes = TYPES[kind]
        header += string(f"{name}.weight")
        header += struct.pack(f"<I{len(shape)}QIQ", len(shape), *reversed(shape), code, offset)
        size, phase = math.prod(shape) * block_bytes // 256, 1009 * number * block_bytes
        pieces += [
            (kind, offset + at, min(PIECE_BYTES, size - at), phase + at)
            for at in range(0, size, PIECE_BYTES)
        ]
        offset += size + -size % ALIGNMENT
        pattern(kind)  # before the threads, which would each make it
    header += bytes(-len(header) % ALIGNMENT)
    with path.open("xb", buffering=0) as file, ThreadPoolExecutor(8) as pool:
        file.write(header)
        file.truncate(len(header) + offset)
        jobs = [
            pool.submit(fill, file.fileno(), kind, len(header) + start, size, phase)
            for kind, start, size, phase in pieces
        ]
        for job in jobs:
            job.result()


def write_model(path: Path, shape: str, mix: str, blocks: int | None = None) -> None:
    """The path exists only once the file is whole."""
    model = SHAPES[shape]
    blocks = blocks or model.blocks
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        write(draft, settings(model, blocks), list(tensors(model, mix, blocks)))
        draft.rename(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("mix", choices=("bf16", "q4_k_m"))
    parser.add_argument("path", type=Path, help="a file that does not exist yet")
    parser.add_argument("--blocks", type=int, help="fewer than the model has")
    args = parser.parse_args()
    if args.blocks is not None and args.blocks < 1:
        parser.error("--blocks must be at least 1")
    if args.path.exists():
        parser.error(f"{args.path} exists already")
    try:
        write_model(args.path, args.shape, args.mix, args.blocks)
    except OSError as error:
        parser.exit(1, f"error: {args.path}: {error.strerror}\n")


if __name__ == "__main__":
    main()
