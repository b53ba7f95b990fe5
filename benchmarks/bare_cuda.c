#include "bare_cuda.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bare_api bare;

static void *found(void *address) {
    if (address)
        return address;
    fprintf(stderr, "%s\n", dlerror());
    exit(1);
}

void bare_load(void) {
    void *driver = found(dlopen("libcuda.so.1", RTLD_NOW)), *address;
#define BARE_BIND(name, version, parameters)                                                       \
    address = found(dlsym(driver, #name version));                                                 \
    memcpy(&bare.name, &address, sizeof address);
    BARE_FUNCTIONS(BARE_BIND)
}

void bare_fail(const char *name, int error) {
    fprintf(stderr, "%s: CUDA error %d\n", name, error);
    exit(1);
}
