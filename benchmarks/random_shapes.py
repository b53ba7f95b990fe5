"""Prints a table of random matmul shapes for `lathe bench --shapes`. Each seed gives another draw.

A case is named KIND-NUMBER. Three of the kinds are those where a library most easily loses.
"""

import argparse
import math
from collections.abc import Callable
from random import Random

Shape = tuple[int, int, int]
MOST_M = 4096
MOST_WORK = 4 * 10**11  # M×N×K: about a millisecond on an H100

# The width, the MLP's inner size, the queries' and the keys' sizes, and the vocabulary.
MODELS = {
    "SmolLM2-135M": (576, 1536, 576, 192, 49152),
    "GPT-2": (768, 3072, 768, 768, 50257),
    "Qwen2.5-0.5B": (896, 4864, 896, 128, 151936),
    "Qwen2.5-1.5B": (1536, 8960, 1536, 256, 151936),
    "Llama-3.2-1B": (2048, 8192, 2048, 512, 128256),
    "Llama-3.2-3B": (3072, 8192, 3072, 1024, 128256),
    "Gemma-2-9B": (3584, 14336, 4096, 2048, 256000),
    "Qwen2.5-7B": (3584, 18944, 3584, 512, 152064),
    "Llama-2-7B": (4096, 11008, 4096, 4096, 32000),
    "Llama-3-8B": (4096, 14336, 4096, 1024, 128256),
    "Llama-2-13B": (5120, 13824, 5120, 5120, 32000),
    "Qwen2.5-32B": (5120, 27648, 5120, 1024, 152064),
    "Llama-3-70B": (8192, 28672, 8192, 1024, 128256),
}


def size(random: Random, least: int, most: int, multiple: int = 1) -> int:
    """Every doubling of the range is as likely as any other."""
    low, high = math.ceil(least / multiple), most // multiple
    return multiple * min(int(low * ((high + 1) / low) ** random.random()), high)


def model(random: Random) -> Shape:
    width, inner, queries, keys, vocabulary = random.choice(list(MODELS.values()))
    outputs = (queries, keys, queries + 2 * keys, inner, 2 * inner, vocabulary)
    layers = [(n, width) for n in outputs] + [(width, queries), (width, inner)]
    return size(random, 1, MOST_M), *random.choice(layers)


def arbitrary(random: Random) -> Shape:
    n, k = (size(random, 256, most, random.choice((8, 64))) for most in (32768, 16384))
    return size(random, 1, MOST_M), n, k


def narrow(random: Random) -> Shape:
    n = size(random, 256, 1536, random.choice((8, 64, 128)))
    return size(random, 16, 1300), n, size(random, 12288, 32768, random.choice((64, 1024)))


def unaligned(random: Random) -> Shape:
    """Rows of A and B, and mostly of C too, are no multiple of 16 bytes."""
    k = size(random, 512, 16384, 8) + random.randint(1, 7)
    return size(random, 1, 64), size(random, 512, 16384, random.choice((1, 1, 64))), k


def thousand(random: Random) -> Shape:
    n, k = size(random, 2048, 8192, 128), size(random, 8192, 28672, 256)
    return random.randint(700, 1300), n, k


KINDS: dict[Callable[[Random], Shape], int] = {
    model: 45,
    arbitrary: 30,
    narrow: 25,
    unaligned: 25,
    thousand: 25,
}


def draw(seed: int) -> dict[str, Shape]:
    random = Random(seed)
    shapes: dict[str, Shape] = {}
    for kind, count in KINDS.items():
        for number in range(1, count + 1):
            shape = kind(random)
            while math.prod(shape) > MOST_WORK or shape in shapes.values():
                shape = kind(random)
            shapes[f"{kind.__name__}-{number}"] = shape
    return shapes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    drawn = draw(parser.parse_args().seed)
    print("name,m,n,k")
    for name, sizes in drawn.items():
        print(name, *sizes, sep=",")
