/* A seeded mutation fuzzer. $LATHE_FUZZ_ROUNDS multiplies each test's rounds, and $LATHE_FUZZ_SEED
 * picks other inputs. The same seed gives the same inputs, so a failure can be run again. */
#pragma once

#include "support/harness.h"
#include "support/process.h"

enum { FUZZ_CAPACITY = 1 << 18 };

typedef struct fuzz_sample {
    const void *data;
    size_t size;
} fuzz_sample;
#define TEXT_SAMPLE(literal)                                                                       \
    { literal, sizeof(literal) - 1 }

typedef struct fuzz_target {
    /* Checks whatever must hold, and returns whether the parser accepted the input. A NUL follows
     * the input, and ends its allocation. */
    bool (*parse)(const char *input, size_t size, void *context);
    void *context;
    const fuzz_sample *samples; /* valid inputs; ends with {0} */
    const char *const *words;   /* the format's tokens; ends with NULL */
    size_t rounds;
} fuzz_target;

/* Fails if a sample is refused, or if no mutant is: the parser was not reached then. */
void fuzz(const fuzz_target *target);

void overwrite_file(const char *path, const void *data, size_t size);

/* Writes a file that is used again for every input, and returns its path. */
const char *fuzz_file(const char *input, size_t size);

/* For inputs that claim a huge size: the process's peak memory so far. */
size_t peak_memory(void);
#define assert_little_memory_since(peak) assert_in_range(peak_memory() - (peak), 0, 32 << 20)
