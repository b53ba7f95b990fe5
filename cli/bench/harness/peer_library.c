#include "peer_library.h"

#include <dlfcn.h>
#include <string.h>

int peer_bind(const peer_library *library, void *handle, const char *symbol, void *field) {
    void *address = dlsym(handle, symbol);
    memcpy(field, &address, sizeof address);
    return address ? EXIT_OK : fail("%s is too old: it has no %s", library->name, symbol);
}

const char *peer_failure(const peer_library *library) {
    return library && library->failure[0] ? library->failure : lathe_last_error();
}
