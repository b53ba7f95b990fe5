"""Arrays, buffers, pools and images, with NumPy's arrays going in and out."""

import mmap
import pickle

import numpy as np
import pytest
from helpers import assert_close, need_feature, on_cuda, program

import lathe


@pytest.mark.parametrize("dtype", ["bool", "u1", ">i2", "f2", "i4", "f8", "c16"])
def test_an_array_comes_back_as_it_went(dtype):
    host = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for each in (host, host.T, host[::-1, :, 1::2], host[:, :0], host[1, 2, 3]):
        array = lathe.array(each)
        assert (array.shape, array.dtype) == (each.shape, each.dtype.name)
        np.testing.assert_array_equal(array.numpy(), each)


def test_views_agree_with_numpy():
    generator = np.random.default_rng(17)

    def part(size):
        if generator.random() < 0.2:
            return int(generator.integers(-size, size))
        start, stop = (None if at > size else int(at) for at in generator.integers(-6, 12, 2))
        return slice(start, stop, int(generator.choice([1, 1, 2, 3, -1, -2])))

    for dtype in ["u1", "f2", "f4", "c16"] * 25:
        host = generator.integers(0, 99, (4, 5, 6)).astype(dtype)
        array, index = lathe.array(host), tuple(map(part, host.shape))
        np.testing.assert_array_equal(array[index].T.numpy(), host[index].T)
        host[index] = new = generator.integers(0, 99, host[index].shape).astype(dtype)
        array[index].copy_from(new)
        np.testing.assert_array_equal(array.numpy(), host)


def test_a_copy_may_overlap_its_source():
    array = lathe.array(np.arange(6))
    array.copy_from(array[::-1])
    assert np.asarray(array.reshape(-1, 3)).tolist() == [[5, 4, 3], [2, 1, 0]]


def test_an_overlap_is_seen_through_views_of_a_buffer():
    array = lathe.array(np.arange(8))
    array.copy_from(lathe.Array(array.buffer.view(0), 8, array.dtype)[::-1])
    assert array.numpy().tolist() == [7, 6, 5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize("start", [1, 16])
def test_a_buffer_may_start_anywhere(start, random):
    host, array = random(3, 4), lathe.Array(lathe.Buffer(128).view(start), (3, 4), "float32")
    array.copy_from(host)
    program()["scale"](array, 2)
    program()["scale"](array[:, ::-2], 3)
    assert_close(array.T, (host * [2, 6, 2, 6]).T)


def test_bfloat16_needs_no_other_package():
    array = lathe.array([1 + 2**-8, 1 + 3 * 2**-8, -3], "bfloat16")
    assert array.nbytes == 6
    assert array.numpy().astype("f4").tolist() == [1, 1 + 2**-6, -3]


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "negative", lambda: lathe.zeros((2, -1))),
        (TypeError, "cannot hold", lambda: lathe.zeros(2, "U3")),
        (TypeError, "must be an array", lambda: lathe.array("text")),
        (TypeError, "integer", lambda: lathe.zeros(1.5)),
        (ValueError, r"\(3,\).*\(2,\)", lambda: lathe.zeros(2).copy_from(np.zeros(3, "f"))),
        (TypeError, "float64", lambda: lathe.zeros(2).copy_from(np.zeros(2))),
        (ValueError, "does not fit", lambda: lathe.Array(lathe.Buffer(4), 2, "float32")),
        (ValueError, "cannot take", lambda: lathe.zeros(6).reshape(4, -1)),
        (IndexError, "range", lambda: lathe.zeros(2)[2]),
        (TypeError, "integers and slices", lambda: lathe.zeros(2)[...]),
        (ValueError, "contiguous", lambda: lathe.Buffer.register(np.zeros(4)[::2])),
        (ValueError, "pathlib.Path", lambda: lathe.Kernel("kernels/scale.cu")),
        (TypeError, "must hold numbers", lambda: lathe.array([1, None])),
        (TypeError, "lathe.Event", lambda: lathe.Event().microseconds_since(None)),
        (TypeError, "lathe.Kernel", lambda: lathe.Graph().add_launch(None)),
        (ValueError, "size is -1", lambda: lathe.Buffer(-1)),
        (ValueError, "lathe_buffer_read", lambda: lathe.Buffer(4).read(2, 2**60)),
        (MemoryError, "bytes", lambda: lathe.Buffer(2**50)),
        (TypeError, "lathe.Pool", lambda: lathe.Buffer(4, pool="mine")),
        (TypeError, "stream must be", lambda: lathe.zeros(4, stream="mine")),
        (LookupError, "opencl:99", lambda: lathe.Device("opencl:99")),
        (ValueError, "choices are", lambda: lathe.devices("metal")),
        (TypeError, "pickled", lambda: pickle.dumps(lathe.Buffer(4))),
    ],
)
def test_bad_arguments_are_named(error, message, call):
    with pytest.raises(error, match=message):
        call()


def test_devices_are_listed_and_shared():
    device = lathe.Device()
    assert device.info in lathe.devices(device.info.backend, kind=device.info.kind)
    assert lathe.Device(device.info.selector) is device is not lathe.Device.open()
    assert device.is_same_card(lathe.Device.open()) or not device.info.id.known


