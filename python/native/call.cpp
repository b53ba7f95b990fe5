/* Each C function as a Python one, in lathe._capi. Outputs that the caller leaves off become its
 * results, and a failure becomes an exception. */
#include "native.h"

#include <cstring>

namespace {

[[noreturn]] void raise_status(lathe_status status, const nb::object &message,
                               const nb::object &results) {
    const nb::object error =
        nb::module_::import_("lathe._errors").attr("for_status")(int{status}, message, results);
    PyErr_SetObject(error.type().ptr(), error.ptr());
    nb::raise_python_error();
}

nb::object last_error() {
    return nb::steal(PyUnicode_DecodeFSDefault(lathe_last_error()));
}

nb::object call(const c_function &function, PyObject *const *given, size_t given_count) {
    if (given_count > function.count || given_count + function.output_count < function.count)
        nb::raise_type_error("%s takes %zu arguments, not %zu", function.name,
                             function.count - function.output_count, given_count);
    end_hold();
    Frame frame;
    void **args = static_cast<void **>(frame.zeroed(function.count * sizeof(void *)));
    for (size_t i = 0; i < function.count; i++) {
        const c_type &type = *function.members[i].type;
        args[i] = frame.zeroed(type.size);
        if (i < given_count && type.kind == C_FLOAT && given[i] == Py_None)
            wrong_type(function.members[i].name, "a number", given[i]); /* 0 is no default here */
        else if (i < given_count)
            to_c(frame, type, given[i], args[i], function.members[i].name);
        else
            start_struct(*type.target,
                         *static_cast<void **>(args[i]) = frame.zeroed(type.target->size));
    }
    void *result = frame.zeroed(function.result->size);
    {
        const without_gil released;
        function.call(result, args);
    }
    const c_kind kind = function.result->kind;
    const lathe_status status = kind == C_STATUS ? *static_cast<lathe_status *>(result) : LATHE_OK;
    const nb::object message = status == LATHE_OK ? nb::object() : last_error();
    nb::list results;
    if (kind != C_STATUS && kind != C_VOID)
        results.append(from_c(*function.result, result, false));
    for (size_t i = given_count; i < function.count; i++)
        results.append(
            from_c(*function.members[i].type->target, *static_cast<void **>(args[i]), true));
    drop_pending();
    if (status != LATHE_OK)
        raise_status(status, message, results);
    if (results.size() > 1)
        return nb::tuple(results);
    return results.size() ? nb::object(results[0]) : nb::none();
}

void bind_function(nb::module_ &api, const c_function &function) {
    api.def(function.name + strlen("lathe_"), [&function](const nb::args &given) {
        return call(function, &PyTuple_GET_ITEM(given.ptr(), 0), given.size());
    });
}

} // namespace

Handle::~Handle() {
    if (!type->release || is_exiting())
        return;
    if (is_in_callback()) { /* the garbage collector runs on any thread */
        drop_later(from_c(*type, &pointer, true).release().ptr());
        return;
    }
    void *const args[] = {&pointer};
    {
        const without_gil released;
        type->release(nullptr, args);
    }
    drop_pending();
}

const Handle *find_handle(nb::handle value) {
    static PyObject *const name = PyUnicode_InternFromString("_handle");
    static const nb::handle type = nb::type<Handle>();
    if (value.type().is(type))
        return nb::inst_ptr<Handle>(value);
    const nb::object held = nb::getattr(value, name, nb::none());
    return held.type().is(type) ? nb::inst_ptr<Handle>(held) : nullptr;
}

void *handle_of(nb::handle value, const char *type, const char *what) {
    const Handle *found = find_handle(value);
    if (!found || (found->type->name != type && strcmp(found->type->name, type) != 0))
        wrong_type(what, nb::str("a lathe.{}").format(type).c_str(), value);
    return found->pointer;
}

void check(lathe_status status) {
    if (status != LATHE_OK)
        raise_status(status, last_error(), nb::list());
}

void bind_calls(nb::module_ &native, nb::module_ &api) {
    nb::class_<Handle>(native, "Handle").doc() = "A reference to one of the library's objects.";
    for (const c_function *function = c_functions; function->name; function++)
        bind_function(api, *function);
    for (const c_member *constant = c_constants; constant->name; constant++)
        api.attr(constant->name + strlen("LATHE_")) = constant->value;
}
