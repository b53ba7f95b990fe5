"""Programs and kernels, streams and events, graphs, and measuring."""

import ctypes
import json
import time

import numpy as np
import pytest
from helpers import SOURCE, assert_close, need_cuda, on_cuda, program, rounds_for

import lathe


def ones(size=4):
    return lathe.array(np.ones(size, "f"))


def test_a_kernel_takes_any_array(random):
    scale, add, host = program()["scale"], program()["add"], random(4, 6)
    array, wanted = lathe.array(host), host.copy()
    for each in (host, array):
        scale(each, 2)
        scale(each[::-1, 1::2], np.float32(3))
        scale(each[1], 5.0, grid=(2, 1), block=2)
        scale(each[:0], 7)
        scale(each, 7, threads=0)
        add(each, np.broadcast_to(np.float32(1), (4, 6)))
    wanted *= 2
    wanted[:, 1::2] *= 3
    wanted[1, :4] *= 5
    assert_close(host, wanted + 1)
    assert_close(array, wanted + 1)


def test_a_plain_call_does_not_go_the_general_way(monkeypatch):
    scale, stream = program()["scale"], lathe.Stream()
    monkeypatch.delattr(lathe.Kernel, "launch")
    with stream:
        x = ones()
        scale(x, 2)
    scale(x, np.float32(3), threads=(3,), shared_bytes=0)
    scale(x, 5.0, grid=1, block=2, stream=stream)
    assert x.numpy().tolist() == [30, 30, 6, 2]


def test_numbers_take_their_parameters_types():
    class Pair(ctypes.Structure):
        _fields_ = (("a", ctypes.c_int32), ("b", ctypes.c_float))

    source = """#include <lathe/kernel.h>
    typedef struct pair { int a; float b; } pair;
    LATHE_KERNEL void keep(LATHE_GLOBAL float *to, LATHE_GLOBAL float *none, char small, int middle,
                           long large, float real, pair both) {
        to[0] = !none, to[1] = (signed char)small, to[2] = middle, to[3] = large, to[4] = real;
        to[5] = both.a, to[6] = both.b, to[7] = FACTOR;
    }"""
    keep = lathe.Kernel(source, defines={"FACTOR": 9})
    for to in (np.zeros(8, "f"), lathe.zeros(8)):
        keep(to, None, -1, -2, 2**40, 3, Pair(4, 0.5), threads=1)
        assert np.asarray(to).tolist() == [1, -1, -2, 2**40, 3, 4, 0.5, 9]
        with pytest.raises(ValueError, match="argument 4"):
            keep(to, None, 0, 2**32, 0, 0, Pair())
        with pytest.raises(TypeError, match="argument 4"):
            keep(to, None, 0, 1.5, 0, 0, Pair())


@pytest.mark.parametrize(
    ("error", "message", "args", "options"),
    [
        (ValueError, "2 arguments", (), {}),
        (ValueError, "argument 2", (np.float64(2),), {}),
        (TypeError, "argument 2", ("two",), {}),
        (TypeError, "argument 2", (lathe.Pool,), {}),
        (ValueError, "argument 2", (1e300,), {}),
        (TypeError, "a list", ([1.0],), {}),
        (TypeError, "colour", (2,), {"colour": 1}),
        (ValueError, "-1", (2,), {"grid": -1, "block": 1}),
        (ValueError, "4 items", (2,), {"threads": (1, 1, 1, 1)}),
        (ValueError, "block", (2,), {"grid": 1, "block": 1 << 20}),
    ],
)
def test_a_bad_launch_is_named_and_does_nothing(error, message, args, options):
    x = ones()
    with pytest.raises(error, match=message):
        program()["scale"](x, *args, **options)
    assert_close(x, np.ones(4))


def test_a_host_array_of_another_type_is_refused():
    if on_cuda():
        pytest.skip("CUDA does not reveal a pointer's type")
    with pytest.raises(TypeError, match=r"float64, but the kernel takes float\*"):
        program()["scale"](np.ones(4), 2)


def test_programs_are_described_exported_and_refused(tmp_path):
    assert program().kernel_names == ["add", "dawdle", "scale"]
    assert [each.size for each in program()["dawdle"].parameters[1:]] == [8, 4]
    (tmp_path / "kept").write_bytes(program().export())
    x = ones()
    lathe.Kernel(tmp_path / "kept", "scale")(x, 3)
    assert_close(x, np.full(4, 3))
    with pytest.raises(lathe.BuildError, match="wrong") as failure:
        lathe.Program("#error wrong", quiet=True)
    assert "wrong" in failure.value.log
    with pytest.raises(lathe.NotFoundError, match="scale"):
        program()["scael"]
    with pytest.raises(ValueError, match="add, dawdle, scale"):
        lathe.Kernel(SOURCE)


