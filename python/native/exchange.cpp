/* Memory and structs by their addresses, and DLPack's capsules. */
#include "native.h"

#include <nanobind/ndarray.h>

namespace {

using borrowed_tensor = nb::ndarray<nb::ro>;

nb::tuple open_capsule(nb::handle capsule) {
    borrowed_tensor tensor;
    if (!nb::try_cast(capsule, tensor, false))
        wrong_type("the result of __dlpack__", "an unused DLPack capsule", capsule);
    nb::list shape, strides;
    for (size_t axis = 0; axis < tensor.ndim(); axis++) {
        shape.append(tensor.shape(axis));
        strides.append(tensor.stride(axis));
    }
    const nb::dlpack::dtype type = tensor.dtype();
    const nb::capsule owner(new borrowed_tensor(tensor), [](void *held) noexcept {
        delete static_cast<borrowed_tensor *>(held);
    });
    return nb::make_tuple(reinterpret_cast<uintptr_t>(tensor.data()), nb::tuple(shape),
                          nb::tuple(strides), nb::make_tuple(type.code, type.bits * type.lanes),
                          owner);
}

nb::object make_capsule(uintptr_t address, const nb::tuple &shape, const nb::tuple &strides,
                        const nb::tuple &type, const nb::tuple &device, nb::handle owner) {
    std::vector<size_t> sizes;
    std::vector<int64_t> steps;
    for (size_t axis = 0; axis < shape.size(); axis++) {
        sizes.push_back(nb::cast<size_t>(shape[axis]));
        steps.push_back(nb::cast<int64_t>(strides[axis]));
    }
    const nb::dlpack::dtype dtype = {nb::cast<uint8_t>(type[0]), nb::cast<uint8_t>(type[1]), 1};
    return nb::cast(nb::ndarray<>(reinterpret_cast<void *>(address), sizes.size(), sizes.data(),
                                  owner, steps.data(), dtype, nb::cast<int>(device[0]),
                                  nb::cast<int>(device[1])),
                    nb::rv_policy::reference);
}

nb::bytearray blank_struct(const char *name) {
    const c_type &type = find_type(name);
    Frame frame;
    void *blank = frame.zeroed(type.size);
    start_struct(type, blank);
    return nb::bytearray(blank, type.size);
}

nb::object read_struct(const char *name, nb::handle memory) {
    const void *from = PyLong_Check(memory.ptr()) ? PyLong_AsVoidPtr(memory.ptr())
                                                  : nb::cast<nb::bytearray>(memory).data();
    return from_c(find_type(name), from, false);
}

nb::object take_handle(const char *name, uintptr_t address) {
    return from_c(find_type(name), &address, true);
}

nb::bytes read_bytes(uintptr_t address, size_t size) {
    return nb::bytes(reinterpret_cast<const void *>(address), size);
}

lathe_status enqueue_nothing(void *, const void *) {
    return LATHE_OK;
}

} // namespace

void bind_exchange(nb::module_ &native) {
    native.def("open_capsule", open_capsule);
    native.def("make_capsule", make_capsule);
    native.def("blank_struct", blank_struct);
    native.def("read_struct", read_struct);
    native.def("take_handle", take_handle);
    native.def("read_bytes", read_bytes);
    native.attr("ENQUEUE_NOTHING") = reinterpret_cast<uintptr_t>(enqueue_nothing);
}
