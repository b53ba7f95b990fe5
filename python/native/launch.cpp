/* Kernel arguments, and a launch that runs no Python where its arrays are ready for it. */
#include "native.h"

#include <cmath>
#include <cstring>

namespace {

/* Made once, since looking an attribute up by a C string makes a new object each time. */
nb::handle interned(const char *name) {
    return PyUnicode_InternFromString(name);
}

[[noreturn]] void refuse(PyObject *error, size_t index, const lathe_parameter_info &parameter,
                         nb::handle value, const char *wanted) {
    const bool named = *parameter.declaration;
    PyErr_Clear();
    PyErr_Format(error, "argument %zu%s%s%s is %R, but the kernel takes %s of %u bytes", index + 1,
                 named ? " (" : "", parameter.declaration, named ? ")" : "", value.ptr(), wanted,
                 parameter.size);
    nb::raise_python_error();
}

/* A parameter's sign is not known, so either range will do. */
lathe_arg integer_arg(size_t index, const lathe_parameter_info &parameter, nb::handle value) {
    int overflow = 0;
    const int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
    lathe_arg arg = lathe_arg_blank(LATHE_ARG_INTEGER, parameter.size);
    arg.value.u64 =
        overflow ? PyLong_AsUnsignedLongLong(value.ptr()) : static_cast<uint64_t>(number);
    const uint32_t width = 8 * parameter.size;
    if (PyErr_Occurred() ||
        (width < 64 && (overflow || number >= int64_t{1} << width || number >> (width - 1) < -1)))
        refuse(PyExc_ValueError, index, parameter, value, "an integer");
    return arg;
}

/* Python's numbers have no size, so each takes its parameter's type, as in a call in C. Where
 * only its size is known, an int stays an integer and a float a float. */
lathe_arg number_arg(const lathe_kernel *kernel, size_t index, nb::handle value) {
    lathe_parameter_info parameter = {};
    parameter.struct_size = sizeof parameter;
    const bool is_float = PyFloat_Check(value.ptr());
    const lathe_status status = lathe_kernel_get_parameter(kernel, index, &parameter);
    if (status == LATHE_ERROR_NOT_FOUND) /* the launch says how many it takes */
        return lathe_arg_i32(0);
    check(status);
    const bool is_sized = parameter.size == sizeof(float) || parameter.size == sizeof(double);
    const bool only_sized = parameter.kind == LATHE_ARG_BYTES;
    if (is_sized && (parameter.kind == LATHE_ARG_FLOAT || (only_sized && is_float))) {
        const double number = PyFloat_AsDouble(value.ptr());
        const bool overflows = parameter.size == sizeof(float) && std::isfinite(number) &&
                               std::isinf(static_cast<float>(number));
        if (PyErr_Occurred() || overflows)
            refuse(PyExc_ValueError, index, parameter, value, "a floating-point number");
        return parameter.size == sizeof number ? lathe_arg_f64(number)
                                               : lathe_arg_f32(static_cast<float>(number));
    }
    if (parameter.kind == LATHE_ARG_INTEGER && is_float)
        refuse(PyExc_TypeError, index, parameter, value, "an integer or a pointer");
    if (parameter.kind == LATHE_ARG_INTEGER ||
        (only_sized && !is_float && (is_sized || parameter.size == 1)))
        return integer_arg(index, parameter, value);
    if (!only_sized)
        return lathe_arg_i32(0); /* the launch says what it takes */
    nb::raise_type_error("argument %zu is %s, and the program does not say which type the kernel "
                         "takes; give it one, such as numpy.float32(...) or numpy.int32(...)",
                         index + 1, nb::repr(value).c_str());
}

/* False for what is not a number, None or a struct's bytes. */
bool plain_arg(const lathe_kernel *kernel, size_t index, nb::handle value, lathe_arg *arg) {
    if (PyLong_Check(value.ptr()) || PyFloat_CheckExact(value.ptr()))
        *arg = number_arg(kernel, index, value);
    else if (value.is_none())
        *arg = lathe_arg_address(0);
    else if (PyBytes_Check(value.ptr()))
        *arg = lathe_arg_bytes(PyBytes_AS_STRING(value.ptr()), nb::len(value));
    else
        return false;
    return true;
}

/* From a tuple of its kind, its value or handle, and its size or a buffer's offset. */
lathe_arg described_arg(const nb::tuple &described) {
    static const c_type &kinds = *find_type("Arg").members[0].type;
    Frame frame;
    lathe_arg_kind kind = LATHE_ARG_BYTES;
    to_c(frame, kinds, described[0], &kind, "kind");
    const auto number = nb::cast<uint64_t>(described[2]);
    lathe_arg arg = lathe_arg_blank(kind, kind == LATHE_ARG_BUFFER ? 0 : number);
    if (const Handle *handle = find_handle(described[1]))
        arg.value.bytes = handle->pointer;
    else
        arg.value.u64 = nb::cast<uint64_t>(described[1]);
    arg.offset = kind == LATHE_ARG_BUFFER ? number : 0;
    return arg;
}

/* The records point into `values`, which must outlive them. */
nb::bytes pack_arguments(nb::handle kernel, const nb::list &values) {
    const auto *described = static_cast<lathe_kernel *>(handle_of(kernel, "Kernel", "kernel"));
    std::vector<lathe_arg> args(values.size());
    for (size_t i = 0; i < args.size(); i++)
        if (!plain_arg(described, i, values[i], &args[i]))
            args[i] = described_arg(nb::cast<nb::tuple>(values[i]));
    return nb::bytes(args.data(), args.size() * sizeof(lathe_arg));
}

/* These come from lathe._kernel, and live as long as the process. */
nb::handle array_type, stream_type, current, describer;

struct interned_names {
    nb::handle threads = interned("threads"), grid = interned("grid"), block = interned("block"),
               shared_bytes = interned("shared_bytes"), stream = interned("stream"),
               device = interned("device"), graph = interned("_graph"), start = interned("_start"),
               size = interned("size"), buffer = interned("buffer"),
               last_stream = interned("_stream");
};

const interned_names &names() {
    static const interned_names made;
    return made;
}

/* False unless it is None, or up to three positive integers. */
template <class T> bool read_extent(nb::handle given, T (&extent)[3]) {
    if (given.is_none())
        return true;
    if (!PyTuple_Check(given.ptr()))
        return nb::try_cast(given, extent[0], false) && extent[0];
    const auto sizes = nb::borrow<nb::tuple>(given);
    bool valid = !sizes.empty() && sizes.size() <= 3;
    for (size_t axis = 0; valid && axis < sizes.size(); axis++)
        valid = nb::try_cast(sizes[axis], extent[axis], false) && extent[axis];
    return valid;
}

/* A launch whose arrays need no copy, and are all in use on one stream. Each step gives false where
 * that is not so, and Kernel.launch() then does the work. */
class DirectLaunch {
  public:
    DirectLaunch(nb::handle launched, nb::handle given_stream, size_t arg_count)
        : kernel(static_cast<lathe_kernel *>(handle_of(launched, "Kernel", "kernel"))),
          device(nb::getattr(launched, names().device)), stream(nb::borrow(given_stream)),
          args(static_cast<lathe_arg *>(frame.zeroed(arg_count * sizeof(lathe_arg)))),
          foreign(static_cast<foreign_array *>(frame.zeroed(arg_count * sizeof(foreign_array)))) {
    }

