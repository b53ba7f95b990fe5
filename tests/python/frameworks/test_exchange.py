"""PyTorch's, CuPy's and JAX's arrays on a CUDA device: no copies, and the rules for streams."""

import gc
import time
import weakref

import numpy as np
import pytest
from helpers import assert_close, need, need_cuda, program

import lathe

need_cuda()

SLOW = 5_000_000  # rounds of `dawdle`, for some tens of milliseconds


class Torch:
    def __init__(self):
        self.library = need("torch")
        self.from_dlpack = self.library.from_dlpack

    def put(self, host):
        return self.library.tensor(host, device="cuda")

    def get(self, array):
        return array.cpu().numpy()

    def address(self, array):
        return array.data_ptr()

    def side_stream(self):
        self.library.cuda.synchronize()
        return self.library.cuda.stream(self.library.cuda.Stream())

    def late(self, array, value):
        self.library.cuda._sleep(50_000_000)
        return array.fill_(value)


class CuPy:
    def __init__(self):
        self.library = need("cupy")
        self.from_dlpack, self.put = self.library.from_dlpack, self.library.asarray

    def get(self, array):
        return array.get()

    def address(self, array):
        return array.data.ptr

    def side_stream(self):
        self.library.cuda.Device().synchronize()
        return self.library.cuda.Stream(non_blocking=True)

    def late(self, array, value):
        source = """extern "C" __global__ void late(float *x, float value) {
            for (long long start = clock64(); clock64() - start < 50000000;) {}
            x[threadIdx.x] = value; }"""
        self.library.RawKernel(source, "late")((1,), (array.size,), (array, np.float32(value)))
        return array


class Jax:
    def __init__(self):
        self.library = need("jax")
        self.from_dlpack, self.put = self.library.numpy.from_dlpack, self.library.device_put
        self.get = np.asarray

    def address(self, array):
        return array.unsafe_buffer_pointer()


@pytest.fixture(params=[Torch, CuPy, Jax])
def library(request):
    return request.param()


@pytest.fixture(params=[Torch, CuPy])
def with_streams(request):
    return request.param()


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnlyInterface:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def test_arrays_come_in_and_go_out_with_no_copy(library, random):
    host = random(5, 8)
    theirs = library.put(host)
    ours = lathe.array(theirs)
    assert ours.buffer.native[0] == library.address(theirs)
    assert_close(ours, host)
    made = lathe.array(host)
    shared = library.from_dlpack(made)
    assert library.address(shared) == made.buffer.native[0]
    del made
    lathe.zeros((5, 8))
    assert_close(library.get(shared), host)


def test_matmul_gives_the_kind_that_it_was_given(library, random):
    a, b = random(3, 16), random(8, 16)
    given = library.put(a)
    for other in (library.put(b), b, lathe.array(b)):
        product = lathe.matmul(given, other)
        assert type(product) is type(given)
        assert_close(library.get(product), a @ b.T)
    assert lathe.matmul(library.put(a[:0]), library.put(b)).shape == (0, 8)


def test_strided_arrays_are_read_and_written(with_streams, random):
    a, b = random(3, 32), random(8, 16)
    wide = with_streams.put(a)
    product = lathe.matmul(wide[:, ::2], with_streams.put(b))
    assert_close(with_streams.get(product), a[:, ::2] @ b.T)
    program()["scale"](wide[:, 1::2], 2)
    a[:, 1::2] *= 2
    assert_close(with_streams.get(wide), a)


def test_negative_strides(random):
    cupy, host = need("cupy"), random(4, 6)
    assert_close(lathe.array(cupy.asarray(host)[::-1, ::-2]), host[::-1, ::-2])
    assert_close(cupy.from_dlpack(lathe.array(host)[::-1]).get(), host[::-1])


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_call_is_ordered_with_the_librarys_stream(with_streams, own_stream):
    x, stream = with_streams.put(np.zeros(1, "f")), lathe.Stream() if own_stream else None
    scale, dawdle = program()["scale"], program()["dawdle"]
    with with_streams.side_stream():
        scale(with_streams.late(x, 3), 2, stream=stream)
        assert with_streams.get(x) == 6
        dawdle(x, SLOW, 7, stream=stream)
        assert with_streams.get(x) == 7


def test_the_protocols_alone_order_streams(with_streams):
    x = with_streams.put(np.zeros(1, "f"))
    with with_streams.side_stream():
        assert lathe.array(OnlyDLPack(with_streams.late(x, 3))).numpy() == 3
        if isinstance(with_streams, CuPy):  # PyTorch's interface names no stream
            assert lathe.array(OnlyInterface(with_streams.late(x, 4))).numpy() == 4


def test_a_consumer_waits_for_lathe(library):
    x = lathe.zeros(1)
    program()["dawdle"](x, SLOW, 5)
    assert library.get(library.from_dlpack(x)) == 5


