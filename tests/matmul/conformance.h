/* Seeded random problems of every style, on every kernel that accepts them, run in every way. */
#pragma once

#include "support/harness.h"

/* The suite is split by M, so that its programs can run side by side. */
typedef enum suite_part { PART_DECODE, PART_BATCH, PART_PREFILL, PART_COUNT } suite_part;

void run_conformance(const fixture *f, suite_part part);