    bool add(nb::handle value) {
        const size_t index = count++;
        if (value.type().is(array_type))
            return add_array(value, &args[index]);
        if (plain_arg(kernel, index, value, &args[index]))
            return true;
        const nb::object described = describer(value.type())(value);
        if (described.is_none())
            return false;
        if (PyUnicode_Check(nb::object(described[0]).ptr())) {
            args[index] = described_arg(nb::borrow<nb::tuple>(described));
            return true;
        }
        return add_foreign(value, nb::borrow<nb::tuple>(described), &args[index]);
    }

    bool enqueue(lathe_shape shape) {
        if (stream.is_none() && !device.is_none())
            stream = nb::getattr(device, names().stream);
        if (!stream.type().is(stream_type) || !nb::getattr(stream, names().device).is(device) ||
            !nb::getattr(stream, names().graph).is_none())
            return false;
        if (!shape.global[0] && !shape.grid[0]) {
            if (!first_size)
                return false;
            shape.global[0] = first_size;
        }
        auto *queue = static_cast<lathe_stream *>(handle_of(stream, "Stream", "stream"));
        lathe_buffer *held = nullptr;
        if (foreign_count) {
            const nb::handle buffer = frame.keep(hold_arrays(stream, foreign, foreign_count));
            held = static_cast<lathe_buffer *>(find_handle(buffer)->pointer);
            shape.uses = &held;
            shape.use_count = 1;
        }
        lathe_status status;
        {
            const without_gil released;
            status = lathe_kernel_launch(kernel, queue, &shape, args, count);
        }
        check(status);
        drop_pending();
        return true;
    }

