"""Times and checks the peers of experts_peers.py on the cases that Lathe has run."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import torch
from figures import Case
from figures.tables import grouped
from quantised_peers import BF16, CACHES_TO_FILL, GROUP, random_scales
from quantised_timing import GRAPH_US, MOST_CALLS, MOST_ERROR, REFUSALS, or_missing
from torch.nn.functional import silu
from torch_timing import time_calls

E2M1_SIZES = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
MOST_COPIES = 64


@dataclass
class Candidate:
    """One way to run a step. A call takes the number of a copy, which picks weights and routing."""

    call: Callable[[int], torch.Tensor]
    copies: int
    expected: torch.Tensor  # of the last copy, in f32


# A peer's time is the sum over its steps of the fastest candidate.
Steps = list[list[Candidate]]


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=BF16, device="cuda")


def copies_to_fill(caches: int, size: float) -> int:
    cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    return min(math.ceil(caches * cache_bytes / size), MOST_COPIES)


def draw_routings(case: Case) -> list[torch.Tensor]:
    """Choices of [tokens, top_k]. Those that leave most of a bank unread need to be many."""
    count = 48 if case["m"] * case["top_k"] < case["experts"] else 6
    logits = torch.rand(count, case["m"], case["experts"], device="cuda")
    return list(logits.topk(case["top_k"]).indices.int())


def counts_of(choices: torch.Tensor, experts: int) -> torch.Tensor:
    return choices.flatten().bincount(minlength=experts)


def grouped_product(rows: torch.Tensor, counts: torch.Tensor, bank: torch.Tensor) -> torch.Tensor:
    """In f32, of rows that are sorted by expert."""
    groups = zip(rows.float().split(counts.tolist()), bank, strict=True)
    return torch.cat([some @ matrix.float().T for some, matrix in groups if len(some)])


def swiglu(both: torch.Tensor) -> torch.Tensor:
    gate, up = both.chunk(2, dim=1)
    return silu(gate) * up


class Peer:
    """Made for cases that have the same weights."""

    name: str
    library, version = "PyTorch", str(torch.__version__)

    def __init__(self, case: Case) -> None:
        pass

    def steps(self, case: Case) -> Steps:
        raise NotImplementedError


class Bmm(Peer):
    name = "torch.bmm"

    def steps(self, case: Case) -> Steps:
        count, m, n, k = (case[size] for size in ("products", "m", "n", "k"))
        a, copies = random(count, m, k), copies_to_fill(CACHES_TO_FILL, 2 * count * n * k)
        as_kn = case["b_layout"] == "kn"
        b = random(copies, count, k, n) if as_kn else random(copies, count, n, k).mT
        return [[Candidate(lambda copy: torch.bmm(a, b[copy]), copies, a.float() @ b[-1].float())]]


class GroupedMm(Peer):
    """Two grouped matmuls on sorted rows, with SwiGLU between them."""

    name = "torch._grouped_mm"

    def __init__(self, case: Case) -> None:
        experts, width, inner = case["experts"], case["width"], case["inner"]
        banks = copies_to_fill(4 * CACHES_TO_FILL, 6 * experts * width * inner)
        self.up = random(banks, experts, 2 * inner, width).mul_(width**-0.5)
        self.down = random(banks, experts, width, inner).mul_(inner**-0.5)

    def steps(self, case: Case) -> Steps:
        counts = [counts_of(choices, case["experts"]) for choices in draw_routings(case)]
        ends = [each.cumsum(0).int() for each in counts]
        rows = random(case["m"] * case["top_k"], case["width"])

        def call(copy: int) -> torch.Tensor:
            up, down = self.up[copy % len(self.up)], self.down[copy % len(self.up)]
            hidden = swiglu(torch._grouped_mm(rows, up.mT, ends[copy]))
            return torch._grouped_mm(hidden, down.mT, ends[copy])

        last = (len(counts) - 1) % len(self.up)
        hidden = swiglu(grouped_product(rows, counts[-1], self.up[last]))
        return [
            [Candidate(call, len(counts), grouped_product(hidden, counts[-1], self.down[last]))]
        ]


class HummingBank:
    """Random matrices of [n, k], in equal copies. `values` has them in f32."""

    def __init__(self, weights: str, experts: int, n: int, k: int) -> None:
        from humming.layer import HummingLayer

        codes = torch.randint(16, (experts, n, k), dtype=torch.uint8, device="cuda")
        packed = codes[..., 0::2] | codes[..., 1::2] << 4
        form: dict[str, str | int]
        if weights == "int4":
            form, packed = {"dtype": "int4", "group_size": GROUP}, packed.view(torch.int32)
            scales = (random_scales(experts * n, k // GROUP) / 8).to(BF16).view(experts, n, -1)
            self.values = (codes.float() - 8) * scales.float().repeat_interleave(GROUP, 2)
        else:
            form = {"quant_method": "mxfp4"}
            scales = torch.randint(
                124, 126, (experts, n, k // 32), dtype=torch.uint8, device="cuda"
            )
            meanings = torch.tensor(E2M1_SIZES + [-size for size in E2M1_SIZES], device="cuda")
            powers = (scales.float() - 127).exp2()
            self.values = meanings[codes.int()] * powers.repeat_interleave(32, 2)
        self.layers = []
        for _ in range(min(copies_to_fill(4 * CACHES_TO_FILL, codes.numel() / 2), 6)):
            with torch.device("cuda"):
                layer = HummingLayer(n, k, dict(form), num_experts=experts, torch_dtype=BF16)
            layer.load_from_tensors({"weight": packed, "weight_scale": scales})
            layer.transform()
            self.layers.append(layer)

    def candidates(self, x: torch.Tensor, routings: list[torch.Tensor]) -> list[Candidate]:
        """`x` has a row for each token or for each choice. One form gathers the rows itself, and the
        other takes them sorted. Each has its own heuristics, with and without dependent launch."""
        from humming.testing.data import generate_moe_tensors
        from humming.tune import get_heuristics_config

        experts, pairs, config = (
            len(self.values),
            routings[0].numel(),
            self.layers[0].humming_config,
        )
        order, repeats = routings[-1].flatten().argsort(stable=True), pairs // len(x)
        rows = x[order // repeats]
        expected = grouped_product(rows, counts_of(routings[-1], experts), self.values)

        def call(operands: list[dict], options: dict, copy: int) -> torch.Tensor:
            return self.layers[copy % len(self.layers)](**operands[copy], **options)

        made = []
        for form in ("indexed", "grouped_contiguous"):
            settings = get_heuristics_config(config, shape_m=pairs, gemm_type=form)
            tables = (
                generate_moe_tensors(choices, experts, form, settings["block_shape"][0])[1:]
                for choices in routings
            )
            names = ("expert_layout", "sorted_ids", "expert_ids", "num_tokens_padded")
            gathers = form == "indexed"
            inputs = {"inputs": x, "top_k": repeats} if gathers else {"inputs": rows}
            operands = [dict(zip(names, each, strict=True)) | inputs for each in tables]
            wanted = expected[order.argsort()] if gathers else expected
            for dependent in (True, False):
                options = {"compute_config": {"gemm_type": form}}
                options["tuning_config"] = settings | {"use_pdl": dependent}
                made.append(Candidate(partial(call, operands, options), len(routings), wanted))
        return made


class Humming(Peer):
    """Its two matmuls alone, without the activation between them."""

    name = library = "Humming"

    def __init__(self, case: Case) -> None:
        import humming

        self.version = humming.__version__
        bank = partial(HummingBank, case["weights"], case["experts"])
        self.up = bank(2 * case["inner"], case["width"])
        self.down = bank(case["width"], case["inner"])

    def steps(self, case: Case) -> Steps:
        routings = draw_routings(case)
        return [
            self.up.candidates(random(case["m"], case["width"]), routings),
            self.down.candidates(random(case["m"] * case["top_k"], case["inner"]), routings),
        ]


def time_candidate(candidate: Candidate, case: Case, seconds: float) -> tuple[float, float]:
    calls = min(1 + int(GRAPH_US / case["device_us"]), MOST_CALLS)
    us, result = time_calls(candidate.call, candidate.copies, calls, seconds)
    error = float((result - candidate.expected).norm() / candidate.expected.norm())
    if not error <= MOST_ERROR:
        raise ValueError(f"its result is wrong, by {error:.3g} of its size")
    return us, error


def time_step(step: list[Candidate], case: Case, seconds: float) -> tuple[float, float]:
    """The fastest candidate that runs and is right."""
    timed, failures = [], []
    for candidate in step:
        try:
            timed.append(time_candidate(candidate, case, seconds / len(step)))
        except REFUSALS as failure:
            failures.append(failure)
    if not timed:
        raise failures[0]
    return min(timed)


def time_peer(peer: Peer, steps: Steps, case: Case, seconds: float) -> Case:
    best = [time_step(step, case, seconds) for step in steps]
    times, errors = zip(*best, strict=True)
    figures = {"device_us": sum(times), "steps_us": times, "error": max(errors)}
    release = {"name": peer.name, "library": peer.library, "version": peer.version}
    return release | figures | {"speedup": sum(times) / case["device_us"]}


def enter_peer(kind: type[Peer], cases: list[Case], seconds: float) -> None:
    peer, entered = None, []
    for case in cases:
        with or_missing(kind.name, case):
            peer = peer or kind(case)
            entered.append((peer, peer.steps(case), case))
    if kind is Humming:
        # Its first calls compile, side by side. What fails here fails again when it is timed.
        with ThreadPoolExecutor() as pool:
            for candidate in (each for _, steps, _ in entered for step in steps for each in step):
                pool.submit(candidate.call, 0)
    for peer, steps, case in entered:
        with or_missing(kind.name, case):
            timed = time_peer(peer, steps, case, seconds)
            case |= {"peer": timed, "peers": [timed], "speedup": timed["speedup"]}


def add_peers(cases: list[Case], seconds: float) -> None:
    """A peer that is not installed, refuses a case or is wrong goes into its `missing`."""
    torch.manual_seed(0)
    for case in cases:
        case["missing"] = {}
    alike = grouped(cases, lambda c: tuple(map(c.get, ("weights", "experts", "width", "inner"))))
    for (weights, experts, *_), some in alike.items():
        kind = Bmm if not experts else GroupedMm if weights == "bf16" else Humming
        enter_peer(kind, some, seconds)
