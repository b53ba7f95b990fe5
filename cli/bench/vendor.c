#include "vendor.h"

#include <dlfcn.h>
#include <string.h>

const char *vendor_name(lathe_backend backend) {
    return backend == LATHE_BACKEND_CUDA ? "cuBLASLt" : "CLBlast";
}

int vendor_bind(const vendor_library *library, void *handle, const char *symbol, void *field) {
    void *address = dlsym(handle, symbol);
    memcpy(field, &address, sizeof address);
    return address ? EXIT_OK : fail("%s is too old: it has no %s", library->name, symbol);
}

const char *vendor_failure(const vendor_library *library) {
    return library && library->failure[0] ? library->failure : lathe_last_error();
}
