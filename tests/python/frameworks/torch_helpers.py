"""lathe.torch is tested on the GPU in bfloat16. Without one it copies, and works in float32."""

from helpers import need, on_cuda

torch = need("torch")

PLACE = {"device": "cuda", "dtype": torch.bfloat16} if on_cuda() else {"dtype": torch.float32}
ROUNDING = 0.02 if on_cuda() else 1e-4


def randn(*shape):
    return torch.randn(shape, **PLACE)


def error_of(got, wanted):
    assert (got.shape, got.dtype, got.device) == (wanted.shape, wanted.dtype, wanted.device)
    return ((got.float() - wanted.float()).norm() / wanted.float().norm()).item()


def compiled(function):
    """It fails at a graph break."""
    torch._dynamo.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager")


def graphed(function):
    """Captures it, after one plain call. Each call of the result replays it."""
    function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function()

    def replay():
        graph.replay()
        return result

    return replay
