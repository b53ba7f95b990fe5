/* Waiting without the GIL, calling Python from C, and letting go of Python's objects from C. */
#include "native.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <memory>
#include <thread>
#include <unistd.h>

namespace {

using namespace std::chrono_literals;

std::atomic<bool> exiting;
thread_local bool in_callback;

struct pending_drop {
    PyObject *object;
    pending_drop *next;
};

std::atomic<pending_drop *> pending_drops;

/* Python ends a thread that asks for the GIL after the interpreter has gone, by unwinding its
 * stack, which C and C++ frames do not survive. Such a thread sleeps here until the process ends.
 */
template <class Work> void park_if_ended(Work work) {
    const auto park = [](void *) {
        for (;;)
            pause();
    };
    std::unique_ptr<void, decltype(park)> unwinding(&work, park);
    work();
    static_cast<void>(unwinding.release());
}

/* The function returns a status or None. It catches its own exceptions, to raise them later. */
template <class Arguments> lathe_status call_python(const void *function, Arguments arguments) {
    lathe_status status = LATHE_ERROR_INVALID;
    if (exiting)
        return status;
    park_if_ended([&] {
        const PyGILState_STATE state = PyGILState_Ensure();
        PyObject *callable = static_cast<PyObject *>(const_cast<void *>(function));
        PyObject *args = arguments().release().ptr();
        if (PyObject *result = PyObject_CallObject(callable, args)) {
            status = result == Py_None ? LATHE_OK : LATHE_ERROR_INVALID;
            Py_DECREF(result);
        } else {
            PyErr_WriteUnraisable(callable);
        }
        Py_DECREF(args);
        PyGILState_Release(state);
    });
    return status;
}

template <class Arguments>
lathe_status call_without_lathe(const void *function, Arguments arguments) {
    in_callback = true;
    const lathe_status status = call_python(function, arguments);
    in_callback = false;
    return status;
}

void on_host(void *user) {
    call_without_lathe(user, [] { return nb::make_tuple(); });
}

void on_trial(const void *trial, void *user) {
    call_without_lathe(user, [&] { return nb::make_tuple(reinterpret_cast<uintptr_t>(trial)); });
}

lathe_status on_iteration(void *user, uint64_t iteration, lathe_stream *) {
    return call_python(user, [&] { return nb::make_tuple(iteration); });
}

lathe_status on_native_stream(void *stream, const void *state) {
    return call_without_lathe(*static_cast<void *const *>(state),
                              [&] { return nb::make_tuple(reinterpret_cast<uintptr_t>(stream)); });
}

/* A driver's wait cannot be interrupted, so this asks until the work has ended. It spins at first,
 * and then sleeps for a small share of the time so far. The caller's real wait reports failures. */
void poll(nb::handle waited) {
    const Handle *handle = find_handle(waited);
    const bool is_event = handle && strcmp(handle->type->name, "Event") == 0;
    void *object = handle_of(waited, is_event ? "Event" : "Stream", "stream");
    const auto now = std::chrono::steady_clock::now;
    for (const auto start = now();;) {
        {
            const without_gil released;
            for (const auto check_signals = now() + 20ms; now() < check_signals;) {
                if (LATHE_ERROR_NOT_READY !=
                    (is_event ? lathe_event_query(static_cast<lathe_event *>(object))
                              : lathe_stream_query(static_cast<lathe_stream *>(object))))
                    return;
                if (const std::chrono::nanoseconds spent = now() - start; spent > 5ms)
                    std::this_thread::sleep_for(std::min<decltype(spent)>(spent / 200, 2ms));
                else
                    std::this_thread::yield();
            }
        }
        if (PyErr_CheckSignals() != 0)
            nb::raise_python_error();
    }
}

} // namespace

without_gil::without_gil() {
    if (in_callback) {
        lathe_set_last_error("a function that a stream calls must not call Lathe");
        check(LATHE_ERROR_INVALID);
    }
    state = PyEval_SaveThread();
}

without_gil::~without_gil() {
    park_if_ended([this] { PyEval_RestoreThread(state); });
}

bool is_exiting() {
    return exiting;
}

bool is_in_callback() {
    return in_callback;
}

void drop_later(void *object) {
    auto *drop = new (std::nothrow) pending_drop{static_cast<PyObject *>(object), pending_drops};
    while (drop && !pending_drops.compare_exchange_weak(drop->next, drop))
        continue;
}

void drop_pending() {
    if (!pending_drops.load(std::memory_order_relaxed) || in_callback)
        return;
    for (pending_drop *drop = pending_drops.exchange(nullptr), *next; drop; drop = next) {
        next = drop->next;
        Py_DECREF(drop->object);
        delete drop;
    }
}

void bind_threads(nb::module_ &native) {
    native.def("poll", poll);
    native.def("is_in_callback", is_in_callback);
    native.def("drop_later", [](nb::handle object) { drop_later(object.inc_ref().ptr()); });
    native.def("stop_releasing", [] { exiting = true; });
    native.def(
        "lend",
        [](nb::object object) { return reinterpret_cast<uintptr_t>(object.release().ptr()); },
        nb::arg("object").none());
    native.def(
        "take_back", [](uintptr_t object) { Py_DECREF(reinterpret_cast<PyObject *>(object)); },
        nb::arg("object"));
    native.attr("DROP_LATER") = reinterpret_cast<uintptr_t>(drop_later);
    native.attr("ON_HOST") = reinterpret_cast<uintptr_t>(on_host);
    native.attr("ON_TRIAL") = reinterpret_cast<uintptr_t>(on_trial);
    native.attr("ON_ITERATION") = reinterpret_cast<uintptr_t>(on_iteration);
    native.attr("ON_NATIVE_STREAM") = reinterpret_cast<uintptr_t>(on_native_stream);
}
