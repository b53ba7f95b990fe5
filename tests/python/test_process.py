"""The interpreter's side: the GIL, Ctrl-C, garbage collection, threads, fork and exit."""

import gc
import itertools
import os
import signal
import subprocess
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import SOURCE, program, python_command, rounds_for, run_python

import lathe


def test_importing_loads_no_driver_and_no_other_package():
    code = """
        from lathe import *
        print({"numpy", "torch"} & set(sys.modules), open("/proc/self/maps").read())
    """
    loaded = run_python(code)
    assert loaded.startswith("set() ") and "liblathe" in loaded
    assert "libcuda" not in loaded and "libOpenCL" not in loaded


def longest_stall(wait):
    """How long it keeps another thread from running, as a share of its own time."""
    ticks, done = [time.monotonic()], threading.Event()

    def tick():
        while not done.wait(0.001):
            ticks.append(time.monotonic())

    thread = threading.Thread(target=tick)
    thread.start()
    wait()
    done.set()
    thread.join()
    return np.diff([*ticks, time.monotonic()]).max() / (time.monotonic() - ticks[0])


def test_waits_and_compiles_release_the_gil():
    x, dawdle = lathe.zeros(1), program()["dawdle"]
    dawdle(x, rounds_for(0.3), 1)
    assert longest_stall(x.numpy) < 0.5
    # Drivers have caches of their own.
    new = "".join(SOURCE.replace("void ", f"void n{time.time_ns()}_") for _ in range(3))
    assert longest_stall(lambda: lathe.Program(new, cache=False)) < 0.5


@pytest.mark.parametrize("wait", ["stream.synchronize", "stream.device.synchronize", "x.numpy"])
def test_ctrl_c_leaves_a_wait(wait):
    stream, held, x = lathe.Device().stream, threading.Event(), lathe.zeros(1)
    stream.call(lambda: held.wait(30))
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            eval(wait)()
        assert not stream.is_idle()
    finally:
        held.set()
    assert x.numpy() == 0


@pytest.mark.parametrize("options", ["", "offline=True, target='sm_90'"], ids=["device", "nvrtc"])
def test_ctrl_c_leaves_the_first_compile(options):
    code = f"""
        import lathe, helpers
        source = "".join(helpers.SOURCE.replace("void ", f"void n{{i}}_") for i in range(5000))
        {"" if options else "lathe.Device()"}
        print(flush=True)
        lathe.Program(source, cache=False, {options})
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(python_command(code), **pipes) as child:
        child.stdout.readline()
        time.sleep(1.5)  # until the compiler has been loaded
        child.send_signal(signal.SIGINT)
        try:
            status = child.wait(10)
        finally:
            child.kill()
        errors = child.stderr.read()
    if options and "UnsupportedError" in errors:
        pytest.skip("there is no NVRTC")
    assert (status, errors.splitlines()[-1:]) == (-signal.SIGINT, ["KeyboardInterrupt"])


def test_objects_go_in_any_order_while_the_device_works():
    binary, seen = program().export(), []
    for order in itertools.islice(itertools.permutations(range(5)), 0, None, 29):
        device = lathe.Device.open()
        stream, x = lathe.Stream(device), lathe.zeros(1, device=device)
        kernel = lathe.Kernel(binary, "dawdle", device=device)
        with stream.capture() as graph:
            kernel(x, rounds_for(0.01), 1)
            stream.call(lambda: seen.append(1))
        graph.launch()
        done, objects = stream.record(), dict(enumerate([device, stream, x, kernel, graph]))
        del device, stream, x, kernel, graph
        for number in order:
            del objects[number]
            gc.collect(1)
        done.synchronize()
    assert seen == [1] * 5


def test_a_callback_may_collect_garbage_but_not_call_lathe():
    device, seen, held = lathe.Device.open(), [], threading.Event()
    dropped = [device, lathe.zeros(1, device=device)]

    def callback():
        held.wait(30)
        dropped.clear()
        gc.collect()
        with pytest.raises(ValueError, match="must not call Lathe"):
            lathe.zeros(1)
        seen.append(1)

    device.stream.call(callback)
    gone, stream = weakref.ref(device), device.stream
    lathe.Device().stream.wait(stream)
    del device, stream
    held.set()
    lathe.Device().stream.synchronize()
    assert seen == [1] and gone() is None


def test_an_owner_lives_until_the_device_has_done():
    class Owner:
        memory = lathe.Buffer(4)

    owner, stream, held = Owner(), lathe.Stream(), threading.Event()
    alive, wrapped = weakref.ref(owner), lathe.Buffer.wrap(owner.memory.native[0], 4, owner=owner)
    stream.call(lambda: held.wait(30))
    wrapped.fill(stream=stream)
    del owner, wrapped
    assert alive()
    held.set()
    stream.synchronize()
    assert not alive()


def test_threads_share_kernels_and_have_their_own_streams():
    scale = program()["scale"]

    def work(factor):
        with lathe.Stream():
            x = lathe.array(np.ones(64, "f"))
            for _ in range(10):
                scale(x, factor)
                x = x.copy()
            return x.numpy()[-1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, [1, 2, 3, 4] * 4)) == [1, 2**10, 3**10, 4**10] * 4


def test_a_forked_child_is_told_and_the_parent_goes_on():
    code = """
        import os, warnings, lathe
        warnings.simplefilter("ignore")
        x, other = lathe.array([7]), lathe.zeros(1)
        if os.fork() == 0:
            del other
            try:
                x.numpy()
            except lathe.ForkedError as error:
                print("fork" in str(error))
            sys.exit()
        print(os.wait()[1], x.numpy())
    """
    assert run_python(code) == "True\n0 [7]\n"


def test_exit_is_quiet_while_work_and_threads_run():
    code = """
        import atexit, threading, time
        atexit.register(lambda: print(x.numpy()))
        import lathe, helpers
        x, dawdle = lathe.zeros(1), helpers.program()["dawdle"]
        dawdle(x, 1, 3)
        x.numpy()

        def work():
            with lathe.Stream() as stream:
                while True:
                    dawdle(lathe.zeros(1), helpers.rounds_for(0.001), 1)
                    stream.call(lambda: None)
                    stream.synchronize()

        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)
        dawdle(lathe.zeros(1), helpers.rounds_for(0.1), 1, stream=lathe.Stream())
    """
    assert run_python(code) == "[3.]\n"
