"""A layer with int4 weights and a kernel of your own, on PyTorch's tensors and in its CUDA graph."""

import torch

import lathe
import lathe.torch

SOFT_CAP = """
#include <cuda_bf16.h>

extern "C" __global__ void soft_cap(__nv_bfloat16 *x, float cap) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    x[i] = cap * tanhf(float(x[i]) / cap);
}
"""

torch.set_grad_enabled(False)
dense = torch.nn.Linear(1024, 4096, device="cuda", dtype=torch.bfloat16)
rounded = lathe.torch.Linear.from_linear(dense, quantise="int4")
soft_cap = lathe.Kernel(SOFT_CAP)
x = torch.randn(4, 1024, device="cuda", dtype=torch.bfloat16)


def step() -> torch.Tensor:
    y = rounded(x)
    soft_cap(y, 2.0)  # a thread for each element, on PyTorch's current stream
    return y


def report(how: str, y: torch.Tensor) -> None:
    exact = 2 * torch.tanh(dense(x) / 2)
    print(f"{how}: {(y - exact).norm() / exact.norm():.1%} from the dense result")


report("eager", step())  # the first call rounds the weights and makes the plan

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = step()
x.normal_()
graph.replay()
report("replayed", y)
