#include "base/system/clock.h"
#include "reliability/fake/internal.h"
#include "reliability/fake/pointer_set.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

fake_machine machine;

static bool installed, stalled;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static const char *function_in_hand;
static size_t calls, device_bytes;
static pointer_set live;
static fake_object *newest;
static uint64_t enqueued, ended, polls;

fake_machine fake_workstation(void) {
    const fake_card card = {.name = "Fake H100",
                            .bus = 0x3b,
                            .uuid = 0xa1,
                            .capability = 90,
                            .pci_query = FAKE_PCI_KHR};
    return (fake_machine){.cuda_version = 13000,
                          .cuda = {card},
                          .has_opencl_loader = true,
                          .opencl = {card},
                          .nvrtc_major = 13,
                          .has_cublaslt = true,
                          .slow = true};
}

/* The library looks for the toolkit's files before it opens them. */
static void plant(const char *variable, const char *library, int major) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/lib%s.so.%d", getenv("TMPDIR"), library, major);
    FILE *file = major ? fopen(path, "w") : NULL;
    if (file)
        fclose(file);
    setenv(variable, path, 1);
}

void fake_install(const fake_machine *wanted) {
    machine = *wanted;
    installed = true;
    plant("LATHE_NVRTC", "nvrtc", machine.nvrtc_major);
    plant("LATHE_CUBLASLT", "cublasLt", machine.has_cublaslt ? machine.cuda_version / 1000 : 0);
}

size_t fake_card_count(const fake_card *cards) {
    size_t count = 0;
    while (count < FAKE_MAX_CARDS && cards[count].name)
        count++;
    return count;
}

WRAPPED(dlopen);
WRAPPED(dlsym);
WRAPPED(dlerror);

typedef struct fake_library {
    void *(*symbol)(const char *name);
} fake_library;

static fake_library cuda = {fake_cuda_symbol}, opencl = {fake_opencl_symbol},
                    nvrtc = {fake_nvrtc_symbol}, cublaslt = {fake_cublaslt_symbol};
static _Thread_local char load_error[PATH_MAX + 64];

void *watched_dlopen(const char *name, int flags) {
    if (!installed || strstr(name, "libfake_nvml.so"))
        return real_dlopen(name, flags);
    if (strstr(name, "libcuda.so") && machine.cuda_version)
        return &cuda;
    if (strstr(name, "libOpenCL.so") && machine.has_opencl_loader)
        return &opencl;
    if (strstr(name, "libnvrtc.so") && machine.nvrtc_major)
        return &nvrtc;
    if (strstr(name, "libcublasLt.so") && machine.has_cublaslt)
        return &cublaslt;
    snprintf(load_error, sizeof load_error, "%s: cannot open shared object file", name);
    return NULL;
}

void *watched_dlsym(void *restrict library, const char *restrict name) {
    const bool fake =
        library == &cuda || library == &opencl || library == &nvrtc || library == &cublaslt;
    return fake ? ((fake_library *)library)->symbol(name) : real_dlsym(library, name);
}

char *watched_dlerror(void) {
    return installed ? load_error : real_dlerror();
}

WRAPPED(clock_seconds);

/* Time passes as it is read, so work that runs to a time budget is short, and the same each time.
 */
double watched_clock_seconds(void) {
    static atomic_ulong readings;
    return installed ? 0.02 * (double)++readings : real_clock_seconds();
}

static void unwritten(void) {
    fake_require(false, "the next call was to a function that no fake has yet");
}

void *fake_find_symbol(const fake_symbol *symbols, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++)
        if (!strcmp(symbols[i].name, name))
            return (void *)(symbols[i].function ? symbols[i].function : unwritten);
    return NULL;
}

fault_kind fake_call(const char *function) {
    pthread_mutex_lock(&lock);
    calls++;
    function_in_hand = function + strlen("fake_");
    return fault_strikes(SITE_DRIVER, function_in_hand);
}

void fake_return(const fault_kind *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

void fake_require(bool holds, const char *rule) {
    if (holds)
        return;
    fprintf(stderr, "misuse of the driver in %s: %s\n", function_in_hand, rule);
    abort();
}

void *fake_create(const char *kind, size_t size, void (*destroy)(void *object)) {
    fake_object *object = unwatched_allocate(size);
    *object = (fake_object){.kind = kind, .references = 1, .destroy = destroy, .older = newest};
    if (newest)
        newest->newer = object;
    newest = object;
    pointer_set_add(&live, object);
    return object;
}

void *fake_use(const void *handle, const char *kind) {
    fake_object *object = (fake_object *)handle;
    if (!pointer_set_has(&live, handle) || strcmp(object->kind, kind) != 0) {
        fprintf(stderr, "%p is not a live %s\n", handle, kind);
        fake_require(false, "a bad handle");
    }
    return object;
}

void fake_retain(const void *handle, const char *kind) {
    ((fake_object *)fake_use(handle, kind))->references++;
}

void fake_release(const void *handle, const char *kind) {
    fake_object *object = fake_use(handle, kind);
    if (--object->references > 0)
        return;
    pointer_set_remove(&live, object);
    *(object->newer ? &object->newer->older : &newest) = object->older;
    if (object->older)
        object->older->newer = object->newer;
    if (object->destroy)
        object->destroy(object);
    unwatched_free(object);
}

fake_object *fake_objects(void) {
    return newest;
}

size_t fake_live_objects(const char **example) {
    *example = newest ? newest->kind : "nothing";
    return live.count;
}

size_t fake_device_bytes(void) {
    return device_bytes;
}

size_t fake_call_count(void) {
    return calls;
}

bool fake_take_memory(size_t size) {
    if (size > FAKE_MEMORY_BYTES - device_bytes)
        return false;
    device_bytes += size;
    return true;
}

void fake_give_memory(size_t size) {
    device_bytes -= size;
}

uint64_t fake_enqueue(void) {
    return ++enqueued;
}

void fake_stall(bool stall) {
    stalled = stall;
}

bool fake_has_ended(uint64_t work) {
    enum { PATIENCE = 20 };
    if (!machine.slow || (work > ended && !stalled && ++polls >= PATIENCE))
        fake_wait();
    return work <= ended;
}

void fake_wait(void) {
    ended = enqueued;
    polls = 0;
}
