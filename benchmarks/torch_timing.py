"""Times work in PyTorch as `lathe bench` does: by replaying a CUDA graph of many calls."""

import statistics
import time
from collections.abc import Callable

import torch

LEAST_ROUNDS = 3


def capture(work: Callable[[], None], stream: torch.cuda.Stream) -> torch.cuda.CUDAGraph:
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()  # libraries set themselves up on a stream's first call
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    # Relaxed, because a tensor made in the capture has no address for Lathe to wrap before it.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="relaxed"):
        work()
    return graph


def time_in_turns(graphs: list[torch.cuda.CUDAGraph], seconds: float) -> list[float]:
    """The median microseconds of a replay of each. A third of the time warms the device up, and
    afterwards it never waits for the host."""
    warm_until, warm_rounds = time.monotonic() + seconds / 3, 0
    while time.monotonic() < warm_until:
        for graph in graphs:
            graph.replay()
        torch.cuda.synchronize()
        warm_rounds += 1
    spans: list[list[tuple[torch.cuda.Event, torch.cuda.Event]]] = [[] for _ in graphs]
    for turn in range(max(2 * warm_rounds, LEAST_ROUNDS)):
        for index in sorted(range(len(graphs)), reverse=turn % 2 == 1):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            graphs[index].replay()
            end.record()
            spans[index].append((start, end))
    torch.cuda.synchronize()
    return [1000 * statistics.median(a.elapsed_time(b) for a, b in each) for each in spans]


def time_calls(
    call: Callable[[int], torch.Tensor], copies: int, calls: int, seconds: float
) -> tuple[float, torch.Tensor]:
    """Microseconds a call, and what the last call of the last replay wrote."""
    *others, last = list(range(copies)) * -(-calls // copies)
    results = []

    def work() -> None:
        for copy in others:
            call(copy)
        results.append(call(last))

    graph = capture(work, torch.cuda.Stream())
    results[-1].fill_(torch.nan)
    return time_in_turns([graph], seconds)[0] / (len(others) + 1), results[-1].float()