def test_cuda_variables_and_templates():
    need_cuda()
    source = "__device__ int total; template <class T> __global__ void add(T x) { total += x; }"
    made = lathe.Program(source, instances=["add<int>"])
    made["add<int>"](5, threads=1)
    assert lathe.Array(made.variable("total"), (), "int32").numpy() == 5
    offline = lathe.Program(source, instances=["add<int>"], offline=True, target="sm_90")
    assert offline.binary()[1] == "cubin"
    with pytest.raises(ValueError, match="offline"):
        offline["add<int>"](5, threads=1)


def test_an_array_is_ordered_across_streams():
    x, first, second = lathe.zeros(1), lathe.Stream(), lathe.Stream(priority=1)
    start = first.record(timing=True)
    program()["dawdle"](x, rounds_for(0.05), 3, stream=first)
    end = first.record(timing=True)
    with second:
        program()["scale"](x, 2)
    assert x.numpy() == 6
    assert end.microseconds_since(start) > 1000
    assert end.has_passed() and first.is_idle()


def test_callbacks_run_in_order():
    stream, seen = lathe.Stream(), []
    program()["dawdle"](lathe.zeros(1), rounds_for(0.02), 0, stream=stream)
    for number in range(3):
        stream.call(lambda number=number: seen.append(number))
    handle = stream.native
    stream.enqueue_native(lambda native: seen.append(native == handle))
    stream.synchronize()
    assert [each for each in seen if each is not True] == [0, 1, 2] and len(seen) == 4
    with pytest.raises(ZeroDivisionError):
        stream.enqueue_native(lambda native: 1 / 0)


def test_a_capture_replays_and_is_updated():
    scale, x, y, side, calls = program()["scale"], ones(), ones(), lathe.Stream(), []
    stream = lathe.Stream()
    with stream.capture() as graph:
        scale(x, 2)
        node = graph.last_node()
        side.wait(stream)
        program()["add"](y, x, stream=side)
        side.call(lambda: calls.append(1))
        stream.wait(side)
    assert (x.numpy()[0], len(graph), graph.to_dot().count("->")) == (1, 3, 2)
    graph.launch()
    executable = graph.instantiate()
    executable.update_launch(node, scale, x, 10)
    executable.launch(side)
    del graph, executable
    side.synchronize()
    assert (x.numpy()[0], y.numpy()[0], calls) == (20, 23, [1, 1])


def test_a_graph_is_built_by_nodes_and_follows_a_batch():
    x, y, graph, event = lathe.empty(8), lathe.zeros(8), lathe.Graph(), lathe.Event(timing=True)
    fill = graph.add_fill(x, np.float32(1))
    launch = graph.add_launch(program()["scale"], x, 3, grid=8, block=1, after=[fill])
    graph.follow_batch(8, node=launch)
    graph.add_event(event, after=[graph.add_copy(y, x, after=[launch])])
    graph.launch(batch=2)
    event.synchronize()
    assert y.numpy().tolist() == [3] * 2 + [1] * 6
    with pytest.raises(TypeError, match="host memory"):
        graph.add_launch(program()["scale"], np.ones(4, "f"), 3)


def test_a_failed_capture_leaves_the_stream_usable():
    stream, x = lathe.Stream(), ones()
    for refused in (x.numpy, lambda: program()["scale"](np.ones(4, "f"), 2)):
        with pytest.raises(ValueError), stream.capture() as graph:
            refused()
        with pytest.raises(ValueError, match="failed"):
            graph.launch()
    program()["scale"](x, 2, stream=stream)
    assert x.numpy()[0] == 2


def test_measuring_tells_long_work_from_short():
    x, dawdle, rounds = lathe.zeros(1), program()["dawdle"], rounds_for(1e-4)
    short, long = lathe.measure(
        lambda: dawdle(x, rounds, 0), lambda: dawdle(x, 30 * rounds, 0), seconds=0.2
    )
    assert long.device_us > 2 * short.device_us > 0
    with pytest.raises(ZeroDivisionError):
        lathe.measure(lambda: 1 / 0)


def test_energy_is_metered_or_the_reason_is_given():
    if lathe.Device().info.vendor != "nvidia":
        with pytest.raises(lathe.UnsupportedError, match="NVIDIA"), lathe.energy():
            pass
        return
    with lathe.energy() as used:
        time.sleep(0.5)
    assert used.seconds >= 0.5 and 5 < used.watts < 2000
    assert used.joules == pytest.approx(used.watts * used.seconds, rel=0.3)


def test_a_profile_names_the_work(tmp_path):
    x, scale = ones(), program()["scale"]
    with lathe.profile(tmp_path / "trace.json") as found, lathe.profile_range('my "step"'):
        scale(x, 2)
        scale(x, 2)
    calls = {(each.kind, each.name): each.calls for each in found.entries}
    assert (calls["work", "scale"], calls["range", 'my "step"']) == (2, 1)
    assert "scale" in json.dumps(json.loads((tmp_path / "trace.json").read_text()))
