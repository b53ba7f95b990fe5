/* What the files of lathe._native share. Each function needs the GIL unless it says otherwise. */
#pragma once

#include "table.h"

#include <lathe/lathe.h>
#include <nanobind/nanobind.h>
#include <vector>

namespace nb = nanobind;

/* threads.cpp: the GIL, and the end of the interpreter */

/* Every call into Lathe gives up the GIL. Even an enqueue or a release can wait for a stream, whose
 * host callback may be waiting for the GIL. Inside a callback, the call is refused. */
class without_gil {
  public:
    without_gil();
    without_gil(const without_gil &) = delete;
    without_gil &operator=(const without_gil &) = delete;
    ~without_gil();

  private:
    PyThreadState *state;
};

/* From then on nothing is released and no callback runs. It needs no GIL. */
bool is_exiting();

/* Whether this thread is in a callback that must not call Lathe. */
bool is_in_callback();

/* Drops a reference at the next drop_pending(). It needs no GIL, and does not call Lathe. */
void drop_later(void *object);
void drop_pending();

/* call.cpp */

/* A reference to one of Lathe's objects. */
struct Handle {
    void *pointer;
    const c_type *type;

    Handle(void *object, const c_type *kind) : pointer(object), type(kind) {
    }
    Handle(const Handle &) = delete;
    Handle &operator=(const Handle &) = delete;
    ~Handle();
};

/* Null unless the value is a Handle, or has one as `_handle`. */
const Handle *find_handle(nb::handle value);

/* A TypeError unless it has one of the type so named, such as "Stream". */
void *handle_of(nb::handle value, const char *type, const char *what);

/* Raises the exception for a failure, with lathe_last_error() as its message. */
void check(lathe_status status);

/* convert.cpp */

/* Holds what C values point to, for the time of a call. */
class Frame {
  public:
    Frame() = default;
    Frame(const Frame &) = delete;
    Frame &operator=(const Frame &) = delete;

    void *zeroed(size_t size);
    nb::handle keep(nb::object object);

  private:
    alignas(max_align_t) char first[1024];
    size_t used = 0;
    std::vector<nb::object> kept;
};

/* `to` starts zeroed, and None leaves it so. `what` names the value in messages. */
void to_c(Frame &frame, const c_type &type, nb::handle value, void *to, const char *what);

/* A handle that is not `owned` is retained. */
nb::object from_c(const c_type &type, const void *from, bool owned);

/* Sets struct_size, if the type has it. */
void start_struct(const c_type &type, void *to);
const c_type &find_type(const char *name);

[[noreturn]] void wrong_type(const char *what, const char *wanted, nb::handle value);

/* hold.cpp */

struct foreign_array {
    PyObject *object;
    void *address;
    size_t bytes, kept_bytes; /* a view keeps all of its base */
};

/* The Handle of a buffer that a launch on `stream` must use. The arrays live as long as that does.
 */
nb::object hold_arrays(nb::handle stream, const foreign_array *arrays, size_t count);

/* Lets the held arrays go once the device has done with them. Calls of the C API do so. */
void end_hold();

/* Each adds its file's part to a module. */
void bind_records(nb::module_ &api);
void bind_calls(nb::module_ &native, nb::module_ &api);
void bind_threads(nb::module_ &native);
void bind_launch(nb::module_ &native);
void bind_exchange(nb::module_ &native);
