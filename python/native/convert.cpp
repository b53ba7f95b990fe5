/* Python's values to C's and back, by the types in the table. */
#include "native.h"

#include <cstring>
#include <string>
#include <unordered_map>

namespace {

/* A struct as Python sees it. Both objects live as long as the process. */
struct record {
    PyTypeObject *tuple;
    PyObject *fields; /* each name's number among the members */
};

std::unordered_map<const c_type *, record> records;

template <class T> T load(const void *from) {
    T value;
    memcpy(&value, from, sizeof value);
    return value;
}

template <class T> void store(void *to, T value) {
    memcpy(to, &value, sizeof value);
}

nb::object checked(PyObject *made) {
    if (!made)
        nb::raise_python_error();
    return nb::steal(made);
}

size_t first_field(const c_type &type) {
    return strcmp(type.members[0].name, "struct_size") == 0 ? 1 : 0;
}

void integer_to_c(const c_type &type, nb::handle value, void *to, const char *what) {
    if (!PyIndex_Check(value.ptr()))
        wrong_type(what, "an integer", value);
    const nb::object number = checked(PyNumber_Index(value.ptr()));
    const uint64_t bits = type.is_signed ? static_cast<uint64_t>(PyLong_AsLongLong(number.ptr()))
                                         : PyLong_AsUnsignedLongLong(number.ptr());
    const size_t width = 8 * type.size;
    const uint64_t lowest = type.is_signed ? uint64_t{1} << (width - 1) : 0;
    if (PyErr_Occurred() || (width < 64 && (bits + lowest) >> width)) {
        PyErr_Format(PyExc_ValueError, "%s is %S, which is outside the range of %s", what,
                     (PyErr_Clear(), number.ptr()), type.name);
        nb::raise_python_error();
    }
    memcpy(to, &bits, type.size);
}

void enum_to_c(const c_type &type, nb::handle value, void *to, const char *what) {
    if (!PyUnicode_Check(value.ptr()))
        wrong_type(what, "a string", value);
    for (size_t i = 0; i < type.count; i++)
        if (PyUnicode_CompareWithASCIIString(value.ptr(), type.members[i].name) == 0)
            return store(to, static_cast<int>(type.members[i].value));
    std::string choices;
    for (size_t i = 0; i < type.count; i++)
        choices.append(i ? ", " : "").append(type.members[i].name);
    PyErr_Format(PyExc_ValueError, "%s is %R; the choices are %s", what, value.ptr(),
                 choices.c_str());
    nb::raise_python_error();
}

const void *address_of(Frame &frame, nb::handle value, const char *what) {
    if (PyLong_Check(value.ptr()))
        return reinterpret_cast<void *>(nb::cast<uintptr_t>(value));
    if (!PyObject_CheckBuffer(value.ptr()))
        wrong_type(what, "a bytes-like object", value);
    const nb::handle view = frame.keep(checked(PyMemoryView_FromObject(value.ptr())));
    const Py_buffer *bytes = PyMemoryView_GET_BUFFER(view.ptr());
    if (!PyBuffer_IsContiguous(bytes, 'C'))
        wrong_type(what, "contiguous", value);
    return bytes->buf;
}

const void *string_of(Frame &frame, nb::handle value, const char *what) {
    if (PyByteArray_Check(value.ptr()))
        return address_of(frame, value, what);
    PyObject *encoded = nullptr;
    if (!PyUnicode_FSConverter(value.ptr(), &encoded)) {
        if (!PyErr_ExceptionMatches(PyExc_TypeError))
            nb::raise_python_error();
        wrong_type(what, "a string", value);
    }
    return PyBytes_AS_STRING(frame.keep(nb::steal(encoded)).ptr());
}

void items_to_c(Frame &frame, const c_type &type, nb::handle items, size_t count, void *to,
                const char *what) {
    for (size_t i = 0; i < count; i++)
        to_c(frame, type, frame.keep(items[i]), static_cast<char *>(to) + i * type.size, what);
}

void field_to_c(Frame &frame, const c_member &field, nb::handle value, void *whole) {
    void *to = static_cast<char *>(whole) + field.value;
    if (!field.array_bytes || value.is_none() || !PySequence_Check(value.ptr()))
        return to_c(frame, *field.type, value, to, field.name);
    const size_t count = nb::len(value), room = field.array_bytes / field.type->size;
    if (count > room) {
        PyErr_Format(PyExc_ValueError, "%s has %zu items, and takes up to %zu", field.name, count,
                     room);
        nb::raise_python_error();
    }
    items_to_c(frame, *field.type, value, count, to, field.name);
}

void struct_to_c(Frame &frame, const c_type &type, nb::handle value, void *to, const char *what) {
    const record &known = records.at(&type);
    start_struct(type, to);
    if (Py_TYPE(value.ptr()) == known.tuple) {
        for (size_t first = first_field(type), i = first; i < type.count; i++)
            field_to_c(frame, type.members[i], nb::borrow<nb::tuple>(value)[i - first], to);
        return;
    }
    if (!PyDict_Check(value.ptr()))
        wrong_type(what, "a dict", value);
    for (const auto [name, item] : nb::borrow<nb::dict>(value)) {
        PyObject *number = PyDict_GetItem(known.fields, name.ptr());
        if (!number)
            nb::raise_type_error("%s has no field %s", type.name, nb::repr(name).c_str());
        field_to_c(frame, type.members[PyLong_AsSize_t(number)], item, to);
    }
}

/* A list gets one more item, of zeros, since C's lists of strings end in NULL. */
const void *pointer_to(Frame &frame, const c_type &type, nb::handle value, const char *what) {
    if (PyList_Check(value.ptr()) || PyTuple_CheckExact(value.ptr())) {
        const size_t count = nb::len(value);
        void *items = frame.zeroed((count + 1) * type.size);
        items_to_c(frame, type, value, count, items, what);
        return items;
    }
    if (type.kind != C_STRUCT || PyLong_Check(value.ptr()) || PyObject_CheckBuffer(value.ptr()))
        return address_of(frame, value, what);
    void *one = frame.zeroed(type.size);
    struct_to_c(frame, type, value, one, what);
    return one;
}

nb::object integer_from_c(const c_type &type, const void *from) {
    uint64_t bits = 0;
    memcpy(&bits, from, type.size);
    const size_t spare = 64 - 8 * type.size;
    return type.is_signed ? nb::int_(static_cast<int64_t>(bits << spare) >> spare) : nb::int_(bits);
}

/* A constant that only stands for "not given" is None. */
nb::object enum_from_c(const c_type &type, int value) {
    for (size_t i = 0; i < type.count; i++)
        if (type.members[i].value == value && !strstr(type.members[i].name, "_default"))
            return nb::str(type.members[i].name);
    return nb::none();
}

nb::object handle_from_c(const c_type &type, void *pointer, bool owned) {
    if (!pointer)
        return nb::none();
    void *const args[] = {&pointer};
    if (!owned && type.retain)
        type.retain(&pointer, args);
    return nb::cast(new Handle(pointer, &type), nb::rv_policy::take_ownership);
}

nb::object field_from_c(const c_member &field, const void *whole) {
    const char *from = static_cast<const char *>(whole) + field.value;
    if (!field.array_bytes)
        return from_c(*field.type, from, false);
    nb::list items;
    for (size_t at = 0; at < field.array_bytes; at += field.type->size)
        items.append(from_c(*field.type, from + at, false));
    return nb::tuple(items);
}

nb::object struct_from_c(const c_type &type, const void *from) {
    nb::object made = checked(PyStructSequence_New(records.at(&type).tuple));
    for (size_t first = first_field(type), i = first; i < type.count; i++)
        PyStructSequence_SetItem(made.ptr(), static_cast<Py_ssize_t>(i - first),
                                 field_from_c(type.members[i], from).release().ptr());
    return made;
}

} // namespace

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "narrow integers are copied as low bytes");

