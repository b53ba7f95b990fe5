"""Runs a Lathe matmul plan on PyTorch's own tensors and streams, through ctypes.

python3 examples/pytorch_interop.py build/liblathe.so
"""

import ctypes
import sys
from ctypes import byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p

import torch

M, N, K = 16, 4096, 2816
LATHE_BF16 = 3


# An options struct starts with its size, so a binding declares only the first fields it needs.
class WrapDesc(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("handle", c_void_p), ("size", c_size_t))


class MatmulDesc(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_int64) for name in "mnk"),
        ("dtype", c_int),
        ("out_dtype", c_int),
    )


class MatmulArgs(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), *((name, c_void_p) for name in "abc"))


def options(kind: type[ctypes.Structure], **fields: object) -> object:
    return byref(kind(struct_size=ctypes.sizeof(kind), **fields))


class Lathe:
    """Calls the library, and releases what it made at the end."""

    def __init__(self, path: str) -> None:
        self.library = ctypes.CDLL(path)
        self.library.lathe_last_error.restype = c_char_p
        self.made: list[tuple[str, c_void_p]] = []

    def call(self, function: str, *args: object) -> None:
        if self.library[f"lathe_{function}"](*args) != 0:
            raise RuntimeError(self.library.lathe_last_error().decode())

    def make(self, noun: str, verb: str, *args: object) -> c_void_p:
        handle = c_void_p()
        self.call(f"{noun}_{verb}", *args, byref(handle))
        self.made.append((noun, handle))
        return handle

    def release_all(self) -> None:
        while self.made:
            noun, handle = self.made.pop()
            self.library[f"lathe_{noun}_release"](handle)


def main(library_path: str) -> None:
    x = torch.randn(M, K, dtype=torch.bfloat16, device="cuda:0")
    weight = torch.randn(N, K, dtype=torch.bfloat16, device="cuda:0") / K**0.5
    y = torch.zeros(M, N, dtype=torch.bfloat16, device="cuda:0")

    lathe = Lathe(library_path)
    device = lathe.make("device", "open", b"cuda:0")
    desc = options(MatmulDesc, m=M, n=N, k=K, dtype=LATHE_BF16)
    plan = lathe.make("matmul", "create", device, desc)
    a, b, c = (
        lathe.make("buffer", "wrap", device, options(WrapDesc, handle=t.data_ptr(), size=t.nbytes))
        for t in (x, weight, y)
    )
    torch.cuda.synchronize()  # Lathe does not know that PyTorch may still be writing the weights
    lathe.call("buffer_freeze", b)

    def wrap(stream: torch.cuda.Stream) -> c_void_p:
        return lathe.make("stream", "wrap", device, options(WrapDesc, handle=stream.cuda_stream))

    def linear(stream: c_void_p) -> None:
        args = options(MatmulArgs, a=a, b=b, c=c)
        lathe.call("matmul_run", plan, stream, args, c_float(1), c_float(0))

    def compare(how: str) -> None:
        expected = torch.nn.functional.linear(x, weight)
        torch.testing.assert_close(y, expected, rtol=0.02, atol=0.02)
        print(f"{how}: agrees with torch.nn.functional.linear")

    linear(wrap(torch.cuda.current_stream()))
    compare("on PyTorch's stream")

    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    wrapped_side = wrap(side)
    with torch.cuda.graph(graph, stream=side):
        x.neg_()
        linear(wrapped_side)
    lathe.release_all()  # the graph keeps what it uses alive
    for _ in range(3):
        x.normal_()
        graph.replay()
        compare("under torch.cuda.graph")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
