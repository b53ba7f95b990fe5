"""Times and checks the peers of quantised.py on the cases that Lathe has run."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import torch
from figures import Case
from figures.quantised_tables import matmul_us
from quantised_peers import PEERS, Peer
from torch_timing import time_calls

GRAPH_US, MOST_CALLS = 1000, 256  # a graph is long enough that its launch does not count
MOST_ERROR = 0.01  # over the whole result; a right one in bf16 is off by under half of this
REFUSALS = (ImportError, RuntimeError, ValueError, AssertionError)


def load(names: set[str]) -> None:
    for name in names:
        with suppress(*REFUSALS):  # it fails again when it is entered, and is told then
            PEERS[name].load()


def compile_side_by_side(work: list[tuple[Peer, int]]) -> None:
    """Takes each peer with an M. What fails here fails again when it is timed, and is told then."""
    with ThreadPoolExecutor() as pool:
        for peer, m in work:
            pool.submit(peer.compile, m)


def time_peer(peer: Peer, case: Case, seconds: float) -> Case:
    product = peer.product(case["m"])
    expected = product.activations @ peer.weights.T
    calls = min(1 + int(GRAPH_US / case["device_us"]), MOST_CALLS)
    timed = []
    for multiply in product.candidates:
        us, result = time_calls(multiply, peer.copies, calls, seconds)
        error = float((result - expected).norm() / expected.norm())
        if not error <= MOST_ERROR:
            raise ValueError(f"its result is wrong, by {error:.3g} of its size")
        timed.append((us, error))
    us, error = min(timed)
    figures = {"device_us": us, "speedup": us / matmul_us(case), "error": error}
    return {"name": peer.name, "library": peer.library, "version": peer.version} | figures


@contextmanager
def or_missing(name: str, case: Case) -> Iterator[None]:
    """Notes why a peer has no time: it is not installed, refuses the shape, or is wrong."""
    try:
        yield
    except REFUSALS as error:
        case["missing"][name] = re.split(r"\.\s|\n", str(error))[0] or repr(error)


def enter_peer(kind: type[Peer], cases: list[Case], seconds: float) -> None:
    made: dict[tuple[int, int], Peer] = {}
    entered = []
    for case in cases:
        shape = case["n"], case["k"]
        with or_missing(kind.name, case):
            made[shape] = made.get(shape) or kind(*shape)
            entered.append((made[shape], case))
    compile_side_by_side([(peer, case["m"]) for peer, case in entered])
    for peer, case in entered:
        with or_missing(kind.name, case):
            case["peers"].append(time_peer(peer, case, seconds))


def add_peers(names: tuple[str, ...], cases: list[Case], seconds: float) -> None:
    """The fastest for each case becomes its `peer`."""
    torch.manual_seed(0)
    for case in cases:
        case |= {"peers": [], "missing": {}}
    for name in names:
        enter_peer(PEERS[name], cases, seconds)
    for case in cases:
        case["peer"] = min(case["peers"], key=lambda peer: peer["device_us"], default=None)
        case["speedup"] = case["peer"] and case["peer"]["speedup"]