def test_the_array_interface_names_its_stream():
    cupy, x = need("cupy"), lathe.zeros(1)
    program()["dawdle"](x, SLOW, 5)
    shared = cupy.asarray(OnlyInterface(x))
    assert (shared.data.ptr, shared.get()) == (x.buffer.native[0], 5)


def test_memory_is_not_reused_under_a_consumer(with_streams):
    with with_streams.side_stream():
        with_streams.late(with_streams.from_dlpack(lathe.zeros(1)), 9)
        gc.collect()
        fresh = [lathe.zeros(1) for _ in range(4)]
    with with_streams.side_stream():
        assert [each.numpy() for each in fresh] == [0] * 4


def test_an_array_lives_while_the_device_uses_it():
    x = OnlyInterface(need("torch").zeros(1, device="cuda"))
    alive, stream = weakref.ref(x), lathe.Stream()
    program()["dawdle"](x, 10 * SLOW, 1, stream=stream)
    del x
    assert alive() is not None
    stream.synchronize()
    assert alive() is None


def test_arrays_launched_directly_live_until_the_device_has_done(with_streams):
    kernels, alive = program(), []
    dawdle, scale = kernels["dawdle"], kernels["scale"]
    first, *others = (with_streams.put(np.ones(4, np.float32)) for _ in range(150))
    scale(first, 1)
    dawdle(first, 10 * SLOW, 1)
    while others:
        alive.append(weakref.ref(others[-1]))
        scale(others.pop(), 2)
    assert all(each() is not None for each in alive)
    kernels.device.synchronize()
    assert all(each() is None for each in alive)


@pytest.mark.parametrize(("size", "most_held"), [(4, 128), (1 << 20, 8), (1 << 23, 1)])
def test_a_loop_of_launches_holds_few_arrays(with_streams, size, most_held):
    scale, host, alive = program()["scale"], np.ones(size, np.float32), []
    for _ in range(3 * most_held + 2):
        x = with_streams.put(host)
        view = x[-4:]
        alive.append(weakref.ref(view))
        scale(view, 2)
        assert with_streams.get(x[-1:]) == 2
    assert sum(each() is not None for each in alive) <= most_held


def test_a_large_array_goes_at_the_first_launch_after_its_own(with_streams):
    scale = program()["scale"]
    large, small = (with_streams.put(np.ones(size, np.float32)) for size in (1 << 23, 4))
    alive = weakref.ref(large)
    scale(large, 2)
    del large
    with_streams.get(small)
    scale(small, 2)
    assert alive() is None


def test_a_tensor_whose_storage_was_freed_is_refused():
    torch, scale = need("torch"), program()["scale"]
    kept, freed = torch.ones(4, device="cuda"), torch.ones(4, device="cuda")
    freed.untyped_storage().resize_(0)
    scale(kept, 2)
    with pytest.raises((ValueError, RuntimeError)):
        scale(freed, 2)
    assert kept.tolist() == [2] * 4


def test_direct_launches_follow_a_change_of_stream(with_streams):
    scale, x = program()["scale"], with_streams.put(np.ones(4, np.float32))
    scale(x, 2)
    with with_streams.side_stream():
        scale(with_streams.late(x, 3), 5)
        assert list(with_streams.get(x)) == [15] * 4


def test_jax_arrays_are_not_written(random):
    x = Jax().put(random(3, 8))
    with pytest.raises(ValueError, match="read-only"):
        lathe.matmul(random(3, 16), random(8, 16), out=x)


def test_a_graph_keeps_tensors_and_streams_are_shared(random):
    torch = need("torch")
    x, side = torch.ones(4, device="cuda"), torch.cuda.Stream()
    with lathe.Stream().capture() as graph:
        program()["scale"](x, 2)
    graph.launch(side)
    graph.launch(side)
    side.synchronize()
    assert x.tolist() == [4] * 4
    assert lathe.Stream.wrap(side).native == side.cuda_stream


def test_pytorchs_graph_does_not_keep_another_graphs_tensors():
    torch, scale = need("torch"), program()["scale"]
    graphs = [torch.cuda.CUDAGraph() for _ in range(2)]
    tensors = [torch.ones(4, device="cuda") for _ in graphs]
    for index in range(2):
        with torch.cuda.graph(graphs[index]):
            scale(tensors[index], 3)
    alive = weakref.ref(tensors.pop())
    graphs.pop()
    for _ in range(50):  # the driver tells of a graph's end from a thread of its own
        time.sleep(0.02)
        scale.device.synchronize()
    assert alive() is None


def test_a_kernel_runs_under_pytorchs_graph():
    torch, scale = need("torch"), program()["scale"]
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scale(x, 3)
    graph.replay()
    graph.replay()
    assert x.tolist() == [9] * 4
