#include "base/dynlib.h"

#include "base/error.h"

#include <dlfcn.h>
#include <string.h>

lathe_status dynlib_open(const char *name, void **library) {
    *library = dlopen(name, RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE);
    return *library ? LATHE_OK : FAIL(LATHE_ERROR_NOT_FOUND, "%s", dlerror());
}

lathe_status dynlib_bind(void *library, const char *name, const dynlib_symbol *symbols,
                         size_t count, void *table) {
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address && symbols[i].need == DYNLIB_REQUIRED)
            return FAIL(LATHE_ERROR_UNSUPPORTED, "%s is too old: it has no %s", name,
                        symbols[i].name);
        memcpy((char *)table + symbols[i].offset, &address, sizeof address);
    }
    return LATHE_OK;
}