def test_buffers_are_written_filled_and_copied():
    buffer, pinned = lathe.Buffer(8, zeroed=True), lathe.Buffer(8, pinned=True)
    buffer.write(b"ab", 1)
    buffer.view(4).fill(b"xy")
    pinned.copy_from(buffer)
    assert buffer.read() == bytes(pinned.host) == b"\0ab\0xyxy"
    buffer.freeze()
    with pytest.raises(lathe.InvalidError, match="frozen"):
        buffer.fill()
    buffer.thaw()
    buffer.fill()
    assert buffer.read(6) == bytes(2)


def test_a_pool_reuses_and_gives_back():
    pool = lathe.Pool(release_threshold=1 << 30)
    for _ in range(3):
        lathe.Buffer(1 << 20, pool=pool)
    assert (pool.stats.allocations, pool.stats.driver_allocations) == (3, 1)
    pool.device.synchronize()
    pool.trim()
    assert pool.stats.reserved_bytes == 0
    assert lathe.Buffer.largest(1000, multiple=64).size == 960


def test_registered_memory_is_not_copied():
    host = np.zeros(4, "f")
    buffer = lathe.Buffer.register(host)
    buffer.copy_from(lathe.array([1, 2, 3, 4], "f").buffer)
    buffer.device.synchronize()
    assert host.tolist() == [1, 2, 3, 4]
    assert lathe.Buffer.register(mmap.mmap(-1, 4096, prot=mmap.PROT_READ)).host.readonly


def test_a_buffer_grows_in_place():
    need_feature("growing_buffers")
    buffer = lathe.Buffer(4, zeroed=True, max_size=1 << 26)
    place = buffer.native
    buffer.write(b"kept")
    buffer.grow(1 << 23)
    assert (buffer.native, buffer.read(0, 4), buffer.read((1 << 23) - 1, 1)) == (
        place,
        b"kept",
        b"\0",
    )


def test_an_array_moves_to_another_device(random):
    host, other = random(4, 6), lathe.Device.open()
    array = lathe.array(host)
    program()["scale"](array, 2)
    moved = array[:, ::2].copy(device=other)
    assert moved.device is other
    assert_close(moved, 2 * host[:, ::2])
    moved.copy_from(array[:, 1::2])
    assert_close(lathe.array(moved, device=array.device), 2 * host[:, 1::2])
    with pytest.raises(ValueError, match="the stream is on"):
        lathe.zeros(2, device=other, stream=array.device.stream)
    with pytest.raises(ValueError, match="outside the capture"), lathe.Stream().capture():
        moved.buffer.copy_from(array.buffer, 4)
    assert array.device.has_peer_access(other) == on_cuda()
    with pytest.raises(ValueError, match="but the call is on"):
        program()["scale"](moved, 2)


SAMPLE = {
    "cuda": """extern "C" __global__ void sample(float *to, cudaTextureObject_t image) {
        to[0] = tex2D<float4>(image, 1, 0.5f).x; }""",
    "opencl": """kernel void sample(global float *to, read_only image2d_t image, sampler_t how) {
        to[0] = read_imagef(image, how, (float2)(1, 0.5f)).x; }""",
}


def test_an_image_is_copied_and_sampled():
    need_feature("images")
    host = np.arange(24, dtype="f").reshape(2, 3, 4)
    image, linear, found = (
        lathe.Image((2, 3), channels=4),
        lathe.ImageSampler(True),
        np.zeros(1, "f"),
    )
    image.write(host)
    image.write(-host[:1, :2], (1, 1))
    host[1:, 1:] = -host[:1, :2]
    assert_close(image.read(), host)
    assert_close(image.read((1, 0), (1, 2)), host[1:, :2])
    arguments = [lathe.Texture(image, sampler=linear)] if on_cuda() else [image, linear]
    lathe.Kernel(SAMPLE[image.device.info.backend])(found, *arguments)
    assert found == 2
    with pytest.raises(TypeError, match="int64"):
        image.write(host.astype(int))


def test_a_tensor_map_loads_a_box():
    need_feature("tensor_maps")
    source = r"""
    struct alignas(64) Map { char bytes[128]; };
    extern "C" __global__ void load(float *to, const __grid_constant__ Map map) {
        __shared__ alignas(128) float box[8];
        __shared__ unsigned long long full;
        const unsigned place = __cvta_generic_to_shared(box);
        const unsigned barrier = __cvta_generic_to_shared(&full);
        asm volatile("{ .reg .pred done;"
            "mbarrier.init.shared.b64 [%1], 1; fence.proxy.async;"
            "mbarrier.arrive.expect_tx.shared.b64 _, [%1], 32;"
            "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
            " [%0], [%2, {%3, %4}], [%1];"
            "WAIT: mbarrier.try_wait.parity.shared.b64 done, [%1], 0; @!done bra WAIT; }"
            :: "r"(place), "r"(barrier), "l"(&map), "r"(4), "r"(1) : "memory");
        for (int i = 0; i < 8; i++)
            to[i] = box[i];
    }"""
    host, found = np.arange(48, dtype="f").reshape(4, 12), np.zeros((2, 4), "f")
    lathe.Kernel(source)(found, lathe.TensorMap(lathe.array(host)[:, :8], (2, 4)), threads=1)
    assert_close(found, host[1:3, 4:8])
