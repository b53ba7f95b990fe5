#pragma once

#include "base/text.h"
#include "support/harness.h"
#include "support/process.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

/* These fail the test, with the error, if they cannot do their job. */
lathe_program *build(const fixture *f, const lathe_program_desc *desc, bool *cached);
lathe_kernel *kernel_named(lathe_program *program, const char *name);
lathe_buffer *zeroed_buffer(const fixture *f, size_t size);
int32_t read_int(const fixture *f, lathe_buffer *buffer, size_t index);

/* Runs the program's `answer(int *out)` on one thread, and releases the program. */
int32_t take_answer(const fixture *f, lathe_program *program);

/* Points LATHE_CACHE_DIR at a new folder, with the default settings. */
const char *use_fresh_cache(void);
uint64_t cached_program_count(void);

/* The path of one of the cache's programs. */
const char *some_cache_entry(const char *cache);

bool has_nvrtc(void);

/* A fatbin whose only member is the program's cubin, for sm_`target`. */
text make_fatbin(const lathe_program *program, uint32_t target);
