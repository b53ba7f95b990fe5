/* A problem of the conformance suite, with random weights in a file format for B and the gate. */
#pragma once

#include "conformance.h"

/* The last three are the ways to give a gate. */
typedef enum fusion { PLAIN, BIAS, STACKED, INTERLEAVED, APART } fusion;

/* Makes K one that the variant (support/random_weights.h) allows. */
void fit_to_variant(lathe_matmul_desc *desc, const char *variant);

/* Adds the plans that ran to `plans`, and returns how many failed. A NULL variant means buffers. */
size_t run_on_weights(const fixture *f, const lathe_matmul_desc *given, const char *variant,
                      fusion gating, lineup wanted, uint64_t *seed, size_t *plans);