void *Frame::zeroed(size_t size) {
    size += -size % alignof(max_align_t);
    if (size > sizeof first - used) {
        const nb::handle more = keep(nb::bytearray(nullptr, size));
        return memset(PyByteArray_AS_STRING(more.ptr()), 0, size);
    }
    used += size;
    return memset(first + used - size, 0, size);
}

nb::handle Frame::keep(nb::object object) {
    return kept.emplace_back(std::move(object));
}

void wrong_type(const char *what, const char *wanted, nb::handle value) {
    PyErr_Clear();
    nb::raise_type_error("%s must be %s, not %s", what, wanted, Py_TYPE(value.ptr())->tp_name);
}

void start_struct(const c_type &type, void *to) {
    if (type.kind == C_STRUCT && first_field(type))
        store(to, type.size);
}

const c_type &find_type(const char *name) {
    for (const c_type *const *type = c_types; *type; type++)
        if (strcmp((*type)->name, name) == 0)
            return **type;
    throw nb::key_error(name);
}

void to_c(Frame &frame, const c_type &type, nb::handle value, void *to, const char *what) {
    if (value.is_none())
        return;
    switch (type.kind) {
    case C_VOID: return;
    case C_STATUS:
    case C_INTEGER: return integer_to_c(type, value, to, what);
    case C_BOOL: return store(to, static_cast<bool>(nb::bool_(value)));
    case C_FLOAT: {
        const double number = PyFloat_AsDouble(value.ptr());
        if (PyErr_Occurred())
            wrong_type(what, "a number", value);
        return type.size == sizeof number ? store(to, number)
                                          : store(to, static_cast<float>(number));
    }
    case C_ENUM: return enum_to_c(type, value, to, what);
    case C_STRING: return store(to, string_of(frame, value, what));
    case C_ADDRESS: return store(to, address_of(frame, value, what));
    case C_HANDLE: return store(to, handle_of(value, type.name, what));
    case C_STRUCT: return struct_to_c(frame, type, value, to, what);
    case C_POINTER: return store(to, pointer_to(frame, *type.target, value, what));
    }
}

