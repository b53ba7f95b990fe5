#pragma once

#include "base/text.h"
#include "support/harness.h"
#include "support/process.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

#define ANSWER(value)                                                                              \
    "#include <lathe/kernel.h>\nLATHE_KERNEL void answer(LATHE_GLOBAL int *out) { *out = " value   \
    "; }\n"

#define NEED_NVRTC()                                                                               \
    if (!has_nvrtc())                                                                              \
    skip_because("%s", lathe_last_error())

/* Without a fixture, code is compiled for CUDA. */
#define NEED_CUDA(f)                                                                               \
    if ((f) && (f)->info.backend != LATHE_BACKEND_CUDA)                                            \
    skip_because("this needs a CUDA device")

/* These fail the test, with the error, if they cannot do their job. */
lathe_program *build(const fixture *f, const lathe_program_desc *desc, bool *cached);
lathe_kernel *kernel_named(lathe_program *program, const char *name);
lathe_buffer *zeroed_buffer(const fixture *f, size_t size);
int32_t read_int(const fixture *f, lathe_buffer *buffer, size_t index);

/* Runs the program's `answer(int *out)` on one thread, and releases the program. */
int32_t take_answer(const fixture *f, lathe_program *program);

/* Builds it, and checks what its `answer` gives. Without a fixture it is compiled for sm_90, and
 * the answer must be a large constant, which then shows in the machine code. */
void expect_answer(const fixture *f, const lathe_program_desc *desc, int32_t answer);

/* A build on the device, or for sm_90 without a fixture. Its logs live until the tests end. */
typedef struct build_result {
    lathe_status status;
    const char *info, *errors;
    bool cached;
} build_result;
build_result try_build(const fixture *f, const lathe_program_desc *desc);

/* Runs the tests with no fixture, if there is an NVRTC, and then on every device. */
int run_offline_and_on_devices(const struct CMUnitTest *tests, size_t count);

/* Checks that the source compiles for sm_90 with no warning, then runs the tests on every device.
 */
int compile_and_run_on_every_device(const char *source, const struct CMUnitTest *tests,
                                    size_t count);

/* Points LATHE_CACHE_DIR at a new folder, with the default settings. */
const char *use_fresh_cache(void);
uint64_t cached_program_count(void);

/* The path of one of the cache's programs. */
const char *some_cache_entry(const char *cache);

bool has_nvrtc(void);

/* A fatbin whose only member is the program's cubin, for sm_`target`. */
text make_fatbin(const lathe_program *program, uint32_t target);
