/* The fake NVML of fake/nvml.c, which lists its settings. */
#pragma once

#include "support/harness.h"
#include "support/process.h"

/* Makes this process load it in place of the real one. Call before any meter is opened. */
void fake_install(void);

void fake_set(const char *words);

/* Resets the fake, applies the words, and opens card 0. */
lathe_meter *fake_meter(const char *words);

/* For a child's environment. */
const char *fake_variable(void);

#define assert_near(value, wanted, tolerance)                                                      \
    expect_near(#value, value, wanted, tolerance, __FILE__, __LINE__)
void expect_near(const char *name, double value, double wanted, double tolerance, const char *file,
                 int line);