  private:
    /* The first array's stream is the launch's, unless it was given one. */
    bool joins(nb::handle used_on, nb::handle size) {
        if (!first_size)
            first_size = nb::cast<uint64_t>(size);
        if (stream.is_none())
            stream = nb::borrow(used_on);
        return first_size && (used_on.is(stream) || used_on.is_none());
    }

    bool add_array(nb::handle array, lathe_arg *arg) {
        const nb::object offset = nb::getattr(array, names().start);
        const nb::object memory = nb::getattr(array, names().buffer);
        const nb::object used_on = nb::getattr(memory, names().last_stream);
        auto *buffer = static_cast<lathe_buffer *>(handle_of(memory, "Buffer", "buffer"));
        if (offset.is_none() || (used_on.is_none() && !lathe_buffer_is_frozen(buffer)))
            return false;
        *arg = lathe_arg_buffer(buffer, nb::cast<size_t>(offset));
        return joins(used_on, nb::getattr(array, names().size));
    }

    /* `place` is a Place of lathe._foreign. The general way refuses storage that has been freed. */
    bool add_foreign(nb::handle array, const nb::tuple &place, lathe_arg *arg) {
        const nb::object used_on = place[3];
        const foreign_array found = {array.ptr(), PyLong_AsVoidPtr(nb::object(place[0]).ptr()),
                                     nb::cast<size_t>(place[1]), nb::cast<size_t>(place[4])};
        foreign[foreign_count++] = found;
        *arg = lathe_arg_address(reinterpret_cast<uintptr_t>(found.address));
        return found.bytes && found.bytes <= found.kept_bytes && joins(used_on, place[2]) &&
               nb::getattr(used_on, names().device).is(device);
    }

    Frame frame;
    lathe_kernel *kernel;
    nb::object device, stream;
    lathe_arg *args;
    foreign_array *foreign;
    size_t count = 0, foreign_count = 0;
    uint64_t first_size = 0;
};

bool try_launch(nb::handle kernel, nb::handle values, nb::handle keywords) {
    lathe_shape shape = lathe_linear_shape(0, 0, 0);
    nb::object stream = nb::none();
    PyObject *name, *value;
    for (Py_ssize_t at = 0; keywords && PyDict_Next(keywords.ptr(), &at, &name, &value);) {
        const auto is = [name](nb::handle known) { return known.ptr() == name; };
        if (is(names().stream))
            stream = nb::borrow(value);
        else if (!(is(names().threads) && read_extent(value, shape.global)) &&
                 !(is(names().grid) && read_extent(value, shape.grid)) &&
                 !(is(names().block) && read_extent(value, shape.block)) &&
                 !(is(names().shared_bytes) && nb::try_cast(nb::handle(value), shape.shared_bytes)))
            return false;
    }
    if (stream.is_none())
        stream = nb::getattr(current, names().stream);
    DirectLaunch launch(kernel, stream, nb::len(values));
    for (const nb::handle each : nb::borrow<nb::tuple>(values))
        if (!launch.add(each))
            return false;
    return launch.enqueue(shape);
}

/* A call of a Kernel. As a method in Python, it would cost a quarter of a launch more. */
PyObject *call_kernel(PyObject *kernel, PyObject *values, PyObject *keywords) noexcept {
    try {
        if (try_launch(kernel, values, keywords))
            Py_RETURN_NONE;
    } catch (nb::python_error &error) {
        error.restore();
        return nullptr;
    } catch (const std::exception &) {
        /* Nothing was launched, and the general way raises the error. */
    }
    const nb::object general = nb::steal(PyObject_GetAttrString(kernel, "launch"));
    return general ? PyObject_Call(general.ptr(), values, keywords) : nullptr;
}

} // namespace

void bind_launch(nb::module_ &native) {
    static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void *>(call_kernel)}, {}};
    static PyType_Spec launcher = {"lathe._native.Launcher", 0, 0, Py_TPFLAGS_BASETYPE, slots};
    native.attr("Launcher") = nb::steal(PyType_FromSpec(&launcher));
    native.def("pack_arguments", pack_arguments);
    native.def("prepare_launches", [](nb::handle array, nb::handle stream, nb::handle thread_state,
                                      nb::handle function) {
        array_type = array.inc_ref();
        stream_type = stream.inc_ref();
        current = thread_state.inc_ref();
        describer = function.inc_ref();
    });
}
