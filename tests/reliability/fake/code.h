/* What the fake compilers understand of a source: its kernels' names and parameters. */
#pragma once

#include <stddef.h>

enum { MAX_KERNELS = 4, MAX_PARAMS = 32, MAX_NAME = 64, MAX_CODE_BYTES = 8192 };

typedef enum fake_param {
    PARAM_IS_INT,
    PARAM_IS_LONG,
    PARAM_IS_POINTER,
    PARAM_IS_STRUCT
} fake_param;

typedef struct fake_kernel {
    char name[MAX_NAME];
    unsigned param_count;
    fake_param params[MAX_PARAMS];
} fake_kernel;

typedef struct fake_code {
    unsigned count;
    fake_kernel kernels[MAX_KERNELS];
} fake_code;

/* Adds the kernels whose declarations start a line of CUDA C++, OpenCL C or PTX. */
void fake_code_scan(fake_code *code, const char *source);

/* These return the size that they wrote. */
size_t fake_code_to_ptx(const fake_code *code, char out[MAX_CODE_BYTES]);
size_t fake_code_to_cubin(const fake_code *code, char out[MAX_CODE_BYTES]);
