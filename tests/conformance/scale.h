/* How hard a conformance suite works, and on what. The environment can narrow it:
 *
 *   LATHE_TEST_KERNEL=NAME[:SETTINGS]   only this kernel
 *   LATHE_TEST_SCALE=tiny|small|large   default: small on CPUs, large on GPUs
 *   LATHE_TEST_SHARD=2/4                that share of the problems
 *   LATHE_TEST_SEED=N                   other shapes and data
 *   LATHE_TEST_PATHS=1                  of the ways to run a plan, only those that differ on the
 * device */
#pragma once

#include "support/harness.h"

typedef enum test_scale { SCALE_TINY, SCALE_SMALL, SCALE_LARGE } test_scale;

test_scale scale_of(const fixture *f);
uint64_t test_seed(void);
bool only_paths(void);

/* Whether this process has that problem. */
bool in_shard(size_t turn);

/* NULL for every kernel. A program that links this fails at its start if there is no such kernel.
 */
const char *only_kernel(void);

int64_t random_between(uint64_t *seed, int64_t least, int64_t most);

/* From 1 to 2 to the power `most_bits`, with small sizes as likely as large ones. */
int64_t random_magnitude(uint64_t *seed, uint64_t most_bits);

/* `count` numbers from -1 to 1 that are exact in `dtype`. The caller frees them. */
float *random_elements(uint64_t *seed, int64_t count, lathe_dtype dtype);