nb::object from_c(const c_type &type, const void *from, bool owned) {
    switch (type.kind) {
    case C_VOID: break;
    case C_STATUS:
    case C_INTEGER: return integer_from_c(type, from);
    case C_BOOL: return nb::bool_(load<bool>(from));
    case C_FLOAT:
        return nb::float_(type.size == sizeof(float) ? load<float>(from) : load<double>(from));
    case C_ENUM: return enum_from_c(type, load<int>(from));
    case C_STRING:
        if (const char *text = load<const char *>(from))
            return checked(PyUnicode_DecodeFSDefault(text));
        break;
    case C_ADDRESS:
    case C_POINTER: return nb::int_(load<uintptr_t>(from));
    case C_HANDLE: return handle_from_c(type, load<void *>(from), owned);
    case C_STRUCT: return struct_from_c(type, from);
    }
    return nb::none();
}

void bind_records(nb::module_ &api) {
    for (const c_type *const *each = c_types; *each; each++) {
        const c_type &type = **each;
        if (type.kind != C_STRUCT)
            continue;
        std::vector<PyStructSequence_Field> fields;
        nb::dict numbers;
        for (size_t i = first_field(type); i < type.count; i++) {
            fields.push_back({type.members[i].name, nullptr});
            numbers[checked(PyUnicode_InternFromString(type.members[i].name))] = i;
        }
        const int count = static_cast<int>(fields.size());
        fields.push_back({});
        nb::str name = nb::str("lathe._capi.{}").format(type.name);
        PyStructSequence_Desc desc = {name.c_str(), "A struct of the C API.", fields.data(), count};
        nb::object made = checked(reinterpret_cast<PyObject *>(PyStructSequence_NewType(&desc)));
        name.release(); /* before Python 3.11, a type borrows its name */
        api.attr(type.name) = made;
        records[&type] = {reinterpret_cast<PyTypeObject *>(made.release().ptr()),
                          numbers.release().ptr()};
    }
}
