"""The jobs of `make test-gpu`: which tests run on which device, in what shards and under what."""

import ctypes
import importlib.machinery
import importlib.util
import itertools
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import machine
from machine import ROOT, Device
from portable import MANIFEST

BUILD = ROOT / "build"
LATHE_BACKEND_CUDA = 1
SIDE_BY_SIDE, RACECHECK, ALONE = range(3)

# The long tests: about how many seconds each takes on a full machine with an H100, which only
# orders them, and how many shards to make. Opening a device takes seconds there, so a test that
# starts many commands is long however little they do.
LONG_TESTS = {
    "weights/conformance": (750, 10),
    "matmul/prefill": (260, 6),
    "matmul/batch": (210, 6),
    "matmul/hopper": (155, 5),  # with four, one shard gets most of the large paths
    "matmul/decode": (145, 4),
    "matmul/ampere": (100, 4),
    "matmul/modes": (120, 3),
    "matmul/norm": (35, 1),
    "experts/conformance": (120, 3),
    "experts/plans": (20, 1),
    "attention/ragged": (70, 2),
    "attention/prefill": (70, 2),
    "attention/decode": (40, 1),
    "attention/steps": (12, 1),
    "attention/plans": (20, 1),
    "bench/commands": (70, 1),
    "examples/pages": (65, 1),
    "programs/commands": (60, 1),
    "compat/interface": (50, 1),
    "matmul/large": (45, 1),
    "bench/weights": (45, 1),
    "matmul/tuner": (42, 1),
    "cli/matmul": (39, 1),
    "cli/quantised": (35, 1),
    "matmul/chains": (31, 1),
    "cli/devices": (30, 1),
    "examples/llama": (90, 1),
    "matmul/plans": (29, 1),
    "comm/failures": (29, 1),
    "comm/collectives": (29, 1),
    "core/pool_growth": (70, 1),
    "programs/language": (28, 1),
    "devices/copies": (25, 1),
    "trace/command": (20, 1),
    "weights/hopper": (25, 1),
    "compat/stored": (20, 1),
    "reliability/endurance": (17, 1),
    "devices/model_threads": (15, 1),
    "devices/graphs": (15, 1),
    "reliability/host": (14, 1),
    "reliability/process": (14, 1),
    "measure/measure": (13, 1),
    "weights/formats": (11, 1),
}
SHORT_TEST = (7, 1)
CUDA_ONLY = ("matmul/hopper", "matmul/ampere", "weights/hopper")

# The files of tests/python, with their seconds.
PYTHON_TESTS = {"arrays": 5, "kernels": 7, "operators": 15}
PYTHON_TESTS_ON_CUDA = {
    "process": 20,
    "frameworks/exchange": 25,
    "frameworks/torch": 45,
    "frameworks/accelerate": 45,
    "frameworks/experts": 40,
}

# Each tool's options, and a rough cost of a job. The tests provoke driver errors on purpose.
SANITIZERS = {
    "racecheck": ([], 45),
    "memcheck": (["--report-api-errors", "no"], 15),
    "synccheck": (["--num-cuda-barriers", "256"], 10),
}
DENSE_TESTS = ("matmul/decode", "matmul/batch", "matmul/chains", "matmul/prefill")
QUANTISED_TESTS = ("weights/conformance",)
GROUPED_TESTS = ("matmul/modes",)
SANITIZED_BY_KERNEL = DENSE_TESTS + QUANTISED_TESTS + GROUPED_TESTS
# The only tests that have a problem for a kernel. One that is not named here gets them all.
TESTS_OF_KERNEL = {
    "hopper-decode": ("matmul/decode", "matmul/batch", "matmul/chains", "matmul/norm"),
    "hopper-fp8": QUANTISED_TESTS,
    "hopper-quant-groups": GROUPED_TESTS,
    "hopper-quant-decode": (*QUANTISED_TESTS, *GROUPED_TESTS, "matmul/norm"),
    "cuda-general": DENSE_TESTS + GROUPED_TESTS,
    "cuda-packed-fma": QUANTISED_TESTS + GROUPED_TESTS,
}
TESTS_OF_ATTENTION_KERNEL = {
    "mma-decode": ("attention/decode",),
    "hopper-prefill": ("attention/ragged", "attention/prefill"),
    "mma-prefill": ("attention/ragged",),
    "cuda-attention": ("attention/decode",),
}
# These choose their own kernels.
SANITIZED_WHOLE = (
    "matmul/hopper",
    "matmul/ampere",
    "weights/hopper",
    "weights/formats",
    "rows/norm",
    "rows/sampler",
    "experts/conformance",
)


