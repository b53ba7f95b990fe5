/* A family with its settings, and its name: "family:1,2,3". */
#pragma once

#include "ops/matmul/family.h"

typedef struct matmul_choice {
    const matmul_family *family;
    matmul_settings settings;
} matmul_choice;

enum { CHOICE_NAME_SIZE = 128 };

/* The settings that a family expects to be best, for a band that it can run. */
matmul_choice choice_default(const matmul_family *family, const lathe_device_info *device,
                             const matmul_problem *problem, matmul_band band);

/* Zeros at the end are left out, but for the first. */
void choice_format(const matmul_choice *choice, char name[CHOICE_NAME_SIZE]);

/* Reads a name, with or without settings. A miss lists the backend's families. */
lathe_status choice_parse(const matmul_family *const *families, lathe_backend backend_id,
                          const char *name, matmul_choice *choice, bool *has_settings);

bool choice_equal(const matmul_choice *a, const matmul_choice *b);

/* Whether it can run a band, as far as is known without building it. */
lathe_status choice_check(const matmul_choice *choice, const lathe_device_info *device,
                          const matmul_problem *problem, matmul_band band);

/* Checks it, and builds it. */
lathe_status choice_build(const matmul_choice *choice, lathe_device *device,
                          const matmul_problem *problem, matmul_band band, matmul_kernel **kernel);
