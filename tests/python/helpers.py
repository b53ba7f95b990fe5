import contextlib
import functools
import importlib.util
import io
import json
import re
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import lathe

ROOT = Path(__file__).resolve().parents[2]

SOURCE = """
#include <lathe/kernel.h>

LATHE_KERNEL void scale(LATHE_GLOBAL float *x, float factor) {
    x[lathe_global_id(0)] *= factor;
}

LATHE_KERNEL void add(LATHE_GLOBAL float *to, const LATHE_GLOBAL float *from) {
    to[lathe_global_id(0)] += from[lathe_global_id(0)];
}

// Takes time in proportion to `rounds`, and then sets x[0].
LATHE_KERNEL void dawdle(LATHE_GLOBAL float *x, int64_t rounds, float value) {
    float sum = value;
    for (int64_t i = 0; i < rounds; i++)
        sum = sum * 0.5f + 1;
    x[0] = sum == 12345 ? 0 : value;
}
"""


@functools.cache
def program():
    return lathe.Program(SOURCE)


def on_cuda():
    return lathe.Device().info.backend == "cuda"


def need_cuda():
    if not on_cuda():
        pytest.skip("it needs a CUDA device", allow_module_level=True)


def need_feature(feature):
    if feature not in lathe.Device().features:
        pytest.skip(f"the device lacks {feature}")


def on_gpu():
    return lathe.Device().info.kind == "gpu"


def rounds_for(seconds):
    """For `dawdle`, roughly."""
    return int(seconds * (2e8 if on_gpu() else 4e8))


def need(package):
    if not importlib.util.find_spec(package):
        pytest.skip(f"the Python package {package} is not installed", allow_module_level=True)
    return importlib.import_module(package)


def assert_close(got, wanted, tolerance=1e-4):
    assert tuple(got.shape) == tuple(wanted.shape)
    np.testing.assert_allclose(np.asarray(got), wanted, rtol=tolerance, atol=tolerance)


def silu(x):
    return x / (1 + np.exp(-x))


def save_safetensors(path, tensors):
    kinds = {"float32": "F32", "float16": "F16", "int32": "I32", "uint16": "BF16"}
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, each in tensors.items():
        start, end = end, end + each.nbytes
        entry = {"dtype": kinds[each.dtype.name], "shape": each.shape}
        header[name] = {**entry, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    data = b"".join(each.tobytes() for each in tensors.values())
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def examples_in(page, *, with_cuda):
    """A page's blocks of Python. Some say that they need CUDA."""
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / page).read_text())
    chosen = [block for block in blocks if block.startswith("# Needs CUDA") == with_cuda]
    assert chosen
    return [pytest.param(block, id=f"{page}-{blocks.index(block)}") for block in chosen]


def check_example(code):
    """Each print has its output in a comment."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, {})  # noqa: S102
    assert output.getvalue().splitlines() == re.findall(r"print\(.*\)  # (.*)", code)


def python_command(code):
    prelude = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(code)]


def run_python(code):
    """It must end well and in silence. Gives its output."""
    done = subprocess.run(
        python_command(code), check=False, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