@dataclass
class Job:
    name: str
    command: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    cost: float = 0
    alone: bool = False
    skip_reason: str = ""

    @property
    def phase(self) -> int:
        """racecheck keeps the GPU busy, and would slow the many jobs that only visit it."""
        return ALONE if self.alone else RACECHECK if " racecheck" in self.name else SIDE_BY_SIDE

    def shards(self, count: int) -> Iterator["Job"]:
        if count == 1:
            yield self
            return
        for shard in range(1, count + 1):
            variables = self.variables | {"LATHE_TEST_SHARD": f"{shard}/{count}"}
            name = f"{self.name} {shard}/{count}"
            yield replace(self, name=name, variables=variables, cost=self.cost / count)


def own_cuda_kernels() -> list[str]:
    name_of = ctypes.CDLL(str(BUILD / "liblathe.so")).lathe_matmul_kernel_name
    name_of.argtypes, name_of.restype = (ctypes.c_int, ctypes.c_size_t), ctypes.c_char_p
    names = itertools.takewhile(bool, (name_of(LATHE_BACKEND_CUDA, i) for i in itertools.count()))
    return [name.decode() for name in names if not name.startswith(b"cublaslt")]


def sanitizer_jobs(programs: dict[str, str], selector: str) -> Iterator[Job]:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    path = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    for tool, (options, cost) in SANITIZERS.items():
        tiny = {"LATHE_DEVICE": selector, "LATHE_TEST_SCALE": "tiny"}
        tiny |= {} if tool == "memcheck" else {"LATHE_TEST_PATHS": "1"}
        if not path:
            yield Job(f"{selector} {tool}", [], skip_reason="compute-sanitizer was not found")
            continue
        sanitizer = [path, "--tool", tool, "--error-exitcode", "99", *options]
        matmuls = {it: TESTS_OF_KERNEL.get(it, SANITIZED_BY_KERNEL) for it in own_cuda_kernels()}
        for kernel, tests in (matmuls | TESTS_OF_ATTENTION_KERNEL).items():
            for test in tests:
                name, pinned = f"{selector} {tool} {test} {kernel}", {"LATHE_TEST_KERNEL": kernel}
                yield Job(name, [*sanitizer, programs[test]], tiny | pinned, cost)
        for test in SANITIZED_WHOLE:
            shards = LONG_TESTS.get(test, SHORT_TEST)[1]
            name, command = f"{selector} {tool} {test}", [*sanitizer, programs[test]]
            yield from Job(name, command, tiny, 1.5 * cost * shards).shards(shards)


def python_jobs(selector: str, is_cuda: bool) -> Iterator[Job]:
    """They run in this interpreter, with whichever of PyTorch, CuPy and JAX it has."""
    lacking = [name for name in ("pytest", "numpy") if not importlib.util.find_spec(name)]
    reason = f"{sys.executable} has no {lacking[0]}" if lacking else ""
    if not (BUILD / f"python/lathe/_native{importlib.machinery.EXTENSION_SUFFIXES[0]}").exists():
        python = "python{}.{}".format(*sys.version_info)
        reason = f"the package was not built for this Python; give make PYTHON={python}"
    for name, cost in (PYTHON_TESTS | (PYTHON_TESTS_ON_CUDA if is_cuda else {})).items():
        path = ROOT / "tests/python" / re.sub(r"\w+$", r"test_\g<0>.py", name)
        command = [sys.executable, "-m", "pytest", "--cases", str(path)]
        variables = {
            "LATHE_DEVICE": selector,
            "OMP_NUM_THREADS": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        yield Job(f"{selector} python/{name}", command, variables, cost, skip_reason=reason)


def plan_jobs(devices: list[Device]) -> list[Job]:
    tests = json.loads((ROOT / MANIFEST).read_text())["tests"]
    programs = {test["name"]: str(BUILD / test["program"]) for test in tests}
    if unknown := {*LONG_TESTS, *SANITIZED_BY_KERNEL, *SANITIZED_WHOLE} - programs.keys():
        sys.exit(f"error: {__file__} names tests that do not exist: {', '.join(sorted(unknown))}")
    jobs: list[Job] = []
    for device in devices:
        selector, is_cuda = device["selector"], device["backend"] == "cuda"
        for test in tests:
            name = test["name"]
            cost, shards = LONG_TESTS.get(name, SHORT_TEST)
            if name in CUDA_ONLY and not is_cuda:
                cost, shards = SHORT_TEST
            elif not machine.is_gpu(device):
                shards = 1  # there is too little work to share out
            elif not is_cuda and shards > 1:
                cost, shards = cost // 2, -(-shards // 2)  # OpenCL has half as many kernels
            variables = {"LATHE_DEVICE": selector}
            job = Job(f"{selector} {name}", [programs[name]], variables, cost, test["alone"])
            jobs += job.shards(shards)
        jobs += python_jobs(selector, is_cuda)
        if is_cuda:
            jobs += sanitizer_jobs(programs, selector)
    return sorted(jobs, key=lambda job: (job.phase, -job.cost))
