/* Seeded random problems of every style, on every kernel that accepts them, run in every way. */
#pragma once

#include "support/harness.h"

/* The suite is split by M, so that its programs can run side by side. */
typedef enum suite_part { PART_DECODE, PART_BATCH, PART_PREFILL, PART_COUNT } suite_part;

void run_conformance(const fixture *f, suite_part part);

/* Whether LATHE_TEST_SHARD gives this process that problem. */
bool in_shard(size_t turn);

/* The same checks on one problem, with the kernel that `desc` pins. */
void run_pinned(const fixture *f, const lathe_matmul_desc *desc);
