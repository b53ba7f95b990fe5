/* Which kernels the conformance suite runs, and how hard. The environment can narrow it:
 *
 *   LATHE_TEST_KERNEL=NAME[:1,2,3]      only this kernel
 *   LATHE_TEST_SCALE=tiny|small|large   default: small on CPUs, large on GPUs
 *   LATHE_TEST_SEED=N                   other shapes and data */
#pragma once

#include "ops/matmul/plan.h"
#include "support/harness.h"

typedef enum test_scale { SCALE_TINY, SCALE_SMALL, SCALE_LARGE } test_scale;

test_scale scale_of(const fixture *f);
uint64_t test_seed(void);

/* From 1 to 2 to the power `most_bits`, with small sizes as likely as large ones. */
int64_t random_magnitude(uint64_t *seed, uint64_t most_bits);

/* The CUDA kernel of that name. A bare name has zeros for settings. */
plan_choice cuda_choice(const char *name);

typedef struct contender {
    char pin[CHOICE_NAME_SIZE]; /* "" for the default choice */
    lathe_matmul *plan;
    lathe_matmul_info info;
} contender;

typedef struct contenders {
    contender list[64];
    size_t count;
    size_t failures; /* plans that could not be made */
} contenders;

typedef struct lineup {
    bool best_only;  /* leaves out the families that the default choice would not take */
    size_t settings; /* how many of each family's other settings to add */
    size_t rotation; /* which of them */
} lineup;

/* Plans for the default choice and for every family that accepts `desc`, whose range of M must lie
 * in one band. They are built side by side, and a failure is printed and counted. */
void contenders_create(const fixture *f, const lathe_matmul_desc *desc, lineup wanted,
                       contenders *all);
void contenders_release(contenders *all);

/* On one line. */
void print_problem(const lathe_matmul_desc *desc);
